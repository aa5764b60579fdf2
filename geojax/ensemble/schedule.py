"""Taking an ensemble through its steps, wave after wave, saving as it goes."""

import dataclasses
import signal
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np

from geojax.ensemble import checkpoints, signals
from geojax.ensemble.cohort import Cohort, merge, split
from geojax.ensemble.job import Job
from geojax.ensemble.layout import Layout
from geojax.ensemble.observers import Progress
from geojax.ensemble.wave import Wave
from geojax.runs import check_settings, exclusive

_BLOCK_SECONDS = 0.5
_REPLAYED_STEPS = 4
_REPLAY_TOLERANCE = 2e-3  # above what another device or TF32 changes in so few steps


class Schedule:
    """The members that are finished, waiting to resume and not yet started."""

    def __init__(
        self, job: Job, layout: Layout, callback: Callable[[Progress], None] | None
    ) -> None:
        self._job, self._layout, self._callback = job, layout, callback
        self._finished: list[Cohort] = []
        self._waiting: deque[Cohort] = deque()
        self._new = np.arange(job.members)
        self._done = 0
        self._block = 1
        self._folder: Path | None = None
        self._signals: list[int] = []

    def train(self) -> Cohort:
        """Train every member to the end."""
        while self._waiting or len(self._new):
            done = self._done
            try:
                if not self._train_wave():
                    break
            except jax.errors.JaxRuntimeError as error:
                layout = self._layout
                can_shrink = layout.group_size > 1 and not layout.spans_processes
                if "RESOURCE_EXHAUSTED" not in str(error) or not can_shrink:
                    raise
                self._layout = dataclasses.replace(layout, group_size=layout.group_size // 2)
                self._done = done
        else:
            return merge(self._finished)[0]
        raise _Interrupted

    def train_in(self, folder: Path, interval: float) -> Cohort:
        """Like `train`, resuming from `folder` and saving there every `interval` seconds."""
        with exclusive(folder):
            self._folder, self._interval = folder, interval
            self._settings = self._job.settings()
            if stored := checkpoints.newest(folder):
                self._adopt(stored, folder)
            if not (self._waiting or len(self._new)):
                return merge(self._finished)[0]
            self._saved = time.monotonic()
            with signals.deferred() as self._signals:
                try:
                    cohort = self.train()
                except _Interrupted:
                    self._signals[:] = self._signals or [signal.SIGTERM]  # another host got it
                else:
                    self._save([])
                    if not self._signals:
                        return cohort
        raise KeyboardInterrupt(f"Saved in {folder}; repeat the call to resume.")

    def _train_wave(self) -> bool:
        """Finish the next wave, or save and return False if a signal came."""
        job, layout = self._job, self._layout
        if self._waiting:
            self._waiting.extendleft(reversed(split(self._waiting.popleft(), layout.wave_size)))
        wave = Wave(
            job, layout, self._waiting[0] if self._waiting else self._new[: layout.wave_size]
        )
        while wave.step < job.steps:
            count, began = min(self._block, wave.room()), time.monotonic()
            metrics = wave.advance(count)
            now = time.monotonic()
            self._done += count * len(wave.index)
            if self._callback is not None:
                total = job.members * job.steps
                self._callback(Progress(self._done, total, wave.index, wave.step, metrics))
            block = int(np.clip(_BLOCK_SECONDS * count / (now - began + 1e-9), 1, 1 << 20))
            recent = self._folder is None or now - self._saved < self._interval
            self._block, can_wait, go_on = layout.agree(block, recent, not self._signals)
            if not (can_wait and go_on):
                self._save([wave.cohort(), *list(self._waiting)[1:]])
            if not go_on:
                return False
        self._finished.append(wave.cohort())
        if self._waiting:
            self._waiting.popleft()
        else:
            self._new = self._new[layout.wave_size :]
        return True

    def _save(self, unfinished: list[Cohort]) -> None:
        assert self._folder is not None
        checkpoints.save(self._folder, self._settings, merge(self._finished + unfinished))
        self._saved = time.monotonic()

    def _adopt(self, stored: checkpoints.Stored, folder: Path) -> None:
        """Take over a checkpoint's members, if it is this job's."""
        growable = ["seeds", "steps"]
        growable += [f"hyperparameters.{name}" for name in self._settings["hyperparameters"]]
        check_settings(stored.settings, self._settings, folder, growable)

        # Optimisers and losses are closures, which cannot be compared; what they do can.
        farthest = max(stored.cohorts)
        replay = Wave(self._job, self._layout, self._new[: self._layout.wave_size])
        while replay.step < min(max(farthest, 1), _REPLAYED_STEPS, self._job.steps):
            replay.advance(1)
        like = replay.cohort().records
        cohorts = merge(
            [Cohort(s, checkpoints.restructure(a, like, folder)) for s, a in stored.cohorts.items()]
        )
        if farthest:
            records = cohorts[0].records
            _, new, old = np.intersect1d(like.index, records.index, return_indices=True)
            there = records.history["loss"][old, : replay.step].astype(float)
            here = like.history["loss"][new].astype(float)
            same = np.isclose(here, there, rtol=_REPLAY_TOLERANCE, atol=1e-12, equal_nan=True)
            if not same.all():
                member, step = np.argwhere(~same)[0]
                raise ValueError(
                    f"{folder} holds a run with another optimiser, loss, data or initial weights: "
                    f"the loss at step {step} is {there[member, step]:.6g} there and "
                    f"{here[member, step]:.6g} here. Choose another folder."
                )
        for cohort in cohorts:
            (self._finished if cohort.step == self._job.steps else self._waiting).append(cohort)
            self._new = np.setdiff1d(self._new, cohort.records.index)
            self._done += cohort.step * len(cohort.records.index)


class _Interrupted(Exception):
    """A signal stopped the run, and it has been saved."""
