"""The linear map and the norm of the point-cloud layers, with Erwin's settings."""

import flax.linen as nn
from flax.typing import Initializer
from jax import Array, lax

NORM_EPSILON = 1e-5
small_normal = nn.initializers.normal(0.02)


def linear(
    features: int, name: str, kernel_init: Initializer = small_normal, use_bias: bool = True
) -> nn.Dense:
    """A dense layer at full precision."""
    return nn.Dense(features, use_bias, kernel_init=kernel_init, precision="highest", name=name)


def layer_norm(name: str) -> nn.LayerNorm:
    """A norm over each token's channels."""
    return nn.LayerNorm(NORM_EPSILON, use_fast_variance=False, name=name)


def gelu(x: Array) -> Array:
    """The exact GELU, through `erf`, which costs a third of the `erfc` that `jax.nn.gelu` uses."""
    return x * (0.5 + 0.5 * lax.erf(x * 0.5**0.5))
