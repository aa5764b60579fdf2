"""The forms that data takes, and their way from the host to a wave of members."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from geojax.ensemble import trees
from geojax.ensemble.trees import Tree

_SHARED_SHAPE_BYTES = 1 << 20
_STREAM_BLOCK_BYTES = 16 << 20
_STREAM_BLOCK_STEPS = 32


@dataclass(frozen=True)
class PerSeed:
    """Each member's own data: `function(seed)` gives a pytree, of the same shapes for all."""

    function: Callable[[int], Tree]


@dataclass(frozen=True)
class PerMember:
    """Each member's own data or initial variables: a pytree with the members on axis 0."""

    tree: Tree


@dataclass(frozen=True)
class Stream:
    """Batches made on the host by `function(seed, step)`, all of the same shapes.

    The function must depend on its arguments alone: that is what lets a run resume.
    """

    function: Callable[[int, int], Tree]


def check_members(data: Any, members: int) -> None:
    """Refuse a `PerMember` that does not have an entry for every member."""
    if isinstance(data, PerMember) and (found := trees.length(data.tree, "members")) != members:
        raise ValueError(f"PerMember has {found} entries, but there are {members} members.")


def example(data: Any, seed: int) -> Tree:
    """The data of the first member, whose seed is given; of a stream, its first batch."""
    match data:
        case PerSeed(function):
            return function(seed)
        case PerMember(tree):
            return trees.take(tree, 0)
        case Stream(function):
            return function(seed, 0)
    return data


def gather(data: Any, index: np.ndarray, seeds: np.ndarray) -> tuple[Tree, Tree]:
    """The data of some members, as (their own, stacked; shared by all). One of the two is None."""
    match data:
        case PerSeed(function):
            return _stack_per_seed(function, seeds), None
        case PerMember(tree):
            return trees.take(tree, index), None
        case Stream():
            raise ValueError("A Stream serves for training only; pass arrays or PerSeed here.")
    return None, data


def _stack_per_seed(function: Callable[[int], Tree], seeds: np.ndarray) -> Tree:
    made = {seed: function(seed) for seed in dict.fromkeys(seeds.tolist())}
    return _stack_alike([made[seed] for seed in seeds.tolist()])


def _stack_alike(batches: list[Tree], axis: int = 0) -> Tree:
    try:
        return trees.stack(batches, axis)
    except ValueError:
        found = {str(jax.tree.map(np.shape, batch)) for batch in batches}
        raise ValueError(
            f"The data of every seed and step needs the same shapes; got {' and '.join(found)}."
        ) from None


def pad_rows(tree: Tree, axis: int) -> Tree:
    """Pad small data to one number of rows, so that data sets of many sizes share a program.

    The padding is never read: microbatches stop at the real number of rows.
    """
    if tree is None:
        return None
    rows = np.shape(jax.tree.leaves(tree)[0])[axis]
    row_bytes = trees.size_in_bytes(trees.take(tree, (0,) * (axis + 1)))
    extra = _SHARED_SHAPE_BYTES // max(row_bytes, 1) - rows
    if extra <= 0:
        return tree
    return jax.tree.map(
        lambda leaf: np.pad(leaf, [(0, extra if a == axis else 0) for a in range(leaf.ndim)]), tree
    )


class StreamReader:
    """Blocks of consecutive batches for a wave, shaped (members, capacity, ...)."""

    def __init__(self, stream: Stream, seeds: np.ndarray, example: Tree) -> None:
        self._function = stream.function
        self._seeds = seeds
        self._ready: dict[int, Tree] = {}
        step_bytes = max(trees.size_in_bytes(example) * len(seeds), 1)
        self.capacity = int(np.clip(_STREAM_BLOCK_BYTES // step_bytes, 1, _STREAM_BLOCK_STEPS))

    def read_ahead(self, start: int, stop: int) -> None:
        """Make the batches of these steps, typically while the device is busy."""
        for step in range(start, stop):
            if step not in self._ready:
                self._ready[step] = self._batch(step)

    def _batch(self, step: int) -> Tree:
        return _stack_per_seed(lambda seed: self._function(seed, step), self._seeds)

    def peek(self, step: int) -> Tree:
        """One step's batches, which stay ready."""
        self.read_ahead(step, step + 1)
        return self._ready[step]

    def block(self, start: int, stop: int) -> Tree:
        """The batches of these steps, the last repeated to fill the block."""
        self.read_ahead(start, stop)
        batches = [self._ready.pop(step) for step in range(start, stop)]
        return _stack_alike(batches + batches[-1:] * (self.capacity - len(batches)), axis=1)
