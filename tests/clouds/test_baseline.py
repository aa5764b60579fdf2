import numpy as np
import pytest

from geojax import clouds
from geojax.clouds.baseline import SHELL_EDGES
from geojax.clouds.units import Units


@pytest.mark.parametrize("dimension", [2, 3])
def test_planted_weights_are_recovered_in_a_periodic_box(dimension, monkeypatch):
    monkeypatch.setattr("geojax.clouds.baseline._POINTS_AT_ONCE", 50)
    rng = np.random.default_rng(0)
    weights, data = rng.normal(size=11), []
    for points in rng.random((2, 120, dimension)):
        points[:30] = points[30:60] + 0.01 * rng.normal(size=(30, dimension))  # fill inner shells
        offsets = (points - points[:, None] + 0.5) % 1 - 0.5
        lengths = np.linalg.norm(offsets, axis=-1) + np.eye(120)
        pull = np.append(weights, 0)[np.digitize(lengths, 0.4 * SHELL_EDGES[1:])] / lengths
        targets = (pull[..., None] * offsets).sum(1)
        data.append(clouds.Cloud.of(points, target_vectors=targets, box=1.0))
    fit = clouds.ShellBaseline.fit(data[:1], Units.fit(data), reach=0.4)
    np.testing.assert_allclose(fit.weights[:, 0], weights, atol=1e-9)
    assert clouds.evaluate(fit, data[1:])["rotated_mse"] < 1e-18


@pytest.mark.reference
@pytest.mark.parametrize(("box", "expected"), [(1000.0, 0.401), (None, 0.453)])
def test_the_known_scores_on_real_haloes(reference_dir, box, expected):
    haloes = clouds.read_clouds(reference_dir / "data/halos_small.npy", clouds.Layout(box=box))
    fit = clouds.ShellBaseline.fit(haloes[:12], Units.fit(haloes[:1], 344.0), reach=130.0)
    errors = clouds.evaluate(fit, haloes[12:], symmetry_clouds=0)
    np.testing.assert_allclose([errors["mse"], errors["rotated_mse"]], expected, atol=1e-3)
