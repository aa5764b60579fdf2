"""The tables, figures and text that describe a trained ensemble."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from geojax.groups import figures
from geojax.groups.analysis import Spectrum, best_omega
from geojax.groups.history import History
from geojax.groups.stage import small_logit_error
from geojax.groups.trainer import SphericalTrainer
from geojax.runs import RunFolder, markdown_table, markdown_text

_MEASURES = {
    "accuracy": "Accuracy",
    "loss": "Loss",
    "excess_loss": "Loss - N^2 ln N",
    "concentrated": "Share of neurons with over 0.99 of their energy in one class",
    "alignment": "Mean signed alignment",
    "aligned": "Share aligned (residual under 0.1)",
    "rank_ratio": "Mean rank-one ratio, where d > 1",
    "rank_one": "Share of rank one (ratios under 0.1), where d > 1",
    "phase_error": "Mean phase error, where d = 1",
    "phase_aligned": "Share with aligned phases (error under 0.3), where d = 1",
}
_MAX_TIMES = 40

Table = tuple[list[str], list[list[Any]]]


class Findings:
    """The results of a trainer with `num_seeds` set. Seeds that diverged are left out of means."""

    def __init__(self, trainer: SphericalTrainer) -> None:
        self.trainer, self.group, self.config = trainer, trainer.group, trainer.config
        self.diverged = trainer.stage1_history.diverged | trainer.stage2_history.diverged
        if self.diverged.all():
            raise ValueError("Every seed diverged. Lower the learning rate, in another folder.")
        self.spectrum = Spectrum(self.group, trainer.model[~self.diverged])
        score = trainer.evaluate(trainer.model[~self.diverged])
        self.measures = score._asdict() | self.spectrum.summary()

    def rows(self) -> list[dict[str, Any]]:
        """A row for each seed. A measure that does not apply is None."""
        values = (np.stack([self.measures[name] for name in _MEASURES], axis=1)).tolist()
        return [
            {"group": self.group.name, "seed": seed, "diverged": diverged}
            | {
                name: None if np.isnan(value) else value
                for name, value in zip(_MEASURES, [] if diverged else values.pop(0), strict=False)
            }
            for seed, diverged in zip(self.trainer.seeds, self.diverged.tolist(), strict=True)
        ]

    def summary_table(self) -> Table:
        """Each measure over the seeds."""
        rows = []
        for name, label in _MEASURES.items():
            values = self.measures[name][~np.isnan(self.measures[name])]
            if len(values):
                statistics = (values.mean(), values.min(), values.max())
                rows.append([label, *(f"{x:.4f}" for x in statistics)])
        return ["Over seeds", "Mean", "Least", "Most"], rows

    def class_table(self) -> Table:
        """Which irreps the neurons chose, and what became of them there."""
        spectrum, group = self.spectrum, self.group
        shares = 100 * spectrum.class_counts / self.config.width
        rows = []
        for index, (members, best) in enumerate(zip(group.classes, best_omega(group), strict=True)):
            d, here = group.dimensions[members[0]], spectrum.chosen == index
            row = [index, " and ".join(map(str, members)), d, group.kinds[members[0]]]
            row.append(f"{shares[:, index].mean():.1f} ± {shares[:, index].std():.1f}")
            for values, applies in (
                (spectrum.signed_alignment, index > 0),
                (spectrum.rank_ratio, d > 1),
                (spectrum.omega / (best or 1), index > 0),
            ):
                row.append(f"{values[here].mean():.4f}" if applies and here.any() else "")
            rows.append(row)
        header = ["Class", "Irreps", "d", "Type", "Neurons (%)", "Alignment", "Rank ratio"]
        return [*header, "Omega / theory"], rows

    def notes(self) -> list[str]:
        """Whether the run converged, and whatever a reader could mistake."""
        accuracy, concentrated = (self.measures[k].min() for k in ("accuracy", "concentrated"))
        notes = [
            f"In every seed, accuracy is at least {accuracy:.4f} and at least "
            f"{concentrated:.1%} of the neurons have settled in one class."
        ]
        if concentrated < 0.95:
            notes.append("The neurons have not converged to single classes; more steps may help.")
        elif accuracy < 0.99:
            notes.append("The neurons have converged, so a better accuracy needs more of them.")
        if self.diverged.any():
            notes.append(f"{self.diverged.sum()} seed(s) diverged, and are left out.")
        if "quaternionic" in self.group.kinds:
            notes.append(
                "On a quaternionic irrep the singular values of a real signal come in equal pairs, "
                "so the rank ratio there is 1 and no neuron can be of rank one."
            )
        if self.config.stage1_small_logit and self.trainer.stage1_checkpoint is not None:
            states = (self.trainer.initial_state, self.trainer.stage1_checkpoint)
            first, last = (small_logit_error(self.group, weights[0]) for weights in states)
            notes.append(
                "APPROXIMATE: Stage 1 used the small-logit loss. Against the exact step, the first "
                f"seed's gradient has a relative error of {first:.1e} at the start and {last:.1e} "
                "at the end. The losses and accuracies reported are exact."
            )
        return notes

    def write(self, folder: RunFolder) -> None:
        """Write results.csv, the figures and report.md."""
        folder.write_results(self.rows())
        config, group = self.config, self.group
        embedding = "a shared embedding" if self.trainer.model.shared else "two embeddings"
        parts = [
            f"# Group composition on {markdown_text(group.name)}",
            f"Order {group.order}. {config.width} {config.act_type} neurons with {embedding}, "
            f"{len(self.diverged)} seed(s). " + " ".join(self._schedule()),
            *self.notes(),
            markdown_table(*self.summary_table()),
            "## Which irreps the neurons chose",
            "A class is an irrep together with its complex conjugate; class 0 is the trivial one.",
            markdown_table(*self.class_table()),
        ]
        for name, (caption, figure) in self._figures().items():
            folder.save_figure(f"{name}.png", figure)
            parts += [f"## {caption}", f"![{caption}]({name}.png)"]
        folder.write_report("\n\n".join(parts))

    def _schedule(self) -> list[str]:
        settings = self.config.to_dict()
        return [
            f"Stage {n}: {settings[f'stage{n}_num_epochs']} steps of "
            f"{settings[f'stage{n}_optimizer']} at rate {settings[f'stage{n}_lr']:.4g}."
            for n in (1, 2)
            if settings[f"stage{n}_enabled"]
        ]

    def _figures(self) -> dict[str, tuple[str, Figure]]:
        member = int(self.diverged.argmin())
        of_seed = f"seed {self.trainer.seeds[member]}"
        before = Spectrum(self.group, self.trainer.initial_state[member])
        after = Spectrum(self.group, self.trainer.model[member])
        result = {"classes": ("Neurons and Omega by class", figures.class_histogram(self.spectrum))}
        for n, history in enumerate((self.trainer.stage1_history, self.trainer.stage2_history), 1):
            if history.losses.size:
                caption = f"Stage {n}: scores of all seeds, and the neurons of {of_seed}"
                result[f"stage{n}"] = caption, self._training_curves(history, member, n)
        result["bars"] = f"Fourier magnitudes, {of_seed}", figures.fourier_bars(before, after)
        result["heatmap"] = f"Fourier coefficients, {of_seed}", figures.coefficient_heatmap(after)
        if (after.dimension > 1).any():
            result["blocks"] = f"Rank-one alignment, {of_seed}", figures.block_products(after)
        if not np.isnan(self.measures["phase_error"]).all():
            result["phases"] = "Phases, where d = 1", figures.phase_alignment(self.spectrum)
        return result

    def _training_curves(self, history: History, member: int, stage: int) -> Figure:
        count = len(history.snapshot_steps)
        times = np.unique(np.linspace(0, count - 1, _MAX_TIMES).astype(int))
        steps, snapshots = history.snapshot_steps[times], history.snapshots[:, times]
        if stage == 1 and self.config.stage1_small_logit:
            _, excess, accuracy = map(np.asarray, self.trainer.evaluate(snapshots))
        else:
            _, *last = self.trainer.evaluate(snapshots[:, -1:])
            excess, accuracy = (
                np.hstack([values[:, steps[:-1]], end])
                for values, end in zip(
                    (history.excess_losses, history.accuracies), last, strict=True
                )
            )
        kept = ~self.diverged
        panels: dict[str, dict[str, figures.Curve]] = {
            "Accuracy": {"": accuracy[kept].T},
            r"Loss $-\ N^2 \ln N$": {"": excess[kept].T},
        }
        if stage == 1 or self.config.stage2_train_directions:
            panels |= figures.spectral_panels(Spectrum.over_time(self.group, snapshots[member]))
        else:
            scales = snapshots.scale_out[kept].reshape(kept.sum(), len(steps), -1)
            panels["Mean output scale"] = {"": scales.mean(axis=-1).T}
        return figures.curves(steps, panels)
