"""Files as tables of named columns, one table a cloud, read on demand."""

import re
import zipfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

RECORD_SUFFIXES = (".tfrecord", ".tfrecords")


class Table(NamedTuple):
    """One cloud as its file holds it.

    Attributes:
        origin: the file and the cloud's number in it, for messages.
        columns: by name, each (rows,), or () for a value of the whole cloud.
        mask: (rows,) flags of the real rows, or None if all are real.
    """

    origin: str
    columns: dict[str, np.ndarray]
    mask: np.ndarray | None = None


class Tables(NamedTuple):
    """The clouds of a file. `stacked` is false if it holds one cloud with no axis for clouds."""

    read: Callable[[int], Table]
    size: int
    stacked: bool = True


def open_tables(path: Path, positions: str) -> Tables:
    """Open a .npy, .npz or .tfrecord file. The `positions` columns tell clouds from points."""
    if path.suffix in RECORD_SUFFIXES:
        return record_tables([path], positions)
    if path.suffix not in (".npy", ".npz"):
        raise ValueError(f"{path} is not a .npy, .npz or .tfrecord file, or a folder of TFRecords")
    arrays = _load(path)
    first, *others = (name.strip() for name in positions.split(","))
    if first.isdigit() and len(arrays) == 1:
        arrays, first = {"": next(iter(arrays.values()))}, ":"
    elif first.isdigit() and arrays and all(re.fullmatch(r"arr_\d+", name) for name in arrays):
        return _listed_tables(path, list(arrays.values()))
    name, colon, _ = first.partition(":")
    if name not in arrays:
        raise ValueError(
            f"{path} has no array {name!r} for the positions; its arrays are {', '.join(arrays)}"
        )
    # x,y,z names three arrays with no axis for columns; anything else names one that has it.
    rows_shape = arrays[name].shape if others and not colon else arrays[name].shape[:-1]
    if len(rows_shape) not in (1, 2) or not arrays[name].size:
        raise ValueError(
            f"{path} must hold (clouds, points, columns) or (points, columns), "
            f"got {arrays[name].shape}"
        )
    return _array_tables(path, arrays, rows_shape)


def record_tables(paths: Sequence[Path], positions: str) -> Tables:
    """The records of TFRecord files, in order."""
    from geojax.clouds.data.records import find_records, read_record  # protobuf is slow to import

    records = list(find_records(paths))
    if not records:
        raise ValueError(f"{paths[0]} holds no records")

    first = re.split("[,:]", positions)[0].strip()

    def read(index: int) -> Table:
        tensors = read_record(records[index])
        rows = len(np.atleast_1d(tensors.get(first, ())))
        return Table(str(records[index]), _columns(tensors, rows))

    return Tables(read, len(records))


def array_tables(array: np.ndarray, name: str) -> Tables:
    """The clouds of an array (clouds, points, columns) in memory."""
    return _array_tables(Path(name), {"": array}, array.shape[:2])


def _load(path: Path) -> dict[str, np.ndarray]:
    try:
        loaded = np.load(path, mmap_mode="r")
        if isinstance(loaded, np.ndarray):
            return {path.stem: loaded}
        with loaded:
            return {name: np.asarray(array) for name, array in loaded.items()}
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise ValueError(
            f"{path} is damaged, or holds Python objects instead of numbers. "
            "Save clouds of unequal sizes with numpy.savez(file, *clouds)."
        ) from error


def _array_tables(path: Path, arrays: dict[str, np.ndarray], shape: tuple[int, ...]) -> Tables:
    stacked = len(shape) == 2
    if not stacked:
        arrays = {name: array[None] for name, array in arrays.items()}
    clouds, rows = shape if stacked else (1, *shape)
    masks = arrays.pop("mask", None)
    if masks is not None and masks.shape != (clouds, rows):
        raise ValueError(f"{path}: `mask` must have shape {(clouds, rows)}, got {masks.shape}")
    # Arrays with no entry for each cloud, such as a saved box size, are not columns.
    arrays = {name: array for name, array in arrays.items() if array.shape[:1] == (clouds,)}

    def read(index: int) -> Table:
        columns = _columns({name: array[index] for name, array in arrays.items()}, rows)
        mask = None if masks is None else masks[index].astype(bool)
        return Table(f"{path}, cloud {index}", columns, mask)

    return Tables(read, clouds, stacked)


def _listed_tables(path: Path, clouds: list[np.ndarray]) -> Tables:
    for index, cloud in enumerate(clouds):
        if cloud.ndim != 2:
            raise ValueError(f"{path}, cloud {index} must be (points, columns), got {cloud.shape}")

    def read(index: int) -> Table:
        return Table(f"{path}, cloud {index}", _columns({"": clouds[index]}, len(clouds[index])))

    return Tables(read, len(clouds))


def _columns(arrays: Mapping[str, np.ndarray], rows: int) -> dict[str, np.ndarray]:
    """Name one cloud's columns of real numbers: `mass`, or `velocity:0`, or `0` if bare."""
    columns = {}
    for name, array in arrays.items():
        row_axes = int(array.shape[:1] == (rows,))
        if array.dtype.kind not in "biuf":
            continue
        if array.ndim == row_axes:
            columns[name] = array
        elif array.ndim == row_axes + 1:
            prefix = f"{name}:" if name else ""
            columns |= {f"{prefix}{k}": array[..., k] for k in range(array.shape[-1])}
    return columns
