"""Moving tokens about: pytrees whose leaves have the axes (batch, n) at `token_axis`.

`token_axis` is 0 where they are the first two axes, and -2 where they are the last two.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int


def regroup(tokens: Any, axes: int, shape: tuple[int, ...], token_axis: int) -> Any:
    """Reshape the token axes, of which there are now `axes`, to `shape`."""

    def reshape(x: Array) -> Array:
        start = 0 if token_axis == 0 else x.ndim - axes
        return x.reshape(*x.shape[:start], *shape, *x.shape[start + axes :])

    return jax.tree.map(reshape, tokens)


def take(tokens: Any, index: Int[Array, "batch m"], token_axis: int) -> Any:
    """Each cloud's tokens at `index`, none of them twice; zeros for -1."""

    def gather(x: Array) -> Array:
        axis = token_axis % x.ndim
        if not x.size:
            return jnp.zeros((*x.shape[:axis], *index.shape, *x.shape[axis + 2 :]), x.dtype)

        def from_cloud(cloud: Array, places: Array) -> Array:
            places = jnp.where(places < 0, cloud.shape[axis], places)
            return jnp.take(cloud, places, axis, mode="fill", fill_value=0, unique_indices=True)

        return jax.vmap(from_cloud, (axis, 0), axis)(x, index)

    return jax.tree.map(gather, tokens)


def permute(
    tokens: Any, order: Int[Array, "batch n"], back: Int[Array, "batch n"], token_axis: int
) -> Any:
    """`take` for a permutation whose inverse is `back`. Its gradient is a gather, not a scatter."""
    # As the solution of a linear system, it has a transpose of our choice and every derivative.
    return jax.lax.custom_linear_solve(
        lambda x: take(x, back, token_axis),
        tokens,
        solve=lambda _, x: take(x, order, token_axis),
        transpose_solve=lambda _, x: take(x, back, token_axis),
    )


def inverse(index: Int[Array, "batch m"], n: int) -> Int[Array, "batch n"]:
    """Where each of `n` tokens is in `index`; -1 if nowhere."""

    def places(row: Array) -> Array:
        nowhere, here = jnp.full(n, -1, row.dtype), jnp.arange(len(row), dtype=row.dtype)
        return nowhere.at[jnp.where(row < 0, n, row)].set(here, mode="drop")

    return jax.vmap(places)(index)
