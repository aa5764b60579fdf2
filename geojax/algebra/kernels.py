"""Ways to spell a sparse contraction for XLA, and which suits each platform.

Every kernel takes operands of one shape, but for their length along `axis`.
"""

import functools
import operator
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from geojax.algebra.table import Table

# Past this many terms, unrolled code takes seconds to compile.
MAX_UNROLLED_TERMS = 2100


def unrolled(table: Table, axis: int, *operands: Array) -> Array:
    """One expression per result blade, with a multiplication per term."""
    blades = [
        [lax.slice_in_dim(x, i, i + 1, axis=axis) for i in range(x.shape[axis])] for x in operands
    ]
    totals: dict[int, Array] = {}
    for (*sources, target), value in zip(
        table.indices.tolist(), table.values.tolist(), strict=True
    ):
        term = functools.reduce(lax.mul, map(operator.getitem, blades, sources))
        if abs(value) != 1:
            term = lax.mul(term, np.asarray(abs(value), term.dtype))
        if target in totals:
            totals[target] = (lax.add if value > 0 else lax.sub)(totals[target], term)
        else:
            totals[target] = term if value > 0 else lax.neg(term)
    zero = jnp.zeros_like(blades[0][0])
    return lax.concatenate([totals.get(k, zero) for k in range(table.shape[-1])], axis)


def _layers(table: Table) -> tuple[NDArray, NDArray]:
    """Deal the terms into layers that hold at most one term per result blade.

    Returns the operands' indices `(operands, layers, results)` and the values `(layers, results)`.
    """
    order = np.argsort(table.indices[:, -1], kind="stable")
    targets = table.indices[order, -1]
    layer = np.arange(len(targets)) - np.searchsorted(targets, targets)
    values = np.zeros((layer.max() + 1, table.shape[-1]))
    sources = np.zeros((len(table.shape) - 1, *values.shape), np.int32)
    values[layer, targets] = table.values[order]
    sources[:, layer, targets] = table.indices[order, :-1].T
    return sources, values


def _take(x: Array, positions: NDArray, axis: int) -> Array:
    if positions.ndim == 1 and (positions == positions[0]).all():
        return lax.slice_in_dim(x, positions[0], positions[0] + 1, axis=axis)
    return x.at[(slice(None),) * axis + (positions,)].get(
        mode="promise_in_bounds", wrap_negative_indices=False
    )


def _terms(sources: NDArray, values: NDArray, axis: int, operands: tuple[Array, ...]) -> Array:
    scale = values.reshape(values.shape + (1,) * (operands[0].ndim - axis - 1))
    scale = scale.reshape((1,) * axis + scale.shape).astype(operands[0].dtype)
    factors = [_take(x, positions, axis) for x, positions in zip(operands, sources, strict=True)]
    return functools.reduce(operator.mul, factors) * scale


def rows(table: Table, axis: int, *operands: Array) -> Array:
    """A multiply-add of signed, permuted blades per layer: all result blades at once."""
    sources, values = _layers(table)
    layers = (_terms(sources[:, i], values[i], axis, operands) for i in range(len(values)))
    return functools.reduce(operator.add, layers)


def gathered(table: Table, axis: int, *operands: Array) -> Array:
    """Gather every term and sum: a program of constant size, for large tables."""
    return _terms(*_layers(table), axis, operands).sum(axis)


KERNELS: dict[str, Callable[..., Array]] = {
    "unrolled": unrolled,
    "rows": rows,
    "gathered": gathered,
}


def choose(platform: str, table: Table, axis: int, shape: tuple[int, ...]) -> Callable[..., Array]:
    """The fastest kernel for operands of this shape."""
    if len(table.values) > MAX_UNROLLED_TERMS:
        return gathered
    return unrolled if axis == len(shape) - 1 else rows
