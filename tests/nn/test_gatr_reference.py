"""GATr's layers against outputs of the original program."""

import jax
import numpy as np
import pytest

from geojax.nn import (
    EquiLinear,
    GATrBlock,
    Tokens,
    equi_gate,
    equi_join,
    equi_norm,
    equi_product,
    geometric_attention,
)

pytestmark = [pytest.mark.reference, pytest.mark.usefixtures("x64")]


@pytest.fixture(scope="module")
def ref(reference_dir):
    return dict(np.load(reference_dir / "reference" / "pga_primitives.npz"))


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-10)


def test_token_wise_layers(ref):
    @jax.jit
    def layers(x, y, reference, kernel):
        small = Tokens.from_arrays(0.01 * x)
        x, y = Tokens.from_arrays(x), Tokens.from_arrays(y)
        results = {
            "geometric_product": equi_product(x, y),
            "join": equi_join(x, y, reference[:, 0, 14]),
            "layer_norm": equi_norm(x),
            "layer_norm_small": equi_norm(small),
            "linear": EquiLinear(5).apply({"params": {"kernel": kernel, "bias": np.zeros(5)}}, x),
            **{f"gated_{name}": equi_gate(x, name) for name in ("gelu", "relu", "sigmoid")},
        }
        return {name: tokens.multivectors() for name, tokens in results.items()}

    kernel = ref["linear_coeffs"].transpose(2, 0, 1)
    for name, result in layers(ref["x"], ref["y"], ref["reference"], kernel).items():
        assert_close(result, ref[name])


def test_embedding_and_extraction(ref):
    embedded = jax.jit(Tokens.embed)(ref["vec"], None, ref["normal"][:, None]).multivectors()
    assert_close(embedded[:, 0], ref["embed_point"])
    assert_close(embedded[:, 1], ref["embed_plane"])
    x = Tokens.from_arrays(ref["x"])
    assert_close(x.directions(), ref["extract_plane"])
    assert_close(x.points(), ref["extract_point"])


@pytest.mark.parametrize("biased", [False, True])
def test_attention(ref, biased):
    q, k, v = ((ref[f"attn_{x}_mv"], ref[f"attn_{x}_s"]) for x in "qkv")
    q, k = ([x.swapaxes(0, 1) for x in q], [x[:, 0] for x in k])
    if biased:
        # A bias is a dot product with one-hot keys. The 8 more scalars change the scale from 40.
        gain = np.sqrt(48 / 40)
        one_hot = np.broadcast_to(np.eye(8), (2, 8, 8))
        bias = np.sqrt(48) * ref["attn_bias"].swapaxes(0, 1)
        q[0] = q[0] * np.where(np.isin(np.arange(16), [11, 12, 13, 14]), 1, gain)
        q[1], k[1] = np.concatenate([gain * q[1], bias], -1), np.concatenate([k[1], one_hot], -1)
    weights = ref["attn_weights"][:, 0].T * (gain if biased else 1)
    tokens = (Tokens.from_arrays(*x) for x in (q, k, [x[:, 0] for x in v]))
    out = jax.jit(geometric_attention)(*tokens, weights)
    name = "attn_biased_out" if biased else "attn_out"
    assert_close(out.multivectors().swapaxes(0, 1), ref[f"{name}_mv"])
    assert_close(out.scalars().swapaxes(0, 1), ref[f"{name}_s"])


def linear_params(ref, *names):
    """Our parameters for the original's EquiLinears, side by side."""

    def part(leaf):
        keys = [f"block_param/{name}.{leaf}" for name in names]
        return [ref[key] for key in keys if key in ref]

    params = {
        "kernel": np.concatenate(part("weight")).transpose(2, 0, 1),
        "from_scalars": np.concatenate(part("s2mvs.weight") + part("s2s.weight")),
        "bias": np.concatenate(part("s2mvs.bias") + part("mvs2s.bias")),
    }
    return params | dict(zip(["to_scalars"], part("mvs2s.weight"), strict=False))


def test_block(ref):
    # The original joins heads as (head, channel), and we as (channel, head).
    out = linear_params(ref, "attention.out_linear")
    for leaf in ("kernel", "from_scalars", "to_scalars"):
        x = out[leaf]
        out[leaf] = x.reshape(*x.shape[:-1], 2, -1).swapaxes(-1, -2).reshape(x.shape)
    attention = {
        name: linear_params(ref, f"attention.qkv_module.{name[0]}_linear")
        for name in ("query", "key", "value")
    }
    attention["log_weights"] = ref["block_param/attention.attention.log_weights"][:, 0].T
    mlp = {
        "left": linear_params(ref, "mlp.layers.0.linear_left", "mlp.layers.0.linear_join_left"),
        "right": linear_params(ref, "mlp.layers.0.linear_right", "mlp.layers.0.linear_join_right"),
        "mix": linear_params(ref, "mlp.layers.0.linear_out"),
        "out": linear_params(ref, "mlp.layers.2"),
    }
    variables = {"params": {"attention": attention | {"out": out}, "mlp": mlp}}
    tokens = Tokens.from_arrays(ref["block_in_mv"], ref["block_in_s"])
    result = jax.jit(GATrBlock(2).apply)(variables, tokens, ref["block_reference"][..., 0, 14])
    assert_close(result.multivectors(), ref["block_out_mv"])
    assert_close(result.scalars(), ref["block_out_s"])
