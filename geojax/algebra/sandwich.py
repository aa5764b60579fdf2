"""`x y ~x` as one contraction, which stores no intermediate product."""

from __future__ import annotations

import dataclasses
import functools
from typing import TYPE_CHECKING

import jax
import numpy as np
from jax import Array

from geojax.algebra.contraction import contract
from geojax.algebra.table import Table

if TYPE_CHECKING:
    from geojax.algebra.algebra import Algebra
    from geojax.algebra.multivector import Multivector

Blades = tuple[Array, ...]

# Beyond these, two products in a row are less work.
_MAX_DIMENSION = 5
_MAX_TERMS = 400


def sandwich(x: Multivector, y: Multivector) -> Multivector:
    """The grades of y in `x y ~x`."""
    if x.algebra.dimension <= _MAX_DIMENSION:
        tables = _tables(x.algebra, x.blades, y.blades)
        if len(tables[0].values) <= _MAX_TERMS:
            return dataclasses.replace(y, components=_apply(tables, x.components, y.components))
    return (x * y).product("geometric", ~x, y.grades).grade(*y.grades)


@functools.lru_cache(maxsize=256)
def _tables(algebra: Algebra, x: tuple[int, ...], y: tuple[int, ...]) -> tuple[Table, Table]:
    """Over `(x, x, y)`, with equal terms merged; and over `(dx, x, y)`, for the derivative."""
    reversal = [(-1) ** (algebra.blade_grades[i] // 2) for i in x]
    first = algebra.table("geometric", x, y).to_dense()
    second = algebra.table("geometric", None, x, y).to_dense()
    terms = np.einsum("ijm,l,mlk->jkil", first, reversal, second, optimize=True)
    derivative = terms + terms.mT
    merged = np.triu(derivative, 1) + terms * np.eye(len(x))
    order = 2, 3, 0, 1
    return Table.from_dense(merged.transpose(order)), Table.from_dense(derivative.transpose(order))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _apply(tables: tuple[Table, Table], x: Blades, y: Blades) -> Blades:
    return contract(tables[0], x, x, y)


@_apply.defjvp
def _apply_jvp(
    tables: tuple[Table, Table], primals: tuple[Blades, Blades], tangents: tuple[Blades, Blades]
) -> tuple[Blades, Blades]:
    (x, y), (dx, dy) = primals, tangents
    changes = contract(tables[1], dx, x, y), contract(tables[0], x, x, dy)
    return _apply(tables, x, y), jax.tree.map(jax.lax.add, *changes)
