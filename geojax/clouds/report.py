"""What a training run leaves for its reader: results.csv, report.md and two figures."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from geojax.clouds import figures
from geojax.clouds.baseline import ShellBaseline
from geojax.clouds.data import Cloud, Fields, Splits
from geojax.clouds.evaluation import SYMMETRY_ERRORS, evaluate
from geojax.clouds.training import Trained
from geojax.runs import RunFolder, markdown_table, markdown_text

SUMMARY_HEADER = ("model", "MSE", "rotated MSE", "equivariance error")

_BASELINE_POINTS = 100_000
_PICTURED_POINTS = 4000
_PICTURED_CLOUDS = 64

_REPORT = """\
# {name} on {source}

{sizes} training, validation and test clouds of up to {points:,} points; {parameters:,} parameters;
{steps:,} steps; seeds: {seeds}. Each seed is tested with the weights that validated best.{diverged}

## Test error

{summary}

Errors are of standardised targets: vectors are divided by their scale in the table below, and
scalars by theirs once the training mean is taken off. "Rotated" turns each test cloud at random,
with its vectors and its box. The equivariance error is the largest of the four in the last table.
A spread is the standard deviation over seeds.

{columns}

![Predicted against true targets](predictions.png)

The picture shows the mean prediction of the seeds, in the data's units.

## Training

![Loss curves](losses.png)

## Seeds

{members}

The last four columns are the median over test clouds of ‖f(gp) - g f(p)‖ / ‖f(p)‖ for a random
motion g, with the tree and the graph rebuilt.
"""


def write_report(
    folder: RunFolder,
    trained: Trained,
    splits: Splits,
    *,
    name: str,
    source: str,
    target_columns: tuple[Sequence[str], Sequence[int]],
    progress: Callable[[int, int], None] | None = None,
) -> list[list[str]]:
    """Test the ensemble and write its report. Returns the rows under `SUMMARY_HEADER`."""
    run = trained.run
    run.mean(run.seeds)  # refuses, with advice, an ensemble whose members have all diverged
    errors = evaluate(trained, splits.test, progress=progress)
    rmse = run.mean(errors.pop("rmse"))
    members = _member_rows(name, trained, errors)
    survivors = {key: values[~run.diverged] for key, values in errors.items()}
    summary = [_summary_row(name, survivors), *_reference_rows(trained, splits)]
    scales = trained.units.targets
    scale = np.r_[np.repeat(scales.vector_scales, trained.encoding.dimension), scales.deviations]
    pictured = _pictured(splits.test, trained.model.per_cloud)
    means = [Fields(*run.mean(trained.predict(cloud))) for cloud in pictured]

    folder.write_results(members)
    folder.save_figure("losses.png", figures.loss_curves(run))
    folder.save_figure("predictions.png", figures.predicted_against_true(pictured, means))
    shown = [key for key in members[0] if key not in ("model", "params")]
    diverged = run.diverged.sum()
    folder.write_report(
        _REPORT.format(
            name=name,
            source=markdown_text(source),
            sizes="{:,}, {:,} and {:,}".format(*map(len, splits)),
            points=trained.encoding.slots,
            parameters=members[0]["params"],
            steps=run.losses.shape[1],
            seeds=len(run),
            diverged=f" {diverged} diverged, and are left out of the means." if diverged else "",
            summary=markdown_table(SUMMARY_HEADER, summary),
            columns=markdown_table(
                ("target column", "scale", "RMS error, in the data's units"),
                (
                    (column, f"{scale[place]:.4g}", f"{rmse[place]:.4g}")
                    for column, place in zip(*target_columns, strict=True)
                ),
            ),
            members=markdown_table(
                [key.replace("_", " ") for key in shown],
                ([_cell(row[key]) for key in shown] for row in members),
            ),
        )
    )
    return summary


def _member_rows(
    name: str, trained: Trained, errors: Mapping[str, np.ndarray]
) -> list[dict[str, Any]]:
    run = trained.run
    assert run.validation is not None
    scores = np.nan_to_num(run.validation.values, nan=np.inf)
    return [
        {
            "model": name,
            "seed": int(seed),
            "params": sum(leaf[i].size for leaf in jax.tree.leaves(run.params)),
            "diverged": bool(run.diverged[i]),
            "best_step": int(run.validation.steps[scores[i].argmin()]),
            "validation_mse": float(scores[i].min()),
            **{key: float(values[i]) for key, values in errors.items()},
        }
        for i, seed in enumerate(run.seeds)
    ]


def _reference_rows(trained: Trained, splits: Splits) -> list[list[str]]:
    """The scores of the linear fit, where it applies, and of a constant."""
    units, rows = trained.units, []
    if units.targets.channels[1] and not trained.model.per_cloud:
        count = 1 + _BASELINE_POINTS // trained.encoding.slots
        linear = ShellBaseline.fit(splits.train[:count], units)
        rows.append(_summary_row("linear fit", evaluate(linear, splits.test, symmetry_clouds=1)))
    standardised = (units.targets.standardise(c.take(c.scored).targets) for c in splits.test)
    constant = f"{np.mean([np.mean(t.columns() ** 2) for t in standardised]):.4g}"
    return [*rows, ["constant", constant, constant, "0"]]


def _summary_row(name: str, errors: Mapping[str, np.ndarray]) -> list[str]:
    def spread(values: np.ndarray) -> str:
        return f"{values.mean():.4g}" + (f" ± {values.std():.2g}" if len(values) > 1 else "")

    worst = max(errors[key].max() for key in SYMMETRY_ERRORS)
    return [name, spread(errors["mse"]), spread(errors["rotated_mse"]), f"{worst:.2g}"]


def _pictured(clouds: Sequence[Cloud], per_cloud: bool) -> list[Cloud]:
    count = _PICTURED_CLOUDS if per_cloud else 1 + _PICTURED_POINTS // len(clouds[0])
    return list(clouds[: min(count, _PICTURED_CLOUDS)])


def _cell(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)
