import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from geojax.algebra import Algebra
from geojax.nn.clifford import (
    CliffordGate,
    CliffordGradeNorm,
    CliffordLayerNorm,
    CliffordLinear,
    FullyConnectedGeometricProduct,
    WeightedGeometricProduct,
)
from geojax.testing import assert_equivariant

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


def random_variables(model, x):
    rng = np.random.default_rng(0)
    shapes = jax.eval_shape(model.init, jax.random.key(0), x)
    return jax.tree.map(lambda leaf: rng.normal(size=leaf.shape).astype(np.float32), shapes)


def features(algebra):
    return np.random.default_rng(1).normal(size=(5, 2, algebra.size)).astype(np.float32)


@pytest.mark.parametrize(
    "algebra", [Algebra(3), pytest.param(Algebra(3, 0, 1), marks=pytest.mark.slow)], ids=str
)
def test_equivariant_under_the_euclidean_group(algebra):
    model, x = network(algebra), features(algebra)
    apply = functools.partial(jax.jit(model.apply), random_variables(model, x))
    assert_equivariant(apply, (x,), inputs=algebra, outputs=algebra, group="E(3)")


def test_equivariant_under_a_boost_with_a_reflection(x64):
    algebra = Algebra(1, 1)
    model, x = network(algebra), algebra.multivector(features(algebra).astype(float)).grade(1)
    apply = functools.partial(jax.jit(model.apply), random_variables(model, x))
    versor = algebra.vector([1.0, 0.5]).normalized()
    close(apply(versor.sandwich(x)).to_array(), versor.sandwich(apply(x)).to_array())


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


def test_dtype_and_bad_input():
    algebra, key = Algebra(2), jax.random.key(0)
    out, variables = jax.eval_shape(
        network(algebra, dtype=jnp.bfloat16).init_with_output, key, features(algebra)
    )
    assert out.dtype == jnp.bfloat16
    assert {leaf.dtype for leaf in jax.tree.leaves(variables)} == {np.dtype("float32")}
    with pytest.raises(ValueError, match="channel axis"):
        CliffordGate(algebra).init(key, jnp.ones(4))
