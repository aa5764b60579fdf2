"""A run that is killed at random moments. Run as a script, this file forks each attempt."""

import os
import random
import signal
import sys
import threading
import time
from pathlib import Path

import jax
import numpy as np
import optax
import pytest
from chex import assert_trees_all_equal

from geojax import ensemble

KILLS = 5
X = np.random.default_rng(0).normal(size=(16, 2)).astype(np.float32)
MODEL = ensemble.Model(lambda key, x: jax.random.normal(key, (2,)), lambda w, x: w * x)


def fit(folder, callback=None):
    return ensemble.fit(
        MODEL,
        optax.adam(1e-3),
        (X, np.sin(X)),
        seeds=2,
        steps=2000,
        batch_size=4,
        ema=0.9,
        validation=ensemble.Validation((X, X), every=10),
        callback=callback,
        checkpoint_dir=folder,
        checkpoint_seconds=1e-6,  # a save is nearly always under way, in the background
        devices=jax.devices("cpu")[:1],
        group_size=1,
    )


def attempt(folder, rng):
    """Die at a random moment soon after the third new checkpoint."""
    numbers = set(Path(folder).glob("[0-9]*"))
    enough, delay = len(numbers) + 4, rng.uniform(0, 0.02)
    timer = threading.Timer(delay, os.kill, (os.getpid(), signal.SIGKILL))

    def watch(progress):
        numbers.update(Path(folder).glob("[0-9]*"))
        if len(numbers) >= enough and timer.ident is None:
            timer.start()
        time.sleep(0.005)

    fit(folder, watch)


@pytest.mark.slow
@pytest.mark.optimised
def test_a_run_that_is_killed_again_and_again_ends_bit_for_bit_alike(tmp_path, spawn):
    process = spawn(__file__, tmp_path)
    output = process.communicate(timeout=600)[0]
    assert output.split() == [str(-signal.SIGKILL)] * KILLS
    seen = []
    resumed, calm = fit(tmp_path, seen.append), fit(None)
    assert seen[0].done > 10 * KILLS
    assert_trees_all_equal(
        *[(r.params, r.losses, r.validation, r.optimizer_state) for r in (resumed, calm)]
    )


if __name__ == "__main__":
    for number in range(KILLS):
        if not (child := os.fork()):
            attempt(sys.argv[1], random.Random(number))
            os._exit(0)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
