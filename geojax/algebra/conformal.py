"""Points in the conformal algebra Cl(4,1), where e4 squares to 1 and e5 to -1.

The point at infinity is `e4 + e5` and the origin is `(e5 - e4) / 2`.

Example:
    >>> -2 * point([3, 0, 0]).scalar_product(point([0, 4, 0]))  # The squared distance.
    Array(25., dtype=float32...)
"""

import jax.numpy as jnp
from jax import Array

from geojax.algebra.algebra import Algebra, Coefficients
from geojax.algebra.coordinates import check_algebra, checked, read
from geojax.algebra.layout import compiled
from geojax.algebra.multivector import Multivector

ALGEBRA = Algebra(4, 1)


@compiled()
def point(position: Coefficients) -> Multivector:
    """The null vector `origin + p + |p|**2 infinity / 2`, from positions `(..., 3)`."""
    position = checked(position, "positions", 3)
    square = jnp.sum(position * position, -1, keepdims=True)
    return ALGEBRA.vector(jnp.concatenate([position, (square - 1) / 2, (square + 1) / 2], -1))


@compiled()
def to_point(x: Multivector) -> Array:
    """Positions `(..., 3)` of conformal points of any weight."""
    check_algebra(x, ALGEBRA)
    return read(x, "e1", "e2", "e3") / (read(x, "e5") - read(x, "e4"))


@compiled()
def translator(shift: Coefficients) -> Multivector:
    """`1 - shift infinity / 2`: the rotor that shifts by `(..., 3)`."""
    shift = checked(shift, "translations", 3)
    vector = ALGEBRA.vector(jnp.concatenate([shift, jnp.zeros_like(shift[..., :2])], -1))
    return 1 - (vector ^ ALGEBRA.vector(jnp.array([0, 0, 0, 0.5, 0.5], shift.dtype)))
