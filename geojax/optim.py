"""Optax transformations that keep parameters on unit spheres."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax

__all__ = ["on_sphere"]

Axis = int | tuple[int, ...] | None


def on_sphere(
    inner: optax.GradientTransformation, axis: Axis = -1
) -> optax.GradientTransformationExtraArgs:
    """Run an optimiser on unit spheres: projected gradient descent, projected Adam and so on.

    For every vector w along `axis` of every parameter, with gradient g::

        u = g - <g, w> w / <w, w>         # the part of g that is tangent to the sphere
        s = inner.update(u)
        update = (w + s) / |w + s| - w

    so `optax.apply_updates` lands on the sphere. Put it last in an `optax.chain`: whatever
    changes the update afterwards moves the parameters off the sphere again. A vector that
    starts off the sphere is on it after one step, and one with w + s = 0 stays where it is.

    Args:
        inner: Any optimiser, with its learning rate. Its state is the state of the result,
            and it receives any extra arguments of `update`.
        axis: The axis or axes that one vector spans; None makes each array one vector.
            Use `optax.multi_transform` where parameters need different axes, or no sphere.
            A `Multivector` is one vector of blade coefficients per element, whatever `axis`
            is. That keeps the rotors of Cl(2) and Cl(3) rotors; it does not suffice for motors.

    Returns:
        A transformation whose `update` needs `params`.

    Example:
        >>> optimizer = on_sphere(optax.sgd(0.75))
        >>> w = jnp.array([1.0, 0.0])
        >>> update, _ = optimizer.update(jnp.array([5.0, -1.0]), optimizer.init(w), w)
        >>> print(optax.apply_updates(w, update).round(3))
        [0.8 0.6]
    """
    inner = optax.with_extra_args_support(inner)
    axes = (axis,) if isinstance(axis, int) else axis or ()

    def init(params: optax.Params) -> optax.OptState:
        for path, leaf in jax.tree.leaves_with_path(params, _is_multivector):
            if not (
                _is_multivector(leaf) or all(-jnp.ndim(leaf) <= a < jnp.ndim(leaf) for a in axes)
            ):
                raise ValueError(
                    f"on_sphere got axis={axis}, but params{jax.tree_util.keystr(path)} has shape "
                    f"{jnp.shape(leaf)}. Give it another optimiser with optax.multi_transform."
                )
        return inner.init(params)

    def update(
        updates: optax.Updates, state: optax.OptState, params: Any = None, **extra_args: Any
    ) -> tuple[optax.Updates, optax.OptState]:
        if params is None:
            raise ValueError("on_sphere needs the parameters: call update(grads, state, params).")
        projected = _map_vectors(_tangent, axis, updates, params)
        steps, state = inner.update(projected, state, params, **extra_args)
        return _map_vectors(_retract, axis, steps, params), state

    return optax.GradientTransformationExtraArgs(init, update)


def _tangent(gradient: jax.Array, w: jax.Array, axis: Axis) -> jax.Array:
    square = _dot(w, w, axis)
    radial = _dot(gradient, w, axis) / jnp.where(square == 0, 1, square)
    return (gradient - radial * w).astype(gradient.dtype)


def _retract(step: jax.Array, w: jax.Array, axis: Axis) -> jax.Array:
    moved = w + step
    square = _dot(moved, moved, axis)
    landed = moved * (1 / jnp.sqrt(jnp.where(square == 0, 1, square)))
    return jnp.where(square == 0, 0, landed - w).astype(w.dtype)


def _dot(a: jax.Array, b: jax.Array, axis: Axis) -> jax.Array:
    # Half-precision squares overflow and underflow, so sums are taken in float32 or wider.
    products = (a.astype(jnp.promote_types(a.dtype, jnp.float32)) * jnp.conj(b)).real
    # The select changes no value. It keeps XLA's CPU back end from fusing the product into the
    # reduction, a form that runs several times slower.
    return jnp.sum(jnp.where(b == 0, 0, products), axis, keepdims=True)


def _is_multivector(node: Any) -> bool:
    return hasattr(node, "grades") and hasattr(node, "components")


def _map_vectors(function: Callable[..., jax.Array], axis: Axis, changes: Any, params: Any) -> Any:
    def apply(change: Any, w: Any) -> Any:
        if not _is_multivector(w):
            return function(change, w, axis)
        blades, structure = jax.tree.flatten(change)
        if not blades:  # Masked out.
            return change
        stacked = function(jnp.stack(blades), jnp.stack(jax.tree.leaves(w)), 0)
        return jax.tree.unflatten(structure, jnp.unstack(stacked))

    return jax.tree.map(apply, changes, params, is_leaf=_is_multivector)
