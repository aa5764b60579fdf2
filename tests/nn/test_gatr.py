import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import ortho_group
from support import random_variables

from geojax.nn import (
    BesselBasis,
    EquiLinear,
    GATr,
    GATrBlock,
    GeoMLP,
    Tokens,
    equi_gate,
    equi_norm,
)
from geojax.nn.tokens import PGA

seeds = st.integers(0, 2**32 - 1)


def mirror_matrix(plane):
    """How the mirror in a plane (e0, e1, e2, e3) acts on multivectors: `u x^ u / u^2`."""
    u = np.zeros(16)
    u[1:5] = plane
    table = PGA.cayley.astype(float)
    sandwich = np.einsum("i,ijk,klm,l->jm", u, table, table, u, optimize=True)
    return (-1.0) ** np.array(PGA.blade_grades)[:, None] * sandwich / (plane[1:] @ plane[1:])


@pytest.mark.slow
def test_block_commutes_with_every_versor(x64):
    block = GATrBlock(heads=2)
    variables = random_variables(block, Tokens.from_arrays(np.ones((5, 2, 16)), np.ones((5, 3))))

    @jax.jit
    def apply(x, s):
        out = block.apply(variables, Tokens.from_arrays(x, s))
        return out.multivectors(), out.scalars()

    @given(seeds, st.integers(1, 4))
    def check(seed, mirrors):
        rng = np.random.default_rng(seed)
        x, s, order = rng.normal(size=(5, 2, 16)), rng.normal(size=(5, 3)), rng.permutation(5)
        g = np.linalg.multi_dot([np.eye(16), *map(mirror_matrix, rng.normal(size=(mirrors, 4)))])
        (y, t), (moved_y, moved_t) = jax.device_get([apply(x, s), apply(x[order] @ g, s[order])])
        np.testing.assert_allclose(moved_y, y[order] @ g, atol=1e-8 * np.abs(y).max())
        np.testing.assert_allclose(moved_t, t[order], atol=1e-8 * np.abs(t).max())

    check()


@pytest.fixture(scope="module")
def network():
    model = GATr(channels=2, scalars=4, heads=1, depth=2, out_scalars=1)
    variables = random_variables(model, np.ones((6, 3)), np.ones((6, 1)), np.ones((6, 1, 3)))
    apply = jax.jit(model.apply)
    return lambda *inputs: jax.device_get(apply(variables, *inputs))


def four_points(padding=0.0):
    rng = np.random.default_rng(1)
    inputs = [rng.normal(size=(6, *shape)) for shape in [(3,), (1,), (1, 3)]]
    for x in inputs:
        x[4:] = padding
    return *inputs, np.arange(6) < 4


@pytest.mark.slow
@pytest.mark.parametrize("flat", [False, True])
def test_network_mirrors_with_the_coordinates(network, flat):
    p, s, v, mask = four_points()
    p[:, 2] *= not flat
    g = ortho_group.rvs(3, random_state=0)
    g *= -np.linalg.det(g)
    vectors, scalars = network(p, s, v, mask)
    mirrored = network(p @ g.T + [1, -2, 3], s, v @ g.T, mask)
    assert np.abs(vectors).max() > 0.01
    np.testing.assert_allclose(mirrored[0], vectors @ g.T, atol=1e-5 * np.abs(vectors).max())
    np.testing.assert_allclose(mirrored[1], scalars, atol=1e-5 * np.abs(scalars).max())


@pytest.mark.slow
@pytest.mark.parametrize("padding", [1e10, np.nan])
def test_network_ignores_padding(network, padding):
    for out, expected in zip(network(*four_points(padding)), network(*four_points()), strict=True):
        np.testing.assert_array_equal(out, expected)
        assert np.isfinite(out).all() and not out[4:].any()


def test_norm_and_gate_have_finite_gradients_at_zero():
    def total(tokens):
        return sum(x.sum() for x in jax.tree.leaves(equi_gate(equi_norm(tokens))))

    gradients = jax.jit(jax.grad(total))(Tokens(np.zeros((16, 2, 1)), np.zeros((3, 1))))
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(gradients))


def test_default_init_keeps_sizes_and_unit_scalar_starts_near_one():
    rng = np.random.default_rng(0)
    tokens = Tokens(rng.normal(size=(16, 32, 50)), rng.normal(size=(32, 50)))
    layer = EquiLinear(64, 32, ("default", "unit_scalar"))
    out = jax.device_get(jax.jit(layer.init_with_output)(jax.random.key(0), tokens)[0])
    # Uniform weights within 1 / sqrt(fan-in) leave a third of the variance.
    assert out.blade("e12")[:32].var() == pytest.approx(1 / 3, rel=0.2)
    assert out.features.var() == pytest.approx(1 / 3, rel=0.2)
    np.testing.assert_allclose(out.blade("1")[32:], 1, atol=0.4)


def test_bessel_basis_follows_its_formula():
    r, detuning = np.array([[0.1], [0.5], [0.9], [1.0], [7.0]]), np.array([0.0, 0.25])
    values = jax.jit(BesselBasis(2).apply)({"params": {"detuning": detuning}}, r[:, 0])
    expected = np.sin(np.pi * r * [1, 2.25]) / r * (1 + np.cos(np.pi * r)) / 2 * (r < 1)
    np.testing.assert_allclose(values, expected, atol=1e-5)


def initialise(module, *inputs):
    return module.init(jax.random.key(0), *inputs)


POINTS = np.ones((5, 3))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Tokens.from_arrays(np.ones((5, 2, 8))), "channels, 16"),
        (lambda: Tokens.embed(np.ones((5, 2))), "positions"),
        (lambda: Tokens.embed(POINTS, np.ones(5)), "scalars"),
        (lambda: Tokens.embed(POINTS, None, POINTS), "vectors"),
        (lambda: equi_gate(Tokens.embed(POINTS), "swish"), "swish"),
        (lambda: initialise(EquiLinear(2, 0, "tiny"), Tokens.embed(POINTS)), "tiny"),
        (lambda: initialise(GeoMLP(2, hidden_channels=3), Tokens.embed(POINTS)), "even"),
        (lambda: initialise(GATr(), POINTS, None, None, np.ones(4, bool)), "mask"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        jax.eval_shape(call)
