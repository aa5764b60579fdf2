import ase.io
import jax
import numpy as np
import pytest
from ase.filters import FrechetCellFilter
from ase.optimize import BFGS
from support import results
from typer.testing import CliRunner

from geojax import atoms
from geojax.cli import atoms as command

# As in docs/atoms.md, so that the two share their compiled programs.
pytestmark = [pytest.mark.slow, pytest.mark.optimised]
SMALL = ["--seeds", "2", "--channels", "8", "--degree", "1", "--layers", "1", "--cutoff", "4"]


def geojax_atoms(*arguments):
    result = CliRunner().invoke(command.app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("atoms") / "run"
    geojax_atoms("train", *SMALL, "--steps", 400, "--out", folder)
    return folder


def test_it_learns_emt_and_calibrates_its_spread(run):
    rows = {(row["frames"], row["seed"]): row for row in results(run)}
    frames = atoms.read_frames(run / "emt_test.xyz")
    found = list(atoms.Committee.load(run).predict(frames))
    errors = atoms.errors(frames, found)
    assert errors.force_rmse == pytest.approx(
        float(rows["emt_test.xyz", "committee"]["force_rmse"]), rel=1e-3
    )
    nothing = 1e3 * np.sqrt(np.mean(np.concatenate([frame.forces for frame in frames]) ** 2))
    assert errors.force_rmse < 0.15 * nothing and errors.energy_rmse_per_atom < 30
    assert errors.stress_rmse < 1.5
    assert 0.5 < 1e3 * np.mean([own.disagreement for own in found]) / errors.force_rmse < 1.5
    assert "spread.png" in (run / "report.md").read_text() and (run / "parity.png").exists()


def test_a_finished_run_resumes_with_another_test_file(run, tmp_path):
    scan = atoms.emt_structures(3, seed=5)
    for structure in scan:
        del structure.calc.results["forces"]
    ase.io.write(tmp_path / "scan$_$.xyz", scan)
    before = atoms.Committee.load(run).variables
    arguments = *SMALL, "--steps", 400, "--out", run, "--test", run / "emt_test.xyz"
    assert "scan$_$.xyz" in geojax_atoms("train", *arguments, "--test", tmp_path / "scan$_$.xyz")
    np.testing.assert_equal(atoms.Committee.load(run).variables, before)
    with pytest.raises(ValueError, match="cutoff"):
        geojax_atoms("train", *arguments, "--cutoff", 3.5)


def test_predictions_keep_the_inputs_labels(run, tmp_path):
    given, out = run / "emt_test.xyz", tmp_path / "predicted.xyz.gz"
    listing = geojax_atoms("predict", run, given, "--out", out, "--top", 1)
    originals, written = ase.io.read(given, ":"), ase.io.read(out, ":")
    spreads = [np.mean(own.arrays["forces_spread"] ** 2) for own in written]
    assert listing.split()[-3] == str(np.argmax(spreads))
    assert [own.info["input_energy"] for own in written] == [
        own.get_potential_energy() for own in originals
    ]
    crystal = originals[2]
    crystal.calc = atoms.Calculator(run)
    np.testing.assert_allclose(written[2].get_forces(), crystal.get_forces(), atol=1e-4)
    np.testing.assert_allclose(written[2].get_stress(), crystal.get_stress(), atol=1e-5)
    assert written[2].info["energy_spread"] == pytest.approx(
        crystal.calc.results["energy_spread"], abs=1e-4
    )
    with pytest.raises(ValueError, match="overwrite its input"):
        geojax_atoms("predict", run, given, "--out", given)


def test_a_cell_relaxes_with_one_program(run, caplog):
    crystal = atoms.emt_structures(3)[2]
    crystal.calc = atoms.Calculator(run)
    start = crystal.get_potential_energy()
    with jax.log_compiles():
        assert BFGS(FrechetCellFilter(crystal), logfile=None).run(fmax=0.01, steps=200)
    assert crystal.get_potential_energy() < start and "Compiling" not in caplog.text


def test_bad_files_leave_nothing_behind(run, tmp_path):
    structures = atoms.emt_structures(6)
    del structures[4].calc.results["forces"]
    structures[5].numbers[0] = 47
    structures[5].calc.atoms = structures[5].copy()
    ase.io.write(bad := tmp_path / "bad.xyz", structures)
    for arguments, message in [
        (["train", bad], "frame 4 has no forces"),
        (["train", run / "emt_test.xyz", "--test", bad], "frame 5 holds Ag"),
        (["train", run / "emt_test.xyz", "--stress-key", "virial"], "under the key 'virial'"),
        (["train", "--cutoff", 0], "cutoff must be"),
        (["predict", run, bad], "frame 5 holds Ag"),
    ]:
        with pytest.raises(ValueError, match=message):
            geojax_atoms(*arguments, "--out", tmp_path / "out.xyz")
    assert list(tmp_path.iterdir()) == [bad]
