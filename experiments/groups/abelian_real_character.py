"""Z2 x Z3 x Z5 with 50000 neurons: the real character has a larger Omega than the 14 pairs."""

import numpy as np
from notebook import Notebook, neuron_figures, span

from geojax.groups import figures

# The paper's repository gives both schedules for this figure.
SCHEDULES = {"Adam": (1e-3, 1000), "SGD": (1000.0, 4000)}


def main() -> None:
    notebook = Notebook(__file__, __doc__)
    rows, drawn = [], {}
    for name, (rate, steps) in SCHEDULES.items():
        trainer = notebook.trainer(
            group="Z2xZ3xZ5",
            width=50000,
            stage1_optimizer=name,
            stage1_lr=rate,
            stage1_num_epochs=steps,
        )
        trainer.train_stage1()
        end, classes = trainer.spectrum(), trainer.group.classes
        shares = end.class_counts / trainer.config.width
        omega = np.array(
            [end.average(end.omega, end.chosen == i).mean for i in range(len(classes))]
        )
        pairs, real = np.array([len(members) == 2 for members in classes]), classes.index((15,))
        rows += [
            [f"{name}: share of each of the 14 pairs", span(shares[pairs], ".1%"), "6.4% to 6.8%"],
            [f"{name}: their Omega", span(omega[pairs], ".4f"), "0.0043"],
            [
                f"{name}: share and Omega of (1, 0, 0)",
                f"{shares[real]:.1%}, {omega[real]:.4f}",
                "7.1%, 0.0061",
            ],
        ]
        shown = neuron_figures(trainer) | {"classes": figures.class_histogram(end)}
        drawn |= {f"{name.lower()}_{key}": figure for key, figure in shown.items()}
    notebook.finish(rows, drawn)


if __name__ == "__main__":
    main()
