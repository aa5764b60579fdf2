"""Splitting nodes level by level, until each leaf holds the number of points planned for it."""

import functools
import os
from typing import NamedTuple

import numpy as np

from ball_tree._arrays import Array, argsort, in_threads, is_host, namespace, take_rows
from ball_tree._rules import Rule

# The host works on this many slots at a time, which stay in a core's cache.
CHUNK_SLOTS = 1 << 16


class Nodes(NamedTuple):
    """The nodes at one depth. A node's points fill its first slots."""

    coordinates: Array  # (d, nodes, slots)
    index: Array  # (nodes, slots)
    leaf_counts: Array  # (nodes, leaves): the points that each leaf below the node is to get

    def occupancy(self) -> tuple[Array, Array | None]:
        """The points per node, and the real slots, or None if all are known to be."""
        count, slots = self.leaf_counts.sum(-1), self.index.shape[-1]
        if is_host(count) and count.min() == slots:
            return count, None
        return count, namespace(count).arange(slots, dtype=count.dtype) < count[:, None]

    def select(self, columns: Array) -> "Nodes":
        """Refill each node's slots from the given columns."""
        coordinates, index = take_rows(self.coordinates, columns), take_rows(self.index, columns)
        return Nodes(coordinates, index, self.leaf_counts)

    def rows(self, start: int, stop: int) -> "Nodes":
        """A run of the nodes."""
        part = slice(start, stop)
        return Nodes(self.coordinates[:, part], self.index[part], self.leaf_counts[part])


def roots(points: Array, mask: Array | None, leaf_counts: Array, slots: int) -> Nodes:
    """A node for each of `points (clouds, n, d)`, with `slots` slots for each of its leaves."""
    xp = namespace(points)
    clouds, n, _ = points.shape
    columns = xp.minimum(xp.arange(leaf_counts.shape[-1] * slots, dtype=np.int32), n - 1)
    index = xp.broadcast_to(columns, (clouds, len(columns)))
    coordinates = xp.moveaxis(points, -1, 0)
    # A power of two changes no digit, and keeps squares in range whatever the units.
    exponent = xp.frexp(abs(points).max((1, 2)))[1]
    coordinates = (
        coordinates * xp.ldexp(xp.ones(clouds, points.dtype), -exponent.clip(-99))[:, None]
    )
    if mask is not None:
        index = take_rows(xp.argsort(~mask, stable=True).astype(np.int32), index)
    return Nodes(take_rows(coordinates, index), index, leaf_counts.astype(np.int32))


def arrange(nodes: Nodes, rule: Rule) -> Array:
    """The index `(nodes, leaves, slots)` of the leaves, each in the order of its parent's key."""
    count, leaves = nodes.leaf_counts.shape
    step = functools.partial(_split if leaves > 1 else _sort, rule=rule)
    depth = max(leaves.bit_length() - 1, 1)
    if not is_host(nodes.index):
        for _ in range(depth):
            nodes = step(nodes)
        return nodes.index.reshape(count, leaves, -1)

    def descend(part: Nodes, levels: int) -> list[Array]:
        if levels == 0:
            return [part.index]
        return [index for chunk in _chunks(part) for index in descend(step(chunk), levels - 1)]

    # Go level by level until every core has a share, then let each share run to its leaves.
    parts = _chunks(nodes)
    while depth and len(parts) < (os.cpu_count() or 1) and parts[0].index.size > CHUNK_SLOTS:
        parts = [chunk for part in in_threads(step, parts) for chunk in _chunks(part)]
        depth -= 1
    shares = in_threads(lambda part: descend(part, depth), parts)
    return np.concatenate([index for share in shares for index in share]).reshape(count, leaves, -1)


def _sort(nodes: Nodes, rule: Rule) -> Nodes:
    count, real = nodes.occupancy()
    return nodes.select(argsort(rule(nodes.coordinates, count, real), real))


def _split(nodes: Nodes, rule: Rule) -> Nodes:
    xp = namespace(nodes.index)
    dimension, parents, slots = nodes.coordinates.shape
    count, real = nodes.occupancy()
    keys = rule(nodes.coordinates, count, real)
    leaf_counts = nodes.leaf_counts.reshape(2 * parents, -1)
    left = leaf_counts[::2].sum(-1)
    if real is not None and leaf_counts.shape[1] > 1:
        # A node that only padding made necessary leaves its points in their order.
        keys = keys * (left < count)[:, None]
    order = argsort(keys, real)
    if real is not None:
        # The right child starts where the left child's points end.
        right = left[:, None] + xp.arange(slots // 2)
        order = xp.concatenate([order[:, : slots // 2], take_rows(order, right)], -1)
    coordinates, index, _ = nodes.select(order)
    children = (2 * parents, slots // 2)
    return Nodes(coordinates.reshape(dimension, *children), index.reshape(children), leaf_counts)


def _chunks(nodes: Nodes) -> list[Nodes]:
    count, slots = nodes.index.shape
    size = max(CHUNK_SLOTS // slots, 1)
    return [nodes.rows(start, start + size) for start in range(0, count, size)]
