"""GATr's token-wise nonlinearities: norm, gates, geometric product and join, and the GeoMLP."""

import functools
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike, DTypeLike

from geojax.algebra import Table, contract
from geojax.nn.gatr_linear import EquiLinear
from geojax.nn.tokens import BLADES, PGA, Tokens

NORM_FLOOR = 0.01

# The function that gates multivectors, and the one applied to scalars.
_GATES: dict[str, tuple[Callable[[Array], Array], Callable[[Array], Array]]] = {
    "gelu": (jax.nn.gelu, functools.partial(jax.nn.gelu, approximate=False)),
    "relu": (jax.nn.relu, jax.nn.relu),
    "sigmoid": (jax.nn.sigmoid, jax.nn.sigmoid),
}


def equi_norm(tokens: Tokens) -> Tokens:
    """Normalise each token by itself, with no parameters. Commutes with E(3); smooth at zero.

    Multivectors become `x / sqrt(max(mean <x, x>, 0.01))`, with the mean over channels and the
    inner product over the blades free of e0. Scalars get a layer norm.
    """
    x, s = tokens.blades, tokens.features
    euclidean = x.reshape(8, 2, *x.shape[1:])[:, 0]
    squared_norm = jnp.square(euclidean).sum((0, 1)) / tokens.channels
    if len(s):
        s = jax.nn.standardize(s, axis=0, variance=s.var(0, keepdims=True), epsilon=1e-5)
    return Tokens(x * lax.rsqrt(jnp.maximum(squared_norm, NORM_FLOOR)), s)


def equi_gate(tokens: Tokens, activation: str = "gelu") -> Tokens:
    """`x -> f(x_0) x` for each multivector with scalar part `x_0`, and `s -> f(s)` for scalars.

    `activation` is `"gelu"`, `"relu"` or `"sigmoid"`. Commutes with E(3).
    """
    if activation not in _GATES:
        raise ValueError(f"Unknown activation {activation!r}; choose from {', '.join(_GATES)}.")
    gate, plain = _GATES[activation]
    # As a contraction, whose derivative XLA's CPU back end sums far faster than a broadcast's.
    table = PGA.table("geometric", (0,), BLADES, BLADES)
    blades = contract(table, gate(tokens.blades[:1]), tokens.blades, axis=0)
    return Tokens(blades, plain(tokens.features))


def equi_product(left: Tokens, right: Tokens) -> Tokens:
    """The geometric product, channel by channel. The scalars are those of `left`."""
    return _product("geometric", left, right)


def equi_join(left: Tokens, right: Tokens, reference: ArrayLike) -> Tokens:
    """`reference * dual(dual(left) ^ dual(right))`: the line through two points, and so on.

    It commutes with reflections if `reference`, which broadcasts against the tokens' shape, changes
    sign under them, as an e123 coefficient does. The scalars are those of `left`.
    """
    joined = _product("join", left, right)
    return joined.replace(blades=joined.blades * reference)


def _product(name: str, left: Tokens, right: Tokens) -> Tokens:
    table = PGA.table(name, BLADES, BLADES, BLADES)
    return left.replace(blades=contract(table, left.blades, right.blades, axis=0))


@functools.cache
def _paired_table() -> Table:
    """The geometric product on the even rows and the join on the odd ones, so nothing is copied."""
    table = np.zeros((32, 32, 32))
    for i, name in enumerate(("geometric", "join")):
        table[i::2, i::2, i::2] = PGA.table(name, BLADES, BLADES, BLADES).to_dense()
    return Table.from_dense(table)


class GeoMLP(nn.Module):
    """GATr's feed-forward layer: products of linear maps, a linear map, a gate, a linear map.

    Half of the hidden multivectors are geometric products and half are joins. Commutes with E(3).

    Attributes:
        channels: Multivectors per output token.
        scalars: Scalars per output token.
        hidden_channels: An even number; by default twice the input's.
        hidden_scalars: By default twice the input's.
        activation: Of the gate; see `equi_gate`.
        output_init: The `init_scheme` of the last `EquiLinear`.
    """

    channels: int
    scalars: int = 0
    hidden_channels: int | None = None
    hidden_scalars: int | None = None
    activation: str = "gelu"
    output_init: str = "default"
    param_dtype: DTypeLike = jnp.float32
    precision: lax.PrecisionLike = "highest"

    @nn.compact
    def __call__(self, tokens: Tokens, reference: ArrayLike | None = None) -> Tokens:
        """`reference` is the join's; by default each token's mean e123 coefficient."""
        hidden = self.hidden_channels or 2 * tokens.channels
        if hidden % 2:
            raise ValueError(f"hidden_channels must be even; got {hidden}.")
        hidden_scalars = self.hidden_scalars or 2 * len(tokens.features)
        if reference is None:
            reference = tokens.blade("e123").mean(0)
        shape, tokens = tokens.shape, tokens.reshape(-1)
        reference = jnp.broadcast_to(reference, shape).reshape(-1)
        linear = functools.partial(
            EquiLinear, param_dtype=self.param_dtype, precision=self.precision
        )
        left = linear(hidden, name="left")(tokens).blades
        right = linear(hidden, 0, ("almost_unit_scalar", "default"), name="right")(tokens).blades
        left, right = (x.reshape(32, hidden // 2, -1) for x in (left, right))
        scale = jnp.where((np.arange(32) % 2 == 0)[:, None, None], 1, reference)
        products = contract(_paired_table(), left, right * scale, axis=0)
        tokens = tokens.replace(blades=products.reshape(16, hidden, -1))
        tokens = equi_gate(linear(hidden, hidden_scalars, name="mix")(tokens), self.activation)
        return linear(self.channels, self.scalars, self.output_init, name="out")(tokens).reshape(
            *shape
        )
