"""What the fits to matched points share, and the check of a homogeneous matrix."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from geojax.algebra import matrices, numerics
from geojax.algebra.algebra import Coefficients
from geojax.algebra.blades import join_blades, split_blades
from geojax.algebra.coordinates import checked

NOT_RIGID = (
    "Expected rigid motions: a rotation and a shift above the row (0, ..., 0, 1). If that row "
    "holds the shift, transpose the matrix; a scale or a mirror is not a motor."
)
BAD_WEIGHTS = "The weights must not be negative, nor all zero."


def moments(
    source: Coefficients, target: Coefficients, weights: ArrayLike, size: int, *, centred: bool
) -> tuple[Array, Array, Array]:
    """A multiple of the weighted mean of `target source.T`, and the two centroids."""
    source, target = checked(source, "points", size), checked(target, "points", size)
    if min(source.ndim, target.ndim) < 2 or source.shape[-2] != target.shape[-2]:
        raise ValueError(
            f"Expected two sets of shape (..., points, {size}) with as many points; got "
            f"{source.shape} and {target.shape}."
        )
    dtype = jnp.promote_types(jnp.result_type(source, target), jnp.float32)
    weights = jnp.asarray(weights, dtype) * jnp.ones(source.shape[-2], dtype)
    shares = (weights / weights.sum(-1, keepdims=True) * numerics.nan_unless(weights >= 0))[
        ..., None
    ]
    sets = [jnp.where(shares == 0, 0, x.astype(dtype)) for x in (source, target)]
    centres = [jnp.sum(shares * x, -2) for x in sets]
    if centred:
        sets = [x - centre[..., None, :] for x, centre in zip(sets, centres, strict=True)]
    source, target = map(matrices.rescaled, sets)
    return matrices.multiply((target * shares).mT, source), centres[0], centres[1]


def rigid_parts(matrix: Coefficients, size: int) -> tuple[Array, Array]:
    """The rotation and the shift of homogeneous matrices; the rotation is NaN unless rigid."""
    matrix = checked(matrix, "homogeneous matrices", size + 1, size + 1)
    block, eye = matrix[..., :size, :size], jnp.eye(size + 1, dtype=matrix.dtype)
    affine = matrices.largest(matrix[..., size:, :] - eye[size]) <= numerics.tolerance(matrix.dtype)
    # Poses are often printed to two or three digits.
    rigid = matrices.largest(matrices.multiply(block.mT, block) - eye[:size, :size]) <= 0.05
    return block * numerics.nan_unless(affine & rigid), matrix[..., :size, size]


def homogeneous(rotation: Array, shift: Array) -> Array:
    """The inverse of `rigid_parts`."""
    *batch, size = shift.shape
    turn, entries = split_blades(rotation.reshape(*batch, size * size)), []
    for row, last in enumerate(split_blades(shift)):
        entries += [*turn[row * size : (row + 1) * size], last]
    zero = jnp.zeros(batch, shift.dtype)
    return join_blades([*entries, *[zero] * size, zero + 1]).reshape(*batch, size + 1, size + 1)
