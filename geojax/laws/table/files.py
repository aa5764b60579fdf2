"""Reading the columns of a text, Parquet or .npz file."""

import glob
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from geojax.laws.table.columns import Columns, Selection, label, locate, place
from geojax.laws.table.text import read_text


def read(path: str | Path, selection: Selection, decimal: str | None = None) -> Columns:
    """Read groups of columns, all of whose cells must be finite numbers.

    Args:
        path: A .parquet or .npz file, or delimited text with any other suffix.
        selection: Groups of columns, each column by name or by position from 0.
        decimal: The decimal mark of a text file, where its cells do not show it.
    """
    path = Path(path)
    if decimal not in (None, ".", ","):
        raise ValueError(f"The decimal mark must be '.' or ','; got {decimal!r}.")
    if not path.is_file():
        raise ValueError(f"There is no file {path}.")
    match path.suffix.lower():
        case ".parquet" | ".pq":
            columns = _read_parquet(path, selection)
        case ".npz":
            columns = _read_npz(path, selection)
        case _:
            columns = read_text(path, selection, decimal)
    if not len(columns.values):
        raise ValueError(f"{path} has no rows.")
    return columns


def _read_npz(path: Path, selection: Selection) -> Columns:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            arrays = {name: np.asarray(array) for name, array in archive.items()}
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"{path} is not an .npz file of plain arrays: {error}") from None
    columns: dict[str, np.ndarray] = {}
    for name, array in arrays.items():
        if array.dtype.names and array.ndim == 1:
            columns |= {field: array[field] for field in array.dtype.names}
        elif array.ndim == 1:
            columns[name] = array
        elif array.ndim == 2:
            columns |= {f"{name}:{i}": column for i, column in enumerate(array.T)}
    header = tuple(columns)
    groups = locate(path, header, selection)
    return _gather(path, header, groups, dict(enumerate(columns.values())))


def _read_parquet(path: Path, selection: Selection) -> Columns:
    import duckdb

    try:
        with duckdb.connect() as database:
            # DuckDB takes a path for a pattern, and folders such as a=1 for columns.
            table = database.read_parquet(glob.escape(str(path.resolve())), hive_partitioning=False)
            # Queries name columns by number, so that no name from the file becomes SQL.
            queries: dict[str, str] = {}
            for number, (name, kind) in enumerate(zip(table.columns, table.types, strict=True), 1):
                if kind.id in ("list", "array"):
                    ((length,),) = table.aggregate(f"max(len(#{number}))").fetchall()
                    queries |= {f"{name}:{i}": f"#{number}[{i + 1}]" for i in range(length or 0)}
                else:
                    queries[name] = f"#{number}"
            header, cells = tuple(queries), list(queries.values())
            groups = locate(path, header, selection)
            used = sorted({position for group in groups for position in group})
            query = ", ".join(f"try_cast({cells[i]} AS DOUBLE) AS c{i}" for i in used)
            fetched = table.project(query).fetchnumpy()
    except duckdb.Error as error:
        raise ValueError(f"{path} cannot be read as Parquet: {error}") from None
    columns = {i: np.ma.filled(fetched[f"c{i}"], np.nan) for i in used}
    return _gather(path, header, groups, columns)


def _gather(
    path: Path,
    header: tuple[str, ...],
    groups: tuple[tuple[int, ...], ...],
    columns: Mapping[int, np.ndarray],
) -> Columns:
    used = [position for group in groups for position in group]
    for position in used:
        column, name = columns[position], label(header, position)
        if column.dtype.kind not in "biuf" or column.ndim != 1:
            raise ValueError(f"{path}, column {name} does not hold one real number per row.")
        if len(column) != len(columns[used[0]]):
            raise ValueError(
                f"{path}: column {name} has {len(column)} rows, "
                f"but {label(header, used[0])} has {len(columns[used[0]])}."
            )
    values = np.stack([columns[position] for position in used], axis=1, dtype=float)
    for row, index in np.argwhere(~np.isfinite(values))[:1]:
        raise ValueError(
            f"{place(path, row)}, column {label(header, used[index])}: "
            "the cell is empty or not a finite number."
        )
    return Columns(path, header, groups, values)
