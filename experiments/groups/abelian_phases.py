"""Z3 x Z5 from two special starts: phases align, and the largest frequency wins."""

import numpy as np
from notebook import Notebook

from geojax.groups import Spectrum, figures

RATE = 0.01
SETTINGS = {
    "group": "Z3xZ5",
    "share_embed": True,
    "width": 16,
    "stage1_optimizer": "SGD",
    "stage1_lr": RATE,
    "snapshot_every": 100,
}


def main() -> None:
    notebook = Notebook(__file__, __doc__)
    trainer = notebook.trainer(init_type="single_frequency", stage1_num_epochs=7000, **SETTINGS)
    history = trainer.train_stage1()
    errors, score = trainer.spectrum().phase_error, trainer.evaluate()
    rows = [
        ["Single frequency: aligned", f"{(errors < 0.3).sum()} of 16", "16 of 16"],
        ["Single frequency: worst error", f"{errors.max():.4f}", "0.0098"],
        [
            "Single frequency: loss, accuracy",
            f"{score.loss:.3f}, {score.accuracy:.3f}",
            "608.627, 0.671",
        ],
    ]
    factor = history.spectrum().phase_factor
    panels = {r"Re $\varphi$": {"": factor.real}, r"Im $\varphi$": {"": factor.imag}}
    drawn = {"phases": figures.curves(RATE * history.snapshot_steps, panels, "t")}

    trainer = notebook.trainer(init_type="phase_aligned", stage1_num_epochs=21000, **SETTINGS)
    history = trainer.train_stage1()
    start, end = Spectrum(trainer.group, trainer.initial_state), trainer.spectrum()
    score, winners = trainer.evaluate(), np.abs(end.blocks[:, 0, 0, 0])
    rows += [
        [
            "Phase aligned: loss, accuracy",
            f"{score.loss:.3f}, {score.accuracy:.3f}",
            "608.627, 0.729",
        ],
        [
            "Phase aligned: the largest class wins",
            f"{(start.frequency == end.frequency).sum()} of 16",
            "in the neuron shown",
        ],
        ["Phase aligned: its median magnitude", f"{np.median(winners):.4f}", "0.1826"],
    ]
    magnitudes = {
        "Fourier magnitudes of neuron 0": {"": np.abs(history.spectrum().coefficients[:, 0, 0])}
    }
    drawn["competition"] = figures.curves(RATE * history.snapshot_steps, magnitudes, "t")
    notebook.finish(rows, drawn)


if __name__ == "__main__":
    main()
