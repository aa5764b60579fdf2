"""Ways to spell a sparse contraction for XLA, and which suits each platform.

Every kernel takes operands of one shape, but for their length along `axis`.
"""

import functools
import math
import operator
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from geojax.algebra.table import Table

# Past this many terms, unrolled code takes seconds to compile.
MAX_UNROLLED_TERMS = 2100
# Not a power of two, or the blades of a block would compete for the same cache sets.
BLOCK_ROWS = 4112
MAX_INTERLEAVED_ROWS = 1040
BLOCK_ENTRIES = 1 << 14


def _blades(x: Array, axis: int) -> list[Array]:
    return [lax.slice_in_dim(x, i, i + 1, axis=axis) for i in range(x.shape[axis])]


def _sums(table: Table, blades: list[list[Array]]) -> list[Array]:
    """An expression per result blade, with a multiplication per term."""
    totals: dict[int, Array] = {}
    terms = zip(table.indices.tolist(), table.values.tolist(), strict=True)
    for (*sources, target), value in terms:
        term = functools.reduce(lax.mul, [x[i] for x, i in zip(blades, sources, strict=True)])
        if abs(value) != 1:
            term = lax.mul(term, np.asarray(abs(value), term.dtype))
        if target in totals:
            totals[target] = (lax.add if value > 0 else lax.sub)(totals[target], term)
        else:
            totals[target] = term if value > 0 else lax.neg(term)
    zero = jnp.zeros_like(blades[0][0])
    return [totals.get(k, zero) for k in range(table.shape[-1])]


def _in_one_loop(arrays: list[Array]) -> list[Array]:
    """The same arrays, all computed by one loop.

    On a CPU, XLA gives each result a loop of its own, which reads every operand again. Only a
    reduction may have several results, so add -0.0 to each by a reduction; LLVM then folds it away.
    """
    if len(arrays) == 1:
        return arrays
    rank, nothing = arrays[0].ndim, -np.zeros((), arrays[0].dtype)
    first = lax.broadcasted_iota(np.int32, (*arrays[0].shape, 2), rank) == 0
    pairs = [jnp.where(first, x[..., None], nothing) for x in arrays]
    return lax.reduce(pairs, [nothing] * len(pairs), lambda a, b: list(map(lax.add, a, b)), [rank])


def unrolled(table: Table, axis: int, *operands: Array) -> Array:
    """An expression per result blade, which XLA is free to fuse with its neighbours."""
    return lax.concatenate(_sums(table, [_blades(x, axis) for x in operands]), axis)


def fused(table: Table, axis: int, *operands: Array) -> Array:
    """The same expressions in one loop, which reads each coefficient once."""
    blades = [_blades(x, axis) for x in operands]
    return lax.concatenate(_in_one_loop(_sums(table, blades)), axis)


def blocked(table: Table, axis: int, *operands: Array) -> Array:
    """For interleaved blades: separate them, then `fused`, in blocks of rows that fit the cache."""
    moved = [jnp.moveaxis(x, axis, -1) for x in operands]
    flat = [x.reshape(-1, x.shape[-1]) for x in moved]
    count = len(flat[0])
    if count <= MAX_INTERLEAVED_ROWS:
        return fused(table, axis, *operands)
    size = min(count, BLOCK_ROWS)

    def fill(step: Array, out: Array) -> Array:
        # The last block slides back to fit, and so overlaps the one before.
        start = step * size
        blocks = [
            lax.dynamic_slice_in_dim(x, start, size, allow_negative_indices=False) for x in flat
        ]
        blades = [_in_one_loop(list(jnp.unstack(block, axis=1))) for block in blocks]
        result = jnp.stack(_in_one_loop(_sums(table, blades)), axis=1)
        return lax.dynamic_update_slice_in_dim(out, result, start, 0, allow_negative_indices=False)

    empty = jnp.zeros_like(flat[0], shape=(count, table.shape[-1]))
    out = lax.fori_loop(0, -(-count // size), fill, empty)
    return jnp.moveaxis(out.reshape(*moved[0].shape[:-1], -1), -1, axis)


def selected(table: Table, axis: int, *operands: Array) -> Array:
    """The same expressions, each chosen by its position along the blade axis."""
    first, *others = _sums(table, [_blades(x, axis) for x in operands])
    shape = (*first.shape[:axis], table.shape[-1], *first.shape[axis + 1 :])
    position = lax.broadcasted_iota(np.int32, shape, axis)
    for k, total in enumerate(others, 1):
        first = jnp.where(position == k, total, first)
    return first


def _layers(table: Table) -> tuple[NDArray, NDArray]:
    """Deal the terms into layers that hold at most one term per result blade.

    Returns the operands' indices `(operands, layers, results)` and the values `(layers, results)`.
    """
    order = np.argsort(table.indices[:, -1], kind="stable")
    targets = table.indices[order, -1]
    layer = np.arange(len(targets)) - np.searchsorted(targets, targets)
    values = np.zeros((layer.max() + 1, table.shape[-1]))
    sources = np.zeros((len(table.shape) - 1, *values.shape), np.int32)
    values[layer, targets] = table.values[order]
    sources[:, layer, targets] = table.indices[order, :-1].T
    return sources, values


def _take(x: Array, positions: NDArray, axis: int) -> Array:
    if positions.ndim == 1 and (positions == positions[0]).all():
        return lax.slice_in_dim(x, positions[0], positions[0] + 1, axis=axis)
    return _gather(x, positions, axis)


def _gather(x: Array, positions: Array | NDArray, axis: int) -> Array:
    return x.at[(slice(None),) * axis + (positions,)].get(
        mode="promise_in_bounds", wrap_negative_indices=False
    )


def _terms(sources: NDArray, values: NDArray, axis: int, operands: tuple[Array, ...]) -> Array:
    shape = (1,) * axis + values.shape + (1,) * (operands[0].ndim - axis - 1)
    scale = values.reshape(shape).astype(operands[0].dtype)
    factors = [_take(x, positions, axis) for x, positions in zip(operands, sources, strict=True)]
    return functools.reduce(operator.mul, factors) * scale


def rows(table: Table, axis: int, *operands: Array) -> Array:
    """A multiply-add of signed, permuted blades per layer: all result blades at once."""
    sources, values = _layers(table)
    layers = (_terms(sources[:, i], values[i], axis, operands) for i in range(len(values)))
    return functools.reduce(operator.add, layers)


def gathered(table: Table, axis: int, *operands: Array) -> Array:
    """Gather every term and sum: a program of constant size, for large tables."""
    return _terms(*_layers(table), axis, operands).sum(axis)


def looped(table: Table, axis: int, *operands: Array) -> Array:
    """`rows` as a loop over the layers, in blocks of elements: for large tables and batches."""
    sources, values = _layers(table)
    moved = [jnp.moveaxis(x, axis, 0) for x in operands]
    count = moved[0][0].size
    size = min(max(BLOCK_ENTRIES // table.shape[-1], 1), count)

    def block(blades: list[Array]) -> Array:
        def add(total: Array, layer: tuple[Array, Array]) -> tuple[Array, None]:
            factors = [_gather(x, at, 0) for x, at in zip(blades, layer[0], strict=True)]
            return total + functools.reduce(operator.mul, factors) * layer[1][:, None], None

        total = jnp.zeros_like(blades[0], shape=(table.shape[-1], size))
        layers = jnp.asarray(sources.swapaxes(0, 1)), jnp.asarray(values, total.dtype)
        return lax.scan(add, total, layers, unroll=4)[0]

    padded = (jnp.pad(x.reshape(len(x), -1), ((0, 0), (0, -count % size))) for x in moved)
    blocks = lax.map(block, [x.reshape(len(x), -1, size).swapaxes(0, 1) for x in padded])
    out = blocks.swapaxes(0, 1).reshape(table.shape[-1], -1)[:, :count]
    return jnp.moveaxis(out.reshape(-1, *moved[0].shape[1:]), 0, axis)


KERNELS: dict[str, Callable[..., Array]] = {
    "unrolled": unrolled,
    "fused": fused,
    "blocked": blocked,
    "selected": selected,
    "rows": rows,
    "gathered": gathered,
    "looped": looped,
}


def choose(
    platform: str, table: Table, axis: int | None, shape: tuple[int, ...]
) -> Callable[..., Array]:
    """The fastest kernel for operands of this shape. `axis` is None for an array per blade."""
    elements = math.prod(shape) // shape[axis or 0]
    if len(table.values) > MAX_UNROLLED_TERMS:
        # A CPU would store every term of every element; an accelerator fuses their sum.
        return looped if platform == "cpu" and elements > 8 else gathered
    if platform != "cpu":
        return unrolled
    if axis is None:
        return fused
    if axis < len(shape) - 1:
        return rows if elements < 8192 else fused
    if max(table.shape) <= 8:
        return selected
    return gathered if elements < 64 else blocked
