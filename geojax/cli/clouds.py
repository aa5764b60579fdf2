"""`geojax clouds`: train point-cloud models, and predict with them."""

from pathlib import Path
from typing import Annotated, Any

import typer

from geojax.cli.console import console, print_table, progress

app = typer.Typer(no_args_is_help=True, help="Train point-cloud models, and predict with them.")


def _option(text: str, panel: str, *names: str, **settings: Any) -> Any:
    return typer.Option(*names, help=text, rich_help_panel=panel, show_default=False, **settings)


Positions = Annotated[
    str | None, _option("The 2 or 3 columns of the positions.", "Data", metavar="COLS")
]
Scalars = Annotated[
    list[str] | None, _option("Scalar features; may repeat.", "Data", "--scalar", metavar="COLS")
]
Vectors = Annotated[
    list[str] | None, _option("A vector feature; may repeat.", "Data", "--vector", metavar="COLS")
]
Box = Annotated[
    str | None, _option("The periodic box: L, or Lx,Ly,Lz, or none.", "Data", metavar="L")
]


@app.command()
def train(
    out: Annotated[Path, typer.Option(help="The run folder. Repeat the command to resume it.")],
    file: Annotated[
        Path | None,
        typer.Argument(
            help="A .npy or .npz file, or the cosmology benchmark's TFRecord folder. "
            "Without one, a built-in particle simulation is used."
        ),
    ] = None,
    positions: Positions = None,
    scalars: Scalars = None,
    vectors: Vectors = None,
    targets: Annotated[
        list[str] | None,
        _option(
            "A vector's columns, or one scalar; may repeat.", "Data", "--target", metavar="COLS"
        ),
    ] = None,
    box: Box = None,
    split: Annotated[
        str | None,
        _option("Training, validation and test clouds, in file order.", "Data", metavar="A,B,C"),
    ] = None,
    target_scale: Annotated[
        float | None, _option("Divide the targets by this, not by their spread.", "Data")
    ] = None,
    model: Annotated[
        str, typer.Option(help="gatr-erwin (E(3)-equivariant) or erwin.")
    ] = "gatr-erwin",
    preset: Annotated[
        str, typer.Option(help="smallest, smaller, smallish, small, medium or large.")
    ] = "smallest",
    neighbours: Annotated[int, typer.Option(min=1, max=1024, help="Edges into each point.")] = 32,
    seeds: Annotated[int, typer.Option(min=1, max=1024, help="Members of the ensemble.")] = 1,
    steps: Annotated[int | None, _option("Updates; 300 by default.", "Training")] = None,
    batch_size: Annotated[
        int | None, _option("Clouds in a step; by default about 256 points.", "Training")
    ] = None,
    learning_rate: Annotated[
        float | None, _option("The peak; 0.01 by default.", "Training", "--learning-rate", "--lr")
    ] = None,
    validate_every: Annotated[
        int | None, _option("Steps between validations; by default a tenth of all.", "Training")
    ] = None,
) -> None:
    """Train a seed ensemble on point clouds, test it, and write a report.

    COLS are numbers in a .npy file (3,4,5), and names otherwise (velocity, or v_x,v_y,v_z).
    By default the positions are 0,1,2 and the target 3,4,5; in a .npz file, the arrays
    "positions" and "targets"; in TFRecords, the benchmark's.
    """
    from geojax.clouds import Recipe, workflow
    from geojax.clouds.report import SUMMARY_HEADER

    recipe = Recipe(
        **_given(
            steps=steps,
            batch_size=batch_size,
            learning_rate=learning_rate,
            validate_every=validate_every,
            target_scale=target_scale,
        )
    )
    summary = workflow.train_file(
        file,
        out,
        workflow.build_model(model, preset, num_neighbours=neighbours),
        workflow.layout_for(file, **_layout(positions, scalars, vectors, box, targets)),
        recipe,
        sizes=None if split is None else _numbers("--split", split, int),
        seeds=seeds,
        stage=progress,
    )
    print_table(SUMMARY_HEADER, summary, title="Test error, in standardised targets")
    console.print(f"Report: {out / 'report.md'}")


@app.command()
def predict(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The folder of a finished run.")],
    file: Annotated[Path, typer.Argument(help="The clouds; they need no targets.")],
    out: Annotated[Path, typer.Option(help="The .npy file to write.")],
    positions: Positions = None,
    scalars: Scalars = None,
    vectors: Vectors = None,
    box: Box = None,
) -> None:
    """Save the seeds' mean prediction, in the units of the training targets.

    The columns and the box are those of training, unless they are given again.
    """
    from geojax.clouds import workflow

    changes = _layout(positions, scalars, vectors, box)
    shape, columns = workflow.predict_file(folder, file, out, stage=progress, **changes)
    console.print(f"Wrote {out}: shape {shape}, for the target columns {', '.join(columns)}")


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _layout(
    positions: str | None,
    scalars: list[str] | None,
    vectors: list[str] | None,
    box: str | None,
    targets: list[str] | None = None,
) -> dict[str, Any]:
    layout = _given(positions=positions, scalars=scalars, vectors=vectors, targets=targets)
    if box is not None:
        layout["box"] = None if box.lower() == "none" else _numbers("--box", box, float)
    return layout


def _numbers(option: str, text: str, kind: type) -> tuple[Any, ...]:
    try:
        return tuple(kind(part) for part in text.split(","))
    except ValueError:
        numbers = "whole numbers" if kind is int else "numbers"
        raise ValueError(f"{option} takes {numbers} separated by commas, got {text!r}") from None
