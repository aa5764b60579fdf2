"""The members that are on the devices now, and what they have recorded."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from geojax.ensemble import data as forms
from geojax.ensemble import programs, trees
from geojax.ensemble.cohort import Cohort, Records, improves
from geojax.ensemble.job import Job
from geojax.ensemble.layout import Layout
from geojax.ensemble.member import Member
from geojax.ensemble.recipe import ByValue, State, split_loss
from geojax.ensemble.trees import Tree


@dataclass(frozen=True, eq=False)
class _Score(ByValue):
    loss: Any

    def __call__(self, member: Member, batch: Tree) -> jax.Array:
        return split_loss(self.loss(member, batch))[0]


@dataclass(frozen=True, eq=False)
class _Measure(ByValue):
    function: Any

    def __call__(self, member: Member, batch: None) -> Tree:
        return self.function(member)


class Wave:
    """Trains up to `layout.wave_size` members: new ones, given by index, or a stored cohort."""

    _state: State

    def __init__(self, job: Job, layout: Layout, members: np.ndarray | Cohort) -> None:
        self._job, self._layout = job, layout
        self.index = members.records.index if isinstance(members, Cohort) else members
        self._places = layout.fill(self.index)
        self._seeds = job.identity.seed[self._places]
        self._identity = layout.put(trees.take(job.identity, self._places))
        own, shared = self._load_data()
        if job.validation is not None:
            self._held_out = forms.gather(job.validation.data, self._places, self._seeds)
        self._history: list[dict[str, np.ndarray]] = []
        self._observed: dict[str, list[Tree]] = {name: [] for name in job.intervals}
        if isinstance(members, Cohort):
            self._resume(members)
        else:
            self._start(own, shared)
        padding = np.arange(layout.wave_size) >= len(self.index)
        if padding.any():
            diverged = layout.get(self._state.diverged, layout.wave_size)
            self._state = self._state._replace(diverged=layout.put(diverged | padding))

    def _load_data(self) -> tuple[Tree, Tree]:
        job = self._job
        self._stream = None
        if job.streamed:
            self._stream = forms.StreamReader(job.data, self._seeds, job.example)
            return self._stream.peek(0), None
        own, shared = padded = forms.gather(job.data, self._places, self._seeds)
        # Sharing a program between sizes is not worth an accelerator's memory.
        on_cpu = self._layout.devices[0].platform == "cpu"
        if job.microbatches[1] is not None and job.recipe.batch_size is None and on_cpu:
            padded = forms.pad_rows(own, axis=1), forms.pad_rows(shared, axis=0)
        self._data = self._put_data(*padded)
        return own, shared

    def _put_data(self, own: Tree, shared: Tree) -> tuple[Tree, Tree]:
        return self._layout.put(own), self._layout.put(shared, per_member=False)

    def _start(self, own: Tree, shared: Tree) -> None:
        job, layout = self._job, self._layout
        variables = None
        if job.variables is not None:
            variables = trees.take(trees.unwrap_keys(job.variables.tree), self._places)
            own = shared = None
        batch = self._put_data(job.first_rows(own, axis=1), job.first_rows(shared))
        self.step = 0
        self._best = None
        self._state = programs.start(
            job.recipe, layout, self._identity, layout.put(variables), *batch
        )
        self._observe()

    def _resume(self, cohort: Cohort) -> None:
        self.step, records = cohort
        rows = self._layout.fill(np.arange(len(self.index)))
        self._state = self._layout.put(trees.take(records.state, rows))
        self._best = records.best
        self._history = [records.history] if self.step else []
        for name, every in self._job.intervals.items():
            # A shorter run's closing observation is not one that this run would have made.
            regular = slice(self.step // every + 1)
            self._observed[name] = [trees.take(records.observed[name], (slice(None), regular))]

    def room(self) -> int:
        """The most steps that the next block may have."""
        limits = [self._job.steps - self.step, programs.BLOCK_STEPS]
        limits += [every - self.step % every for every in self._job.intervals.values()]
        return min(limits + ([self._stream.capacity] if self._stream else []))

    def advance(self, count: int) -> dict[str, np.ndarray]:
        """Take `count` steps and return their metrics."""
        job, layout, stop = self._job, self._layout, self.step + count
        if self._stream:
            self._data = self._put_data(self._stream.block(self.step, stop), None)
        whole, rest = job.microbatches
        self._state, history = programs.advance(
            job.recipe,
            layout,
            programs.Feed(job.streamed, rest),
            self._identity,
            self._state,
            *self._data,
            np.array([self.step, count, whole], np.int32),
        )
        if self._stream:
            self._stream.read_ahead(stop, min(stop + count, job.steps))
        metrics = {name: x[:, :count].copy() for name, x in self._get(history).items()}
        self._history.append(metrics)
        self.step = stop
        self._observe()
        return metrics

    def _observe(self) -> None:
        job = self._job
        due = {n for n, every in job.intervals.items() if self.step % every == 0}
        wanted = job.intervals if self.step == job.steps else due
        if job.monitor is not None and "monitor" in wanted:
            measured = self._evaluate(_Measure(job.monitor.function), None, None)
            self._observed["monitor"].append(trees.take(measured, (slice(None), None)))
        if "validation" in wanted:
            self._observed["validation"].append(self._validation_loss()[:, None])
        if "validation" in due:
            better = improves(np.concatenate(self._observed["validation"], axis=1))
            if self._best is None or better.any():
                now = self._get(self._state.variables)
                self._best = now if self._best is None else trees.choose(better, now, self._best)

    def _validation_loss(self) -> np.ndarray:
        validation = self._job.validation
        assert validation is not None
        score = _Score(validation.loss or self._job.recipe.loss)
        own, shared = self._held_out
        if validation.batch_size is None:
            return self._evaluate(score, own, shared)
        rows = trees.length(shared if own is None else trees.take(own, 0), "rows")
        total = np.zeros(len(self.index))
        for first in range(0, rows, validation.batch_size):
            part = slice(first, min(first + validation.batch_size, rows))
            batch = trees.take(own, (slice(None), part)), trees.take(shared, part)
            total += self._evaluate(score, *batch) * (part.stop - first)
        return total / rows

    def _evaluate(self, function: Any, own: Tree, shared: Tree) -> Tree:
        probe = programs.Probe(self._job.recipe.model, function)
        member = self._identity, self._state.variables, np.int32(self.step)
        return self._get(
            programs.evaluate(probe, self._layout, *member, *self._put_data(own, shared))
        )

    def _get(self, tree: Tree) -> Tree:
        return self._layout.get(tree, len(self.index))

    def cohort(self) -> Cohort:
        """The members as they are now, on the host."""
        history = trees.concatenate(self._history, axis=1) if self._history else {}
        observed = {name: trees.concatenate(seen, axis=1) for name, seen in self._observed.items()}
        records = Records(self.index, self._get(self._state), history, observed, self._best)
        return Cohort(self.step, records)
