"""A fitted law: the best model's members, with what it takes to use them on new rows."""

import functools
import json
import zipfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from geojax import runs
from geojax.laws.models import MODELS
from geojax.laws.table import files
from geojax.laws.table.columns import Columns
from geojax.laws.table.encoding import Encoding, Place, array_row, geometric_rows

FORMAT_VERSION = 1
MODEL_FILE = "model.npz"
# Every call has this shape, so a row's result does not depend on how many rows come with it.
_CHUNK_ROWS = 512


@dataclass(frozen=True)
class Score:
    """A model's NMSE, that of the mean of its members' predictions.

    Attributes:
        model: Its name.
        params: The number of parameters of one member.
        validation: On the rows that chose the model; NaN if every member diverged.
        test: On the held-out rows, which chose nothing.
        members: A row of results.csv for each seed.
    """

    model: str
    params: int
    validation: float
    test: float
    members: tuple[dict[str, Any], ...]


@dataclass(frozen=True)
class Layout:
    """Where the inputs were in the file that was fitted.

    Attributes:
        names: For each input that has columns, their headers; empty if they had none.
        positions: Likewise their positions.
        width: The file's number of columns.
        target: The names of the target's columns.
    """

    names: list[list[str]]
    positions: list[list[int]]
    width: int
    target: list[str]


class Prediction(NamedTuple):
    """Predictions in the user's units.

    Attributes:
        mean: `(rows, 3)`, or `(rows,)` for a scalar: the mean over the ensemble's members.
        spread: Their population standard deviation, of the same shape.
        outside: `(rows,)`: whether some input's magnitude lies outside its training range.
        outside_inputs: The same for each input, by name.
        notes: Which lines of a file were not taken for rows.
    """

    mean: np.ndarray
    spread: np.ndarray
    outside: np.ndarray
    outside_inputs: dict[str, np.ndarray]
    notes: tuple[str, ...] = ()


@functools.partial(jax.jit, static_argnums=0)
def _apply_members(model: nn.Module, variables: Any, rows: jax.Array) -> jax.Array:
    return jax.lax.map(lambda member: model.apply(member, rows), variables)


def apply_members(model: nn.Module, variables: Any, rows: np.ndarray) -> np.ndarray:
    """`(members, rows, outputs)`, computed a chunk of rows at a time."""
    variables = jax.device_put(variables)
    padded = np.pad(rows, [(0, -len(rows) % _CHUNK_ROWS if len(rows) else _CHUNK_ROWS), (0, 0)])
    chunks = padded.reshape(-1, _CHUNK_ROWS, rows.shape[1])
    outputs = [_apply_members(model, variables, chunk) for chunk in chunks]
    return np.concatenate(jax.device_get(outputs), axis=1)[:, : len(rows)]


@dataclass(frozen=True, eq=False)
class Fitted:
    """What `fit` and `load` return.

    Attributes:
        ranking: Every model that was trained, best first by its validation rows.
        encoding: The inputs and target, with their scales and training ranges.
        variables: Those of the best model's members that did not diverge, members first.
        rows: The numbers of training, validation and test rows.
        notes: What the user should know about the data and the choice of models.
        layout: For a law fitted to a file, where its inputs were.
    """

    ranking: tuple[Score, ...]
    encoding: Encoding
    variables: Any
    rows: tuple[int, int, int]
    notes: tuple[str, ...] = ()
    layout: Layout | None = None

    def __repr__(self) -> str:
        return f"Fitted({self.best.model}, test NMSE {self.best.test:.3g})"

    @property
    def best(self) -> Score:
        """The model that `predict` uses."""
        return self.ranking[0]

    @property
    def model(self) -> nn.Module:
        """Its Linen module, which works on encoded rows."""
        return MODELS[self.best.model].build(self.encoding.kinds)

    def predict(self, *inputs: Any) -> Prediction:
        """Predict from one array per input, in the order and units of `fit`, less the constants."""
        return self._predict(inputs, array_row)

    def predict_file(self, path: str | Path, decimal: str | None = None) -> Prediction:
        """Predict for each row of a file that has the input columns of the fitted one."""
        columns = self._read(path, decimal)
        return self._predict(columns.arrays(), columns.place)._replace(notes=columns.notes)

    def _read(self, path: str | Path, decimal: str | None) -> Columns:
        """The input columns of a file: by their headers, or else by their positions."""
        if self.layout is None:
            given = [q.name.split(",") for q in self.encoding.quantities[:-1] if q.data is None]
            return files.read(path, given, decimal)
        names, positions = self.layout.names, self.layout.positions
        if all(map(all, names)):
            return files.read(path, names, decimal)
        columns = files.read(path, [list(map(str, group)) for group in positions], decimal)
        # Leaving out the target's columns moves those after them.
        last = max(map(max, positions))
        if len(columns.header) != self.layout.width and last >= sum(map(len, positions)):
            raise ValueError(
                f"{path} has {len(columns.header)} columns and the fitted file had "
                f"{self.layout.width}. With no header to go by, they must have the same."
            )
        return columns

    def _predict(self, arrays: Sequence[Any], place: Place) -> Prediction:
        *quantities, _ = self.encoding.quantities
        *scales, target = self.encoding.scales
        inputs = geometric_rows(quantities, arrays, place)
        members = apply_members(self.model, self.variables, self.encoding.encode(inputs))
        if members.shape[-1] == 1:
            members = members[..., 0]
        outside = {
            quantity.name: scale.excludes(values)
            for quantity, scale, values in zip(quantities, scales, inputs, strict=True)
            if quantity.form != "constant"
        }
        with np.errstate(invalid="ignore"):  # rows far outside the range may overflow
            return Prediction(
                members.mean(axis=0, dtype=float) * target.unit + target.offset,
                members.std(axis=0, dtype=float) * target.unit,
                np.any(list(outside.values()), axis=0),
                outside,
            )

    def save(self, folder: str | Path) -> None:
        """Write model.npz in a folder: all that `load` needs."""
        description = {
            "format": FORMAT_VERSION,
            "ranking": [asdict(score) for score in self.ranking],
            "encoding": self.encoding.to_json(),
            "rows": self.rows,
            "notes": self.notes,
            "layout": self.layout and asdict(self.layout),
        }
        if runs.is_writer():
            with runs.atomic_path(Path(folder) / MODEL_FILE) as partial:
                weights = flatten_dict(self.variables, sep="/")
                np.savez(partial, description=json.dumps(description), **weights)


def load(folder: str | Path) -> Fitted:
    """Open what `fit` saved. It holds no code: a model of your own must be in `MODELS` again."""
    path = Path(folder) / MODEL_FILE
    if not path.is_file():
        runs.open_run(folder, "fit")
        raise ValueError(f"The fit in {folder} is not finished. Repeat its command to resume it.")
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            weights = dict(archive)
        stored = json.loads(str(weights.pop("description")))
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise ValueError(f"{path} is damaged: {error}") from None
    runs.check_format(stored["format"], FORMAT_VERSION, path)
    return Fitted(
        tuple(Score(**score | {"members": tuple(score["members"])}) for score in stored["ranking"]),
        Encoding.from_json(stored["encoding"]),
        unflatten_dict(weights, sep="/"),
        tuple(stored["rows"]),
        tuple(stored["notes"]),
        stored["layout"] and Layout(**stored["layout"]),
    )
