import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from geojax import groups
from geojax.groups.loss import Tiling


def network_and_params(name, activation="Quad", scale=2.0, width=5):
    group = groups.named(name)
    weights = groups.initial_weights(group, width, seed=0, scale=scale)
    network = groups.CompositionNetwork(group.order, width, activation, group.is_abelian)
    return group, network, weights.to_params()


def autodiff_loss(network, params, table):
    logits = network.apply({"params": params}, *np.indices(table.shape))
    loss = optax.softmax_cross_entropy_with_integer_labels(logits, table).sum()
    alone = (logits == logits.max(-1, keepdims=True)).sum(-1) == 1
    return loss, (alone & (logits.argmax(-1) == table)).mean()


@pytest.mark.parametrize(
    ("name", "activation", "tiling"),
    [
        ("S3", "Quad", None),
        ("S3", "GeLU", Tiling(4, 6, unrolled=True)),
        ("D5", "ReLU", Tiling(3, 4, unrolled=True)),
        ("Z7", "Quad", Tiling(3, 3, unrolled=True)),
        ("Z7", "Abs", Tiling(4, 4, unrolled=False)),
    ],
)
def test_tiles_match_autodiff_of_the_network(x64, name, activation, tiling):
    group, network, params = network_and_params(name, activation)

    def tiled(params):
        score = groups.table_loss(params, group.table, activation, tiling)
        return score.loss, score

    (_, score), grads = jax.jit(jax.value_and_grad(tiled, has_aux=True))(params)
    reference = jax.value_and_grad(lambda p: autodiff_loss(network, p, group.table), has_aux=True)
    (loss, accuracy), expected = jax.jit(reference)(params)
    baseline = group.order**2 * np.log(group.order)
    np.testing.assert_allclose(score, [loss, loss - baseline, accuracy], rtol=1e-7)
    for key in params:
        np.testing.assert_allclose(grads[key], expected[key], atol=1e-12)


@pytest.mark.optimised
def test_excess_loss_keeps_its_digits_in_float32():
    group, _, params = network_and_params("F21", scale=0.05)
    score = jax.jit(groups.table_loss)(params, group.table)
    theta, xi = params["theta"], params["xi"]
    logits = 0.05**3 / 5 * (theta[0][:, None] + theta[1]) ** 2 @ xi.T
    right = np.take_along_axis(logits, group.table[..., None], -1)[..., 0]
    expected = (np.log(np.exp(logits).mean(-1)) - right).sum()
    assert abs(expected) < np.spacing(np.float32(score.loss))
    assert float(score.excess_loss) == pytest.approx(expected, rel=1e-3)


def test_ties_are_misses_and_huge_logits_are_finite():
    group, _, params = network_and_params("S3")
    score = jax.jit(groups.table_loss)
    assert score({**params, "scale_out": np.array(0.0)}, group.table).accuracy == 0
    assert np.isfinite(score({**params, "scale_out": np.array(1e8)}, group.table)).all()


@pytest.mark.parametrize("name", ["F21", "Q8", "Z6"])
def test_small_logit_loss_is_omega_and_near_the_exact_loss(x64, name):
    group, _, params = network_and_params(name, scale=0.5, width=64)
    bases = groups.small_logit_bases(group)
    value, grads = jax.jit(
        jax.value_and_grad(lambda p: groups.small_logit_loss(p, bases).excess_loss)
    )(params)
    omega = groups.Spectrum(group, groups.Weights.from_params(params), normalize=False).omega
    assert float(value) == pytest.approx(-2 * group.order**2 * 0.125 * omega.mean())
    exact = jax.jit(jax.grad(lambda p: groups.table_loss(p, group.table).loss))(params)
    for key in ("theta", "xi"):
        assert 0 < jnp.linalg.norm(grads[key] - exact[key]) < 0.02 * jnp.linalg.norm(exact[key])
