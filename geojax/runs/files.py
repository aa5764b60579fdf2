"""Writing files so that a crash, a full disk or a second run loses nothing."""

import csv
import hashlib
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
import numpy as np
from filelock import FileLock, Timeout

LOCK_NAME = ".lock"
PARTIAL_PREFIX = ".partial-"

StrPath = str | os.PathLike[str]


def is_writer() -> bool:
    """Whether this is the one process, of however many, that writes results."""
    return jax.process_index() == 0


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Create `folder` and keep other runs out of it. The lock dies with its process."""
    folder.mkdir(parents=True, exist_ok=True)
    if not is_writer():
        yield
        return
    lock = FileLock(folder / LOCK_NAME, blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise ValueError(
            f"Another run is using {folder}. Wait for it to end, or choose another folder."
        ) from None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def atomic_path(path: StrPath) -> Iterator[Path]:
    """Give a temporary path to write, with the same suffix; it replaces `path` once whole."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(PARTIAL_PREFIX + path.name)
    try:
        yield partial
        with partial.open("rb+") as written:
            os.fsync(written.fileno())
        partial.replace(path)
    except OSError as error:
        error.filename = str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)


def write_csv(path: StrPath, rows: Iterable[Mapping[str, Any]]) -> None:
    """Write rows atomically. Text that a spreadsheet would run as a formula gets a leading `'`."""
    rows = list(rows)
    columns = list(dict.fromkeys(name for row in rows for name in row))
    with atomic_path(path) as partial, partial.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(map(spreadsheet_text, columns))
        writer.writerows([spreadsheet_text(row.get(name)) for name in columns] for row in rows)


def spreadsheet_text(cell: Any) -> Any:
    """A cell that a spreadsheet shows rather than evaluates."""
    is_formula = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{cell}" if is_formula else cell


def fingerprint(tree: Any) -> str:
    """A short digest of the shapes, dtypes and values of a pytree's arrays."""
    digest = hashlib.sha256()
    for leaf in jax.tree.leaves(tree):
        array = np.ascontiguousarray(leaf)
        digest.update(f"{array.dtype}{array.shape}".encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()[:16]
