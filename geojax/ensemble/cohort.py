"""Members that have taken the same number of steps, on the host. A checkpoint is a few of these."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from geojax.ensemble import trees
from geojax.ensemble.recipe import State
from geojax.ensemble.trees import Tree


class Records(NamedTuple):
    """Everything about some members; each leaf has them on axis 0.

    Attributes:
        index: their places in the ensemble.
        history: the loss and other metrics, (members, steps, ...).
        observed: "validation" and "monitor", where the run has them, (members, times, ...).
        best: the variables with the lowest validation loss at a multiple of `Validation.every`.
    """

    index: np.ndarray  # type: ignore[assignment]
    state: State
    history: dict[str, np.ndarray]
    observed: dict[str, Tree]
    best: Tree


class Cohort(NamedTuple):
    step: int
    records: Records


def merge(cohorts: Sequence[Cohort]) -> list[Cohort]:
    """One cohort for each step, the farthest first, with its members in order."""
    merged = []
    for step in sorted({cohort.step for cohort in cohorts}, reverse=True):
        records = trees.concatenate([c.records for c in cohorts if c.step == step])
        merged.append(Cohort(step, trees.take(records, np.argsort(records.index))))
    return merged


def split(cohort: Cohort, size: int) -> list[Cohort]:
    """Cohorts of at most `size` members."""
    starts = range(0, len(cohort.records.index), size)
    return [Cohort(cohort.step, trees.take(cohort.records, slice(i, i + size))) for i in starts]


def improves(losses: np.ndarray) -> np.ndarray:
    """Whether each member's last validation loss is below all its earlier ones."""
    return losses[:, -1] < np.fmin.reduce(losses[:, :-1], axis=1, initial=np.inf)
