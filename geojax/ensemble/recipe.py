"""How one member starts and takes a step. Nothing here knows of other members or of devices."""

import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from geojax.ensemble import trees
from geojax.ensemble.member import Hyperparameters, Loss, Member
from geojax.ensemble.trees import Tree

Optimizer: TypeAlias = optax.GradientTransformation | Callable[..., optax.GradientTransformation]
Metrics = dict[str, jax.Array]


class Identity(NamedTuple):
    """What sets a member apart, besides its data."""

    seed: Any
    hyperparameters: Mapping[str, Any]


class State(NamedTuple):
    """What a member carries from step to step."""

    variables: Tree
    optimizer: Tree
    diverged: Any


class Parts(NamedTuple):
    """A batch's division into microbatches: `whole` full ones, which may be traced, and a rest."""

    whole: Any
    rest: int


class ByValue:
    """Makes a dataclass a key for compiled programs; unhashable fields count by identity."""

    @functools.cached_property
    def _key(self) -> tuple[Any, ...]:
        def key(value: Any) -> Any:
            try:
                hash(value)
            except TypeError:
                return id(value)
            return type(value), value

        return type(self), *map(key, vars(self).values())

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ByValue) and self._key == other._key


@dataclass(frozen=True, eq=False)
class Recipe(ByValue):
    """The parts of a call to `fit` that are compiled in."""

    model: nn.Module
    optimizer: Optimizer
    loss: Loss
    init: Callable[[jax.Array, Tree], Tree] | None
    metrics: Callable[[Member, Tree], Metrics] | None
    batch_size: int | None
    microbatch: int | None

    def initial_variables(self, identity: Identity, batch: Tree) -> Tree:
        """A member's variables, drawn with `jax.random.key(seed)`."""
        if self.init is not None:
            variables = self.init(jax.random.key(identity.seed), batch)
        else:
            member = Member(self.model, None, *identity, training=True)
            self.loss(member, batch)
            variables = member.variables
        if variables is None or "params" not in variables:
            raise ValueError("There is nothing to train: the variables have no 'params'.")
        return nn.meta.unbox(dict(variables))

    def start(self, identity: Identity, variables: Tree) -> State:
        """The state before the first step."""
        values = Hyperparameters(identity.hyperparameters)
        state = self._optimizer(values).init(variables["params"])
        for name in _injected(state, values):
            state = optax.tree_utils.tree_set(state, _is_array, **{name: values[name]})
        return State(variables, state, jnp.zeros((), bool))

    def step(
        self, identity: Identity, state: State, step: jax.Array, batch: Tree, parts: Parts | None
    ) -> tuple[State, Metrics]:
        """One update. A member whose loss or weights stop being finite keeps its last state."""
        values = Hyperparameters(identity.hyperparameters)
        identity = Identity(identity.seed, values)
        params = state.variables["params"]

        def evaluate(params: Tree) -> tuple[Metrics, Tree, Tree]:
            variables = {**state.variables, "params": params}
            return self._gradient(identity, variables, step, batch, parts)

        metrics, grads, collections = evaluate(params)
        if self.metrics is not None:
            member = Member(self.model, state.variables, *identity, step)
            metrics = {**self.metrics(member, grads), **metrics}
        updates, optimizer = optax.with_extra_args_support(self._optimizer(values)).update(
            jax.tree.map(jnp.conj, grads),
            state.optimizer,
            params,
            value=metrics["loss"],
            grad=grads,
            value_fn=lambda params: evaluate(params)[0]["loss"],
        )
        if unused := values.unread - _injected(state.optimizer, values):
            raise ValueError(
                f"Neither the optimiser nor the loss uses the hyperparameters {sorted(unused)}. "
                "Pass the optimiser as a function of them, or use optax.inject_hyperparams."
            )
        params = optax.apply_updates(params, updates)
        # x - x is 0 for a finite x and NaN otherwise, and its sum cannot overflow.
        residue = sum(jnp.sum(x - x) for x in jax.tree.leaves((metrics["loss"], params)))
        diverged = state.diverged | jnp.isnan(residue)
        kept = jax.tree.map(
            lambda old, new: jnp.where(diverged, old, new.astype(old.dtype)),
            trees.unwrap_keys((state.variables, state.optimizer)),
            trees.unwrap_keys(({**collections, "params": params}, optimizer)),
        )
        metrics = {name: jnp.where(state.diverged, jnp.nan, x) for name, x in metrics.items()}
        return State(*trees.wrap_keys(kept), diverged), metrics  # type: ignore[call-arg]

    def _optimizer(self, values: Hyperparameters) -> optax.GradientTransformation:
        if not callable(self.optimizer):
            return self.optimizer
        accepted = inspect.signature(self.optimizer).parameters
        takes_any = any(p.kind is p.VAR_KEYWORD for p in accepted.values())
        return self.optimizer(**{n: values[n] for n in values if takes_any or n in accepted})

    def _gradient(
        self, identity: Identity, variables: Tree, step: jax.Array, batch: Tree, parts: Parts | None
    ) -> tuple[Metrics, Tree, Tree]:
        """The metrics, the gradient and the changed collections, averaged over microbatches."""
        params = variables["params"]
        collections = {name: tree for name, tree in variables.items() if name != "params"}

        def loss(params: Tree, collections: Tree, part: Any, batch: Tree) -> tuple[jax.Array, Tree]:
            variables = {**collections, "params": params}
            member = Member(self.model, variables, *identity, step, True, part)
            value, metrics = split_loss(self.loss(member, batch))
            return value, (
                {**metrics, "loss": value},
                {n: member.variables[n] for n in collections},
            )

        if parts is None:
            grads, (metrics, collections) = jax.grad(loss, has_aux=True)(
                params, collections, 0, batch
            )
            return metrics, grads, collections

        assert self.microbatch is not None
        size = self.microbatch
        rows = parts.whole * size + parts.rest

        # Under jit the model is traced once, for both its result's shapes and the loop.
        @functools.partial(jax.jit, static_argnums=2, inline=True)
        def weighted(collections: Tree, part: jax.Array, length: int) -> tuple[Tree, Tree]:
            piece = jax.tree.map(
                lambda x: jax.lax.dynamic_slice_in_dim(x, part * size, length), batch
            )
            grads, (metrics, changed) = jax.grad(loss, has_aux=True)(
                params, collections, part, piece
            )
            return jax.tree.map(lambda x: x * length, (metrics, grads)), changed

        def add(part: jax.Array, carry: tuple[Tree, Tree], length: int = size) -> tuple[Tree, Tree]:
            sums, changed = weighted(carry[1], part, length)
            return jax.tree.map(jnp.add, carry[0], sums), changed

        whole = jnp.asarray(parts.whole, jnp.int32)
        sums = jax.tree.map(jnp.zeros_like, weighted.eval_shape(collections, whole, size)[0])
        carry = jax.lax.fori_loop(jnp.int32(0), parts.whole, add, (sums, collections))
        sums, collections = add(whole, carry, parts.rest) if parts.rest else carry
        metrics, grads = jax.tree.map(
            lambda x: (x / rows).astype(jnp.result_type(x.dtype, float)), sums
        )
        return metrics, grads, collections


def split_loss(result: Any) -> tuple[jax.Array, Metrics]:
    """A loss function's result as (scalar, metrics)."""
    value, metrics = result if isinstance(result, tuple) else (result, {})
    if jnp.shape(value) != ():
        raise ValueError(f"The loss must be a scalar; got shape {jnp.shape(value)}.")
    return value, metrics


def _is_array(path: Any, value: Any) -> bool:
    return isinstance(value, jax.Array) and "hyperparams" in jax.tree_util.keystr(path[:-1])


def _injected(state: Tree, names: Mapping[str, Any]) -> set[str]:
    """The names that `optax.inject_hyperparams` keeps in an optimiser's state."""
    return {n for n in names if optax.tree_utils.tree_get_all_with_path(state, n, _is_array)}
