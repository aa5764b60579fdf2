"""The paper's e3nn baseline: self tensor products, gates and equivariant batch norm.

e3nn-jax supplies the radial basis, the Clebsch-Gordan coefficients and the activations'
normalisation. The products themselves are evaluated here with the samples on the last axis.
"""

import functools
from types import ModuleType
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from geojax.algebra import Table
from geojax.laws.kinds import Kinds
from geojax.laws.models.common import DOT, columns, combine, like_rows
from geojax.nn import initializers
from geojax.nn.matmul import matmul

RADIAL_FEATURES = 8
RADIAL_REACH = 6.0
_NORM_EPSILON = 1e-5


class ScalarsAndVectors(NamedTuple):
    """Channels of the irreps 0e and 1e."""

    scalars: Float[Array, "s n"]
    vectors: Float[Array, "3 v n"]


class _Constants(NamedTuple):
    to_scalar: Table
    to_vector: Table
    tanh_gain: float
    sigmoid_gain: float


def _e3nn() -> ModuleType:
    try:
        import e3nn_jax
    except ModuleNotFoundError as error:
        raise ImportError("The model E3NN needs the extra `e3nn`: pip install e3nn-jax") from error
    return e3nn_jax


@functools.cache
def _constants() -> _Constants:
    """Couplings of two vectors, and gains, that take unit components to unit components."""
    e3nn = _e3nn()
    with jax.ensure_compile_time_eval():
        tanh, sigmoid = (
            float(e3nn.normalize_function(f)(1.0) / f(1.0)) for f in (jnp.tanh, jax.nn.sigmoid)
        )
    couplings = (np.sqrt(2 * l + 1) * e3nn.clebsch_gordan(1, 1, l) for l in (0, 1))  # noqa: E741
    to_scalar, to_vector = (Table.from_dense(c.round(14)) for c in couplings)
    return _Constants(to_scalar, to_vector, tanh, sigmoid)


class SelfTensorProduct(nn.Module):
    """e3nn's fully connected tensor product of features with themselves. Commutes with SO(3).

    There is a standard normal weight for every output channel, path and ordered pair of input
    channels, and each output is divided by the root of its number of weights.
    """

    scalars: int
    vectors: int

    @nn.compact
    def __call__(self, x: ScalarsAndVectors) -> ScalarsAndVectors:
        (s, n), v = x.scalars.shape, x.vectors.shape[1]
        constants = _constants()

        def weights(name: str, *shape: int) -> Array:
            return self.param(name, initializers.normal(1.0), shape, x.scalars.dtype)

        to_scalars = weights("to_scalars", self.scalars, s * s + v * v) / (s * s + v * v) ** 0.5
        to_vectors = (
            weights("to_vectors", self.vectors, 2 * s * v + v * v) / (2 * s * v + v * v) ** 0.5
        )
        scalar_vector, vector_scalar, vector_vector = jnp.split(to_vectors, [s * v, 2 * s * v], 1)

        left, right = x.vectors[:, :, None], x.vectors[:, None]
        products = (x.scalars[:, None] * x.scalars).reshape(-1, n)
        dots = combine(constants.to_scalar, left, right, axis=0).reshape(-1, n)
        scalars = matmul(to_scalars[:, : s * s], products) + matmul(to_scalars[:, s * s :], dots)

        # Scalar times vector is vector times scalar, so the two paths' weights add; and mixing
        # the scalars first leaves a third of the work.
        shared = (scalar_vector + vector_scalar).reshape(self.vectors * v, s)
        gains = matmul(shared, x.scalars).reshape(self.vectors, v, n)
        partners = matmul(
            jnp.broadcast_to(vector_vector.reshape(-1, v), (3, self.vectors * v, v)), x.vectors
        )
        crosses = combine(
            constants.to_vector, x.vectors[:, None], partners.reshape(3, self.vectors, v, n), axis=0
        )
        vectors = (gains * x.vectors[:, None] + crosses).sum(2)
        return ScalarsAndVectors(scalars, vectors)


class IrrepsBatchNorm(nn.Module):
    """Standardise each channel over the samples of this call. Only scalars are shifted."""

    @nn.compact
    def __call__(self, x: ScalarsAndVectors) -> ScalarsAndVectors:
        def parameter(name: str, init: nn.initializers.Initializer, like: Array) -> Array:
            return self.param(name, init, like.shape[-2:-1], like.dtype)[:, None]

        centred = x.scalars - x.scalars.mean(-1, keepdims=True)
        variance = jnp.mean(centred**2, -1, keepdims=True)
        power = jnp.mean(x.vectors**2, (0, -1))[:, None]
        scalar_gain = parameter("scalar_gain", nn.initializers.ones, x.scalars)
        vector_gain = parameter("vector_gain", nn.initializers.ones, x.vectors)
        bias = parameter("bias", nn.initializers.zeros, x.scalars)
        return ScalarsAndVectors(
            centred * (scalar_gain * jax.lax.rsqrt(variance + _NORM_EPSILON)) + bias,
            x.vectors * (vector_gain * jax.lax.rsqrt(power + _NORM_EPSILON)),
        )


class E3NN(nn.Module):
    """Blocks of tensor product, gate and batch norm on the vectors and their radial features.

    Commutes with SO(3). As in the paper, the norm uses the batch's statistics at test time too,
    so a row's output depends on the rows beside it.

    Attributes:
        kinds: The kinds of the inputs and the target, which may not be scalars.
        width: Scalar channels, and vector channels, in a block.
        depth: The number of blocks.
    """

    kinds: Kinds
    width: int = 6
    depth: int = 3

    def __post_init__(self) -> None:
        if self.kinds.has_scalars:
            raise ValueError(f"E3NN takes and gives only vectors; got {self.kinds}")
        super().__post_init__()

    @nn.compact
    def __call__(self, rows: Float[Array, "*batch width"]) -> Float[Array, "*batch 3"]:
        constants = _constants()
        vectors = jnp.stack(columns(self.kinds, rows), axis=1)
        lengths = jnp.sqrt(
            combine(DOT, vectors, vectors, axis=0)[0] + jnp.finfo(vectors.dtype).tiny
        )
        radial = _e3nn().soft_one_hot_linspace(
            lengths,
            start=0.0,
            end=RADIAL_REACH,
            number=RADIAL_FEATURES,
            basis="gaussian",
            cutoff=False,
        )
        x = ScalarsAndVectors(radial.mT.reshape(-1, vectors.shape[-1]), vectors)
        for i in range(self.depth):
            x = SelfTensorProduct(2 * self.width, self.width, name=f"product_{i}")(x)
            scalars, gates = jnp.split(x.scalars, 2)
            x = ScalarsAndVectors(
                constants.tanh_gain * jnp.tanh(scalars),
                constants.sigmoid_gain * jax.nn.sigmoid(gates) * x.vectors,
            )
            x = IrrepsBatchNorm(name=f"norm_{i}")(x)
        head = self.param("head", initializers.normal(1.0), (self.width, 1), vectors.dtype)
        return like_rows((head / self.width**0.5 * x.vectors).sum(1), rows)
