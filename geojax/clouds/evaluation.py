"""Accuracy and symmetry of a predictor, from raw coordinates to raw outputs."""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np
from scipy.spatial.transform import Rotation

from geojax.clouds.data import Cloud, Fields
from geojax.clouds.units import Units

SYMMETRY_ERRORS = ("rotation_error", "reflection_error", "translation_error", "shuffle_error")


class Predictor(Protocol):
    """Anything that predicts a cloud's targets, such as trained models or the linear baseline."""

    @property
    def units(self) -> Units:
        """Errors are measured in `units.targets`."""

    def predict(self, cloud: Cloud) -> Fields:
        """Each member's prediction in the user's units, with the members on the first axis."""


def evaluate(
    predictor: Predictor,
    clouds: Sequence[Cloud],
    *,
    symmetry_clouds: int = 16,
    seed: int = 0,
    progress: Callable[[int, int], None] | None = None,
) -> dict[str, np.ndarray]:
    """Errors in standardised targets, each of shape (members,). Every cloud counts the same.

    Each cloud gets its own random motions g, which move its vectors and its box too. Trees and
    graphs are rebuilt from the moved coordinates.

    - `mse`: mean of (f(p) - v)^2 over points and components.
    - `rotated_mse`: mean of (f(gp) - gv)^2, for a rotation.
    - `rotation_error`, `reflection_error`, `translation_error` (by about a cloud's width) and
      `shuffle_error`: the median of |f(gp) - g f(p)| / |f(p)|, in the Frobenius norm, over the
      first `symmetry_clouds` clouds.
    - `rmse`, the exception: (members, columns), in the user's units and `Fields.columns` order.
    """
    rng = np.random.default_rng(seed)
    squared, by_column, relative = [], [], []
    for index, cloud in enumerate(clouds):
        points, dimension = cloud.positions.shape
        rotation = _random_rotation(dimension, rng)
        prediction = predictor.predict(cloud)
        misses = prediction.columns() - cloud.targets.columns()
        by_column.append(np.mean(misses[:, cloud.scored] ** 2, axis=1))
        plain = predictor.units.targets.standardise(prediction).columns()
        rotated = _predict_turned(predictor, cloud, rotation)
        squared.append([_squared_error(predictor, cloud, result) for result in (plain, rotated)])
        if index < symmetry_clouds:
            mirror = rotation * np.r_[-1, np.ones(dimension - 1)]
            shift = np.ptp(cloud.positions) * rng.normal(size=dimension)
            order = rng.permutation(points)
            moved = (
                rotated,
                _predict_turned(predictor, cloud, mirror),
                _predict(predictor, cloud.moved(np.eye(dimension), shift)),
                _predict(predictor, cloud.take(order))[:, np.argsort(order)],
            )
            relative.append([_relative_error(result, plain) for result in moved])
        if progress:
            progress(index + 1, len(clouds))
    errors = dict(zip(("mse", "rotated_mse"), np.mean(squared, 0), strict=True))
    errors["rmse"] = np.sqrt(np.mean(by_column, 0))
    if relative:
        errors |= dict(zip(SYMMETRY_ERRORS, np.median(relative, 0), strict=True))
    return errors


def axis_rotation_errors(
    predictor: Predictor, clouds: Sequence[Cloud], degrees: Sequence[float]
) -> dict[str, np.ndarray]:
    """The GATrErwin study's measures, each of shape (members, angles), for 3-D clouds.

    They average over the clouds and over right-handed rotations R about x, y and z:

    - `invariance_error`: mean over points of |f(Rp) - f(p)|;
    - `equivariance_error`: mean over points and components of (f(Rp) - R f(p))^2.
    """
    standardise = predictor.units.targets.standardise
    errors = []
    for cloud in clouds:
        plain = standardise(predictor.predict(cloud))
        for axis in np.eye(3):
            for angle in degrees:
                rotation = Rotation.from_rotvec(angle * axis, degrees=True).as_matrix()
                rotated = standardise(predictor.predict(cloud.moved(rotation))).columns()
                invariance = np.linalg.norm(rotated - plain.columns(), axis=-1).mean(1)
                equivariance = np.mean((rotated - plain.turned(rotation).columns()) ** 2, (1, 2))
                errors.append([invariance, equivariance])
    means = np.reshape(errors, (3 * len(clouds), len(degrees), 2, -1)).mean(0)
    return {"invariance_error": means[:, 0].T, "equivariance_error": means[:, 1].T}


def _random_rotation(dimension: int, rng: np.random.Generator) -> np.ndarray:
    if dimension == 3:
        return Rotation.random(rng=rng).as_matrix()
    return Rotation.from_euler("z", rng.uniform(0, 2 * np.pi)).as_matrix()[:2, :2]


def _predict(predictor: Predictor, cloud: Cloud) -> np.ndarray:
    return predictor.units.targets.standardise(predictor.predict(cloud)).columns()


def _predict_turned(predictor: Predictor, cloud: Cloud, matrix: np.ndarray) -> np.ndarray:
    """Predict on the turned cloud, and turn the answer back: norms are the same in both frames."""
    prediction = predictor.predict(cloud.moved(matrix)).turned(matrix.T)
    return predictor.units.targets.standardise(prediction).columns()


def _squared_error(predictor: Predictor, cloud: Cloud, prediction: np.ndarray) -> np.ndarray:
    truth = predictor.units.targets.standardise(cloud.targets).columns()
    return np.mean((prediction - truth)[:, cloud.scored] ** 2, axis=(1, 2))


def _relative_error(result: np.ndarray, expected: np.ndarray) -> np.ndarray:
    size = np.linalg.norm(expected, axis=(1, 2))
    return np.linalg.norm(result - expected, axis=(1, 2)) / np.where(size > 0, size, 1.0)
