"""Both stages on F21: with the directions frozen, growing the scale drives the loss down."""

import numpy as np
from notebook import Notebook

from geojax.groups import figures

RATE = 0.1


def main() -> None:
    notebook = Notebook(__file__, __doc__)
    trainer = notebook.trainer(
        group="F21",
        stage1_optimizer="SGD",
        stage1_lr=RATE,
        stage1_num_epochs=65000,
        stage2_enabled=True,
        stage2_lr=RATE,
        stage2_num_epochs=40000,
        snapshot_every=500,
    )
    first = trainer.train_stage1()
    directions, score = trainer.model, trainer.evaluate()
    second, final_loss = {}, {}
    for scales in ("tied", "per_neuron"):
        trainer.model, trainer.config.stage2_scales = directions, scales
        second[scales] = trainer.train_stage2()
        final_loss[scales] = trainer.evaluate().loss
    tied, own = (history.snapshots.scale_out for history in second.values())
    rows = [
        ["Stage 1: loss, accuracy", f"{score.loss:.3f}, {score.accuracy:.4g}", "1342.383, 1"],
        ["First loss of Stage 2", f"{second['tied'].losses[0]:.3f}", "1341.63"],
        ["Tied: loss, a", f"{final_loss['tied']:.2f}, {tied[-1]:.1f}", "40.94, 1484.2"],
        ["Per neuron: loss", f"{final_loss['per_neuron']:.2f}", "23.95"],
        ["Per neuron: a", f"{own[-1].mean():.0f} ± {own[-1].std():.0f}", "about 1400 ± 330"],
    ]
    pairs = trainer.group.order**2
    losses = {name: np.append(first.losses, h.losses) / pairs for name, h in second.items()}
    growth = {"Tied a": {"": tied}, "Ten of the a_m": {"": own[:, :10]}}
    drawn = {
        "loss": figures.curves(RATE * np.arange(len(losses["tied"])), {"Mean loss": losses}, "t"),
        "scales": figures.curves(RATE * second["tied"].snapshot_steps, growth, "t"),
    }
    notebook.finish(rows, drawn)


if __name__ == "__main__":
    main()
