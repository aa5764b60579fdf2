"""What the cosmology scripts share: their options, their data, and one trained row of a table."""

import argparse
import dataclasses
import os
import re
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np

from geojax import clouds, runs

ANGLES = (15, 45, 90, 160)
BOX = 1000.0  # Mpc/h
VELOCITY_SCALE = 344.0  # km/s
SAMPLE_SPLIT = (10, 2, 4)
# On the sample, a row is trained afresh for twice as many steps until its lead over predicting
# zero grows by under 5%. Its error would not do: that also stands still before learning begins.
SAMPLE_STEPS = (100, 200, 400, 800, 1600, 3200, 6400)
CONVERGED = 1.05
LINEAR_FIT_CLOUDS = 64  # ample for 11 weights
LINEAR_FIT_REACH = 130.0  # Mpc/h


def parse(description: str | None, name: str, steps: int | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the benchmark's folder, or halos_small.npy")
    parser.add_argument("--out", type=Path, default=Path("runs", name), help="resumed if it exists")
    parser.add_argument("--rows", type=int, nargs="+", help="only these rows, counted from 0")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--steps", type=int, help="a fixed budget, instead of the usual one")
    parser.add_argument("--haloes", type=int, help="of the sample: so many from each box's middle")
    parser.add_argument("--preset", help="for every model, in place of the published sizes")
    options = parser.parse_args()
    if options.haloes and options.data.is_dir():
        parser.error("--haloes is for the sample")
    options.steps = options.steps or (None if options.data.is_dir() else steps)
    jax.config.update("jax_num_cpu_devices", min(options.seeds, 2 * (os.cpu_count() or 1)))
    return options


def chosen(rows: dict[Any, Any], options: argparse.Namespace) -> list[tuple[Any, Any]]:
    items = list(rows.items())
    return [items[index] for index in options.rows or range(len(items))]


def read(options: argparse.Namespace, box: float | None = None) -> clouds.Splits:
    """The haloes; by default without their periodic box, which the published runs ignore."""
    layout = dataclasses.replace(clouds.default_layout(options.data), box=box)
    if options.haloes and box:
        raise ValueError("A part of a box is not periodic; leave out --haloes.")
    path = middles(options) if options.haloes else options.data
    return clouds.read_splits(path, layout, None if path.is_dir() else SAMPLE_SPLIT)


def middles(options: argparse.Namespace) -> Path:
    """A file of the haloes nearest each box's middle. A random subset would part neighbours."""
    haloes, path = np.load(options.data), options.out / f"middle-{options.haloes}.npy"
    nearest = np.linalg.norm(haloes[..., :3] - BOX / 2, axis=-1).argsort()[:, : options.haloes]
    options.out.mkdir(parents=True, exist_ok=True)
    np.save(path, np.take_along_axis(haloes, nearest[..., None], 1))
    return path


def recipe(options: argparse.Namespace, model: clouds.CloudModel, steps: int) -> clouds.Recipe:
    """The published recipe for the benchmark, and the default one for the sample."""
    if not options.data.is_dir():
        return clouds.Recipe(steps=steps, target_scale=VELOCITY_SCALE)
    return clouds.Recipe(
        steps=steps,
        batch_size=8,
        learning_rate=5e-4,
        warmup=0.0,
        clip=None,
        validate_every=500,
        target_scale=VELOCITY_SCALE,
    )


def scores(
    name: str,
    model: clouds.CloudModel,
    splits: clouds.Splits,
    options: argparse.Namespace,
    angles: bool = False,
) -> dict[str, np.ndarray]:
    """A row's scores, for each seed. The validation clouds alone decide how long it trains."""

    def after(steps: int) -> dict[str, np.ndarray]:
        return run(name, model, recipe(options, model, steps), splits, options, angles)

    if options.steps or options.data.is_dir():
        return after(options.steps or (5000 if isinstance(model, clouds.Erwin) else 3000))
    velocities = np.stack([cloud.targets.vectors for cloud in splits.validation])
    error_of_zero = np.mean(np.square(velocities / VELOCITY_SCALE))
    best = after(SAMPLE_STEPS[0])
    for steps in SAMPLE_STEPS[1:]:
        longer = after(steps)
        before, now = (error_of_zero - found["validation"].mean() for found in (best, longer))
        best = longer if now > before else best
        if before > 0 and now < CONVERGED * before:
            return best
    raise RuntimeError(f"{name} still improves after {SAMPLE_STEPS[-1]} steps; pass --steps")


def run(
    name: str,
    model: clouds.CloudModel,
    plan: clouds.Recipe,
    splits: clouds.Splits,
    options: argparse.Namespace,
    angles: bool,
) -> dict[str, np.ndarray]:
    """Train and test in a folder of its own, or read the scores that it already holds.

    A model with batch norm is validated and tested with the statistics of its training.
    """
    settings = {
        "model": repr(model),
        "recipe": dataclasses.asdict(plan),
        "seeds": options.seeds,
        "split": [len(part) for part in splits],
        "data": runs.fingerprint([part[0].positions for part in splits]),
    }
    path = options.out / re.sub(r"[^\w+]+", "-", f"{name.lower()} {plan.steps}")
    with runs.RunFolder(path, "experiment", settings) as folder:
        found = folder.read_json("scores.json")
        if found is None:
            print(f"Training {name} for {plan.steps} steps", flush=True)
            start = time.perf_counter()
            trained = clouds.train(
                model,
                splits.train,
                splits.validation,
                plan,
                seeds=options.seeds,
                checkpoint_dir=path / "checkpoints",
            )
            seconds = np.full(options.seeds, (time.perf_counter() - start) / options.seeds)
            found = clouds.evaluate(trained, splits.test, symmetry_clouds=4) | {"seconds": seconds}
            assert trained.run.validation is not None
            found["validation"] = np.fmin.reduce(trained.run.validation.values, axis=1)
            found["steps"] = np.full(options.seeds, plan.steps)
            if angles:
                found |= clouds.axis_rotation_errors(trained, splits.test, ANGLES)
            if trained.run.diverged.any():  # a mean over the others would flatter the row
                raise RuntimeError(f"{trained.run.diverged.sum()} seeds of {name} diverged")
            folder.write_json("scores.json", found)
    return {key: np.asarray(values) for key, values in found.items()}


def linear_fit(splits: clouds.Splits) -> clouds.ShellBaseline:
    few = splits.train[:LINEAR_FIT_CLOUDS]
    return clouds.ShellBaseline.fit(few, clouds.Units.fit(few, VELOCITY_SCALE), LINEAR_FIT_REACH)


def spread(values: np.ndarray) -> str:
    return f"{values.mean():.3f} ± {values.std():.3f}"


def show(options: argparse.Namespace, header: list[str], rows: list[list[Any]]) -> None:
    """Print the table and, if it is whole, save it as table.md."""
    text = runs.markdown_table(header, rows) + "\n"
    if not options.data.is_dir():
        text += "\nMeasured on the 16-cloud sample: these figures are not the benchmark's.\n"
    print(text)
    if not options.rows:
        (options.out / "table.md").write_text(text, encoding="utf-8")
