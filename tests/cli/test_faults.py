"""Every training command survives kills, signals and a full disk."""

import csv
import json
import signal
import time
from pathlib import Path

import numpy as np
import pytest

pytestmark = pytest.mark.slow


def results(folder):
    with (Path(folder) / "results.csv").open() as file:
        return list(csv.DictReader(file))


def test_a_troubled_run_ends_like_a_calm_one(small_run, spawn):
    process = spawn(Path(__file__).with_name("faults.py"), *small_run)
    output = process.communicate(timeout=600)[0]
    assert process.returncode == 0, output
    report = json.loads(output.splitlines()[-1])
    for name in "calm", "resumed":
        assert report[name]["status"] == 0, report[name]["output"]
    assert [attempt["status"] for attempt in report["killed"]] == [-signal.SIGKILL] * 5
    assert report["full"]["status"] == 1
    assert "Free some space and run the same command again" in report["full"]["output"]
    assert report["stopped"]["status"] == 128 + signal.SIGTERM
    assert "Run the same command again to resume" in report["stopped"]["output"]
    assert results("troubled") == results("calm")


def test_two_hosts_with_one_killed_end_like_one_host(spawn, spawn_pair, tmp_path):
    words = "laws --tasks cross,two_body --models Scalarization --seeds 3 --epochs 500 --out"
    command = "-m", "geojax", "--distributed", *words.split(), tmp_path / "pair"
    first, second = spawn_pair(*command)
    while not any((tmp_path / "pair").rglob("n100_iid.json")):
        assert first.poll() is None, first.stdout.read()
        time.sleep(0.01)
    for process in second, first:
        process.kill()
        process.wait()
    assert not (tmp_path / "pair" / "results.csv").exists()

    processes = [*spawn_pair(*command), spawn("-m", "geojax", *words.split(), tmp_path / "one")]
    outputs = [process.communicate(timeout=300)[0] for process in processes]
    assert [process.returncode for process in processes] == [0] * 3, outputs
    assert ["Report:" in output for output in outputs] == [True, False, True]
    pair, one = ([float(row["nmse"]) for row in results(tmp_path / n)] for n in ("pair", "one"))
    np.testing.assert_allclose(pair, one, rtol=1e-3)
