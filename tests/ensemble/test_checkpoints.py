"""Saving, resuming and loading. Every run here shares a few compiled programs."""

import gc
import json
import os
import shutil
import signal
import threading
import warnings
from pathlib import Path

import flax.linen as nn
import jax
import numpy as np
import optax
import pytest
from chex import assert_trees_all_close, assert_trees_all_equal

from geojax import ensemble, runs

pytestmark = pytest.mark.optimised  # Resumed runs are compared bit for bit.

X = np.random.default_rng(0).normal(size=(16, 3)).astype(np.float32)
DATA = X, np.sin(X[:, :2])
NOISY_ADAM = optax.chain(optax.add_noise(0.01, 0.5, jax.random.key(0)), optax.adam(0.05))
VALIDATION = ensemble.Validation((X, 0.5 * DATA[1]), every=4)
MONITOR = ensemble.Monitor(lambda member: {"bias": member.params["Dense_0"]["bias"]}, every=3)
FORMAT_1 = Path(__file__).parents[1] / "stored" / "format-1" / "ensemble"


class Net(nn.Module):
    rate: float = 0.2

    @nn.compact
    def __call__(self, x, train):
        dropped = nn.Dropout(self.rate, deterministic=not train)(x)
        return nn.Dense(2, precision="highest")(dropped)


def fit(folder=None, devices=2, **options):
    defaults = {"seeds": 3, "steps": 20, "group_size": 1, "batch_size": 8, "monitor": MONITOR}
    return ensemble.fit(
        Net(),
        NOISY_ADAM,
        DATA,
        ema=0.5,
        validation=VALIDATION,
        checkpoint_dir=folder,
        devices=jax.devices("cpu")[:devices],
        **defaults | options,
    )


def contents(run):
    weights = run.variables, run.last_variables, run.optimizer_state[1]
    return weights, run.losses, run.validation, run.monitored, run.seeds


def press_ctrl_c(member, step):
    def press(progress):
        if member in progress.members and progress.step == step:
            signal.raise_signal(signal.SIGINT)

    return press


def files(folder):
    found = (path for path in folder.rglob("*") if path.is_file() and path.name != ".lock")
    return {path.relative_to(folder): path.read_bytes() for path in found}


def cut(folder, number):
    file = folder / str(number) / f"checkpoint-{number}.npz"
    file.write_bytes(file.read_bytes()[:-100])


@pytest.fixture(scope="module")
def undisturbed():
    return contents(fit())


@pytest.fixture(scope="module")
def ten_steps(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ten steps")
    return folder, contents(fit(folder, seeds=2, steps=10))


@pytest.fixture
def saved(ten_steps, tmp_path):
    """A folder in which two members have finished ten steps."""
    return shutil.copytree(ten_steps[0], tmp_path / "saved")


def test_more_steps_and_seeds_extend_a_run_bit_for_bit(saved, undisturbed):
    seen = []
    assert_trees_all_equal(contents(fit(saved, callback=seen.append)), undisturbed)
    assert sum(progress.metrics["loss"].size for progress in seen) == 2 * 10 + 20
    assert_trees_all_equal(contents(ensemble.load(saved, Net())), undisturbed)


def test_a_run_resumes_on_other_devices_and_with_a_sparser_monitor(saved, undisturbed):
    run = fit(saved, devices=1, monitor=ensemble.Monitor(MONITOR.function, every=6))
    assert_trees_all_close(contents(run)[:3], undisturbed[:3], rtol=1e-4)
    assert run.monitored.steps.tolist() == [0, 6, 12, 18, 20]
    expected = undisturbed[3].values["bias"][:, [0, 2, 4, 6, 7]]
    np.testing.assert_allclose(run.monitored.values["bias"], expected, rtol=1e-4)


def test_ctrl_c_saves_and_the_run_resumes(tmp_path, undisturbed):
    with pytest.raises(KeyboardInterrupt):
        fit(tmp_path, callback=press_ctrl_c(0, 6))
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    with pytest.raises(ValueError, match="only 20% done"):
        ensemble.load(tmp_path, Net())
    assert_trees_all_equal(contents(fit(tmp_path)), undisturbed)


def test_ctrl_c_inside_a_finaliser_still_stops_the_run():
    class Garbage:
        def __del__(self):
            signal.raise_signal(signal.SIGINT)
            gc.collect(0)

    with pytest.raises(KeyboardInterrupt):
        fit(callback=lambda progress: Garbage() and None)


def test_a_signal_does_not_wait_for_a_slow_step(tmp_path):
    def loss(member, batch):
        trips = jax.numpy.where(member.step == 1, 100_000_000, 0)
        slow = jax.lax.fori_loop(0, trips, lambda _, x: jax.numpy.sin(x), 1.0)
        return ensemble.mse(member, batch) + slow

    def press_soon(progress):
        threading.Timer(0.01, os.kill, (os.getpid(), signal.SIGINT)).start()

    rows = np.ones((256, 8), np.float32)
    options = {"steps": 9, "loss": loss, "callback": press_soon, "checkpoint_dir": tmp_path}
    with pytest.raises(KeyboardInterrupt) as stopped:
        ensemble.fit(nn.Dense(8), optax.sgd(0.1), (rows, rows), **options)
    assert stopped.traceback, "it keeps the arrays of the running step alive"
    assert not all(array.is_ready() for array in jax.live_arrays())
    with pytest.raises(ValueError, match="only 11% done"):
        ensemble.load(tmp_path, nn.Dense(8))


def test_a_callback_stops_the_run_and_it_loads_and_resumes(tmp_path, undisturbed):
    run = fit(tmp_path, callback=lambda progress: progress.step == 6 and progress.stop())
    assert run.steps_taken.tolist() == [6, 6]
    assert_trees_all_equal(contents(run), contents(fit(seeds=2, steps=6)))
    assert_trees_all_equal(contents(ensemble.load(tmp_path, Net())), contents(run))
    assert_trees_all_equal(contents(fit(tmp_path)), undisturbed)


@pytest.mark.parametrize("more", [{"seeds": 200, "steps": 10}, {"seeds": 2, "steps": 20}], ids=str)
def test_finished_members_outlive_an_interrupted_extension(saved, ten_steps, more, undisturbed):
    press = press_ctrl_c(2, 4) if more["seeds"] > 2 else press_ctrl_c(0, 12)
    with pytest.raises(KeyboardInterrupt):
        fit(saved, callback=press, **more)
    with pytest.warns(UserWarning, match="members that have finished"):
        assert_trees_all_equal(contents(ensemble.load(saved, Net())), ten_steps[1])
    assert_trees_all_equal(contents(fit(saved, seeds=2, steps=10)), ten_steps[1])
    assert_trees_all_equal(contents(fit(saved)), undisturbed)


def test_members_that_are_not_asked_for_are_kept(saved, undisturbed):
    assert len(fit(saved, seeds=1)) == 1
    assert ensemble.load(saved, Net()).steps_taken.tolist() == [20, 10]
    assert_trees_all_equal(contents(fit(saved)), undisturbed)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"steps": 5}, "steps is 10 there and 5 here"),
        ({"steps": 3_000_000_000}, "past the limit"),
        ({"seeds": [0, 7]}, "seeds is"),
        ({"batch_size": 4}, "batch_size is 8 there and 4 here"),
        ({"monitor": ensemble.Monitor(MONITOR.function, 4)}, "every.monitor is 3"),
        ({"metrics": lambda member, grads: {"one": 1}}, "only one of the two has history/one"),
    ],
)
def test_a_refused_call_changes_nothing(saved, options, message):
    before = files(saved)
    with pytest.raises(ValueError, match=message):
        fit(saved, **options)
    assert files(saved) == before


def test_a_run_of_no_steps_loads_and_extends(tmp_path, undisturbed):
    fit(tmp_path, steps=0)
    assert ensemble.load(tmp_path, Net()).losses.shape == (3, 0)
    assert_trees_all_equal(contents(fit(tmp_path)), undisturbed)


def test_only_its_own_old_checkpoints_are_removed(saved, ten_steps, undisturbed):
    for name in "3", "16":
        shutil.copytree(ten_steps[0], saved / name)
    shutil.copytree(saved / "1", saved / "100")
    for name in "0/notes.txt", "1/notes.txt", "5", "200/default/_METADATA":
        (saved / name).parent.mkdir(parents=True, exist_ok=True)
        (saved / name).write_text("not geojax's")
    others = {path: data for path, data in files(saved).items() if path.parts[0] != "1"}
    with warnings.catch_warnings(action="error", category=UserWarning):
        assert_trees_all_equal(contents(fit(saved, checkpoint_seconds=0)), undisturbed)
    assert others.items() <= files(saved).items()
    assert (saved / "1" / "notes.txt").exists()
    assert len(files(saved)) == len(others) + 1 + 2


def test_a_whole_checkpoint_outlives_a_damaged_one(saved, undisturbed):
    fit(saved, seeds=2, steps=12)
    cut(saved, 2)
    with pytest.warns(UserWarning, match="2 is damaged"):
        fit(saved, seeds=2, steps=16)
    cut(saved, 3)
    with pytest.warns(UserWarning, match="3 is damaged"):
        assert_trees_all_equal(contents(fit(saved)), undisturbed)


def test_nothing_whole_is_an_error_and_nothing_is_removed(saved):
    cut(saved, 1)
    before = files(saved)
    with pytest.raises(ValueError, match=r"Every checkpoint in .* is damaged"):
        fit(saved)
    assert files(saved) == before


def test_a_run_in_a_bucket_resumes_and_loads(bucket, undisturbed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fit(f"{bucket}/run", steps=10, checkpoint_seconds=0)
    assert_trees_all_equal(contents(fit(f"{bucket}/run")), undisturbed)
    assert_trees_all_equal(contents(ensemble.load(f"{bucket}/run", Net())), undisturbed)
    assert len([x for x in runs.as_path(f"{bucket}/run").iterdir() if x.name.isdecimal()]) == 2
    assert not list(tmp_path.iterdir())


def test_load_refuses_another_model_and_an_empty_folder(saved, tmp_path):
    with pytest.raises(ValueError, match=r"model\.rate = 0\.2"):
        ensemble.load(saved, Net(0.5))
    with pytest.raises(ValueError, match="no checkpoint"):
        ensemble.load(tmp_path / "absent", Net())


def test_format_1_loads_unless_it_is_damaged_or_newer(tmp_path):
    folder, model = shutil.copytree(FORMAT_1, tmp_path / "run"), nn.Dense(3, precision="highest")
    assert ensemble.load(folder, model).params["kernel"].shape == (2, 3, 3)
    for file in (folder / "1" / "arrays").rglob("d/*"):
        file.write_bytes(file.read_bytes()[:10])
    with pytest.raises(ValueError, match="is damaged"):
        ensemble.load(folder, model)
    manifest = folder / "1" / "manifest" / "metadata"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 99}))
    with pytest.raises(ValueError, match="format 99"):
        ensemble.load(folder, model)


def test_a_second_run_is_kept_out(tmp_path):
    with runs.exclusive(tmp_path), pytest.raises(ValueError, match="Another run"):
        fit(tmp_path)
