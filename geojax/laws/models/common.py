"""What the paper's models share: their initialisers and their memory layout.

Inside a model the samples lie on the *last* axis. The feature axes are far shorter than a
vector register or a warp, so this is what lets element-wise work vectorise.
"""

import functools
import itertools
from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from geojax.algebra import Table, contract
from geojax.laws.kinds import Kind, Kinds
from geojax.nn import initializers
from geojax.nn.matmul import matmul

# Unrolled sums fuse with the work round them, which about halves these small models' time.
combine = functools.partial(contract, method="unrolled")

DOT = Table.from_dense(np.eye(3)[..., None])
"""The dot product of 3-vectors, as a table for `combine`."""

CROSS = Table.from_dense(np.cross(np.eye(3)[:, None], np.eye(3)))
"""Their cross product."""


def fan_in_normal(fan_in: int) -> nn.initializers.Initializer:
    """Normal weights of standard deviation `1 / sqrt(fan_in)`."""
    return initializers.normal(fan_in**-0.5)


def fan_in_uniform(fan_in: int) -> nn.initializers.Initializer:
    """Weights uniform on `+-1 / sqrt(fan_in)`, as in PyTorch's dense layers."""

    def init(key: Array, shape: Sequence[int], dtype: jax.typing.DTypeLike = float) -> Array:
        return jax.random.uniform(key, shape, dtype, -(fan_in**-0.5), fan_in**-0.5)

    return init


def columns(kinds: Kinds, rows: Float[Array, "*batch width"]) -> list[Float[Array, "_ n"]]:
    """One `(3, n)` or `(1, n)` array per input, from rows with any leading axes."""
    return [jnp.reshape(part, (-1, part.shape[-1])).T for part in kinds.split(rows)]


def like_rows(out: Float[Array, "c n"], rows: Float[Array, "*batch _"]) -> Float[Array, "*batch c"]:
    """Undo `columns` on a model's output."""
    return out.T.reshape(*rows.shape[:-1], out.shape[0])


def vectors_and_scalars(kinds: Kinds, rows: Array) -> tuple[list[Array], list[Array]]:
    """The 3-vectors `(3, n)` and the scalars `(1, n)` among the inputs."""
    pairs = list(zip(kinds.inputs, columns(kinds, rows), strict=True))
    return (
        [part for kind, part in pairs if kind is not Kind.SCALAR],
        [part for kind, part in pairs if kind is Kind.SCALAR],
    )


def cross_products(vectors: Sequence[Array]) -> list[Array]:
    """`v_i x v_j` for `i < j`."""
    return [jnp.cross(a, b, axis=0) for a, b in itertools.combinations(vectors, 2)]


class DenseOnColumns(nn.Module):
    """`W x + b` on `(features, samples)`, with PyTorch's uniform initial weights and biases."""

    features: int

    @nn.compact
    def __call__(self, x: Float[Array, "in n"]) -> Float[Array, "out n"]:
        init = fan_in_uniform(len(x))
        weight = self.param("weight", init, (self.features, len(x)), x.dtype)
        bias = self.param("bias", init, (self.features,), x.dtype)
        return matmul(weight, x) + bias[:, None]
