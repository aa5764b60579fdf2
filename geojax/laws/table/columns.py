"""Columns of numbers taken from a file, and how a user's names find them."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

Selection = Sequence[Sequence[str]]
"""Groups of columns, each column given by its name or by its position from 0."""

_MOST_LISTED = 100


@dataclass(frozen=True)
class Columns:
    """The selected columns of a file.

    Attributes:
        path: The file.
        header: The name of each of its columns; empty where a column has none.
        groups: For each group of the selection, the positions of its columns.
        values: `(rows, selected columns)` in float64, the groups side by side.
        lines: In a text file, the line on which each row ends.
        notes: What was left out of the table, in words.
    """

    path: Path
    header: tuple[str, ...]
    groups: tuple[tuple[int, ...], ...]
    values: np.ndarray
    lines: np.ndarray | None = None
    notes: tuple[str, ...] = ()

    def arrays(self) -> list[np.ndarray]:
        """One `(rows, columns)` array per group."""
        return np.split(self.values, np.cumsum([len(group) for group in self.groups])[:-1], axis=1)

    def place(self, row: int) -> str:
        """Where the row with this index is, for a message."""
        return place(self.path, row, None if self.lines is None else self.lines[row])


def place(path: Path, row: int, line: int | None = None) -> str:
    """A row as a message names it: rows and lines count from 1."""
    return f"{path}, row {row + 1}" + ("" if line is None else f" (line {line})")


def label(header: Sequence[str], position: int) -> str:
    """A column as a message names it."""
    return header[position] or str(position)


def folded(name: str) -> str:
    """A name without what spreadsheets and people vary: case, spaces and underscores."""
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name).casefold())


def locate(path: Path, header: Sequence[str], selection: Selection) -> tuple[tuple[int, ...], ...]:
    """The positions of the selected columns. `name` alone also stands for `name:0`, `name:1`, ...

    >>> locate(Path("log.npz"), ["Mass", "r:0", "r:1", "r:2"], [["r"], ["mass"], ["3", "2", "1"]])
    ((1, 2, 3), (0,), (3, 2, 1))
    """
    return tuple(
        tuple(position for name in group for position in _find(path, header, name))
        for group in selection
    )


def _find(path: Path, header: Sequence[str], name: str) -> list[int]:
    same = [i for i, own in enumerate(header) if own == name]
    same = same or [i for i, own in enumerate(header) if own and folded(own) == folded(name)]
    if len(same) > 1:
        raise ValueError(
            f"{path} has {len(same)} columns named {name!r}, at positions "
            f"{', '.join(map(str, same))}. Rename them, or give a position."
        )
    part = re.compile(re.escape(folded(name)) + r":\d+")
    if found := same or [i for i, own in enumerate(header) if part.fullmatch(folded(own))]:
        return found
    if name.isdecimal() and int(name) < len(header):
        return [int(name)]
    if not any(header):
        raise ValueError(
            f"{path} has no column {name!r}: it has no header, so give positions from 0 to "
            f"{len(header) - 1}."
        )
    listed = ", ".join(f"{i} {own!r}" for i, own in enumerate(header[:_MOST_LISTED]))
    more = ", ..." if len(header) > _MOST_LISTED else ""
    raise ValueError(f"{path} has no column {name!r}. Its columns are {listed}{more}.")
