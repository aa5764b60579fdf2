"""GATr's equivariant linear map, with scalar channels (Brehmer et al. 2023, arXiv:2305.18415)."""

import functools
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike, DTypeLike
from numpy.typing import NDArray

from geojax.nn.tokens import BLADES, PGA, Tokens

# The gain of the multivector weights, that of the scalar weights, and the mean of the scalar part.
INITS = {
    "default": (1.0, 1.0, 0.0),
    "small": (0.1, 0.1, 0.0),
    "unit_scalar": (0.1, 1.0, 1.0),
    "almost_unit_scalar": (0.5, 1.0, 1.0),
}
_BASIS_VARIANCES = np.array([1, 4, 6, 2, 0.5, 0.5, 1.5, 1.5, 0.5])


@functools.cache
def _basis() -> NDArray:
    """The nine equivariant maps, as `(map, blade of Cl(3,0), out, in)` blocks of size 2 x 2."""
    grades = np.array(PGA.blade_grades)
    projections = [np.diag(grades == grade) for grade in range(5)]
    times_e0 = PGA.cayley[PGA.blade_names.index("e0")].T
    maps = np.array(projections + [times_e0 @ p for p in projections[:4]], float)
    maps /= np.linalg.norm(maps, axis=(1, 2), keepdims=True)
    pairs = np.reshape(BLADES, (8, 2))
    return maps[:, pairs[:, :, None], pairs[:, None, :]]


def _uniform(bound: ArrayLike, mean: ArrayLike = 0.0) -> Callable[..., Array]:
    def init(key: Array, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        # Drawn flat: XLA compiles a generator for several axes many times more slowly.
        draws = jax.random.uniform(key, (int(np.prod(shape)),), dtype, -1, 1).reshape(shape)
        return draws * jnp.asarray(bound, dtype) + jnp.asarray(mean, dtype)

    return init


class EquiLinear(nn.Module):
    """The most general linear map of tokens that commutes with E(3).

    `y[o] = sum(kernel[a, o, c] B[a] x[c])`, where the nine maps `B` are the five grade projections
    and e0 times the first four, each of unit Frobenius norm. The scalar parts of the multivectors
    and the plain scalars also map to each other, and they alone get a bias.

    Attributes:
        channels: Multivectors per output token.
        scalars: Scalars per output token.
        init_scheme: `"default"`, which keeps the variance, `"small"`, `"unit_scalar"` or
            `"almost_unit_scalar"`. A tuple gives a scheme to each equal section of the channels.
        use_bias: Whether the scalar parts and the scalars get one.
        param_dtype: Of the parameters. The computation has the dtype of the tokens.
        precision: Of the matrix products. TF32 would spoil equivariance.

    Example:
        >>> tokens = Tokens.embed(jnp.ones((5, 3)))
        >>> out, _ = EquiLinear(4, scalars=2).init_with_output(jax.random.key(0), tokens)
        >>> out.multivectors().shape, out.scalars().shape
        ((5, 4, 16), (5, 2))
    """

    channels: int
    scalars: int = 0
    init_scheme: str | tuple[str, ...] = "default"
    use_bias: bool = True
    param_dtype: DTypeLike = jnp.float32
    precision: lax.PrecisionLike = "highest"

    @nn.compact
    def __call__(self, tokens: Tokens) -> Tokens:
        if not isinstance(tokens, Tokens):
            raise ValueError(
                f"Expected Tokens, from Tokens.embed or .from_arrays; got {type(tokens)}."
            )
        channels, shape = tokens.channels, tokens.shape
        parameters = self._parameters(channels, len(tokens.features))
        kernel, from_scalars, to_scalars, bias = (p.astype(tokens.blades.dtype) for p in parameters)
        einsum = functools.partial(jnp.einsum, precision=self.precision)
        x = tokens.blades.reshape(8, 2 * channels, -1)
        s = tokens.features.reshape(len(tokens.features), x.shape[-1])

        blocks = einsum("abpq,aoc->bpoqc", _basis().astype(x.dtype), kernel)
        y = einsum("boc,bcn->bon", blocks.reshape(8, 2 * self.channels, 2 * channels), x)
        scalar_part, scalars = jnp.split(
            einsum("os,sn->on", from_scalars, s) + bias[:, None], [self.channels]
        )
        scalars += einsum("oc,cn->on", to_scalars, x[0, :channels])
        y = y.at[0, : self.channels].add(scalar_part).reshape(16, self.channels, x.shape[-1])
        return Tokens(y, scalars).reshape(*shape)

    def _parameters(self, channels: int, scalars: int) -> tuple[Array, ...]:
        schemes = (self.init_scheme,) if isinstance(self.init_scheme, str) else self.init_scheme
        if not set(schemes) <= set(INITS) or self.channels % len(schemes):
            raise ValueError(
                f"init_scheme must name one of {', '.join(INITS)} per equal section of the "
                f"{self.channels} channels; got {self.init_scheme!r}."
            )
        gain, _, mean = np.repeat([INITS[s] for s in schemes], self.channels // len(schemes), 0).T
        scalar_gain = np.full(self.scalars, INITS[schemes[0]][1])
        outputs = self.channels + self.scalars

        def param(name: str, shape: tuple[int, ...], *distribution: ArrayLike) -> Array:
            if 0 in shape:  # Empty leaves would upset optimisers and checkpoints.
                return jnp.zeros(shape)
            return self.param(name, _uniform(*distribution), shape, self.param_dtype)

        kernel_bound = np.sqrt(_BASIS_VARIANCES / channels)[:, None, None] * gain[:, None]
        from_bound = np.r_[gain, scalar_gain][:, None] / np.sqrt(2 * max(scalars, 1))
        to_bound = scalar_gain[:, None] / np.sqrt((2 if scalars else 1) * channels)
        bias_bound = np.r_[gain * 0 + bool(scalars), scalar_gain] / np.sqrt(channels + scalars)
        return (
            param("kernel", (9, self.channels, channels), kernel_bound),
            param("from_scalars", (outputs, scalars), from_bound),
            param("to_scalars", (self.scalars, channels), to_bound),
            param("bias", (outputs,), bias_bound, np.r_[mean, scalar_gain * 0])
            if self.use_bias
            else jnp.zeros(outputs),
        )
