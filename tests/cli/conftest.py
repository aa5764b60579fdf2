import numpy as np
import pytest

from geojax import clouds

SMALL_RUNS = {
    "laws": "laws --tasks cross --models Scalarization --splits n100_iid,n200_iid,n300_iid "
    "--seeds 2 --epochs 20",
    "fit": "fit table.csv --vector 0,1,2 --vector 3,4,5 --target 6,7,8 --models Scalarization "
    "--seeds 2 --steps 4",
    "groups": "groups S3 --width 16 --steps 4 --stage2-steps 2 --seeds 2",
    "clouds": "clouds train clouds.npy --include small.py --model small --neighbours 4 --steps 4 "
    "--validate-every 2",
}
SMALL_ERWIN = """
from geojax import clouds

@clouds.register("small")
class Small(clouds.Erwin):
    presets = {"smallest": dict(
        widths=(8,), encoder_heads=(2,), encoder_depths=(1,), ball_sizes=(16,),
        decoder_heads=(), decoder_depths=(), strides=(), message_steps=1,
    )}
"""


@pytest.fixture(params=SMALL_RUNS)
def small_run(request, tmp_path, monkeypatch):
    """The words of each training command in turn, in a folder that holds its input."""
    monkeypatch.chdir(tmp_path)
    a, b = np.random.default_rng(0).normal(size=(2, 40, 3))
    np.savetxt("table.csv", np.c_[a, b, np.cross(a, b)], delimiter=",")
    np.save("clouds.npy", clouds.simulate(clouds=6, points=12))
    (tmp_path / "small.py").write_text(SMALL_ERWIN)
    return SMALL_RUNS[request.param].split()
