"""From the user's units to a model's and back, in a way that commutes with rotations."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from geojax.laws.kinds import Kind, Kinds
from geojax.laws.table.quantities import Quantity

UNIT_TOLERANCE = 0.05
"""How far from 1 the length of a quaternion may be."""

Place = Callable[[int], str]
"""Says where the row with an index is, for a message."""


def array_row(row: int) -> str:
    """A row of an array, as a message names it."""
    return f"Row {row}"


def geometric(quantity: Quantity, data: Any, place: Place = array_row) -> np.ndarray:
    """Check the user's values, and return `(rows, 3 or 1)` in float64, with turns in radians."""
    name = quantity.name
    try:
        values = np.ma.filled(np.ma.asarray(data).astype(float, casting="same_kind"), np.nan)
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be an array of real numbers.") from None
    if values.ndim == 1 and quantity.width == 1:
        values = values[:, None]
    if values.shape[1:] != (quantity.width,):
        raise ValueError(f"{name} must have shape (rows, {quantity.width}); got {values.shape}.")
    for row, column in np.argwhere(~np.isfinite(values))[:1]:
        raise ValueError(f"{place(row)}: component {column} of {name} is {values[row, column]}.")
    if quantity.form == "quaternion":
        return _turns(quantity, values, place)
    return np.radians(values) if quantity.degrees else values


def _turns(quantity: Quantity, values: np.ndarray, place: Place) -> np.ndarray:
    from scipy.spatial.transform import Rotation

    if quantity.order is None:
        raise ValueError(
            f"Nothing says which component of the quaternion {quantity.name} is the real one. "
            "Give its order, wxyz or xyzw: --quaternion-order, or order= in Python."
        )
    length = np.hypot.reduce(values, axis=1)
    for row in np.flatnonzero(abs(length - 1) > UNIT_TOLERANCE)[:1]:
        raise ValueError(
            f"{place(row)}: the quaternion {quantity.name} has length {length[row]:.4g}, "
            "but a rotation's has length 1."
        )
    return Rotation.from_quat(values[:, [quantity.order.index(c) for c in "xyzw"]]).as_rotvec()


def _magnitude(values: np.ndarray) -> np.ndarray:
    return values[:, 0] if values.shape[1] == 1 else np.hypot.reduce(values, axis=1)


@dataclass(frozen=True)
class Scale:
    """A model sees `(value - offset) / unit`. `low` and `high` bound the training magnitudes."""

    offset: float
    unit: float
    low: float
    high: float

    @classmethod
    def of(cls, kind: Kind, values: np.ndarray) -> "Scale":
        """One unit for all components and no offset, as anything else would single out an axis."""
        magnitude = _magnitude(values)
        peak = float(abs(magnitude).max()) or 1.0
        relative = values / peak
        # A scalar keeps its zero, so that products and powers of it stay simple, unless it varies
        # so little that it would look like a constant.
        is_narrow = kind is Kind.SCALAR and abs(relative.mean()) > 5 * relative.std() > 5e-12
        centre = float(relative.mean()) if is_narrow else 0.0
        unit = peak * float(np.sqrt(np.mean((relative - centre) ** 2)))
        if kind is Kind.TURN or not unit:
            unit = 1.0
        return cls(peak * centre, unit, float(magnitude.min()), float(magnitude.max()))

    def encode(self, values: np.ndarray) -> np.ndarray:
        """The values as a model sees them, in float32."""
        with np.errstate(over="ignore"):
            return ((values - self.offset) / self.unit).astype(np.float32)

    def excludes(self, values: np.ndarray) -> np.ndarray:
        """Which rows lie outside the training range by more than rounding."""
        magnitude = _magnitude(values)
        low, high = self.low - 1e-6 * abs(self.low), self.high + 1e-6 * abs(self.high)
        return (magnitude < low) | (magnitude > high)


@dataclass(frozen=True)
class Encoding:
    """The inputs and, last, the target, each with its scale. Only constants keep their data."""

    quantities: tuple[Quantity, ...]
    scales: tuple[Scale, ...]

    @classmethod
    def of(cls, quantities: Sequence[Quantity], training: Sequence[np.ndarray]) -> "Encoding":
        """The encoding that suits the training rows, given as `geometric` returns them."""
        return cls(
            tuple(q if q.form == "constant" else replace(q, data=None) for q in quantities),
            tuple(Scale.of(q.kind, v) for q, v in zip(quantities, training, strict=True)),
        )

    @property
    def kinds(self) -> Kinds:
        """What a model is told."""
        *inputs, target = (quantity.kind for quantity in self.quantities)
        return Kinds(inputs, target)

    def encode(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        """A model's rows, from one array per input."""
        pairs = zip(self.scales[:-1], inputs, strict=True)
        return np.concatenate([scale.encode(values) for scale, values in pairs], axis=1)

    def to_json(self) -> list[dict[str, Any]]:
        """What `from_json` takes."""
        pairs = zip(self.quantities, self.scales, strict=True)
        return [asdict(quantity) | {"scale": asdict(scale)} for quantity, scale in pairs]

    @classmethod
    def from_json(cls, entries: list[dict[str, Any]]) -> "Encoding":
        """The inverse of `to_json`."""
        return cls(
            tuple(Quantity(**{k: v for k, v in e.items() if k != "scale"}) for e in entries),
            tuple(Scale(**entry["scale"]) for entry in entries),
        )


def geometric_rows(
    quantities: Sequence[Quantity], arrays: Sequence[Any], place: Place = array_row
) -> list[np.ndarray]:
    """`geometric` for each quantity. `arrays` has an entry for each but the constants."""
    varying = [quantity for quantity in quantities if quantity.form != "constant"]
    if len(arrays) != len(varying):
        names = "; ".join(quantity.name for quantity in varying)
        raise ValueError(f"Expected {len(varying)} arrays ({names}); got {len(arrays)}.")
    checked = [geometric(q, array, place) for q, array in zip(varying, arrays, strict=True)]
    rows = len(checked[0])
    for quantity, values in zip(varying, checked, strict=True):
        if len(values) != rows:
            raise ValueError(
                f"{quantity.name} has {len(values)} rows, but {varying[0].name} has {rows}."
            )
    given = iter(checked)
    return [
        np.broadcast_to(np.array(q.data), (rows, 3)) if q.form == "constant" else next(given)
        for q in quantities
    ]
