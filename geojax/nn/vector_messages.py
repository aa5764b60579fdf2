"""A radial basis for edges, and messages that carry vectors along them."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from flax.typing import PrecisionLike
from jax import Array, lax
from jaxtyping import Float

from ball_tree import Neighbours
from geojax.nn.message_passing import gather_neighbours


def cosine_cutoff(distances: Array) -> Array:
    """`(1 + cos(pi r)) / 2` below `r = 1`, where it reaches zero with zero slope, and 0 beyond."""
    return (1 + jnp.cos(jnp.pi * jnp.minimum(distances, 1))) / 2


class BesselBasis(nn.Module):
    """`sin(pi w_k r) / r * cosine_cutoff(r)`, with trainable `w_k` that start at 1, 2, 3, ...

    Distances are in units of the cutoff. Values and derivatives are finite at `r = 0`.

    Attributes:
        size: The number of functions.

    Example:
        >>> values = BesselBasis(2).apply({"params": {"detuning": jnp.zeros(2)}}, jnp.zeros(()))
        >>> print(f"{values[0]:.3f} {values[1]:.3f}")
        3.142 6.283
    """

    size: int = 16

    @nn.compact
    def __call__(self, distances: Float[Array, "..."]) -> Float[Array, "... size"]:
        # Weight decay then pulls the frequencies towards whole numbers, not towards zero.
        detuning = self.param("detuning", nn.initializers.zeros, (self.size,), jnp.float32)
        frequencies = jnp.pi * (jnp.arange(1, self.size + 1) + detuning.astype(distances.dtype))
        r = jnp.clip(distances, 1e-4, 1)[..., None]
        return jnp.sin(frequencies * r) * (cosine_cutoff(r) / r)


class VectorMessages(nn.Module):
    """One round of messages that update scalars and vectors. Commutes with O(3).

    With `f` the edges' filters and `u` their directions, point i gathers
    `sum_j f_ij g(h_j) u_ij` and `sum_j f_ij v_j` for every pair of filter and channel, mixes them
    and gates the result. The first sum points towards neighbours; the second passes vectors on,
    so that reach grows with each round.

    Attributes:
        channels: Of the scalars `g` and of the vectors `v` that are sent.
    """

    channels: int = 4
    precision: PrecisionLike = "highest"

    @nn.compact
    def __call__(
        self,
        scalars: Float[Array, "batch n S"],
        vectors: Float[Array, "batch n 3 V"],
        filters: Float[Array, "batch n k F"],
        directions: Float[Array, "batch n k 3"],
        neighbours: Neighbours,
    ) -> tuple[Float[Array, "batch n S"], Float[Array, "batch n 3 V"]]:
        """`filters` must be invariant, and zero on absent edges."""

        def dense(features: int, name: str, use_bias: bool = True) -> nn.Dense:
            return nn.Dense(features, use_bias, precision=self.precision, name=name)

        width = vectors.shape[-1]
        strengths = 1 + dense(self.channels, "strength")(jnp.tanh(scalars)) / 2
        sent = dense(self.channels, "send", False)(vectors)
        # Every edge gets one flat row, which a CPU vectorises: per axis, strengths and vectors.
        rows = jnp.concatenate([jnp.stack([strengths] * 3, -2), sent], -1)
        axes, part = np.indices((3, 2, self.channels)).reshape(3, -1)[:2]
        factors = jnp.where(part == 0, directions[..., axes], 1)
        messages = gather_neighbours(lax.collapse(rows, 2), neighbours) * factors
        sums = jnp.einsum("bnkm,bnkf->bnmf", messages, filters, precision=self.precision)
        update = dense(width, "mix", False)(sums.reshape(*vectors.shape[:-1], -1))
        squares = jnp.log1p(jnp.square(update).sum(-2))
        hidden = nn.gelu(dense(2 * width, "hidden")(jnp.concatenate([scalars, squares], -1)))
        gates, change = jnp.split(dense(width + scalars.shape[-1], "gate")(hidden), [width], -1)
        return scalars + change, vectors + nn.sigmoid(gates)[..., None, :] * update
