"""Attention between tokens of multivectors, with logits that the group leaves alone."""

import functools

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from flax.typing import PrecisionLike
from jax import Array, lax
from jaxtyping import Bool, Float

from geojax.algebra import Algebra, Table, contract
from geojax.nn.attention import attend, slope_init
from geojax.nn.initializers import by_fan_in
from geojax.nn.layer import EquiLayer, Form, in_form_of, widened
from geojax.nn.linear import EquiLinear, apply_together
from geojax.nn.tokens import PGA, Grades, Tokens, planes, select_rows


def _point_blades(algebra: Algebra, grades: Grades) -> tuple[int, ...]:
    """In a projective algebra, the blades of a point's coordinates and then of its weight."""
    projective = algebra.r == 1 and not algebra.q and algebra.p in grades
    return algebra.blade_indices(algebra.p) if projective else ()


@functools.cache
def _distance_table(dimension: int, of_queries: bool) -> Table:
    """Quadratic features of a homogeneous point (a, b).

    The dot product of a query's and a key's is `-|b' a - b a'|^2`, which for unit points is minus
    the squared distance.
    """
    last = np.eye(dimension + 1)[-1]
    squared, weight = np.diag(1 - last), np.diag(last)
    mixed = np.eye(dimension + 1)[:-1, :, None] * last
    features = [squared, weight, *mixed] if of_queries else [-weight, -squared, *2 * mixed]
    return Table.from_dense(np.stack(features, -1))


def _invariant_rows(
    x: Tokens, epsilon: float, of_queries: bool, distance_weights: Array | None = None
) -> Array:
    """Rows `(e, *x.shape)` whose dot product, between a query and a key, is a logit."""
    points, squares = _point_blades(x.algebra, x.grades), x.algebra.blade_norms
    metric = [i for i in x.order if squares[i] and i not in points]
    signs = np.take(squares, metric) if of_queries else 1
    inner = contract(np.equal.outer(x.order, metric) * signs, x.blades, axis=0)
    rows = [inner.reshape(-1, *x.shape), x.features]
    if points:
        point = widened(select_rows(x.blades, x.order, points)).reshape(len(points), -1)
        point *= point[-1:] / (point[-1:] ** 2 + epsilon)
        distance = contract(_distance_table(x.algebra.p, of_queries), point, point, axis=0)
        if distance_weights is not None:
            weights = jnp.tile(distance_weights.ravel(), len(distance))
            distance = distance.reshape(len(weights), -1) * weights[:, None]
        rows.append(distance.reshape(-1, *x.shape))
    return jnp.concatenate(rows)


def _attend_tokens(
    queries: Tokens,
    keys: Tokens,
    values: Tokens,
    distance_weights: Array | None,
    mask: Array | None,
    epsilon: float,
    precision: PrecisionLike,
    slope: Array | None = None,
    positions: Array | None = None,
    origins: Array | None = None,
) -> tuple[Tokens, Array]:
    """For tokens `(heads, *batch, n)`: the mean of the values, and that of the rows `origins`."""
    rows = [lax.collapse(values.blades, 0, 2), values.features]
    if origins is not None:
        rows.append(jnp.broadcast_to(origins[:, None], (len(origins), *values.shape)))
    out = attend(
        _invariant_rows(queries, epsilon, True, distance_weights),
        _invariant_rows(keys, epsilon, False),
        jnp.concatenate(rows),
        mask,
        slope=slope,
        positions=positions,
        precision=precision,
    )
    blades, features, targets = jnp.split(out, np.cumsum([len(x) for x in rows[:2]]))
    blades = blades.reshape(*values.blades.shape[:2], *queries.shape)
    return values.replace(blades=blades, features=features).astype(values.dtype), targets


def geometric_attention(
    queries: Tokens,
    keys: Tokens,
    values: Tokens,
    distance_weights: Float[Array, "channels heads"] | None = None,
    mask: Bool[Array, "*batch m"] | None = None,
    epsilon: float = 1e-3,
    *,
    precision: PrecisionLike = "highest",
) -> Tokens:
    """Attention between tokens of any algebra, with invariant logits.

    A logit is the sum of the inner products of the multivectors and of the scalars, over the square
    root of the number of terms. In Cl(3,0,1) the trivectors count as points instead: they subtract
    `distance_weights` times their squared distance, and there are `12 channels + scalars` terms.

    Args:
        queries: Of shape `(heads, *batch, n)`.
        keys: Of shape `(heads, *batch, m)`, or `(*batch, m)` if the heads share them.
        values: Likewise.
        distance_weights: Positive. By default 1.
        mask: Which keys are real.
        epsilon: A trivector whose squared e123 weight is below this fades out as a point.
        precision: Of the matrix products.

    Returns:
        Tokens of shape `(heads, *batch, n)`.
    """
    if keys.ndim < queries.ndim:
        keys, values = (x.reshape(1, *x.shape) for x in (keys, values))
    queries, keys = (x.grade(*queries.grades, *keys.grades) for x in (queries, keys))
    return _attend_tokens(queries, keys, values, distance_weights, mask, epsilon, precision)[0]


def _in_heads(x: Tokens, heads: int, shape: tuple[int, ...]) -> Tokens:
    """Read the channels as `(channel, head)`, and make the heads the first axis of the tokens."""
    return x.replace(
        blades=x.blades.reshape(len(x.blades), x.channels // heads, heads, *shape),
        features=x.features.reshape(len(x.features) // heads, heads, *shape),
    )


class GeometricAttention(EquiLayer):
    """Multi-head attention over the last axis of the tokens; see `geometric_attention`.

    It is equivariant in any algebra, and commutes with shuffling. Each head has
    `ratio C // heads` multivectors and `ratio S // heads` scalars, at least 1 and 4.

    Attributes:
        heads: The number of query heads.
        epsilon: See `geometric_attention`.
        ratio: The width of all heads together, over that of the tokens.
        multi_query: Whether the heads share one key and one value, as GATr's do.
    """

    heads: int
    epsilon: float = 1e-3
    ratio: int = 2
    multi_query: bool = True

    @nn.compact
    def __call__(
        self,
        tokens: Form,
        mask: Bool[Array, "*batch m"] | None = None,
        positions: Float[Array, "*batch n d"] | None = None,
        context: Form | None = None,
    ) -> Form:
        """Attend from each token to all, in the same form and shape.

        Args:
            tokens: `Tokens`, a `Multivector` or an array, for `(*batch, n)` tokens.
            mask: Which keys are real. The others must be finite, and affect no real token.
            positions: Add a learned multiple of the distance to each logit. In Cl(3,0,1) each head
                also reports the direction to the weighted mean of the points that it attends to.
            context: `(*batch, m)` tokens to take the keys and values from: cross-attention.
        """
        x, heads = self.tokens(tokens), self.heads
        if not x.ndim or heads < 1:
            raise ValueError(f"Expected an axis of tokens and a head; got {x.shape} and {heads}.")
        if context is not None and positions is not None:
            raise ValueError("A distance bias is for self-attention; got positions and a context.")
        q, k, v = self._project(x, None if context is None else self.tokens(context, x))
        weights = slope = origins = None
        if _point_blades(x.algebra, x.grades):
            shape = (q.channels, heads)
            logarithms = self.param("log_weights", nn.initializers.zeros, shape, self.param_dtype)
            weights = jnp.exp(logarithms.astype(jnp.promote_types(q.dtype, jnp.float32)))
        if positions is not None:
            slope = self.param("slope", slope_init, (heads,), self.param_dtype)
            if x.algebra == PGA and 1 in x.grades:
                origins = jnp.moveaxis(widened(positions), -1, 0)
        out, targets = _attend_tokens(
            q, k, v, weights, mask, self.epsilon, self.precision, slope, positions, origins
        )
        out = out.replace(
            blades=lax.collapse(out.blades, 1, 3), features=lax.collapse(out.features, 0, 2)
        )
        out = EquiLinear(x.channels, len(x.features), "small", name="out", **self.equi_options)(out)
        if origins is not None:
            out += self._towards(targets, origins, out)
        return in_form_of(tokens, out)

    @nn.nowrap
    def _project(self, x: Tokens, context: Tokens | None) -> list[Tokens]:
        """Queries, keys and values, with their heads first."""
        channels = max(self.ratio * x.channels // self.heads, 1)
        scalars = max(self.ratio * len(x.features) // self.heads, 4)
        counts = [self.heads, *[1 if self.multi_query else self.heads] * 2]
        # A key's bias would add the same to all logits of a query.
        layers = [
            EquiLinear(
                channels * n, scalars * n, use_bias=name != "key", name=name, **self.equi_options
            )
            for name, n in zip(("query", "key", "value"), counts, strict=True)
        ]
        parts = []
        sources = [(layers, x)] if context is None else [(layers[:1], x), (layers[1:], context)]
        for group, source in sources:
            sizes = [layer.channels for layer in group], [layer.scalars for layer in group]
            parts += apply_together(group, source.reshape(-1)).split(*sizes)
        shapes = [x.shape, *[(context or x).shape] * 2]
        return list(map(_in_heads, parts, counts, shapes))

    @nn.nowrap
    def _towards(self, targets: Array, origins: Array, like: Tokens) -> Tokens:
        """Planes through the points, whose normals mix the heads' offsets to their targets."""
        init = self.kernel_init or by_fan_in(0.01, "uniform")
        kernel = self.param("offset_kernel", init, (self.heads, like.channels), self.param_dtype)
        origins = origins.reshape(3, -1)
        offsets = targets.reshape(3, self.heads, -1) - origins[:, None]
        kernel = jnp.broadcast_to(kernel.astype(offsets.dtype).T, (3, like.channels, self.heads))
        blades = planes(jnp.matmul(kernel, offsets, precision=self.precision), origins)
        shifts = Tokens(blades, jnp.zeros((1, *blades.shape[2:])))
        return shifts.grade(*like.grades).reshape(*like.shape).astype(like.dtype)
