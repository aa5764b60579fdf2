"""One member of an ensemble, as a loss function sees it."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from geojax.ensemble.trees import Tree

_STEP_STREAM = 0x67656F  # keeps the keys of the steps apart from the key of the initial weights


class Hyperparameters(dict[str, Any]):
    """A member's hyperparameters. Reads are noted, so that a misspelt name can be refused."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        super().__init__(values)
        self.unread = set(values)

    def __getitem__(self, name: str) -> Any:
        self.unread.discard(name)
        return super().__getitem__(name)

    def get(self, name: str, default: Any = None) -> Any:
        self.unread.discard(name)
        return super().get(name, default)


class Member:
    """A model bound to one member's variables: `member(x)` applies it.

    Calls get fresh dropout keys and keep the changes to mutable collections. If the model has a
    `train`, `training` or `deterministic` argument and the caller leaves it out, it is filled in.

    Attributes:
        variables: all of the member's collections.
        training: true in a training step, false in validation and prediction.
        seed, step: scalars.
        hyperparameters: this member's values, by name.
    """

    def __init__(
        self,
        model: nn.Module,
        variables: Tree,
        seed: jax.Array,
        hyperparameters: Mapping[str, Any],
        step: Any = 0,
        training: bool = False,
        part: Any = 0,
    ) -> None:
        self.model = model
        self.variables = variables
        self.seed = seed
        self.hyperparameters = hyperparameters
        self.step = step
        self.training = training
        self._part = part
        self._calls = 0

    @property
    def params(self) -> Tree:
        """The trainable collection."""
        if self.variables is None:
            raise ValueError(
                "The loss reads the parameters before it has called the model, so they cannot be "
                "initialised from it. Pass init=lambda key, batch: model.init(key, ...)."
            )
        return self.variables["params"]

    @property
    def key(self) -> jax.Array:
        """A random key for the loss's own use, fixed by the seed and the step."""
        return self._key(0)

    def _key(self, use: int) -> jax.Array:
        key = jax.random.key(self.seed)
        for number in (_STEP_STREAM, self.step, self._part, use):
            key = jax.random.fold_in(key, number)
        return key

    def __call__(self, *args: Any, method: Any = None, **kwargs: Any) -> Any:
        kwargs = self._mode_arguments(method, len(args)) | kwargs
        self._calls += 1
        # Linen serves any other stream that a model asks for from "params".
        key = jax.random.key(self.seed) if self.variables is None else self._key(self._calls)
        rngs = {"params": key, "dropout": key}
        if self.variables is None:
            output, variables = self.model.init_with_output(rngs, *args, method=method, **kwargs)
            self.variables = variables
            return output
        mutable = [name for name in self.variables if name != "params"]
        output, changed = self.model.apply(
            self.variables, *args, rngs=rngs, mutable=mutable, method=method, **kwargs
        )
        if self.training:
            self.variables = {**self.variables, **changed}
        return output

    def _mode_arguments(self, method: Any, positional: int) -> dict[str, bool]:
        if not callable(method):
            method = getattr(type(self.model), method or "__call__")
        parameters = list(inspect.signature(method).parameters.values())
        if not inspect.ismethod(method):
            parameters = parameters[1:]
        modes = {
            "train": self.training,
            "training": self.training,
            "deterministic": not self.training,
        }
        return {
            p.name: modes[p.name]
            for place, p in enumerate(parameters)
            if p.name in modes and (place >= positional or p.kind is p.KEYWORD_ONLY)
        }


Loss = Callable[[Member, Any], Any]


def mse(member: Member, batch: Tree) -> jax.Array:
    """The mean squared error on a batch `(x, y)`. A tuple `x` is spread over the arguments."""
    if not isinstance(batch, tuple | list) or len(batch) != 2:
        raise ValueError("The default loss needs data of the form (x, y); pass loss= for others.")
    x, y = batch
    prediction = member(*x) if type(x) is tuple else member(x)
    got, wanted = (jax.tree.map(jnp.shape, tree) for tree in (prediction, y))
    if got != wanted:
        raise ValueError(f"The model gives shape {got}, but the targets have shape {wanted}.")
    errors = jax.tree.leaves(jax.tree.map(jnp.subtract, prediction, y))
    total = sum(jnp.sum(error * error.conj()).real for error in errors)
    return jnp.asarray(total / sum(error.size for error in errors))
