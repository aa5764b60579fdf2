"""Delimited text as people and devices save it.

The top of the file settles the separator, the header and the decimal mark. Below the header every
line is a row, unless it is blank or a comment: a damaged row is an error, never a reason to skip.
"""

import csv
import itertools
import re
import statistics
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from geojax.laws.table.columns import Columns, Selection, folded, label, locate, place

TOP_LINES = 1000
_CHUNK_ROWS = 4096
_SEPARATORS = ("\t", ";", ",", "|", " ")
_NUMBER = re.compile(r"\s*[-+\u2212]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?\s*")
_THOUSANDS = re.compile(r"\s*[-+\u2212]?[1-9]\d{0,2},\d{3}\s*")
# "#N/A" and "#DIV/0!" are what a spreadsheet leaves in a cell, not comments.
_COMMENT = re.compile(r"\s*(//+|%+|#+(?![A-Z/0-9]+[!?]|N/A|NV\b))")
_TOTAL = re.compile(r"\s*((grand |sub)?totals?|sum|mean|average):?\s*", re.IGNORECASE)
_MISSING = {"", "-", "?", "na", "n/a", "nan", "null", "none", "inf", "-inf", "#n/a"}


class _Line(NamedTuple):
    number: int
    cells: list[str]

    @property
    def is_comment(self) -> bool:
        return bool(_COMMENT.match(self.cells[0]))

    @property
    def numbers(self) -> int:
        return 0 if self.is_comment else sum(bool(_NUMBER.fullmatch(c)) for c in self.cells)

    @property
    def filled(self) -> int:
        """The number of cells, less the empty ones at the end."""
        return max(i for i, cell in enumerate(self.cells, 1) if cell.strip())

    @property
    def names(self) -> tuple[str, ...]:
        """The cells as a header, which `numpy.savetxt` and many loggers write as a comment."""
        mark = _COMMENT.match(self.cells[0])
        return (self.cells[0][mark.end() if mark else 0 :].strip(), *map(str.strip, self.cells[1:]))


def read_text(path: Path, selection: Selection, decimal: str | None = None) -> Columns:
    """Read the selected columns. `decimal` is "." or ","; by default the cells show which."""
    # A byte that is not UTF-8 can spoil a name or a number, and both are then reported.
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        top = list(itertools.islice(file, TOP_LINES))
        separator = _separator(path, top)
        sample = list(_split(path, top, separator))
        header, start, notes = _layout(sample, selection, separator)
        groups = locate(path, header, selection)
        used = [position for group in groups for position in group]
        below = [line for line in sample if line.number >= start and not line.is_comment]
        if not below:
            raise ValueError(f"{path} has no rows below its header.")
        if _is_units(below[0], used):
            notes.append(f"Line {below[0].number} holds no number, and was taken for units.")
            start = below[0].number + 1
        rows = _Rows(path, header, used, decimal or _decimal_mark(below, used))
        lines = _whole(path, _split(path, itertools.chain(top, file), separator), separator)
        values, numbers = rows.read(itertools.dropwhile(lambda line: line.number < start, lines))
    if rows.comments:
        notes.append(
            f"Comments among the rows were left out: {len(rows.comments)}, "
            f"the first on line {rows.comments[0]}."
        )
    return Columns(path, header, groups, values, numbers, tuple(notes))


def _split(path: Path, text: Iterable[str], separator: str) -> Iterator[_Line]:
    """The lines that are not blank, cut into cells."""
    if separator == " ":
        text = (" ".join(line.split()) for line in text)
    reader = csv.reader(text, delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield _Line(reader.line_num, cells)
    except csv.Error as error:
        raise ValueError(
            f"{path}, line {reader.line_num}: {error}. Is a quotation mark above it left open?"
        ) from None


def _whole(path: Path, lines: Iterator[_Line], separator: str) -> Iterator[_Line]:
    """Pass the lines on, refusing a quoted cell that has swallowed rows, and a row of totals."""
    last = _Line(0, [""])
    for line in lines:
        if line.number > last.number + 1 and any(
            cell.partition("\n")[2].count(separator) >= max(len(line.cells) - 1, 1)
            for cell in line.cells
        ):
            raise ValueError(
                f"{path}: a quotation mark is left open between lines {last.number + 1} and "
                f"{line.number}."
            )
        yield (last := line)
    if total := next(filter(_TOTAL.fullmatch, last.cells), None):
        raise ValueError(
            f"{path}, line {last.number} says {total!r}, so it is a summary and not a sample. "
            "Delete it, or start it with # to leave it out."
        )


def _separator(path: Path, top: list[str]) -> str:
    """The separator that yields the most numbers."""
    if top and "\0" in top[0]:
        raise ValueError(f"{path} is not UTF-8 text. Save it as CSV in UTF-8, Parquet or .npz.")
    found = {
        separator: sum(line.numbers for line in _split(path, top, separator))
        for separator in _SEPARATORS
    }
    # Spaces also occur inside the cells of other tables.
    marked = max(_SEPARATORS[:-1], key=found.__getitem__)
    if not any(found.values()):
        raise ValueError(f"{path} has no rows of numbers in its first {TOP_LINES} lines.")
    return " " if found[" "] > 2 * found[marked] else marked


def _layout(
    sample: list[_Line], selection: Selection, separator: str
) -> tuple[tuple[str, ...], int, list[str]]:
    """The column names, the line on which the rows start, and notes on what lies above."""
    numeric = [line for line in sample if line.numbers]
    usual = statistics.median_high(line.numbers for line in numeric)
    width = statistics.median_high(line.filled for line in numeric)
    wanted = {folded(name) for group in selection for name in group if not name.isdecimal()}

    def names(line: _Line) -> tuple[str, ...]:
        return tuple(filter(None, line.names)) if separator == " " else line.names

    def fitness(line: _Line) -> tuple[int, int]:
        distinct = {folded(name) for name in names(line)} - {""}
        # Units and group names repeat, and a title does not span the table.
        spans = len(names(line)) == width or (separator != " " and line.filled >= width)
        return len(distinct & wanted), len(distinct) * spans

    first = next(line for line in numeric if 2 * line.numbers > usual and 2 * line.filled > width)
    if [name for name in first.names if name] == list(map(str, range(max(first.numbers, 2)))):
        return first.names, first.number + 1, []  # as pandas names the columns of an array
    above = [line for line in sample if line.number < first.number]
    header = max(above, key=fitness, default=None)
    if header is not None and any(fitness(header)):
        notes = [f"The header is line {header.number}."] * (header.number > 1)
        return names(header), header.number + 1, notes
    notes = [f"There is no header, and the rows start on line {first.number}."] * bool(above)
    return ("",) * width, first.number, notes


def _is_units(line: _Line, used: Sequence[int]) -> bool:
    cells = [cell.strip().lower() for i, cell in enumerate(line.cells) if i in used]
    return not line.numbers and any(
        cell not in _MISSING and not re.match(r"#|[-+(\u2212]?\d+(?!/)", cell) for cell in cells
    )


def _decimal_mark(lines: Iterable[_Line], used: Sequence[int]) -> str:
    cells = (cell for line in lines for i, cell in enumerate(line.cells) if i in used)
    commas = (cell for cell in cells if "," in cell and _NUMBER.fullmatch(cell))
    return "." if all(map(_THOUSANDS.fullmatch, commas)) else ","


class _Rows:
    """Turns lines into numbers, a chunk at a time so that the text never fills the memory."""

    def __init__(self, path: Path, header: Sequence[str], used: list[int], decimal: str) -> None:
        self._path, self._header, self._used, self._decimal = path, header, used, decimal
        named = [i for i, name in enumerate(header, 1) if name]
        self._fewest = max(max(named, default=len(header)), max(used) + 1)
        # With decimal commas a point may group thousands, so it must not parse.
        marks = {",": ".", ".": "?"} if decimal == "," else {}
        self._spelling = str.maketrans({"\u2212": "-", "_": "?", **marks})
        self._count = 0
        self.comments: list[int] = []

    def read(self, lines: Iterator[_Line]) -> tuple[np.ndarray, np.ndarray]:
        """The values, and the number of the line of each row."""
        values, numbers = [np.empty((0, len(self._used)))], [np.empty(0, int)]
        while chunk := list(itertools.islice(lines, _CHUNK_ROWS)):
            self.comments += [line.number for line in chunk if line.is_comment]
            if self.comments:
                chunk = [line for line in chunk if not line.is_comment]
            values.append(self._convert(chunk))
            numbers.append(np.array([line.number for line in chunk], int))
            self._count += len(chunk)
        return np.concatenate(values), np.concatenate(numbers)

    def _convert(self, chunk: list[_Line]) -> np.ndarray:
        for row, line in enumerate(chunk, self._count):
            size = len(line.cells)
            if size < self._fewest or size > len(self._header) < line.filled:
                raise ValueError(
                    f"{place(self._path, row, line.number)} has {size} cells, but the table has "
                    f"{self._fewest} columns. Mend the line, or start it with # to leave it out."
                )
        cells = [line.cells[position] for line in chunk for position in self._used]
        spelt = "\0".join(cells).translate(self._spelling).split("\0")
        try:
            values = np.array(spelt if cells else [], float).reshape(len(chunk), len(self._used))
            if np.isfinite(values).all():
                return values
        except ValueError:
            pass
        index, cell = next((i, cell) for i, cell in enumerate(cells) if not self._is_finite(cell))
        row, column = divmod(index, len(self._used))
        raise ValueError(
            f"{place(self._path, self._count + row, chunk[row].number)}, column "
            f"{label(self._header, self._used[column])}: {self._fault(cell.strip())}"
        )

    def _is_finite(self, cell: str) -> bool:
        try:
            return bool(np.isfinite(float(cell.translate(self._spelling))))
        except ValueError:
            return False

    def _fault(self, cell: str) -> str:
        if not cell:
            return "the cell is empty."
        if self._decimal == "," and "." in cell:
            return f"{cell[:40]!r} has a point, but the decimal mark of this file is a comma."
        if self._decimal == "." and "," in cell:
            return (
                f"{cell[:40]!r} has a comma. If it is the decimal mark, say so with --decimal ','; "
                "if it groups thousands, save the file without grouping."
            )
        return f"{cell[:40]!r} is not a finite number."
