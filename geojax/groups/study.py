"""Train several seeds on one group and write a run folder: what `geojax groups` does."""

import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from geojax.ensemble import Progress
from geojax.groups.config import Config
from geojax.groups.group import Group
from geojax.groups.report import Findings
from geojax.groups.trainer import SphericalTrainer
from geojax.runs import RunFolder, fingerprint, is_writer, open_run

_GROWABLE = ("num_seeds", "stage1_num_epochs", "stage2_num_epochs")
_SNAPSHOTS = 30


def converging_config(group: Group, /, **settings: Any) -> Config:
    """Settings under which Stage 1 converges in a few hundred steps; `settings` replace them.

    Gradients carry 1/M, so the rate of SGD is a multiple of the width. The curvature at
    convergence grows as sqrt(N), which caps it on large groups.

    >>> from geojax.groups import frobenius21
    >>> converging_config(frobenius21(), width=1000).stage1_lr
    100.0
    """
    defaults = {
        "width": 512,
        "stage1_optimizer": "SGD",
        "stage1_num_epochs": 600,
        "stage2_enabled": False,
        "seed": 0,
        "num_seeds": 4,
    }
    config = Config.from_dict(defaults, **settings)
    if "stage1_lr" not in settings:
        sgd_rate = config.width * min(0.1, 1.5 / math.sqrt(group.order))
        config.stage1_lr = sgd_rate if config.stage1_optimizer == "SGD" else 0.01
    return config


def run_study(
    group: Group,
    config: Config,
    out: str | os.PathLike[str],
    progress: Callable[[int, int], None] | None = None,
) -> Findings:
    """Train, and write run.json, results.csv, report.md and its figures to `out`.

    A repeated call resumes; one with more seeds or steps extends the run. The report's snapshots
    are spaced to suit it, whatever `config` says. `progress` gets (steps done, steps in all).
    """
    out = Path(out)
    steps = (
        config.stage1_enabled * config.stage1_num_epochs,
        config.stage2_enabled * config.stage2_num_epochs,
    )
    interval = max((steps[0] + steps[1] * config.stage2_train_directions) // _SNAPSHOTS, 1)
    if not (steps[0] or config.stage2_train_directions):
        interval = max(steps[1] // _SNAPSHOTS, 1)
    if (out / "run.json").exists():
        interval = open_run(out, "groups")["settings"]["snapshot_every"]
    config = Config.from_dict(
        config.to_dict(),
        num_seeds=config.num_seeds or 1,
        snapshot_every=interval,
        track_phases=False,
        track_scales=False,
    )
    finished = 0

    def report(update: Progress) -> None:
        if progress is not None:
            progress(finished + update.done, len(trainer.seeds) * sum(steps))

    trainer = SphericalTrainer(config, group, checkpoint_dir=out / "checkpoints", callback=report)
    # The table says which group this is, and a run may move to another device.
    ignored = ("task_name", "basis_name", "p", "n", "group", "device")
    settings = {name: value for name, value in config.to_dict().items() if name not in ignored}
    settings |= {"table": fingerprint(group.table), "share_embed": trainer.model.shared}
    with RunFolder(out, "groups", settings, _GROWABLE) as folder:
        trainer.train_stage1()
        finished = len(trainer.seeds) * steps[0]
        trainer.train_stage2()
        findings = Findings(trainer)
        findings.write(folder)
        if is_writer():
            trainer.save_checkpoint(out / "trainer.npz")
    return findings
