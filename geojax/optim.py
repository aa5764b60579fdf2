"""Optax transformations that keep parameters on unit spheres."""

from typing import Any

import jax
import jax.numpy as jnp
import optax

__all__ = ["on_sphere"]


def on_sphere(
    inner: optax.GradientTransformation, axis: int | tuple[int, ...] | None = -1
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

    def dot(a: jax.Array, b: jax.Array) -> jax.Array:
        # Half-precision squares overflow and underflow, so sums are taken in float32 or wider.
        wide = jnp.promote_types(a.dtype, jnp.float32)
        products = (a.astype(wide) * jnp.conj(b)).real
        # The select changes no value. It keeps XLA's CPU back end from fusing the product into
        # the reduction, a form that runs five times slower.
        return jnp.sum(jnp.where(b == 0, 0, products), axis, keepdims=True)

    def tangent(gradient: jax.Array, w: jax.Array) -> jax.Array:
        square = dot(w, w)
        radial = dot(gradient, w) / jnp.where(square == 0, 1, square)
        return (gradient - radial * w).astype(gradient.dtype)

    def retract(step: jax.Array, w: jax.Array) -> jax.Array:
        moved = w + step
        square = dot(moved, moved)
        landed = moved * (1 / jnp.sqrt(jnp.where(square == 0, 1, square)))
        return jnp.where(square == 0, 0, landed - w).astype(w.dtype)

    def init(params: optax.Params) -> optax.OptState:
        for path, leaf in jax.tree.leaves_with_path(params):
            if not all(-jnp.ndim(leaf) <= a < jnp.ndim(leaf) for a in axes):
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
        projected = jax.tree.map(tangent, updates, params)
        steps, state = inner.update(projected, state, params, **extra_args)
        return jax.tree.map(retract, steps, params), state

    return optax.GradientTransformationExtraArgs(init, update)
