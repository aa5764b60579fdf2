import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax.traverse_util import unflatten_dict
from scipy.stats import ortho_group
from support import random_variables

import ball_tree
from geojax.clouds.erwin import INVARIANT_SWITCHES, Erwin

TINY = {
    "widths": (4, 6),
    "encoder_heads": (2, 2),
    "encoder_depths": (2, 1),
    "decoder_depths": (0,),
    "ball_sizes": (8, 8),
    "num_neighbours": 3,
    "message_steps": 1,
    "mlp_ratio": 1,
}


@functools.partial(jax.jit, static_argnums=0)
def forward(model, variables, *inputs):
    return model.apply(variables, *inputs)


def predict(model, variables, positions, scalars=None, mask=None, cell=None):
    prepared = model.prepare(positions, mask, cell)
    return forward(model, variables, positions, scalars, None, mask, cell, *prepared)


def published_variables(saved):
    """The published program's weights, under our names."""
    flat = {}

    def dense(ours, theirs, rows=slice(None), columns=slice(None), bias=True):
        flat[f"params/{ours}/kernel"] = saved[f"param/{theirs}.weight"][rows, columns].T
        if bias:
            flat[f"params/{ours}/bias"] = saved[f"param/{theirs}.bias"][rows]

    def norm(ours, theirs):
        names = {"weight": "params/{}/scale", "bias": "params/{}/bias"}
        names |= {"running_mean": "batch_stats/{}/mean", "running_var": "batch_stats/{}/var"}
        for leaf, name in names.items():
            if f"param/{theirs}.{leaf}" in saved:
                flat[name.format(ours)] = saved[f"param/{theirs}.{leaf}"]

    dense("embed", "embed.embed_fn")
    for step in range(2):
        message, update = (f"embed.mpnn.{part}_fns.{step}" for part in ("message", "update"))
        dense(f"messages/sender_{step}", f"{message}.0", columns=slice(8), bias=False)
        dense(f"messages/receiver_{step}", f"{message}.0", columns=slice(8, 16))
        flat[f"params/messages/edge_{step}"] = saved[f"param/{message}.0.weight"][:, 16:].T
        flat[f"params/messages/message_scale_{step}"] = saved[f"param/{message}.2.weight"]
        flat[f"params/messages/message_shift_{step}"] = saved[f"param/{message}.2.bias"]
        dense(f"messages/update_{step}", f"{update}.0")
        norm(f"messages/update_norm_{step}", f"{update}.1")
    stages = {"encoder_0": "encoder.0", "encoder_1": "encoder.1", "encoder_2": "bottleneck"}
    stages |= {"decoder_1": "decoder.0", "decoder_0": "decoder.1"}
    for stage, source in stages.items():
        for number in range(2):
            ours, theirs = f"{stage}/{number}", f"{source}.blocks.{number}"
            qkv = np.arange(len(saved[f"param/{theirs}.BMSA.qkv.bias"])).reshape(-1, 3).T.ravel()
            dense(f"{ours}/attention/qkv", f"{theirs}.BMSA.qkv", rows=qkv)
            dense(f"{ours}/attention/position", f"{theirs}.BMSA.pe_proj")
            dense(f"{ours}/attention/out", f"{theirs}.BMSA.proj")
            flat[f"params/{ours}/attention/slope"] = saved[f"param/{theirs}.BMSA.sigma_att"].ravel()
            for name, weight in {"gate": "w1", "value": "w2", "out": "w3"}.items():
                dense(f"{ours}/{name}", f"{theirs}.swiglu.{weight}")
            norm(f"{ours}/attention_norm", f"{theirs}.norm1")
            norm(f"{ours}/mlp_norm", f"{theirs}.norm2")
        if source != "bottleneck":
            kind = "pool" if "encoder" in stage else "unpool"
            dense(f"{kind}_{stage[-1]}/project", f"{source}.{kind}.proj")
            norm(f"{kind}_{stage[-1]}/norm", f"{source}.{kind}.norm")
    variables = unflatten_dict(flat, sep="/")
    for stage in stages:
        blocks = variables["params"][stage].values()
        variables["params"][stage] = {"blocks": jax.tree.map(lambda *x: np.stack(x), *blocks)}
    return variables


@pytest.mark.slow
@pytest.mark.reference
def test_paper_setting_matches_the_published_program(reference_dir, x64):
    with np.load(reference_dir / "reference/erwin_small.npz") as file:
        saved = dict(file)
    model = Erwin(
        (8, 12, 16), (2, 3, 4), (2, 2, 2), (2, 3), (2, 2), (16, 16, 8), (2, 2),
        message_steps=2, mlp_ratio=2, paper=True,
    )  # fmt: skip
    index = saved["tree_index"].reshape(1, -1, 16)
    crossings = tuple(saved[f"rot_{level}"][None] for level in range(3))
    tree = ball_tree.Tree(index, index >= 0, crossings, 128, (16, 16, 8), (2, 2), "axis")
    senders, receivers = saved["edge_index"]
    degrees = np.bincount(receivers, minlength=128)
    edges = np.arange(degrees.max()) < degrees[None, :, None]
    graph = ball_tree.Neighbours(np.zeros(edges.shape, int), edges)
    graph.index[edges] = senders[np.argsort(receivers)]
    features, _ = jax.jit(functools.partial(model.apply, method="features"))(
        published_variables(saved),
        saved["positions"][None],
        saved["features"][None],
        tree=tree,
        neighbours=graph,
    )
    np.testing.assert_allclose(features[0], saved["output"], atol=1e-10, rtol=0)


@pytest.mark.parametrize(("name", "count"), [("smallest", 15_491), ("smallish", 1_199_835)])
def test_presets_have_the_published_sizes(name, count):
    model = Erwin.preset(name, paper=True)
    shapes = random_variables(model, np.zeros((1, 8, 3)))
    assert sum(leaf.size for leaf in jax.tree.leaves(shapes["params"])) == count


@pytest.mark.slow
@pytest.mark.parametrize("paper", [False, True])
def test_padding_reaches_no_output_or_gradient(paper):
    model = Erwin(**TINY | {"encoder_depths": (0 if paper else 2, 0)}, paper=paper)
    positions, scalars = np.split(np.random.default_rng(0).normal(size=(1, 16, 5)), [3], -1)
    mask = np.arange(16)[None] < 5  # the second ball is all padding
    variables = random_variables(model, positions, scalars)

    @jax.jit
    @functools.partial(jax.value_and_grad, argnums=(0, 1, 2))
    def loss(variables, positions, scalars, tree, graph):
        inputs = positions, scalars, None, mask, None, tree, graph
        return jnp.sum(model.apply(variables, *inputs, mutable="batch_stats")[0].vectors ** 2)

    results = []
    for fill in (0, 1e10, np.nan):
        p, s = (np.where(mask[..., None], x, fill) for x in (positions, scalars))
        results.append(loss(variables, p, s, *model.prepare(p, mask)))
        jax.tree.map(np.testing.assert_array_equal, results[-1], results[0])
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(results[0]))
    assert all(leaf.any() for leaf in jax.tree.leaves(results[0][1][0]["params"]))


@pytest.mark.slow
@pytest.mark.parametrize("per_cloud", [False, True])
def test_a_cloud_is_unaffected_by_padding_and_by_its_batch(per_cloud, x64):
    model = Erwin(**TINY | {"encoder_depths": (2, 0)}, per_cloud=per_cloud, out_scalars=2)
    positions = np.random.default_rng(0).normal(size=(2, 84, 3))
    variables = random_variables(model, positions)
    alone = predict(model, variables, positions[:1, :21])
    assert alone.scalars.shape == ((1, 2) if per_cloud else (1, 21, 2))
    for count in (42, 84):
        beside = predict(model, variables, positions, mask=np.arange(84) < [[21], [count]])
        for expected, found in zip(alone, beside, strict=True):
            np.testing.assert_allclose(found[0, :21], expected[0], atol=1e-12)
            assert not found[0, 21:].any()


@pytest.mark.slow
def test_four_switches_make_it_invariant(x64):
    model = Erwin(**TINY, invariant=INVARIANT_SWITCHES, embed_positions=False)
    rng = np.random.default_rng(0)
    positions, scalars, cell = rng.uniform(size=(1, 37, 3)), rng.normal(size=(1, 37, 2)), np.eye(3)
    variables = random_variables(model, positions, scalars)
    expected = predict(model, variables, positions, scalars, cell=cell).vectors
    wrapped = predict(model, variables, (positions + 0.4) % 1, scalars, cell=cell).vectors
    np.testing.assert_allclose(wrapped, expected, atol=1e-10)
    for sign in (1, -1):
        matrix, order = sign * ortho_group.rvs(3, random_state=0), rng.permutation(37)
        moved = positions[:, order] @ matrix + 100
        found = predict(model, variables, moved, scalars[:, order], cell=cell @ matrix).vectors
        np.testing.assert_allclose(found, expected[:, order], atol=1e-10)


@pytest.mark.parametrize(
    ("switch", "layer"),
    [
        ("messages", "messages/edge_0"),
        ("attention", "encoder_0/blocks/attention/position/kernel"),
        ("pooling", "pool_0/side/kernel"),
        ("unpooling", "unpool_0/position/kernel"),
    ],
)
def test_each_switch_turns_offsets_into_lengths(switch, layer):
    params = random_variables(Erwin(**TINY, invariant=[switch]), np.zeros((1, 4, 3)))["params"]
    assert functools.reduce(dict.get, layer.split("/"), params).shape[-2] == 1


@pytest.mark.slow
def test_tree_and_graph_are_built_under_jit_and_forces_are_right(x64):
    model = Erwin(**TINY)
    rng = np.random.default_rng(0)
    positions, direction = rng.normal(size=(2, 1, 13, 2))
    variables = random_variables(model, positions)
    value, slope = jax.jit(
        lambda p: jax.jvp(lambda p: model.apply(variables, p).vectors, (p,), (direction,))
    )(positions)
    here, ahead, behind = (
        predict(model, variables, positions + step * direction).vectors for step in (0, 1e-6, -1e-6)
    )
    np.testing.assert_allclose(value, here, atol=1e-12)
    np.testing.assert_allclose(slope, (ahead - behind) / 2e-6, atol=1e-6)
    order = rng.permutation(13)
    shuffled = predict(model, variables, positions[:, order] + 5).vectors
    np.testing.assert_allclose(shuffled, here[:, order], atol=1e-12)


@pytest.mark.parametrize("n", [1, 3, 100])
def test_any_number_of_points_and_a_tree_of_plain_balls(n):
    model, positions = Erwin(**TINY), np.zeros((2, n, 3), np.float32)
    tree = ball_tree.build(positions, 8)
    out, _ = jax.eval_shape(lambda: model.init_with_output(jax.random.key(0), positions, tree=tree))
    assert out.vectors.shape == (2, n, 1, 3)


@pytest.mark.parametrize(
    ("settings", "inputs", "message"),
    [
        ({"strides": (2, 2)}, {}, "2 levels need 1 strides"),
        ({"invariant": ("pool",)}, {}, "invariant takes"),
        ({"encoder_heads": (3, 2)}, {}, "3 heads"),
        ({}, {"positions": np.zeros((9, 3))}, r"\(batch, n, d\)"),
        ({}, {"scalars": np.zeros((1, 9))}, r"scalars must have shape \(1, 9, channels\)"),
        ({}, {"vectors": np.zeros((1, 9, 3))}, "vectors must have shape"),
        ({}, {"tree": ball_tree.build(np.zeros((1, 9, 3)), 4, strides=[2])}, "model.prepare"),
        ({}, {"tree": ball_tree.build(np.zeros((1, 5, 3)), 8)}, "9 points"),
    ],
)
def test_bad_input_is_named(settings, inputs, message):
    with pytest.raises(ValueError, match=message):
        random_variables(Erwin(**TINY | settings), **{"positions": np.zeros((1, 9, 3)), **inputs})
