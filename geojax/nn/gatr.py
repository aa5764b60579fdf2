"""The geometric algebra transformer of Brehmer et al. 2023 (arXiv:2305.18415), for small sets."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Bool, Float

from geojax.nn.gatr_attention import GeometricAttention
from geojax.nn.gatr_linear import EquiLinear
from geojax.nn.gatr_mlp import GeoMLP, equi_norm
from geojax.nn.groups import masked_mean
from geojax.nn.tokens import Tokens


class GATrBlock(nn.Module):
    """`x += GeometricAttention(equi_norm(x))`, then `x += GeoMLP(equi_norm(x))`.

    It commutes with E(3), and with permutations of the tokens' last axis.

    Attributes:
        heads: Of the attention.
        epsilon: See `geometric_attention`.
        mlp_init: The `init_scheme` of the GeoMLP's last layer.
    """

    heads: int
    epsilon: float = 1e-3
    mlp_init: str = "default"
    param_dtype: DTypeLike = jnp.float32
    precision: lax.PrecisionLike = "highest"

    @nn.compact
    def __call__(
        self,
        tokens: Tokens,
        reference: ArrayLike | None = None,
        mask: Bool[Array, "*batch n"] | None = None,
        positions: Float[Array, "*batch n 3"] | None = None,
    ) -> Tokens:
        """See `GeoMLP` for `reference`, and `GeometricAttention` for `mask` and `positions`."""
        attention = GeometricAttention(
            self.heads, self.epsilon, self.param_dtype, self.precision, name="attention"
        )
        mlp = GeoMLP(
            tokens.channels,
            len(tokens.features),
            output_init=self.mlp_init,
            param_dtype=self.param_dtype,
            precision=self.precision,
            name="mlp",
        )
        # XLA's CPU loops vectorise only while the tokens keep one flat axis.
        shape, x = tokens.shape, tokens.reshape(-1)
        if reference is not None:
            reference = jnp.broadcast_to(reference, shape).reshape(-1)
        x += attention(equi_norm(x).reshape(*shape), mask, positions).reshape(-1)
        return (x + mlp(equi_norm(x), reference)).reshape(*shape)


class GATr(nn.Module):
    """An `EquiLinear`, GATr blocks with attention between all tokens of a set, an `EquiLinear`.

    The defaults are those of the paper's n-body model. Time grows with the square of the size of a
    set; for large ones see `geojax.clouds.GATrErwin`.

    Calling it takes coordinates, and commutes with E(3) and with permutations. `transform` is the
    same network on multivectors of your own.

    Attributes:
        channels: Multivectors per hidden token.
        scalars: Scalars per hidden token.
        heads: Of the attention.
        depth: The number of blocks.
        out_vectors: Vectors per point; for `transform`, multivectors per token.
        out_scalars: Scalars per point.
        reflections: Run on both orientations of space and average, which makes reflections of the
            coordinates an exact symmetry. Without it the group is SE(3), at half the cost.

    Example:
        >>> model = GATr(channels=2, scalars=4, heads=1, depth=1, out_scalars=2)
        >>> positions, velocities = jnp.ones((8, 5, 3)), jnp.ones((8, 5, 1, 3))
        >>> run = lambda: model.init_with_output(jax.random.key(0), positions, None, velocities)
        >>> (vectors, scalars), variables = jax.eval_shape(run)
        >>> vectors.shape, scalars.shape
        ((8, 5, 1, 3), (8, 5, 2))
    """

    channels: int = 16
    scalars: int = 128
    heads: int = 8
    depth: int = 10
    out_vectors: int = 1
    out_scalars: int = 0
    reflections: bool = True
    param_dtype: DTypeLike = jnp.float32
    precision: lax.PrecisionLike = "highest"

    def __call__(
        self,
        positions: Float[ArrayLike, "*batch n 3"],
        scalars: Float[ArrayLike, "*batch n scalars"] | None = None,
        vectors: Float[ArrayLike, "*batch n vectors 3"] | None = None,
        mask: Bool[ArrayLike, "*batch n"] | None = None,
    ) -> tuple[Float[Array, "*batch n out_vectors 3"], Float[Array, "*batch n out_scalars"]]:
        """Vectors and scalars for each point. Padding may hold anything, and its outputs are 0."""
        positions = jnp.asarray(positions)
        if positions.ndim < 2 or positions.shape[-1] != 3:
            raise ValueError(f"Expected positions (..., n, 3); got {positions.shape}.")
        mask = _checked_mask(mask, positions.shape[:-1])
        positions = jnp.where(mask[..., None], positions, 0)
        centre = masked_mean(positions, mask, mask.ndim - 1)
        tokens = Tokens.embed(positions - centre[..., None, :], scalars, vectors)
        # A mirrored point embeds as minus the mirrored multivector, so try both signs.
        signs = (1, -1) if self.reflections else (1,)
        oriented = [tokens.replace(blades=tokens.blades.at[:, 0].multiply(sign)) for sign in signs]
        tokens = jax.tree.map(lambda *xs: jnp.stack(xs, axis=-1 - mask.ndim), *oriented)
        out = self.transform(tokens, jnp.broadcast_to(mask, tokens.shape))
        return out.directions()[..., : self.out_vectors, :].mean(0), out.scalars().mean(0)

    @nn.compact
    def transform(self, tokens: Tokens, mask: Bool[ArrayLike, "*batch n"] | None = None) -> Tokens:
        """The network on tokens `(*batch, n)`: `model.apply(variables, x, method="transform")`.

        The join's reference is the mean e123 coefficient of the real tokens of each set.
        """
        mask = _checked_mask(mask, tokens.shape)
        linear = functools.partial(
            EquiLinear, param_dtype=self.param_dtype, precision=self.precision
        )
        tokens = jax.tree.map(lambda x: jnp.where(mask, x, 0), tokens)
        reference = masked_mean(tokens.blade("e123").mean(0), mask, mask.ndim - 1)[..., None]
        tokens = linear(self.channels, self.scalars, name="embed")(tokens)
        block = GATrBlock(
            self.heads, param_dtype=self.param_dtype, precision=self.precision, name="blocks"
        )
        # One block is compiled, whatever the depth. Its parameters gain a leading axis.
        tokens, _ = nn.scan(
            lambda block, x: (block(x, reference, mask), None),
            variable_axes={"params": 0},
            split_rngs={"params": True},
            length=self.depth,
        )(block, tokens)
        tokens = linear(max(self.out_vectors, 1), self.out_scalars, name="readout")(tokens)
        return jax.tree.map(lambda x: jnp.where(mask, x, 0), tokens)


def _checked_mask(mask: ArrayLike | None, shape: tuple[int, ...]) -> Array:
    if mask is None:
        return jnp.ones(shape, bool)
    if jnp.shape(mask) != shape:
        raise ValueError(f"Expected a mask of shape {shape}; got {jnp.shape(mask)}.")
    return jnp.asarray(mask, bool)
