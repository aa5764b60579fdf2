"""GATrErwin: Erwin's U-Net over ball trees with GATr's layers, exactly equivariant under E(3)."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Bool, Float

from ball_tree import Neighbours, Tree
from geojax.algebra.numerics import safe_norm
from geojax.clouds.model import CloudInputs, CloudModel, CloudOutput
from geojax.clouds.registry import register
from geojax.nn.balls import Balls, EquiBallBlock, EquiPool, EquiUnpool
from geojax.nn.balls.geometry import lengths
from geojax.nn.dense import dense, from_columns, to_columns
from geojax.nn.initializers import lecun_normal
from geojax.nn.layer import widened
from geojax.nn.linear import EquiLinear
from geojax.nn.message_passing import MessagePassing
from geojax.nn.norms import equi_gate
from geojax.nn.padding import masked_mean, where_real
from geojax.nn.tokens import Tokens
from geojax.nn.vector_messages import BesselBasis, VectorMessages, cosine_cutoff

RADIAL_BASES = ("bessel", "distance")

# The fitted cutoff, over the mean distance from a point to its farthest neighbour.
_CUTOFF_MARGIN = 1.5
# Edges shorter than this share of the cutoff fade out, as their direction becomes meaningless.
_SOFTENING = 0.01


def _positive(length: Array) -> Array:
    return jnp.where(length > 0, length, 1)


@register("gatr-erwin")
class GATrErwin(CloudModel):
    """A transformer for large clouds in 3-D that commutes with E(3) and with shuffling the points.

    Messages along a neighbour graph give each point scalars and vectors. These become multivectors
    of Cl(3,0,1) and pass through a U-Net of GATr blocks that attend within the balls of a tree.
    Outputs are read as directions: they turn and mirror with the cloud, and ignore translations.
    They are only piecewise smooth in the positions.

    The fields of `CloudModel` set the sizes, the graph and the outputs; a level has `widths[level]`
    multivectors and as many scalars. Lengths are in the units of the positions, which need no
    scaling; input scalars and vectors should be of order 1.

    Attributes:
        radial: What messages know of an edge's length: `"bessel"` for 16 trainable Bessel functions
            under a cosine cutoff, or `"distance"` for the length itself.
        vector_steps: Rounds of vector messages, after the `message_steps` invariant ones. By
            default 2, or none if `message_steps` is 0, so that such a model needs no graph.
        cutoff: Where the Bessel functions end. By default the graph's `radius`; without one, 1.5
            times each cloud's mean distance from a point to its farthest neighbour.
        length_scale: The unit of length of the U-Net. By default each cloud's own spacing, twice
            its root-mean-square radius over the cube root of its number of points.

    Examples:
        >>> model = GATrErwin.preset("smallest", out_scalars=2)
        >>> positions = jnp.zeros((4, 300, 3))
        >>> out, variables = jax.eval_shape(model.init_with_output, jax.random.key(0), positions)
        >>> out.vectors.shape, out.scalars.shape
        ((4, 300, 1, 3), (4, 300, 2))
    """

    radial: str = "bessel"
    vector_steps: int | None = None
    cutoff: float | None = None
    length_scale: float | None = None

    def __post_init__(self) -> None:
        if self.radial not in RADIAL_BASES:
            raise ValueError(f"radial must be one of {RADIAL_BASES}; got {self.radial!r}.")
        if self.vector_steps is None:
            self.vector_steps = 2 if self.message_steps else 0
        if self.vector_steps and not self.message_steps and self.radial == "distance":
            raise ValueError(
                'With radial="distance" the invariant messages filter the vector ones, so '
                f"vector_steps={self.vector_steps} needs message_steps of at least 1."
            )
        if self.vector_steps < 0:
            raise ValueError(f"vector_steps must not be negative; got {self.vector_steps}.")
        for name in ("cutoff", "length_scale"):
            if (length := getattr(self, name)) is not None and not 0 < length < math.inf:
                raise ValueError(f"{name} must be a positive length or None; got {length}.")
        super().__post_init__()

    @property
    def uses_graph(self) -> bool:
        return bool(self.message_steps or self.vector_steps)

    @nn.compact
    def __call__(
        self,
        positions: Float[ArrayLike, "batch n 3"],
        scalars: Float[ArrayLike, "batch n scalars"] | None = None,
        vectors: Float[ArrayLike, "batch n vectors 3"] | None = None,
        mask: Bool[ArrayLike, "batch n"] | None = None,
        cell: Float[ArrayLike, "*batch 3 3"] | None = None,
        tree: Tree | None = None,
        neighbours: Neighbours | None = None,
    ) -> CloudOutput:
        """Predict for each point, or for each cloud. The arguments are those of `cloud`."""
        if jnp.shape(positions)[-1:] != (3,):
            raise ValueError(f"Expected positions (batch, n, 3); got {jnp.shape(positions)}.")
        cloud = self.cloud(positions, scalars, vectors, mask, cell, tree, neighbours)
        centred, unit = self._standardise(cloud)
        cloud = cloud._replace(positions=centred)
        tokens, real = self.unet(self._embed(cloud, unit), cloud)
        out = self._read(tokens)
        if self.per_cloud:
            return jax.tree.map(lambda x: masked_mean(x, real, 1), out)
        return jax.tree.map(lambda x: where_real(real, x), out)

    @nn.nowrap
    def block(self, width: int, heads: int) -> nn.Module:
        return EquiBallBlock(heads, **self.options)

    @nn.nowrap
    def pool(self, width: int) -> nn.Module:
        return EquiPool(width, **self.options)

    @nn.nowrap
    def unpool(self, width: int) -> nn.Module:
        return EquiUnpool(**self.options)

    @nn.nowrap
    def _standardise(self, cloud: CloudInputs) -> tuple[Array, Array]:
        """Centred positions in the model's unit of length, and that unit for each cloud."""
        offsets = Balls(cloud.positions, cloud.mask).offsets
        if self.length_scale is None:
            count = jnp.maximum(cloud.mask.sum(1), 1).astype(offsets.dtype)
            radius = safe_norm(offsets.reshape(len(offsets), -1)) / jnp.sqrt(count)
            unit = _positive(2 * radius / jnp.cbrt(count))
        else:
            unit = jnp.full(len(offsets), self.length_scale, offsets.dtype)
        return offsets / unit[:, None, None], unit

    @nn.nowrap
    def _embed(self, cloud: CloudInputs, unit: Array) -> Tokens:
        width, dtype = self.widths[0], cloud.scalars.dtype
        # The unit is an input too: otherwise a cloud and its enlargement would look the same.
        size = jnp.broadcast_to(jnp.log(unit)[:, None, None] / 10, (*cloud.mask.shape, 1))
        squares = jnp.log1p(jnp.square(widened(cloud.vectors)).sum(-1))
        invariants = [cloud.scalars, squares, size, jnp.ones_like(size)]
        scalars = self._dense(jnp.concatenate(invariants, -1, dtype), width, "scalars_in", False)
        # Three vectors more than the width: their determinant is the point's handedness.
        if cloud.vectors.size:
            vectors = self._dense(cloud.vectors.mT, width + 3, "vectors_in", False)
        else:
            vectors = jnp.zeros((*cloud.mask.shape, 3, width + 3), dtype)
        if self.uses_graph:
            scalars, vectors = self._exchange(cloud, scalars, vectors)

        # A mirrored point embeds as minus the mirrored multivector. A weight that changes sign
        # with it mends that, and fades smoothly where a neighbourhood is its own mirror image.
        normals, frame = jnp.split(widened(vectors), [width], -1)
        a, b, c = jnp.unstack(frame, axis=-1)
        handedness = jnp.tanh((a * jnp.cross(b, c)).sum(-1))
        tokens = Tokens.embed(cloud.positions, scalars, normals.mT)
        point, planes = jnp.split(tokens.blades, [1], axis=1)
        tokens = tokens.replace(blades=jnp.concatenate([point * handedness, planes], axis=1))
        tokens = tokens.astype(dtype)
        embed = EquiLinear(width, name="embed", **self.options)
        return embed(tokens).replace(features=tokens.features)

    @nn.nowrap
    def _exchange(self, cloud: CloudInputs, scalars: Array, vectors: Array) -> tuple[Array, Array]:
        """Pass the invariant messages, then the vector ones."""
        graph, distances = cloud.neighbours, lengths(cloud.edge_offsets)
        cutoff: Array | float | None = self.cutoff or self.radius
        if cutoff is None:
            fitted = _CUTOFF_MARGIN * masked_mean(distances.max(-1), cloud.mask, 1)
            cutoff = _positive(fitted)[:, None, None]
        distances /= cutoff
        softened = cutoff * jnp.sqrt(jnp.square(distances) + _SOFTENING**2)
        directions = cloud.edge_offsets / softened[..., None]

        passing = MessagePassing(self.message_steps, name="messages", **self.options)
        if self.radial == "bessel":
            basis = BesselBasis(name="radial", **self.options)
            filters = where_real(graph.mask, basis(distances))
            scalars = passing(scalars, filters, graph, cosine_cutoff(distances))
        else:
            scalars, filters = passing(scalars, distances[..., None], graph, return_messages=True)
        filters /= math.sqrt(self.num_neighbours)
        for step in range(self.vector_steps or 0):
            send = VectorMessages(name=f"vector_messages_{step}", **self.options)
            scalars, vectors = send(scalars, vectors, filters, directions, graph)
        return scalars, vectors

    @nn.nowrap
    def _read(self, tokens: Tokens) -> CloudOutput:
        width = tokens.channels
        head = EquiLinear(width, width if self.out_scalars else 0, name="head", **self.options)
        hidden = equi_gate(head(tokens), "sigmoid")
        vectors = jnp.zeros((*tokens.shape, 3, 0), hidden.dtype)
        scalars = jnp.zeros((*tokens.shape, 0), hidden.dtype)
        if self.out_vectors:
            vectors = self._dense(hidden.directions().mT, self.out_vectors, "vectors_out", False)
        if self.out_scalars:
            invariants = jnp.concatenate([hidden.features, hidden.blade("1")])
            scalars = self._dense(jnp.moveaxis(invariants, 0, -1), self.out_scalars, "scalars_out")
        return CloudOutput(vectors.mT, scalars)

    @nn.nowrap
    def _dense(self, x: Array, features: int, name: str, use_bias: bool = True) -> Array:
        layer = dense(self, features, name, lecun_normal, use_bias)
        return from_columns(layer(to_columns(x)), x.shape[:-1])
