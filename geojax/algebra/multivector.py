"""Multivectors: arrays of algebra elements that know their grades."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from geojax.algebra import cayley, exponential, inversion, numerics
from geojax.algebra.contraction import contract
from geojax.algebra.layout import BladeArrays, check_same_algebra, compiled, with_common_grades
from geojax.algebra.sandwich import sandwich


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Multivector(BladeArrays):
    """A batch of elements of one algebra. It stores, and computes with, only the grades it has.

    Build one with `Algebra.multivector`, `.vector`, `.bivector` or `.blade`. It is a pytree with a
    leaf per blade. A number or array beside it in an operation is a scalar for each batch element.

    Attributes:
        algebra: The algebra it belongs to.
        grades: The grades stored, in ascending order.
        components: An array of the batch shape for each blade of those grades.

    Example:
        >>> from geojax import Algebra
        >>> space = Algebra(3)
        >>> a, b = space.vector([1, 2, 0]), space.vector([3, 1, 0])
        >>> a * b
        5 - 5 e12
        >>> (a * b).grades
        (0, 2)
    """

    def _lift(self, other: Operand) -> Multivector:
        if isinstance(other, Multivector):
            check_same_algebra(self, other)
            return other
        scalar = jnp.asarray(other)
        return Multivector(
            self.algebra, (0,), (scalar.astype(jnp.result_type(scalar, self.dtype)),)
        )

    def product(
        self, kind: str, other: Operand, grades: Collection[int] | None = None
    ) -> Multivector:
        """Any product of `Algebra.table`, computing only the given result grades that can occur."""
        return self._product(kind, other, None if grades is None else frozenset(grades))

    @compiled("kind", "grades")
    def _product(self, kind: str, other: Operand, grades: frozenset[int] | None) -> Multivector:
        other, algebra = self._lift(other), self.algebra
        reached = {
            algebra.blade_grades[k]
            for k in algebra.table(kind, self.blades, other.blades).support()
        }
        wanted = set(range(algebra.dimension + 1)) if grades is None else grades
        # A product with no terms is zero, stored as the lowest grade asked for.
        kept = tuple(sorted(reached & wanted)) or (min(wanted),)
        table = algebra.table(kind, self.blades, other.blades, algebra.blade_indices(*kept))
        return Multivector(algebra, kept, contract(table, self.components, other.components))

    def geometric_product(self, other: Operand) -> Multivector:
        """`x * y`."""
        return self._product("geometric", other, None)

    def outer_product(self, other: Operand) -> Multivector:
        """`x ^ y`: grade `r + s` of the product of grades r and s."""
        return self._product("outer", other, None)

    def regressive_product(self, other: Operand) -> Multivector:
        """`x & y`, which is `(x.dual() ^ y.dual()).undual()`."""
        return self._product("regressive", other, None)

    def commutator(self, other: Operand) -> Multivector:
        """`(x * y - y * x) / 2`."""
        return self._product("commutator", other, None)

    def left_contraction(self, other: Operand) -> Multivector:
        """Grade `s - r` of the product of grades r and s. A scalar on the left scales y."""
        return self._product("left_contraction", other, None)

    def right_contraction(self, other: Operand) -> Multivector:
        """Grade `r - s` of the product of grades r and s. A scalar left of a vector gives 0."""
        return self._product("right_contraction", other, None)

    def scalar_product(self, other: Operand) -> Array:
        """The scalar part of `x * y`, as an array. Different grades give 0."""
        return self._product("geometric", other, frozenset({0})).components[0]

    __mul__ = geometric_product
    __xor__ = outer_product
    __and__ = regressive_product

    @compiled()
    def __rmul__(self, scalar: Any) -> Multivector:
        return self._lift(scalar) * self

    __rxor__ = __rmul__

    @compiled()
    def __rand__(self, scalar: ArrayLike) -> Multivector:
        return self._lift(scalar) & self

    @compiled()
    def __add__(self, other: Operand) -> Multivector:
        other = self._lift(other)
        shape = jnp.broadcast_shapes(self.shape, other.shape)
        dtype = jnp.result_type(self.components[0], other.components[0])
        total = jax.tree.map(jnp.add, *with_common_grades([self, other]))
        return total.map(lambda x: jnp.broadcast_to(x, shape).astype(dtype))

    __radd__ = __add__

    @compiled()
    def __neg__(self) -> Multivector:
        return self.map(jnp.negative)

    @compiled()
    def __sub__(self, other: Operand) -> Multivector:
        return self + -self._lift(other)

    @compiled()
    def __rsub__(self, scalar: Any) -> Multivector:
        return -self + scalar

    @compiled()
    def __truediv__(self, other: Operand) -> Multivector:
        if isinstance(other, Multivector):
            return self * other.inverse()
        return self.map(lambda x: x / other)

    @compiled()
    def __rtruediv__(self, scalar: Any) -> Multivector:
        return self.inverse() * scalar

    @compiled("grades")
    def negate_grades(self, grades: tuple[int, ...]) -> Multivector:
        """Change the sign of the given grades."""
        pairs = zip(self.blades, self.components, strict=True)
        signed = tuple(-x if self.algebra.blade_grades[i] in grades else x for i, x in pairs)
        return Multivector(self.algebra, self.grades, signed)

    def reverse(self) -> Multivector:
        """`~x`: reverse the order of the vectors in each blade."""
        return self.negate_grades((2, 3, 6, 7))

    __invert__ = reverse

    def involution(self) -> Multivector:
        """Negate the odd grades."""
        return self.negate_grades((1, 3, 5, 7))

    def conjugate(self) -> Multivector:
        """The reverse of the involution."""
        return self.negate_grades((1, 2, 5, 6))

    def even(self) -> Multivector:
        """The even grades."""
        return self.grade(*([k for k in self.grades if k % 2 == 0] or [0]))

    def odd(self) -> Multivector:
        """The odd grades."""
        return self.grade(*([k for k in self.grades if k % 2] or [1]))

    def _complement(self, signs: np.ndarray) -> Multivector:
        pairs = zip(self.blades, self.components, strict=True)
        signed = [x if signs[i] > 0 else -x for i, x in pairs]
        grades = tuple(self.algebra.dimension - k for k in reversed(self.grades))
        return Multivector(self.algebra, grades, tuple(reversed(signed)))

    @compiled()
    def dual(self) -> Multivector:
        """The right complement: `b ^ b.dual()` is the pseudoscalar for each blade b."""
        return self._complement(cayley.complement_signs(self.algebra.dimension))

    @compiled()
    def undual(self) -> Multivector:
        """The inverse of `dual`."""
        return self._complement(cayley.complement_signs(self.algebra.dimension)[::-1])

    def metric_components(self) -> Sequence[Array]:
        """The coefficients of the blades that hold no null vector; one zero if there are none."""
        pairs = zip(self.blades, self.components, strict=True)
        squares = self.algebra.blade_norms
        return [x for i, x in pairs if squares[i]] or [jnp.zeros_like(self.components[0])]

    @compiled()
    def squared_norm(self) -> Array:
        """The scalar part of `x * ~x`. It can be negative if q > 0, and ignores null blades."""
        return self.scalar_product(~self)

    @compiled()
    def norm(self) -> Array:
        """`sqrt(abs(x.squared_norm()))`, with gradient 0 where it is 0."""
        scale = numerics.magnitude(self.metric_components())
        return scale * numerics.safe_sqrt(jnp.abs((self / scale).squared_norm()))

    @compiled()
    def normalized(self) -> Multivector:
        """`x / x.norm()`; where the norm is 0, x itself."""
        norm = self.norm()
        return self / jnp.where(norm == 0, 1, norm)

    def _in_float32_or_wider(self, function: Callable[[Multivector], Multivector]) -> Multivector:
        return function(self.astype(jnp.promote_types(self.dtype, jnp.float32))).astype(self.dtype)

    @compiled()
    def to_rotor(self) -> Multivector:
        """The rotor or motor nearest the even part: `r * ~r` is exactly 1, with no 4-vector part.

        Use it to correct drift. It needs fewer than six dimensions. Zero gives the identity.
        """
        return self._in_float32_or_wider(exponential.to_rotor)

    @compiled()
    def inverse(self) -> Multivector:
        """The inverse of any multivector; not finite where none exists."""
        return self._in_float32_or_wider(inversion.inverse)

    @compiled()
    def exp(self) -> Multivector:
        """The exponential; in closed form for vectors, and for bivectors below six dimensions."""
        return self._in_float32_or_wider(exponential.exp)

    @compiled()
    def log(self) -> Multivector:
        """The principal logarithm of a rotor or motor times a positive number, as grades 0 and 2.

        It needs fewer than six dimensions, and is NaN for any other multivector.
        """
        return self._in_float32_or_wider(exponential.log)

    @compiled()
    def sqrt(self) -> Multivector:
        """The principal square root, for the same multivectors as `log`."""
        return self._in_float32_or_wider(exponential.sqrt)

    @compiled("shortest")
    def interpolate(
        self, other: Multivector, fraction: ArrayLike, *, shortest: bool = True
    ) -> Multivector:
        """Move evenly from this unit rotor or motor (0) to another (1): slerp, or a screw.

        r and -r are the same motion; `shortest` heads for the nearer of the two.
        """
        step = ~self * other
        if shortest:
            step = step * jnp.where(step.coefficient("1") < 0, -1, 1)
        return self * (step.log().grade(2) * fraction).exp()

    @compiled()
    def sandwich(self, other: Multivector) -> Multivector:
        """Transform `other` by this versor, keeping its grades.

        An even versor gives `x * y * ~x`. An odd one of norm 1 gives `x * y.involution() / x`, so
        that a vector reflects in the hyperplane normal to it. Both scale with `x.norm() ** 2`.
        """
        other, parts = self._lift(other), []
        if any(k % 2 == 0 for k in self.grades):
            parts.append((self.even(), other))
        if any(k % 2 for k in self.grades):
            image = other.involution()
            if self.algebra.q:
                image = image * jnp.where(self.squared_norm() < 0, -1, 1)
            parts.append((self.odd(), image))
        return functools.reduce(Multivector.__add__, (sandwich(x, y) for x, y in parts))


Operand = Multivector | ArrayLike
