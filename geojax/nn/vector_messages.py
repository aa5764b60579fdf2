"""A radial basis for edges, and messages that carry vectors along them."""

import functools
import math

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.typing import PrecisionLike
from jax import Array, lax
from jaxtyping import Float

from ball_tree import Neighbours
from geojax.algebra.numerics import SINC_SERIES, polynomial
from geojax.nn.chunks import in_chunks
from geojax.nn.dense import Dense, dense, from_columns, to_columns
from geojax.nn.initializers import lecun_normal
from geojax.nn.layer import Layer, widened
from geojax.nn.matmul import matmul, transposed
from geojax.nn.message_passing import CHUNK_ENTRIES, gather_neighbours


@jax.custom_jvp
def _sin_pi(x: Array) -> Array:
    """`sin(pi x)` by a series, which vectorises on a CPU as XLA's own sine does not."""
    halves = jnp.round(x)
    angle = jnp.pi * (x - halves)
    sine = angle * polynomial(SINC_SERIES, angle * angle)
    return jnp.where(2 * jnp.floor(halves / 2) == halves, sine, -sine)


_sin_pi.defjvps(lambda tangent, _, x: tangent * (jnp.pi * _sin_pi(x + 0.5)))


def cosine_cutoff(distances: Array) -> Array:
    r"""$(1 + \cos \pi r) / 2$ below $r = 1$, where it ends with zero slope, and 0 beyond."""
    return jnp.square(_sin_pi((1 - jnp.minimum(distances, 1)) / 2))


class BesselBasis(Layer):
    r"""$\sin(\pi w_k r) / r$ times `cosine_cutoff`, with trainable $w_k$ that start at 1, 2, 3...

    Distances are in units of the cutoff. Values and derivatives are finite at $r = 0$. They are
    computed in at least float32.

    Attributes:
        size: The number of functions.

    Examples:
        >>> values = BesselBasis(2).apply({"params": {"detuning": jnp.zeros(2)}}, jnp.zeros(()))
        >>> print(f"{values[0]:.3f} {values[1]:.3f}")
        3.142 6.283
    """

    size: int = 16

    @nn.compact
    def __call__(self, distances: Float[Array, "..."]) -> Float[Array, "... size"]:
        # Weight decay then pulls the frequencies towards whole numbers, not towards zero.
        detuning = self.param("detuning", nn.initializers.zeros, (self.size,), self.param_dtype)
        r = jnp.clip(widened(jnp.asarray(distances)), 1e-4, 1)[..., None]
        frequencies = jnp.arange(1, self.size + 1) + detuning.astype(r.dtype)
        values = _sin_pi(frequencies * r) * (cosine_cutoff(r) / r)
        return values.astype(self.feature_dtype(distances, detuning))


class VectorMessages(Layer):
    """One round of messages that update scalars and vectors. Commutes with O(3).

    With `f` the edges' filters and `u` their directions, point i gathers
    `sum_j f_ij g(h_j) u_ij` and `sum_j f_ij v_j` for every pair of filter and channel, mixes them
    and gates the result. The first sum points towards neighbours; the second passes vectors on,
    so that reach grows with each round.

    Attributes:
        channels: Of the scalars `g` and of the vectors `v` that are sent.
    """

    channels: int = 4

    @nn.compact
    def __call__(
        self,
        scalars: Float[Array, "batch n S"],
        vectors: Float[Array, "batch n 3 V"],
        filters: Float[Array, "batch n k F"],
        directions: Float[Array, "batch n k 3"],
        neighbours: Neighbours,
    ) -> tuple[Float[Array, "batch n S"], Float[Array, "batch n 3 V"]]:
        """New scalars and vectors. `filters` must be invariant, and zero on absent edges."""

        def linear(features: int, name: str, use_bias: bool = True) -> Dense:
            return dense(self, features, name, lecun_normal, use_bias)

        batch, n, _, width = vectors.shape
        s = to_columns(scalars).astype(self.dtype or scalars.dtype)
        v = to_columns(jnp.moveaxis(vectors, 2, 0)).astype(self.dtype or vectors.dtype)
        strengths = 1 + linear(self.channels, "strength")(jnp.tanh(s)) / 2
        sent = linear(self.channels, "send", False)(v).reshape(self.channels, 3, -1).swapaxes(0, 1)
        rows = from_columns(jnp.concatenate([strengths, lax.collapse(sent, 0, 2)]), (batch, n))
        edges = gather_neighbours(rows, neighbours), directions, filters
        sums = _filtered_sums(*(lax.collapse(x, 0, 2) for x in edges), self.precision)
        sums = to_columns(sums.swapaxes(0, 1))
        update = linear(width, "mix", False)(sums.astype(sent.dtype)).reshape(width, 3, -1)
        squares = jnp.log1p(sum(jnp.unstack(jnp.square(widened(update)), axis=1)))
        hidden = nn.gelu(linear(2 * width, "hidden")(jnp.concatenate([s, squares.astype(s.dtype)])))
        gates, change = jnp.split(linear(width + len(s), "gate")(hidden), [width])
        v = v.reshape(update.shape) + nn.sigmoid(gates)[:, None] * update
        return from_columns(s + change, (batch, n)), v.T.reshape(vectors.shape)


@functools.partial(jax.jit, static_argnames="precision")
def _filtered_sums(
    senders: Float[Array, "points k 4*c"],
    directions: Float[Array, "points k 3"],
    filters: Float[Array, "points k f"],
    precision: PrecisionLike,
) -> Float[Array, "points 3 2*c*f"]:
    """For each axis, the sums over edges of (strength times direction, vector) times filter."""

    def sums(edges: tuple[Array, ...]) -> Array:
        senders, directions, filters = map(widened, edges)
        strengths, *vectors = jnp.split(senders, 4, -1)
        along = (strengths * u for u in jnp.split(directions, 3, -1))
        messages = jnp.concatenate(
            [x for pair in zip(along, vectors, strict=True) for x in pair], -1
        )
        return matmul(transposed(messages), filters, precision).reshape(len(filters), 3, -1)

    most = CHUNK_ENTRIES // math.prod(senders.shape[1:])
    return in_chunks(sums, (senders, directions, filters), most=most)
