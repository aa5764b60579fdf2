import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit
from support import random_variables

from geojax.algebra import Algebra
from geojax.nn import (
    CliffordGate,
    CliffordGradeNorm,
    CliffordLayerNorm,
    CliffordLinear,
    FullyConnectedGeometricProduct,
    Tokens,
    WeightedGeometricProduct,
    chunks,
)
from geojax.testing import Permuted, assert_equivariant

close = functools.partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-4)


def network(algebra, **options):
    return nn.Sequential(
        [
            CliffordLinear(algebra, 3, **options),
            CliffordGate(algebra, **options),
            WeightedGeometricProduct(algebra, **options),
            CliffordLayerNorm(algebra, **options),
            FullyConnectedGeometricProduct(algebra, 2, **options),
        ]
    )


def features(algebra):
    return np.random.default_rng(1).normal(size=(5, 2, algebra.size)).astype(np.float32)


@pytest.mark.parametrize("algebra", [Algebra(1, 2), Algebra(2, 0, 1)], ids=str)
def test_equivariant_and_token_by_token(algebra, x64):
    model = network(algebra)
    x = Tokens.from_arrays(
        features(algebra).astype(float), features(algebra)[:, 0], algebra=algebra
    )
    apply = functools.partial(jax.jit(model.apply), random_variables(model, x))
    kind, group = Permuted("multivector"), f"E({algebra.p},{algebra.q})"
    assert_equivariant(apply, (x,), inputs=kind, outputs=kind, group=group, tolerance=1e-10)
    spoilt = apply(x.map(lambda x: np.where(np.arange(5) < 4, x, np.nan)))
    np.testing.assert_array_equal(spoilt.blades[..., :4], apply(x).blades[..., :4])


def test_linear_gate_and_norms_follow_their_formulas():
    algebra = Algebra(3)
    x, grade = features(algebra), np.array(algebra.blade_grades)
    layers = [CliffordLinear(algebra, 3)] + [
        layer(algebra) for layer in (CliffordGate, CliffordLayerNorm, CliffordGradeNorm)
    ]
    variables = [random_variables(layer, x) for layer in layers]
    actual = jax.jit(lambda: [a.apply(b, x) for a, b in zip(layers, variables, strict=True)])()
    linear, gate, norm, by_grade = (v["params"] for v in variables)
    squares = x**2 @ np.equal.outer(grade, grade)
    invariants = np.where(grade == 0, x, squares)
    expected = [
        np.einsum("nci,ico->noi", x, linear["kernel"][grade])
        + np.outer(linear["bias"], grade == 0),
        x * expit(gate["scale"][grade].T * invariants + gate["bias"][grade].T),
        x * norm["scale"][:, None] / np.sqrt((x**2).sum((1, 2), keepdims=True) / 2),
        x / (expit(by_grade["logit"][grade].T) * (np.sqrt(squares) - 1) + 1),
    ]
    jax.tree.map(close, actual, expected)


def test_norms_do_not_magnify_lightlike_vectors():
    spacetime = Algebra(1, 3)
    momenta = np.float32([[[1, 0, 0, 1]], [[13, 3, 4, 12.000001]], [[5, 0, 0, 3]]])

    def apply(layer, momenta):
        x = spacetime.vector(momenta)
        return layer(spacetime).init_with_output(jax.random.key(0), x)[0].to_array(compact=True)

    close(
        jax.jit(apply, static_argnums=0)(CliffordLayerNorm, momenta),
        momenta / [[[1]], [[1]], [[4]]],
    )
    slopes = jax.jit(jax.jacfwd(functools.partial(apply, CliffordGradeNorm)))(momenta / 13)
    assert np.abs(slopes).max() < 100


def test_chunks_change_nothing(monkeypatch):
    model, x = FullyConnectedGeometricProduct(Algebra(1), 2), features(Algebra(1))

    def gradients():
        total = jax.value_and_grad(lambda *args: (model.apply(*args) ** 2).sum(), (0, 1))
        lowered = jax.jit(total).lower(variables, x)
        return lowered.compile()(variables, x), "while" in lowered.as_text()

    variables = random_variables(model, x)
    whole, looped = gradients()
    for name, value in {"CPU_ENTRIES": 0, "MIN_TOKENS": 2, "STORED_CHUNKS": 1}.items():
        monkeypatch.setattr(chunks, name, value)
    pieces, now_looped = gradients()
    assert now_looped and not looped
    jax.tree.map(close, pieces, whole)


@pytest.mark.parametrize("fully_connected", [False, True])
def test_products_follow_their_formula(fully_connected):
    algebra = Algebra(1, 1, 1)
    options = {"normalize": False, "first_order": False}
    layer = (
        FullyConnectedGeometricProduct(algebra, 3, **options)
        if fully_connected
        else WeightedGeometricProduct(algebra, **options)
    )
    x, grade = features(algebra), np.array(algebra.blade_grades)
    variables = random_variables(layer, x)
    params = variables["params"]
    z = np.einsum("nci,ico->noi", x, params["right"]["kernel"][grade])
    weights = np.zeros((4, 4, 4, *params["kernel"].shape[1:]))
    weights[tuple(np.transpose(algebra.weighted_table()[1]))] = params["kernel"]
    formula = "ijk,ijkco,nci,ncj->nok" if fully_connected else "ijk,ijkc,nci,ncj->nck"
    close(
        jax.jit(layer.apply)(variables, x),
        np.einsum(formula, algebra.cayley, weights[np.ix_(grade, grade, grade)], x, z),
    )


@pytest.mark.parametrize(
    "layer", [CliffordGate, CliffordLayerNorm, CliffordGradeNorm, WeightedGeometricProduct]
)
def test_gradients_are_finite_at_zero(layer):
    model, zero = layer(Algebra(1, 1)), jnp.zeros((2, 4))
    gradients = jax.jit(jax.grad(lambda *args: model.apply(*args).sum(), (0, 1)))(
        random_variables(model, zero), zero
    )
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradients))


def test_one_process_may_use_float32_and_then_float64():
    layer = FullyConnectedGeometricProduct(Algebra(2), 3)
    kept = []  # While a trace lives, JAX reuses its conversion of any NumPy array that it holds.
    for dtype in ("float32", "float64"):
        with jax.enable_x64(dtype == "float64"):
            x = jnp.ones((2, 3, 4), dtype)
            kept.append(jax.make_jaxpr(layer.init_with_output)(jax.random.key(0), x))
            assert kept[-1].out_avals[0].dtype == dtype
