"""Message passing on neighbour graphs of fixed width."""

import functools
import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ball_tree import Neighbours
from geojax.nn.chunks import in_chunks
from geojax.nn.dense import NORM_EPSILON, gelu, layer_norm, linear, small_normal
from geojax.nn.groups import masked_mean, where_real

CHUNK_ENTRIES = 1 << 16  # of messages: what a CPU core's cache holds


def gather_neighbours(x: Float[Array, "batch n ..."], neighbours: Neighbours) -> Array:
    """The senders' values for each edge, `(batch, n, k, ...)`."""
    return jax.vmap(functools.partial(jnp.take, axis=0, mode="clip"))(x, neighbours.index)


class MessagePassing(nn.Module):
    """Steps of `h_i += LN(W [h_i; mean_j m_ij])`, with `m_ij = LN(GELU(W' [h_j; h_i; e_ij]))`.

    Each step has its own weights. A point with no edges gets the message 0. The layer is invariant
    under whatever leaves the edge features e unchanged.

    Attributes:
        steps: the number of steps.

    >>> import ball_tree
    >>> points = jax.random.normal(jax.random.key(0), (1, 20, 3))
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
        """Update `h`. `weights` multiply the messages, as a smooth cutoff does.

        With `return_messages`, also return the last step's messages `(batch, n, k, c)`.
        """
        batch, n, width = h.shape
        rows = functools.partial(jax.tree.map, lambda x: jax.lax.collapse(x, 0, 2))
        edges = where_real(neighbours.mask, edges)
        messages = jnp.zeros((*edges.shape[:-1], width), h.dtype)
        for step in range(self.steps):
            # W' acts on points before they are gathered, which is k times less work.
            send = linear(width, f"sender_{step}", use_bias=False)
            senders = gather_neighbours(send(h), neighbours)
            receivers = linear(width, f"receiver_{step}")(h)
            params = (
                self.param(f"edge_{step}", small_normal, (edges.shape[-1], width)),
                self.param(f"message_scale_{step}", nn.initializers.ones, (width,)),
                self.param(f"message_shift_{step}", nn.initializers.zeros, (width,)),
            )
            keep = return_messages and step == self.steps - 1
            mean, kept = _exchange(
                params, rows((senders, receivers, edges, neighbours.mask, weights)), keep
            )
            messages = kept.reshape(messages.shape) if keep else messages
            both = jnp.concatenate([h, mean.reshape(batch, n, width)], -1)
            h = h + layer_norm(f"update_norm_{step}")(linear(width, f"update_{step}")(both))
        return (h, messages) if return_messages else h


@functools.partial(jax.jit, static_argnames="keep")
def _exchange(params: tuple[Array, ...], rows: tuple[Any, ...], keep: bool) -> tuple[Array, Any]:
    """Each point's mean message and, if they are to be kept, the messages themselves."""
    kernel, scale, shift = params

    def exchange(rows: tuple[Any, ...]) -> tuple[Array, Any]:
        senders, receivers, edges, mask, weights = rows
        x = where_real(mask, senders) + receivers[:, None]
        x = gelu(x + jnp.matmul(edges, kernel, precision="highest"))
        x -= x.mean(-1, keepdims=True)
        x = x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + NORM_EPSILON) * scale + shift
        x = x if weights is None else x * weights[..., None]
        return masked_mean(x, mask, 1), where_real(mask, x) if keep else None

    return in_chunks(exchange, rows, most=CHUNK_ENTRIES // math.prod(rows[0].shape[1:]))
