"""Timing a call, whichever framework it uses."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np


class Timing(NamedTuple):
    """Seconds: the first call (compilation included), then the median and interquartile range."""

    first: float
    median: float
    spread: float


def measure(
    function: Callable[..., Any], *args: Any, budget: float = 0.3, repeats: int = 3
) -> Timing:
    """Call `function(*args)` once, then for `budget` seconds and at least `repeats` times.

    JAX results are awaited. A function of another framework must wait for its own device.
    """

    def once() -> float:
        start = time.perf_counter()
        jax.block_until_ready(function(*args))
        return time.perf_counter() - start

    first = once()
    deadline = time.perf_counter() + budget
    seconds: list[float] = []
    while len(seconds) < repeats or time.perf_counter() < deadline:
        seconds.append(once())
    low, median, high = np.percentile(seconds, [25, 50, 75])
    return Timing(first, float(median), float(high - low))
