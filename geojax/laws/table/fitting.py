"""Fitting a law to arrays or to a file: check, scale, train every model, keep the best."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import jax
import numpy as np

from geojax import ensemble, runs
from geojax.laws.table import files, training
from geojax.laws.table.columns import label
from geojax.laws.table.encoding import Encoding, Place, array_row, geometric_rows
from geojax.laws.table.fitted import Fitted, Layout
from geojax.laws.table.quantities import BY_WIDTH, Quantity
from geojax.laws.table.report import write_report
from geojax.laws.table.training import Parts

MAX_INPUTS = 32
MAX_SEEDS = 1000


@dataclass(frozen=True)
class _Table:
    """The inputs and, last, the target, with one checked array for each."""

    quantities: list[Quantity]
    values: list[np.ndarray]
    place: Place = array_row
    notes: tuple[str, ...] = ()
    layout: Layout | None = None


def fit(
    inputs: Sequence[Quantity],
    target: Quantity,
    *,
    file: str | Path | None = None,
    decimal: str | None = None,
    models: Sequence[str] | None = None,
    seeds: int = 5,
    steps: int | None = None,
    holdout: float = 0.2,
    split: str = "last",
    out: str | Path | None = None,
    progress: Callable[[float, float], None] | None = None,
) -> Fitted:
    """Train each model as a seed ensemble, rank them on held-out rows, and keep the best.

    The rows are cut in three. The first part sets the scales and trains, the second picks each
    member's best step and ranks the models, and the last only reports their scores.

    Args:
        inputs: Made by `vector`, `axial`, `turn`, `quaternion`, `scalar` and `constant`.
        target: A `vector`, an `axial` or a `scalar`.
        file: A CSV, TSV, Parquet or .npz file. With it, the quantities name its columns, as in
            `vector("ax,ay,az")` or `vector([1, 2, 3])`; without it they hold arrays.
        decimal: The decimal mark of a text file, where its cells do not show it.
        models: Names in `MODELS`; by default each of `CANDIDATES` that can take these kinds.
        seeds: The members of each ensemble.
        steps: Minibatch steps; by default from 1000 to 4000, by the number of rows.
        holdout: The share of the rows for validation, and again for the test.
        split: `"last"` holds out the last rows. `"random"` suits independent rows only: in a time
            series it puts each test row's neighbours in the training set.
        out: A folder for the best model, the report and checkpoints. A repeated call resumes.
        progress: Is called with the work done and the total.

    Example:
        >>> from geojax.laws import table
        >>> a, b = np.random.default_rng(0).normal(size=(2, 100, 3))
        >>> inputs = [table.vector(a), table.vector(b)]
        >>> law = fit(inputs, table.axial(np.cross(a, b)), models=["Scalarization"], seeds=1)
        >>> law.best.test < 0.01, law.predict(a[:4], b[:4]).mean.shape
        (True, (4, 3))
    """
    quantities = _checked(inputs, target)
    if not 1 <= seeds <= MAX_SEEDS:
        raise ValueError(f"seeds must be from 1 to {MAX_SEEDS}; got {seeds}.")
    if steps is not None and steps < 1:
        raise ValueError(f"steps must be at least 1; got {steps}.")
    table = _from_arrays(quantities) if file is None else _from_file(quantities, file, decimal)
    index = training.split_rows(len(table.values[0]), holdout, split)
    encoding, data = _encoded(table, index)
    methods, left_out = training.choose_methods(models, encoding.kinds)
    steps = steps or training.default_steps(len(index.train))
    settings = {
        "quantities": [{"form": q.form, "name": q.name} for q in encoding.quantities],
        "data": runs.fingerprint(table.values),
        "models": [method.name for method in methods],
        "seeds": seeds,
        "steps": steps,
        "holdout": holdout,
        "split": split,
    }
    claim = nullcontext() if out is None else runs.RunFolder(out, "fit", settings, ("seeds",))
    with claim as folder:
        scores, trained = [], {}
        for number, method in enumerate(methods):

            def tell(now: ensemble.Progress, number: int = number) -> None:
                if progress is not None:
                    progress(number + now.done / now.total, len(methods))

            checkpoints = folder.path / "checkpoints" / method.name if folder else None
            run = training.train(method, encoding.kinds, data, seeds, steps, checkpoints, tell)
            scores.append(training.score(method.name, run, data))
            trained[method.name] = jax.tree.map(
                lambda x, kept=~run.diverged: x[kept], run.variables
            )
        scores.sort(key=lambda score: np.nan_to_num(score.validation, nan=np.inf))
        if not np.isfinite(scores[0].validation):
            raise ValueError("Every model diverged. Look for extreme values among the rows.")
        fitted = Fitted(
            tuple(scores),
            encoding,
            trained[scores[0].model],
            (len(index.train), len(index.validation), len(index.test)),
            (*table.notes, *_cautions(table, encoding, index), *left_out),
            table.layout,
        )
        if folder is not None:
            fitted.save(folder.path)
            write_report(folder, fitted, settings, data.test)
    return fitted


def _checked(inputs: Sequence[Quantity], target: Quantity) -> list[Quantity]:
    quantities = [*inputs, target]
    if not all(isinstance(quantity, Quantity) for quantity in quantities):
        raise ValueError("Say what each input and the target is, as in vector(x) or scalar(m).")
    if target.form not in ("vector", "axial", "scalar", BY_WIDTH):
        raise ValueError(f"The target is a vector, an axial or a scalar; got a {target.form}.")
    if all(quantity.form == "constant" for quantity in quantities[:-1]):
        raise ValueError("Name at least one input that is not a constant.")
    if len(inputs) > MAX_INPUTS:
        raise ValueError(f"A law takes at most {MAX_INPUTS} inputs; got {len(inputs)}.")
    return quantities


def _from_arrays(quantities: list[Quantity]) -> _Table:
    defaults = [*(f"input {i}" for i in range(len(quantities) - 1)), "target"]
    named = [replace(q, name=q.name or name) for q, name in zip(quantities, defaults, strict=True)]
    names = [quantity.name for quantity in named]
    for quantity in named:
        if isinstance(quantity.data, str):
            raise ValueError(f"{quantity.data!r} names columns, so pass their file as file=.")
        if names.count(quantity.name) > 1:
            raise ValueError(f"Two quantities are named {quantity.name!r}.")
    return _Table(named, geometric_rows(named, [q.data for q in named if q.form != "constant"]))


def _from_file(quantities: list[Quantity], file: str | Path, decimal: str | None) -> _Table:
    selection = [q.selection() for q in quantities if q.form != "constant"]
    columns = files.read(file, selection, decimal)
    header, (*groups, target) = columns.header, columns.groups
    for position in target:
        if any(position in group for group in groups):
            raise ValueError(f"Column {label(header, position)} is both an input and the target.")
    for group in columns.groups:
        if len(set(group)) < len(group):
            raise ValueError(f"{','.join(label(header, i) for i in group)} repeats a column.")
    labels = iter([label(header, i) for i in group] for group in columns.groups)
    named = [q if q.form == "constant" else q.in_columns(next(labels)) for q in quantities]
    layout = Layout(
        [[header[i] * (header.count(header[i]) == 1) for i in group] for group in groups],
        [list(group) for group in groups],
        len(header),
        [header[i] or f"column{i}" for i in target],
    )
    values = geometric_rows(named, columns.arrays(), columns.place)
    return _Table(named, values, columns.place, columns.notes, layout)


def _encoded(table: _Table, index: Parts) -> tuple[Encoding, Parts]:
    encoding = Encoding.of(table.quantities, [values[index.train] for values in table.values])
    x, y = encoding.encode(table.values[:-1]), encoding.scales[-1].encode(table.values[-1])
    for row in np.flatnonzero(~(np.isfinite(x).all(axis=1) & np.isfinite(y).all(axis=1)))[:1]:
        raise ValueError(f"{table.place(row)} is over 1e38 times the size of the training rows.")
    data = Parts(*((x[rows], y[rows]) for rows in index))
    for part, (_, targets) in zip(Parts._fields, data, strict=True):
        if (targets == targets[0]).all():
            raise ValueError(
                f"The target is the same in all {part} rows, so no model can be scored."
            )
    return encoding, data


def _cautions(table: _Table, encoding: Encoding, index: Parts) -> list[str]:
    notes, outside = [], np.zeros(len(index.test), bool)
    inputs: Any = zip(table.quantities[:-1], encoding.scales, table.values, strict=False)
    for quantity, scale, values in inputs:
        outside |= scale.excludes(values[index.test])
        if quantity.form == "turn" and not quantity.degrees and scale.high > 2 * np.pi:
            notes.append(
                f"The turn {quantity.name} reaches {scale.high:.4g} radians. "
                "If it is in degrees, say so: --degrees, or degrees=True."
            )
    if outside.mean() > 0.1:
        notes.append(f"{outside.mean():.0%} of the test rows lie outside the training range.")
    return notes
