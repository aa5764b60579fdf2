"""Erwin, the ball-tree transformer of Zhdanov, Welling and van de Meent (arXiv:2502.17019)."""

from collections.abc import Mapping
from typing import Any, ClassVar

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from ball_tree import Neighbours, Tree
from geojax.clouds.model import CloudInputs, CloudModel, CloudOutput
from geojax.clouds.presets import COSMOLOGY, DYNAMICS, SHAPENET
from geojax.clouds.registry import register
from geojax.nn.balls import BallBlock, BallPool, Balls, BallUnpool
from geojax.nn.balls.geometry import offset_features
from geojax.nn.balls.pooling import ConcatenatingPool, ConcatenatingUnpool
from geojax.nn.dense import dense, from_columns, to_columns
from geojax.nn.initializers import by_fan_in
from geojax.nn.message_passing import MessagePassing
from geojax.nn.norms import exact_gelu as exact_gelu
from geojax.nn.padding import masked_mean, where_real

INVARIANT_SWITCHES = ("messages", "attention", "pooling", "unpooling")

_fan_in_uniform = by_fan_in(1 / 3, "uniform")


@register("erwin")
class Erwin(CloudModel):
    """Message passing, then a U-Net of attention within balls. Its cost is linear in the points.

    By default the model is unchanged by translation and shuffling, but not by rotation. With
    `invariant=INVARIANT_SWITCHES`, `embed_positions=False` and scalar inputs, it is E(3)-invariant.
    Its vector outputs are plain channels, which do not turn with the cloud: see `GATrErwin`.
    Inputs should be of order 1. Padding has no effect, and neither do the other clouds of a batch.

    It is only piecewise smooth in the positions. `CloudModel` lists its other attributes.

    Attributes:
        input_width: The width of the linear map of the inputs; by default the first of `widths`.
        mlp_ratio: The hidden width of each SwiGLU, over its block's width.
        invariant: The parts that see the lengths of offsets in place of the offsets: any of
            `"messages"`, `"attention"`, `"pooling"` and `"unpooling"`.
        embed_positions: Count the positions, relative to the cloud's centroid, among the inputs.
        paper: Use the paper's concatenating pooling, batch norm and absolute positions. The model
            then has `batch_stats`, which it updates and uses if they are mutable, and clouds in a
            training batch do affect each other. The paper's tree is `rule="axis"`.

    Examples:
        >>> import jax
        >>> model = Erwin.preset("smallest", out_scalars=2)
        >>> positions = jnp.zeros((4, 1000, 3))
        >>> out, _ = jax.eval_shape(model.init_with_output, jax.random.key(0), positions)
        >>> out.vectors.shape, out.scalars.shape
        ((4, 1000, 1, 3), (4, 1000, 2))
    """

    input_width: int | None = None
    mlp_ratio: int = 4
    invariant: tuple[str, ...] = ()
    embed_positions: bool = True
    paper: bool = False

    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = COSMOLOGY | DYNAMICS | SHAPENET

    def __post_init__(self) -> None:
        if not set(self.invariant) <= set(INVARIANT_SWITCHES):
            raise ValueError(f"invariant takes any of {INVARIANT_SWITCHES}, not {self.invariant!r}")
        self.invariant = tuple(self.invariant)
        super().__post_init__()

    @nn.compact
    def __call__(
        self,
        positions: ArrayLike,
        scalars: ArrayLike | None = None,
        vectors: ArrayLike | None = None,
        mask: ArrayLike | None = None,
        cell: ArrayLike | None = None,
        tree: Tree | None = None,
        neighbours: Neighbours | None = None,
    ) -> CloudOutput:
        """Predict for each point, or for each cloud. The arguments are those of `cloud`."""
        cloud = self.cloud(positions, scalars, vectors, mask, cell, tree, neighbours)
        embed = dense(self, self.input_width or self.widths[0], "input", _fan_in_uniform)
        x, real = self._backbone(embed(to_columns(self._inputs(cloud))), cloud)
        if self.per_cloud:
            x, real = masked_mean(x, real, 1), real.any(1)
        x = exact_gelu(dense(self, x.shape[-1], "head_hidden", _fan_in_uniform)(to_columns(x)))
        dimension = cloud.positions.shape[-1]
        components = self.out_vectors * dimension
        x = dense(self, components + self.out_scalars, "head", _fan_in_uniform)(x)
        x = where_real(real, from_columns(x, real.shape))
        out_vectors = x[..., :components].reshape(*real.shape, self.out_vectors, dimension)
        return CloudOutput(out_vectors, x[..., components:])

    @nn.compact
    def features(
        self,
        positions: ArrayLike,
        scalars: ArrayLike,
        mask: ArrayLike | None = None,
        cell: ArrayLike | None = None,
        tree: Tree | None = None,
        neighbours: Neighbours | None = None,
    ) -> tuple[Array, Array]:
        """The backbone alone, for your own inputs and head: `apply(..., method="features")`.

        Returns features and their mask: `(batch, n, widths[0])`, or, if `per_cloud`, those of the
        coarsest level, `(batch, tokens, widths[-1])`.
        """
        cloud = self.cloud(positions, scalars, None, mask, cell, tree, neighbours)
        return self._backbone(to_columns(cloud.scalars), cloud)

    @nn.nowrap
    def block(self, width: int, heads: int) -> nn.Module:
        return BallBlock(heads, "attention" in self.invariant, self.mlp_ratio, **self.options)

    @nn.nowrap
    def pool(self, width: int) -> nn.Module:
        kind = ConcatenatingPool if self.paper else BallPool
        return kind(width, "pooling" in self.invariant, **self.options)

    @nn.nowrap
    def unpool(self, width: int) -> nn.Module:
        kind = ConcatenatingUnpool if self.paper else BallUnpool
        return kind("unpooling" in self.invariant, **self.options)

    @nn.nowrap
    def _inputs(self, cloud: CloudInputs) -> Array:
        batch, n, channels, dimension = cloud.vectors.shape
        parts = [cloud.scalars, cloud.vectors.reshape(batch, n, channels * dimension)]
        if self.embed_positions:
            centred = Balls(cloud.positions, cloud.mask).offsets
            parts.append(cloud.positions if self.paper else centred)
        inputs = jnp.concatenate(parts, -1, dtype=cloud.scalars.dtype)
        return inputs if inputs.shape[-1] else jnp.ones((batch, n, 1), inputs.dtype)

    @nn.nowrap
    def _backbone(self, columns: Array, cloud: CloudInputs) -> tuple[Array, Array]:
        x = from_columns(dense(self, self.widths[0], "embed")(columns), cloud.mask.shape)
        if self.message_steps:
            edges = offset_features(cloud.edge_offsets, "messages" in self.invariant)
            passing = MessagePassing(self.message_steps, name="messages", **self.options)
            x = passing(x, edges, cloud.neighbours)
        return self.unet(x, cloud)
