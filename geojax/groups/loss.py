"""The exact cross-entropy over a whole multiplication table, with its gradient in the same pass.

The table is cut into tiles. Each tile goes through the three matrix products of a step (logits,
and the gradients of both layers) while its hidden layer is still in cache, so memory grows with
order x width and not with order^2 x width. With a shared embedding the logits are symmetric in
(g, h), and the tiles below the diagonal are skipped.
"""

import functools
import math
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from geojax.groups.network import ACTIVATIONS, scaled_layers

_matmul = functools.partial(jnp.matmul, precision="highest")

_CPU_TILE_SIDE = 24
_ACCELERATOR_TILE_ELEMENTS = 2**26


class Score(NamedTuple):
    """How well a network knows the table.

    Attributes:
        loss: The softmax cross-entropy, summed over all N^2 pairs.
        excess_loss: loss - N^2 ln N, computed without cancellation.
        accuracy: The share of pairs whose product has the largest logit. A tie is a miss.
    """

    loss: Array
    excess_loss: Array
    accuracy: Array


class Tiling(NamedTuple):
    """The shape of a tile, and whether its sums are written out term by term."""

    rows: int
    columns: int
    unrolled: bool


def choose_tiling(order: int, width: int, shared: bool) -> Tiling:
    """Tiles that fit a CPU's cache, or that fill an accelerator."""

    def side(limit: int) -> int:
        return math.ceil(order / math.ceil(order / limit))

    if jax.default_backend() != "cpu":
        length = side(max(math.isqrt(_ACCELERATOR_TILE_ELEMENTS // max(order, width)), 8))
        return Tiling(length, length, unrolled=False)
    if shared:
        return Tiling(side(16), side(16), unrolled=True)
    return Tiling(side(12), side(_CPU_TILE_SIDE), unrolled=True)


def table_loss(
    params: Mapping[str, Array],
    table: Int[Array, "order order"],
    activation: str = "Quad",
    tiling: Tiling | None = None,
) -> Score:
    """Score a `CompositionNetwork` on every pair. Differentiable in `params`.

    A shared embedding needs a symmetric table.
    """
    embeddings, readout = scaled_layers(params)
    tiling = tiling or choose_tiling(*readout.shape, shared=len(embeddings) == 1)
    return _score(activation, tiling, embeddings, readout, jnp.asarray(table))


@jax.custom_jvp
def scaled_logits_loss(
    scale: Array, logits: Float[Array, "order order order"], table: Int[Array, "order order"]
) -> Score:
    """Score `scale * logits`, in O(order^3). Differentiable in `scale` alone."""
    return _scaled_logits_jvp((scale, logits, table), (scale,))[0]


@scaled_logits_loss.defjvp
def _scaled_logits_jvp(
    primals: tuple[Array, ...], tangents: tuple[Array, ...]
) -> tuple[Score, Score]:
    scale, logits, table = primals
    logits = logits.reshape(table.size, -1)
    terms, residual = _softmax_residual(scale * logits, table.ravel())
    return _total(terms, len(table)), _change((residual * logits).sum() * tangents[0])


def _total(terms: Array, order: int) -> Score:
    loss, excess, hits = terms.sum(axis=1)
    return Score(loss, excess, hits / order**2)


def _change(of_loss: Array) -> Score:
    return Score(of_loss, of_loss, jnp.zeros_like(of_loss))


def _softmax_residual(
    logits: Float[Array, "pairs order"], targets: Int[Array, " pairs"]
) -> tuple[Float[Array, "3 pairs"], Float[Array, "pairs order"]]:
    """Each pair's terms of a `Score`, and the gradient of its loss: softmax - one-hot."""
    order = logits.shape[1]
    is_target = targets[:, None] == jnp.arange(order, dtype=targets.dtype)
    right = jnp.where(is_target, logits, 0).sum(axis=1)
    best_wrong = jnp.where(is_target, -jnp.inf, logits).max(axis=1)
    top = jnp.maximum(right, best_wrong)
    shifted = logits - top[:, None]
    exponentials = jnp.exp(shifted)
    total = exponentials.sum(axis=1)
    excess = jnp.log1p(jnp.expm1(shifted).sum(axis=1) / order)
    terms = [jnp.log(total) + (top - right), excess + (top - right), right > best_wrong]
    return jnp.stack(terms), exponentials * (1 / total)[:, None] - is_target


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _score(
    activation: str, tiling: Tiling, embeddings: Array, readout: Array, table: Array
) -> Score:
    return _score_and_gradients(activation, tiling, embeddings, readout, table)[0]


@_score.defjvp
def _score_jvp(
    activation: str, tiling: Tiling, primals: tuple[Array, ...], tangents: tuple[Array, ...]
) -> tuple[Score, Score]:
    score, d_embeddings, d_readout = _score_and_gradients(activation, tiling, *primals)
    change = (d_embeddings * tangents[0]).sum() + (d_readout * tangents[1]).sum()
    return score, _change(change)


def _score_and_gradients(
    activation: str, tiling: Tiling, embeddings: Array, readout: Array, table: Array
) -> tuple[Score, Array, Array]:
    order, shared = len(table), len(embeddings) == 1
    rows, columns, _ = tiling
    corners, counts = _tiles(order, tiling, shared)

    def add_tile(sums: tuple[Array, ...], tile: tuple[Array, Array]) -> tuple[tuple, None]:
        terms, d_left, d_right, d_readout = sums
        (g, h), count = tile
        new = _tile(
            ACTIVATIONS[activation],
            tiling,
            lax.dynamic_slice_in_dim(embeddings[0], g, rows),
            lax.dynamic_slice_in_dim(embeddings[-1], h, columns),
            readout,
            lax.dynamic_slice(table, (g, h), (rows, columns)).ravel(),
            count,
        )
        d_left, d_right = _add_rows(d_left, g, new[1]), _add_rows(d_right, h, new[2])
        return (terms + new[0], d_left, d_right, d_readout + new[3]), None

    zeros = jnp.zeros_like(readout)
    sums = (jnp.zeros_like(readout, shape=(3, rows * columns)), zeros, zeros, zeros)
    if len(corners) <= 4:
        for tile in zip(corners.tolist(), counts.astype(readout.dtype), strict=True):
            sums, _ = add_tile(sums, tile)
    else:
        sums, _ = lax.scan(add_tile, sums, (corners, counts.astype(readout.dtype)), unroll=2)
    terms, d_left, d_right, d_readout = sums
    d_embeddings = (d_left + d_right)[None] if shared else jnp.stack([d_left, d_right])
    return _total(terms, order), d_embeddings, d_readout


def _tiles(order: int, tiling: Tiling, shared: bool) -> tuple[np.ndarray, np.ndarray]:
    """The corner of each tile, and how often each of its pairs counts.

    The last tiles of a row or column slide back to stay inside the table, and what they then
    cover twice counts zero times.
    """
    corners, counts = [], []
    for g in range(0, order, tiling.rows):
        for h in range(g if shared else 0, order, tiling.columns):
            top, left = min(g, order - tiling.rows), min(h, order - tiling.columns)
            row = np.arange(top, top + tiling.rows)[:, None]
            column = np.arange(left, left + tiling.columns)
            count = (row >= g) & (column >= h)
            corners.append((top, left))
            counts.append((count * (1 + np.sign(column - row)) if shared else count).ravel())
    return np.array(corners, np.int32), np.array(counts, np.int8)


def _tile(
    act: Callable[[Array], Array],
    tiling: Tiling,
    left: Array,
    right: Array,
    readout: Array,
    targets: Array,
    count: Array,
) -> tuple[Array, Array, Array, Array]:
    inputs = left[:, None] + right
    hidden = act(inputs).reshape(len(targets), -1)
    terms, residual = _softmax_residual(_matmul(hidden, readout.T), targets)
    residual *= count[:, None]
    d_hidden = _matmul(residual, readout).reshape(inputs.shape)

    def chain(x: Array, d_act: Array) -> Array:
        return jax.jvp(act, (x,), (d_act,))[1]

    if tiling.unrolled:
        # XLA's CPU back end fuses a sum of slices into one pass, but not a reduction.
        d_left = _sum(chain(left + right[h], d_hidden[:, h]) for h in range(len(right)))
        d_right = _sum(chain(left[g] + right, d_hidden[g]) for g in range(len(left)))
    else:
        d_inputs = chain(inputs, d_hidden)
        d_left, d_right = d_inputs.sum(axis=1), d_inputs.sum(axis=0)
    return terms * count, d_left, d_right, _matmul(residual.T, hidden)


def _sum(terms: Iterable[Array]) -> Array:
    return functools.reduce(operator.add, terms)


def _add_rows(array: Array, start: Array, rows: Array) -> Array:
    current = lax.dynamic_slice_in_dim(array, start, len(rows))
    return lax.dynamic_update_slice_in_dim(array, current + rows, start, axis=0)
