"""Flax's initialisers, drawing the same weights along one axis.

For a CPU, XLA compiles a random generator over several axes up to seven times more slowly, and a
network has one for each kernel.
"""

import math
from collections.abc import Sequence
from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.typing import Initializer
from jax import Array
from jax.typing import ArrayLike, DTypeLike


def normal(deviation: float) -> Initializer:
    """Normal weights of mean 0."""

    def init(key: Array, shape: Sequence[int], dtype: DTypeLike = float) -> Array:
        return nn.initializers.normal(deviation)(key, (math.prod(shape),), dtype).reshape(shape)

    return init


def uniform(bound: ArrayLike, mean: ArrayLike = 0.0) -> Initializer:
    """Weights within `bound` of `mean`; both broadcast against the shape."""

    def init(key: Array, shape: Sequence[int], dtype: DTypeLike = float) -> Array:
        draws = jax.random.uniform(key, (math.prod(shape),), dtype, -1, 1).reshape(shape)
        return draws * jnp.asarray(bound, dtype) + jnp.asarray(mean, dtype)

    return init


def by_fan_in(scale: float, distribution: Literal["truncated_normal", "uniform"]) -> Initializer:
    """Matrices `(..., inputs, outputs)` of variance `scale / inputs`."""

    def init(key: Array, shape: Sequence[int], dtype: DTypeLike = float) -> Array:
        row = nn.initializers.variance_scaling(scale / max(shape[-2], 1), "fan_in", distribution)
        return row(key, (1, math.prod(shape)), dtype).reshape(shape)

    return init


def per_matrix(init: Initializer) -> Initializer:
    """A Flax initialiser of `(in, out)` matrices, for each matrix of an array `(..., out, in)`."""

    def each(key: Array, shape: Sequence[int], dtype: DTypeLike) -> Array:
        keys = jax.random.split(key, math.prod(shape[:-2]))
        return jax.vmap(lambda key: init(key, (shape[-1], shape[-2]), dtype).T)(keys).reshape(shape)

    return each


small_normal = normal(0.02)
lecun_normal = by_fan_in(1.0, "truncated_normal")
