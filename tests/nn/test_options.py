"""What holds for every layer alike: the forms of its input, Flax's options, and its errors."""

import functools
import re

import flax.linen as linen
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from geojax import Algebra, Multivector, nn

ALGEBRA, KEY = Algebra(1, 1), jax.random.key(0)
X = np.ones((3, 2, 4), np.float32)
GRAPH = nn.Graph.complete(3)
LAYERS = [
    functools.partial(nn.CliffordLinear, ALGEBRA, 2),
    functools.partial(nn.CliffordGate, ALGEBRA),
    functools.partial(nn.CliffordLayerNorm, ALGEBRA),
    functools.partial(nn.CliffordGradeNorm, ALGEBRA),
    functools.partial(nn.WeightedGeometricProduct, ALGEBRA),
    functools.partial(nn.FullyConnectedGeometricProduct, ALGEBRA, 2),
    functools.partial(nn.EquiLinear, 2, algebra=ALGEBRA),
    functools.partial(nn.GeoMLP, 2, algebra=ALGEBRA),
    functools.partial(nn.GeometricAttention, 2, algebra=ALGEBRA),
    functools.partial(nn.GATrBlock, 2, algebra=ALGEBRA),
    functools.partial(nn.CliffordMessagePassing, 2, 2, 1, algebra=ALGEBRA),
    functools.partial(nn.CliffordMLP, ALGEBRA, 2, 2, 1),
    functools.partial(nn.CliffordTransformer, ALGEBRA, 2, 4, 2, 1),
]
each_layer = pytest.mark.parametrize("make", LAYERS, ids=lambda make: make.func.__name__)


def trace(layer, form=lambda x: x, *more):
    more = (GRAPH,) if isinstance(layer, nn.CliffordMessagePassing) and not more else more
    return jax.jit(lambda: layer.init_with_output(KEY, form(X), *more)).trace()


def dtypes(tree):
    return {str(leaf.dtype) for leaf in jax.tree.leaves(tree)}


@each_layer
def test_forms_and_flax_options(make):
    def first(out):
        return out[0] if isinstance(out, tuple) else out

    asked = []

    def init(key, shape, dtype):
        asked.append(shape)
        return jnp.zeros(shape, dtype)

    mixed = make(dtype=jnp.bfloat16, precision="high", kernel_init=init, bias_init=init)
    traced = trace(mixed)
    out, variables = traced.out_info
    assert first(out).shape == X.shape
    assert (dtypes(out), dtypes(variables)) == ({"bfloat16"}, {"float32"})
    assert "HIGHEST" not in str(traced.jaxpr)
    assert not re.search("random_bits|_uniform|_normal", str(traced.jaxpr))
    assert asked or "Norm" in type(mixed).__name__

    zeros = dict.fromkeys(["kernel_init", "bias_init"], linen.initializers.zeros)
    half = make(param_dtype=jnp.bfloat16, **zeros)
    out, variables = trace(half, lambda x: ALGEBRA.multivector(x).astype(jnp.bfloat16)).out_info
    assert isinstance(first(out), Multivector) and dtypes([out, variables]) == {"bfloat16"}
    out, _ = trace(half, lambda x: nn.Tokens.from_arrays(x, x[..., 0], algebra=ALGEBRA)).out_info
    assert isinstance(out, nn.Tokens) and out.shape == (3,) and dtypes(out) == {"float32"}


@pytest.mark.optimised
def test_gatr_in_half_precision_keeps_its_geometry_in_float32():
    model = nn.GATr(2, 4, 1, 1, dtype=jnp.bfloat16)
    traced = trace(model, lambda x: x[:, 0, :3])
    assert dtypes(traced.out_info[0]) == {"bfloat16"}
    assert set(re.findall(r":(\w+)\[[\d,]*\] = (?:exp|rsqrt) ", str(traced.jaxpr))) == {"f32"}


def test_gatr_keeps_its_number_of_parameters():
    variables = trace(nn.GATr(), lambda x: x[:, 0, :3]).out_info[1]
    assert sum(x.size for x in jax.tree.leaves(variables)) == 2208409


def test_tokens_convert_both_ways():
    algebra, x = Algebra(2, 0, 1), np.arange(48, dtype="float32").reshape(3, 2, 8)

    @jax.jit
    def convert(x):
        tokens = nn.Tokens.from_arrays(x, x[..., 0], algebra=algebra)
        vectors = nn.Tokens.from_multivector(algebra.vector(x[..., 1:4]))
        whole, part = nn.Tokens.concatenate([tokens, vectors]).split([2, 2], [2, 0])
        return whole.to_multivector().to_array(), part.multivectors(), vectors.directions()

    vector_part = x * np.equal(algebra.blade_grades, 1)
    jax.tree.map(np.testing.assert_array_equal, convert(x), (x, vector_part, x[..., 2:4]))


TRANSFORMER, MESSAGES = LAYERS[-1](), LAYERS[-3]()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: trace(nn.CliffordGate(ALGEBRA), lambda x: x[0, 0]), "channel axis"),
        (lambda: trace(nn.CliffordGate(Algebra(2)), ALGEBRA.multivector), r"Algebra\(2, 0, 0\)"),
        (lambda: trace(nn.EquiLinear(2, 3), ALGEBRA.multivector), "only Tokens hold"),
        (lambda: trace(nn.EquiLinear(2, grades=(0, 1)), ALGEBRA.multivector), "grades must"),
        (lambda: nn.linear_maps(Algebra(3, 0, 1), (0, 1), False), "null vectors"),
        (lambda: trace(TRANSFORMER, lambda x: x[0]), "axis of tokens"),
        (lambda: trace(TRANSFORMER, np.asarray, None, np.ones(2, bool)), "mask"),
        (lambda: trace(MESSAGES, np.asarray, nn.Graph.complete(4)), "outside 0 to 2"),
        (lambda: trace(MESSAGES, np.asarray, GRAPH, X), r"edges of shape \(6,\)"),
        (lambda: nn.equi_linear(nn.Tokens(X.T, X.T[0], ALGEBRA), X), r"kernel \(3, out, 2\)"),
        (lambda: nn.attend(X, X[:2], X), "keys of width 3"),
        (lambda: nn.attend(X, X, X, slope=np.ones(2)), "needs positions"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
