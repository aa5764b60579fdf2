"""Sums, products, involutions, duals and norms: what every other operation is built from."""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence
from typing import Any, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from geojax.algebra import cayley, numerics
from geojax.algebra.contraction import contract
from geojax.algebra.layout import BladeArrays, compiled, with_common_grades
from geojax.algebra.table import Table


class Arithmetic(BladeArrays):
    """The operations of a `Multivector` that are a table, or a sign for each blade."""

    def product(self, kind: str, other: Operand, grades: Collection[int] | None = None) -> Self:
        """Any product of `Algebra.table`, computing only the given result grades that can occur."""
        return self._product(kind, other, None if grades is None else frozenset(grades))

    @compiled("kind", "grades")
    def _product(self, kind: str, other: Operand, grades: frozenset[int] | None) -> Self:
        other, algebra = self.lift(other), self.algebra
        if kind == "geometric" and grades is None and other.grades == (0,):
            return self.map(lambda x: x * other.components[0])
        reached = {
            algebra.blade_grades[k]
            for k in algebra.table(kind, self.blades, other.blades).support()
        }
        wanted = set(range(algebra.dimension + 1)) if grades is None else grades
        # A product with no terms is zero, stored as the lowest grade asked for.
        kept = tuple(sorted(reached & wanted)) or (min(wanted),)
        table = algebra.table(kind, self.blades, other.blades, algebra.blade_indices(*kept))
        return self.with_components(self._contract(table, other), kept)

    def _contract(self, table: Table, other: Self) -> Sequence[Array]:
        return contract(table, self.components, other.components)

    def geometric_product(self, other: Operand) -> Self:
        """`x * y`."""
        return self._product("geometric", other, None)

    def outer_product(self, other: Operand) -> Self:
        """`x ^ y`: grade `r + s` of the product of grades r and s."""
        return self._product("outer", other, None)

    def regressive_product(self, other: Operand) -> Self:
        """`x & y`, which is `(x.dual() ^ y.dual()).undual()`."""
        return self._product("regressive", other, None)

    def commutator(self, other: Operand) -> Self:
        """`(x * y - y * x) / 2`."""
        return self._product("commutator", other, None)

    def left_contraction(self, other: Operand) -> Self:
        """Grade `s - r` of the product of grades r and s. A scalar on the left scales y."""
        return self._product("left_contraction", other, None)

    def right_contraction(self, other: Operand) -> Self:
        """Grade `r - s` of the product of grades r and s. A scalar left of a vector gives 0."""
        return self._product("right_contraction", other, None)

    def inner_product(self, other: Operand) -> Self:
        """Grade `abs(r - s)` of the product of grades r and s, scalars included."""
        return self._product("inner", other, None)

    def scalar_product(self, other: Operand) -> Array:
        """The scalar part of `x * y`, as an array. Different grades give 0."""
        return self._product("geometric", other, frozenset({0})).components[0]

    __mul__ = geometric_product
    __xor__ = outer_product
    __and__ = regressive_product

    @compiled()
    def __rmul__(self, scalar: Any) -> Self:
        return self * scalar

    __rxor__ = __rmul__

    @compiled()
    def __rand__(self, scalar: ArrayLike) -> Self:
        return self.lift(scalar) & self

    @compiled()
    def __add__(self, other: Operand) -> Self:
        other = self.lift(other)
        shape = jnp.broadcast_shapes(self.shape, other.shape)
        dtype = jnp.result_type(self.components[0], other.components[0])
        total = jax.tree.map(jnp.add, *with_common_grades([self, other]))
        return total.map(lambda x: jnp.broadcast_to(x, shape).astype(dtype))

    __radd__ = __add__

    @compiled()
    def __neg__(self) -> Self:
        return self.map(jnp.negative)

    @compiled()
    def __sub__(self, other: Operand) -> Self:
        return self + -self.lift(other)

    @compiled()
    def __rsub__(self, scalar: Any) -> Self:
        return -self + scalar

    @compiled()
    def _equals(self, other: Operand) -> Array:
        ours, theirs = with_common_grades([self, self.lift(other)])
        return functools.reduce(jnp.logical_and, map(jnp.equal, ours.components, theirs.components))

    def __eq__(self, other: Any) -> Array:  # type: ignore[override]
        return self._equals(other) if isinstance(other, Operand) else NotImplemented

    def __ne__(self, other: Any) -> Array:  # type: ignore[override]
        return ~self._equals(other) if isinstance(other, Operand) else NotImplemented

    # By identity, so that a multivector can still be a module's attribute or a static argument.
    __hash__ = object.__hash__

    @compiled()
    def isclose(self, other: Operand, rtol: float = 1e-5, atol: float = 1e-8) -> Array:
        """For each element, whether no coefficient differs by more than `atol + rtol * size`.

        The size is the largest coefficient of `other`, so rounding in a blade that should be 0
        does not count. r and -r are the same motion, but are not close.
        """
        other = self.lift(other)
        error = numerics.largest((self - other).components)
        bound = atol + rtol * numerics.largest(other.components)
        return ((error <= bound) & jnp.isfinite(error)) | (self == other)

    @compiled("grades")
    def negate_grades(self, grades: tuple[int, ...]) -> Self:
        """Change the sign of the given grades."""
        pairs = zip(self.blades, self.components, strict=True)
        signed = tuple(-x if self.algebra.blade_grades[i] in grades else x for i, x in pairs)
        return self.with_components(signed, self.grades)

    def reverse(self) -> Self:
        """`~x`: reverse the order of the vectors in each blade."""
        return self.negate_grades((2, 3, 6, 7))

    __invert__ = reverse

    def involution(self) -> Self:
        """Negate the odd grades."""
        return self.negate_grades((1, 3, 5, 7))

    def conjugate(self) -> Self:
        """The reverse of the involution."""
        return self.negate_grades((1, 2, 5, 6))

    def even(self) -> Self:
        """The even grades."""
        return self.grade(*([k for k in self.grades if k % 2 == 0] or [0]))

    def odd(self) -> Self:
        """The odd grades."""
        return self.grade(*([k for k in self.grades if k % 2] or [1]))

    def _complement(self, signs: np.ndarray) -> Self:
        pairs = zip(self.blades, self.components, strict=True)
        signed = [x if signs[i] > 0 else -x for i, x in pairs]
        grades = tuple(self.algebra.dimension - k for k in reversed(self.grades))
        return self.with_components(signed[::-1], grades)

    @compiled()
    def dual(self) -> Self:
        """The right complement: `b ^ b.dual()` is the pseudoscalar for each blade b."""
        return self._complement(cayley.complement_signs(self.algebra.dimension))

    @compiled()
    def undual(self) -> Self:
        """The inverse of `dual`."""
        return self._complement(cayley.complement_signs(self.algebra.dimension)[::-1])

    @compiled()
    def metric_dual(self) -> Self:
        """`x / I`, for the pseudoscalar I. An algebra with null vectors has none."""
        return self * (~self._pseudoscalar() * self.algebra.blade_norms[-1])

    @compiled()
    def metric_undual(self) -> Self:
        """`x * I`, the inverse of `metric_dual`."""
        return self * self._pseudoscalar()

    def _pseudoscalar(self) -> Self:
        if self.algebra.r:
            raise ValueError(
                f"The pseudoscalar of {self.algebra} has no inverse. Use dual(), or multiply by "
                "algebra.pseudoscalar()."
            )
        return self.with_components([jnp.ones((), self.dtype)], [self.algebra.dimension])

    def _select(self, null: bool) -> Sequence[Array]:
        pairs = zip(self.blades, self.components, strict=True)
        chosen = [x for i, x in pairs if (self.algebra.blade_norms[i] == 0) == null]
        return chosen or [jnp.zeros_like(self.components[0])]

    def metric_components(self) -> Sequence[Array]:
        """The coefficients of the blades that hold no null vector; one zero if there are none."""
        return self._select(null=False)

    def ideal_components(self) -> Sequence[Array]:
        """The coefficients of the blades that hold a null vector; one zero if there are none."""
        return self._select(null=True)

    @compiled()
    def squared_norm(self) -> Array:
        """The scalar part of `x * ~x`. It can be negative if q > 0, and ignores null blades."""
        signs = [self.algebra.blade_norms[i] for i in self.blades]
        terms = [
            x * x if s > 0 else -x * x
            for s, x in zip(signs, self.widened().components, strict=True)
            if s
        ]
        return jnp.asarray(sum(terms[1:], terms[0]) if terms else jnp.zeros(self.shape), self.dtype)

    @compiled()
    def norm(self) -> Array:
        """`sqrt(abs(x.squared_norm()))`, with gradient 0 where it is 0. Also `abs(x)`."""
        shrink = numerics.shrink(self.metric_components())
        return numerics.safe_sqrt(jnp.abs((self * shrink).squared_norm())) / shrink

    __abs__ = norm

    @compiled()
    def ideal_norm(self) -> Array:
        """The Euclidean length of the coefficients that `norm` ignores, as their blades are null.

        In PGA it is the length of a direction, or a unit line's distance from the origin.
        """
        return numerics.length(self.ideal_components())

    @compiled()
    def normalized(self) -> Self:
        """`x / x.norm()`; x itself where the norm is 0, and NaN where rounding has swamped it."""
        shrink = numerics.shrink(self.metric_components())
        x = self.widened() * shrink
        square = jnp.abs(x.squared_norm())
        valid = (square == 0) | x.is_resolved(square) if self.algebra.q else jnp.array(True)
        norm = jnp.where(square == 0, shrink, jnp.sqrt(jnp.where(square == 0, 1, square)))
        # Written with two signs, the scaling is repeated here, where XLA would store every blade.
        return (self.widened() * -shrink * (-numerics.nan_unless(valid) / norm)).astype(self.dtype)

    def widened(self) -> Self:
        """The same multivector in float32 or wider."""
        dtype = jnp.promote_types(self.dtype, jnp.float32)
        return self if dtype == self.dtype else self.astype(dtype)

    def is_resolved(self, square: Array) -> Array:
        """Whether a signed sum of these coefficients' squares stands clear of its rounding."""
        total = numerics.sum_of_squares(self.metric_components())
        return total * numerics.eps(self.dtype) < numerics.tolerance(self.dtype) * jnp.abs(square)


Operand = Arithmetic | ArrayLike
Element = TypeVar("Element", bound=Arithmetic)
