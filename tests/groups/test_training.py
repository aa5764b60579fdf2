import numpy as np
import pytest
import typer
from support import results
from typer.testing import CliRunner

from geojax import groups
from geojax.cli.groups import groups as command
from geojax.groups import figures


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Z3xZ5", "F21", "S4", "A5", "Q8"])
@pytest.mark.optimised
def test_default_settings_converge(name):
    group = groups.named(name)
    run = groups.train(group, seeds=1)
    spectrum = run.spectrum()
    summary = spectrum.summary()
    assert run.stage1.accuracies[0, -1] >= 0.99
    assert summary["concentrated"] >= 0.95
    best = groups.best_omega(group)[spectrum.chosen]
    assert np.median(spectrum.omega / best) == pytest.approx(1, abs=1e-3)
    if name == "Q8":
        assert summary["rank_ratio"] == pytest.approx(1)
    elif not group.is_abelian:
        assert summary["rank_ratio"] < 0.05


def run(*arguments):
    app = typer.Typer()
    app.command()(command)
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).output


@pytest.mark.slow
def test_the_command_reports_on_a_users_table_and_extends_its_run(tmp_path, monkeypatch):
    table, out = tmp_path / "=my_<b>.csv", tmp_path / "run"
    np.savetxt(table, groups.quaternion().table + 1, fmt="%d", delimiter=";")
    options = [table, "--width", 128, "--stage2-steps", 5, "--out", out]
    assert "quaternionic" in run(*options, "--seeds", 1, "--steps", 300)
    report = (out / "report.md").read_text(encoding="utf-8")
    assert r"on =my\_\<b\>" in report
    assert "| 4 | 4 | 2 | quaternionic |" in report
    for name in ("classes", "stage1", "stage2", "bars", "heatmap", "blocks", "phases"):
        assert f"({name}.png)" in report
        assert (out / f"{name}.png").stat().st_size > 5000
    (first,) = results(out)
    assert first["group"] == "'=my_<b>"

    monkeypatch.setattr("geojax.groups.report.Findings._figures", lambda self: ())
    run(*options, "--seeds", 2, "--steps", 320)
    rows = results(out)
    assert [row["seed"] for row in rows] == ["0", "1"]
    assert float(rows[0]["alignment"]) > float(first["alignment"]) > 0.9
    saved = groups.load(out)
    assert (saved.group.labels[0], saved.stage1.losses.shape) == ("1", (2, 320))
    assert saved.evaluate().loss.tolist() == [float(row["loss"]) for row in rows]
    with pytest.raises(ValueError, match="learning_rate is"):
        run(*options, "--seeds", 2, "--steps", 320, "--lr", 1)


@pytest.mark.slow
def test_a_yaml_config_with_the_approximate_loss_is_labelled(tmp_path):
    (tmp_path / "run.yaml").write_text("{task: {p: 5}, model: {width: 8}, stage2: {enabled: no}}")
    output = run(
        "--config", tmp_path / "run.yaml", "--steps", 4, "--small-logit", "--out", tmp_path / "run"
    )
    assert "APPROXIMATE" in output
    assert "relative error of" in (tmp_path / "run/report.md").read_text(encoding="utf-8")
    (row,) = results(tmp_path / "run")
    assert (row["group"], row["seed"], row["rank_ratio"]) == ("Z5", "42", "")
    assert 0 < float(row["accuracy"]) < 1


def test_an_extended_run_is_as_large_as_a_fresh_one(tmp_path, monkeypatch):
    monkeypatch.setattr("geojax.groups.report.Findings._figures", lambda self: ())

    def train(name, steps):
        options = groups.Options(width=16, stage1=groups.Descent(steps))
        done = groups.train("S3", options, seeds=2, out=tmp_path / name)
        return done, sum(path.stat().st_size for path in (tmp_path / name).rglob("*.npz"))

    train("extended", 5)
    (extended, size), (fresh, fresh_size) = train("extended", 600), train("fresh", 600)
    assert size < 1.25 * fresh_size
    assert extended.stage1.snapshot_steps.tolist() == [*range(0, 600, 16), 600]
    np.testing.assert_allclose(
        extended.stage1.snapshots.W_in, fresh.stage1.snapshots.W_in, atol=1e-6
    )


def test_a_run_too_large_is_refused_before_its_folder_is_made(tmp_path):
    with pytest.raises(ValueError, match=r"would need about [\d.,]+ GiB"):
        run("A5", "--width", 10**9, "--out", tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_figures_show_the_spectrum_with_conjugate_frequencies_mirrored():
    group = groups.cyclic(2, 3)
    spectrum = groups.Spectrum(group, groups.initial_weights(group, 3, seed=0))
    real, imaginary = (
        ax.images[0].get_array() for ax in figures.coefficient_heatmap(spectrum, [1], [2]).axes[:2]
    )
    np.testing.assert_allclose(real[0], spectrum.coefficients[1, 2, [0, 1, 4, 3, 5, 2]].real)
    np.testing.assert_allclose(imaginary[0, 1:], -imaginary[0, :0:-1], atol=1e-12)
    points = figures.input_phases(spectrum).axes[2].collections[0].get_offsets()
    np.testing.assert_allclose(points, spectrum.phases[:, :2])
