import csv
import errno
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from geojax.runs import RunFolder, atomic_path, fingerprint, markdown_text, open_run, write_csv

SETTINGS = {"tasks": ("a", "b"), "seeds": 3, "optimiser": {"rate": 0.1}}


def claim(path, command="laws", **changes):
    return RunFolder(path, command, SETTINGS | changes, growable=["seeds"])


@pytest.fixture
def run(tmp_path):
    with claim(tmp_path) as folder:
        folder.write_json("cells/a.json", {"nmse": np.float32(0.5)})
    return tmp_path


def test_the_same_run_resumes_and_may_grow(run):
    with claim(run, seeds=5) as folder:
        assert folder.read_json("cells/a.json") == {"nmse": 0.5}
        assert folder.read_json("cells/b.json") is None
    manifest = open_run(run, "laws")
    assert manifest["settings"]["seeds"] == 5
    assert {"format", "versions", "device"} <= manifest.keys()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"seeds": 2}, "seeds is 3 there and 2 here"),
        ({"optimiser": {"rate": 0.2}}, "optimiser.rate is 0.1 there and 0.2 here"),
        ({"tasks": ["a", "b", "c"]}, "tasks is"),
        ({"command": "fit"}, "`geojax laws`, not of `geojax fit`"),
    ],
)
def test_another_run_is_refused_and_changes_nothing(run, changes, message):
    before = (run / "run.json").read_text()
    with pytest.raises(ValueError, match=message), claim(run, **changes):
        pass
    assert (run / "run.json").read_text() == before


def test_a_newer_format_and_a_damaged_manifest_are_named(run):
    (run / "run.json").write_text(json.dumps({"format": 2}))
    with pytest.raises(ValueError, match=r"format 2.*Upgrade"), claim(run):
        pass
    (run / "run.json").write_text('{"form')
    with pytest.raises(ValueError, match=r"run\.json is damaged"), claim(run):
        pass


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    (tmp_path / "results.csv").write_text("mine")
    with pytest.raises(ValueError, match=r"such as results\.csv"), claim(tmp_path):
        pass
    assert [path.name for path in tmp_path.iterdir()] == ["results.csv"]


def test_one_run_at_a_time(run):
    with claim(run), pytest.raises(ValueError, match="Another run"), claim(run):
        pass


def test_a_failed_write_keeps_the_old_file(tmp_path):
    path = tmp_path / "report.md"
    path.write_text("old")
    with pytest.raises(OSError, match=r"report\.md"), atomic_path(path) as partial:
        partial.write_text("ne")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_formulas_stay_text_and_numbers_stay_numbers(tmp_path):
    write_csv(tmp_path / "a.csv", [{"=name": "=1+1", "value": -1.5}, {"=name": 'a,"b"'}])
    with (tmp_path / "a.csv").open() as file:
        assert list(csv.reader(file)) == [["'=name", "value"], ["'=1+1", "-1.5"], ['a,"b"', ""]]


@given(st.text("ab_*`[]()<>|\\&;!~", min_size=1))
def test_markdown_shows_text_as_it_is(text):
    tokens = MarkdownIt().enable("strikethrough").parseInline(markdown_text(text))[0].children
    assert [(token.type, token.content) for token in tokens] == [("text", text)]


def test_a_fingerprint_sees_values_shapes_and_dtypes():
    zeros = np.zeros((2, 3), np.float32)
    variants = [zeros, zeros.T, zeros.view(np.int32), zeros + 1]
    assert len({fingerprint(variant) for variant in variants}) == 4
    assert fingerprint({"x": zeros}) == fingerprint({"x": np.asfortranarray(zeros)})
