"""The scalar case of the linear map and the norms, with Erwin's settings.

Like `Tokens.features`, their arrays are *columns* `(channels, tokens)`. So every operation runs
along the tokens, however few the channels are. The parameters are those of Flax's own layers.
"""

import functools
import math

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.typing import Initializer, PrecisionLike
from jaxtyping import Array, Float

from geojax.nn.initializers import small_normal
from geojax.nn.layer import Layer
from geojax.nn.matmul import transposed

NORM_EPSILON = 1e-5

# Up to this many inputs, multiply-adds fuse with their neighbours. A GPU's compiler may also fail
# to tile so thin a matrix product.
_FEW_INPUTS = 4


def to_columns(x: Float[Array, "*shape channels"]) -> Float[Array, "channels tokens"]:
    """The channels first, and all other axes as one."""
    return transposed(x.reshape(math.prod(x.shape[:-1]), x.shape[-1]))


def from_columns(x: Float[Array, "channels tokens"], shape: tuple[int, ...]) -> Array:
    """The inverse of `to_columns`, for tokens of this shape."""
    return transposed(x.T).T.reshape(*shape, len(x))  # stored as columns in both passes


class Dense(Layer):
    """`kernel.T @ x + bias` for columns `x`.

    Attributes:
        features: The number of outputs.
        scheme: The initialiser of the kernel, unless `kernel_init` is set.
        use_bias: Whether to add one.
    """

    features: int
    scheme: Initializer = small_normal
    use_bias: bool = True

    def __call__(self, x: Float[Array, "inputs tokens"]) -> Float[Array, "features tokens"]:
        kernel, bias = self.weights(len(x))
        dtype = self.feature_dtype(x, kernel)
        kernel, x = kernel.astype(dtype), x.astype(dtype)
        y = _product(kernel, x, self.precision)
        return y if bias is None else y + bias.astype(dtype)[:, None]

    @nn.compact
    def weights(self, inputs: int) -> tuple[Float[Array, "inputs features"], Array | None]:
        """The kernel and the bias."""
        init = self.kernel_init or self.scheme
        kernel = self.param("kernel", init, (inputs, self.features), self.param_dtype)
        if not self.use_bias:
            return kernel, None
        init = self.bias_init or nn.initializers.zeros
        return kernel, self.param("bias", init, (self.features,), self.param_dtype)


def _contracted(kernel: Array, x: Array, precision: PrecisionLike) -> Array:
    """`kernel.T @ x`, in the form whose gradients are quick."""
    product = functools.partial(jnp.einsum, "io,in->on", precision=precision)
    if len(x) > _FEW_INPUTS:
        return product(kernel, x)
    return jax.lax.platform_dependent(
        kernel, x, cpu=product, default=lambda kernel, x: (kernel[..., None] * x[:, None]).sum(0)
    )


@functools.partial(jax.custom_jvp, nondiff_argnums=(2,))
def _product(kernel: Array, x: Array, precision: PrecisionLike) -> Array:
    """`kernel.T @ x`. Of its three matrix products, only the forward one needs `transposed`."""
    if len(x) > _FEW_INPUTS:
        return jnp.matmul(transposed(kernel), x, precision=precision)
    return _contracted(kernel, x, precision)


_product.defjvp(
    lambda precision, primals, tangents: (
        _product(*primals, precision),
        _contracted(tangents[0], primals[1], precision)
        + _contracted(primals[0], tangents[1], precision),
    )
)


def dense(
    parent: Layer,
    features: int,
    name: str,
    scheme: Initializer = small_normal,
    use_bias: bool = True,
) -> Dense:
    """A `Dense` with its parent's options."""
    return Dense(features, scheme, use_bias, name=name, **parent.options)


def layer_norm(parent: Layer, name: str) -> nn.LayerNorm:
    """A norm over the channels of each column."""
    return nn.LayerNorm(
        NORM_EPSILON,
        parent.dtype,
        parent.param_dtype,
        reduction_axes=0,
        feature_axes=0,
        use_fast_variance=False,
        name=name,
    )
