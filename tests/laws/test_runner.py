from dataclasses import replace

import jax
import numpy as np
import pytest
from support import csv_rows
from typer.testing import CliRunner

from geojax import ensemble, laws
from geojax.cli import app
from geojax.laws import MODELS, STUDIES, Recipe, Study, published, scheduling

SMALL = Study(
    "small", "", ["compose_rotation"], ["Scalarization"], ["n100_iid", "n1000_iid"], seeds=2
)


@pytest.fixture
def geojax(in_process):
    return lambda *words: CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)


def test_a_study_gives_the_published_errors_and_more_seeds_extend_it(tmp_path):
    first = laws.run_study(SMALL, tmp_path)
    trained = []
    results = laws.run_study(replace(SMALL, seeds=3), tmp_path, lambda *now: trained.append(now))
    assert trained[-1] == (200 * 1100, 200 * 1100)
    assert [row for row in results.rows if row["seed"] < 2] == first.rows
    assert results.rows == laws.run_study(replace(SMALL, seeds=3)).rows
    assert results.agreement()[:2] == (2, 2)
    assert results.equivariance()["Scalarization"] < 1e-5
    rows = csv_rows(tmp_path / "results.csv")
    assert [float(row["nmse"]) for row in rows] == [row["nmse"] for row in results.rows]
    assert {"task", "model", "split", "n_train", "seed", "params"} <= rows[0].keys()
    assert "overview.png" in (tmp_path / "report.md").read_text("utf-8")

    with pytest.raises(ValueError, match="epochs is 200 there and 5 here"):
        laws.run_study(replace(SMALL, seeds=3, epochs=5), tmp_path)
    (tmp_path / "cells/compose_rotation/Scalarization/n100_iid.json").write_text("[{}]")
    with pytest.raises(ValueError, match=r"n100_iid\.json is damaged"):
        laws.run_study(replace(SMALL, seeds=3), tmp_path)


def test_the_command_fails_when_every_seed_diverges(geojax, tmp_path, monkeypatch):
    wild = replace(MODELS["Scalarization"], name="Wild", recipe=Recipe(1e30, 3))
    study = replace(SMALL, models=[wild], splits=["n100_iid"])
    monkeypatch.setitem(STUDIES._entries, "small", study)
    with pytest.raises(ValueError, match="every seed diverged for Wild on compose_rotation"):
        geojax("laws", "--study", "small", "--out", tmp_path)
    assert "2 of 2 diverged" in (tmp_path / "report.md").read_text("utf-8")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--tasks", "spin"], "unknown task 'spin'; choose from rotation, cross"),
        (["--models", "mlp"], "unknown model 'mlp'; choose from MLP, MLP-Aug"),
        (["--study", "all"], "choose from quick, core"),
        (["--tasks", "cross", "--splits", "ood_angle"], "cross has the splits"),
        (["--seeds", 0], "seeds must be from 1"),
    ],
)
def test_bad_names_get_the_valid_ones(geojax, words, message):
    with pytest.raises(ValueError, match=message):
        geojax("laws", *words)


def test_a_misspelt_option_is_named(geojax):
    result = geojax("laws", "--seds", 3)
    assert result.exit_code == 2 and "--seds" in result.output


@pytest.mark.reference
def test_the_studies_cover_every_published_cell(reference_dir):
    assert len(STUDIES["core"].cells()) == 80
    ours = {(name, *cell.names) for name, study in STUDIES.items() for cell in study.cells()}
    rows = csv_rows(reference_dir / "reference" / "vector_laws_published.csv")
    for row in rows:
        split = f"n{row['n_train']}_iid" if row["split"] == "iid" else row["split"]
        names = row["study"], row["task"], row["model"], split
        assert names in ours
        assert published.lookup(*names).mean == float(row["nmse_mean"])
    assert len(rows) == 363


@pytest.mark.slow
@pytest.mark.parametrize("figure", ["curves", "animation"])
def test_figures(tmp_path, monkeypatch, figure):
    monkeypatch.setattr("geojax.laws.demo.FRAMES", 4)
    study = replace(SMALL, tasks=["rotation"], seeds=1, figure=figure)
    laws.run_study(study, tmp_path)
    name, magic = {"curves": ("curves.png", b"\x89PNG"), "animation": ("demo.gif", b"GIF8")}[figure]
    assert (tmp_path / name).read_bytes().startswith(magic)


def test_nmse_is_one_for_the_mean_vector():
    y = np.random.default_rng(0).normal(3, 2, (50, 3))
    assert laws.nmse(np.broadcast_to(y.mean(0), y.shape), y) == pytest.approx(1)


def test_on_accelerators_every_device_takes_cells_and_the_results_are_the_same(monkeypatch):
    used = set()

    def train(*args):
        used.update(ensemble.current_devices())
        return laws.train(*args)

    study = replace(SMALL, splits=["n100_iid", "n7_iid"], epochs=5)
    expected = [row["nmse"] for row in laws.run_study(study).rows]
    monkeypatch.setattr(scheduling, "train", train)
    with ensemble.use_devices(jax.devices()[:2], accelerator=True):
        rows = laws.run_study(study).rows
    assert used == set(jax.devices()[:2])
    np.testing.assert_allclose([row["nmse"] for row in rows], expected, rtol=1e-4)


def test_a_study_resumes_in_a_bucket(bucket):
    study = replace(SMALL, splits=["n100_iid"])
    first, trained = laws.run_study(study, f"{bucket}/laws"), []
    assert laws.run_study(study, f"{bucket}/laws", lambda *now: trained.append(now)) == first
    assert not trained
