"""GATrErwin beside its authors' PyTorch program, and a GATr block beside ezgatr's.

    python benchmarks/gatr.py model
    python benchmarks/gatr.py model --upstream PATH   # theirs: github.com/Benjaminbva/DL2_erwin
    python benchmarks/gatr.py model --points 500000 --forward
    python benchmarks/gatr.py block

A process times one model, so that its peak memory is that model's. Trees and graphs are given.
"""

import argparse
import functools
import resource
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest.mock import MagicMock

import jax
import numpy as np

from geojax.bench import measure
from geojax.clouds import GATrErwin
from geojax.nn import GATrBlock, Tokens

Step = Callable[[], Any]


def jax_step(
    init: Callable[..., Any], loss: Callable[..., Any], inputs: Any, forward: bool
) -> Step:
    """`loss(variables, *inputs)`, or its gradient too, at random weights."""
    rng = np.random.default_rng(0)
    shapes = jax.eval_shape(init, jax.random.key(0), *inputs)
    variables = jax.tree.map(lambda x: rng.normal(0, 0.1, x.shape).astype(x.dtype), shapes)
    function = jax.jit(loss if forward else jax.value_and_grad(loss))
    return functools.partial(function, *jax.device_put((variables, *inputs)))


def torch_step(network: Any, loss: Callable[[], Any], forward: bool) -> Step:
    """The same for a PyTorch module."""
    import torch

    def step() -> float:
        network.zero_grad()
        with torch.set_grad_enabled(not forward):
            value = loss()
        if not forward:
            value.backward()
        return value.item()

    return step


def our_model(model: GATrErwin, positions: np.ndarray, forward: bool) -> Step:
    def loss(variables: Any, positions: jax.Array, tree: Any, neighbours: Any) -> jax.Array:
        out = model.apply(variables, positions, tree=tree, neighbours=neighbours)
        return ((out.vectors[:, :, 0] - positions) ** 2).mean()

    def init(key: jax.Array, positions: jax.Array, tree: Any, neighbours: Any) -> Any:
        return model.init(key, positions, tree=tree, neighbours=neighbours)

    return jax_step(init, loss, (positions, *model.prepare(positions)), forward)


def their_model(checkout: Path, model: GATrErwin, positions: np.ndarray, forward: bool) -> Step:
    """The authors' model with InvMPNN, its cheaper embedding, at the same widths and depths."""
    import torch

    # It imports these, but with a given graph and InvMPNN it calls none of them.
    for name in ("torch_cluster", "torch_scatter", "xformers", "xformers.ops"):
        sys.modules[name] = MagicMock(AttentionBias=type("AttentionBias", (), {}))
    sys.path[:0] = [str(checkout), str(checkout / "experiments/wrappers")]
    from cosmology_equi import CosmologyEquiModel
    from models.GATrErwin import EquivariantErwinTransformer

    sizes = (model.widths, model.widths, model.ball_sizes, model.encoder_heads)
    stages = (model.encoder_depths, model.decoder_heads, model.decoder_depths, model.strides)
    backbone = EquivariantErwinTransformer(
        model.widths[0], *map(list, sizes + stages), rotate=model.angle, embedt=True
    )
    network = CosmologyEquiModel(backbone)
    batch, n, _ = positions.shape
    points = torch.tensor(positions.reshape(-1, 3))
    graph: Any = model.prepare(positions)[1]
    senders = torch.tensor(graph.index + n * np.arange(batch)[:, None, None]).ravel()
    receivers = torch.arange(batch * n).repeat_interleave(model.num_neighbours)
    # It accepts no ready-made tree, so it builds one in each step, in about a millisecond.
    inputs = {
        "pos": points,
        "target": points,
        "batch_idx": torch.arange(batch).repeat_interleave(n),
        "edge_index": torch.stack([senders, receivers]),
    }
    return torch_step(network, lambda: network.step(inputs)["train/loss"], forward)


def time_model(options: argparse.Namespace) -> None:
    model = GATrErwin.preset(options.preset, remat=options.remat)
    positions = np.random.default_rng(0).uniform(-1.7, 1.7, (options.batch, options.points, 3))
    make = functools.partial(their_model, options.upstream) if options.upstream else our_model
    step = make(model, positions.astype(np.float32), options.forward)
    timing = measure(step, budget=2.0, repeats=options.repeats)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(
        f"{'PyTorch' if options.upstream else 'geojax'} {options.preset}, {options.batch} x "
        f"{options.points} points, forward{'' if options.forward else ' with backward'}: "
        f"{timing.median:.4f} s; first call {timing.first:.1f} s; host memory {peak / 1e9:.2f} GB"
    )


def time_block(sets: int, size: int, channels: int, forward: bool) -> None:
    """With 2 heads, the two blocks have queries, products and outputs of the same widths.

    Ours also carries as many scalars as multivectors and has twice the gated width. Theirs has a
    key and a value for each head.
    """
    import torch
    from ezgatr.nets.mv_only_gatr import MVOnlyGATrBlock, MVOnlyGATrConfig

    x = np.random.default_rng(0).normal(size=(sets, size, channels, 16)).astype(np.float32)
    block = GATrBlock(heads=2)

    def init(key: jax.Array, x: jax.Array) -> Any:
        return block.init(key, Tokens.from_arrays(x, x[..., 0]))

    def loss(variables: Any, x: jax.Array) -> jax.Array:
        out: Any = block.apply(variables, Tokens.from_arrays(x, x[..., 0]))
        return (out.multivectors() ** 2).mean() + (out.scalars() ** 2).mean()

    widths = {"size_channels_hidden": channels, "size_channels_intermediate": channels}
    peer = MVOnlyGATrBlock(MVOnlyGATrConfig(attn_num_heads=2, attn_is_causal=False, **widths), 0)
    tensor = torch.tensor(x)
    reference = tensor.mean((1, 2), keepdim=True)
    ours = measure(jax_step(init, loss, (x,), forward)).median
    theirs = measure(torch_step(peer, lambda: peer(tensor, reference).square().mean(), forward))
    print(
        f"{sets} x {size} tokens, {channels} wide, forward{'' if forward else ' with backward'}: "
        f"{1e3 * ours:.1f} ms; ezgatr {1e3 * theirs.median:.1f} ms, {theirs.median / ours:.1f}x"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["model", "block"])
    parser.add_argument("--upstream", type=Path, help="time this checkout instead, on the CPU")
    parser.add_argument("--preset", default="smaller")
    parser.add_argument("--points", type=int, default=5000)
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--forward", action="store_true", help="leave out the backward pass")
    parser.add_argument("--remat", action="store_true", help="recompute blocks, to save memory")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    if options.what == "model":
        time_model(options)
        return
    for shape in [(64, 4, 16), (40, 128, 16), (4, 1024, 32)]:
        time_block(*shape, options.forward)


if __name__ == "__main__":
    main()
