"""Unconstrained Adam on F21: neurons still pick irreps and align, but few reach rank one."""

import numpy as np
from notebook import Notebook, listed, neuron_figures

from geojax.groups import figures


def main() -> None:
    notebook = Notebook(__file__, __doc__)
    trainer = notebook.trainer(
        group="F21",
        init_scale=1.0,
        stage2_enabled=True,
        stage2_train_directions=True,
        stage2_optimizer="Adam",
        stage2_lr=1e-3,
        stage2_num_epochs=5000,
        snapshot_every=50,
    )
    history = trainer.train_stage2()
    steps, over_time, end = history.snapshot_steps, history.spectrum(), trainer.spectrum()
    matrices = end.dimension > 1
    early = [
        over_time.average(x).mean[np.abs(steps - 600).argmin()].mean()
        for x in (over_time.alignment, over_time.concentration)
    ]
    norms = over_time.norms.mean(axis=1)
    rank_one = listed(end.average(end.rank_ratio < 0.1, matrices).mean, ".0%")
    rows = [
        ["Accuracy at step 500", f"{history.accuracies[:501][-1]:.4g}", "1"],
        ["Final loss", f"{trainer.evaluate().loss:.3f}", "0.607"],
        ["Mean norms", listed(norms[-1], ".2f"), "10.78, 10.75, 11.07"],
        ["Alignment, concentration at step 600", listed(early, ".2f"), "0.94, 0.94"],
        ["Rank ratio", f"{end.summary()['rank_ratio']:.2f}", "0.24"],
        ["Rank one", f"{rank_one} of {matrices.sum()}", "15% to 17% of 455"],
    ]
    panels = {"Mean norm": dict(zip(figures.VECTORS, norms.T, strict=True))}
    curves = figures.curves(1e-3 * steps, panels | figures.spectral_panels(over_time), "t")
    notebook.finish(rows, {"curves": curves, **neuron_figures(trainer)})


if __name__ == "__main__":
    main()
