"""The transformer and message passing: their symmetries and padding."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from support import random_variables

from ball_tree import Neighbours
from geojax import Algebra, nn
from geojax.nn import chunks
from geojax.testing import Permuted, assert_equivariant

SPACETIME = Algebra(1, 3)
close = functools.partial(np.testing.assert_allclose, rtol=1e-9, atol=1e-9)


def normal(*shapes):
    rng = np.random.default_rng(1)
    return [rng.normal(size=shape) for shape in shapes]


@pytest.mark.slow
def test_lorentz_transformer(x64):
    model = nn.CliffordTransformer(SPACETIME, 2, 4, heads=2, depth=2, mlp_ratio=1)
    x, s, context = normal((2, 5, 1, 16), (2, 5, 3), (2, 3, 2, 16))
    mask, context_mask = np.arange(5) < [[5], [3]], np.arange(3) < [[2], [3]]
    variables = random_variables(model, x, s, context=context)

    @jax.jit
    def apply(x, s, mask, context):
        return model.apply(variables, x, s, mask, context=context, context_mask=context_mask)

    kinds = Permuted(SPACETIME, 1), Permuted("scalar", 1)
    options = {"inputs": (*kinds, kinds[1], SPACETIME), "outputs": kinds, "tolerance": 1e-10}
    assert_equivariant(apply, (x, s, mask, context), group="O(1,3)", **options)
    expected = jax.device_get(apply(x, s, mask, context))
    assert np.abs(apply(x, s, mask, -context)[1] - expected[1]).max() > 0.01
    x[~mask] = s[~mask] = context[~context_mask] = np.nan
    for out, clean in zip(apply(x, s, mask, context), expected, strict=True):
        np.testing.assert_array_equal(out, clean)
        assert not clean[~mask].any()


def test_chunks_of_padded_sets_give_each_set_its_own_result(monkeypatch, x64):
    model = nn.CliffordTransformer(Algebra(1), 2, 4, heads=1, depth=1)
    (x,), mask = normal((5, 4, 1, 2)), np.arange(4) < np.array([4, 0, 1, 2, 3])[:, None]
    variables = random_variables(model, x)
    alone = jax.jit(model.apply)(variables, x[4, :3])
    for name, value in {"CPU_ENTRIES": 0, "MIN_TOKENS": 8, "STORED_CHUNKS": 1}.items():
        monkeypatch.setattr(chunks, name, value)
    together = jax.jit(model.apply)(variables, x, None, mask)
    jax.tree.map(lambda a, b: close(np.asarray(a)[4, :3], b), together, alone)


@pytest.mark.slow
def test_trains_as_well_on_massless_particles():
    model = nn.CliffordTransformer(SPACETIME, 4, 8, 2, 1, 1, 1, mlp_ratio=1, grades=(0, 1))
    (spatial,) = normal((64, 3, 3))
    optimizer = optax.adam(optax.cosine_decay_schedule(0.02, 400))

    @jax.jit
    def trained_error(variables, mass):
        energy = jnp.sqrt(mass**2 + (spatial**2).sum(-1, keepdims=True))
        momenta = jnp.concatenate([energy, spatial], -1)
        target = (momenta * momenta.sum(1, keepdims=True)) @ np.array([1, -1, -1, -1]) / 10

        def error(variables):
            _, scalars = model.apply(variables, SPACETIME.vector(momenta[:, :, None]))
            return jnp.square(scalars[..., 0] - target).mean() / target.var()

        def step(state, _):
            value, gradients = jax.value_and_grad(error)(state[0])
            updates, moments = optimizer.update(gradients, state[1])
            return (optax.apply_updates(state[0], updates), moments), value

        return jax.lax.scan(step, (variables, optimizer.init(variables)), length=400)[1][-1]

    variables = random_variables(model, SPACETIME.vector(np.ones((3, 1, 4), "float32")))
    massless, massive = (trained_error(variables, mass) for mass in (0.0, 1.0))
    assert massless < 1.5 * massive < 0.2


def test_message_passing(x64):
    plane = Algebra(2)
    x, s, e, weights = normal((4, 2, 4), (4, 3), (6, 1, 4), 6)
    # Node 3 receives nothing, one edge is a loop, two are parallel, and the last is absent.
    senders, receivers = np.array([[1, 2, 2, 1, 3, 99], [0, 0, 0, 1, 2, -7]])
    graph = nn.Graph(senders, receivers, np.arange(6) < 5, weights)
    e[5] = weights[5] = np.nan
    layer = nn.CliffordMessagePassing(2, 4, depth=1, algebra=plane)
    variables = random_variables(
        layer, nn.Tokens.from_arrays(x, s, algebra=plane), graph, e, weights[:, None]
    )

    @jax.jit
    def apply(x, s, e):
        out = layer.apply(
            variables, nn.Tokens.from_arrays(x, s, algebra=plane), graph, e, weights[:, None]
        )
        return out.multivectors(), out.scalars()

    def mlp(name, *parts):
        model = nn.CliffordMLP(plane, 2, 4, 1, out_scalars=3 if name == "update" else 4)
        joined = (np.concatenate(part, 1) for part in parts)
        return jax.jit(model.apply)({"params": variables["params"][name]}, *joined)

    j, i = senders[:5], receivers[:5]
    messages = mlp("message", [x[i], x[j], e[:5]], [s[i], s[j], weights[:5, None]])
    y, t = (np.tensordot(np.eye(4)[i].T * weights[:5], m, 1) for m in messages)
    dx, ds = mlp("update", [x, y], [s, t])
    jax.tree.map(close, apply(x, s, e), (x + dx, s + ds))
    kinds = {"inputs": (plane, "scalar", plane), "outputs": (plane, "scalar")}
    assert_equivariant(apply, (x, s, e), group="O(2)", tolerance=1e-10, **kinds)


def test_graph_of_neighbours_keeps_clouds_apart():
    index = np.array([[[1, 2], [0, 0], [1, 0]]] * 2)
    mask, values = np.arange(12).reshape(2, 3, 2) != 3, 10.0 ** np.arange(6)

    @jax.jit
    def received(values):
        graph = nn.Graph.from_neighbours(Neighbours(index, mask))
        return graph.sum(graph.at_senders(values), 6)

    assert received(values).tolist() == [110, 1, 11, 110_000, 2000, 11_000]
