"""Rotor's training recipe: Adam on the relative error, under a penalty that prunes weights.

Many sums of terms fit the training range equally well, and nearly all go wrong outside it. The
penalty leaves the one with the fewest weights, which is usually the law.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

from geojax.laws.models.rotor import UNIT_WEIGHTS, unit_rows

STRENGTH = 0.1
# Weights well below this size pay in proportion to it, and larger ones by their logarithm.
_KNEE = 0.3
# The price of a weight, by how its name starts; any other costs 1. A further term is dear, and a
# more exact coefficient of a term is cheap.
_PRICES = {
    "amplitudes": 2.0,
    "own_gain": 0.5,
    "bivectors": 0.3,
    "shared_gain": 0.2,
    "probes": 0.1,
    "hidden": 0.05,
}


class _State(NamedTuple):
    step: Array
    first_error: Array


def penalty(params: Any) -> Array:
    """The sum over weights of `price * knee * log(1 + |w| / knee)`."""
    total = jnp.zeros(())
    for path, weight in jax.tree.leaves_with_path(params):
        name = jax.tree_util.keystr(path[-1:], simple=True)
        price = next((price for start, price in _PRICES.items() if name.startswith(start)), 1.0)
        used = unit_rows(weight) if name.startswith(UNIT_WEIGHTS) else weight
        # Unlike abs, this has no slope at zero, so a weight that starts there is not pushed off.
        total += price * _KNEE * jnp.sum(jnp.log1p(used * jnp.sign(used) / _KNEE))
    return total


def pruning_adam(
    learning_rate: float, steps: int, strength: float = STRENGTH
) -> optax.GradientTransformationExtraArgs:
    """Minimise `2 sqrt(error / first error) + strength * penalty(params)`.

    The updates must be the gradient of a mean squared error, and `value=` that error, which
    `ensemble.fit` passes. The root keeps the pull of the data alive as the error falls, so that
    the penalty costs an exact law no accuracy.

    The penalty rises from zero over the first half of the steps, so that terms can form before they
    must pay. The learning rate falls to zero over the second half.
    """
    steps = max(steps, 1)

    def rate(step: Any) -> Array:
        done = (step + 1) / steps
        fall = jnp.clip(2 * done - 1 - 1 / steps, 0, 1)
        return learning_rate * jnp.minimum(done / 0.03, 1) * (1 + jnp.cos(jnp.pi * fall)) / 2

    def init(params: Any) -> _State:
        return _State(jnp.zeros((), jnp.int32), jnp.zeros((), jax.tree.leaves(params)[0].dtype))

    def update(
        updates: Any, state: _State, params: Any = None, *, value: Array, **_: Any
    ) -> tuple[Any, _State]:
        first = jnp.where(state.step == 0, value + 1e-30, state.first_error)
        done = state.step / steps
        weight = strength * jnp.minimum(2 * done, 1) * 0.1 ** jnp.clip((done - 0.6) / 0.4, 0, 1)
        pull = jax.lax.rsqrt(value / first + 1e-6) / first
        combined = jax.tree.map(
            lambda data, prior: (pull * data + weight * prior).astype(data.dtype),
            updates,
            jax.grad(penalty)(params),
        )
        return combined, _State(state.step + 1, first)

    adam = optax.chain(optax.clip_by_global_norm(1.0), optax.adam(rate, b2=0.95))
    return optax.chain(optax.GradientTransformationExtraArgs(init, update), optax.flatten(adam))
