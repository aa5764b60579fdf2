"""What all cloud models share: periodic boxes, Flax's options, and their names."""

import functools
import json

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax.traverse_util import flatten_dict
from hypothesis import given
from hypothesis import strategies as st

from ball_tree import unwrap
from geojax.clouds import Erwin, GATrErwin, registry

CELL = np.array([[4.0, 0, 0], [1, 5, 0], [-2, 1, 6]])
GRID = np.indices((4, 4, 2)).reshape(3, -1).T / [4, 4, 2]
TINY = {
    "widths": (2, 2),
    "encoder_heads": (1, 1),
    "encoder_depths": (1, 0),
    "decoder_depths": (0,),
    "ball_sizes": (8, 8),
    "num_neighbours": 3,
    "message_steps": 1,
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kind", ["random", "lattice", "vacancy", "slab"])
@given(seed=st.integers(0, 1000))
def test_a_periodic_cloud_has_no_origin(kind, dtype, seed):
    rng = np.random.default_rng(seed)
    fractions = {"lattice": GRID, "vacancy": np.delete(GRID, 5, 0)}.get(kind, rng.random((30, 3)))
    points, cell = fractions @ CELL, CELL * [[1], [1], [kind != "slab"]]
    moved = points + 9 * rng.random(3) + rng.integers(-3, 4, points.shape) @ cell
    padded = np.pad(moved, ((2, 0), (0, 0)), constant_values=np.nan)[None].astype(dtype)
    found = unwrap(padded, cell, ~np.isnan(padded[..., 0]))
    points.flags.writeable = False
    expected = unwrap(points[None], cell)[0]
    assert found.dtype == dtype and not found[0, :2].any()
    np.testing.assert_allclose(found[0, 2:], expected, atol=100 * np.finfo(dtype).resolution)
    images = (expected - points - (expected - points)[0]) @ np.linalg.inv(CELL)
    np.testing.assert_allclose(images, images.round(), atol=1e-9)
    assert np.ptp(expected @ np.linalg.pinv(cell), axis=0).max() < 1
    if kind in ("random", "slab"):  # nor an order, nor a handedness
        mirrored = unwrap(-points[None, ::-1], cell)[0]
        np.testing.assert_allclose(mirrored, -expected[::-1], atol=1e-9)


def test_a_droplet_across_the_faces_is_made_whole_on_the_device_too():
    droplet = np.random.default_rng(0).normal(0, 0.3, (2, 20, 3)).astype(np.float32)
    cells = np.float32([4, 7])[:, None, None] * np.eye(3, dtype=np.float32)
    found = jax.jit(unwrap)(droplet % cells.max(-1)[:, None], cells)
    np.testing.assert_allclose(found, droplet - droplet.mean(1, keepdims=True), atol=1e-5)


@pytest.mark.parametrize("side", [1e-3, 1e3, 1e6])
def test_the_unit_of_length_does_not_matter(side):
    points = np.random.default_rng(0).random((30, 3)) @ CELL
    found = unwrap(np.float32(side * points), np.float32(side * CELL))
    np.testing.assert_allclose(found / side, unwrap(points, CELL), atol=1e-5)


def operations(jaxpr):
    for equation in jaxpr.eqns:
        yield equation
        for value in jax.tree.leaves(list(equation.params.values())):
            if hasattr(value, "eqns"):
                yield from operations(value)


@pytest.mark.parametrize("kind", [Erwin, GATrErwin])
@pytest.mark.optimised
def test_bfloat16_features_keep_geometry_in_float32(kind):
    model = kind(**TINY | {"widths": (6, 6)}, out_scalars=1, precision="high")
    positions = np.random.default_rng(0).normal(size=(1, 20, 3)).astype(np.float32)
    tree, graph = model.prepare(positions)
    inputs = positions, jnp.ones((1, 20, 1), jnp.bfloat16), None, None, None, tree, graph
    shapes = jax.eval_shape(model.clone(param_dtype=jnp.bfloat16).init, jax.random.key(0), *inputs)
    assert {leaf.dtype.name for leaf in jax.tree.leaves(shapes)} == {"bfloat16"}
    traced = jax.jit(model.apply).trace(shapes, *inputs)
    assert {leaf.dtype.name for leaf in traced.out_info} == {"bfloat16"}
    found = list(operations(traced.jaxpr))

    def dtypes(*names):
        return {e.invars[0].aval.dtype.name for e in found if e.primitive.name in names}

    assert dtypes("sqrt", "rsqrt", "exp") == {"float32"}
    assert "bfloat16" in dtypes("dot_general")
    precisions = {e.params["precision"] for e in found if e.primitive.name == "dot_general"}
    assert (jax.lax.Precision.HIGH,) * 2 in precisions


def test_initialisers_reach_every_linear_map():
    constant = nn.initializers.constant
    model = Erwin(**TINY, kernel_init=constant(2), bias_init=constant(3))
    positions = np.random.default_rng(0).normal(size=(1, 8, 3))
    init = functools.partial(model.init, tree=model.prepare(positions)[0])
    weights = jax.jit(init)(jax.random.key(0), positions, neighbours=model.prepare(positions)[1])
    for (*_, layer, name), leaf in flatten_dict(weights).items():
        if "norm" not in layer and name.startswith(("kernel", "edge", "bias")):
            assert (np.asarray(leaf) == (3 if name == "bias" else 2)).all(), layer


def test_vector_messages_run_without_invariant_ones():
    positions = np.random.default_rng(0).normal(size=(1, 8, 3))
    sizes = TINY | {"message_steps": 0, "encoder_depths": (0, 0)}
    assert GATrErwin(**sizes).prepare(positions)[1] is None
    model = GATrErwin(**sizes, vector_steps=2)
    tree, graph = model.prepare(positions)
    shapes = jax.eval_shape(model.init, jax.random.key(0), positions, tree=tree, neighbours=graph)
    assert {"vector_messages_0", "vector_messages_1"} <= set(shapes["params"])
    with pytest.raises(ValueError, match="needs message_steps"):
        model.clone(radial="distance")
    stored = registry.from_format_1("gatr-erwin", registry.architecture(model))
    assert registry.rebuild("gatr-erwin", stored) == GATrErwin(**sizes)


@pytest.fixture
def mine(monkeypatch):
    monkeypatch.setattr(registry, "MODELS", dict(registry.MODELS))

    @registry.register("mine")
    class Mine(Erwin):
        taps: tuple = ((1, 2),)
        activation: object = jnp.tanh

    return Mine


def test_a_registered_model_is_rebuilt_from_plain_data(mine):
    model = registry.build_model("mine", "smaller", dtype=jnp.bfloat16, precision="default")
    saved = json.loads(json.dumps(registry.architecture(model)))
    assert "param_dtype" not in saved and saved["dtype"] == "bfloat16"
    rebuilt = registry.rebuild(registry.model_name(model), saved)
    assert type(rebuilt) is mine and rebuilt == model and hash(rebuilt)
    small, large = (model.clone(kernel_init=nn.initializers.normal(scale)) for scale in (1, 2))
    assert registry.architecture(small) != registry.architecture(large)
    assert registry.rebuild("mine", registry.architecture(small)) == model


def test_what_a_folder_cannot_hold_is_refused(mine):
    class Unnamed(mine):
        pass

    with pytest.raises(ValueError, match="Unnamed has none; decorate"):
        registry.model_name(Unnamed())
    with pytest.raises(ValueError, match="already names"):
        registry.register("erwin")(Unnamed)
    with pytest.raises(ValueError, match="cannot hold Mine's activation"):
        registry.architecture(mine(activation=jnp.sin))
    with pytest.raises(ValueError, match="--include FILE"):
        registry.rebuild("theirs", {})
    with pytest.raises(TypeError, match="takes a name"):
        registry.register(Unnamed)
