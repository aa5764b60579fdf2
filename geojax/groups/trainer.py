"""Train the two-layer network on a group, in the paper's two stages."""

import dataclasses
import logging
import math
import os
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from geojax import ensemble
from geojax.groups import archive
from geojax.groups.analysis import Spectrum, phase_report
from geojax.groups.config import Config
from geojax.groups.group import Group
from geojax.groups.history import History, Records
from geojax.groups.initializers import embedding_is_shared, initial_weights
from geojax.groups.limits import check_memory
from geojax.groups.loss import Score, choose_tiling
from geojax.groups.network import CompositionNetwork, Weights
from geojax.groups.stage import DIRECTIONS, MAX_STORED_LOGITS, SCALES, Stage, evaluate
from geojax.runs import fingerprint

_log = logging.getLogger("geojax.groups")

# act(s x) = s^p act(x), which lets Stage 2 fold s_in into the one scale a.
_HOMOGENEITY = {"Quad": 2, "ReLU": 1, "Abs": 1}


class SphericalTrainer:
    """Stage 1 trains unit directions by projected descent; Stage 2 then grows the scales.

    Each stage is one call of `ensemble.fit` on the whole table, and starts from the current
    weights. With `config.num_seeds`, all weights and records have a leading axis over seeds.

    Args:
        config: The settings.
        group: Any group; by default the one that `config` names.
        checkpoint_dir: A folder to save in while training, and to resume from.
        callback: Is called with an `ensemble.Progress` about twice a second.

    Attributes:
        model: The current `Weights`.
        initial_state, stage1_checkpoint: The weights before and after Stage 1.
        stage1_history, stage2_history: The `History` of each stage's latest run.

    Example:
        >>> trainer = SphericalTrainer(Config(group="S3"))
        >>> trainer.model.W_in.shape, trainer.model.W_out.shape
        ((128, 12), (6, 128))
    """

    def __init__(
        self,
        config: Config,
        group: Group | None = None,
        *,
        checkpoint_dir: str | os.PathLike[str] | None = None,
        callback: Callable[[ensemble.Progress], None] | None = None,
    ) -> None:
        self.config = config = dataclasses.replace(config)
        self.group = self.task = self.basis = group or config.make_group()
        self._checkpoint_dir, self._callback = checkpoint_dir, callback
        shared = embedding_is_shared(self.group, config.share_embed)
        self._check_memory(shared)
        options: dict[str, Any] = {
            "kind": config.init_type,
            "sphere": config.sphere,
            "scale": config.init_scale,
        }
        drawn = [
            initial_weights(self.group, config.width, seed, shared=shared, **options).to_params()
            for seed in self.seeds
        ]
        dtype = jax.dtypes.canonicalize_dtype(float)
        stacked = jax.tree.map(lambda *arrays: np.stack(arrays, dtype=dtype), *drawn)
        self.model = self.initial_state = Weights.from_params(stacked)[self._members]
        self.stage1_checkpoint: Weights | None = None
        self.stage1_history = self.stage2_history = self._empty_history()

    @property
    def seeds(self) -> range:
        """The seed of each network."""
        return range(self.config.seed, self.config.seed + (self.config.num_seeds or 1))

    @property
    def data(self) -> np.ndarray:
        """All pairs (g, h), in row-major order."""
        return np.indices(self.group.table.shape).reshape(2, -1).T

    @property
    def labels(self) -> np.ndarray:
        """The product of each pair."""
        return self.group.table.ravel()

    @property
    def network(self) -> CompositionNetwork:
        """The Linen module for the current weights; its parameters are `model.to_params()`."""
        config, weights = self.config, self.model
        return CompositionNetwork(
            self.group.order,
            config.width,
            config.act_type,
            weights.shared,
            config.sphere,
            per_neuron_scale=weights.per_neuron_scale,
        )

    def train(self) -> tuple[History, History]:
        """Run the stages that are enabled. The history of a disabled one is empty."""
        return self.train_stage1(), self.train_stage2()

    def train_stage1(self) -> History:
        """Projected descent on the directions."""
        config = dataclasses.replace(self.config)
        if config.stage1_enabled:
            trained = DIRECTIONS if config.stage1_freeze_scales else DIRECTIONS + SCALES
            stage = Stage(
                self.network, config.stage1_optimizer, trained, True, config.stage1_small_logit
            )
            self.stage1_history = self._run(1, stage, config.stage1_num_epochs, config.stage1_lr)
            self.stage1_checkpoint = self.model
        return self.stage1_history

    def train_stage2(self) -> History:
        """Plain descent on the scales or, with `stage2_train_directions`, on the directions.

        The paper's scale a starts at the value that Stage 1 ran with. It is kept in
        `model.scale_out`, and `model.scale_in` becomes 1 (except for GeLU, which keeps it).
        """
        config = dataclasses.replace(self.config)
        if not config.stage2_enabled:
            return self.stage2_history
        trained: tuple[str, ...] = DIRECTIONS if config.stage2_train_directions else ()
        if config.stage2_train_scales or not trained:
            trained += SCALES if config.stage2_scales == "layers" else ("scale_out",)
            self.model = _with_stage2_scales(self.model, config)
        stage = Stage(self.network, config.stage2_optimizer, trained)
        self.stage2_history = self._run(2, stage, config.stage2_num_epochs, config.stage2_lr)
        return self.stage2_history

    def evaluate(self, weights: Weights | None = None) -> Score:
        """The exact loss and accuracy of the current weights, or of others such as snapshots."""
        with jax.default_device(self._devices(local=True)[0]):
            return evaluate(self.group, weights or self.model, self.config.act_type)

    def spectrum(self) -> Spectrum:
        """The analysis of the current weights."""
        return Spectrum(self.group, self.model)

    def analyze_phase_alignment(self, verbose: bool = True) -> dict[str, Any]:
        """A record for each neuron (of all seeds, in turn), and counts of those that match."""
        report = phase_report(self.spectrum())
        if verbose:
            print(
                "Of {total_neurons} neurons, {freq_match_count} match in frequency and "
                "{phase_match_count} in phase too.".format(**report)
            )
        return report

    def save_checkpoint(self, path: str | os.PathLike[str], stage: str = "final") -> None:
        """Write the weights and histories to one file; `stage` is stored as a label."""
        weights = {name: getattr(self, name) for name in archive.WEIGHTS}
        histories = {name: getattr(self, name) for name in archive.HISTORIES}
        archive.save(Path(path), self.group, self.config, stage, weights, histories)

    def load_checkpoint(self, path: str | os.PathLike[str]) -> None:
        """Restore the weights and histories of a trainer with the same group and network."""
        for name, value in archive.load(Path(path), self.group, self.config).items():
            setattr(self, name, value)

    @property
    def _members(self) -> int | slice:
        """What to keep of the axis over seeds."""
        return 0 if self.config.num_seeds is None else slice(None)

    @property
    def _snapshot_interval(self) -> int:
        tracked = self.config.track_phases or self.config.track_scales
        return math.gcd(self.config.phase_save_every * tracked, self.config.snapshot_every)

    def _devices(self, local: bool = False) -> list[Any]:
        backend = None if self.config.device == "auto" else self.config.device
        try:
            return (jax.local_devices if local else jax.devices)(backend=backend)
        except RuntimeError as error:
            raise ValueError(f"device={backend!r} is not available: {error}") from error

    def _run(self, number: int, stage: Stage, steps: int, learning_rate: float) -> History:
        self._check_memory(self.model.shared)
        weights = self.model if self.model.batch_shape else self.model[None]
        # Stage 2 cannot resume from another end of Stage 1, so its folder is named for its start.
        name = "stage1" if number == 1 else f"stage2-{fingerprint(vars(weights[0]))}"
        folder = None if self._checkpoint_dir is None else Path(self._checkpoint_dir) / name
        with jax.default_device(self._devices(local=True)[0]):
            records = stage.run(
                self.group,
                weights,
                self.seeds,
                steps=steps,
                learning_rate=learning_rate,
                snapshot_every=self._snapshot_interval,
                callback=lambda progress: self._report(number, progress),
                checkpoint_dir=folder,
                devices=self._devices(),
            )
        if records.diverged.any():
            seeds = np.array(self.seeds)[records.diverged].tolist()
            message = f"Stage {number} diverged for the seeds {seeds}. Lower stage{number}_lr."
            warnings.warn(message, RuntimeWarning, stacklevel=3)
        self.model = records.snapshots[self._members, -1]
        return self._history(records)

    def _report(self, number: int, progress: ensemble.Progress) -> None:
        if self._callback is not None:
            self._callback(progress)
        if every := self.config.print_every:
            values = progress.metrics["values"].mean(axis=0)
            first = progress.step - len(values)
            for step in range(first + -first % every, progress.step, every):
                loss, accuracy = values[step - first, :2]
                _log.info(
                    "Stage %d, step %d: loss %.6g, accuracy %.4f", number, step, loss, accuracy
                )

    def _history(self, records: Records) -> History:
        fields = {
            name: value if name == "snapshot_steps" else value[self._members]
            for name, value in vars(records).items()
        }
        return History(**fields, group=self.group, config=dataclasses.replace(self.config))

    def _empty_history(self) -> History:
        count = len(self.seeds)
        weights = self.model if self.model.batch_shape else self.model[None]
        scores = [np.zeros((count, 0, *shape)) for shape in ((), (), (), (2,), (4,))]
        fields: list[Any] = [
            *scores,
            np.zeros(count, bool),
            np.zeros(0, int),
            weights[:, None][:, :0],
        ]
        return self._history(Records(*fields))

    def _check_memory(self, shared: bool) -> None:
        config, order, seeds = self.config, self.group.order, self.config.num_seeds or 1
        device = self._devices(local=True)[0]
        steps1 = config.stage1_enabled * config.stage1_num_epochs
        steps2 = config.stage2_enabled * config.stage2_num_epochs
        moving = steps1 + steps2 * config.stage2_train_directions
        snapshots = 4 + (moving // self._snapshot_interval if self._snapshot_interval else 0)
        weights = (2 if shared else 3) * order * config.width
        rows, columns, _ = choose_tiling(order, config.width, shared)
        # A step holds moments, gradients and updates beside the weights, and two tiles. The host
        # joins the records by copying them, and analyses the weights in complex float64.
        step = 12 * weights + 6 * rows * columns * (config.width + order)
        logits = min(order**3, MAX_STORED_LOGITS) * (steps2 > 0)
        records = 2 * (snapshots * weights + 9 * (steps1 + steps2) + logits) + 16 * weights
        itemsize = jax.dtypes.canonicalize_dtype(float).itemsize
        at_once = min(seeds, len(self._devices(local=True))) if device.platform == "cpu" else 1
        check_memory(
            itemsize * at_once * step,
            itemsize * seeds * records,
            device,
            f"Training {self.group.name} at width {config.width:,} with {seeds:,} seed(s)",
        )


def _with_stage2_scales(weights: Weights, config: Config) -> Weights:
    """The same function, with its scales in the form that Stage 2 trains."""
    scale_in, scale_out = weights.scale_in, weights.scale_out
    if config.stage2_scales != "layers" and config.act_type in _HOMOGENEITY:
        factor = scale_in ** _HOMOGENEITY[config.act_type]
        scale_out = scale_out * (factor[..., None] if weights.per_neuron_scale else factor)
        scale_in = np.ones_like(scale_in)
    if config.stage2_scales == "per_neuron" and not weights.per_neuron_scale:
        scale_out = np.repeat(np.asarray(scale_out)[..., None], config.width, axis=-1)
    return dataclasses.replace(weights, scale_in=scale_in, scale_out=scale_out)
