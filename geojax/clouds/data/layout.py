"""Which columns of a file are positions, features and targets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from geojax.clouds.data.cloud import Cloud
from geojax.clouds.data.tables import Table


@dataclass(frozen=True)
class Layout:
    """The meaning of a file's columns.

    Columns are listed with commas, by number in a bare array (`"3,4,5"`) and by name otherwise
    (`"v_x,v_y,v_z"`). An array's name stands for all its columns, and `"name:2"` for one of them.

    Attributes:
        positions: 2 or 3 columns.
        scalars: features that do not turn with the cloud; each column is one.
        vectors: features that turn with it; each entry has as many columns as `positions`.
        targets: each entry is one column for a scalar, or a vector's columns.
        box: the side or sides of the periodic box, or None in open space.
    """

    positions: str = "0,1,2"
    scalars: Sequence[str] = ()
    vectors: Sequence[str] = ()
    targets: Sequence[str] = ("3,4,5",)
    box: float | Sequence[float] | None = None

    def without_targets(self) -> Self:
        """The layout of files to predict on, which need not hold the targets."""
        return replace(self, targets=())

    def cloud(self, table: Table) -> Cloud:
        """The real rows of a table as a cloud. Errors name the file, the cloud and the row."""
        try:
            return self._cloud(table)
        except ValueError as error:
            raise ValueError(f"{table.origin}: {error}") from None

    def target_columns(self, table: Table) -> tuple[list[str], list[int]]:
        """The targets' columns as listed, and the place of each in `Fields.columns()`."""
        groups = [_expand(entry, table) for entry in self.targets]
        names = [name for group in groups for name in group]
        vectors_first = [name for g in sorted(groups, key=lambda g: len(g) == 1) for name in g]
        return names, [vectors_first.index(name) for name in names]

    def is_per_cloud(self, table: Table) -> bool:
        """Whether the targets are values of whole clouds, not of points."""
        kinds = {table.columns[name].ndim == 0 for name in self.target_columns(table)[0]}
        if len(kinds) > 1:
            raise ValueError("the targets must be all of points or all of whole clouds")
        return kinds == {True}

    def _cloud(self, table: Table) -> Cloud:
        positions = _expand(self.positions, table)
        scalars = [name for entry in self.scalars for name in _expand(entry, table)]
        vectors = [_expand(entry, table) for entry in self.vectors]
        targets = [_expand(entry, table) for entry in self.targets]
        _check_groups(positions, scalars, vectors, targets)
        if any(table.columns[name].ndim == 0 for name in positions):
            raise ValueError(f"the positions {self.positions!r} do not have a row for each point")
        rows = len(table.columns[positions[0]])
        real = np.ones(rows, bool) if table.mask is None else table.mask
        if not real.any():
            raise ValueError("the cloud has no points")

        def gather(names: Any) -> np.ndarray | None:
            # Padding is zeroed, not dropped, so that an error gives the row's number in the file.
            columns = [np.where(real, table.columns[name], 0) for name in np.ravel(names)]
            return np.stack(columns, -1).reshape(rows, *np.shape(names)) if columns else None

        cloud = Cloud.of(
            gather(positions),  # type: ignore[arg-type]
            scalars=gather(scalars),
            vectors=gather(vectors),
            target_scalars=gather([group[0] for group in targets if len(group) == 1]),
            target_vectors=gather([group for group in targets if len(group) > 1]),
            box=self.box,
        )
        return cloud if table.mask is None else cloud.take(real)


def _expand(entry: str, table: Table) -> list[str]:
    names = []
    for name in (part.strip() for part in entry.split(",")):
        found = [key for key in table.columns if name in (key, key.rpartition(":")[0] or key)]
        if not found:
            known = list(table.columns)
            listed = ", ".join(known[:40]) + (", ..." if len(known) > 40 else "")
            raise ValueError(f"there is no column {name!r}; the columns are {listed}")
        names += found
    return names


def _check_groups(
    positions: list[str], scalars: list[str], vectors: list[list[str]], targets: list[list[str]]
) -> None:
    dimension = len(positions)
    if dimension not in (2, 3):
        raise ValueError(f"positions need 2 or 3 columns, got {','.join(positions)}")
    for group in vectors:
        if len(group) != dimension:
            raise ValueError(f"a vector needs {dimension} columns, got {','.join(group)}")
    for group in targets:
        if len(group) not in (1, dimension):
            raise ValueError(
                f"a target is 1 column or a vector of {dimension}, got {','.join(group)}"
            )
    used = [*positions, *scalars, *(name for group in vectors + targets for name in group)]
    for name in used:
        if used.count(name) > 1:
            raise ValueError(f"column {name!r} is used twice among positions, features and targets")
