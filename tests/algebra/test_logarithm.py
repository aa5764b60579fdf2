"""log, roots, the nearest rotor and the invariant planes, against matrix exponentials."""

import functools

import jax
import numpy as np
import pytest
from scipy.linalg import expm

from geojax.algebra import Algebra, conformal, pga, rotations

close = functools.partial(np.testing.assert_allclose, rtol=0, atol=1e-5)


@functools.cache
def even_table(algebra):
    even = algebra.blade_indices(*algebra.even_grades)
    return algebra.table("geometric", even, even, even).to_dense()


def times(algebra, a, b):
    return (b[..., None, :] @ np.tensordot(a, even_table(algebra), 1))[..., 0, :]


def as_even(algebra, bivectors):
    return bivectors @ np.eye(bivectors.shape[-1], algebra.size // 2, 1)


def exponential(algebra, bivectors):
    return expm(np.tensordot(as_even(algebra, bivectors), even_table(algebra), 1))[..., 0, :]


def awkward_bivectors(algebra, count, rng):
    """Angles at and near those where planes tie or make full turns, in commuting basis planes."""
    names = [algebra.blade_names[i] for i in algebra.blade_indices(2)]
    digits = [name[1] for name in algebra.blade_names[1 : algebra.dimension + 1]]
    bivectors = np.zeros((count, len(names)))
    for row in bivectors:
        order = rng.permutation(digits)
        angle = rng.uniform(0, np.pi)
        for pair in zip(order[::2], order[1::2], strict=False):
            name = "e" + "".join(sorted(pair))
            turns = algebra.blade_norms[algebra.blade_index(name)] > 0
            choices = [0, np.pi / 2, np.pi, angle, np.pi - angle] if turns else [0, 0.5, 1]
            nudge = rng.choice([0, 0, 1e-6, 1e-4, 1e-2, 0.2]) * rng.normal()
            row[names.index(name)] = (rng.choice(choices) + nudge) * rng.choice([-1, 1])
    return bivectors


def rotors(algebra, count):
    """Awkward ones as they are and in a random frame, and the exponentials of random bivectors."""
    rng = np.random.default_rng(0)
    awkward = exponential(algebra, awkward_bivectors(algebra, count, rng))
    sizes = np.array([1 if algebra.blade_norms[i] > 0 else 0.2 for i in algebra.blade_indices(2)])
    random = rng.normal(size=(count, len(sizes))) * sizes
    frame, back = exponential(algebra, random), exponential(algebra, -random)
    return np.vstack([awkward, times(algebra, times(algebra, frame, awkward), back), frame])


def log_errors(algebra, r):
    log = algebra.multivector(r, algebra.even_grades).log().to_array(compact=True)
    log, size = np.asarray(log, float), abs(r).max(-1)
    known = np.isfinite(log).all(-1)
    errors = np.full(len(r), np.nan)
    again = exponential(algebra, log[known, 1:]) * np.exp(log[known, :1])
    errors[known] = abs(again - r[known]).max(-1) / size[known]
    return errors


@pytest.mark.parametrize("signature", [(3,), (3, 0, 1), (4,), (1, 3), (5,), (4, 1), (6,)], ids=str)
@pytest.mark.optimised
def test_every_rotor_is_the_exponential_of_its_logarithm(signature):
    algebra = Algebra(*signature)
    r = rotors(algebra, 300 if algebra.dimension < 6 else 40)
    assert log_errors(algebra, r).max() < 1e-4


@pytest.mark.optimised
def test_the_negative_of_a_translator_has_a_logarithm():
    shifts = np.random.default_rng(0).normal(size=(900, 3))
    for module in (pga, conformal):
        r = -np.asarray(module.translator(shifts).to_array(compact=True))
        assert log_errors(module.ALGEBRA, r).max() < 1e-4


@pytest.mark.optimised
def test_the_negative_of_a_boost_has_a_logarithm():
    algebra, rng = Algebra(1, 3), np.random.default_rng(0)
    boosts = rng.normal(size=(900, 6)) * [0.5, 0.5, 0.5, 0, 0, 0]
    random = rng.normal(size=(900, 6)) * [0.2, 0.2, 0.2, 1, 1, 1]
    frame, back = exponential(algebra, random), exponential(algebra, -random)
    r = -times(algebra, times(algebra, frame, exponential(algebra, boosts)), back)
    assert log_errors(algebra, r).max() < 1e-4


@pytest.mark.optimised
def test_conformal_screws_near_a_full_turn_are_right_or_nan():
    axes, shifts = np.random.default_rng(0).normal(size=(2, 900, 3))
    shifts[::2] = axes[::2]
    gaps = np.geomspace(1e-6, 1, 900)
    turns = rotations.from_axis_angle(axes, 2 * np.pi - gaps)
    r = np.asarray(conformal.motor(turns, shifts).to_array(compact=True), float)
    errors = log_errors(conformal.ALGEBRA, r)
    assert np.nanmax(errors) < 5e-3 and np.isfinite(errors[gaps > 0.2]).all()


def test_roots_and_interpolation_where_two_angles_add_up_to_a_full_turn():
    algebra = Algebra(4)
    r = rotors(algebra, 300)
    x = algebra.multivector(r, algebra.even_grades)
    for root in (x.sqrt(), algebra.identity().interpolate(x, 0.5, shortest=False)):
        root = np.asarray(root.to_array(compact=True))
        close(times(algebra, root, root), r)


def test_roots_of_zero_and_of_a_number_plus_a_null_vector():
    assert pga.ALGEBRA.scalar(0).sqrt() == 0
    assert (4 + pga.ALGEBRA.blades.e0).sqrt().isclose(2 + 0.25 * pga.ALGEBRA.blades.e0)


@pytest.mark.parametrize("signature", [(3, 0, 1), (4, 1), (5, 0, 1)], ids=str)
def test_to_rotor_undoes_scale_and_drift(signature):
    algebra = Algebra(*signature)
    r = rotors(algebra, 4)
    drift = np.random.default_rng(0).normal(size=r.shape) * 0.02
    drift[:, : 1 + len(algebra.blade_indices(2))] = 0
    x = times(algebra, r, 3 * (np.eye(r.shape[1])[0] + drift))
    close(algebra.multivector(x, algebra.even_grades).to_rotor().to_array(compact=True), r)


@pytest.mark.parametrize("signature", [(4, 1), (5, 0, 1), (8,)], ids=str)
def test_a_bivector_is_the_sum_of_simple_parts_that_commute(signature):
    algebra, rng = Algebra(*signature), np.random.default_rng(0)
    planes = algebra.blade_indices(2)
    b = np.vstack([awkward_bivectors(algebra, 100, rng), rng.normal(size=(100, len(planes)))])
    parts = [np.stack(x.components, -1) for x in algebra.bivector(b).decompose()]
    close(sum(parts), b)
    for kind, out, others in [("outer", 4, parts), ("commutator", 2, [b] * len(parts))]:
        table = algebra.table(kind, planes, planes, algebra.blade_indices(out)).to_dense()
        close(np.einsum("ijk,pni,pnj->pnk", table, parts, others, optimize=True), 0, atol=2e-4)


@pytest.mark.parametrize("signature", [(4,), (3, 0, 1)], ids=str)
def test_random_rotors_are_uniform_and_random_shifts_normal(signature):
    algebra = Algebra(*signature)
    rotor = algebra.random_rotor(jax.random.key(0), 20000, scale=3.0)
    rows = np.stack(rotor.metric_components(), -1)
    size = rows.shape[1]
    close(np.sum(rows**2, -1), 1), close(rows.mean(0), 0, atol=0.02)
    close(rows.T @ rows / len(rows), np.eye(size) / size, atol=0.01)
    if algebra.r:
        close(np.std(pga.to_translation(rotor), 0), 3, atol=0.06)
