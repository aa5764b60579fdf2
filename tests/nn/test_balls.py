"""The layers on balls and graphs: values against NumPy, symmetry, padding and dtypes."""

import functools

import flax.linen as linen
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import erf, expit, softmax
from support import random_variables

import ball_tree
from geojax import Algebra, nn
from geojax.testing import Permuted, assert_equivariant

pytestmark = pytest.mark.usefixtures("x64")

PGA = Algebra(3, 0, 1)
MASK = np.array([[1, 1, 1, 1], [1, 0, 1, 1], [0, 1, 0, 0]], bool)


def draw(*shape):
    return np.random.default_rng(shape).normal(size=shape)


BALLS = nn.Balls(draw(3, 4, 3), MASK)
X = draw(3, 4, 6)
POINTS = draw(2, 7, 3)
GRAPH = ball_tree.nearest_neighbours(POINTS, 3, radius=1.6)  # some edges are absent


def built(layer, *inputs, **options):
    """Random weights in float64, and the compiled layer."""
    apply = functools.partial(layer.apply, **options)
    variables = jax.tree.map(np.float64, random_variables(layer, *inputs, **options))
    return variables["params"], functools.partial(jax.jit(apply), variables)


def close(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-11, equal_nan=False)


def spoiled(x, mask=MASK):
    return np.where(mask.reshape(mask.shape + (1,) * (x.ndim - mask.ndim)), x, np.nan)


def linear(weights, x):
    return x @ weights["kernel"] + weights.get("bias", 0)


def layer_norm(x, scale, bias):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * scale + bias


def each_ball(*arrays):
    """The real rows of each ball, after their offsets from its centroid."""
    for real, positions, *rows in zip(MASK, BALLS.positions, *arrays, strict=True):
        yield positions[real] - positions[real].mean(0), *(x[real] for x in rows)


def attention(weights, x, offsets):
    qkv = linear(weights["qkv"], x + linear(weights["position"], offsets))
    q, k, v = qkv.reshape(len(x), 3, 2, 3).transpose(1, 2, 0, 3)
    distances = np.linalg.norm(offsets[:, None] - offsets, axis=-1)
    logits = q @ k.mT / np.sqrt(3) + weights["slope"][:, None, None] * distances
    return linear(weights["out"], np.concatenate(softmax(logits, -1) @ v, -1))


def block(weights, x, offsets):
    def norm(name, x):
        return x / np.sqrt((x * x).mean(-1, keepdims=True)) * weights[name]["scale"]

    x = x + attention(weights["attention"], norm("attention_norm", x), offsets)
    value, gate = (linear(weights[name], norm("mlp_norm", x)) for name in ("value", "gate"))
    return x + linear(weights["out"], value * gate * expit(gate))


@pytest.mark.parametrize(
    ("layer", "oracle"), [(nn.BallAttention, attention), (nn.BallBlock, block)]
)
def test_attention_values_and_padding(layer, oracle):
    weights, run = built(layer(2), X, BALLS)
    out = np.asarray(run(spoiled(X), nn.Balls(spoiled(BALLS.positions), MASK)))
    for offsets, x, found in each_ball(X, out):
        close(found, oracle(weights, x, offsets))
    assert not out[~MASK].any()


def test_a_block_takes_the_scalars_of_tokens():
    tokens = nn.Tokens.from_arrays(draw(3, 4, 1, 16), X)
    weights, run = built(nn.BallBlock(2), tokens, BALLS)
    out = run(tokens, BALLS)
    close(out.blades, tokens.blades)
    for offsets, x, found in each_ball(X, np.asarray(out.scalars())):
        close(found, block(weights, x, offsets))


def test_pooling_values_and_padding():
    balls, parents = nn.Balls(spoiled(BALLS.positions), MASK), draw(3, 5)
    weights, pool = built(nn.BallPool(5), X, BALLS)
    for (d, x), found in zip(each_ball(X), pool(spoiled(X), balls), strict=True):
        mean = np.concatenate([x, d, x * linear(weights["side"], d)], -1).mean(0)
        close(found, layer_norm(linear(weights["project"], mean), **weights["norm"]))
    weights, unpool = built(nn.BallUnpool(), parents, X, BALLS)
    out = np.asarray(unpool(parents, spoiled(X), balls))
    for (d, x, found), parent in zip(each_ball(X, out), parents, strict=True):
        total = x + linear(weights["project"], parent) + linear(weights["position"], d)
        close(found, layer_norm(total, **weights["norm"]))


def test_invariant_layers_ignore_motions_and_order():
    layers = nn.BallAttention(2, True), nn.BallBlock(2, True), nn.BallPool(6, True)
    attend, step, pool = (built(layer, X, BALLS)[1] for layer in layers)
    _, unpool = built(nn.BallUnpool(True), X[:, 0], X, BALLS)

    @jax.jit
    def run(x, positions, mask):
        balls = nn.Balls(positions, mask)
        x = step(attend(x, balls), balls)
        return unpool(pool(x, balls), x, balls)

    scalar = Permuted("scalar", 1)
    kinds = {"inputs": (scalar, Permuted("point", 1), scalar), "outputs": scalar}
    assert_equivariant(run, (X, *BALLS), group="E(3)", tolerance=1e-11, **kinds)


@pytest.mark.parametrize(("algebra", "group"), [(PGA, "E(3)"), (Algebra(3), "O(3)")])
def test_pooling_of_multivectors(algebra, group):
    x = algebra.multivector(draw(3, 4, 2, algebra.size))
    pool_weights, pool = built(nn.EquiPool(3), x, BALLS)
    unpool_weights, unpool = built(
        nn.EquiUnpool(), algebra.multivector(draw(3, 3, algebra.size)), x, BALLS
    )

    @jax.jit
    def run(x, positions, mask):
        parents = pool(x, nn.Balls(positions, mask))
        return parents, unpool(parents, x, nn.Balls(positions, mask))

    child = Permuted("multivector", 1)
    inputs = child, Permuted("point", 1), Permuted("scalar", 1)
    kinds = {"inputs": inputs, "outputs": ("multivector", child)}
    assert_equivariant(run, (x, *BALLS), group=group, tolerance=1e-11, **kinds)

    offsets = np.zeros((3, 4, 3))
    offsets[MASK] = np.concatenate([d for (d,) in each_ball()])
    vectors = np.zeros((3, 4, algebra.size))
    vectors[..., 1 + algebra.r : 4 + algebra.r] = offsets
    vectors[..., 1] -= algebra.r * (offsets * BALLS.positions).sum(-1)  # a plane through its point
    times_offsets = functools.partial(np.einsum, "ijk,abi,abcj->abck", algebra.cayley, vectors)

    def equi_linear(weights, channels, x):
        layer = nn.EquiLinear(channels, algebra=algebra)
        return np.asarray(jax.jit(layer.apply)({"params": weights["linear"]}, x))

    norm = jax.jit(functools.partial(nn.equi_norm, algebra=algebra))
    array = np.asarray(x.to_array())
    moments = np.concatenate([array, times_offsets(array)], -2)
    means = np.einsum("ab,abck->ack", MASK / MASK.sum(1, keepdims=True), moments)
    parents = norm(equi_linear(pool_weights, 3, means))
    both = equi_linear(unpool_weights, 4, norm(parents))[:, None].repeat(4, 1)
    children = array + both[:, :, :2] + times_offsets(both[:, :, 2:])
    found = run(algebra.multivector(spoiled(array)), spoiled(BALLS.positions), MASK)
    close(found[0].to_array(), parents)
    close(np.asarray(found[1].to_array())[MASK], children[MASK])


def test_a_block_of_multivectors():
    x = nn.Tokens.from_arrays(draw(3, 4, 1, 16), X[..., :2])
    weights, run = built(nn.EquiBallBlock(1), x, BALLS)
    kinds = {"inputs": ("multivector", nn.Balls("point", "scalar")), "outputs": "multivector"}

    def real_outputs(x, balls):
        return run(x, balls).map(lambda leaf: np.asarray(leaf)[..., MASK])

    assert_equivariant(real_outputs, (x, BALLS), group="E(3)", tolerance=1e-10, **kinds)
    dirty = x.map(lambda leaf: np.where(MASK, leaf, np.nan))
    found = real_outputs(dirty, nn.Balls(spoiled(BALLS.positions), MASK))
    alone = x.map(lambda leaf: leaf[..., 1, MASK[1]]), None, None, BALLS.positions[1, MASK[1]]
    expected = jax.jit(nn.GATrBlock(1, 0.1).apply)({"params": weights["gatr"]}, *alone)
    jax.tree.map(lambda a, b: close(a[..., 4:7], b), found, expected)


def gathered(x):
    return np.stack([cloud[index] for cloud, index in zip(x, GRAPH.index, strict=True)])


@pytest.mark.parametrize("chunk", [1 << 17, 30])
def test_message_passing(chunk, monkeypatch):
    monkeypatch.setattr("geojax.nn.message_passing.CHUNK_ENTRIES", chunk)
    h, edges, factors = draw(2, 7, 2 + (chunk == 30)), draw(2, 7, 3, 2), draw(2, 7, 3)
    w, run = built(nn.MessagePassing(2), h, edges, GRAPH, factors, return_messages=True)
    found, messages = run(h, spoiled(edges, GRAPH.mask), GRAPH, spoiled(factors, GRAPH.mask))
    assert {0, 3} <= set(GRAPH.mask.sum(-1).ravel())
    for t in range(2):
        x = linear(w[f"sender_{t}"], gathered(h)) + edges @ w[f"edge_{t}"]
        x += linear(w[f"receiver_{t}"], h)[:, :, None]
        x = layer_norm(
            x * (1 + erf(x / 2**0.5)) / 2, w[f"message_scale_{t}"], w[f"message_shift_{t}"]
        )
        x *= (factors * GRAPH.mask)[..., None]
        both = np.concatenate([h, x.sum(2) / GRAPH.mask.sum(2, keepdims=True).clip(1)], -1)
        h = h + layer_norm(linear(w[f"update_{t}"], both), **w[f"update_norm_{t}"])
    close(found, h)
    close(messages, x)


def test_vector_messages():
    s, v, u = draw(2, 7, 4), draw(2, 7, 5, 3), draw(2, 7, 3, 3)
    filters = draw(2, 7, 3, 6) * GRAPH.mask[..., None]
    w, run = built(nn.VectorMessages(2), s, v.mT, filters, u, GRAPH)

    def step(v, u):
        scalars, vectors = run(s, v.mT, filters, u, GRAPH)
        return scalars, vectors.mT

    assert_equivariant(step, (v, u), inputs="vector", outputs=("scalar", "vector"), tolerance=1e-11)
    strengths = gathered(1 + linear(w["strength"], np.tanh(s)) / 2)
    sent = [u[..., None] * strengths[..., None, :], gathered(linear(w["send"], v.mT))]
    sums = np.einsum("bnkac,bnkf->bnacf", np.concatenate(sent, -1), filters)
    update = linear(w["mix"], sums.reshape(2, 7, 3, -1))
    x = linear(w["hidden"], np.concatenate([s, np.log1p((update**2).sum(2))], -1))
    x = linear(w["gate"], x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))) / 2)
    close(step(v, u)[0], s + x[..., 5:])
    close(step(v, u)[1], v + (expit(x[..., None, :5]) * update).mT)


def test_the_radial_basis():
    r = np.array([0, 1e-9, 0.3, 0.99, 1, 7])
    weights, run = built(nn.BesselBasis(5), r)
    frequencies, cutoff = (
        np.arange(1, 6) + weights["detuning"],
        (1 + np.cos(np.pi * r)) / 2 * (r < 1),
    )
    close(jax.jit(nn.cosine_cutoff)(r), cutoff)
    values, slopes = jax.jit(lambda r: jax.jvp(run, (r,), (r * 0 + 1,)))(r)
    expected = np.pi * frequencies * np.sinc(frequencies * r[:, None]) * cutoff[:, None]
    np.testing.assert_allclose(values, expected, rtol=1e-6, atol=1e-11)
    close(values[2:], expected[2:])
    ahead, behind = run(r + 1e-6), run(r - 1e-6)
    np.testing.assert_allclose(slopes[2:4], (ahead - behind)[2:4] / 2e-6, atol=1e-6)
    close(slopes[np.array([0, 4, 5])], 0)


CLOUDS = draw(2, 16, 3)
REAL = np.arange(16) < [[16], [7]]
TREE = ball_tree.build(CLOUDS, 4, REAL, strides=[2], angle=45)


def test_reordering_any_form():
    x = PGA.multivector(draw(2, 16, 1, 16))
    forms = CLOUDS, x, nn.Tokens.from_multivector(x, CLOUDS), {"p": CLOUDS}

    @jax.jit
    def there_and_back(forms, tree):
        there = [nn.to_balls(form, tree) for form in forms]
        back = [nn.from_balls(form, tree) for form in there]
        return [
            (a, b.to_array()[..., 0, 11:14], c.scalars(), d["p"]) for a, b, c, d in (there, back)
        ]

    there, back = there_and_back(forms, TREE)
    given = CLOUDS, np.asarray(x.to_array())[..., 0, 11:14], CLOUDS, CLOUDS
    for array, in_balls, returned in zip(given, there, back, strict=True):
        close(in_balls, array[np.arange(2)[:, None, None], TREE.index] * TREE.mask[..., None])
        close(returned, array * REAL[..., None])
    with pytest.raises(ValueError, match=r"needs tokens of shape \(2, 16\); got \(2, 9\)"):
        nn.to_balls(CLOUDS[:, :9], TREE)


class AddMean(linen.Module):
    """A user's block, with no attention."""

    rate: float = 0.0

    @linen.compact
    def __call__(self, x, balls):
        real = balls.mask[..., None]
        mean = (x * real).sum(1, keepdims=True) / real.sum(1, keepdims=True).clip(1)
        change = self.param("gain", linen.initializers.ones, ()) * (mean + balls.positions)
        return x + linen.Dropout(self.rate, deterministic=False)(change)


def one_level(block, depth, **options):
    return nn.BallUNet((3,), (1,), (depth,), (), (), block=lambda width, heads: block, **options)


@pytest.mark.parametrize("route", ["looped", "chunked", "unrolled"])
def test_a_block_of_ones_own_takes_turns_on_both_trees(route, monkeypatch):
    depth = 3 + ["looped", "chunked", "unrolled"].index(route)  # so none finds another's trace
    if route == "chunked":
        monkeypatch.setattr("geojax.nn.balls.stage.CHUNK_ENTRIES", 30)
    if route == "unrolled":  # as on an accelerator
        monkeypatch.setattr(jax.lax, "platform_dependent", lambda *x, cpu, default: default(*x))
    tree, x = ball_tree.build(CLOUDS, 4, REAL, angle=45), draw(2, 16, 3)[::-1]
    net = one_level(AddMean(), depth, remat=route != "looped")
    gains = built(net, x, CLOUDS, tree)[0]["encoder_0"]["blocks"]["gain"]

    def expected(gains):
        y = x * REAL[..., None]
        for cloud, (index, mask) in enumerate(zip(tree.index, tree.mask, strict=True)):
            crossed = index.ravel()[tree.crossings[0][cloud]].reshape(index.shape)
            for turn, gain in enumerate(gains):
                for ball, real in zip(crossed if turn % 2 else index, mask, strict=True):
                    if real.any():
                        points = cloud, ball[real]
                        y[points] += gain * (y[points].mean(0) + CLOUDS[points])
        return y

    @jax.jit
    @functools.partial(jax.grad, has_aux=True)
    def run(gains):
        variables = {"params": {"encoder_0": {"blocks": {"gain": gains}}}}
        y = net.apply(variables, spoiled(x, REAL), spoiled(CLOUDS, REAL), tree)
        return (y * CLOUDS).sum(), y

    gradient, y = run(gains)
    close(y, expected(gains))
    # The output is linear in each gain.
    close(gradient, [((expected(gains + step) - y) * CLOUDS).sum() for step in np.eye(depth)])


def test_a_block_may_draw_random_numbers():
    tree = ball_tree.build(CLOUDS, 4)
    variables = {"params": {"encoder_0": {"blocks": {"gain": np.ones(2)}}}}
    net = one_level(AddMean(0.5), 2)
    run = jax.jit(lambda key: net.apply(variables, 0 * CLOUDS, CLOUDS, tree, rngs={"dropout": key}))
    first, second = (np.asarray(run(jax.random.key(seed))) == 0 for seed in range(2))
    assert (first != second).any() and 0.15 < first.mean() < 0.35  # dropped by both blocks


class Normed(linen.Module):
    @linen.compact
    def __call__(self, x, balls):
        return linen.BatchNorm(use_running_average=False)(x)


@pytest.mark.parametrize(
    ("net", "message"),
    [
        (one_level(AddMean(), 1), "1 levels need 0 strides"),
        (nn.BallUNet((3, 3), decoder_depths=()), "2 levels need 1 decoder_depths"),
        (nn.BallUNet((3, 3), block=lambda *_: Normed()), "Normed also has batch_stats"),
        (nn.BallUNet((3, 3)), "2 heads do not divide a width of 3"),
        (nn.BallUNet((4, 3)), "the first width, 4, but has 3"),
    ],
)
def test_a_bad_network_is_named(net, message):
    with pytest.raises(ValueError, match=message):
        built(net, CLOUDS, CLOUDS, TREE)


@pytest.mark.parametrize("form", ["array", "multivector"])
def test_the_default_layers_follow_the_form_and_take_flax_options(form):
    x = jnp.ones((2, 16, 2)) if form == "array" else PGA.vector(np.ones((2, 16, 2, 4)))
    options = {"dtype": jnp.bfloat16, "param_dtype": jnp.float16}
    net = nn.BallUNet((2, 4), (1, 1), (1, 0), (1,), (0,), decode=False, **options)
    y, variables = jax.eval_shape(net.init_with_output, jax.random.key(0), x, CLOUDS, TREE)
    assert y.shape == (2, 8, 4) and {leaf.dtype.name for leaf in jax.tree.leaves(y)} == {"bfloat16"}
    assert {leaf.dtype.name for leaf in jax.tree.leaves(variables)} == {"float16"}
