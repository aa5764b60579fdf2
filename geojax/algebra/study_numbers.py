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
from jax import Array, lax

from geojax.algebra import numerics
from geojax.algebra.arithmetic import Element
from geojax.algebra.fusion import store

StudyNumber = Sequence[Array]


def square_of_quadvector(x: Element) -> Array | None:
    """q of a Study number; None if it has no 4-vector part, or one that must square to 0."""
    if 4 not in x.grades or x.algebra.p + x.algebra.q < 4:
        return None
    return x.grade(4).squared_norm()


def symmetric_product(x: Element, y: Element) -> Element:
    """A product that is known to be a Study number."""
    return x.product("geometric", y, (0, 4))


def times_bivector(factor: StudyNumber, like: Element, bivector: Element) -> Element:
    """`(factor[0] + factor[1] Q) * bivector`, where Q is the 4-vector part of `like`."""
    if 4 not in like.grades:
        return bivector * factor[0]
    return (like.grade(4) * factor[1] + factor[0]).product("geometric", bivector, (2,))


def _times(x: StudyNumber, y: StudyNumber, q: Array) -> StudyNumber:
    return x[0] * y[0] + x[1] * y[1] * q, x[0] * y[1] + x[1] * y[0]


def _series(series: Sequence[float], a: Array, q: Array, small: Array) -> StudyNumber:
    a, q = jnp.where(small, a, 0), jnp.where(small, q, 0)
    *lower, last = numerics.needed_terms(series, a)
    even, odd = jnp.full_like(a, last), jnp.zeros_like(a)
    for coefficient in reversed(lower):
        even, odd = _times((even, odd), (a, jnp.ones_like(a)), q)
        even += coefficient
    return even, odd


def _select(condition: Array, chosen: StudyNumber, otherwise: StudyNumber) -> StudyNumber:
    return jnp.where(condition, chosen[0], otherwise[0]), jnp.where(
        condition, chosen[1], otherwise[1]
    )


def _from_eigenvalues(upper: Array, lower: Array, root: Array) -> StudyNumber:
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


def cos_sinc(a: Array, q: Array | None, hyperbolic: bool) -> tuple[StudyNumber, StudyNumber]:
    """`numerics.cos_sinc` of a Study number."""
    if q is None:
        c, s = numerics.cos_sinc(a, hyperbolic)
        return (c, -s / 2), (s, numerics.sinc_slope(a, c, s))
    small = a * a + jnp.abs(q) < 0.5
    by_eigenvalues, first, second, root = _split(a, q, small)
    first, second, root = store([first, second, root])
    (c1, s1), (c2, s2) = (store(numerics.cos_sinc(t, hyperbolic)) for t in (first, second))
    twist = (s1 * c2 - c1 * s2) / root
    cos = _select(by_eigenvalues, _from_eigenvalues(c1, c2, root), (c1 * c2, -s1 * s2 / 2))
    sinc = _select(
        by_eigenvalues, _from_eigenvalues(s1, s2, root), (s1 * c2 + twist * second, -twist / 2)
    )
    return (
        _select(small, _series(numerics.COS_SERIES, a, q, small), cos),
        _select(small, _series(numerics.SINC_SERIES, a, q, small), sinc),
    )


def inverse_sqrt(a: Array, q: Array | None) -> StudyNumber:
    """The principal `(a + Q) ** -0.5`."""
    if q is None:
        root = lax.rsqrt(a)
        return root, -0.5 * root * root * root
    modulus = jnp.sqrt(a * a - q)
    # For negative a, modulus + a would cancel.
    total = jnp.where(a >= 0, modulus + a, -q / (modulus + jnp.abs(a)))
    root = jnp.sqrt(total / 2)
    return root / modulus, -0.5 / (root * modulus)


def angle_over_sine(a: Array, q: Array) -> StudyNumber:
    """`t / sin(t)` for `cos(t) = a + Q`, where `a > -1`: the product of `1 / cos(t / 2**k)`."""

    def halve(_: int, state: Sequence[Array]) -> Sequence[Array]:
        even, odd, *product = state
        even, odd = (1 + even) / 2, odd / 2
        even = jnp.sqrt((even + jnp.sqrt(even * even - odd * odd * q)) / 2)
        odd = odd / (2 * even)
        return store([even, odd, *_times(product, (even, odd), q)])

    halvings = jnp.finfo(a.dtype).nmant // 4 + 2
    one = jnp.ones_like(a)
    cos_even, cos_odd, *product = lax.fori_loop(0, halvings, halve, store([a, one, one, 0 * one]))
    # The other factors make sin(s) / s of the last angle: (2 + cos(s)) / 3, to within s**4 / 180.
    even, odd = _times(product, ((2 + cos_even) / 3, cos_odd / 3), q)
    modulus = even * even - odd * odd * q
    return store([even / modulus, -odd / modulus])
