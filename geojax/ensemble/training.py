"""The two entry points: `fit` and `load`."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax

from geojax.ensemble import checkpoints
from geojax.ensemble.cohort import Cohort, Records
from geojax.ensemble.data import PerMember
from geojax.ensemble.job import Job, check_count, describe, identities
from geojax.ensemble.layout import Layout, Shard
from geojax.ensemble.member import Loss, Member, mse
from geojax.ensemble.observers import Monitor, Progress, Validation
from geojax.ensemble.recipe import Metrics, Optimizer, Recipe, State
from geojax.ensemble.run import Run
from geojax.ensemble.schedule import Schedule
from geojax.ensemble.trees import Tree


def fit(
    model: nn.Module,
    optimizer: Optimizer,
    data: Any,
    *,
    steps: int,
    seeds: int | Sequence[int] = 1,
    hyperparameters: Mapping[str, Any] | None = None,
    loss: Loss = mse,
    init: Callable[[jax.Array, Tree], Tree] | PerMember | None = None,
    batch_size: int | None = None,
    microbatch: int | None = None,
    metrics: Callable[[Member, Tree], Metrics] | None = None,
    validation: Validation | None = None,
    monitor: Monitor | None = None,
    callback: Callable[[Progress], None] | None = None,
    checkpoint_dir: str | os.PathLike[str] | None = None,
    checkpoint_seconds: float = 30.0,
    devices: Sequence[Any] | None = None,
    group_size: int | None = None,
    shard: Shard = "members",
) -> Run:
    """Train an ensemble of `model`, one member for each seed.

    A member's initial weights, random keys and batches depend on its seed alone, so it trains as
    it would by itself. One that diverges is frozen and harms no other. Compiled programs are
    reused by later calls that pass the same optimiser and function objects.

    Args:
        model: any Linen module.
        optimizer: an optax transformation, or a function of the hyperparameters that returns one.
        data: a pytree of arrays with rows on axis 0, which all members share; or `PerSeed`,
            `PerMember` or `Stream`.
        steps: the number of updates.
        seeds: a count, meaning 0, 1, ..., or the seeds themselves; they may repeat.
        hyperparameters: by name, a value for each member. They reach the optimiser as arguments
            or through `optax.inject_hyperparams`, and the loss as `member.hyperparameters`.
        loss: `loss(member, batch)` gives a scalar, or a scalar and a dict of metrics.
        init: `init(key, batch)` gives a member's variables; or `PerMember` holds them. By default
            the model is initialised with the arguments that the loss first calls it with.
        batch_size: rows in a step, shuffled anew each epoch; by default all.
        microbatch: rows evaluated at a time. The loss must be a mean over rows.
        metrics: `metrics(member, grads)` gives a dict to record at every step.
        validation: scores members periodically, and makes the run return their best weights.
        monitor: records any function of a member periodically.
        callback: is called on the host with a `Progress`.
        checkpoint_dir: a folder to save in and to resume from. More seeds or steps extend the
            run that it holds; any other difference is refused.
        checkpoint_seconds: the time between saves. Ctrl-C and SIGTERM save too.
        devices: by default all, of all hosts.
        group_size: members vmapped on each device; by default as many as suit it.
        shard: what is spread over the devices, "members" or the rows of each "batch".

    Example:
        >>> import flax.linen as nn, numpy as np, optax
        >>> x = np.linspace(-1, 1, 32, dtype="float32")[:, None]
        >>> run = fit(nn.Dense(1), optax.sgd(0.5), (x, 3 * x), seeds=4, steps=50)
        >>> run.losses.shape, run.predict(x).shape
        ((4, 50), (4, 32, 1))
        >>> print(run.mean(run.params["kernel"]).round(3))
        [[3.]]
    """
    if shard not in ("members", "batch"):
        raise ValueError(f"shard must be 'members' or 'batch'; got {shard!r}.")
    check_count("group_size", 1 if group_size is None else group_size)
    variables, init = (init, None) if isinstance(init, PerMember) else (None, init)
    recipe = Recipe(model, optimizer, loss, init, metrics, batch_size, microbatch)
    identity = identities(seeds, hyperparameters)
    job = Job(recipe, identity, data, variables, steps, validation, monitor)
    layout = Layout.choose(job.members, devices or jax.devices(), job.footprint, group_size, shard)
    schedule = Schedule(job, layout, callback)
    if checkpoint_dir is None:
        cohort = schedule.train()
    else:
        cohort = schedule.train_in(Path(checkpoint_dir), checkpoint_seconds)
    return Run.assemble(model, identity, job.intervals, cohort)


def load(path: str | os.PathLike[str], model: nn.Module) -> Run:
    """Open the finished run that `fit` saved with `checkpoint_dir=path`, on any devices.

    No code is read from the folder, so the model is an argument.
    """
    stored = checkpoints.newest(Path(path))
    if stored is None:
        raise ValueError(f"{path} holds no checkpoint.")
    settings = stored.settings
    _check_model(settings["model"], describe(model), path)
    steps, members = settings["steps"], len(settings["seeds"])
    if len(stored.cohorts.get(steps, {}).get("index", ())) < members:
        done = sum(step * len(arrays["index"]) for step, arrays in stored.cohorts.items())
        raise ValueError(
            f"The run in {path} is only {done / (steps * members):.0%} done. "
            "Repeat the call or command that started it, and it will resume."
        )
    tree = checkpoints.nested(stored.cohorts[steps])
    state = State(tree["state"]["variables"], None, tree["state"]["diverged"])
    records = Records(
        tree["index"], state, tree.get("history", {}), tree.get("observed", {}), tree.get("best")
    )
    identity = identities(settings["seeds"], settings["hyperparameters"])
    return Run.assemble(model, identity, settings["every"], Cohort(steps, records))


def _check_model(stored: Any, given: Any, path: object, name: str = "model") -> None:
    """Compare the fields that both have: a class may have been renamed or gained some since."""
    if isinstance(stored, dict) and isinstance(given, dict):
        for key in (stored.keys() & given.keys()) - {"class"}:
            _check_model(stored[key], given[key], path, f"{name}.{key}")
    elif isinstance(stored, list) and isinstance(given, list) and len(stored) == len(given):
        for place, pair in enumerate(zip(stored, given, strict=True)):
            _check_model(*pair, path, f"{name}[{place}]")
    elif stored != given:
        raise ValueError(f"{path} was trained with {name} = {stored!r}; this one has {given!r}.")
