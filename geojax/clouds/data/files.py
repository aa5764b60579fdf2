"""Clouds from a user's file, or from the cosmology benchmark's folder."""

import re
import zipfile
from collections.abc import Sequence
from os import PathLike
from pathlib import Path

from geojax.clouds.data.cloud import LazyClouds
from geojax.clouds.data.layout import Layout
from geojax.clouds.data.splits import Splits, check_sizes, split
from geojax.clouds.data.tables import RECORD_SUFFIXES, Tables, open_tables, record_tables

BENCHMARK_LAYOUT = Layout("x,y,z", targets=("v_x,v_y,v_z",), box=1000.0)
BENCHMARK_SIZES = {"train": 8192, "val": 512, "test": 512}


def default_layout(path: str | PathLike[str]) -> Layout:
    """The columns assumed when none are named, which depend on the kind of file."""
    path = Path(path)
    if path.is_dir() or path.suffix in RECORD_SUFFIXES:
        return BENCHMARK_LAYOUT
    if path.suffix == ".npz" and zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if sum(not name.startswith("arr_") for name in archive.namelist()) > 1:
                return Layout("positions", targets=("targets",))
    return Layout()


def read_tables(path: str | PathLike[str], layout: Layout) -> Tables:
    """A file's clouds before their columns are picked. A folder gives its test records."""
    path = Path(path)
    if path.is_dir():
        return _folder_tables(path, "test", layout)
    return open_tables(path, layout.positions)


def read_clouds(path: str | PathLike[str], layout: Layout | None = None) -> LazyClouds:
    """The clouds of a .npy, .npz or .tfrecord file, each read and checked when it is used."""
    layout = layout or default_layout(path)
    return as_clouds(read_tables(path, layout), layout)


def read_splits(
    path: str | PathLike[str], layout: Layout | None = None, sizes: Sequence[int] | None = None
) -> Splits:
    """A file's clouds split in order, or the first records of each split of the benchmark's folder.

    Args:
        sizes: the numbers of training, validation and test clouds. The defaults are those of
            `split` for a file, and up to 8,192, 512 and 512 for a folder.
    """
    path, layout = Path(path), layout or default_layout(path)
    if not path.is_dir():
        return split(read_clouds(path, layout), sizes)
    wanted = BENCHMARK_SIZES.values() if sizes is None else check_sizes(sizes)
    parts = []
    for name, size in zip(BENCHMARK_SIZES, wanted, strict=True):
        clouds = as_clouds(_folder_tables(path, name, layout), layout)
        if sizes is not None and size > len(clouds):
            raise ValueError(f"{size} {name} clouds were asked for, but {path} has {len(clouds)}")
        parts.append(clouds[:size])
    return Splits(*parts)


def as_clouds(tables: Tables, layout: Layout) -> LazyClouds:
    """Tables seen through a layout."""
    return LazyClouds(lambda index: layout.cloud(tables.read(index)), range(tables.size))


def _folder_tables(folder: Path, part: str, layout: Layout) -> Tables:
    pattern = f"halos*{part}*.tfrecord"
    paths = sorted(folder.glob(pattern), key=_numbers_in_order)
    if not paths:
        raise ValueError(f"{folder} has no files named {pattern}")
    return record_tables(paths, layout.positions)


def _numbers_in_order(path: Path) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(20), path.name)
