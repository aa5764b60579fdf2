"""Projected descent on F21: neurons pick one irrep, align, and fall to rank one."""

import numpy as np
from notebook import Notebook, listed, neuron_figures

from geojax.groups import figures

RATE = 0.5


def main() -> None:
    notebook = Notebook(__file__, __doc__)
    trainer = notebook.trainer(
        group="F21",
        stage1_optimizer="SGD",
        stage1_lr=RATE,
        stage1_num_epochs=15000,
        snapshot_every=10,
    )
    history = trainer.train_stage1()
    end, score = trainer.spectrum(), trainer.evaluate()
    matrices = end.dimension > 1
    best_from = np.flatnonzero(history.accuracies != history.accuracies[-1]).max(initial=-1) + 1
    omega = [end.average(end.omega, end.chosen == index).mean for index in (1, 2)]
    rows = [
        [
            "Loss, first and last",
            listed([history.losses[0], score.loss], ".3f"),
            "1342.635, 1342.380",
        ],
        ["Accuracy", f"{score.accuracy:.4g} from step {best_from}", "1 from about step 13000"],
        ["Neurons on rho3, omega", listed(end.class_counts[[2, 1]], "d"), "444, 68"],
        ["Alignments", listed(end.average(end.alignment).mean, ".4f"), "0.9984, 0.9999, 0.9999"],
        [
            "Rank ratios",
            listed(end.average(end.rank_ratio, matrices).mean, ".4f"),
            "0.0111, 0.0111, 0.0504",
        ],
        [
            "Rank one",
            listed(end.average(end.rank_ratio < 0.1, matrices).mean, ".1%"),
            "98.9%, 98.9%, 95.9%",
        ],
        ["Omega on omega, rho3", listed(omega, ".5f"), "0.00735, 0.00423"],
    ]
    accuracy = np.append(history.accuracies, score.accuracy)[history.snapshot_steps]
    panels = {"Accuracy": {"": accuracy}} | figures.spectral_panels(history.spectrum())
    curves = figures.curves(RATE * history.snapshot_steps, panels, "t")
    notebook.finish(rows, {"curves": curves, **neuron_figures(trainer)})


if __name__ == "__main__":
    main()
