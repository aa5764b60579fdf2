import dataclasses
import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import ortho_group

import ball_tree

RULES = ["equivariant", "axis"]
LEVELS = {"ball_size": (16, 16, 8), "strides": (2, 2), "angle": 45}


def members(index, mask):
    """The points of each row that has any, in order."""
    rows = zip(np.asarray(index), np.asarray(mask), strict=True)
    return [frozenset(row[real].tolist()) for row, real in rows if real.any()]


def structure(tree, labels=None):
    """The points of every token, ball and crossing ball of one cloud, in order."""
    index, mask = np.ravel(tree.index), np.ravel(tree.mask)
    index = index if labels is None else labels[index]
    found = []
    for level in range(len(tree.ball_sizes)):
        tokens = np.arange(index.size).reshape(-1, math.prod(tree.strides[:level]))
        balls = len(tree.level_mask(level))
        layouts = [tokens, tokens.reshape(balls, -1)]
        if tree.crossings:
            layouts.append(tokens[np.asarray(tree.crossings[level])].reshape(balls, -1))
        found += [members(index[slots], mask[slots]) for slots in layouts]
    return found


def moved(points, rng):
    """A rotated or reflected, shifted and shuffled copy, and each new row's old row."""
    n, dimension = points.shape
    order = rng.permutation(n)
    shift = rng.normal(size=dimension) * np.ptp(points)
    matrix = ortho_group.rvs(dimension, random_state=rng)
    return (points @ matrix + shift)[order].astype(points.dtype), order


def assert_valid(tree, n):
    index, mask = np.asarray(tree.index), np.asarray(tree.mask)
    assert sorted(index[mask]) == list(range(n))
    assert not index[~mask].any()
    for level, size in enumerate(tree.ball_sizes):
        assert tree.level_mask(level).shape[-1] <= size
    for level, crossing in enumerate(tree.crossings):
        real = np.ravel(tree.level_mask(level))
        assert sorted(crossing.tolist()) == list(range(real.size))
        assert (real[crossing] == real).all()


def recursive_balls(points, rows, depth, rule):
    """The rules in plain recursion."""
    if depth == 0:
        return [frozenset(rows.tolist())]
    offsets = points[rows] - points[rows].mean(0)
    if rule == "axis":
        direction = np.eye(points.shape[1])[np.ptp(offsets, axis=0).argmax()]
    else:
        farthest = offsets[np.linalg.norm(offsets, axis=1).argmax()]
        direction = np.linalg.matrix_power(offsets.T @ offsets, 2) @ farthest
    halves = np.split(rows[np.argsort(offsets @ direction)], [len(rows) // 2])
    return [ball for half in halves for ball in recursive_balls(points, half, depth - 1, rule)]


@given(st.integers(1, 400), st.integers(3, 70), st.integers(2, 4), st.sampled_from(RULES))
def test_balls_follow_the_rule(n, size, dimension, rule):
    points = np.random.default_rng(n).normal(size=(n, dimension))
    tree = ball_tree.build(points, size, rule=rule)
    depth = max(math.ceil(math.log2(n / size)), 0)
    assert members(tree.index, tree.mask) == recursive_balls(points, np.arange(n), depth, rule)
    assert tree.index.shape == (2**depth, math.ceil(n / 2**depth))


@pytest.mark.parametrize("shape", [(1, 140_001), (5, 30_000)])
def test_large_clouds_are_shared_between_threads(shape):
    points = np.random.default_rng(0).normal(size=(*shape, 3))
    tree = ball_tree.build(points, 5000)
    depth = int(math.log2(tree.index.shape[1]))
    expected = recursive_balls(points[-1], np.arange(shape[1]), depth, "equivariant")
    assert members(tree.index[-1], tree.mask[-1]) == expected


@pytest.mark.reference
@pytest.mark.parametrize("case", ["pow2", "padded", "ragged", "plane"])
def test_axis_rule_matches_the_published_trees(reference_dir, case):
    with np.load(reference_dir / "reference/ball_tree.npz") as file:
        saved = {k.split("/")[1]: file[k] for k in file if k.startswith(f"{case}/")}
    counts = np.bincount(saved["batch"])
    mask = np.arange(counts.max()) < counts[:, None]
    points = np.zeros((*mask.shape, saved["points"].shape[1]))
    points[mask] = saved["points"]
    starts = (counts.cumsum() - counts)[:, None, None]
    for size in (2, 8, 16, 32):
        tree = ball_tree.build(points, size, mask, "axis")
        ours = members((tree.index + starts).reshape(-1, size), tree.mask.reshape(-1, size))
        assert ours == members(saved["index"].reshape(-1, size), saved["mask"].reshape(-1, size))
    if saved["mask"].all():  # elsewhere, the published crossing trees count padding as points
        sizes, strides = saved["ball_sizes"], saved["strides"]
        tree = ball_tree.build(points[0], sizes, rule="axis", strides=strides, angle=45)
        crossings = tuple(saved[f"rot_{level}"] for level in range(len(sizes)))
        index = saved["index"].reshape(tree.index.shape)
        theirs = dataclasses.replace(tree, index=index, crossings=crossings)
        assert structure(tree)[1:] == structure(theirs)[1:]


@given(st.integers(3, 300), st.sampled_from([2, 3]), st.sampled_from([2, 4, 32]), st.booleans())
def test_tree_turns_with_the_cloud(n, dimension, size, flat):
    rng = np.random.default_rng(n)
    points = rng.normal(size=(n, dimension))
    points[:, 0] *= not flat
    other, order = moved(points, rng)
    first, second = (ball_tree.build(p, size, strides=(2, 4), angle=45) for p in (points, other))
    assert_valid(first, n)
    assert structure(first) == structure(second, order)


@pytest.mark.reference
@pytest.mark.parametrize(("dtype", "least"), [(np.float32, 38), (np.float64, 40)])
def test_tree_turns_with_real_haloes(reference_dir, dtype, least):
    points = np.load(reference_dir / "data/halos_small.npy")[0, :, :3].astype(dtype)
    rng = np.random.default_rng(0)
    clouds, orders = zip(*(moved(points, rng) for _ in range(40)), strict=True)
    tree, others = ball_tree.build(points, 128), ball_tree.build(np.stack(clouds), 128)
    expected = members(tree.index, tree.mask)
    found = (members(o[i], tree.mask) for o, i in zip(orders, others.index, strict=True))
    assert sum(balls == expected for balls in found) >= least


@pytest.mark.parametrize("rule", RULES)
def test_crossing_balls_are_compact_and_cross_the_main_ones(rule):
    points = np.random.default_rng(0).uniform(size=(2048, 3)) * [4, 1, 1]
    _, main, crossing = structure(ball_tree.build(points, 64, rule=rule, angle=45))
    assert np.mean([max(len(a & b) for b in main) for a in crossing]) < 0.65 * 64
    spreads = [np.mean([points[list(b)].var(0).sum() for b in balls]) for balls in (main, crossing)]
    assert spreads[1] < 1.5 * spreads[0]


def awkward_clouds():
    rng = np.random.default_rng(0)
    yield from (rng.normal(size=(n, 3)) for n in (1, 2, 3))
    yield np.ones((50, 3))
    yield rng.normal(size=(10, 3)).repeat(5, 0)
    yield np.linspace(0, 1, 50)[:, None] * [1, 2, 3]
    yield rng.normal(size=(50, 3)) * [1, 1, 0]
    yield np.array(list(itertools.product(range(5), repeat=3)))
    yield np.array(list(itertools.product(np.linspace(0.1, 1, 7), repeat=2)), np.float32)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("points", list(awkward_clouds()), ids=lambda p: str(p.shape))
def test_awkward_clouds_give_one_valid_tree_however_padded(points, rule):
    n = len(points)
    tree = ball_tree.build(points, rule=rule, **LEVELS)
    assert_valid(tree, n)
    padded = np.pad(points, ((0, 3 * n), (0, 0)))
    other = ball_tree.build(padded, mask=np.arange(4 * n) < n, rule=rule, **LEVELS)
    assert structure(other) == structure(tree)


@given(
    st.integers(1, 200),
    st.integers(1, 500),
    st.sampled_from([0, 1e10, np.nan]),
    st.sampled_from([((16, 16, 8), (2, 2)), ((32, 2), (4,)), ((2, 4, 2), (4, 4)), ((9,), ())]),
    st.sampled_from(RULES),
)
def test_padding_anywhere_changes_nothing(n, extra, fill, levels, rule):
    rng = np.random.default_rng(n)
    points = rng.normal(size=(n, 3))
    mask = np.stack([rng.permutation(n + extra) < n, np.ones(n + extra, bool)])
    batch = rng.normal(size=(2, n + extra, 3))
    batch[0], batch[0, mask[0]] = fill, points
    options = {"ball_size": levels[0], "strides": levels[1], "angle": 45, "rule": rule}
    alone = ball_tree.build(points, **options)
    beside = jax.tree.map(lambda leaf: leaf[0], ball_tree.build(batch, mask=mask, **options))
    assert_valid(alone, n)
    assert structure(beside, mask[0].cumsum() - 1) == structure(alone)


@given(st.integers(1000, 20_000) | st.sampled_from([1025, 2049]), st.sampled_from([128, 256]))
def test_padding_is_tight(n, size):
    points = np.random.default_rng(n).normal(size=(n, 2))
    assert ball_tree.build(points, size, strides=(2, 2, 2)).index.size <= 1.15 * n


@pytest.mark.parametrize("scale", [2.0**-90, 2.0**90])
def test_units_do_not_matter(scale):
    points = np.random.default_rng(0).normal(size=(100, 3)).astype(np.float32)
    first, second = (ball_tree.build(p, **LEVELS) for p in (points, points * scale))
    assert structure(first) == structure(second)


@pytest.mark.parametrize("rule", RULES)
def test_jit_and_vmap_match_the_host_with_one_trace(rule):
    points = np.random.default_rng(0).normal(size=(4, 32, 3)).astype(np.float32)
    options = {"ball_size": 8, "strides": (2,), "angle": 45, "rule": rule}
    traces = []

    @jax.jit
    @jax.vmap
    def traced(points, mask):
        traces.append(1)
        return ball_tree.build(points, mask=mask, **options)

    for counts in ([25, 26, 29, 32], [0, 1, 2, 3]):
        mask = np.arange(32) < np.array(counts)[:, None]
        host = ball_tree.build(points, mask=mask, **options)
        assert isinstance(host.index, np.ndarray)
        found = traced(jnp.where(mask[..., None], points, jnp.nan), mask)
        jax.tree.map(np.testing.assert_array_equal, found, host)
    assert len(traces) == 1


def test_padding_under_jit_leaves_a_lattice_the_same():
    points = jnp.array(list(itertools.product(np.linspace(0.1, 1, 7), repeat=2)))
    alone = ball_tree.build(points, 16)
    padded = ball_tree.build(jnp.pad(points, ((0, 49), (0, 0))), 16, jnp.arange(98) < 49)
    assert structure(padded) == structure(alone)


def test_levels_can_be_added_later():
    points = np.random.default_rng(0).normal(size=(100, 3))
    tree = ball_tree.add_levels(ball_tree.build(points, 16), points, **LEVELS)
    assert structure(tree) == structure(ball_tree.build(points, **LEVELS))
    with pytest.raises(ValueError, match="balls of 16 points"):
        ball_tree.add_levels(ball_tree.build(points, 32), points, **LEVELS)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"points": np.zeros((0, 3))}, "shape"),
        ({"points": np.array([[[0, 0], [0, 0]], [[0, np.inf], [0, 0]]])}, "cloud 1, row 0"),
        ({"points": np.zeros((9, 4)), "angle": 45}, "2-D or 3-D"),
        ({"mask": np.ones(8, bool)}, "mask"),
        ({"mask": np.ones(9)}, "boolean"),
        ({"rule": "pca"}, "equivariant, axis"),
        ({"ball_size": 1}, "at least 2"),
        ({"ball_size": 2.5}, "whole numbers"),
        ({"ball_size": (8, 8)}, "need 1 strides"),
        ({"strides": (3,)}, "powers of two"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        ball_tree.build(**{"points": np.zeros((9, 3)), **options})


@pytest.mark.parametrize("dimension", [2, 3])
def test_drawing_shows_each_ball(dimension, tmp_path):
    points = np.random.default_rng(0).normal(size=(100, dimension))
    tree = ball_tree.build(points, **LEVELS)
    ax = ball_tree.draw(points, tree, level=1, crossing=True)
    expected = [len(ball) for ball in structure(tree)[5]]
    assert [len(dots.get_offsets()) for dots in ax.collections] == expected
    ax.figure.savefig(tmp_path / "balls.png")
