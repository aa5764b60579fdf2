"""GATr's distance-aware attention."""

import functools

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike
from jaxtyping import Bool, Float

from geojax.algebra import Table, contract
from geojax.nn.ball_attention import pairwise_distances, slope_init
from geojax.nn.gatr_linear import EquiLinear
from geojax.nn.tokens import Tokens, planes


def _distance_tables() -> tuple[Table, Table]:
    """Five quadratic features of a homogeneous point (a, b), for queries and for keys.

    Their dot product is `-|b' a - b a'|^2`, which for unit points is minus the squared distance.
    """
    squared, weight, mixed = np.diag([1.0, 1, 1, 0]), np.diag([0.0, 0, 0, 1]), np.zeros((3, 4, 4))
    mixed[range(3), range(3), 3] = 1
    query, key = (
        np.stack([squared, weight, *mixed], -1),
        np.stack([-weight, -squared, *2 * mixed], -1),
    )
    return Table.from_dense(query), Table.from_dense(key)


_QUERY_TABLE, _KEY_TABLE = _distance_tables()


def _invariant_rows(tokens: Tokens, epsilon: float, distance_weights: Array | None) -> Array:
    """Rows whose dot product is a logit: of queries if given `distance_weights`, else of keys."""
    # Blades come in pairs, without e0 and with it. The last pair starts with e123.
    pairs = tokens.blades.reshape(8, 2, tokens.channels, -1)
    inner, weight = pairs[:7, 0], pairs[7:, 0]
    point = jnp.concatenate([pairs[4:7, 1], weight]) * (weight / (weight**2 + epsilon))
    table = _KEY_TABLE if distance_weights is None else _QUERY_TABLE
    distance = contract(table, point, point, axis=0, method="unrolled")
    if distance_weights is not None:
        distance *= distance_weights.reshape(-1, 1)
    return jnp.concatenate(
        [lax.collapse(inner, 0, 2), lax.collapse(distance, 0, 2), tokens.features]
    )


def _attend(
    q: Array, k: Array, v: Array, slots: int, mask: Array | None, bias: Array | None
) -> Array:
    """Rows `(E heads, N)`, `(E, N)` and `(V, N)` to rows `(V heads, N)`, in runs of `slots` tokens.

    `bias` is `(runs, key, head, query)`.
    """
    heads, runs = len(q) // len(k), k.shape[1] // slots
    q, k, v = (x.reshape(-1, runs, slots).swapaxes(0, 1) for x in (q, k * len(k) ** -0.5, v))
    logits = jnp.einsum("rej,rei->rji", k, q.reshape(runs, -1, heads * slots), precision="highest")
    if bias is not None:
        logits += bias.reshape(logits.shape)
    if mask is not None:
        logits = jnp.where(mask.reshape(runs, slots, 1), logits, jnp.finfo(logits.dtype).min)
    out = jnp.einsum("rvj,rji->rvi", v, nn.softmax(logits, axis=1), precision="highest")
    return out.reshape(runs, -1, slots).swapaxes(0, 1).reshape(-1, runs * slots)


def _value_rows(tokens: Tokens, *more: Array) -> Array:
    return jnp.concatenate(
        [tokens.blades.reshape(16 * tokens.channels, -1), tokens.features, *more]
    )


def geometric_attention(
    queries: Tokens,
    keys: Tokens,
    values: Tokens,
    distance_weights: Float[Array, "channels heads"],
    mask: Bool[Array, "*batch n"] | None = None,
    epsilon: float = 1e-3,
) -> Tokens:
    """Multi-query attention whose logits are invariant under E(3).

    A logit is the sum of the inner products of the multivectors and of the scalars, less
    `distance_weights` times the squared distances between the points that the trivectors stand
    for, all divided by `sqrt(12 channels + scalars)`.

    Args:
        queries: Of shape `(heads, *batch, n)`.
        keys: Of shape `(*batch, n)`, shared by the heads.
        values: Likewise.
        distance_weights: Positive.
        mask: Which keys are real.
        epsilon: A trivector whose squared e123 weight is below this fades out as a point.

    Returns:
        Tokens of shape `(heads, *batch, n)`.
    """
    heads, *shape = queries.shape
    q = Tokens(
        *(lax.collapse(x, -len(shape) - 2, -len(shape)) for x in (queries.blades, queries.features))
    )
    q_rows = _invariant_rows(q.reshape(-1), epsilon, distance_weights)
    k_rows = _invariant_rows(keys.reshape(-1), epsilon, None)
    rows = _attend(q_rows, k_rows, _value_rows(values.reshape(-1)), shape[-1], mask, None)
    blades, features = jnp.split(rows.reshape(-1, heads, *shape), [16 * values.channels])
    return Tokens(blades.reshape(16, values.channels, heads, *shape), features)


class GeometricAttention(nn.Module):
    """GATr's multi-query self-attention over the last axis of the tokens. Commutes with E(3).

    Each head has `2 C // heads` multivectors and `2 S // heads` scalars, at least 1 and 4.
    Given `positions`, it is ball attention: the logits gain a learned multiple of the distance,
    and each head also reports the direction to the weighted mean of the points that it attends to.

    Attributes:
        heads: The number of query heads, which share one key and one value.
        epsilon: See `geometric_attention`.
    """

    heads: int
    epsilon: float = 1e-3
    param_dtype: DTypeLike = jnp.float32
    precision: lax.PrecisionLike = "highest"

    @nn.compact
    def __call__(
        self,
        tokens: Tokens,
        mask: Bool[Array, "*batch n"] | None = None,
        positions: Float[Array, "*batch n 3"] | None = None,
    ) -> Tokens:
        """`mask` marks the real tokens. The others must be finite, and affect no real one."""
        heads, shape, dtype = self.heads, tokens.shape, tokens.blades.dtype
        channels = max(2 * tokens.channels // heads, 1)
        scalars = max(2 * len(tokens.features) // heads, 4)
        linear = functools.partial(
            EquiLinear, param_dtype=self.param_dtype, precision=self.precision
        )
        tokens = tokens.reshape(-1)
        q = linear(channels * heads, scalars * heads, name="query")(tokens)
        # A key's bias would add the same to all logits of a query.
        k = linear(channels, scalars, use_bias=False, name="key")(tokens)
        v = linear(channels, scalars, name="value")(tokens)
        log_weights = self.param(
            "log_weights", nn.initializers.zeros, (channels, heads), self.param_dtype
        )
        q_rows = _invariant_rows(q, self.epsilon, jnp.exp(log_weights.astype(dtype)))
        k_rows = _invariant_rows(k, self.epsilon, None)
        bias, origins = None, jnp.zeros((0, *tokens.shape), dtype)
        if positions is not None:
            slope = self.param("slope", slope_init, (heads,)).astype(dtype)
            x = jnp.moveaxis(positions, -1, 0).reshape(3, -1, shape[-1])
            distances = pairwise_distances(x.swapaxes(0, 1))
            bias = slope[:, None] * distances[:, :, None]
            origins = x.reshape(3, -1)

        rows = _attend(q_rows, k_rows, _value_rows(v, origins), shape[-1], mask, bias)
        ends = [16 * channels * heads, (16 * channels + scalars) * heads]
        blades, features, targets = jnp.split(rows, ends)
        out = Tokens(blades.reshape(16, channels * heads, -1), features)
        out = linear(tokens.channels, len(tokens.features), "small", name="out")(out)
        if positions is not None:
            init = nn.initializers.variance_scaling(0.01, "fan_in", "uniform")
            kernel = self.param("offset_kernel", init, (heads, tokens.channels), self.param_dtype)
            offsets = targets.reshape(3, heads, -1) - origins[:, None]
            kernel = jnp.broadcast_to(kernel.astype(dtype).T, (3, tokens.channels, heads))
            normals = jnp.matmul(kernel, offsets, precision=self.precision)
            out = out.replace(blades=out.blades + planes(normals, origins))
        return out.reshape(*shape)
