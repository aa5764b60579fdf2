"""Neighbour graphs of fixed width: a KD-tree on the host, an exact chunked search under XLA."""

import functools
import itertools
from numbers import Integral
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ball_tree._arrays import Array, checked_points, is_host, namespace
from ball_tree._cells import checked_cell, nearest_image

MAX_TRACED_POINTS = 65_536  # the search under XLA compares all pairs
PAIRS_AT_ONCE = 1 << 20


class Neighbours(NamedTuple):
    """The edges into each point, nearest first.

    Attributes:
        index: `(..., n, k)`, the senders; 0 where there is no edge.
        mask: `(..., n, k)`, true where there is an edge.
    """

    index: Array  # type: ignore[assignment]
    mask: Array


def nearest_neighbours(
    points: Array,
    k: int,
    mask: Array | None = None,
    cell: Array | None = None,
    radius: float | None = None,
) -> Neighbours:
    """Find the `k` nearest other points of each point.

    Args:
        points: `(..., n, d)`. A NumPy array takes O(n log n) time, on the host. A JAX array takes
            O(n^2) time and O(n) memory, for up to `MAX_TRACED_POINTS` points a cloud.
        k: the width of the result. Where fewer neighbours exist, the rest is masked.
        mask: `(..., n)`, true for real points. Padding neither sends nor receives edges.
        cell: `(d, d)` or `(..., d, d)`, whose rows are the edges of a periodic box. Each other
            point counts once, at its `nearest_image`.
        radius: if given, only neighbours nearer than this are kept.

    >>> import ball_tree, numpy as np
    >>> points = np.array([[1.0, 0], [4, 0], [9, 0]])
    >>> ball_tree.nearest_neighbours(points, 1).index.ravel().tolist()
    [1, 0, 1]
    >>> ball_tree.nearest_neighbours(points, 1, cell=10 * np.eye(2)).index.ravel().tolist()
    [2, 0, 0]
    """
    if not isinstance(k, Integral) or k < 1:
        raise ValueError(f"the number of neighbours must be a whole number above 0, not {k!r}")
    if radius is not None and not radius > 0:
        raise ValueError(f"radius must be above 0, not {radius}")
    limit = np.inf if radius is None else radius
    xp = namespace(points, mask, cell)
    points, mask = checked_points(points, mask, xp)
    *batch, n, dimension = points.shape
    if cell is not None:
        cell = checked_cell(cell, points, xp).reshape(-1, dimension, dimension)
    points = points.reshape(-1, n, dimension)
    mask = xp.ones(points.shape[:-1], bool) if mask is None else mask.reshape(-1, n)
    if is_host(points):
        index = np.full((len(points), n, k), -1, np.int32)
        for cloud, real in enumerate(mask):
            own_cell = None if cell is None else cell[cloud]
            found = _host_search(points[cloud, real], int(k), own_cell, limit)
            index[cloud, real] = found if real.all() else np.append(np.flatnonzero(real), -1)[found]
    elif n > MAX_TRACED_POINTS:
        raise ValueError(
            f"the neighbour search in JAX takes at most {MAX_TRACED_POINTS} points a cloud, not "
            f"{n}; call ball_tree.nearest_neighbours, or a model's prepare, on NumPy arrays"
        )
    else:
        index = _traced_search(*jax.lax.stop_gradient((points, mask, cell)), limit, int(k))
    index = index.reshape(*batch, n, k)
    return Neighbours(xp.maximum(index, 0), index >= 0)


def radius_neighbours(
    points: Array,
    radius: float,
    max_neighbours: int = 32,
    mask: Array | None = None,
    cell: Array | None = None,
) -> Neighbours:
    """Find the other points nearer than `radius`; where there are too many, the nearest of them.

    >>> import ball_tree, numpy as np
    >>> points = np.array([[1.0, 0], [4, 0], [9, 0]])
    >>> ball_tree.radius_neighbours(points, 4.0).mask.sum(-1).tolist()
    [1, 1, 0]
    """
    return nearest_neighbours(points, max_neighbours, mask, cell, radius)


def edge_offsets(points: Array, neighbours: Neighbours, cell: Array | None = None) -> Array:
    """`p_j - p_i` for each edge j -> i, `(..., n, k, d)`; 0 where there is none. Differentiable.

    >>> import ball_tree, numpy as np
    >>> points = np.array([[1.0, 0], [4, 0]])
    >>> ball_tree.edge_offsets(points, ball_tree.nearest_neighbours(points, 1))[:, 0]
    array([[ 3.,  0.],
           [-3.,  0.]])
    """
    xp = namespace(points, cell, *neighbours)
    points = xp.asarray(points)
    *batch, n, dimension = points.shape
    if neighbours.index.shape[:-1] != (*batch, n):
        raise ValueError(
            f"neighbours of shape {neighbours.index.shape} do not fit points {points.shape}"
        )
    senders = xp.take_along_axis(points, neighbours.index.reshape(*batch, -1, 1), -2)
    offsets = senders.reshape(*batch, n, -1, dimension) - points[..., None, :]
    offsets = xp.where(neighbours.mask[..., None], offsets, 0)
    if cell is None:
        return offsets
    return nearest_image(offsets, checked_cell(cell, points, xp)[..., None, :, :])


@functools.partial(jax.jit, static_argnames="k")
def _traced_search(points: Array, mask: Array, cell: Array | None, limit: float, k: int) -> Array:
    """Senders `(clouds, n, k)`, with -1 for no edge."""
    n = points.shape[1]

    def search_cloud(cloud: tuple[Array, Array, Array | None]) -> Array:
        positions, real, box = cloud

        def search(receiver: Array) -> Array:
            offsets = positions - positions[receiver]
            offsets = offsets if box is None else nearest_image(offsets, box)
            squares = sum(component**2 for component in offsets.T)
            allowed = real & real[receiver] & (jnp.arange(n) != receiver) & (squares < limit**2)
            closeness, senders = _top_k(jnp.where(allowed, -squares, -jnp.inf), min(k, n))
            return jnp.where(closeness > -jnp.inf, senders, -1)

        # Whole chunks, so that no remainder is compiled a second time.
        chunk = min(max(PAIRS_AT_ONCE // n, 1), n)
        receivers = jnp.minimum(jnp.arange(-(-n // chunk) * chunk), n - 1)
        return jax.lax.map(search, receivers, batch_size=chunk)[:n]

    index = jax.lax.map(search_cloud, (points, mask, cell))
    return jnp.pad(index, ((0, 0), (0, 0), (0, k - index.shape[-1])), constant_values=-1)


def _top_k(values: Array, k: int) -> tuple[Array, Array]:
    """`lax.top_k` of values that are not positive. XLA's own is quick only in float32."""
    if values.dtype == jnp.float32:
        return jax.lax.top_k(values, k)
    finite = values > -jnp.inf
    scale = jnp.max(-values, where=finite, initial=jnp.finfo(values.dtype).tiny)

    def largest(x: Array) -> Array:
        # Without the barrier, XLA merges what follows into its sort and then misses the fast form.
        return jax.lax.optimization_barrier(jax.lax.top_k((x / scale).astype(jnp.float32), k))[1]

    rough = largest(values)
    # Measured from the last of those, close rivals differ in float32 too.
    places = largest(values - jnp.nan_to_num(values[rough[-1]], neginf=0))
    places = places[jnp.argsort(-values[places])]
    return values[places], places


def _host_search(points: np.ndarray, k: int, cell: np.ndarray | None, limit: float) -> np.ndarray:
    """Senders `(n, k)` in one unpadded cloud, with -1 for no edge."""
    from scipy.spatial import KDTree  # slow to import

    n = len(points)
    index = np.full((n, k), -1, np.int32)
    if n < 2:
        return index
    points, images, box = _unrolled(points.astype(float), cell)
    tree = KDTree(images, boxsize=box, balanced_tree=False)
    # Asking in the tree's own order keeps the search in cache.
    pending, asked = tree.indices[tree.indices < n], k + 1
    while len(pending):
        _, found = tree.query(points[pending], asked, distance_upper_bound=limit, workers=-1)
        exists, senders = found < len(images), found % n
        keep = exists & (senders != pending[:, None])
        if len(images) > n:
            offsets = images[np.where(exists, found, 0)] - points[pending, None]
            keep &= _is_nearest_image(offsets, cell)
        first = np.argsort(~keep, stable=True)[:, :k]
        index[pending] = np.take_along_axis(np.where(keep, senders, -1), first, -1)
        # In a skewed cell, far images of a point may have crowded out true neighbours.
        pending, asked = pending[(keep.sum(-1) < min(k, n - 1)) & exists[:, -1]], 2 * asked
    return index


def _unrolled(
    points: np.ndarray, cell: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """The points, the images to search among, and the sides of a box that SciPy can wrap."""
    if cell is None:
        return points, points, None
    rounding = 16 * np.finfo(cell.dtype).eps
    cell = cell.astype(float)
    sides = np.linalg.norm(cell, axis=-1)
    fractions = points @ np.linalg.inv(cell) % 1
    if np.allclose(cell @ cell.T / np.outer(sides, sides), np.eye(len(cell)), 0, rounding):
        points = fractions * sides % sides
        return points, points, sides
    shifts = np.array(list(itertools.product((0, -1, 1), repeat=len(cell))))
    images = (fractions + shifts[:, None]).reshape(-1, len(cell)) @ cell
    return images[: len(points)], images, None


def _is_nearest_image(offsets: np.ndarray, cell: Array) -> np.ndarray:
    # A half-open cell, so that a pair half a box apart counts once.
    fractions = offsets @ np.linalg.inv(cell.astype(float)) + 1e-9
    return (np.floor(fractions + 0.5) == 0).all(-1)
