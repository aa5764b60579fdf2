"""The tree as a pytree, and the shapes of its levels."""

import dataclasses
import math

import jax

from ball_tree._arrays import Array


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Tree:
    """Points arranged in slots, so that balls and pooling groups are runs of slots.

    Level 0 has a token per slot. A token of level `l + 1` stands for `strides[l]` consecutive
    tokens of level `l`, and is real if any of them is.

    Attributes:
        index: `(..., balls, slots)`, the point in each slot; 0 in padding.
        mask: `(..., balls, slots)`, true where a slot holds a point.
        crossings: for each level, a permutation `(..., tokens)` that regroups its tokens into
            balls that cross the main ones. It leaves padding in place, so the level's mask serves
            both. Empty if the tree was built with `angle=0`.
        num_points: the length of the points' axis n, padding included.
        ball_sizes: the most tokens that a ball of each level may hold.
        strides: the size of the pooling groups between levels.
        rule: the rule that made the splits.
    """

    index: Array
    mask: Array
    crossings: tuple[Array, ...]
    num_points: int = dataclasses.field(metadata={"static": True})
    ball_sizes: tuple[int, ...] = dataclasses.field(metadata={"static": True})
    strides: tuple[int, ...] = dataclasses.field(metadata={"static": True})
    rule: str = dataclasses.field(metadata={"static": True})

    def level_mask(self, level: int) -> Array:
        """The real tokens of a level, `(..., balls, slots)` in that level's own balls."""
        *batch, balls, slots = self.mask.shape
        group = math.prod(self.strides[:level])
        level_balls = 1 << halvings(balls * slots, reach(self.ball_sizes, self.strides)[level])
        return self.mask.reshape(*batch, level_balls, -1, group).any(-1)


def reach(ball_sizes: tuple[int, ...], strides: tuple[int, ...]) -> list[int]:
    """The most points that a ball of each level stands for."""
    return [size * math.prod(strides[:level]) for level, size in enumerate(ball_sizes)]


def halvings(n: int, size: int) -> int:
    """How often `n` must be halved for no part to exceed `size`."""
    return ((n - 1) // size).bit_length()
