"""Training, validation and test clouds."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from geojax.clouds.data.cloud import Cloud


class Splits(NamedTuple):
    """Clouds to learn from, to choose the best weights on, and to report on."""

    train: Sequence[Cloud]
    validation: Sequence[Cloud]
    test: Sequence[Cloud]


def split(clouds: Sequence[Cloud], sizes: Sequence[int] | None = None) -> Splits:
    """Split clouds in order into three runs of `sizes`; by default an eighth each is held out.

    One or two clouds are too few for that, so their points are dealt out at random instead: every
    split sees all the points, and scores its own.
    """
    if sizes is None and len(clouds) < 3:
        return _split_points(clouds)
    held_out = max(1, len(clouds) // 8)
    train, validation, test = check_sizes(sizes or (len(clouds) - 2 * held_out, held_out, held_out))
    if train + validation + test > len(clouds):
        raise ValueError(
            f"the split {train},{validation},{test} needs {train + validation + test} clouds, "
            f"but there are {len(clouds)}"
        )
    rest = clouds[train:]
    return Splits(clouds[:train], rest[:validation], rest[validation:][:test])


def check_sizes(sizes: Sequence[int]) -> Sequence[int]:
    """Return the sizes of a split, or raise ValueError if they are not three positive counts."""
    if len(sizes) != 3 or min(sizes) < 1:
        raise ValueError(
            "a split is three positive counts of clouds (training, validation, test), "
            f"got {','.join(map(str, sizes))}"
        )
    return sizes


def _split_points(clouds: Sequence[Cloud]) -> Splits:
    parts: list[list[Cloud]] = [[], [], []]
    for cloud in clouds:
        if len(cloud) < 8:
            raise ValueError(f"training needs 3 clouds, or 8 points in each; one has {len(cloud)}")
        lot = np.random.default_rng(0).permutation(len(cloud)) % 8
        for part, scored in zip(parts, (lot < 6, lot == 6, lot == 7), strict=True):
            part.append(replace(cloud, scored=scored))
    return Splits(*parts)
