"""Scalar functions whose values and derivatives are right where the plain formulas give 0/0."""

import functools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array, lax

# Taylor coefficients in t, enough for float64 within the radii where they are used.
COS_SERIES = tuple((-1) ** k / math.factorial(2 * k) for k in range(12))
SINC_SERIES = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(12))
ATANC_SERIES = tuple((-1) ** k / (2 * k + 1) for k in range(18))
ATANC_RADIUS = 0.05
_SHORT_PI = 3.140625  # so few digits that its multiples are exact


def needed_terms(series: Sequence[float], like: Array) -> Sequence[float]:
    """The whole series in float64, and the first two thirds in narrower types."""
    return series if like.dtype == jnp.float64 else series[: 2 * len(series) // 3]


def polynomial(series: Sequence[float], t: Array) -> Array:
    """`sum(series[k] * t**k)`."""
    *lower, last = needed_terms(series, t)
    return functools.reduce(lambda total, c: total * t + c, reversed(lower), jnp.full_like(t, last))


@jax.custom_jvp
def safe_sqrt(x: Array) -> Array:
    """The square root; 0, with every derivative 0, where `x <= 0`."""
    return jnp.sqrt(jnp.maximum(x, 0))


@safe_sqrt.defjvp
def _safe_sqrt_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    root = safe_sqrt(*primals)
    return root, tangents[0] * jnp.where(root == 0, 0, 0.5 / jnp.where(root == 0, 1, root))


def safe_norm(x: Array, axis: int = -1, keepdims: bool = False) -> Array:
    """The Euclidean norm along an axis, with gradient 0 at zero."""
    return safe_sqrt(jnp.sum(x * x, axis, keepdims=keepdims))


def magnitude(arrays: Sequence[Array]) -> Array:
    """A constant to divide by, so that squares neither overflow nor vanish. 1 where all are 0."""
    largest = functools.reduce(jnp.maximum, map(jnp.abs, lax.stop_gradient(list(arrays))))
    return jnp.where(largest == 0, 1, largest)


def cos_sinc(t: Array, hyperbolic: bool = False) -> tuple[Array, Array]:
    """`cos(a)` and `sin(a) / a` as smooth functions of `t = a**2`.

    With `hyperbolic`, t may be negative, where the two continue as cosh and sinh.

    Example:
        >>> cos_sinc(jnp.array(0.0))
        (Array(1., dtype=float32...), Array(1., dtype=float32...))
    """
    # One series serves every angle, less its half turns. Unlike XLA's sine, it vectorises on a CPU.
    small = jnp.abs(t) < 2
    angle = jnp.sqrt(jnp.where(small, 1, jnp.abs(t)))
    halves = jnp.round(angle * (1 / math.pi))
    rest = jnp.clip(angle - halves * _SHORT_PI - halves * (math.pi - _SHORT_PI), -2, 2)
    sign = jnp.where(2 * jnp.floor(halves / 2) == halves, 1, -1).astype(t.dtype)
    square = jnp.where(small, t, rest * rest)
    cos = sign * polynomial(COS_SERIES, square)
    sinc = polynomial(SINC_SERIES, square) * jnp.where(small, 1, sign * rest / angle)
    if hyperbolic:
        boost = (t < 0) & ~small
        growth = jnp.exp(jnp.where(boost, angle, 0))
        cos = jnp.where(boost, (growth + 1 / growth) / 2, cos)
        sinc = jnp.where(boost, (growth - 1 / growth) / (2 * angle), sinc)
    return cos, sinc


def atanc(t: Array, adjacent: Array, hyperbolic: bool = False) -> Array:
    """`arctan2(s, adjacent) / s` as a function of `t = s**2`, smooth at 0 if `adjacent > 0`.

    With `hyperbolic`, t may be negative, where it continues as artanh.
    """
    small = (jnp.abs(t) < ATANC_RADIUS * adjacent**2) & (adjacent > 0)
    opposite = jnp.sqrt(jnp.where(small, 1, jnp.abs(t)))
    angle = jnp.arctan2(opposite, adjacent)
    if hyperbolic:
        boost = (t < 0) & ~small
        tanh = jnp.where(boost, opposite, 0) / jnp.where(boost, adjacent, 1)
        angle = jnp.where(boost, jnp.arctanh(tanh), angle)
    side = jnp.where(small, adjacent, 1)
    series = polynomial(ATANC_SERIES, jnp.where(small, t, 0) / side**2) / side
    return jnp.where(small, series, angle / opposite)
