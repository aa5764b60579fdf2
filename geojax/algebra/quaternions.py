"""Quaternions `(w, x, y, z)`, one array each, to and from rotors and 3 x 3 matrices."""

import jax.numpy as jnp
from jax import Array, lax

from geojax.algebra import matrices, numerics
from geojax.algebra.algebra import Algebra
from geojax.algebra.blades import join_blades, split_blades, together
from geojax.algebra.layout import check_same_algebra
from geojax.algebra.multivector import Multivector

Quaternion = tuple[Array, ...]
Rows = list[list[Array]]

_NAMES = "1", "e32", "e13", "e21"
_CONFORMAL = Algebra(4, 1)


def check_space(algebra: Algebra) -> None:
    """Refuse an algebra that has no place for rotations of space."""
    if algebra.p < 3 or algebra.r > 1:
        raise ValueError(f"Rotations need an algebra with Euclidean e1, e2 and e3; got {algebra}.")


def to_rotor(algebra: Algebra, quaternion: Quaternion) -> Multivector:
    """`w - x e23 + y e13 - z e12`, with every even grade stored."""
    check_space(algebra)
    return algebra.multivector(dict(zip(_NAMES, quaternion, strict=True)), algebra.even_grades)


def unit(quaternion: Quaternion, valid: Array | bool = True) -> Quaternion:
    """NaN for zero, and where not `valid`."""
    shrink = numerics.shrink(quaternion)
    scaled = [x * shrink for x in quaternion]
    factor = lax.rsqrt(numerics.sum_of_squares(scaled)) * numerics.nan_unless(jnp.asarray(valid))
    return tuple(x * factor for x in scaled)


def of_rotor(rotor: Multivector, *, shifts: bool = True) -> Quaternion:
    """The unit quaternion of a rotor; NaN if it does more than turn and, if allowed, shift."""
    check_same_algebra(rotor)
    algebra = rotor.algebra
    check_space(algebra)
    if not {0, 2} & set(rotor.grades):
        raise ValueError(f"A rotor has even grades; got grades {rotor.grades}.")
    stray = {
        name: x for name, x in rotor.to_dict().items() if name not in ("1", "e12", "e13", "e23")
    }
    for name in [name for name in stray if shifts and len(name) % 2]:  # The even blades.
        if name.startswith("e0") or (algebra == _CONFORMAL and name.endswith("45")):
            del stray[name]
        elif algebra == _CONFORMAL and name.endswith("4"):  # A shift has as much e5 as e4.
            stray[name] -= stray.pop(name[:-1] + "5")
    quaternion = tuple(rotor.coefficient(name) for name in _NAMES)
    if not stray:
        return unit(quaternion)
    bound = numerics.tolerance(rotor.dtype) * numerics.largest(quaternion)
    return unit(quaternion, numerics.largest(list(stray.values())) <= bound)


def shorter(quaternion: Quaternion) -> Quaternion:
    """Of q and -q, the one that turns by at most pi."""
    return tuple(jnp.where(quaternion[0] < 0, -x, x) for x in quaternion)


def to_matrix(quaternion: Quaternion) -> Array:
    """The rotation matrices `(..., 3, 3)` of unit quaternions."""
    w, x, y, z = quaternion
    rows = [
        [0.5 - (y * y + z * z), x * y - w * z, x * z + w * y],
        [x * y + w * z, 0.5 - (x * x + z * z), y * z - w * x],
        [x * z - w * y, y * z + w * x, 0.5 - (x * x + y * y)],
    ]
    return join_blades([2 * entry for row in rows for entry in row]).reshape(*w.shape, 3, 3)


def _gain(m: Rows, shift: Array | float) -> Rows:
    """K, for which `q K q = trace(R(q).T m) + shift`. For a rotation and 1, it is `4 q q.T`."""
    (xx, xy, xz), (yx, yy, yz), (zx, zy, zz) = m
    return [
        [shift + xx + yy + zz, zy - yz, xz - zx, yx - xy],
        [zy - yz, shift + xx - yy - zz, xy + yx, xz + zx],
        [xz - zx, xy + yx, shift - xx + yy - zz, yz + zy],
        [yx - xy, xz + zx, yz + zy, shift - xx - yy + zz],
    ]


def _rows(matrix: Array) -> Rows:
    entries = together(split_blades(matrix.reshape(*matrix.shape[:-2], 9)))
    shrink = numerics.shrink(entries)
    return [[x * shrink for x in entries[i : i + 3]] for i in (0, 3, 6)]


def nearest(matrix: Array) -> Quaternion:
    """The rotation nearest matrices of positive determinant; NaN for the rest.

    The sum of the singular values, and that of their products in pairs, follow from the matrix's
    invariants. With those two, the orthogonal factor is a cubic in the matrix.
    """
    m = _rows(matrix)
    cofactors = [
        m[i - 2][j - 2] * m[i - 1][j - 1] - m[i - 2][j - 1] * m[i - 1][j - 2]
        for i in range(3)
        for j in range(3)
    ]
    determinant = m[0][0] * cofactors[0] + m[0][1] * cofactors[1] + m[0][2] * cofactors[2]
    squares, minors = (
        numerics.sum_of_squares([*m[0], *m[1], *m[2]]),
        numerics.sum_of_squares(cofactors),
    )
    total = jnp.sqrt(3 * squares)
    for _ in range(jnp.finfo(matrix.dtype).nmant // 3):  # Each pass gains a factor of 9 or more.
        pairs = jnp.sqrt(minors + 2 * total * determinant)
        total = jnp.sqrt(squares + 2 * pairs)
    # The rotation, times the product of the sums of two singular values.
    gram = [[sum(a * b for a, b in zip(u, v, strict=True)) for v in m] for u in m]
    rotation = [
        [
            (pairs + squares) * m[i][j]
            + total * cofactors[3 * i + j]
            - sum(gram[i][k] * m[k][j] for k in range(3))
            for j in range(3)
        ]
        for i in range(3)
    ]
    scale = pairs * total - determinant
    # Each row is a multiple of q, and the largest is the most accurate.
    rows = _gain(rotation, scale)
    best, largest = rows[0], rows[0][0]
    for i, row in enumerate(rows[1:], 1):
        best = [jnp.where(row[i] > largest, new, old) for new, old in zip(row, best, strict=True)]
        largest = jnp.maximum(largest, row[i])
    resolved = (
        scale * numerics.tolerance(matrix.dtype) > numerics.eps(matrix.dtype) * total * squares
    )
    return shorter(unit(together(best), (determinant > 0) & resolved))


def best_aligned(covariance: Array) -> Quaternion:
    """The rotation R that maximises `trace(R.T covariance)`, for any matrices."""
    m = _rows(covariance)
    bound = jnp.sqrt(3 * lax.stop_gradient(numerics.sum_of_squares([*m[0], *m[1], *m[2]])))
    gain = jnp.stack([jnp.stack(row, -1) for row in _gain(m, jnp.maximum(bound, 1))], -2)
    return shorter(unit(split_blades(matrices.dominant_eigenvector(gain))))
