"""Ways to watch a run: validation, periodic measurements and progress."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from geojax.ensemble.member import Loss, Member
from geojax.ensemble.trees import Tree


@dataclass(frozen=True)
class Validation:
    """Score each member at step 0, every `every` steps and the end, and keep its best weights.

    Attributes:
        data: a pytree of arrays, `PerSeed` or `PerMember`.
        loss: by default the training loss.
        batch_size: rows evaluated at a time; by default all.
    """

    data: Any
    every: int
    loss: Loss | None = None
    batch_size: int | None = None


@dataclass(frozen=True)
class Monitor:
    """Record `function(member)`, a pytree of arrays, at step 0, every `every` steps and the end."""

    function: Callable[[Member], Tree]
    every: int


class Series(NamedTuple):
    """Periodic measurements: `steps` is (times,), the leaves of `values` (members, times, ...)."""

    steps: np.ndarray
    values: Tree


class Progress(NamedTuple):
    """What the callback of `fit` is told, about twice a second.

    Attributes:
        done, total: steps summed over all members.
        members: the indices of the members now training.
        step: how many steps those have taken.
        metrics: their "loss" and other metrics since the last call, each (members, steps, ...).
    """

    done: int
    total: int
    members: np.ndarray
    step: int
    metrics: dict[str, np.ndarray]


def observed_steps(every: int, steps: int) -> np.ndarray:
    """The steps at which a run of this length is observed."""
    return np.append(np.arange(0, steps, every), steps)
