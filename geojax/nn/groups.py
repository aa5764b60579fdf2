"""The geometry of masked groups of points: balls, pooling groups or whole clouds."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float


def where_real(mask: Bool[Array, "..."], x: Array) -> Array:
    """`x` with zeros where `mask`, whose axes are the leading ones of `x`, is false."""
    return jnp.where(mask.reshape(mask.shape + (1,) * (x.ndim - mask.ndim)), x, 0)


def masked_mean(x: Array, mask: Bool[Array, "..."], axis: int) -> Array:
    """The mean of the real entries of `x` along `axis`, or 0 if there are none.

    The axes of `mask` are the leading ones of `x`. Padding may hold anything.

    >>> masked_mean(jnp.array([1.0, 3.0, jnp.nan]), jnp.array([True, True, False]), 0)
    Array(2., dtype=float32)
    """
    mask = mask.reshape(mask.shape + (1,) * (x.ndim - mask.ndim))
    return jnp.where(mask, x, 0).sum(axis) / jnp.maximum(mask.sum(axis), 1).astype(x.dtype)


class Groups(NamedTuple):
    """Points in groups of equal size.

    >>> pair = Groups(jnp.array([[0.0], [4.0], [9.0]]), jnp.array([True, True, False]))
    >>> pair.centres.tolist(), pair.offsets.tolist()
    ([2.0], [[-2.0], [2.0], [0.0]])
    """

    positions: Float[Array, "... size d"]
    mask: Bool[Array, "... size"]

    @property
    def centres(self) -> Float[Array, "... d"]:
        """The centroid of each group's real points; 0 for an empty group."""
        return masked_mean(self.positions, self.mask, -2)

    @property
    def offsets(self) -> Float[Array, "... size d"]:
        """Each point less its group's centroid; 0 in the padding."""
        return where_real(self.mask, self.positions - self.centres[..., None, :])
