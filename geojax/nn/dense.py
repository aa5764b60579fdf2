"""The linear map and the norm of the point-cloud layers, with Erwin's settings."""

import flax.linen as nn
from flax.typing import Initializer

NORM_EPSILON = 1e-5
small_normal = nn.initializers.normal(0.02)


def linear(features: int, name: str, kernel_init: Initializer = small_normal) -> nn.Dense:
    """A dense layer at full precision."""
    return nn.Dense(features, kernel_init=kernel_init, precision="highest", name=name)


def layer_norm(name: str) -> nn.LayerNorm:
    """A norm over each token's channels."""
    return nn.LayerNorm(NORM_EPSILON, use_fast_variance=False, name=name)
