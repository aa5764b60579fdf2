"""Euclidean geometry in the projective algebra Cl(3,0,1), with the conventions of GATr.

Planes are vectors, lines bivectors and points trivectors. `a ^ b` is where two objects meet and
`a & b` is what joins them. A motor moves any of them by `motor.sandwich(x)`.

Example:
    >>> to_point(translator([1, 2, 3]).sandwich(point([1, 0, 0])))
    Array([2., 2., 3.], dtype=float32)
"""

import jax.numpy as jnp
from jax import Array

from geojax.algebra import rotations
from geojax.algebra.algebra import Algebra, Coefficients
from geojax.algebra.coordinates import assemble, check_algebra, checked, read
from geojax.algebra.layout import compiled
from geojax.algebra.multivector import Multivector

ALGEBRA = Algebra(3, 0, 1)


def _read(x: Multivector, *names: str) -> Array:
    check_algebra(x, ALGEBRA)
    return read(x, *names)


def _trivector(coordinates: Array, weight: float) -> Multivector:
    x, y, z = jnp.unstack(coordinates, axis=-1)
    return assemble(ALGEBRA, {"e123": weight, "e023": -x, "e013": y, "e012": -z})


@compiled()
def point(position: Coefficients) -> Multivector:
    """`e123 - x e023 + y e013 - z e012`, from positions `(..., 3)`."""
    return _trivector(checked(position, "positions", 3), 1.0)


@compiled()
def to_point(x: Multivector) -> Array:
    """Positions `(..., 3)` of points of any weight; not finite for a direction (weight 0)."""
    return to_direction(x) / _read(x, "e123")


@compiled()
def direction(vector: Coefficients) -> Multivector:
    """The point at infinity along `vector` `(..., 3)`: motors turn it but do not shift it."""
    return _trivector(checked(vector, "directions", 3), 0.0)


@compiled()
def to_direction(x: Multivector) -> Array:
    """The vectors `(..., 3)` of directions."""
    return _read(x, "-e023", "e013", "-e012")


@compiled()
def plane(normal: Coefficients, through: Coefficients = (0, 0, 0)) -> Multivector:
    """`n - (n . p) e0`: the plane with normal n through p. A unit one is also the mirror in it."""
    normal = checked(normal, "normals", 3)
    x, y, z = jnp.unstack(normal, axis=-1)
    offset = jnp.sum(normal * checked(through, "positions", 3), -1)
    return assemble(ALGEBRA, {"e0": -offset, "e1": x, "e2": y, "e3": z})


@compiled()
def to_plane(x: Multivector) -> tuple[Array, Array]:
    """The normal, and the plane's point nearest the origin; both `(..., 3)`."""
    normal = _read(x, "e1", "e2", "e3")
    return normal, normal * _read(x, "-e0") / jnp.sum(normal * normal, -1, keepdims=True)


@compiled()
def from_pluecker(coordinates: Coefficients) -> Multivector:
    """The line with Pluecker coordinates `(..., 6)`: its direction v, then its moment `p x v`."""
    x, y, z, *moment = jnp.unstack(checked(coordinates, "Pluecker coordinates", 6), axis=-1)
    ideal = dict(zip(("e01", "e02", "e03"), moment, strict=True))
    return assemble(ALGEBRA, {"e23": x, "e13": -y, "e12": z, **ideal})


@compiled()
def to_pluecker(x: Multivector) -> Array:
    """The Pluecker coordinates `(..., 6)` of lines."""
    return _read(x, "e23", "-e13", "e12", "e01", "e02", "e03")


@compiled()
def line(along: Coefficients, through: Coefficients = (0, 0, 0)) -> Multivector:
    """The line with a direction through a point. If `along` is a unit vector,
    `(-angle / 2 * line).exp()` turns about it by the right-hand rule.
    """
    along = checked(along, "directions", 3)
    moment = jnp.cross(checked(through, "positions", 3), along)
    return from_pluecker(jnp.concatenate(jnp.broadcast_arrays(along, moment), -1))


@compiled()
def to_line(x: Multivector) -> tuple[Array, Array]:
    """The direction, and the line's point nearest the origin; both `(..., 3)`."""
    along, moment = jnp.split(to_pluecker(x), 2, -1)
    return along, jnp.cross(along, moment) / jnp.sum(along * along, -1, keepdims=True)


@compiled()
def translator(shift: Coefficients) -> Multivector:
    """`1 - (x e01 + y e02 + z e03) / 2`: the motor that shifts by `(..., 3)`."""
    x, y, z = jnp.unstack(checked(shift, "translations", 3) / -2, axis=-1)
    return assemble(ALGEBRA, {"1": 1.0, "e01": x, "e02": y, "e03": z})


@compiled()
def motor(rotor: Multivector, shift: Coefficients = (0, 0, 0)) -> Multivector:
    """The motor that turns about the origin by a rotor from `rotations`, then shifts."""
    quaternion = rotations.to_quaternion(rotor, order="wxyz")
    return translator(shift) * rotations.from_quaternion(quaternion, order="wxyz", algebra=ALGEBRA)


@compiled()
def to_translation(x: Multivector) -> Array:
    """Where motors take the origin, `(..., 3)`. The functions of `rotations` read their turn."""
    check_algebra(x, ALGEBRA)
    return to_point(x.sandwich(point(jnp.zeros(3, x.dtype))))


@compiled()
def from_matrix(matrix: Coefficients) -> Multivector:
    """The motors of rigid motions `(..., 4, 4)`, which act on columns `(x, y, z, 1)`."""
    matrix = checked(matrix, "homogeneous matrices", 4, 4)
    return motor(rotations.from_matrix(matrix[..., :3, :3]), matrix[..., :3, 3])


@compiled()
def to_matrix(x: Multivector) -> Array:
    """The homogeneous matrices `(..., 4, 4)` of motors."""
    top = jnp.concatenate([rotations.to_matrix(x), to_translation(x)[..., None]], -1)
    return jnp.concatenate(
        [top, jnp.broadcast_to(jnp.eye(4, dtype=x.dtype)[3], (*x.shape, 1, 4))], -2
    )
