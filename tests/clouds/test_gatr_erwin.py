import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax.traverse_util import flatten_dict
from scipy.stats import special_ortho_group
from support import random_variables

from geojax.clouds import GATrErwin

# A main and a crossing block, pooling and unpooling: one of each kind of layer.
TINY = GATrErwin(
    widths=(2, 2),
    encoder_heads=(1, 1),
    encoder_depths=(2, 0),
    decoder_depths=(0,),
    ball_sizes=(8, 8),
    num_neighbours=4,
    message_steps=2,
    vector_steps=1,
    out_scalars=1,
)
ONE_BLOCK = TINY.clone(encoder_depths=(1, 0), message_steps=1)


def prepared(model, inputs):
    tree, graph = model.prepare(inputs["positions"], inputs.get("mask"), inputs.get("cell"))
    return inputs | {"tree": tree, "neighbours": graph}


@functools.partial(jax.jit, static_argnums=0)
def forward(model, variables, inputs):
    return model.apply(variables, **inputs)


def predict(model, variables, inputs):
    return jax.device_get(forward(model, variables, prepared(model, inputs)))


def random_clouds(sizes, slots=24, padding=0.0):
    mask = np.arange(slots) < np.array(sizes)[:, None]
    inputs = {"mask": mask}
    for seed, (name, shape) in enumerate(
        [("positions", [3]), ("scalars", [2]), ("vectors", [1, 3])]
    ):
        values = np.random.default_rng(seed).normal(size=(slots, len(sizes), *shape)).swapaxes(0, 1)
        values[~mask] = padding
        inputs[name] = values
    return inputs


def symmetry_errors(model, variables, inputs, widths, seed=0):
    """Relative errors under a rotation, a reflection, a translation and a shuffle."""
    rng = np.random.default_rng(seed)
    p = inputs["positions"]
    rotation, same = special_ortho_group.rvs(3, random_state=rng), np.arange(p.shape[1])
    motions = [
        (rotation, 0, same),
        (rotation * [1, 1, -1], 0, same),
        (np.eye(3), widths * np.ptp(p) * rotation[0], same),
        (np.eye(3), 0, rng.permutation(same)),
    ]
    plain, errors = predict(model, variables, inputs), []
    for g, shift, order in motions:
        moved = {name: x if name == "cell" else x[:, order] for name, x in inputs.items()}
        for name in {"positions", "vectors", "cell"} & set(moved):
            moved[name] = (moved[name] @ g.T + (shift if name == "positions" else 0)).astype(
                p.dtype
            )
        out, order = predict(model, variables, moved), slice(None) if model.per_cloud else order
        pairs = (out.vectors @ g, plain.vectors[:, order]), (out.scalars, plain.scalars[:, order])
        errors.append(max(np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in pairs))
    return np.array(errors)


@pytest.mark.slow
@pytest.mark.reference
@pytest.mark.optimised
def test_real_haloes_in_float32_and_in_their_periodic_box(reference_dir):
    model = ONE_BLOCK.clone(ball_sizes=(128, 128), num_neighbours=16)
    positions = np.load(reference_dir / "data" / "halos_small.npy")[:1, :, :3]
    positions = np.round(positions * 2048) / 2048  # so that float32 holds the wrapped ones exactly
    inputs = {"positions": positions, "cell": 1000 * np.eye(3, dtype=np.float32)}
    variables = random_variables(model, **prepared(model, inputs))
    errors = [symmetry_errors(model, variables, inputs, 1, seed) for seed in range(3)]
    assert np.median(errors, axis=0).max() < 1e-4
    expected, precise = predict(model, variables, inputs).vectors, np.float64(positions)
    boxes = np.random.default_rng(0).integers(-1, 2, positions.shape)
    for moved in ((precise + np.array([500, 300, 123])) % 1000, precise + 1000 * boxes):
        found = predict(model, variables, inputs | {"positions": moved}).vectors
        assert np.linalg.norm(found - expected) < 1e-4 * np.linalg.norm(expected)


@pytest.mark.slow
@pytest.mark.usefixtures("x64")
class TestSmallClouds:
    @pytest.fixture(scope="class")
    @staticmethod
    def variables():
        return random_variables(TINY, **prepared(TINY, random_clouds([24, 24])))

    @pytest.mark.parametrize("size", [1, 2, 3, 4, 5, 17, 24])
    @pytest.mark.parametrize("dimension", [2, 3])
    def test_symmetry_of_any_size_and_of_flat_clouds(self, variables, size, dimension):
        inputs = random_clouds([size, size])
        inputs["positions"][..., dimension:] = 0
        assert symmetry_errors(TINY, variables, inputs, 100).max() < 1e-9

    def test_a_cloud_is_unaffected_by_its_padding_and_by_other_clouds(self, variables):
        expected = predict(TINY, variables, random_clouds([11, 24]))
        for padding, other in [(1e10, 3), (np.nan, 0)]:
            out = predict(TINY, variables, random_clouds([11, other], padding=padding))
            for x, y in zip(out, expected, strict=True):
                np.testing.assert_allclose(x[0], y[0], atol=1e-12)
                assert np.isfinite(x).all() and not x[0, 11:].any()


@pytest.mark.slow
def test_distance_messages_per_cloud_outputs_and_the_amount_of_padding(x64):
    options = {"radial": "distance", "per_cloud": True, "length_scale": 0.5, "cutoff": 2.0}
    model = ONE_BLOCK.clone(encoder_depths=(0, 0), **options)
    inputs = random_clouds([11, 16], 16)
    variables = random_variables(model, **prepared(model, inputs))
    assert symmetry_errors(model, variables, inputs, 100).max() < 1e-9
    out = predict(model, variables, inputs)
    assert out.vectors.shape == (2, 1, 3) and out.scalars.shape == (2, 1)
    padded = predict(model, variables, random_clouds([11, 60], 64))
    np.testing.assert_allclose(padded.vectors[0], out.vectors[0], atol=1e-12)


@pytest.mark.slow
def test_gradients(x64):
    model = ONE_BLOCK.clone(message_steps=2)
    inputs = prepared(model, random_clouds([13, 5]))
    variables = random_variables(model, **inputs)

    @jax.jit
    @functools.partial(jax.value_and_grad, argnums=(0, 1))
    def run(variables, positions):
        out = model.apply(variables, **inputs | {"positions": positions})
        return jnp.sum(out.vectors**2) + jnp.sum(out.scalars**2)

    p = inputs["positions"]
    _, (by_parameter, by_position) = jax.device_get(run(variables, p))
    flat = flatten_dict(by_parameter, sep="/")
    assert [name for name, x in flat.items() if not np.abs(x).max() > 1e-12] == []

    for direction in np.random.default_rng(0).normal(size=(3, *p.shape)):
        ahead, behind = (float(run(variables, p + h * direction)[0]) for h in (1e-6, -1e-6))
        assert np.sum(by_position * direction) == pytest.approx((ahead - behind) / 2e-6, rel=1e-5)

    padded = jax.device_get(run(variables, np.where(inputs["mask"][..., None], p, np.nan))[1])
    jax.tree.map(np.testing.assert_array_equal, padded, (by_parameter, by_position))
    coincident = jax.device_get(run(variables, np.zeros_like(p)))
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(coincident))


@pytest.mark.parametrize("option", [{"radial": "gauss"}, {"cutoff": 0.0}, {"vector_steps": -1}])
def test_bad_options_are_named(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        GATrErwin(**option)


def test_two_dimensions_are_refused():
    with pytest.raises(ValueError, match=r"\(batch, n, 3\)"):
        TINY.init(jax.random.key(0), np.zeros((1, 5, 2)))
