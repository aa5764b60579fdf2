"""Periodic boxes. A cell is a `(..., d, d)` matrix whose rows are the edges of the box."""

from typing import Any

import numpy as np

from ball_tree._arrays import Array, namespace


def nearest_image(offsets: Array, cell: Array) -> Array:
    """Shift `offsets (..., m, d)` by whole edges of `cell (..., d, d)` into the centred cell.

    In a rectangular cell that is the shortest image. In a skewed one it is the shortest whenever
    that is shorter than half of the cell's least height.

    >>> import ball_tree, numpy as np
    >>> ball_tree.nearest_image(np.array([[9.0, 2.0]]), 10 * np.eye(2))
    array([[-1.,  2.]])
    """
    xp = namespace(offsets, cell)
    wraps = xp.round(_times(offsets, xp.linalg.inv(cell)))
    return offsets - _times(wraps, cell)


def checked_cell(cell: Array, points: Array, xp: Any) -> Array:
    """A cell for each cloud, or an error that says what is wrong with it."""
    *batch, _, dimension = points.shape
    cell = xp.asarray(cell, points.dtype)
    square = (dimension, dimension)
    if cell.shape not in (square, (*batch, *square)):
        raise ValueError(
            f"cell must have shape {square}, or one such for each cloud, not {cell.shape}; "
            f"a cube of side L is L * eye({dimension})"
        )
    if xp is np and not (np.isfinite(cell).all() and (np.linalg.slogdet(cell).sign != 0).all()):
        raise ValueError("cell must be finite, and its rows must span a volume")
    return xp.broadcast_to(cell, (*batch, *square))


def _times(rows: Array, matrix: Array) -> Array:
    """`rows @ matrix` as multiply-adds, which fuse with their neighbours and never use TF32."""
    return sum(rows[..., i, None] * matrix[..., None, i, :] for i in range(rows.shape[-1]))
