"""Training on vector laws beside the paper's PyTorch program.

    python benchmarks/laws.py models --upstream PATH   # seconds per seed, compilation aside
    python benchmarks/laws.py audit --upstream PATH    # the core audit, as whole processes
    python benchmarks/laws.py members                  # seconds per member, by ensemble size

PATH is a checkout of github.com/infinition/ga-vs-scalarization, which runs on the CPU.
"""

import argparse
import math
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jax

from geojax import laws
from geojax.bench import measure

TASK, SPLIT = "compose_rotation", "n1000_iid"
MODELS = "MLP,MLP-Aug,Scalarization,VN-Cross,E3NN,GeoBilinear,GeoEquivariant"


def our_seconds(model: str, seeds: int, repeats: int) -> tuple[float, float]:
    """Of the first run, and per seed of later ones. Making data and scoring are included."""
    study = laws.Study("timed", "", [TASK], [model], [SPLIT], seeds)
    timing = measure(laws.run_study, study, repeats=repeats)
    return timing.first, timing.median / seeds


def their_seconds(model: str, repeats: int, compiled: bool) -> float:
    """Per seed, of the training loop alone."""
    import torch
    from geonet_ext import EXT_TASKS, augment_so3_ext, build_model_ext, train_timed

    task = EXT_TASKS[TASK]
    rows = task.make(1000, 0, "iid")
    rows = augment_so3_ext(*rows, 8, 0) if model == "MLP-Aug" else rows
    network = build_model_ext(model, task)
    if compiled:
        torch.compiler.reset()
        network = torch.compile(network, dynamic=False)
    train_timed(network, *rows, *rows, epochs=5)
    runs = [train_timed(network, *rows, *rows, 200) for _ in range(repeats)]
    if any(math.isnan(run["mse"]) for run in runs):
        raise RuntimeError(f"Their {model} diverged, so its loop ended early.")
    return sorted(run["seconds"] for run in runs)[repeats // 2]


def models(options: argparse.Namespace) -> None:
    sys.path.insert(0, str(options.upstream))
    for model in options.models.split(","):
        first, ours = our_seconds(model, options.seeds or 10, options.repeats)
        line = f"{model:15} {ours:.3f} s a seed; first run {first:.1f} s"
        for compiled in [False, True][: 1 + options.compile] if options.upstream else []:
            theirs = their_seconds(model, options.repeats, compiled)
            line += (
                f"; {'compiled' if compiled else 'PyTorch'} {theirs:.2f} s, {theirs / ours:.1f}x"
            )
        print(line, flush=True)


def members(options: argparse.Namespace) -> None:
    study = laws.Study("timed", "", [TASK], ["GeoEquivariant"], [SPLIT], epochs=options.epochs)
    (cell,) = study.cells()
    for count in [options.seeds] if options.seeds else [16, 1024]:
        timing = measure(laws.train, cell, count, repeats=options.repeats)
        print(
            f"{count} members x {options.epochs} epochs: {timing.median:.2f} s, "
            f"{1e3 * timing.median / count:.2f} ms each; first run {timing.first:.1f} s"
        )


def audit(options: argparse.Namespace) -> None:
    def process(name: str, *words: object, folder: Path | None = None) -> None:
        start = time.perf_counter()
        command = [sys.executable, *map(str, words)]
        subprocess.run(command, cwd=folder, env=environment, check=True, stdout=subprocess.DEVNULL)
        peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
        print(f"{name}: {time.perf_counter() - start:.1f} s; largest so far {peak / 1e9:.2f} GB")

    with tempfile.TemporaryDirectory() as scratch:
        environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": f"{scratch}/cache"}
        seeds = "--seeds", options.seeds or 5
        for cache in ("empty", "warm"):
            process(f"{cache} cache", "-m", "geojax", "laws", *seeds, "--out", f"{scratch}/{cache}")
        if options.upstream:
            tasks = ",".join(map(str, laws.STUDIES["core"].tasks))
            words = "--tasks", tasks, "--epochs", 200, "--seeds", options.upstream_seeds
            words += "--out", f"{scratch}/theirs.json"
            process(
                f"PyTorch, {options.upstream_seeds} seeds",
                "run_audit.py",
                *words,
                folder=options.upstream,
            )


def main() -> None:
    kinds = {"models": models, "members": members, "audit": audit}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=kinds)
    parser.add_argument("--upstream", type=Path)
    parser.add_argument("--compile", action="store_true", help="for `models`: torch.compile too")
    parser.add_argument("--models", default=MODELS)
    parser.add_argument("--seeds", type=int)
    parser.add_argument("--upstream-seeds", type=int, default=5, help="for `audit`")
    parser.add_argument("--epochs", type=int, default=200, help="for `members`")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    jax.config.update("jax_num_cpu_devices", os.cpu_count())  # as the commands do
    kinds[options.what](options)


if __name__ == "__main__":
    main()
