"""At any magnitude, and however badly conditioned, a result is right or it is not finite."""

import jax
import numpy as np
import pytest
from scipy.linalg import expm

from geojax.algebra import Algebra

pytestmark = pytest.mark.optimised

SCALES = np.geomspace(1e-20, 1e20, 81)[:, None]


def right_or_not_finite(actual, expected, at_least):
    """To 0.5% of the largest coefficient; and at least this share is finite."""
    actual, expected = (np.reshape(x, (len(x), -1)).astype(float) for x in (actual, expected))
    finite = np.isfinite(actual).all(-1)
    error, size = (abs(x[finite]).max(-1) for x in (actual - expected, expected))
    assert (error <= 5e-3 * size + 1e-36).all()
    assert finite.mean() >= at_least


@pytest.mark.parametrize("signature", [(3,), (1, 1), (2, 0, 1), (1, 3)], ids=str)
def test_magnitudes_from_1e_minus_20_to_1e20(signature):
    algebra = Algebra(*signature)
    grades, norms = np.array(algebra.blade_grades), np.array(algebra.blade_norms)
    noise = np.random.default_rng(0).normal(size=(81, algebra.size))

    def matrix(a):
        return np.einsum("ijk,ni->nkj", algebra.cayley, a.astype(float))

    a, plane = np.float32(noise * SCALES), 0.3 * noise * (grades == 2)
    rotor, root = (expm(matrix(plane * share))[..., 0] for share in (1, 0.5))

    @jax.jit
    def results(a, rotor):
        x, r = algebra.multivector(a), algebra.multivector(rotor).even()
        every = x.normalized(), x.inverse(), x.grade(2).exp(), r.to_rotor(), r.log(), r.sqrt()
        return x.norm(), *(y.to_array() for y in every)

    norm, unit, inverse, exp, nearest, log, sqrt = results(a, rotor * SCALES)
    expected_norm = np.sqrt(abs(a.astype(float) ** 2 @ norms))
    right_or_not_finite(norm, expected_norm, 1)
    right_or_not_finite(unit, a / expected_norm[:, None], 1)
    right_or_not_finite(inverse, np.linalg.inv(matrix(a))[..., 0], 0.95)
    with np.errstate(all="ignore"):
        right_or_not_finite(exp, expm(matrix(a * (grades == 2)))[..., 0], 0.5)
    right_or_not_finite(nearest, rotor, 1)
    right_or_not_finite(log, plane + np.log(SCALES) * (grades == 0), 1)
    right_or_not_finite(sqrt, root * np.sqrt(SCALES), 1)


def test_boosts_of_growing_rapidity():
    algebra, half = Algebra(1, 3), np.linspace(0, 20, 81)
    one, e12 = np.eye(16)[[0, 5]]
    boost = np.outer(np.cosh(half), one) + np.outer(np.sinh(half), e12)

    @jax.jit
    def results(half):
        r = (half * algebra.blades.e12).exp()
        return [y.to_array() for y in (r, r.inverse(), r.log() + 1, r.to_rotor(), r.normalized())]

    expected = boost, boost * (one - e12), one + np.outer(half, e12), boost, boost
    for actual, desired in zip(results(half), expected, strict=True):
        right_or_not_finite(actual, desired, 0.2)


@pytest.mark.parametrize("dimension", [3, 6])
def test_nearly_singular_multivectors(dimension):
    algebra = Algebra(dimension)
    gaps = np.array([0, *np.geomspace(1e-9, 1, 30)])
    a = np.float32(np.outer(gaps, np.eye(4)[0]) + np.array([1, 0.6, 0.8, 0]))
    x = algebra.multivector(dict(zip(("1", "e1", "e2", "e3"), a.T, strict=True)))
    inverse = x.inverse()
    actual = np.stack([inverse.coefficient(name) for name in ("1", "e1", "e2", "e3")], -1)
    expected = a * [1, -1, -1, -1] / (a.astype(float) ** 2 @ [1, -1, -1, -1])[:, None]
    assert not np.isfinite(actual[0]).any()
    right_or_not_finite(actual, expected, 0.2)
