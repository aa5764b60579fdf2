"""A trained ensemble."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from geojax.ensemble import data as forms
from geojax.ensemble import programs, trees
from geojax.ensemble.cohort import Cohort, improves
from geojax.ensemble.layout import Layout
from geojax.ensemble.member import Member
from geojax.ensemble.observers import Series, observed_steps
from geojax.ensemble.recipe import ByValue, Identity
from geojax.ensemble.trees import Tree


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """What `fit` and `load` return. Arrays are NumPy's, with the members on axis 0.

    Attributes:
        variables: all collections; with validation, those of each member's best step.
        last_variables: all collections after the last step.
        losses: (members, steps), each taken before its update; NaN once a member has diverged.
        metrics: the other metrics by name, (members, steps, ...).
        diverged: (members,), true for a member that was frozen at its last finite state.
        validation, monitored: a `Series`, or None where the run had no such observer.
    """

    model: nn.Module
    seeds: np.ndarray
    hyperparameters: Mapping[str, np.ndarray]
    variables: Tree
    last_variables: Tree
    losses: np.ndarray
    metrics: dict[str, np.ndarray]
    diverged: np.ndarray
    validation: Series | None = field(default=None)
    monitored: Series | None = field(default=None)

    @classmethod
    def assemble(
        cls, model: nn.Module, identity: Identity, intervals: Mapping[str, int], cohort: Cohort
    ) -> "Run":
        """The run of a cohort that has every member, finished."""
        steps, records = cohort
        series = {
            name: Series(observed_steps(every, steps), records.observed[name])
            for name, every in intervals.items()
        }
        variables = last = records.state.variables
        if "validation" in series:
            variables = trees.choose(improves(series["validation"].values), last, records.best)
        metrics = dict(records.history)
        losses = metrics.pop("loss", np.zeros((len(records.index), 0), np.float32))
        return cls(
            model,
            identity.seed.astype(np.int64),
            identity.hyperparameters,
            trees.wrap_keys(variables),
            trees.wrap_keys(last),
            losses,
            metrics,
            records.state.diverged,
            series.get("validation"),
            series.get("monitor"),
        )

    def __len__(self) -> int:
        return len(self.seeds)

    def __repr__(self) -> str:
        return (
            f"Run({type(self.model).__name__}, members={len(self)}, "
            f"steps={self.losses.shape[1]}, diverged={self.diverged.sum()})"
        )

    @property
    def params(self) -> Tree:
        """The trainable collection of `variables`."""
        return self.variables["params"]

    def member(self, index: int) -> Tree:
        """One member's variables, ready for `model.apply`."""
        return jax.tree.map(lambda leaf: jax.numpy.asarray(leaf[index]), self.variables)

    def predict(self, *args: Any, **kwargs: Any) -> Tree:
        """Every member's output for the same arguments: (members, ...)."""
        leaves, structure = jax.tree.flatten((args, kwargs))
        arrays = {i: x for i, x in enumerate(leaves) if isinstance(x, np.ndarray | jax.Array)}
        static = tuple(None if i in arrays else x for i, x in enumerate(leaves))
        return self.map(_Call(structure, static), arrays)

    def map(
        self,
        function: Callable[[Member, Tree], Tree],
        data: Any = None,
        group_size: int | None = None,
    ) -> Tree:
        """`function(member, batch)` for every member, compiled, on this process's devices.

        `data` is a pytree of arrays, `PerSeed` or `PerMember`. Pass the same function object
        again and nothing is compiled again.
        """
        forms.check_members(data, len(self))
        probe = programs.Probe(self.model, function)
        members = Identity(self.seeds.astype(np.uint32), self.hyperparameters), self.variables
        members = trees.unwrap_keys(members)

        def footprint() -> int:
            batch = forms.example(data, int(self.seeds[0]))
            identity, variables = trees.take(members, 0)
            return programs.footprint(probe, identity, variables, batch)

        layout = Layout.choose(len(self), jax.local_devices(), footprint, group_size)
        step, results = np.int32(self.losses.shape[1]), []
        for first in range(0, len(self), layout.wave_size):
            index = np.arange(first, min(first + layout.wave_size, len(self)))
            places = layout.fill(index)
            own, shared = forms.gather(data, places, self.seeds[places])
            identity, variables, own = layout.put((*trees.take(members, places), own))
            shared = layout.put(shared, per_member=False)
            result = programs.evaluate(probe, layout, identity, variables, step, own, shared)
            results.append(layout.get(result, len(index)))
        return trees.concatenate(results)

    def mean(self, values: Tree) -> Tree:
        """The mean over axis 0, the members, leaving out those that diverged."""
        return self._over_survivors(np.mean, values)

    def std(self, values: Tree) -> Tree:
        """The population standard deviation over the members that did not diverge."""
        return self._over_survivors(np.std, values)

    def _over_survivors(self, statistic: Callable[..., Any], values: Tree) -> Tree:
        if self.diverged.all():
            raise ValueError(
                f"All {len(self)} members diverged. Lower the learning rate, or look for values "
                "in the data that are not finite."
            )
        return jax.tree.map(lambda x: statistic(np.asarray(x)[~self.diverged], axis=0), values)


@dataclass(frozen=True, eq=False)
class _Call(ByValue):
    """A call of the model whose arrays are traced and whose other arguments are fixed."""

    structure: Any
    static: tuple[Any, ...]

    def __call__(self, member: Member, arrays: dict[int, jax.Array]) -> Tree:
        leaves = [arrays.get(i, x) for i, x in enumerate(self.static)]
        args, kwargs = jax.tree.unflatten(self.structure, leaves)
        return member(*args, **kwargs)
