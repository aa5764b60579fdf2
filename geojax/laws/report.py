"""A study's results as a table and as a report."""

from collections.abc import Mapping

from geojax.laws.published import CITATION
from geojax.laws.results import Results, Summary
from geojax.runs import markdown_table, markdown_text

HEADER = ("task", "model", "split", "params", "NMSE", "published", "note")


def table(results: Results) -> list[tuple[str, ...]]:
    """A row of text per cell, under `HEADER`."""
    return [_row(cell) for cell in results.summary()]


def _row(cell: Summary) -> tuple[str, ...]:
    survived = cell.diverged < cell.seeds
    ours = f"{cell.mean:.3g} ± {cell.std:.2g}" if survived else "-"
    theirs, notes = "-", []
    if cell.diverged:
        notes.append(f"{cell.diverged} of {cell.seeds} diverged")
    if cell.published:
        theirs = f"{cell.published.mean:.3g} ± {cell.published.std:.2g}"
        if survived and not cell.agrees:
            notes.append(f"{cell.mean / cell.published.mean:.2g}x published")
    return cell.task, cell.model, cell.split, str(cell.params), ours, theirs, ", ".join(notes)


def verdict(results: Results) -> str:
    """What the table's numbers are, and how they compare with the paper's."""
    study, agreement = results.study, results.agreement()
    text = (
        f"NMSE is mean ± sd over {study.seeds} seed{'s' * (study.seeds > 1)}; a constant scores 1."
    )
    if not agreement.cells:
        return text
    if study.epochs is not None:
        return (
            f"{text}\nThe published values are for the paper's own epochs, not for {study.epochs}."
        )
    return (
        f"{text}\n{agreement.agreeing} of {agreement.cells} published cells are within a factor of "
        "2 or inside the published range; "
        f"the geometric mean of the ratios is {agreement.ratio:.2f}."
    )


def markdown(results: Results, figures: Mapping[str, str]) -> str:
    """The text of report.md. `figures` maps file names to captions."""
    study = results.study
    parts = [
        f"# Vector laws: {markdown_text(study.name)}",
        markdown_text(study.description),
        verdict(results),
        *(f"![{caption}]({name})" for name, caption in figures.items()),
        markdown_table(HEADER, table(results)),
    ]
    if errors := results.equivariance():
        parts += [
            "## Equivariance",
            "The median of `rms(f(Rx) - R f(x)) / rms(R f(x))` over the `n1000_iid` models.",
            markdown_table(("model", "error"), [(m, f"{e:.1e}") for m, e in errors.items()]),
        ]
    if results.agreement().cells:
        parts.append(f"Published values: {CITATION}.")
    return "\n\n".join(parts)
