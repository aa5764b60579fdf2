"""Functions of Study numbers `a + Q`, where Q is a 4-vector with the scalar square q.

Below six dimensions, minus the square of a bivector is such a number, so a power series in the
bivector comes down to two scalars: `f(a + Q) = f0 + f1 Q`. There are two closed forms. One uses
the eigenvalues `a +- sqrt(q)` and is singular for a simple rotation (q = 0). The other uses the
angles of the two invariant planes and is singular when they are equal (q = a**2). We take
whichever is far from its singularity, and a Taylor series near zero, where they meet.

Passing `q=None` says that Q always squares to zero, as in PGA, and skips the second plane.
"""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array

from geojax.algebra import numerics

Study = tuple[Array, Array]


def _series(series: Sequence[float], a: Array, q: Array | None, small: Array) -> Study:
    a = jnp.where(small, a, 0)
    q = None if q is None else jnp.where(small, q, 0)
    *lower, last = numerics.needed_terms(series, a)
    even, odd = jnp.full_like(a, last), jnp.zeros_like(a)
    for coefficient in reversed(lower):
        constant = coefficient if q is None else coefficient + odd * q
        even, odd = even * a + constant, even + odd * a
    return even, odd


def _select(condition: Array, chosen: Study, otherwise: Study) -> Study:
    return jnp.where(condition, chosen[0], otherwise[0]), jnp.where(
        condition, chosen[1], otherwise[1]
    )


def _from_eigenvalues(upper: Array, lower: Array, root: Array) -> Study:
    return (upper + lower) / 2, (upper - lower) / (2 * root)


def _split(a: Array, q: Array, small: Array) -> tuple[Array, Array, Array, Array]:
    """Whether to use eigenvalues; the pair to evaluate at; and their gap, or half of it.

    The pair is the eigenvalues, or else the squared angles: the roots of `t**2 - a t + q / 4`.
    """
    a, q = jnp.where(small, 0.5, a), jnp.where(small, 0, q)
    by_eigenvalues = q > a * a / 2
    root = jnp.sqrt(jnp.where(by_eigenvalues, q, a * a - q))
    root = jnp.where(by_eigenvalues | (a >= 0), root, -root)
    first = jnp.where(by_eigenvalues, a + root, (a + root) / 2)
    second = jnp.where(by_eigenvalues, a - root, q / (4 * first))
    return by_eigenvalues, first, second, root


def cos_sinc(a: Array, q: Array | None, hyperbolic: bool) -> tuple[Study, Study]:
    """`numerics.cos_sinc` of a Study number."""
    if q is None:
        small = jnp.abs(a) < 1
        far = jnp.where(small, 1, a)
        c, s = numerics.cos_sinc(a, hyperbolic)
        slope = _series(numerics.SINC_SERIES, a, None, small)[1]
        return (c, -s / 2), (s, jnp.where(small, slope, (c - s) / (2 * far)))
    small = a * a + jnp.abs(q) < 0.5
    by_eigenvalues, first, second, root = _split(a, q, small)
    (c1, s1), (c2, s2) = numerics.cos_sinc(first, hyperbolic), numerics.cos_sinc(second, hyperbolic)
    twist = (s1 * c2 - c1 * s2) / root
    cos = _select(by_eigenvalues, _from_eigenvalues(c1, c2, root), (c1 * c2, -s1 * s2 / 2))
    sinc = _select(
        by_eigenvalues, _from_eigenvalues(s1, s2, root), (s1 * c2 + twist * second, -twist / 2)
    )
    return (
        _select(small, _series(numerics.COS_SERIES, a, q, small), cos),
        _select(small, _series(numerics.SINC_SERIES, a, q, small), sinc),
    )


def atanc(a: Array, q: Array | None, hyperbolic: bool) -> Study:
    """`arctan(s) / s` for `s**2 = a + Q`, whose eigenvalues lie in the unit disc."""
    square = jnp.zeros_like(a) if q is None else q
    small = a * a + jnp.abs(square) < numerics.ATANC_RADIUS**2 / 2
    if q is None:
        far = jnp.where(small, 0.5, a)
        value = numerics.atanc(far, jnp.ones_like(far), hyperbolic)
        closed = value, (1 / (1 + far) - value) / (2 * far)
    else:
        by_eigenvalues, first, second, root = _split(a, q, small)
        # For the two planes, the addition formula gives the tangents of twice their angles.
        scale, shift = jnp.where(by_eigenvalues, 1, 4), jnp.where(by_eigenvalues, 0, root)
        g1 = numerics.atanc(scale * first, 1 - shift, hyperbolic)
        g2 = numerics.atanc(scale * second, 1 + shift, hyperbolic)
        by_planes = (first * g1 - second * g2) / root, (g2 - g1) / (2 * root)
        closed = _select(by_eigenvalues, _from_eigenvalues(g1, g2, root), by_planes)
    return _select(small, _series(numerics.ATANC_SERIES, a, q, small), closed)


def inverse_sqrt(a: Array, q: Array | None) -> Study:
    """The principal `(a + Q) ** -0.5`."""
    if q is None:
        return 1 / jnp.sqrt(a), -0.5 / jnp.sqrt(a) / a
    modulus = jnp.sqrt(a * a - q)
    # For negative a, modulus + a would cancel.
    total = jnp.where(a >= 0, modulus + a, -q / (modulus + jnp.abs(a)))
    root = jnp.sqrt(total / 2)
    return root / modulus, -0.5 / (root * modulus)
