"""Attention within balls of points, with a bias that grows with distance."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from geojax.algebra.numerics import safe_norm, safe_sqrt
from geojax.nn.dense import linear
from geojax.nn.groups import Groups, where_real


def slope_init(key: Array, shape: tuple[int, ...], dtype: jnp.dtype = jnp.float32) -> Array:
    """Slopes of the distance bias near -1, so that heads start out favouring near points."""
    return 0.01 * jax.random.normal(key, shape, dtype) - 1


@jax.jit
def ball_attention(
    q: Float[Array, "*balls slots heads e"],
    k: Float[Array, "*balls slots shared_heads e"],
    v: Float[Array, "*balls slots shared_heads v"],
    positions: Float[Array, "*balls slots d"] | None = None,
    mask: Bool[Array, "*balls slots"] | None = None,
    slope: Float[Array, " heads"] | None = None,
    scale: float | None = None,
) -> Float[Array, "*balls slots heads v"]:
    """`sum_j softmax_j(scale q_i.k_j + slope_h |p_i - p_j|) v_j`, over the real j of i's ball.

    Keys and values have a head for each query head, or one for all. `scale` defaults to
    `1 / sqrt(e)`. With no `slope` there is no bias. Padding may hold anything, and its output is 0.

    >>> x = jnp.arange(3.0).reshape(3, 1, 1)
    >>> ball_attention(0 * x, x, x, mask=jnp.array([True, True, False])).ravel().tolist()
    [0.5, 0.5, 0.0]
    """
    *balls, _, heads, width = q.shape
    if k.shape[-2] not in (1, heads) or k.shape[:-1] != v.shape[:-1] or k.shape[-1] != width:
        raise ValueError(
            f"queries {q.shape} need keys of width {width}, and keys and values with 1 or {heads} "
            f"heads, not {k.shape} and {v.shape}"
        )
    mask = jnp.ones(q.shape[:-2], bool) if mask is None else mask
    q, k, v = (jnp.moveaxis(where_real(mask, x), -3, -1) for x in (q, k, v))
    k, v = (jnp.broadcast_to(x, (*balls, heads, *x.shape[-2:])) for x in (k, v))
    q *= width**-0.5 if scale is None else scale
    # Keys run down the rows, so that the softmax's reduction works on whole vectors of queries.
    logits = jnp.einsum("...je,...ei->...ji", k.mT, q, precision="highest")
    logits += jnp.where(mask, 0, jnp.finfo(q.dtype).min / 2).astype(q.dtype)[..., None, :, None]
    if slope is not None:
        if positions is None:
            raise ValueError("a distance bias needs positions as well as a slope")
        distances = pairwise_distances(where_real(mask, positions).mT)
        logits += slope[:, None, None] * distances[..., None, :, :]
    weights = jnp.exp(logits - jax.lax.stop_gradient(logits).max(-2, keepdims=True))
    # A channel of ones makes the product with the values give the softmax's divisor too.
    v = jnp.concatenate([v, jnp.ones_like(v[..., :1, :])], -2)
    sums = jnp.matmul(v, weights, precision="highest")
    return where_real(mask, jnp.moveaxis(sums[..., :-1, :] / sums[..., -1:, :], -1, -3))


def pairwise_distances(coordinates: Float[Array, "... d slots"]) -> Float[Array, "... slots slots"]:
    """`|p_i - p_j|`, from differences, so that it is exactly 0, with gradient 0, where i is j."""
    axes = jnp.unstack(coordinates, axis=-2)
    return safe_sqrt(sum((x[..., None] - x[..., None, :]) ** 2 for x in axes))


def offset_features(offsets: Float[Array, "... d"], invariant: bool) -> Array:
    """Offsets as they are, or their lengths `(..., 1)`, which no rotation or reflection changes."""
    return safe_norm(offsets)[..., None] if invariant else offsets


class BallAttention(nn.Module):
    """Multi-head attention within balls (Erwin, equations 9 and 10).

    Queries, keys and values are linear in `x_i + W (p_i - c)`, with c the ball's centroid.

    Attributes:
        heads: the number of heads, which must divide the width.
        invariant: use `|p_i - c|` for `p_i - c`, which makes the layer E(3)-invariant.
    """

    heads: int
    invariant: bool = False

    @nn.compact
    def __call__(self, x: Float[Array, "... slots c"], balls: Groups) -> Array:
        width = x.shape[-1]
        if width % self.heads:
            raise ValueError(f"{self.heads} heads do not divide a width of {width}")
        x = x + linear(width, "position")(offset_features(balls.offsets, self.invariant))
        qkv = linear(3 * width, "qkv")(x).reshape(*x.shape[:-1], 3, self.heads, -1)
        slope = self.param("slope", slope_init, (self.heads,))
        out = ball_attention(*jnp.unstack(qkv, axis=-3), balls.positions, balls.mask, slope)
        return linear(width, "out")(out.reshape(x.shape))


class BallBlock(nn.Module):
    """Erwin's transformer block: ball attention, then SwiGLU, each after an RMS norm.

    Attributes:
        heads, invariant: as in `BallAttention`.
        mlp_ratio: the hidden width of the SwiGLU, over the block's width.
    """

    heads: int
    invariant: bool = False
    mlp_ratio: int = 4

    @nn.compact
    def __call__(self, x: Float[Array, "... slots c"], balls: Groups) -> Array:
        norm = functools.partial(nn.RMSNorm, epsilon=float(jnp.finfo(x.dtype).eps))
        attention = BallAttention(self.heads, self.invariant, name="attention")
        x = x + attention(norm(name="attention_norm")(x), balls)
        z = norm(name="mlp_norm")(x)
        hidden = self.mlp_ratio * x.shape[-1]
        gated = linear(hidden, "value")(z) * nn.silu(linear(hidden, "gate")(z))
        return x + linear(x.shape[-1], "out")(gated)
