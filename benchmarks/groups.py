"""Time exact Stage 1 steps beside the paper's code, vectorised PyTorch and the matmul floor.

    python benchmarks/groups.py [--upstream PATH] [--compile] [--groups Z3xZ5,F21,S4,A5,Z97]

PATH is a checkout of github.com/Y-Agent/nn-group-representation-learning. Every row is projected
Adam in float32, recording the loss, the accuracy and the norms at each step.
"""

import argparse
import contextlib
import functools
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
ROUNDS = 5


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


def vectorised_torch(
    group: groups.Group, width: int, steps: int, compiled: bool = False
) -> Callable:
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
    torch.compiler.reset()  # or after a few groups it would give up compiling
    prepared = torch.compile(dynamic=False) if compiled else lambda function: function

    @prepared
    def score() -> tuple[torch.Tensor, torch.Tensor]:
        hidden = (theta[0, :, None] + theta[-1]).square().flatten(0, 1)
        logits = hidden @ (xi * (0.125 / width)).T
        loss = torch.nn.functional.cross_entropy(logits, labels, reduction="sum")
        return loss, (logits.argmax(1) == labels).float().mean()

    @prepared
    @torch.no_grad()
    def update() -> torch.Tensor:
        norms = torch.stack([x.norm() for x in (theta, xi, theta.grad, xi.grad)])
        for w in (theta, xi):
            w.grad -= (w.grad * w).sum(-2, keepdim=True) * w
        optimizer.step()
        for w in (theta, xi):
            w /= w.square().sum(-2, keepdim=True).sqrt()
        return norms

    def train() -> list:
        records = []
        for _ in range(steps):
            loss, accuracy = score()
            optimizer.zero_grad()
            loss.backward()
            records.append(torch.hstack([loss.detach(), accuracy, update()]))
        return torch.stack(records).tolist()

    return train


def matmul_floor(group: groups.Group, width: int) -> tuple[Callable, float]:
    """A large float32 matrix product, and how many steps' multiplications it is worth."""
    size = 2048 if TORCH_DEVICE == "cpu" else 8192
    square = jax.jit(lambda a: jnp.matmul(a, a, precision="highest"))
    step = (3 if group.is_abelian else 6) * group.order**3 * width
    return functools.partial(square, jnp.ones((size, size))), 2 * size**3 / step


def step_seconds(calls: dict[str, tuple[Callable, float]]) -> dict[str, float]:
    """Medians over calls that take turns, as a shared processor's speed drifts.

    Each call comes with the number of steps that it stands for.
    """
    rounds = [
        [measure(call, budget=0, repeats=1).median / steps for call, steps in calls.values()]
        for _ in range(ROUNDS)
    ]
    return dict(zip(calls, np.median(rounds, axis=0), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--groups", default="Z3xZ5,F21,S4,A5,Z97")
    parser.add_argument("--width", type=int, default=512)
    parser.add_argument("--upstream", help="a checkout of the paper's code")
    parser.add_argument("--compile", action="store_true", help="time torch.compile too")
    parser.add_argument("--seeds", type=int, default=1, help="ours, on a CPU device each")
    options = parser.parse_args()
    jax.config.update("jax_num_cpu_devices", options.seeds)
    peers = {"PyTorch": (vectorised_torch, 4)}
    if options.compile:
        peers["compiled"] = functools.partial(vectorised_torch, compiled=True), 4
    if options.upstream:
        sys.path.insert(0, options.upstream)
        peers = {"upstream": (upstream_trainer, 25), **peers}
    print(f"ms a step and seed, width {options.width}, {jax.devices()[0].device_kind}\n")
    header = ["Group", "geojax", *peers, "matmul floor", "small-logit (approximate)"]
    print(markdown_table(header, []))

    for group in map(groups.named, options.groups.split(",")):
        steps = 500 if group.order <= 30 or TORCH_DEVICE == "cuda" else 50
        trainer = functools.partial(geojax_trainer, group, options.width, steps)
        calls = {"geojax": (trainer(num_seeds=options.seeds), steps * options.seeds)}
        for name, (make, shorter) in peers.items():
            count = steps // shorter if TORCH_DEVICE == "cpu" else max(steps // shorter**2, 3)
            calls[name] = make(group, options.width, count), count
        calls["floor"] = matmul_floor(group, options.width)
        calls["approximate"] = trainer(stage1_small_logit=True), steps
        ours, *others = step_seconds(calls).values()
        cells = [f"{1e3 * other:.2f} ({other / ours:.2f}x)" for other in others]
        print(f"| {' | '.join([group.name, f'{1e3 * ours:.2f}', *cells])} |", flush=True)


if __name__ == "__main__":
    main()
