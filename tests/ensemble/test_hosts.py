"""Two processes on 127.0.0.1. Run as a script, this file is one of them."""

import os
import signal
import sys

import flax.linen as nn
import jax
import numpy as np
import optax
import pytest
from chex import assert_trees_all_close

from geojax import ensemble

MODEL = nn.Dense(2, precision="highest")
X = np.random.default_rng(0).normal(size=(16, 3)).astype(np.float32)
DATA = X, np.sin(X[:, :2])


def fit(**options):
    validation = ensemble.Validation(DATA, every=5)
    return ensemble.fit(
        MODEL, optax.adam(0.05), DATA, seeds=3, steps=20, validation=validation, **options
    )


def host(folder, fault):
    from geojax.cli import runtime

    def strike(progress):
        if fault != "none" and jax.process_index() == 1 and progress.step == 10:
            os.kill(os.getpid(), getattr(signal, fault))

    runtime.configure(distributed=True)
    seconds = 0 if fault == "SIGKILL" else 1000
    run = fit(checkpoint_dir=folder, checkpoint_seconds=seconds, group_size=1, callback=strike)
    assert_trees_all_close(fit(shard="batch").params, run.params, rtol=1e-4)
    assert run.predict(X).shape == (3, 16, 2)


@pytest.mark.slow
def test_two_hosts_survive_a_stop_and_a_kill(tmp_path, spawn_pair):
    stopped = spawn_pair(__file__, tmp_path, "SIGTERM")
    assert [process.wait(300) for process in stopped] == [-signal.SIGTERM] * 2
    with pytest.raises(ValueError, match="only 33% done"):
        ensemble.load(tmp_path, MODEL)

    survivor, killed = spawn_pair(__file__, tmp_path, "SIGKILL")
    assert killed.wait(300) == -signal.SIGKILL
    survivor.kill()
    survivor.wait()
    with pytest.raises(ValueError, match="only 75% done"):
        ensemble.load(tmp_path, MODEL)

    for process in spawn_pair(__file__, tmp_path, "none"):
        output = process.communicate(timeout=300)[0]
        assert process.returncode == 0, output
    run, expected = ensemble.load(tmp_path, MODEL), fit()
    assert_trees_all_close((run.params, run.losses), (expected.params, expected.losses), rtol=1e-5)


if __name__ == "__main__":
    host(*sys.argv[1:])
