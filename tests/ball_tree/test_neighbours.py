import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import ortho_group

import ball_tree

CELLS = {
    "open": None,
    "box": np.diag([1.0, 2.0, 1.5]),
    "turned": np.diag([1.0, 2.0, 1.5]) @ ortho_group.rvs(3, random_state=0),
    "skewed": np.array([[1, 0, 0], [0.5, 1, 0], [0.3, -0.4, 2]]),
}


def all_pairs(points, mask, k, cell, radius):
    """The sorted distances to each point's neighbours, with inf for none."""
    offsets = points[None] - points[:, None]
    if cell is not None:
        offsets = ((offsets @ np.linalg.inv(cell) + 0.5) % 1 - 0.5) @ cell
    distances = np.linalg.norm(offsets, axis=-1)
    allowed = mask & mask[:, None] & ~np.eye(len(mask), dtype=bool) & (distances < (radius or 99))
    distances = np.pad(np.where(allowed, distances, np.inf), (0, k), constant_values=np.inf)
    return np.sort(distances)[: len(mask), :k]


def lengths(points, graph, cell):
    offsets = ball_tree.edge_offsets(points, graph, cell)
    return np.where(graph.mask, np.linalg.norm(offsets, axis=-1), np.inf)


@pytest.mark.parametrize("name", CELLS)
@given(st.integers(1, 80), st.integers(1, 20), st.sampled_from([None, 0.6]), st.booleans())
def test_host_search_matches_all_pairs(name, n, k, radius, repeated):
    rng = np.random.default_rng(n)
    points, mask = rng.uniform(-2, 2, (n, 3)), rng.random(n) < 0.9
    points[: n // 2 * repeated] = points[0]
    graph = ball_tree.nearest_neighbours(points, k, mask, CELLS[name], radius)
    expected = all_pairs(points, mask, k, CELLS[name], radius)
    np.testing.assert_allclose(lengths(points, graph, CELLS[name]), expected, atol=1e-12)
    assert not (graph.mask & (graph.index == np.arange(n)[:, None])).any()


@pytest.mark.parametrize(("name", "n"), [("open", 3), ("skewed", 40), ("turned", 1100)])
def test_traced_search_matches_the_host(name, n, x64):
    rng = np.random.default_rng(0)
    mask = rng.random((2, n)) < 0.9
    points = np.where(mask[..., None], rng.uniform(size=(2, n, 3)), np.nan)
    search = jax.jit(ball_tree.radius_neighbours, static_argnums=(1, 2))
    arguments = points, 0.5, 6, mask, CELLS[name]
    host = ball_tree.radius_neighbours(*arguments)
    jax.tree.map(np.testing.assert_array_equal, search(*arguments), host)


def test_a_periodic_lattice_has_four_neighbours_everywhere():
    points = np.array(list(itertools.product(range(5), repeat=2)))
    graph = ball_tree.radius_neighbours(points, 1.1, cell=5 * np.eye(2))
    assert (graph.mask.sum(-1) == 4).all()


def test_offsets_carry_gradients_across_the_boundary():
    points, cell = np.array([[1.0, 0], [9, 0]]), 10 * np.eye(2)
    graph = ball_tree.nearest_neighbours(points, 1, cell=cell)
    energy = jax.grad(lambda p: jnp.sum(ball_tree.edge_offsets(p, graph, cell) ** 2) / 4)
    np.testing.assert_allclose(jax.jit(energy)(points), [[2, 0], [-2, 0]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 0}, "number of neighbours"),
        ({"radius": -1.0}, "radius"),
        ({"cell": 10.0}, r"L \* eye\(3\)"),
        ({"cell": np.ones((3, 3))}, "span a volume"),
        ({"points": np.full((2, 3), np.nan)}, "row 0"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        ball_tree.nearest_neighbours(**{"points": np.zeros((9, 3)), "k": 2, **options})


def test_a_cloud_too_large_to_trace_is_sent_to_the_host():
    points = jax.ShapeDtypeStruct((ball_tree.MAX_TRACED_POINTS + 1, 3), np.float32)
    with pytest.raises(ValueError, match=r"nearest_neighbours.* on NumPy arrays"):
        jax.eval_shape(lambda p: ball_tree.nearest_neighbours(p, 4), points)


@pytest.mark.parametrize("scale", [1e-60, 1.0, 1e60])
def test_float64_tells_apart_distances_that_float32_cannot(scale, x64):
    lengths = 1 + 1e-11 * np.random.default_rng(0).permutation(20)
    angles = np.linspace(0, 6, 20)
    ring = lengths[:, None] * np.c_[np.cos(angles), np.sin(angles)]
    graph = ball_tree.nearest_neighbours(jnp.asarray(scale * np.r_[[[0.0, 0.0]], ring]), 5)
    np.testing.assert_array_equal(graph.index[0], 1 + np.argsort(lengths)[:5])
