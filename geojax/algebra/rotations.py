"""Rotors of Cl(3,0) to and from other forms of a rotation in space.

All rotations are active and right-handed: `rotor.sandwich(v)` equals `matrix @ v`. The `from_*`
functions take another `algebra` whose e1, e2 and e3 are Euclidean, such as PGA or the conformal
algebra; the `to_*` functions read the rotation from a rotor of any of these, of any scale.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import jax.numpy as jnp
import numpy as np
from jax import Array

from geojax.algebra import numerics
from geojax.algebra.algebra import Algebra, Coefficients
from geojax.algebra.coordinates import assemble, checked, unit
from geojax.algebra.layout import compiled
from geojax.algebra.multivector import Multivector

if TYPE_CHECKING:
    from scipy.spatial.transform import Rotation

SPACE = Algebra(3)


def _check(algebra: Algebra, order: str = "wxyz") -> None:
    if order not in ("wxyz", "xyzw"):
        raise ValueError(f"The quaternion order must be 'wxyz' or 'xyzw'; got {order!r}.")
    if algebra.p < 3 or algebra.r > 1:
        raise ValueError(f"Rotations need an algebra with Euclidean e1, e2 and e3; got {algebra}.")


def _rotor(algebra: Algebra, w: Array, x: Array, y: Array, z: Array) -> Multivector:
    return assemble(algebra, {"1": w, "e23": -x, "e13": y, "e12": -z})


def _parts(rotor: Multivector) -> tuple[Array, Array, Array, Array]:
    read = rotor.coefficient
    return read("1"), -read("e23"), read("e13"), -read("e12")


def _spatial(rotor: Multivector) -> Multivector:
    """The unit rotor of Cl(3,0) that turns as this one does."""
    _check(rotor.algebra)
    return _rotor(SPACE, *_parts(rotor)).normalized()


def _shorter(rotor: Multivector) -> Multivector:
    """Of r and -r, the one that turns by at most pi."""
    return rotor.map(lambda x: jnp.where(rotor.coefficient("1") < 0, -x, x))


@compiled("order", "algebra")
def from_quaternion(
    quaternion: Coefficients, *, order: str, algebra: Algebra = SPACE
) -> Multivector:
    """The unit rotor `w - x e23 + y e13 - z e12` of quaternions `(..., 4)`, which are normalised.

    Args:
        quaternion: Hamilton's convention. q and -q give opposite rotors, and the same rotation.
        order: `"wxyz"`, or `"xyzw"` as in SciPy and ROS. There is no default, as both are common.
        algebra: The algebra of the result.

    Example:
        >>> from_quaternion([0, 0, 0, 1], order="wxyz")
        -1 e12
    """
    _check(algebra, order)
    parts = jnp.unstack(checked(quaternion, "quaternions", 4), axis=-1)
    return _rotor(algebra, *(parts[order.index(letter)] for letter in "wxyz")).normalized()


@compiled("order")
def to_quaternion(rotor: Multivector, *, order: str) -> Array:
    """Unit quaternions `(..., 4)` in the given order, with the rotor's sign."""
    _check(rotor.algebra, order)
    parts = _parts(_spatial(rotor))
    return jnp.stack([parts["wxyz".index(letter)] for letter in order], axis=-1)


@compiled("algebra")
def from_rotation_vector(vector: Coefficients, *, algebra: Algebra = SPACE) -> Multivector:
    """The rotor that turns about `vector` `(..., 3)` by its length in radians. Smooth at zero."""
    _check(algebra)
    half = SPACE.vector(checked(vector, "rotation vectors", 3) / 2)
    return _rotor(algebra, *_parts((-half.dual()).exp()))


@compiled()
def to_rotation_vector(rotor: Multivector) -> Array:
    """The axis times the angle, which is at most pi: `(..., 3)`. Smooth at the identity."""
    w, x, y, z = _parts(_shorter(_spatial(rotor)))
    factor = 2 * numerics.atanc(x * x + y * y + z * z, w)
    return jnp.stack([x * factor, y * factor, z * factor], -1)


@compiled("algebra")
def from_axis_angle(
    axis: Coefficients, angle: Coefficients, *, algebra: Algebra = SPACE
) -> Multivector:
    """The rotor that turns by `angle` `(...)` radians about `axis` `(..., 3)` of any length."""
    return from_rotation_vector(
        unit(checked(axis, "axes", 3)) * jnp.asarray(angle)[..., None], algebra=algebra
    )


@compiled()
def to_axis_angle(rotor: Multivector) -> tuple[Array, Array]:
    """The unit axis `(..., 3)` and the angle in [0, pi]. The identity has the axis (1, 0, 0)."""
    vector = to_rotation_vector(rotor)
    angle = numerics.safe_norm(vector)
    return jnp.where(angle[..., None] == 0, jnp.eye(3, dtype=vector.dtype)[0], unit(vector)), angle


@compiled("algebra")
def from_matrix(matrix: Coefficients, *, algebra: Algebra = SPACE) -> Multivector:
    """The rotor, with a scalar part of at least 0, of rotation matrices `(..., 3, 3)`.

    It is accurate at half turns too. A matrix with a determinant of 0 or less gives NaN.
    """
    _check(algebra)
    matrix = checked(matrix, "rotation matrices", 3, 3)
    xx, xy, xz, yx, yy, yz, zx, zy, zz = jnp.unstack(matrix.reshape(*matrix.shape[:-2], 9), axis=-1)
    # This is 4 q q^T, so each row is a multiple of q. The largest is the most accurate.
    rows = [
        [1 + xx + yy + zz, zy - yz, xz - zx, yx - xy],
        [zy - yz, 1 + xx - yy - zz, xy + yx, xz + zx],
        [xz - zx, xy + yx, 1 - xx + yy - zz, yz + zy],
        [yx - xy, xz + zx, yz + zy, 1 - xx - yy + zz],
    ]
    best, largest = rows[0], rows[0][0]
    for i, row in enumerate(rows[1:], 1):
        best = [jnp.where(row[i] > largest, new, old) for new, old in zip(row, best, strict=True)]
        largest = jnp.maximum(largest, row[i])
    proper = xx * (yy * zz - yz * zy) - xy * (yx * zz - yz * zx) + xz * (yx * zy - yy * zx) > 0
    return _shorter(_rotor(algebra, *(jnp.where(proper, x, jnp.nan) for x in best)).normalized())


@compiled()
def to_matrix(rotor: Multivector) -> Array:
    """Rotation matrices `(..., 3, 3)`, whose columns are the images of e1, e2 and e3."""
    spatial = _spatial(rotor)
    images = [spatial.sandwich(SPACE.blade(name, rotor.dtype)) for name in ("e1", "e2", "e3")]
    entries = [image.components[row] for row in range(3) for image in images]
    return jnp.stack(entries, -1).reshape(*rotor.shape, 3, 3)


def from_scipy(rotation: Rotation, *, algebra: Algebra = SPACE) -> Multivector:
    """The rotor of a `scipy.spatial.transform.Rotation`."""
    return from_quaternion(rotation.as_quat(), order="xyzw", algebra=algebra)


def to_scipy(rotor: Multivector) -> Rotation:
    """A `scipy.spatial.transform.Rotation`. This one runs on the host, so not under `jit`."""
    from scipy.spatial.transform import Rotation  # Slow to import.

    return Rotation.from_quat(np.array(to_quaternion(rotor, order="xyzw"), float))
