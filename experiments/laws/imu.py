"""Two laws of a moving Xsens sensor, learnt from its own log, beside the textbook formulas.

Scores are NMSEs on the last fifth of the rows, which nothing is fitted or chosen on.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from geojax import ensemble, laws
from geojax.laws import table

GRAVITY = (0, 0, 9.81)


def field_change(rate: np.ndarray, field: np.ndarray) -> None:
    """The change of the magnetic field from one row to the next, by `ensemble.fit` itself."""
    change, rate, field = np.diff(field, axis=0), rate[:-1], field[:-1]
    train, test = np.split(np.arange(len(change)), [len(change) - len(change) // 5])
    x, y = (
        np.hstack([v / np.sqrt(np.mean(v[train] ** 2)) for v in vectors]).astype(np.float32)
        for vectors in ([rate, field], [change])
    )
    for method in (laws.MODELS["GeoEquivariant"], laws.MODELS["Rotor"]):
        model, recipe = method.build(laws.Kinds(["axial", "axial"], "axial")), method.recipe
        data = x[train], y[train]
        run = ensemble.fit(model, recipe.optimizer(), data, seeds=8, steps=recipe.epochs)
        error = laws.nmse(run.mean(run.predict(x[test])), y[test])
        print(f"Field change: 8 seeds of {method.name} {error:.3f}")
    product = np.cross(rate, field)
    factor = np.sum(product[train] * change[train]) / np.sum(product[train] ** 2)
    print(f"Field change: c (w x m) {laws.nmse(factor * product[test], change[test]):.3f}")


def acceleration(acc: np.ndarray, rate: np.ndarray, quaternion: np.ndarray) -> None:
    """Acceleration from orientation, angular rate and gravity, as `geojax fit` learns it."""
    start = time.perf_counter()
    inputs = [
        table.quaternion(quaternion, order="wxyz"),
        table.axial(rate),
        table.constant(GRAVITY),
    ]
    fitted = table.fit(inputs, table.vector(acc))
    seconds, test = time.perf_counter() - start, slice(-fitted.rows[2], None)
    formula = Rotation.from_quat(quaternion[test], scalar_first=True).inv().apply(GRAVITY)
    print(
        f"Acceleration: {fitted.best.model} {fitted.best.test:.3f} in {seconds:.0f} s, "
        f"R^-1 g {laws.nmse(formula, acc[test]):.3f}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="imu_xsens.txt")
    columns = np.loadtxt(parser.parse_args().data, skiprows=5)
    acc, rate, field, quaternion = np.split(columns[:, 1:], [3, 6, 9], axis=1)
    field_change(rate, field)
    acceleration(acc, rate, quaternion)
