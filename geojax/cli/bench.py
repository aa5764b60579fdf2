"""`geojax bench`."""

import time
from pathlib import Path
from typing import Annotated

import typer

from geojax.cli.console import comma_list, console, print_table, progress


def bench(
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A new folder; by default under runs/.")
    ] = None,
    only: Annotated[
        str | None,
        typer.Option(metavar="A,B", help="Of products, layers, trees, clouds, groups, ensembles."),
    ] = None,
    compare: Annotated[
        Path | None, typer.Option(metavar="JSON", help="An earlier run's results.json, or folder.")
    ] = None,
) -> None:
    """Measure the throughput of products, layers, trees, models and ensembles on this device."""
    import jax

    jax.config.update("jax_enable_compilation_cache", False)  # or compile times would mislead

    from geojax import runs
    from geojax.bench import report, suite

    earlier = None if compare is None else suite.Suite.load(compare)
    out = out or Path("runs") / time.strftime("bench-%Y%m%d-%H%M%S")
    if (out / suite.FILE_NAME).exists():
        raise ValueError(
            f"{out} holds an earlier benchmark. Choose another folder, and add --compare {out}."
        )
    with runs.RunFolder(out, "bench", {}) as folder:
        with progress("Measuring") as update:
            measured = suite.run_suite(comma_list(only), update)
        console.print(report.describe(measured))
        print_table(*report.table(measured, earlier))
        report.write(folder, measured, earlier)
    console.print(f"Report: {out / 'report.md'}")
