"""What a fit and a prediction leave in files for people to read."""

import csv
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from geojax import runs
from geojax.laws.models import MODELS
from geojax.laws.table.fitted import Fitted, Prediction, apply_members
from geojax.laws.tasks import Rows

if TYPE_CHECKING:
    from matplotlib.figure import Figure

RANKING_HEADER = ("Model", "Equivariant", "Parameters", "Validation NMSE", "Test NMSE", "Diverged")
_MOST_PLOTTED_ROWS = 300
_CHUNK_ROWS = 1 << 16


def ranking_rows(fitted: Fitted) -> list[list[str]]:
    """The cells under `RANKING_HEADER`."""
    return [
        [
            score.model,
            "yes" if MODELS[score.model].equivariant else "no",
            str(score.params),
            f"{score.validation:.3g}",
            f"{score.test:.3g}",
            f"{sum(member['diverged'] for member in score.members)} of {len(score.members)}",
        ]
        for score in fitted.ranking
    ]


def verdict(fitted: Fitted) -> str:
    """The outcome in a sentence or two."""
    best, (train, validation, test) = fitted.best, fitted.rows
    text = (
        f"Trained on {train:,} rows, {best.model} is best on {validation:,} others, "
        f"and scores NMSE {best.test:.3g} on the {test:,} test rows."
    )
    if not best.test < 1:
        text += " That is no better than a constant: check the kinds, or look for a missing input."
    return text


def target_names(fitted: Fitted) -> list[str]:
    """A name for each component of the target."""
    target = fitted.encoding.quantities[-1]
    if fitted.layout is not None:
        return fitted.layout.target
    return [target.name] if target.width == 1 else [f"{target.name}_{axis}" for axis in "xyz"]


def write_report(
    folder: runs.RunFolder, fitted: Fitted, settings: Mapping[str, Any], test: Rows
) -> None:
    """Write results.csv, report.md and its figure."""
    folder.write_results(member for score in fitted.ranking for member in score.members)
    folder.save_figure("test_rows.png", _test_figure(fitted, test))
    roles = ["input"] * (len(fitted.encoding.scales) - 1) + ["target"]
    quantities = [
        [role, q.name, q.form, f"{s.offset:.4g}", f"{s.unit:.4g}", f"{s.low:.4g} to {s.high:.4g}"]
        for role, q, s in zip(
            roles, fitted.encoding.quantities, fitted.encoding.scales, strict=True
        )
    ]
    held_out = "the last rows" if settings["split"] == "last" else "drawn at random"
    sections = [
        "# A fitted law",
        runs.markdown_text(verdict(fitted)),
        runs.markdown_table(RANKING_HEADER, ranking_rows(fitted)),
        f"A score is that of the mean prediction of {settings['seeds']} seeds, each trained for "
        f"{settings['steps']} steps; results.csv has each seed's own. An NMSE of 1 is that of a "
        f"constant. The validation and test rows are {held_out}, and the test rows chose nothing.",
        "![The best model on the test rows](test_rows.png)",
        "## Quantities",
        runs.markdown_table(
            ("Role", "Name", "Kind", "Offset", "Unit", "Training magnitudes"), quantities
        ),
        "The magnitudes of turns and quaternions are angles in radians.",
    ]
    if fitted.notes:
        sections += ["## Notes", "\n".join(f"- {runs.markdown_text(n)}" for n in fitted.notes)]
    folder.write_report("\n\n".join(sections))


def _test_figure(fitted: Fitted, test: Rows) -> "Figure":
    from matplotlib.figure import Figure

    scale, names = fitted.encoding.scales[-1], target_names(fitted)
    x, y = (part[:_MOST_PLOTTED_ROWS] for part in test)
    members = apply_members(fitted.model, fitted.variables, x).astype(float) * scale.unit
    mean, spread = members.mean(axis=0) + scale.offset, members.std(axis=0)
    rows = np.arange(1, len(x) + 1)
    figure = Figure(figsize=(8, 1 + 1.7 * len(names)), layout="constrained")
    panels = figure.subplots(len(names), sharex=True, squeeze=False)[:, 0]
    for i, (panel, name) in enumerate(zip(panels, names, strict=True)):
        measured = y[:, i].astype(float) * scale.unit + scale.offset
        panel.plot(rows, measured, ".", color="0.2", markersize=3, label="measured")
        panel.plot(rows, mean[:, i], linewidth=1, label=fitted.best.model)
        band = mean[:, i] - spread[:, i], mean[:, i] + spread[:, i]
        panel.fill_between(rows, *band, alpha=0.3, label="spread of the seeds")
        panel.set_ylabel(name, parse_math=False)
    panels[-1].set_xlabel("test row")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    return figure


def write_predictions(path: str | Path, fitted: Fitted, prediction: Prediction) -> None:
    """Write a CSV file with a line per row: the means, the spreads, and `outside` as 0 or 1."""
    names, rows = target_names(fitted), len(prediction.outside)
    header = [*(f"{name}_{what}" for what in ("mean", "spread") for name in names), "outside"]
    cells = np.column_stack([prediction.mean, prediction.spread, prediction.outside])
    # float32 has 9 digits, and a scalar with a large offset needs the offset's as well.
    digits = 15 if fitted.encoding.scales[-1].offset else 9
    line = ",".join([f"%.{digits}g"] * len(names) + ["%.9g"] * len(names) + ["%d\n"])
    with runs.atomic_path(path) as partial, partial.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n").writerow(map(runs.spreadsheet_text, header))
        for start in range(0, rows, _CHUNK_ROWS):
            chunk = cells[start : start + _CHUNK_ROWS]
            file.write(line * len(chunk) % tuple(chunk.ravel().tolist()))
