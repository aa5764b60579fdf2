"""Keeping the machine busy with many small ensembles."""

import os
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from typing import NamedTuple

import jax

from geojax import ensemble
from geojax.laws.study import Cell
from geojax.laws.training import Result, score, train

# Ensembles up to this size leave an accelerator mostly idle, and wait mainly for the compiler.
_SMALL_ENSEMBLE = 32
_ACCELERATOR_THREADS = 12


class _Job(NamedTuple):
    place: int
    cell: Cell
    seeds: Sequence[int]

    @property
    def work(self) -> int:
        """Rows times steps: a rough measure of its time."""
        method = self.cell.method
        return len(self.seeds) * self.cell.n_train * (1 + method.copies) * method.recipe.epochs


def train_cells(
    work: Sequence[tuple[Cell, Sequence[int]]],
    finished: Callable[[int, list[Result]], None],
    progress: Callable[[float, float], None] | None = None,
) -> None:
    """Train and score each cell's seeds, calling `finished(place, results)` as each cell ends.

    On a CPU every core takes one seed at a time: it stays in that core's cache, and five seeds
    leave none of two or sixteen cores idle. On accelerators a cell's seeds train together, and
    threads let one cell compile while another runs. Several hosts go through the cells in step.
    """
    jobs, threads = _plan(work)
    total, done = sum(job.work for job in jobs), 0.0
    lock, stopping = threading.Lock(), threading.Event()

    def run(job: _Job) -> tuple[int, list[Result]]:
        counted = 0.0

        def report(state: ensemble.Progress) -> None:
            nonlocal counted, done
            if stopping.is_set():
                raise CancelledError
            with lock:
                now = job.work * state.done / state.total
                done, counted = done + now - counted, now
                if progress is not None:
                    progress(done, total)

        return job.place, score(job.cell, train(job.cell, job.seeds, report))

    results: dict[int, list[Result]] = defaultdict(list)
    pool = ThreadPoolExecutor(threads)
    try:
        for future in as_completed([pool.submit(run, job) for job in jobs]):
            place, rows = future.result()
            results[place] += rows
            if len(results[place]) == len(work[place][1]):
                finished(place, sorted(results.pop(place), key=lambda row: row["seed"]))
    finally:
        stopping.set()
        pool.shutdown(wait=False, cancel_futures=True)


def _plan(work: Sequence[tuple[Cell, Sequence[int]]]) -> tuple[list[_Job], int]:
    """The jobs in the order to start them, and how many to run at once."""
    jobs = [_Job(place, cell, seeds) for place, (cell, seeds) in enumerate(work)]
    if jax.process_count() > 1:
        return jobs, 1
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    if jax.default_backend() != "cpu":
        small = all(len(job.seeds) <= _SMALL_ENSEMBLE for job in jobs)
        return _compilers_first(jobs), min(cores, _ACCELERATOR_THREADS) if small else 1
    return _compilers_first([job._replace(seeds=[s]) for job in jobs for s in job.seeds]), cores


def _compilers_first(jobs: list[_Job]) -> list[_Job]:
    """Start with one job of each model, so that no thread waits for another's compilation."""
    seen: set[tuple[str, ...]] = set()
    first: list[_Job] = []
    rest: list[_Job] = []
    for job in jobs:
        program = job.cell.method.name, repr(job.cell.model)
        (rest if program in seen else first).append(job)
        seen.add(program)
    return first + rest
