import json
import signal

import flax.linen as nn
import jax
import numpy as np
import optax
import pytest
from chex import assert_trees_all_close, assert_trees_all_equal

from geojax import ensemble
from geojax.runs import exclusive

X = np.random.default_rng(0).normal(size=(16, 3)).astype(np.float32)
DATA = X, np.sin(X[:, :2])
NOISY_ADAM = optax.chain(optax.add_noise(0.01, 0.5, jax.random.key(0)), optax.adam(0.05))
VALIDATION = ensemble.Validation((X, 0.5 * DATA[1]), every=4)
MONITOR = ensemble.Monitor(lambda member: {"bias": member.params["Dense_0"]["bias"]}, every=3)


class Net(nn.Module):
    rate: float = 0.2

    @nn.compact
    def __call__(self, x, train):
        dropped = nn.Dropout(self.rate, deterministic=not train)(x)
        return nn.Dense(2, precision="highest")(dropped)


def fit(folder=None, devices=2, model=None, optimizer=NOISY_ADAM, data=DATA, **options):
    options = {"seeds": 3, "steps": 20, "group_size": 1, "batch_size": 8} | options
    return ensemble.fit(
        model or Net(),
        optimizer,
        data,
        validation=VALIDATION,
        monitor=MONITOR,
        checkpoint_dir=folder,
        devices=jax.devices("cpu")[:devices],
        **options,
    )


def contents(run):
    return run.variables, run.last_variables, run.losses, run.validation, run.monitored, run.seeds


@pytest.fixture(scope="module")
def undisturbed():
    return contents(fit())


def test_more_steps_and_seeds_extend_a_run_bit_for_bit(tmp_path, undisturbed):
    fit(tmp_path, seeds=2, steps=10)
    seen = []
    assert_trees_all_equal(contents(fit(tmp_path, callback=seen.append)), undisturbed)
    assert sum(progress.metrics["loss"].size for progress in seen) == 2 * 10 + 20
    assert_trees_all_equal(contents(ensemble.load(tmp_path, Net())), undisturbed)


@pytest.mark.parametrize("devices", [1, 4])
def test_a_run_resumes_on_another_layout(tmp_path, undisturbed, devices):
    saved = fit(tmp_path, steps=10)
    assert_trees_all_equal(contents(fit(tmp_path, devices, steps=10)), contents(saved))
    assert_trees_all_close(contents(fit(tmp_path, devices)), undisturbed, rtol=1e-4)


def test_ctrl_c_saves_and_the_run_resumes(tmp_path, undisturbed):
    def press(progress):
        if progress.members[-1] == 2 and progress.step == 6:
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        fit(tmp_path, callback=press)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    with pytest.raises(ValueError, match="only 77% done"):
        ensemble.load(tmp_path, Net())
    assert_trees_all_equal(contents(fit(tmp_path)), undisturbed)


def test_old_checkpoints_are_pruned(tmp_path):
    fit(tmp_path, seeds=2, steps=4, checkpoint_seconds=0)
    assert len(list(tmp_path.glob("[0-9]*"))) == 2


def test_a_run_of_no_steps_loads_and_extends(tmp_path, undisturbed):
    fit(tmp_path, steps=0)
    assert ensemble.load(tmp_path, Net()).losses.shape == (3, 0)
    assert_trees_all_equal(contents(fit(tmp_path)), undisturbed)


def truncate(checkpoint, item):
    for file in (checkpoint / item).rglob("*"):
        if file.is_file():
            file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])


@pytest.mark.parametrize("item", ["arrays", "manifest", "."])
def test_a_truncated_checkpoint_gives_way_to_the_one_before(tmp_path, undisturbed, item):
    fit(tmp_path, steps=5)
    fit(tmp_path, steps=10)
    truncate(tmp_path / "2", item)
    with pytest.warns(UserWarning, match="2 is damaged"):
        assert_trees_all_equal(contents(fit(tmp_path)), undisturbed)


def test_nothing_whole_is_an_error_and_nothing_is_removed(tmp_path):
    fit(tmp_path, steps=5)
    truncate(tmp_path / "1", "arrays")
    with pytest.raises(ValueError, match=r"Every checkpoint in .* is damaged"):
        fit(tmp_path)
    assert (tmp_path / "1").exists()


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    fit(folder, steps=10)
    return folder


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"steps": 5}, "steps is 10 there and 5 here"),
        ({"seeds": [0, 1, 7]}, "seeds is"),
        ({"batch_size": 4}, "batch_size is 8 there and 4 here"),
        ({"data": (X, 2 * DATA[1])}, "data is"),
        ({"model": Net(0.5)}, "model.rate is 0.2 there and 0.5 here"),
        ({"optimizer": optax.sgd(0.1)}, "another model, optimiser"),
        ({"optimizer": optax.chain(optax.add_noise(0.01, 0.5, 0), optax.adam(0.1))}, "at step 1"),
    ],
)
def test_another_run_is_refused(saved, options, message):
    with pytest.raises(ValueError, match=message):
        fit(saved, **options)


def test_load_refuses_another_model_and_an_empty_folder(saved, tmp_path):
    with pytest.raises(ValueError, match=r"model\.rate = 0\.2"):
        ensemble.load(saved, Net(0.5))
    with pytest.raises(ValueError, match="no checkpoint"):
        ensemble.load(tmp_path / "absent", Net())


def test_a_newer_format_is_refused(tmp_path):
    fit(tmp_path, steps=2)
    manifest = tmp_path / "1" / "manifest" / "metadata"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 99}))
    with pytest.raises(ValueError, match="format 99"):
        fit(tmp_path)


def test_a_second_run_is_kept_out(tmp_path):
    with exclusive(tmp_path), pytest.raises(ValueError, match="Another run"):
        fit(tmp_path)
