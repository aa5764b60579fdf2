"""The error measures, on predictors whose errors are known in closed form."""

from dataclasses import dataclass

import numpy as np
import pytest

from geojax import clouds
from geojax.clouds.evaluation import SYMMETRY_ERRORS
from geojax.clouds.units import Units


def centred(points):
    return points - points.mean(0)


def swirl(points):
    offsets = centred(points)
    return np.cross(offsets, offsets[np.linalg.norm(offsets, axis=1).argmax()])


def make(dimension=3):
    points = np.random.default_rng(0).normal(size=(3, 40, dimension))
    return [clouds.Cloud.of(p, target_vectors=2 * centred(p)) for p in points]


@dataclass
class Rule:
    function: object
    units = Units.fit(make(), target_scale=2.0)

    def predict(self, cloud):
        vectors = self.function(cloud.positions)[None, :, None]
        return clouds.Fields(np.zeros((1, len(cloud), 0)), vectors)


@pytest.mark.parametrize("dimension", [2, 3])
def test_an_equivariant_rule_has_its_exact_mse_and_no_symmetry_error(dimension):
    data = make(dimension)
    errors = clouds.evaluate(Rule(centred), data)
    squares = np.mean([centred(cloud.positions) ** 2 for cloud in data], axis=(0, 1))
    np.testing.assert_allclose([errors["mse"], errors["rotated_mse"]], squares.mean() / 4)
    np.testing.assert_allclose(errors["rmse"], [np.sqrt(squares)])
    assert max(errors[name] for name in SYMMETRY_ERRORS) < 1e-12


@pytest.mark.parametrize(
    ("function", "broken"),
    [
        (lambda p: p, {"translation_error"}),
        (lambda p: centred(p) * [1, 2, 3], {"rotation_error", "reflection_error"}),
        (swirl, {"reflection_error"}),
        (lambda p: p - p[0], {"shuffle_error"}),
    ],
)
def test_each_symmetry_error_sees_its_own_fault_alone(function, broken):
    errors = clouds.evaluate(Rule(function), make())
    assert {n for n in SYMMETRY_ERRORS if errors[n] > 1e-9} == broken


def test_the_published_measures_of_a_constant_and_of_an_equivariant_rule():
    degrees = np.array([15, 90, 160])
    chord = 2 * np.sin(np.radians(degrees) / 2)
    constant = clouds.axis_rotation_errors(Rule(lambda p: 0 * p + [2, 0, 0]), make(), degrees)
    np.testing.assert_allclose(constant["invariance_error"], 0)
    # Two of the three axes move the unit vector, and the mean is over three components.
    np.testing.assert_allclose(constant["equivariance_error"], [chord**2 * 2 / 9])

    turning = clouds.axis_rotation_errors(Rule(centred), make(), degrees)
    outputs = np.concatenate([centred(cloud.positions) for cloud in make()]) / 2
    from_axes = np.mean([np.linalg.norm(np.delete(outputs, k, 1), axis=1) for k in range(3)])
    np.testing.assert_allclose(turning["invariance_error"], [chord * from_axes])
    np.testing.assert_allclose(turning["equivariance_error"], 0, atol=1e-24)
