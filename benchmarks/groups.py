"""Time exact Stage 1 steps beside the paper's code, vectorised PyTorch and the matmul floor.

    python benchmarks/groups.py [--upstream PATH] [--groups Z3xZ5,F21,S4,A5,Z97]

PATH is a checkout of github.com/Y-Agent/nn-group-representation-learning. Every row is projected
Adam in float32, recording the loss, the accuracy and the norms at each step.
"""

import argparse
import contextlib
import io
import sys
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import torch

from geojax import groups
from geojax.bench import measure
from geojax.runs import markdown_table

TORCH_DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def geojax_trainer(group: groups.Group, width: int, steps: int, **settings: int) -> Callable:
    config = groups.Config.from_dict(settings, width=width, stage1_num_epochs=steps)
    return groups.SphericalTrainer(config, group).train_stage1


def upstream_trainer(group: groups.Group, width: int, steps: int) -> Callable:
    """Its API builds only Abelian groups, so others replace the labels of a cyclic one."""
    from src import Config, SphericalTrainer

    config = Config(
        n=[group.order],
        width=width,
        share_embed=group.is_abelian,
        stage1_num_epochs=steps,
        track_phases=False,
        device=TORCH_DEVICE,
    )
    with contextlib.redirect_stdout(io.StringIO()):
        trainer = SphericalTrainer(config)
    trainer.labels = torch.tensor(group.table.ravel(), dtype=torch.long, device=TORCH_DEVICE)

    def train() -> None:
        with contextlib.redirect_stdout(io.StringIO()):
            trainer.train_stage1()

    return train


def vectorised_torch(group: groups.Group, width: int, steps: int) -> Callable:
    """The same step in plain PyTorch, with no Python loop over neurons."""
    start = groups.initial_weights(group, width, seed=0).to_params()
    theta, xi = (
        torch.tensor(
            np.ascontiguousarray(start[name], np.float32), device=TORCH_DEVICE
        ).requires_grad_()
        for name in ("theta", "xi")
    )
    labels = torch.tensor(group.table.ravel(), dtype=torch.long, device=TORCH_DEVICE)
    optimizer = torch.optim.Adam([theta, xi], lr=1e-3)

    def train() -> list:
        records = []
        for _ in range(steps):
            hidden = (theta[0, :, None] + theta[-1]).square().flatten(0, 1)
            logits = hidden @ (xi * (0.125 / width)).T
            loss = torch.nn.functional.cross_entropy(logits, labels, reduction="sum")
            optimizer.zero_grad()
            loss.backward()
            with torch.no_grad():
                accuracy = (logits.argmax(1) == labels).float().mean()
                norms = [x.norm() for x in (theta, xi, theta.grad, xi.grad)]
                records.append(torch.stack([loss, accuracy, *norms]))
                for w in (theta, xi):
                    w.grad -= (w.grad * w).sum(-2, keepdim=True) * w
                optimizer.step()
                for w in (theta, xi):
                    w /= w.square().sum(-2, keepdim=True).sqrt()
        return torch.stack(records).tolist()

    return train


def matmul_flops() -> float:
    """What a large float32 matrix product reaches here."""
    size = 2048 if TORCH_DEVICE == "cpu" else 8192
    square = jax.jit(lambda a: jnp.matmul(a, a, precision="highest"))
    return 2 * size**3 / measure(square, jnp.ones((size, size))).median


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--groups", default="Z3xZ5,F21,S4,A5,Z97")
    parser.add_argument("--width", type=int, default=512)
    parser.add_argument("--upstream", help="a checkout of the paper's code")
    parser.add_argument("--seeds", type=int, default=1, help="ours, on a CPU device each")
    options = parser.parse_args()
    jax.config.update("jax_num_cpu_devices", options.seeds)
    peers = {"PyTorch": (vectorised_torch, 4)}
    if options.upstream:
        sys.path.insert(0, options.upstream)
        peers = {"upstream": (upstream_trainer, 25), **peers}
    flops = matmul_flops()
    device = jax.devices()[0].device_kind
    print(
        f"ms a step and seed, width {options.width}, {device}; matmul {flops / 1e9:.0f} GFLOP/s\n"
    )
    header = ["Group", "geojax", "compile (s)", *peers, "matmul floor", "small-logit (approximate)"]
    print(markdown_table(header, []))

    for group in map(groups.named, options.groups.split(",")):
        steps = 1000 if group.order <= 30 or TORCH_DEVICE == "cuda" else 100
        ours = measure(geojax_trainer(group, options.width, steps, num_seeds=options.seeds))
        step = ours.median / steps / options.seeds
        row = [group.name, f"{1e3 * step:.3f}", f"{ours.first - ours.median:.1f}"]
        for make, shorter in peers.values():
            count = steps // shorter if TORCH_DEVICE == "cpu" else max(steps // shorter**2, 3)
            other = measure(make(group, options.width, count)).median / count
            row.append(f"{1e3 * other:.2f} ({other / step:.1f}x)")
        floor = (3 if group.is_abelian else 6) * group.order**3 * options.width / flops
        approximate = measure(geojax_trainer(group, options.width, steps, stage1_small_logit=True))
        row += [
            f"{1e3 * floor:.3f} ({floor / step:.2f}x)",
            f"{1e3 * approximate.median / steps:.3f}",
        ]
        print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
