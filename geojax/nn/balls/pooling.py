"""Pooling scalar tokens into their parents, and back (Erwin, equations 12 and 13)."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from geojax.nn.balls.geometry import Balls, for_children, mean_of_children, offset_features
from geojax.nn.dense import NORM_EPSILON, dense, from_columns, layer_norm, to_columns
from geojax.nn.initializers import lecun_normal
from geojax.nn.layer import Layer
from geojax.nn.padding import where_real


class BallPool(Layer):
    r"""$\mathrm{LN}(\mathrm{mean}_a W [x_a; d_a; x_a \odot U d_a])$ over a parent's real children.

    The $d_a$ are the children's offsets from their centroid. Their order does not matter, and the
    product keeps what a plain mean would lose: which child lay on which side. Padding may hold
    anything. For multivectors, see `EquiPool`.

    Attributes:
        features: The width of the parents.
        invariant: Use $|d_a|$ for $d_a$, which makes the layer E(3)-invariant.
    """

    features: int
    invariant: bool = False

    @nn.compact
    def __call__(
        self, children: Float[Array, "... stride channels"], groups: Balls
    ) -> Float[Array, "... features"]:
        x = to_columns(where_real(groups.mask, children))
        offsets = to_columns(offset_features(groups.offsets, self.invariant))
        side = dense(self, len(x), "side", lecun_normal)(offsets)
        means = mean_of_children(jnp.concatenate([x, offsets, x * side]), groups.mask)
        parents = dense(self, self.features, "project")(means.astype(self.dtype or x.dtype))
        return from_columns(layer_norm(self, "norm")(parents), children.shape[:-2])


class BallUnpool(Layer):
    r"""$\mathrm{LN}(s_a + W [x; d_a])$ for each child $a$ of a parent $x$, with skip $s_a$.

    All children share the weights. Padding may hold anything, and affects no real child.

    Attributes:
        invariant: As in `BallPool`.
    """

    invariant: bool = False

    @nn.compact
    def __call__(
        self,
        parents: Float[Array, "... parent_channels"],
        skip: Float[Array, "... stride channels"],
        groups: Balls,
    ) -> Float[Array, "... stride channels"]:
        *_, stride, width = skip.shape
        x = dense(self, width, "project")(to_columns(where_real(groups.mask.any(-1), parents)))
        offsets = to_columns(offset_features(groups.offsets, self.invariant))
        position = dense(self, width, "position")(offsets).astype(x.dtype)
        x = to_columns(where_real(groups.mask, skip)) + for_children(x, stride) + position
        return from_columns(
            layer_norm(self, "norm")(x.astype(self.dtype or x.dtype)), skip.shape[:-1]
        )


class ConcatenatingPool(Layer):
    """The paper's pooling, `BN(W [x_1; ...; x_s; d_1; ...; d_s])`, with zeros for padding.

    It depends on the order of the children and, in training, on the other clouds of the batch.
    """

    features: int
    invariant: bool = False

    @nn.compact
    def __call__(self, children: Float[Array, "... stride channels"], groups: Balls) -> Array:
        offsets = offset_features(groups.offsets, self.invariant).astype(children.dtype)
        inputs = jnp.concatenate([_joined(where_real(groups.mask, children)), _joined(offsets)], -1)
        parents = dense(self, self.features, "project")(to_columns(inputs))
        return _batch_norm(self, from_columns(parents, inputs.shape[:-1]), groups.mask.any(-1))


class ConcatenatingUnpool(Layer):
    """The paper's unpooling, `BN(skip_a + W_a [x; d_1; ...; d_s])`; see `ConcatenatingPool`."""

    invariant: bool = False

    @nn.compact
    def __call__(
        self, parents: Float[Array, "... p"], skip: Float[Array, "... stride c"], groups: Balls
    ) -> Array:
        offsets = offset_features(groups.offsets, self.invariant).astype(parents.dtype)
        inputs = to_columns(jnp.concatenate([parents, _joined(offsets)], -1))
        children = dense(self, skip.shape[-2] * skip.shape[-1], "project")(inputs)
        return _batch_norm(self, skip + children.T.reshape(skip.shape), groups.mask)


def _joined(children: Array) -> Array:
    return children.reshape(*children.shape[:-2], -1)


def _batch_norm(parent: Layer, x: Array, mask: Array) -> Array:
    """Use the real tokens' statistics if `batch_stats` may be updated, else the stored ones."""
    norm = nn.BatchNorm(
        not parent.is_mutable_collection("batch_stats"),
        momentum=0.9,
        epsilon=NORM_EPSILON,
        dtype=parent.dtype,
        param_dtype=parent.param_dtype,
        use_fast_variance=False,
        name="norm",
    )
    return norm(x, mask=mask[..., None])
