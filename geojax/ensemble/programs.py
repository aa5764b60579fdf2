"""The compiled programs, each for one wave. Data are arguments, so that runs share them."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from geojax.ensemble import trees
from geojax.ensemble.layout import Layout, traced_bytes
from geojax.ensemble.member import Member
from geojax.ensemble.recipe import ByValue, Identity, Metrics, Parts, Recipe, State
from geojax.ensemble.shuffle import minibatch_rows
from geojax.ensemble.trees import Tree

BLOCK_STEPS = 512


class Feed(NamedTuple):
    """How a step finds its batch in the data.

    Attributes:
        streamed: the data holds a batch for each step of the block.
        rest: the rows left over after the whole microbatches; None without microbatches.
    """

    streamed: bool
    rest: int | None


@dataclass(frozen=True, eq=False)
class Probe(ByValue):
    """A function `(member, batch)` to evaluate on a model's members."""

    model: nn.Module
    function: Callable[[Member, Tree], Tree]

    def __call__(self, identity: Identity, variables: Tree, step: Any, batch: Tree) -> Tree:
        return self.function(Member(self.model, trees.wrap_keys(variables), *identity, step), batch)


def _either(own: Tree, shared: Tree) -> Tree:
    return shared if own is None else own


# It runs once, and optimising a random generator for every array would take seconds.
@functools.partial(
    jax.jit, static_argnums=(0, 1), compiler_options={"xla_backend_optimization_level": 0}
)
def start(
    recipe: Recipe, layout: Layout, identity: Identity, variables: Tree, own: Tree, shared: Tree
) -> State:
    """The state before the first step; `variables` may be None."""

    def one(mine: Tree, shared: Tree) -> State:
        identity, variables, own = mine
        if variables is None:
            variables = recipe.initial_variables(identity, _either(own, shared))
        return trees.unwrap_keys(recipe.start(identity, trees.wrap_keys(variables)))

    return layout.over_members(one, (identity, variables, own), shared)


@functools.partial(
    jax.jit, static_argnums=(0, 1, 2), compiler_options={"xla_cpu_prefer_vector_width": 512}
)
def advance(
    recipe: Recipe,
    layout: Layout,
    feed: Feed,
    identity: Identity,
    state: State,
    own: Tree,
    shared: Tree,
    counts: jax.Array,
) -> tuple[State, Metrics]:
    """Take a block of steps; `counts` is (first step, steps, whole microbatches in a batch).

    The loop's length is a run-time value, where `lax.scan` would fix it: one program then serves
    any number of steps, and the host can stop wherever a validation or a signal asks.
    """

    def one(mine: Tree, common: Tree) -> tuple[State, Metrics]:
        identity, state, own = mine
        shared, (first, count, whole) = common
        data = _either(own, shared)

        @functools.partial(jax.jit, inline=True)  # traced once, for both its shapes and the loop
        def step(state: State, offset: jax.Array) -> tuple[State, Metrics]:
            batch = trees.take(data, offset) if feed.streamed else data
            if recipe.batch_size is not None:
                rows = trees.length(batch, "rows")
                chosen = minibatch_rows(identity.seed, first + offset, rows, recipe.batch_size)
                batch = jax.tree.map(lambda x: x.at[chosen].get(mode="promise_in_bounds"), batch)
            parts = None if feed.rest is None else Parts(whole, feed.rest)
            state, metrics = recipe.step(
                identity, trees.wrap_keys(state), first + offset, layout.spread_rows(batch), parts
            )
            return trees.unwrap_keys(state), metrics

        def record(offset: jax.Array, carry: tuple[State, Metrics]) -> tuple[State, Metrics]:
            state, metrics = step(carry[0], offset)
            return state, jax.tree.map(
                lambda past, now: jax.lax.dynamic_update_index_in_dim(past, now, offset, 0),
                carry[1],
                metrics,
            )

        history = jax.tree.map(
            lambda x: jnp.full((BLOCK_STEPS, *x.shape), jnp.nan, x.dtype),
            step.eval_shape(state, count)[1],
        )
        # A group of diverged members and padding leaves its device idle.
        count = layout.group_max(jnp.where(state.diverged, 0, count))
        return jax.lax.fori_loop(jnp.int32(0), count, record, (state, history))

    return layout.over_members(one, (identity, state, own), (shared, counts))


@functools.partial(jax.jit, static_argnums=(0, 1))
def evaluate(
    probe: Probe,
    layout: Layout,
    identity: Identity,
    variables: Tree,
    step: jax.Array,
    own: Tree,
    shared: Tree,
) -> Tree:
    """The probe's result for each member."""

    def one(mine: Tree, common: Tree) -> Tree:
        identity, variables, own = mine
        step, shared = common
        result = probe(identity, variables, step, layout.spread_rows(_either(own, shared)))
        return jax.tree.map(jnp.asarray, result)

    return layout.over_members(one, (identity, variables, own), (step, shared))


def footprint(work: Recipe | Probe, identity: Identity, variables: Tree, batch: Tree) -> int:
    """Roughly the bytes that one member computes in a step or a probe; `variables` may be None."""
    leaves, structure = jax.tree.flatten(trees.shapes((identity, variables, batch)))
    return _footprint(work, structure, tuple(leaves))


@functools.lru_cache(maxsize=256)
def _footprint(work: Recipe | Probe, structure: Any, leaves: tuple[Any, ...]) -> int:
    def forward(identity: Identity, variables: Tree, batch: Tree) -> Tree:
        if isinstance(work, Probe):
            return work(identity, variables, 0, batch)
        if variables is None and work.init is not None:
            variables = work.initial_variables(identity, batch)
        return Probe(work.model, work.loss)(identity, variables, 0, batch)

    return traced_bytes(forward, *jax.tree.unflatten(structure, leaves))
