"""Rotors of Cl(3,0) to and from other forms of a rotation in space.

All rotations are active and right-handed: `rotor.sandwich(v)` equals `matrix @ v`. The `from_*`
functions take another `algebra` whose e1, e2 and e3 are Euclidean, such as PGA or the conformal
algebra; the `to_*` functions read the rotation from a rotor or motor of any of these, of any scale.
What is not a rotation raises a `ValueError`; under `jit` it gives NaN.
"""

from __future__ import annotations

import functools
import math
import operator
import re
from typing import TYPE_CHECKING

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from geojax.algebra import lie, matching, numerics, quaternions
from geojax.algebra.algebra import Algebra, Coefficients, Shape
from geojax.algebra.blades import join_blades, split_blades
from geojax.algebra.coordinates import checked, refusing, split, unit
from geojax.algebra.layout import compiled
from geojax.algebra.multivector import Multivector

if TYPE_CHECKING:
    from scipy.spatial.transform import Rotation

__all__ = [
    "SPACE",
    "apply",
    "fit",
    "from_axis_angle",
    "from_euler",
    "from_matrix",
    "from_quaternion",
    "from_rotation_vector",
    "from_scipy",
    "random",
    "to_axis_angle",
    "to_euler",
    "to_matrix",
    "to_quaternion",
    "to_rotation_vector",
    "to_scipy",
]

SPACE = Algebra(3)
"""Cl(3,0), the algebra of rotations unless another is named."""

_NOT_A_ROTATION = (
    "Expected a rotor that turns e1, e2 and e3 among themselves; got zero, a reflection, or one "
    "that acts in another plane."
)


def _check_order(order: str) -> None:
    if order not in ("wxyz", "xyzw"):
        raise ValueError(f"The quaternion order must be 'wxyz' or 'xyzw'; got {order!r}.")


def _spatial(rotor: Multivector) -> Multivector:
    return quaternions.to_rotor(SPACE, quaternions.of_rotor(rotor))


def _embedded(rotor: Multivector, algebra: Algebra) -> Multivector:
    quaternions.check_space(algebra)
    return algebra.multivector(rotor.to_dict(), algebra.even_grades)


@refusing("A zero quaternion is not a rotation.", "order", "algebra")
def from_quaternion(
    quaternion: Coefficients, *, order: str, algebra: Algebra = SPACE
) -> Multivector:
    """The unit rotor `w - x e23 + y e13 - z e12` of quaternions `(..., 4)`, which are normalised.

    Args:
        quaternion: Hamilton's convention. q and -q give opposite rotors, and the same rotation.
        order: `"wxyz"`, or `"xyzw"` as in SciPy and ROS. There is no default, as both are common.
        algebra: The algebra of the result.

    Examples:
        >>> from_quaternion([0, 0, 0, 1], order="wxyz")
        -1 e12
    """
    _check_order(order)
    parts = split(quaternion, "quaternions", 4)
    ordered = tuple(parts[order.index(letter)] for letter in "wxyz")
    return quaternions.to_rotor(algebra, quaternions.unit(ordered))


@refusing(_NOT_A_ROTATION, "order")
def to_quaternion(rotor: Multivector, *, order: str) -> Array:
    """Unit quaternions `(..., 4)` in the given order, with the rotor's sign."""
    _check_order(order)
    parts = quaternions.of_rotor(rotor)
    return join_blades([parts["wxyz".index(letter)] for letter in order])


@compiled("algebra")
def from_rotation_vector(vector: Coefficients, *, algebra: Algebra = SPACE) -> Multivector:
    """The rotor that turns about `vector` `(..., 3)` by its length in radians. Smooth at zero."""
    return _embedded(lie.from_twist(SPACE, checked(vector, "rotation vectors", 3)), algebra)


@refusing(_NOT_A_ROTATION)
def to_rotation_vector(rotor: Multivector) -> Array:
    """The axis times the angle, which is at most pi: `(..., 3)`. Smooth at the identity."""
    plain = isinstance(rotor, Multivector) and (rotor.algebra, rotor.grades) == (SPACE, (0, 2))
    return lie.to_twist(rotor if plain else _spatial(rotor))


@refusing("A turn needs an axis that is not zero, and an angle that can be resolved.", "algebra")
def from_axis_angle(
    axis: Coefficients, angle: Coefficients, *, algebra: Algebra = SPACE
) -> Multivector:
    """The rotor that turns by `angle` `(...)` radians about `axis` `(..., 3)` of any length."""
    axis, angle = unit(checked(axis, "axes", 3)), checked(angle, "angles")
    angle *= numerics.nan_unless((angle == 0) | axis.any(-1))
    return from_rotation_vector(axis * angle[..., None], algebra=algebra)


@refusing(_NOT_A_ROTATION)
def to_axis_angle(rotor: Multivector) -> tuple[Array, Array]:
    """The unit axis `(..., 3)` and the angle in [0, pi]. The identity has the axis (1, 0, 0)."""
    vector = to_rotation_vector(rotor)
    angle = numerics.length(split_blades(vector))
    return jnp.where(angle[..., None] == 0, jnp.eye(3, dtype=vector.dtype)[0], unit(vector)), angle


@refusing("A matrix that mirrors or flattens space is not near a rotation.", "algebra")
def from_matrix(matrix: Coefficients, *, algebra: Algebra = SPACE) -> Multivector:
    """The rotor, with a scalar part of at least 0, of the rotations nearest matrices `(..., 3, 3)`.

    The matrices may be scaled or noisy, but need a positive determinant.
    """
    matrix = checked(matrix, "rotation matrices", 3, 3)
    quaternion = quaternions.nearest(matrix.astype(jnp.promote_types(matrix.dtype, jnp.float32)))
    return quaternions.to_rotor(algebra, quaternion).astype(matrix.dtype)


@refusing(_NOT_A_ROTATION)
def to_matrix(rotor: Multivector) -> Array:
    """Rotation matrices `(..., 3, 3)`, whose columns are the images of e1, e2 and e3."""
    return quaternions.to_matrix(quaternions.of_rotor(rotor))


@refusing(_NOT_A_ROTATION)
def apply(rotor: Multivector, vectors: Coefficients) -> Array:
    """Turn plain vectors `(..., 3)`, which broadcast against the rotors."""
    x = SPACE.vector(checked(vectors, "vectors", 3))
    return _spatial(rotor).sandwich(x).to_array(compact=True)


def _euler_axes(sequence: str, pattern: str) -> list[int]:
    """The axes in the order in which they act, about the fixed frame."""
    if not re.fullmatch(f"[xyz]{pattern}|[XYZ]{pattern}", sequence) or re.search(
        r"(.)\1", sequence
    ):
        raise ValueError(
            "Expected axes such as 'xyz' (of the fixed frame) or 'ZYX' (of the moving frame), "
            f"none twice in a row; got {sequence!r}."
        )
    return ["xyz".index(letter) for letter in sequence.lower()[:: 1 if sequence.islower() else -1]]


@compiled("sequence", "degrees", "algebra")
def from_euler(
    sequence: str, angles: Coefficients, *, degrees: bool = False, algebra: Algebra = SPACE
) -> Multivector:
    """The rotor of up to three turns in a row, in SciPy's conventions.

    Args:
        sequence: The axes: lower case for those of the fixed frame, upper case for those of the
            moving frame. Yaw, pitch and roll are `"ZYX"`.
        angles: `(..., len(sequence))`.
        degrees: Whether the angles are in degrees, not radians.
        algebra: The algebra of the result.
    """
    axes = _euler_axes(sequence, "{1,3}")
    parts = split(jnp.atleast_1d(jnp.asarray(angles)), "Euler angles", len(axes))
    half = math.pi / 360 if degrees else 0.5
    turns = [
        SPACE.multivector({("e32", "e13", "e21")[axis]: half * angle}).exp()
        for axis, angle in zip(axes, parts[:: 1 if sequence.islower() else -1], strict=True)
    ]
    return _embedded(functools.reduce(operator.mul, reversed(turns)), algebra)


@refusing(_NOT_A_ROTATION, "sequence", "degrees")
def to_euler(rotor: Multivector, sequence: str, *, degrees: bool = False) -> Array:
    """Three angles `(..., 3)` for `from_euler`, as SciPy gives them.

    The first and last are in [-pi, pi]. The middle one is in [0, pi] if the first and last axes
    are the same, and otherwise in [-pi / 2, pi / 2]. In gimbal lock the last is 0.
    """
    first, middle, last = _euler_axes(sequence, "{3}")
    w, *vector = quaternions.of_rotor(rotor)
    handedness = 1 if (middle - first) % 3 == 1 else -1
    a, b, c, d = w, vector[first], vector[middle], vector[3 - first - middle] * handedness
    if first != last:  # A quarter turn about the middle axis makes the last axis the first.
        a, b, c, d = a - c, b + d, c + a, d - b
    # (a, b) turns by half the sum of the outer angles, and (c, d) by half their difference.
    along, across = numerics.length([a, b]), numerics.length([c, d])
    locked, fixed = 4 * numerics.eps(w.dtype), sequence.islower()
    half_sum = jnp.arctan2(b, jnp.where(along < locked, 1, a))
    half_difference = jnp.arctan2(d, jnp.where(across < locked, 1, c))
    half_sum, half_difference = (
        jnp.where(along < locked, -half_difference if fixed else half_difference, half_sum),
        jnp.where(across < locked, -half_sum if fixed else half_sum, half_difference),
    )
    angles = [
        half_sum - half_difference,
        2 * jnp.arctan2(across, along),
        half_sum + half_difference,
    ]
    if first != last:
        angles[1:] = angles[1] - math.pi / 2, angles[2] * handedness
    result = join_blades(angles if fixed else angles[::-1])
    result -= jnp.where(jnp.abs(result) > math.pi, 2 * math.pi * jnp.sign(result), 0)
    return jnp.degrees(result) if degrees else result


@refusing(matching.BAD_WEIGHTS, "algebra")
def fit(
    source: Coefficients,
    target: Coefficients,
    weights: ArrayLike = 1.0,
    *,
    algebra: Algebra = SPACE,
) -> Multivector:
    r"""The rotor that minimises $\sum_i w_i |R s_i - t_i|^2$ over matched vectors.

    It is never a reflection, and is differentiable wherever the best rotation is unique. To fit a
    shift as well, use `pga.fit`.

    Args:
        source: `(..., points, 3)`.
        target: `(..., points, 3)`.
        weights: `(..., points)`. A pair of weight 0 is ignored, whatever it holds.
        algebra: The algebra of the result.
    """
    covariance, _, _ = matching.moments(source, target, weights, 3, centred=False)
    return quaternions.to_rotor(algebra, quaternions.best_aligned(covariance))


def random(key: Array, shape: Shape = (), dtype: DTypeLike = float) -> Multivector:
    """Uniformly random rotations."""
    return SPACE.random(key, shape, (0, 2), dtype).normalized()


def from_scipy(rotation: Rotation, *, algebra: Algebra = SPACE) -> Multivector:
    """The rotor of a `scipy.spatial.transform.Rotation`."""
    return from_quaternion(rotation.as_quat(), order="xyzw", algebra=algebra)


def to_scipy(rotor: Multivector) -> Rotation:
    """A `scipy.spatial.transform.Rotation`. This one runs on the host, so not under `jit`."""
    from scipy.spatial.transform import Rotation  # Slow to import.

    return Rotation.from_quat(np.array(to_quaternion(rotor, order="xyzw"), float))
