"""Erwin beside the authors' PyTorch program, and its growth with the cloud.

    python benchmarks/erwin.py --upstream PATH    # a checkout of github.com/maxxxzdn/erwin
    python benchmarks/erwin.py --upstream PATH --batch 16 --compile
    python benchmarks/erwin.py --points 5000 50000 500000

Each side is given its tree and graph, and computes the MSE of a vector per point and its gradient.
"""

import argparse
import functools
import os
import sys
import time
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # leave PyTorch room on a GPU

import jax
import numpy as np

from geojax.bench import measure
from geojax.clouds import Erwin


def geojax_step(model: Erwin, positions: np.ndarray) -> tuple[Callable[[], Any], int]:
    """The compiled forward and backward pass, and the bytes that it needs."""

    def loss(variables: Any, positions: jax.Array, tree: Any, neighbours: Any) -> jax.Array:
        out = model.apply(variables, positions, tree=tree, neighbours=neighbours)
        return ((out.vectors[:, :, 0] - positions) ** 2).mean()

    shapes = jax.eval_shape(lambda: model.init(jax.random.key(0), positions[:1, :8]))
    rng = np.random.default_rng(0)
    variables = jax.tree.map(lambda x: rng.normal(0, 0.1, x.shape).astype(x.dtype), shapes)
    inputs = jax.device_put((variables, positions, *model.prepare(positions)))
    step: Any = jax.jit(jax.value_and_grad(loss)).lower(*inputs).compile()
    memory = step.memory_analysis()
    return lambda: step(*inputs), memory.temp_size_in_bytes + memory.argument_size_in_bytes


def upstream_step(
    checkout: Path, model: Erwin, positions: np.ndarray, compiled: bool
) -> Callable[[], Any]:
    """The same pass through the authors' model, at the same widths and depths."""
    import torch

    # It imports torch_cluster only to build a graph, which is given here.
    sys.modules.setdefault("torch_cluster", types.ModuleType("torch_cluster"))
    sys.path[:0] = [str(checkout), str(checkout / "experiments/wrappers")]
    from balltree import build_balltree_with_rotations
    from cosmology import CosmologyModel
    from models.erwin import ErwinTransformer

    device = "cuda" if jax.default_backend() == "gpu" else "cpu"
    backbone = ErwinTransformer(
        c_in=model.widths[0],
        c_hidden=list(model.widths),
        ball_sizes=list(model.ball_sizes),
        enc_num_heads=list(model.encoder_heads),
        enc_depths=list(model.encoder_depths),
        dec_num_heads=list(model.decoder_heads),
        dec_depths=list(model.decoder_depths),
        strides=list(model.strides),
        rotate=model.angle,
        mp_steps=model.message_steps,
    )
    network: Any = CosmologyModel(backbone).to(device)
    network = torch.compile(network) if compiled else network
    batch, n, _ = positions.shape
    points = torch.tensor(positions.reshape(-1, 3))
    clouds = torch.arange(batch).repeat_interleave(n)
    index, mask, rotated = build_balltree_with_rotations(
        points, clouds, list(model.strides), list(model.ball_sizes), model.angle
    )
    graph: Any = model.prepare(positions)[1]
    senders = torch.tensor(graph.index + n * np.arange(batch)[:, None, None]).ravel()
    edges = torch.stack([senders, torch.arange(batch * n).repeat_interleave(model.num_neighbours)])
    given = {"batch_idx": clouds, "edge_index": edges, "tree_idx": index, "tree_mask": mask}
    given, points, rotated = jax.tree.map(lambda x: x.to(device), (given, points, list(rotated)))

    def step() -> float:
        network.zero_grad()
        loss = ((network(points, tree_idx_rot=list(rotated), **given) - points) ** 2).mean()
        loss.backward()
        return loss.item()  # waits for the device

    return step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--upstream", type=Path, help="a checkout of the authors' repository")
    parser.add_argument("--compile", action="store_true", help="time torch.compile too")
    parser.add_argument("--preset", default="smallish")
    parser.add_argument("--points", type=int, nargs="+", default=[5000])
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    model = Erwin.preset(options.preset)
    run = functools.partial(measure, budget=1.0, repeats=options.repeats)
    print(f"Erwin {options.preset}, forward with backward, {jax.devices()[0].device_kind}")
    for n in options.points:
        positions = np.random.default_rng(0).uniform(-1.7, 1.7, (options.batch, n, 3))
        positions = positions.astype(np.float32)
        start = time.perf_counter()
        step, memory = geojax_step(model, positions)
        setup, ours = time.perf_counter() - start, run(step)
        print(
            f"{options.batch} x {n} points: {1e3 * ours.median:.1f} ms (spread "
            f"{1e3 * ours.spread:.1f}), {memory / 1e6:.0f} MB, after {setup:.0f} s of setting up"
        )
        for compiled in [False, True][: 1 + options.compile] if options.upstream else []:
            theirs = run(upstream_step(options.upstream, model, positions, compiled))
            print(
                f"  PyTorch, {'compiled' if compiled else 'eager'}: {1e3 * theirs.median:.1f} ms "
                f"(spread {1e3 * theirs.spread:.1f}), {theirs.median / ours.median:.2f} times ours"
            )


if __name__ == "__main__":
    main()
