"""Saving and opening cohorts with Orbax. A checkpoint holds arrays and JSON, never code."""

import errno
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import traverse_util

from geojax.ensemble.cohort import Cohort, Records
from geojax.ensemble.trees import Tree
from geojax.runs import check_format, fingerprint

FORMAT_VERSION = 1
_KEPT = 2  # the one before the newest stands in if that is damaged
_SEPARATOR = "|"


class Stored(NamedTuple):
    """A checkpoint: the job's settings and, by step, each cohort's arrays by their path."""

    settings: dict[str, Any]
    cohorts: dict[int, dict[str, np.ndarray]]


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=_SEPARATOR)


def nested(arrays: dict[str, np.ndarray]) -> Tree:
    """A stored cohort as nested dicts."""
    return traverse_util.unflatten_dict(arrays, sep=_SEPARATOR)


def restructure(arrays: dict[str, np.ndarray], like: Records, folder: Path) -> Records:
    """A stored cohort in the structure of `like`, whose node types no file can hold."""
    names = {_name(path) for path, _ in jax.tree.leaves_with_path(like)}
    if "history|loss" not in arrays:  # a run of no steps
        like = like._replace(history={})
        names = {name for name in names if not name.startswith("history|")}
    if different := sorted(names ^ set(arrays)):
        raise ValueError(
            f"{folder} holds a run with another model, optimiser or metrics: only one of the two "
            f"has {different[0].replace(_SEPARATOR, '/')}. Choose another folder."
        )
    return jax.tree.map_with_path(lambda path, _: arrays[_name(path)], like)


@contextmanager
def _manager(folder: Path, read_only: bool) -> Iterator[tuple[Any, Any]]:
    import orbax.checkpoint as ocp  # slow to import, and most runs never need it

    options = ocp.CheckpointManagerOptions(
        max_to_keep=None if read_only else _KEPT,
        cleanup_tmp_directories=not read_only,
        enable_async_checkpointing=False,
        create=False,
    )
    with ocp.CheckpointManager(folder.resolve(), options=options) as manager:
        yield manager, ocp.args


def save(folder: Path, settings: dict[str, Any], cohorts: Sequence[Cohort]) -> None:
    """Add a checkpoint atomically, and prune old ones."""
    named = {
        str(step): {_name(path): leaf for path, leaf in jax.tree.leaves_with_path(records)}
        for step, records in cohorts
    }
    # Orbax takes milliseconds for each array, and a large model has thousands: join them by dtype.
    parts: dict[str, list[np.ndarray]] = {}
    index = []
    for step, arrays in named.items():
        for name, array in arrays.items():
            parts.setdefault(array.dtype.name, []).append(array.ravel())
            index.append([int(step), name, array.dtype.name, array.shape])
    joined = {dtype: np.concatenate(arrays) for dtype, arrays in parts.items()}
    manifest = {
        "format": FORMAT_VERSION,
        "settings": settings,
        "arrays": index,
        "fingerprint": fingerprint(joined),
    }
    try:
        with _manager(folder, read_only=False) as (manager, args):
            items = args.Composite(manifest=args.JsonSave(manifest), arrays=args.PyTreeSave(joined))
            manager.save((manager.latest_step() or 0) + 1, args=items)
    except ValueError as error:  # TensorStore reports the system's errors as text
        for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            if os.strerror(code) in str(error):
                raise OSError(code, os.strerror(code), str(folder)) from error
        raise


def newest(folder: Path) -> Stored | None:
    """The newest checkpoint that is whole, or None if there is none at all."""
    if not any(folder.glob("[0-9]*")):
        return None
    with _manager(folder, read_only=True) as (manager, args):
        numbers = sorted(manager.all_steps(), reverse=True)
        for number in numbers:
            where = folder / str(number)
            manifest = _attempt(manager, number, args.Composite(manifest=args.JsonRestore()))
            if manifest is not None:
                check_format(manifest["format"], FORMAT_VERSION, where)
                joined = _attempt(manager, number, args.Composite(arrays=args.PyTreeRestore()))
                if joined is not None and fingerprint(joined) == manifest["fingerprint"]:
                    return Stored(manifest["settings"], _unpack(manifest["arrays"], joined))
            if number != numbers[-1]:
                warnings.warn(f"{where} is damaged; using the checkpoint before it.", stacklevel=4)
    if numbers:
        raise ValueError(
            f"Every checkpoint in {folder} is damaged. Restore the folder from a copy, "
            "or remove it to train again from the start."
        )
    return None


def _attempt(manager: Any, number: int, item: Any) -> Any:
    try:
        return manager.restore(number, args=item)[next(iter(item))]
    except PermissionError:
        raise
    except Exception:  # what a cut file raises depends on which file it is
        return None


def _unpack(index: list[Any], joined: dict[str, np.ndarray]) -> dict[int, dict[str, np.ndarray]]:
    cohorts: dict[int, dict[str, np.ndarray]] = {}
    used = dict.fromkeys(joined, 0)
    for step, name, dtype, shape in index:
        first = used[dtype]
        used[dtype] += int(np.prod(shape))
        cohorts.setdefault(step, {})[name] = joined[dtype][first : used[dtype]].reshape(shape)
    return cohorts
