"""Working through many independent rows in pieces that stay in a CPU core's cache."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array


def in_chunks(
    function: Callable[..., Any], rows: Any, *others: Any, most: int, axis: int = 0
) -> Any:
    """`function(rows, *others)`, which must treat each row by itself and accept rows of zeros.

    A CPU takes at most `most` rows at a time, and recomputes them in the backward pass: that is
    quicker than storing every intermediate array and fetching it again. Other devices take all.

    Args:
        rows: a pytree with the rows on `axis` of each leaf, as they are in the result.
        others: pytrees with the rows on axis 0.

    >>> in_chunks(jnp.add, jnp.arange(3), jnp.arange(3), most=2).tolist()
    [0, 2, 4]
    """
    count = jax.tree.leaves(rows)[0].shape[axis]
    chunks = -(-count // max(most, 1))
    if chunks <= 1 or jax.default_backend() != "cpu":
        return function(rows, *others)
    size = -(-count // chunks)

    def split(x: Array, axis: int = 0) -> Array:
        axis %= x.ndim
        x = jnp.pad(x, [(0, (chunks * size - count) * (i == axis)) for i in range(x.ndim)])
        return jnp.moveaxis(x.reshape(*x.shape[:axis], chunks, size, *x.shape[axis + 1 :]), axis, 0)

    def join(x: Array) -> Array:
        start = axis % (x.ndim - 1)
        x = jax.lax.collapse(jnp.moveaxis(x, 0, start), start, start + 2)
        return jax.lax.slice_in_dim(x, 0, count, axis=start)

    @functools.partial(jax.checkpoint, prevent_cse=False)
    def run(chunk: tuple[Any, ...]) -> Any:
        # XLA would fuse the loop's slicing into each consumer, and then fail to vectorise them.
        return function(*jax.lax.optimization_barrier(chunk))

    pieces = jax.tree.map(lambda x: split(x, axis), rows), *jax.tree.map(split, others)
    return jax.tree.map(join, jax.lax.map(run, pieces))
