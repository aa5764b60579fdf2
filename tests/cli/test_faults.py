"""Every training command survives kills, signals and a full disk."""

import json
import shutil
import signal
import time
from pathlib import Path

import numpy as np
import pytest
from support import results

from geojax import clouds, laws

pytestmark = pytest.mark.slow

SMALL_RUNS = {
    "laws": "laws --tasks cross --models Scalarization --splits n100_iid,n200_iid,n300_iid "
    "--seeds 2 --epochs 20",
    "fit": "fit table.csv --vector 0,1,2 --vector 3,4,5 --target 6,7,8 --models Scalarization "
    "--seeds 2 --steps 4",
    "groups": "groups S3 --width 16 --steps 4 --stage2-steps 2 --seeds 2",
    "clouds": "clouds train clouds.npy --include own_model.py --model linear --neighbours 4 "
    "--steps 4 --validate-every 2",
}


@pytest.fixture(params=SMALL_RUNS)
def small_run(request, tmp_path, monkeypatch):
    """The words of each training command in turn, in a folder that holds its input."""
    monkeypatch.chdir(tmp_path)
    a, b = np.random.default_rng(0).normal(size=(2, 40, 3))
    np.savetxt("table.csv", np.c_[a, b, np.cross(a, b)], delimiter=",")
    np.save("clouds.npy", clouds.simulate(clouds=6, points=12))
    shutil.copy(Path(__file__).with_name("own_model.py"), tmp_path)
    return SMALL_RUNS[request.param].split()


def test_a_troubled_run_ends_like_a_calm_one(small_run, spawn):
    process = spawn(Path(__file__).with_name("faults.py"), *small_run)
    output = process.communicate(timeout=600)[0]
    assert process.returncode == 0, output
    report = json.loads(output.splitlines()[-1])
    for name in "calm", "resumed":
        assert report[name]["status"] == 0, report[name]["output"]
    assert report["killed"]["status"] == -signal.SIGKILL
    assert report["full"]["status"] == 1
    assert "Free some space and run the same command again" in report["full"]["output"]
    assert report["stopped"]["status"] == 128 + signal.SIGTERM
    assert "Run the same command again to resume" in report["stopped"]["output"]
    assert results("troubled") == results("calm")


def test_two_hosts_with_one_killed_end_like_one_left_alone(spawn_pair, tmp_path):
    splits, troubled = ["n100_iid", "n200_iid", "n300_iid"], tmp_path / "troubled"
    words = "-m geojax --distributed laws --tasks cross --models Scalarization --seeds 3"
    command = *words.split(), "--splits", ",".join(splits), "--out", troubled

    survivor, killed = spawn_pair(*command)
    while not any(troubled.rglob("*_iid.json")):
        assert survivor.poll() is None, survivor.stdout.read()
        time.sleep(0.01)
    for process in killed, survivor:  # a scheduler ends the job when one of its processes dies
        process.kill()
        process.wait()
    assert not (troubled / "results.csv").exists()

    processes = spawn_pair(*command)
    outputs = [process.communicate(timeout=300)[0] for process in processes]
    assert [process.returncode for process in processes] == [0, 0], outputs
    assert ["Report:" in output for output in outputs] == [True, False]
    study = laws.STUDIES["core"].select(["cross"], ["Scalarization"], splits, 3)
    laws.run_study(study, tmp_path / "calm")
    assert results(troubled) == results(tmp_path / "calm")
