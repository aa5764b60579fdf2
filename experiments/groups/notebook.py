"""What the six reproductions share: the notebooks' settings, and a page of results."""

import argparse
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from geojax.groups import Config, Spectrum, SphericalTrainer, figures
from geojax.runs import markdown_table


class Notebook:
    """One experiment's command line and output folder."""

    def __init__(self, script: str, description: str | None) -> None:
        parser = argparse.ArgumentParser(description=description)
        parser.add_argument("--out", type=Path, default=Path("runs") / Path(script).stem)
        parser.add_argument("--quick", action="store_true", help="a toy run, to try the script")
        self.options = parser.parse_args()

    def trainer(self, **settings: Any) -> SphericalTrainer:
        """The notebooks put both embeddings on one joint sphere, and use seed 42."""
        defaults = {"share_embed": False, "sphere": "joint", "stage2_enabled": False, "width": 512}
        config = Config.from_dict(defaults, track_phases=False, track_scales=False, **settings)
        if self.options.quick:
            config.width = min(config.width, 32)
            config.stage1_num_epochs = config.stage2_num_epochs = 20
        return SphericalTrainer(config)

    def finish(self, rows: Sequence[Sequence[str]], drawn: Mapping[str, Figure]) -> None:
        """Print and save rows of (quantity, our result, the notebook's), and the figures."""
        out = self.options.out
        out.mkdir(parents=True, exist_ok=True)
        table = markdown_table(["Quantity", "geojax", "Stored"], rows)
        for name, figure in drawn.items():
            figure.savefig(out / f"{name}.png")
        images = (f"![{name}]({name}.png)" for name in drawn)
        (out / "report.md").write_text("\n\n".join([table, *images]) + "\n", encoding="utf-8")
        print(table)


def listed(values: Any, spec: str) -> str:
    """Numbers in one format, with commas between."""
    return ", ".join(format(value, spec) for value in np.ravel(values).tolist())


def span(values: np.ndarray, spec: str) -> str:
    """The least and the greatest."""
    return f"{values.min():{spec}} to {values.max():{spec}}"


def neuron_figures(trainer: SphericalTrainer) -> dict[str, Figure]:
    """Magnitudes and coefficients, then phases or (if the group is not Abelian) block products."""
    before, after = Spectrum(trainer.group, trainer.initial_state), trainer.spectrum()
    drawn = {
        "bars": figures.fourier_bars(before, after),
        "heatmap": figures.coefficient_heatmap(after),
    }
    if trainer.group.is_abelian:
        return drawn | {"phases": figures.phase_alignment(after)}
    return drawn | {"blocks": figures.block_products(after)}
