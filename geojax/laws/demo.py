"""The paper's demo: trained models follow a point under a precessing rotation."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from geojax.laws.study import Cell
from geojax.laws.tasks import TASKS
from geojax.laws.training import train

FRAMES = 48


class Trajectories(NamedTuple):
    """Positions `(frames, 3)`: the law's, and each model's by name."""

    exact: np.ndarray
    predicted: dict[str, np.ndarray]


def follow_precession(cells: Sequence[Cell]) -> Trajectories | None:
    """Seed 0 of each model's first cell of `rotation` on one loop; None if there is none."""
    phase = np.linspace(0, 2 * np.pi, FRAMES, endpoint=False)
    axis = np.column_stack([0.8 * np.cos(phase), 0.8 * np.sin(phase), np.full(FRAMES, 0.6)])
    turn = axis * (1.8 + 0.9 * np.sin(2 * phase))[:, None]
    point = np.tile([1.0, 0.4, 0.8], (FRAMES, 1))
    rows = np.column_stack([turn, point]).astype(np.float32)
    predicted = {}
    for cell in cells:
        if cell.task is TASKS["rotation"] and cell.method.name not in predicted:
            predicted[cell.method.name] = train(cell, seeds=1).predict(rows)[0]
    return Trajectories(TASKS["rotation"].law(turn, point), predicted) if predicted else None
