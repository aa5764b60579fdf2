"""Pooling groups of tokens into one, and back (Erwin, equations 12 and 13)."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from geojax.nn.ball_attention import offset_features
from geojax.nn.dense import NORM_EPSILON, layer_norm, linear
from geojax.nn.groups import Groups, masked_mean, where_real


class BallPool(nn.Module):
    """`LN(mean_a W [x_a; d_a; x_a * U d_a])` over a group's real children, at offsets d.

    The order of the children does not matter. The product keeps what a plain mean would lose:
    which child lay on which side.

    Attributes:
        features: the width of the parents.
        invariant: use `|d_a|` for `d_a`, which makes the layer E(3)-invariant.
    """

    features: int
    invariant: bool = False

    @nn.compact
    def __call__(self, children: Float[Array, "... stride c"], groups: Groups) -> Array:
        offsets = offset_features(groups.offsets, self.invariant)
        side = linear(children.shape[-1], "side", nn.initializers.lecun_normal())(offsets)
        inputs = jnp.concatenate([children, offsets, children * side], -1)
        pooled = linear(self.features, "project")(masked_mean(inputs, groups.mask, -2))
        return layer_norm("norm")(pooled)


class BallUnpool(nn.Module):
    """`LN(skip_a + W [x; d_a])` for each child a of a parent x, with the same weights for all.

    Attributes:
        invariant: as in `BallPool`.
    """

    invariant: bool = False

    @nn.compact
    def __call__(
        self, parents: Float[Array, "... p"], skip: Float[Array, "... stride c"], groups: Groups
    ) -> Array:
        width = skip.shape[-1]
        position = linear(width, "position")(offset_features(groups.offsets, self.invariant))
        return layer_norm("norm")(skip + linear(width, "project")(parents)[..., None, :] + position)


class ConcatenatingPool(nn.Module):
    """The paper's pooling, `BN(W [x_1; ...; x_s; d_1; ...; d_s])`, with zeros for padding.

    It depends on the order of the children and, in training, on the other clouds of the batch.
    """

    features: int
    invariant: bool = False

    @nn.compact
    def __call__(self, children: Float[Array, "... stride c"], groups: Groups) -> Array:
        offsets = offset_features(groups.offsets, self.invariant)
        inputs = jnp.concatenate([_joined(where_real(groups.mask, children)), _joined(offsets)], -1)
        return _batch_norm(self, linear(self.features, "project")(inputs), groups.mask.any(-1))


class ConcatenatingUnpool(nn.Module):
    """The paper's unpooling, `BN(skip_a + W_a [x; d_1; ...; d_s])`; see `ConcatenatingPool`."""

    invariant: bool = False

    @nn.compact
    def __call__(
        self, parents: Float[Array, "... p"], skip: Float[Array, "... stride c"], groups: Groups
    ) -> Array:
        offsets = offset_features(groups.offsets, self.invariant)
        inputs = jnp.concatenate([parents, _joined(offsets)], -1)
        children = linear(skip.shape[-2] * skip.shape[-1], "project")(inputs)
        return _batch_norm(self, skip + children.reshape(skip.shape), groups.mask)


def _joined(children: Array) -> Array:
    return children.reshape(*children.shape[:-2], -1)


def _batch_norm(parent: nn.Module, x: Array, mask: Array) -> Array:
    """Use the real tokens' statistics if `batch_stats` may be updated, else the stored ones."""
    frozen = not parent.is_mutable_collection("batch_stats")
    norm = nn.BatchNorm(
        frozen, momentum=0.9, epsilon=NORM_EPSILON, use_fast_variance=False, name="norm"
    )
    return norm(x, mask=mask[..., None])
