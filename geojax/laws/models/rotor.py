"""Rotor: one O(3)-equivariant model for any vector law, made to extrapolate."""

import functools
import operator
from collections.abc import Mapping
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from geojax.algebra import Algebra, Multivector
from geojax.algebra.blades import join_blades, split_blades
from geojax.laws.kinds import Kind, Kinds
from geojax.laws.models.common import CROSS, columns, combine, like_rows
from geojax.nn import initializers
from geojax.nn.matmul import matmul

Vectors = Float[Array, "channels 3 n"]
Scalars = Float[Array, "channels n"]

UNIT_WEIGHTS = ("terms", "probes")
"""How the names of the weights start that the model uses as `unit_rows`."""

_POLAR, _AXIAL = Kind.VECTOR, Kind.AXIAL
_CROSSES = ((_POLAR, _AXIAL, _POLAR), (_POLAR, _POLAR, _AXIAL), (_AXIAL, _AXIAL, _AXIAL))
_SPACE = Algebra(3)

# Added to squared lengths, so that a coefficient levels off below the lengths seen in training.
_SOFTENING = 0.2
_LARGEST_LOG_GAIN = 8.0


class _Channels(NamedTuple):
    """The 3-vectors of one parity: first the inputs, then all that has been made of them."""

    values: Vectors
    inputs: int


_Pool = Mapping[Kind, _Channels]


def unit_rows(weight: Array) -> Array:
    """Each row over its length: a mixture that has a direction but no size of its own."""
    return weight * jax.lax.rsqrt(jnp.sum(weight**2, axis=-1, keepdims=True) + 1e-6)


class Rotor(nn.Module):
    """Rotations and cross products of the inputs, summed with learned power-law coefficients.

    The model keeps a growing pool of polar and of axial vectors. Below, each `W x` is its own
    learned mixture of the pool's vectors of one parity. A block adds to the pool

    - `R (W x) ~R`, where `R = exp(-W_s b / 2) ... exp(-W_1 b / 2)` and `b` are the axial vectors
      taken as bivectors; and then
    - `(W x) x (W x)`.

    The output is `sum_t (a_t + d_t . dots) exp(g + g_t) (W x)_t`. The log-gains `g` and `g_t` are
    linear in the logarithms of lengths and in one softplus layer on those and the dot products, so
    far from the data they are power laws. Scalar inputs scale vectors of the pool and count as
    invariants. For a scalar target the terms are dot products and constants.

    It commutes with rotations and reflections, and is smooth at zero inputs. It expects lengths
    of order 1 and turns in radians, and extrapolates when trained by `MODELS["Rotor"].recipe`.

    Attributes:
        kinds: The kinds of the inputs and of the target.
        depth: The number of blocks.
        channels: How many vectors each operation adds, per parity.
        stages: How many exponentials make up a rotor.
        terms: The number of terms in the output.
        probes: The number of learned dot products, per parity of the inputs.
        hidden: The width of the softplus layer.

    Examples:
        >>> model = Rotor(Kinds(["turn", "vector"], "vector"))
        >>> rows = jnp.ones((5, 6))
        >>> jax.eval_shape(model.init_with_output, jax.random.key(0), rows)[0].shape
        (5, 3)
    """

    kinds: Kinds
    depth: int = 2
    channels: int = 4
    stages: int = 4
    terms: int = 6
    probes: int = 3
    hidden: int = 16

    def __post_init__(self) -> None:
        if set(self.kinds.inputs) == {Kind.SCALAR}:
            raise ValueError("Rotor needs a vector among its inputs")
        if self.kinds.target is _POLAR and _POLAR not in self.kinds.inputs:
            raise ValueError("no law that commutes with reflections makes a vector of axial ones")
        if min(self.depth, self.channels, self.stages, self.terms, self.probes, self.hidden) < 1:
            raise ValueError("Rotor's sizes must be at least 1")
        super().__post_init__()

    @nn.compact
    def __call__(self, rows: Float[Array, "*batch width"]) -> Float[Array, "*batch c"]:
        given: dict[Kind, list[Array]] = {}
        parts = columns(self.kinds, jnp.asarray(rows, jnp.result_type(rows, jnp.float32)))
        for kind, part in zip(self.kinds.inputs, parts, strict=True):
            given.setdefault(_parity(kind), []).append(part)
        scalars = jnp.concatenate(given.pop(Kind.SCALAR)) if Kind.SCALAR in given else None
        inputs = {parity: _Channels(jnp.stack(xs), len(xs)) for parity, xs in given.items()}

        pool = inputs if scalars is None else _extend(inputs, self._scaled(inputs, scalars))
        for block in range(self.depth):
            if _AXIAL in pool:
                pool = _extend(pool, self._turned(pool, block))
            pool = _extend(pool, self._crossed(pool, block))
        terms, squares = self._terms(pool)
        weights = self._coefficients(len(terms), squares, inputs, scalars)
        return like_rows(jnp.sum(weights[:, None] * terms, axis=0), rows)

    def _weight(self, name: str, rows: int, spread: np.ndarray, like: Array) -> Array:
        """A matrix whose columns start with the given standard deviations."""

        def init(key: Array) -> Array:
            shape = (rows, len(spread))
            if not spread.any():
                return jnp.zeros(shape, like.dtype)
            return initializers.normal(1.0)(key, shape, like.dtype) * spread.astype(like.dtype)

        return self.param(name, init)

    def _mix(
        self, name: str, source: _Channels, count: int, scale: float, derived: float
    ) -> Vectors:
        """`count` mixtures. At first the derived channels weigh `derived` times the inputs."""
        values, inputs = source
        sizes = np.array([inputs, len(values) - inputs])
        spread = np.repeat(scale * np.array([1, derived]) / np.sqrt(np.maximum(sizes, 1)), sizes)
        weight = self._weight(name, count, spread, values)
        if name.startswith(UNIT_WEIGHTS):
            weight = unit_rows(weight)
        return matmul(weight, values.reshape(len(values), -1)).reshape(count, *values.shape[1:])

    def _scaled(self, pool: _Pool, scalars: Scalars) -> dict[Kind, Vectors]:
        source = _Channels(scalars[:, None], len(scalars))
        return {
            parity: self._mix(f"scales_{parity}", source, self.channels, 0.7, 0)
            * self._mix(f"scaled_{parity}", channels, self.channels, 1, 0)
            for parity, channels in pool.items()
        }

    def _turned(self, pool: _Pool, block: int) -> dict[Kind, Vectors]:
        count, scale = self.stages * self.channels, 0.25 / self.stages**0.5
        halves = self._mix(f"bivectors_{block}", pool[_AXIAL], count, scale, 0.1)
        vectors = [
            self._mix(f"turned_{block}_{parity}", channels, self.channels, 1, 0.7)
            for parity, channels in pool.items()
        ]
        halves = halves.reshape(self.stages, self.channels, *halves.shape[1:])
        return dict(zip(pool, _rotate(halves, jnp.stack(vectors)), strict=True))

    def _crossed(self, pool: _Pool, block: int) -> dict[Kind, Vectors]:
        is_last = block == self.depth - 1 and self.kinds.target is not Kind.SCALAR
        crosses = [
            (left, right, result)
            for left, right, result in _CROSSES
            if {left, right} <= pool.keys()
            and not (is_last and result is not _parity(self.kinds.target))
        ]
        factors = {}
        for parity, channels in pool.items():
            if uses := sum(cross[:2].count(parity) for cross in crosses):
                name = f"crossed_{block}_{parity}"
                mixed = self._mix(name, channels, uses * self.channels, 0.7, 0.7)
                factors[parity] = jnp.split(mixed, uses)
        made: dict[Kind, list[Vectors]] = {}
        for left, right, result in crosses:
            product = combine(CROSS, factors[left].pop(), factors[right].pop(), axis=1)
            made.setdefault(result, []).append(product / 2)
        return {parity: jnp.concatenate(products) for parity, products in made.items()}

    def _terms(self, pool: _Pool) -> tuple[Float[Array, "terms c n"], Scalars]:
        """The terms of the output, and the squared lengths of the vectors in them."""
        if self.kinds.target is not Kind.SCALAR:
            terms = self._mix("terms", pool[_parity(self.kinds.target)], self.terms, 1, 1)
            return terms, _dot(terms, terms)
        count = 2 * -(-self.terms // 2)
        factors = jnp.concatenate(
            [self._mix(f"terms_{parity}", source, count, 1, 1) for parity, source in pool.items()]
        )
        dots = _dot(factors[::2], factors[1::2]) / 3
        constants = jnp.ones_like(dots, shape=(count // 2, dots.shape[1]))
        return jnp.concatenate([dots, constants])[:, None], _dot(factors, factors)

    def _coefficients(
        self, count: int, squares: Scalars, inputs: _Pool, scalars: Scalars | None
    ) -> Scalars:
        sources = dict(inputs)
        all_squares, signed = [squares], []
        if scalars is not None:
            sources[Kind.SCALAR] = _Channels(scalars[:, None], len(scalars))
            signed.append(scalars)
        for kind, source in sources.items():
            probes = self._mix(f"probes_{kind}", source, 2 * self.probes, 1, 0)
            signed.append(_dot(probes[: self.probes], probes[self.probes :]) / kind.width)
            all_squares += [_dot(source.values, source.values), _dot(probes, probes)]
        logs = jnp.log(jnp.concatenate(all_squares) + _SOFTENING) / 2
        dots = jnp.concatenate(signed)
        one = jnp.ones_like(logs[:1])

        features = jnp.concatenate([one, logs, dots * jax.lax.rsqrt(1 + dots**2)])
        spread = np.r_[0.5, np.full(len(features) - 1, len(features) ** -0.5)]
        hidden = nn.softplus(2 * matmul(self._weight("hidden", self.hidden, spread, one), features))
        features = jnp.concatenate([one, logs, hidden / 2])
        # What all terms share is learned once, or they would make it up by cancelling each other.
        shared = self._weight("shared_gain", 1, np.zeros(len(features)), one)
        own = self._weight("own_gain", count, np.zeros(len(features)), one)
        log_gains = matmul(shared + 0.6 * own, features) / _LARGEST_LOG_GAIN
        amplitudes = self._weight("amplitudes", count, np.r_[0.1, np.zeros(len(dots))], one)
        gains = jnp.exp(_LARGEST_LOG_GAIN * jnp.tanh(log_gains))
        return matmul(amplitudes, jnp.concatenate([one, 0.3 * dots])) * gains


def _parity(kind: Kind) -> Kind:
    return _AXIAL if kind is Kind.TURN else kind


def _dot(a: Vectors, b: Vectors) -> Scalars:
    return jnp.sum(a * b, axis=1)


def _extend(pool: _Pool, new: Mapping[Kind, Vectors]) -> dict[Kind, _Channels]:
    extended = dict(pool)
    for parity, values in new.items():
        old, inputs = pool.get(parity, (values[:0], 0))
        extended[parity] = _Channels(jnp.concatenate([old, values]), inputs)
    return extended


def _rotate(
    halves: Float[Array, "stages channels 3 n"], vectors: Float[Array, "parities channels 3 n"]
) -> Float[Array, "parities channels 3 n"]:
    """Turn each channel by twice each of its `halves`, one after another."""
    # A rotation commutes with the dual, so axial vectors turn exactly as polar ones do.
    turns, points = (
        Multivector(_SPACE, (1,), split_blades(array, axis=2)) for array in (halves, vectors)
    )
    stages = (-turns.dual()).exp()
    parts = zip(*(split_blades(blade, axis=0) for blade in stages.components), strict=True)
    rotors = [Multivector(_SPACE, stages.grades, part) for part in parts]
    rotor = functools.reduce(operator.mul, reversed(rotors))
    return join_blades(rotor.sandwich(points).components, axis=2)
