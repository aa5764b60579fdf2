"""A method: a model for any kinds, together with the way it is trained."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import flax.linen as nn
import optax

from geojax.laws.kinds import Kinds


def clipped_adam(learning_rate: float, steps: int) -> optax.GradientTransformation:
    """The paper's optimiser: clip to a global norm of 1, then Adam at a constant rate."""
    return _clipped_adam(learning_rate)


@functools.cache
def _clipped_adam(learning_rate: float) -> optax.GradientTransformation:
    # One flat vector makes the update a few kernels, however many arrays the model has.
    return optax.flatten(optax.chain(optax.clip_by_global_norm(1.0), optax.adam(learning_rate)))


@dataclass(frozen=True)
class Recipe:
    """How to train; the defaults are the paper's protocol.

    Attributes:
        learning_rate: The (peak) learning rate.
        epochs: The number of full-batch steps.
        make_optimizer: `(learning_rate, steps) -> optimiser`.
        loss: A loss as `ensemble.fit` takes it, a mean over rows `(x, y)`; None for the mean
            squared error.
    """

    learning_rate: float = 5e-3
    epochs: int = 200
    make_optimizer: Callable[[float, int], optax.GradientTransformation] = clipped_adam
    loss: Callable[..., Any] | None = None

    def optimizer(self) -> optax.GradientTransformation:
        """The optimiser. Equal recipes return one object, so that they share compiled programs."""
        return _optimizer(self.make_optimizer, self.learning_rate, self.epochs)


@functools.cache
def _optimizer(
    make: Callable[[float, int], optax.GradientTransformation], learning_rate: float, steps: int
) -> optax.GradientTransformation:
    return make(learning_rate, steps)


@dataclass(frozen=True)
class Method:
    """An entry of `MODELS`.

    Attributes:
        name: Its name on the command line and in results.
        build: Makes the Linen module, from rows `(..., kinds.width)` to
            `(..., kinds.target.width)`. Raises `ValueError` for kinds that it cannot take.
        recipe: How it is trained.
        copies: The number of randomly rotated copies appended to the training set.
        equivariant: Whether the model commutes exactly with rotations.
        rowwise: Whether a row's output is independent of the other rows of the batch.
    """

    name: str
    build: Callable[[Kinds], nn.Module]
    recipe: Recipe = Recipe()
    copies: int = 0
    equivariant: bool = True
    rowwise: bool = True

    def accepts(self, kinds: Kinds) -> bool:
        """Whether the model can take these kinds."""
        try:
            self.build(kinds)
        except ValueError:
            return False
        return True

    def trained_like(self, other: "Method") -> "Method":
        """This model with another's recipe. The name says so, unless nothing changes."""
        if self.recipe == other.recipe:
            return self
        return replace(self, name=f"{self.name} as {other.name}", recipe=other.recipe)
