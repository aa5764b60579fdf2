"""`geojax groups`: learn a finite group's product, and report what the neurons found."""

from pathlib import Path
from typing import Annotated

import typer

from geojax.cli.console import console, print_table, progress


def groups(
    group: Annotated[
        str | None,
        typer.Argument(
            help="Zn, Sn, An, Dn, Qn, F21, a product such as Z3xZ5, or a table's file.",
            show_default=False,
        ),
    ] = None,
    width: Annotated[int | None, typer.Option(min=1, help="Neurons.", show_default="512")] = None,
    steps: Annotated[
        int | None, typer.Option(min=0, help="Steps of Stage 1.", show_default="600")
    ] = None,
    seeds: Annotated[int | None, typer.Option(min=1, help="Networks.", show_default="4")] = None,
    seed: Annotated[int | None, typer.Option(min=0, help="First seed.", show_default="0")] = None,
    out: Annotated[
        Path | None, typer.Option(help="The run's folder.", show_default="runs/groups-GROUP")
    ] = None,
    optimizer: Annotated[str | None, typer.Option(help="SGD or Adam.", show_default="SGD")] = None,
    lr: Annotated[
        float | None, typer.Option(help="Stage 1's rate.", show_default="from width and order")
    ] = None,
    activation: Annotated[
        str | None, typer.Option(help="Quad, ReLU, Abs or GeLU.", show_default="Quad")
    ] = None,
    init: Annotated[
        str | None,
        typer.Option(
            help="iid, matched_scale, single_frequency or phase_aligned.", show_default="iid"
        ),
    ] = None,
    shared: Annotated[
        bool | None,
        typer.Option(
            "--shared/--unshared", help="One embedding or two.", show_default="if Abelian"
        ),
    ] = None,
    stage2_steps: Annotated[
        int | None, typer.Option(min=0, help="Steps that grow the scales.", show_default="0")
    ] = None,
    scales: Annotated[
        str | None,
        typer.Option(help="Stage 2's: per_neuron, tied or layers.", show_default="per_neuron"),
    ] = None,
    small_logit: Annotated[
        bool, typer.Option("--small-logit", help="Use a faster, APPROXIMATE loss in Stage 1.")
    ] = False,
    config: Annotated[
        Path | None,
        typer.Option(help="A YAML Config, to replace the defaults above. Options override it."),
    ] = None,
) -> None:
    """Train a two-layer network on a group's table, and report the irreps that it learns."""
    from geojax.groups import Config, families, study

    options = {
        "width": width,
        "stage1_num_epochs": steps,
        "num_seeds": seeds,
        "seed": seed,
        "stage1_optimizer": optimizer,
        "stage1_lr": lr,
        "act_type": activation,
        "init_type": init,
        "share_embed": shared,
        "stage2_num_epochs": stage2_steps,
        "stage2_enabled": None if stage2_steps is None else stage2_steps > 0,
        "stage2_scales": scales,
        "stage1_small_logit": small_logit or None,
        "group": group,
    }
    given = {name: value for name, value in options.items() if value is not None}
    if config is not None:
        settings = Config.from_yaml(config, **given)
        chosen = settings.make_group()
    elif group is not None:
        chosen = families.resolve(group)
        settings = study.converging_config(chosen, **given)
    else:
        raise ValueError("Name a group, as in `geojax groups F21`, or give --config.")
    out = out or Path("runs") / f"groups-{chosen.name}"
    with progress(f"Training on {chosen.name}") as update:
        findings = study.run_study(chosen, settings, out, update)
    print_table(*findings.summary_table())
    for note in findings.notes():
        console.print(note)
    console.print(f"Report: {out / 'report.md'}")
