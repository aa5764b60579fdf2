"""`geojax clouds`, run in this process. One small Erwin is trained, and shared by the tests."""

from unittest import mock

import numpy as np
import pytest
from support import results
from typer.testing import CliRunner

from geojax import clouds
from geojax.cli.clouds import app

DATA = clouds.simulate(clouds=16, points=24)
SPEEDS = 1000 * DATA[..., 3:6]
HEAT = 5000 + 100 * DATA[..., 6]
ONE_LEVEL = {"widths": [8], "encoder_heads": [2], "encoder_depths": [1], "ball_sizes": [32]}
ONE_LEVEL |= {"decoder_heads": [], "decoder_depths": [], "strides": [], "message_steps": 1}


def geojax(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def train(file, out, *others):
    data = ["--positions", "p", "--scalar", "mass", "--target", "heat", "--target", "v|x"]
    with mock.patch.dict(clouds.Erwin.presets, smallest=ONE_LEVEL):
        return geojax(
            "train", file, "--out", out, *data, "--model", "erwin", "--steps", 150, *others
        )


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    path = tmp_path_factory.mktemp("clouds") / "gas.npz"
    np.savez(path, p=DATA[..., :3], mass=DATA[..., 6], heat=HEAT, **{"v|x": SPEEDS})
    return path


@pytest.fixture(scope="module")
def run(file):
    train(file, file.parent / "run")
    return file.parent / "run"


@pytest.mark.slow
def test_the_report_agrees_with_predictions_in_the_users_units(run, tmp_path):
    np.savez(tmp_path / "new.npz", p=DATA[14:, :, :3], mass=DATA[14:, :, 6])
    geojax("predict", run, tmp_path / "new.npz", "--out", tmp_path / "out.npy")
    truth = np.concatenate([HEAT[..., None], SPEEDS], -1)
    misses = np.load(tmp_path / "out.npy") - truth[14:]
    scales = [HEAT[:12].std(), *[np.sqrt(np.mean(SPEEDS[:12] ** 2))] * 3]
    (row,) = results(run)
    assert float(row["mse"]) == pytest.approx(np.mean((misses / scales) ** 2), rel=1e-5)
    assert float(row["mse"]) < 0.5
    assert float(row["shuffle_error"]) < 1e-4 < float(row["rotation_error"])
    report = (run / "report.md").read_text()
    assert f"| heat | {scales[0]:.4g} | {np.sqrt(np.mean(misses[..., 0] ** 2)):.4g} |" in report
    assert r"| v\|x:2 |" in report
    for picture in ("losses.png", "predictions.png"):
        assert (run / picture).read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_predictions_keep_the_shape_and_the_rows_of_the_file(run, tmp_path):
    mask = np.arange(25) != 3
    spaced = np.insert(DATA[0], 3, np.nan, axis=0)
    np.savez(tmp_path / "spaced.npz", p=spaced[:, :3], mass=spaced[:, 6], mask=mask)
    np.save(tmp_path / "bare.npy", DATA[0][:, [6, 0, 1, 2]])
    geojax("predict", run, tmp_path / "spaced.npz", "--out", tmp_path / "a.npy")
    columns = ["--positions", "1,2,3", "--scalar", "0"]
    geojax("predict", run, tmp_path / "bare.npy", *columns, "--out", tmp_path / "b.npy")
    spaced, bare = np.load(tmp_path / "a.npy"), np.load(tmp_path / "b.npy")
    assert bare.shape == (24, 4)
    np.testing.assert_array_equal(spaced[mask], bare)
    assert np.isnan(spaced[3]).all()


@pytest.mark.slow
def test_a_finished_run_repeats_and_refuses_other_settings(file, run):
    before = results(run)
    assert "linear fit" in train(file, run)
    with pytest.raises(ValueError, match=r"recipe\.learning_rate is 0\.01 there and 0\.5 here"):
        train(file, run, "--lr", 0.5)
    assert results(run) == before


def test_a_bad_test_cloud_is_refused_before_the_folder_is_made(tmp_path):
    data = DATA.copy()
    data[15, 20, 1] = np.nan
    np.save(tmp_path / "bad.npy", data)
    with pytest.raises(ValueError, match=r"bad\.npy, cloud 15, row 20, column 1"):
        geojax("train", tmp_path / "bad.npy", "--out", tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("option", "message"),
    [
        (["--model", "gatr"], "choose from .*gatr-erwin"),
        (["--box", "big"], "no column 'big'"),
        (["--split", "0.8,0.1,0.1"], "--split takes whole numbers"),
        (["--steps", "-1"], "steps must be positive"),
    ],
)
def test_bad_options_are_explained(tmp_path, option, message):
    with pytest.raises(ValueError, match=message):
        geojax("train", "--out", tmp_path, *option)


def test_predict_never_overwrites_its_input(tmp_path):
    np.save(tmp_path / "a.npy", DATA)
    with pytest.raises(ValueError, match="would overwrite its input"):
        geojax("predict", tmp_path, tmp_path / "a.npy", "--out", tmp_path / "a.npy")
