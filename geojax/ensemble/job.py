"""The checked arguments of a call to `fit`."""

import dataclasses
import functools
import numbers
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from geojax.ensemble import data as forms
from geojax.ensemble import programs, trees
from geojax.ensemble.observers import Monitor, Validation
from geojax.ensemble.recipe import Identity, Recipe
from geojax.ensemble.trees import Tree
from geojax.runs import fingerprint

MAX_MEMBERS = 1 << 20
MAX_HISTORY = 1 << 32


def check_count(name: str, value: Any, least: int = 1) -> None:
    """Refuse anything but a whole number of at least `least`."""
    if not isinstance(value, numbers.Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}; got {value!r}.")


def identities(seeds: int | Sequence[int], hyperparameters: Mapping[str, Any] | None) -> Identity:
    """The seed and hyperparameters of every member. A single seed serves all of them."""
    if np.ndim(seeds) == 0:
        check_count("seeds", seeds)
        seeds = range(seeds)  # type: ignore[arg-type]
    assert not isinstance(seeds, int)
    if len(seeds) > MAX_MEMBERS:
        raise ValueError(f"An ensemble has at most {MAX_MEMBERS:,} members; got {len(seeds):,}.")
    given = np.asarray(seeds)
    if (
        given.ndim != 1
        or given.dtype.kind not in "iu"
        or not 0 <= given.min() <= given.max() < 2**32
    ):
        raise ValueError(f"Seeds must be whole numbers from 0 to 2**32 - 1; got {seeds!r}.")
    values = {name: np.asarray(value) for name, value in (hyperparameters or {}).items()}
    if values and len(given) == 1:
        given = np.repeat(given, trees.length(values, "members"))
    for name, value in values.items():
        if value.shape[:1] != given.shape:
            raise ValueError(
                f"The hyperparameter {name!r} has shape {value.shape}, "
                f"but needs a value for each of the {len(given)} members."
            )
    return Identity(given.astype(np.uint32), values)


def describe(model: Any) -> Any:
    """A model's class and fields as JSON values that are the same in every process."""
    if dataclasses.is_dataclass(model) and not isinstance(model, type):
        fields = [f.name for f in dataclasses.fields(model) if f.name not in ("parent", "name")]
        return {"class": type(model).__name__} | {f: describe(getattr(model, f)) for f in fields}
    if isinstance(model, list | tuple):
        return [describe(item) for item in model]
    if model is None or isinstance(model, bool | int | float | str):
        return model
    if isinstance(model, np.ndarray | jax.Array):
        return fingerprint(model)
    return getattr(model, "__name__", None) or re.sub(r" at 0x\w+", "", repr(model))


@dataclass(frozen=True)
class Job:
    """What to train, on what, and for how long."""

    recipe: Recipe
    identity: Identity
    data: Any
    variables: forms.PerMember | None
    steps: int
    validation: Validation | None
    monitor: Monitor | None

    def __post_init__(self) -> None:
        check_count("steps", self.steps, least=0)
        if self.steps >= 2**31 or self.steps * self.members > MAX_HISTORY:
            raise ValueError(
                f"{self.members:,} members x {self.steps:,} steps is past the limit of "
                f"{MAX_HISTORY:,} recorded losses and 2**31 steps."
            )
        for name, every in self.intervals.items():
            check_count(f"{name}.every", every)
        batch_size, microbatch = self.recipe.batch_size, self.recipe.microbatch
        sizes = {"batch_size": batch_size, "microbatch": microbatch}
        if self.validation is not None:
            sizes["validation.batch_size"] = self.validation.batch_size
            forms.check_members(self.validation.data, self.members)
        for name, size in sizes.items():
            check_count(name, 1 if size is None else size)
        forms.check_members(self.data, self.members)
        forms.check_members(self.variables, self.members)
        if batch_size is not None and self.streamed:
            raise ValueError("A Stream makes its own batches; leave batch_size out.")
        if batch_size is not None and batch_size > (rows := trees.length(self.example, "rows")):
            raise ValueError(f"batch_size is {batch_size}, but the data has only {rows} rows.")

    @property
    def members(self) -> int:
        return len(self.identity.seed)

    @property
    def streamed(self) -> bool:
        return isinstance(self.data, forms.Stream)

    @property
    def intervals(self) -> dict[str, int]:
        """The steps between observations, for each observer that the run has."""
        observers = {"validation": self.validation, "monitor": self.monitor}
        return {name: o.every for name, o in observers.items() if o is not None}

    @functools.cached_property
    def example(self) -> Tree:
        """The first member's data."""
        return forms.example(self.data, int(self.identity.seed[0]))

    @functools.cached_property
    def microbatches(self) -> tuple[int, int | None]:
        """The whole microbatches in a batch and the rows left over; None if it is taken whole."""
        if self.recipe.microbatch is None:
            return 0, None
        rows = self.recipe.batch_size or trees.length(self.example, "rows")
        return divmod(rows, self.recipe.microbatch) if rows >= self.recipe.microbatch else (0, None)

    def first_rows(self, tree: Tree, axis: int = 0) -> Tree:
        """As many rows as the loss sees at a time."""
        sizes = [size for size in (self.recipe.batch_size, self.recipe.microbatch) if size]
        return trees.take(tree, (slice(None),) * axis + (slice(min(sizes)),)) if sizes else tree

    def footprint(self) -> int:
        """Roughly the bytes that one member needs."""
        variables = None if self.variables is None else trees.take(self.variables.tree, 0)
        identity = trees.take(self.identity, 0)
        return programs.footprint(self.recipe, identity, variables, self.first_rows(self.example))

    def settings(self) -> dict[str, Any]:
        """What a checkpoint must agree with for this job to continue it."""
        seed = int(self.identity.seed[0])
        held_out = None if self.validation is None else forms.example(self.validation.data, seed)
        return {
            "model": describe(self.recipe.model),
            "seeds": self.identity.seed.tolist(),
            "hyperparameters": {n: v.tolist() for n, v in self.identity.hyperparameters.items()},
            "steps": int(self.steps),
            "batch_size": self.recipe.batch_size,
            "every": self.intervals,
            "data": fingerprint(self.example),
            "validation data": fingerprint(held_out),
        }
