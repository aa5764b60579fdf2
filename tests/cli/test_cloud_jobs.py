"""The usual jobs of `geojax clouds`, with a user's own small model, which compiles quickly."""

import csv
import shutil
from pathlib import Path

import meshio
import numpy as np
import pytest
from scipy.spatial import ConvexHull
from scipy.special import softmax
from support import csv_rows
from typer.testing import CliRunner

from geojax import clouds
from geojax.cli.clouds import app


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(clouds.registry, "MODELS", dict(clouds.MODELS))
    shutil.copy(Path(__file__).with_name("own_model.py"), "own.py")


def geojax(command):
    result = CliRunner().invoke(app, command.split(), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def train(options, out="run"):
    own = "--include own.py --model linear --neighbours 1 --lr 0.3 --steps 100"
    return geojax(f"train {options} {own} --out {out}")


def write_ellipsoid(path, points, point_data):
    z, angle = np.linspace(-1, 1, points + 2)[1:-1], np.arange(points) * np.pi * (3 - 5**0.5)
    sphere = np.c_[np.sqrt(1 - z**2)[:, None] * np.c_[np.cos(angle), np.sin(angle)], z]
    faces = ConvexHull(sphere).simplices
    faces = np.where(np.linalg.det(sphere[faces])[:, None] > 0, faces, faces[:, ::-1])
    path.parent.mkdir(parents=True, exist_ok=True)
    meshio.write_points_cells(path, sphere, [("triangle", faces)], point_data(sphere))


def test_meshes_train_on_their_normals_and_come_back_with_predictions(tmp_path):
    for index, points in enumerate([60, 50, 55, 48, 60]):
        write_ellipsoid(tmp_path / f"in/{index}.vtu", points, lambda p: {"flow": 7 * p})
    assert "mean of the seeds" in train("in --normals --target flow --seeds 2")
    del clouds.registry.MODELS["linear"]
    with pytest.raises(ValueError, match="--include"):
        geojax("predict run in --out out")
    geojax("predict run in --out out --include own.py")
    given, written = meshio.read("in/3.vtu"), meshio.read("out/3.vtu")
    np.testing.assert_array_equal(written.points, given.points)
    np.testing.assert_array_equal(written.cells[0].data, given.cells[0].data)
    assert np.mean((written.point_data["flow_mean"] - 7 * given.points) ** 2) < 0.01 * 49 / 3
    layout = clouds.Layout("points", vectors=["normals"], targets=[])
    members = clouds.load("run").predict(clouds.read_clouds("in/3.vtu", layout)[0]).vectors
    np.testing.assert_allclose(written.point_data["flow_spread"], members.std(0)[:, 0], atol=1e-9)

    geojax("predict run in --out out")
    (tmp_path / "out/0.vtu").write_text("edited")
    with pytest.raises(ValueError, match="--force"):
        geojax("predict run in --out out")
    with pytest.raises(ValueError, match="lies in the input folder"):
        geojax("predict run in --out in/0.vtu --force")
    geojax("predict run in --out out --force")
    assert len(meshio.read("out/0.vtu").points) == 60


def test_points_of_a_long_table_are_classified_in_their_own_rows(tmp_path):
    rng = np.random.default_rng(0)
    scans, heat = rng.permutation(np.arange(160) % 8), rng.normal(size=160)
    states = np.array(["=ice", "water", "steam"])[
        np.digitize(heat + 0.3 * rng.normal(size=160), [-0.5, 0.5])
    ]
    with (tmp_path / "scans.csv").open("w", newline="") as file:
        table = zip(scans, *rng.random((3, 160)), heat, states, strict=True)
        csv.writer(file).writerows([["scan", "x", "y", "z", "heat", "state"], *table])
    assert "accuracy" in train(
        "scans.csv --cloud-id scan --scalar heat --label state --split 4,2,2"
    )
    geojax("predict run scans.csv --out out.csv")

    trained = clouds.load("run")
    assert trained.classes == ("=ice", "steam", "water")
    layer, scales = trained.run.member(0)["params"]["Dense_1"], trained.units.features
    inputs = np.c_[(heat - scales.means) / scales.deviations, np.ones(160)]
    expected = softmax((inputs @ layer["kernel"] + layer["bias"])[:, :3], axis=1)
    written = csv_rows("out.csv")
    assert [int(row["scan"]) for row in written] == scans.tolist()
    assert [row["state_predicted"] for row in written] == [
        ("'=ice", "steam", "water")[index] for index in expected.argmax(1)
    ]
    found = [float(row["state_probability"]) for row in written]
    np.testing.assert_allclose(found, expected.max(1), rtol=1e-4)

    test = np.isin(scans, list(dict.fromkeys(scans))[6:])
    truth, guess = np.searchsorted(trained.classes, states)[test], expected[test].argmax(1)
    (result,) = csv_rows("run/results.csv")
    assert float(result["accuracy"]) == pytest.approx(np.mean(truth == guess))
    assert float(result["accuracy"]) > 0.7
    entropy = -np.log(expected[test][np.arange(40), truth]).mean()
    assert float(result["cross_entropy"]) == pytest.approx(entropy, rel=1e-4)
    counts = [list(map(int, list(row.values())[1:])) for row in csv_rows("run/confusion.csv")]
    assert counts == np.bincount(3 * truth + guess, minlength=9).reshape(3, 3).tolist()


def test_whole_clouds_are_classified_by_their_folders(tmp_path, bucket):
    for name, level in ("cup", 0), ("vase", 1):
        for index in range(4):
            write_ellipsoid(
                tmp_path / f"in/{name}/{index}.ply",
                12,
                lambda p, x=level: {"shine": np.full(12, x + 0.0)},
            )
    train("in --scalar shine --label folder --split 4,2,2", out=f"{bucket}/run")
    geojax(f"predict {bucket}/run in --out out.csv")
    assert [row["folder_predicted"] for row in csv_rows("out.csv")] == ["cup"] * 4 + ["vase"] * 4
    geojax(f"predict {bucket}/run in --out out.npy")
    np.testing.assert_allclose(np.load("out.npy"), np.repeat(np.eye(2), 4, axis=0), atol=0.05)
    errors = clouds.evaluate(
        clouds.load(f"{bucket}/run"),
        clouds.read_clouds("in", clouds.Layout("points", ["shine"], targets=[], label="folder")),
    )
    assert errors["confusion"].tolist() == [[[4, 0], [0, 4]]]


def test_each_cloud_has_its_own_box():
    rng = np.random.default_rng(0)
    sides = rng.uniform(1, 3, (6, 1, 3))
    positions = sides * rng.random((6, 12, 3))
    offsets = positions[:, None] - positions[:, :, None]
    offsets -= sides[:, None] * np.round(offsets / sides[:, None])
    nearest = (np.linalg.norm(offsets, axis=-1) + 9 * np.eye(12)).argmin(-1)
    targets = np.take_along_axis(offsets, nearest[..., None, None], 2)[:, :, 0]
    np.savez("boxes.npz", positions=positions, targets=targets, cell=sides * np.eye(3))
    train("boxes.npz")
    geojax("predict run boxes.npz --out out.npz")
    np.testing.assert_allclose(np.load("out.npz")["targets_mean"], targets, atol=0.02)

    np.savez("open.npz", positions=positions)
    with pytest.raises(ValueError, match="'cell'"):
        geojax("predict run open.npz --out open.npy")
    np.savez(
        "large.npz", positions=1000 * positions, targets=targets, cell=1000 * sides * np.eye(3)
    )
    with pytest.raises(ValueError, match="in the unit of training"):
        geojax("predict run large.npz --out large.npy")
    with pytest.raises(ValueError, match="times the periodic box"):
        train("large.npz --box 1", out="other")
    np.savez("boxes.npz", positions=positions, targets=targets, cell=2 * sides * np.eye(3))
    with pytest.raises(ValueError, match="data is"):
        train("boxes.npz")
