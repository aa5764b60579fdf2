"""Message passing on neighbour graphs of fixed width."""

import functools
import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.typing import PrecisionLike
from jaxtyping import Array, Float

from ball_tree import Neighbours
from geojax.nn.chunks import in_chunks
from geojax.nn.dense import NORM_EPSILON, dense, from_columns, layer_norm, to_columns
from geojax.nn.initializers import small_normal
from geojax.nn.layer import Layer, widened
from geojax.nn.matmul import matmul, transposed
from geojax.nn.norms import exact_gelu as exact_gelu
from geojax.nn.padding import where_real

CHUNK_ENTRIES = 1 << 17  # of messages: what a CPU's cache holds


def gather_neighbours(x: Float[Array, "batch n ..."], neighbours: Neighbours) -> Array:
    """The senders' values for each edge, `(batch, n, k, ...)`."""
    return jax.vmap(functools.partial(jnp.take, axis=0, mode="clip"))(x, neighbours.index)


class MessagePassing(Layer):
    r"""Steps of $h_i \mathrel{+}= \mathrm{LN}(W [h_i; \mathrm{mean}_j\, m_{ij}])$ along a graph.

    The messages are $m_{ij} = \mathrm{LN}(\mathrm{GELU}(W' [h_j; h_i; e_{ij}]))$, and each step has
    its own weights. A point with no edges gets the message 0, and absent edges may hold anything.
    The layer is invariant under whatever leaves the edge features $e$ unchanged.

    Attributes:
        steps: The number of steps.

    Examples:
        >>> import ball_tree, numpy as np
        >>> points = np.random.default_rng(0).normal(size=(1, 20, 3))
        >>> graph = ball_tree.nearest_neighbours(points, 4)
        >>> inputs = jnp.ones((1, 20, 8)), ball_tree.edge_offsets(points, graph), graph
        >>> jax.eval_shape(MessagePassing().init_with_output, jax.random.key(1), *inputs)[0].shape
        (1, 20, 8)
    """

    steps: int = 3

    @nn.compact
    def __call__(
        self,
        h: Float[Array, "batch n c"],
        edges: Float[Array, "batch n k f"],
        neighbours: Neighbours,
        weights: Float[Array, "batch n k"] | None = None,
        return_messages: bool = False,
    ) -> Any:
        """Update `h`.

        Args:
            h: The points' features.
            edges: The edges' features.
            neighbours: The graph, from `ball_tree`.
            weights: Multiply the messages, as a smooth cutoff does.
            return_messages: Also return the last step's messages, `(batch, n, k, c)`.
        """
        (batch, n, width), real = h.shape, neighbours.mask
        h = h.astype(self.dtype or h.dtype)
        weights = jnp.where(real, 1.0 if weights is None else widened(weights), 0)
        count, total_weight = jnp.maximum(real.sum(-1), 1).ravel(), weights.sum(-1).ravel()
        x, messages = to_columns(h), jnp.zeros((*real.shape, width), h.dtype)
        for step in range(self.steps):
            receivers = dense(self, width, f"receiver_{step}")(x)
            sender, _ = dense(self, width, f"sender_{step}", use_bias=False).weights(width)
            edge, scale, shift = (
                self.param(f"{name}_{step}", init, shape, self.param_dtype)
                for name, init, shape in [
                    ("edge", self.kernel_init or small_normal, (edges.shape[-1], width)),
                    ("message_scale", nn.initializers.ones, (width,)),
                    ("message_shift", nn.initializers.zeros, (width,)),
                ]
            )
            dtype, keep = receivers.dtype, return_messages and step == self.steps - 1
            rows = from_columns(receivers, (batch, n)), gather_neighbours(h, neighbours), edges
            rows = jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), (*rows, real, weights))
            kernel = jnp.concatenate([sender, edge], dtype=dtype)
            total, kept = _exchange(kernel, rows, self.precision, keep)
            # The norm's scale and shift commute with the sum, after which they are k times cheaper.
            mean = (to_columns(total) * scale[:, None] + total_weight * shift[:, None]) / count
            if keep:
                messages = kept.reshape(messages.shape) * scale + weights[..., None] * shift
            both = jnp.concatenate([x, mean], dtype=dtype)
            x += layer_norm(self, f"update_norm_{step}")(dense(self, width, f"update_{step}")(both))
            h = from_columns(x, (batch, n))
        return (h, messages.astype(h.dtype)) if return_messages else h


@functools.partial(jax.jit, static_argnames=("precision", "keep"))
def _exchange(
    kernel: Float[Array, "inputs c"], rows: tuple[Array, ...], precision: PrecisionLike, keep: bool
) -> tuple[Float[Array, "points c"], Float[Array, "points k c"] | None]:
    """Each point's sum of weighted, standardised messages and, if to be kept, those themselves."""

    def exchange(rows: tuple[Array, ...]) -> tuple[Array, Array | None]:
        receivers, senders, edges, real, weights = rows
        inputs = where_real(real, jnp.concatenate([senders, edges], -1, kernel.dtype))
        # From here the axes are (channels, k, points), so that all runs along the points.
        x = jnp.einsum(
            "ci,kni->ckn", transposed(kernel), inputs.swapaxes(0, 1), precision=precision
        )
        x = exact_gelu(widened(x + transposed(receivers)[:, None]))
        x -= _channel_mean(x)
        x *= jax.lax.rsqrt(_channel_mean(x * x) + NORM_EPSILON) * transposed(weights)
        return x.sum(1).T, x.T if keep else None

    return in_chunks(exchange, rows, most=CHUNK_ENTRIES // math.prod(rows[1].shape[1:]))


def _channel_mean(x: Float[Array, "c k points"]) -> Float[Array, "c k points"]:
    # As a matrix product: a CPU would fuse the GELU into a reduction's kernel, where it is slow.
    means = jnp.full((len(x), len(x)), 1 / len(x), x.dtype)
    return matmul(jax.lax.optimization_barrier(means), x.reshape(len(x), -1)).reshape(x.shape)
