"""The rules: along which line a node is split. Each is written once, for NumPy and JAX.

A rule maps `coordinates (d, nodes, slots)`, `count (nodes,)` and `real (nodes, slots)`, or None
if every slot is real, to a key per slot. The lowest keys go to the left child.
"""

from collections.abc import Callable

import numpy as np

from ball_tree._arrays import Array, dot, for_reduction, namespace, total

Rule = Callable[[Array, Array, Array | None], Array]

POWER_STEPS = 2


def axis_key(coordinates: Array, count: Array, real: Array | None) -> Array:
    """The coordinate of largest extent; the lowest axis wins a tie."""
    xp = namespace(coordinates)
    inside = coordinates if real is None else xp.where(real, coordinates, coordinates[..., :1])
    widest = xp.ptp(for_reduction(inside), axis=-1).argmax(0)
    return coordinates[widest, xp.arange(len(widest))]


def equivariant_key(coordinates: Array, count: Array, real: Array | None) -> Array:
    """The position along a long direction that turns with the node."""
    xp = namespace(coordinates)
    offsets = _centred(coordinates, count, real)
    keys = dot(offsets, _long_direction(offsets, count))
    # Two points are equally far from their centroid, so they keep their parent's order.
    return keys * (count > 2)[:, None] if xp is not np or count.min() <= 2 else keys


def own_frame(coordinates: Array, count: Array, real: Array | None) -> Array:
    """Coordinates along orthogonal directions that turn, and mirror, with the node."""
    residual = _centred(coordinates, count, real)
    axes = []
    for _ in coordinates:
        direction = _long_direction(residual, count)
        direction = direction / _positive(dot(direction, direction)) ** 0.5
        axes.append(dot(residual, direction))
        residual = residual - direction * axes[-1]
    return namespace(coordinates).stack(axes)


def turn(dimension: int, degrees: float) -> np.ndarray:
    """The rotation of the crossing trees: by `degrees` about x, y and z; or in the plane."""
    planes = {2: [(0, 1)], 3: [(0, 1), (2, 0), (1, 2)]}
    if dimension not in planes:
        raise ValueError(f"crossing trees need 2-D or 3-D points, not {dimension}-D; use angle=0")
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    matrix = np.eye(dimension)
    for plane in planes[dimension]:
        step = np.eye(dimension)
        step[np.ix_(plane, plane)] = [[cos, -sin], [sin, cos]]
        matrix = matrix @ step
    return matrix


RULES: dict[str, Rule] = {"equivariant": equivariant_key, "axis": axis_key}


def _centred(coordinates: Array, count: Array, real: Array | None) -> Array:
    """Offsets from each node's centroid, with zeros in the padding."""
    size = _positive(count).astype(coordinates.dtype)
    coordinates = for_reduction(coordinates)
    if real is None:
        return coordinates - (total(coordinates, count) / size)[..., None]
    weight = for_reduction(real).astype(coordinates.dtype)
    offsets = coordinates * weight
    offsets -= (total(offsets, count) / size)[..., None]
    offsets *= weight
    return offsets


def _long_direction(offsets: Array, count: Array) -> Array:
    """Power iteration on the covariance, from the farthest point, which also settles the sign."""
    farthest = dot(offsets, offsets).argmax(-1)
    direction = offsets[:, namespace(offsets).arange(len(farthest)), farthest, None]
    for _ in range(POWER_STEPS):
        direction = total(offsets * dot(offsets, _rescaled(direction)), count)[..., None]
    return _rescaled(direction)


def _rescaled(direction: Array) -> Array:
    return direction / _positive(abs(direction).max(0))


def _positive(divisor: Array) -> Array:
    return divisor + (divisor == 0)
