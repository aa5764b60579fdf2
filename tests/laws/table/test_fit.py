import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from typer.testing import CliRunner

from geojax.cli import app
from geojax.laws import table
from geojax.laws.table.encoding import geometric

RNG = np.random.default_rng(0)
R, F = 1e-3 * RNG.normal(size=(300, 3)), 50 * RNG.normal(size=(300, 3))
TORQUE = np.cross(R, F)
OPTIONS = {"models": ["VN", "Scalarization"], "seeds": 2, "steps": 300}


def fit(target=TORQUE, **options):
    inputs = [table.vector(R, "r"), table.vector(F, "f")]
    return table.fit(inputs, table.axial(target), **OPTIONS | options)


@pytest.fixture(scope="module")
def law():
    return fit()


def test_the_score_is_that_of_the_last_rows_in_the_users_units(law):
    assert [score.model for score in law.ranking] == ["Scalarization", "VN"]
    error = np.mean((law.predict(R[240:], F[240:]).mean - TORQUE[240:]) ** 2)
    assert law.best.test == pytest.approx(error / TORQUE[240:].var(0).mean(), rel=1e-3)
    assert law.best.test < 0.01 and law.rows == (180, 60, 60)


def test_the_test_rows_choose_nothing(law):
    spoilt = fit(np.concatenate([TORQUE[:240], -9 * TORQUE[240:]]))
    assert spoilt.best.validation == law.best.validation and spoilt.best.test > 1
    np.testing.assert_array_equal(spoilt.predict(R, F).mean, law.predict(R, F).mean)


def test_a_prediction_turns_with_its_row_and_ignores_the_others(law):
    turn, whole = Rotation.random(rng=1), law.predict(R, F)
    turned = law.predict(turn.apply(R), turn.apply(F))
    np.testing.assert_allclose(turned.mean, turn.apply(whole.mean), atol=1e-5)
    np.testing.assert_allclose(law.predict(R[7:8], F[7:8]).mean, whole.mean[7:8], rtol=1e-5)
    assert not whole.outside[:180].any()
    assert law.predict(R[:2], F[:2] * [[1], [1e3]]).outside.tolist() == [False, True]


def test_quaternions_in_any_order_and_of_either_sign_and_degrees():
    rotation = Rotation.random(5, rng=0)
    xyzw, expected = rotation.as_quat(), rotation.as_rotvec()
    named = table.quaternion("").in_columns(["Q_x", "Q_y", "Q_z", "Q_w"])
    for quantity, values in [
        (named, xyzw),
        (named, -xyzw),
        (table.quaternion(None, order="wxyz"), np.roll(xyzw, 1, axis=1)),
        (table.turn(None, degrees=True), np.degrees(expected)),
    ]:
        np.testing.assert_allclose(geometric(quantity, values), expected, atol=1e-12)
    with pytest.raises(ValueError, match="Give its order"):
        geometric(table.quaternion("").in_columns(["q0", "q1", "q2", "q3"]), xyzw)
    with pytest.raises(ValueError, match="has length 2"):
        geometric(named, 2 * xyzw)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"models": ["E3NN"]}, "depends on the other rows"),
        ({"target": TORQUE[:5]}, "target has 5 rows, but r has 300"),
        ({"target": TORQUE * [1, np.nan, 1]}, "Row 0: component 1 of target is nan"),
        ({"target": 0 * TORQUE}, "same in all train rows"),
        ({"holdout": 0.5}, "holdout must lie"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        fit(**options)


def test_the_commands_agree_with_python(law, tmp_path, monkeypatch, in_process):
    def geojax(line):
        result = CliRunner().invoke(app, line.split(), catch_exceptions=False)
        assert result.exit_code == 0, result.output

    monkeypatch.chdir(tmp_path)
    np.savetxt("a.csv", np.c_[R, F, TORQUE], delimiter=",", header="a,b,c,d,e,f,=x,y,z")
    np.savetxt("b.tsv", np.c_[F, R], delimiter="\t", header="D\tE\tF\tA\tB\tC", comments="")
    geojax(
        "fit a.csv --vector a,b,c --vector 3,4,5 --target =x,y,z --target-kind axial "
        "--models VN,Scalarization --seeds 2 --steps 300 --out run"
    )
    geojax("predict run b.tsv --out out.csv")
    expected = law.predict(R, F)
    written = np.loadtxt("out.csv", delimiter=",", skiprows=1)
    np.testing.assert_allclose(written, np.column_stack(expected[:3]), rtol=1e-7)
    assert (tmp_path / "out.csv").read_text().startswith("'=x_mean,y_mean,z_mean,'=x_spread")
    with pytest.raises(ValueError, match="would overwrite"):
        geojax("predict run a.csv --out a.csv")
