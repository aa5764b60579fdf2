"""Message passing on neighbour graphs of fixed width."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from ball_tree import Neighbours
from geojax.nn.dense import layer_norm, linear, small_normal
from geojax.nn.groups import masked_mean, where_real


def gather_neighbours(x: Float[Array, "batch n ..."], neighbours: Neighbours) -> Array:
    """The senders' values for each edge, `(batch, n, k, ...)`."""
    batch, n = x.shape[:2]
    senders = neighbours.index + n * jnp.arange(batch)[:, None, None]
    return jnp.take(x.reshape(batch * n, *x.shape[2:]), senders, axis=0, mode="clip")


class MessagePassing(nn.Module):
    """Steps of `h_i += LN(W [h_i; mean_j m_ij])`, with `m_ij = LN(GELU(W' [h_j; h_i; e_ij]))`.

    Each step has its own weights. A point with no edges gets the message 0. The layer is invariant
    under whatever leaves the edge features e unchanged.

    Attributes:
        steps: the number of steps.

    >>> import ball_tree, jax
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
    ) -> Array | tuple[Array, Array]:
        """Update `h`. `weights` multiply the messages, as a smooth cutoff does.

        With `return_messages`, also return the last step's messages `(batch, n, k, c)`.
        """
        width = h.shape[-1]
        edges = where_real(neighbours.mask, edges)
        messages = jnp.zeros((*edges.shape[:-1], width), h.dtype)
        for step in range(self.steps):
            # W' acts on points before they are gathered, which is k times less work.
            senders = gather_neighbours(_unbiased(width, f"sender_{step}")(h), neighbours)
            messages = (
                where_real(neighbours.mask, senders)
                + linear(width, f"receiver_{step}")(h)[:, :, None]
                + _unbiased(width, f"edge_{step}")(edges)
            )
            messages = layer_norm(f"message_norm_{step}")(nn.gelu(messages, approximate=False))
            if weights is not None:
                messages = messages * weights[..., None]
            both = jnp.concatenate([h, masked_mean(messages, neighbours.mask, 2)], -1)
            h = h + layer_norm(f"update_norm_{step}")(linear(width, f"update_{step}")(both))
        return (h, where_real(neighbours.mask, messages)) if return_messages else h


def _unbiased(features: int, name: str) -> nn.Dense:
    return nn.Dense(features, False, kernel_init=small_normal, precision="highest", name=name)
