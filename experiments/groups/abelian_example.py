"""Z3 x Z5: one frequency per neuron, all equally likely, with uniform and aligned phases."""

import numpy as np
from notebook import Notebook, listed, neuron_figures, span

from geojax.groups import figures


def main() -> None:
    notebook = Notebook(__file__, __doc__)
    trainer = notebook.trainer(group="Z3xZ5", width=1024, stage1_lr=1e-3, stage1_num_epochs=1000)
    trainer.train_stage1()
    end, score = trainer.spectrum(), trainer.evaluate()
    shares = end.class_counts / trainer.config.width
    first, second, _ = end.phases.T
    # For uniform, independent phases each of these is about width^(-1/2).
    resultants = np.abs(np.exp(1j * np.stack([first, second, first - second])).mean(axis=1))
    rows = [
        ["Loss, accuracy", f"{score.loss:.3f}, {score.accuracy:.4g}", "608.969, 1"],
        ["Share of each of the 7 classes", span(shares[1:], ".1%"), "13.1% to 14.8%"],
        ["Share of the trivial class", f"{shares[0]:.1%}", "none"],
        [
            "Mean resultant length of both input phases and their difference",
            listed(resultants, ".3f"),
            "uniform and independent, by eye",
        ],
    ]
    drawn = {
        "xi": figures.coefficient_heatmap(end, vectors=[2]),
        "input_phases": figures.input_phases(end),
        "classes": figures.class_histogram(end),
    }
    notebook.finish(rows, neuron_figures(trainer) | drawn)


if __name__ == "__main__":
    main()
