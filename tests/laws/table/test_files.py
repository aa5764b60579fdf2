import duckdb
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from geojax.laws.table import files

VALUES = np.array([[1.5, -2.25, 3.0], [4.0, 5.5, -6.75], [0.125, 8.0, 9.5]])
CLEAN = "ax,ay,m\n1.5,-2.25,3\n4,5.5,-6.75\n0.125,8,9.5\n"
NAMES = [["ax", "ay"], ["m"]]


def read(tmp_path, text, selection=NAMES, **options):
    path = tmp_path / "table.csv"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return files.read(path, selection, **options).values


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", "\n\n,,\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "   "),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace("ax,ay,m", " AX , Ay ,M"),
        CLEAN.replace("ax,ay,m", "# ax,ay,m"),
        CLEAN.replace("m\n", "m\nm/s2,m/s2,kg\n"),
        CLEAN.replace("1.5", '"1.5"').replace("-2", "\u22122"),
        "// Rate: 50.0Hz\n// Version: 2.5\n" + CLEAN,
        "Run 7, second try\n\n" + CLEAN + "# end\n",
    ],
)
def test_files_as_they_are_saved(tmp_path, text):
    np.testing.assert_array_equal(read(tmp_path, text), VALUES)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("ay", "by"), "no column 'ay'. Its columns are 0 'ax', 1 'by', 2 'm'"),
        (CLEAN.replace("5.5", ""), r"row 2 \(line 3\), column ay: the cell is empty"),
        (CLEAN.replace("9.5", "n/a"), "row 3 .* column m: 'n/a' is not a finite number"),
        (CLEAN.replace("1.5", "nan"), "row 1 .* column ax"),
        (CLEAN.replace(",-6.75", ""), "row 2 .* has 2 cells"),
        (CLEAN.replace("ay", "ax"), "2 columns named 'ax'"),
        ("ax;ay;m\n1,234;2;3\n4;5;6\n", "--decimal"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        ("ax,ay,m\n", "no rows"),
    ],
)
def test_faults_are_named(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, text)


@given(
    values=arrays(float, (4, 3), elements=st.floats(-1e30, 1e30)),
    separator=st.sampled_from(",;\t "),
    header=st.sampled_from(["", "a b c"]),
)
def test_what_numpy_saves_is_read_back(tmp_path_factory, values, separator, header):
    path = tmp_path_factory.mktemp("text") / "table.txt"
    np.savetxt(path, values, delimiter=separator, header=header.replace(" ", separator))
    np.testing.assert_array_equal(files.read(path, [["2", "0"]]).values, values[:, [2, 0]])


def test_parquet_and_npz(tmp_path):
    read(tmp_path, CLEAN)
    duckdb.read_csv(str(tmp_path / "table.csv")).write_parquet(str(tmp_path / "t[1].parquet"))
    np.testing.assert_array_equal(files.read(tmp_path / "t[1].parquet", NAMES).values, VALUES)
    np.savez(tmp_path / "t.npz", a=VALUES[:, :2], m=VALUES[:, 2])
    np.testing.assert_array_equal(files.read(tmp_path / "t.npz", [["a"], ["m"]]).values, VALUES)
    np.savez(tmp_path / "t.npz", a=np.array([{}]))
    with pytest.raises(ValueError, match="plain arrays"):
        files.read(tmp_path / "t.npz", [["a"]])


@pytest.mark.reference
def test_a_devices_own_log(reference_dir):
    path = reference_dir / "data" / "imu_xsens.txt"
    expected = np.loadtxt(path, skiprows=5)[:, [1, 13]]
    np.testing.assert_array_equal(files.read(path, [["acc_x", "Quat_z"]]).values, expected)
    assert len(expected) == 953
