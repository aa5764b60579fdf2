"""What one stage of training recorded."""

import dataclasses
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float, Int

from geojax.groups.analysis import Spectrum
from geojax.groups.config import Config
from geojax.groups.group import Group
from geojax.groups.network import Weights


@dataclasses.dataclass(frozen=True, eq=False)
class Records:
    """A stage's measurements, each taken before that step's update.

    With `Config.num_seeds`, all but `snapshot_steps` have a leading axis over the seeds.

    Attributes:
        losses, excess_losses, accuracies: See `Score`.
        grad_norms: Of the trained directions (before any projection) and the trained scales.
        param_norms: Of W_in, W_out, s_in and s_out.
        diverged: Whether the network stopped being finite. It keeps its last finite weights.
        snapshot_steps: How many updates each snapshot has had, from 0 to the stage's length.
        snapshots: The weights at those steps, which are their last leading axis.
    """

    losses: Float[np.ndarray, "*seeds steps"]
    excess_losses: Float[np.ndarray, "*seeds steps"]
    accuracies: Float[np.ndarray, "*seeds steps"]
    grad_norms: Float[np.ndarray, "*seeds steps 2"]
    param_norms: Float[np.ndarray, "*seeds steps 4"]
    diverged: Bool[np.ndarray, "*seeds"]
    snapshot_steps: Int[np.ndarray, " times"]
    snapshots: Weights


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class History(Records):
    """`Records`, and the periodic lists that the paper's code keeps."""

    group: Group
    config: Config

    def __repr__(self) -> str:
        return f"History(steps={self.losses.shape[-1]}, snapshots={len(self.snapshot_steps)})"

    def spectrum(self) -> Spectrum:
        """The analysis of all snapshots, following each neuron at the class it ends in."""
        return Spectrum.over_time(self.group, self.snapshots)

    @property
    def param_snapshots(self) -> list[tuple[int, np.ndarray, np.ndarray]]:
        """(step, W_in, W_out) every `snapshot_every` steps, and at the end."""
        return [(step, w.W_in, w.W_out) for step, w in self._every(self.config.snapshot_every)]

    @property
    def epochs_recorded(self) -> list[int]:
        """The steps of `phase_history` and `scale_history`."""
        return [
            step for step, _ in self._tracked(self.config.track_phases or self.config.track_scales)
        ]

    @cached_property
    def phase_history(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """arg theta1^ and arg xi^ of every neuron, at its dominant frequency of the time."""
        phases = (
            Spectrum(self.group, w).phases for _, w in self._tracked(self.config.track_phases)
        )
        return [(angles[..., 0], angles[..., 2]) for angles in phases]

    @cached_property
    def scale_history(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """The norm of every neuron's row of W_in and column of W_out."""
        return [
            (np.linalg.norm(w.W_in, axis=-1), np.linalg.norm(w.W_out, axis=-2))
            for _, w in self._tracked(self.config.track_scales)
        ]

    def _tracked(self, wanted: bool) -> list[tuple[int, Weights]]:
        return self._every(self.config.phase_save_every if wanted else 0)

    def _every(self, interval: int) -> list[tuple[int, Weights]]:
        seeds = (slice(None),) * self.diverged.ndim
        return [
            (step, self.snapshots[*seeds, i])
            for i, step in enumerate(self.snapshot_steps.tolist())
            if interval and (step % interval == 0 or step == self.snapshot_steps[-1])
        ]
