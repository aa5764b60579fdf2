"""The GATr family against its formulas, written in NumPy on arrays `(tokens, channels, blades)`."""

import dataclasses
import functools

import jax
import numpy as np
import pytest
from scipy.special import erf, expit, softmax
from support import random_variables

from geojax import Algebra, nn
from geojax.testing import assert_equivariant

PGA = Algebra(3, 0, 1)
close = functools.partial(np.testing.assert_allclose, rtol=1e-9, atol=1e-9)
pytestmark = pytest.mark.usefixtures("x64")


@dataclasses.dataclass
class Formulas:
    algebra: Algebra
    reflections: bool = True

    def __post_init__(self):
        self.grade = np.array(self.algebra.blade_grades)
        self.metric = np.array(self.algebra.blade_norms)
        maps = [np.diag(self.grade == k) * 1.0 for k in range(self.algebra.dimension + 1)]
        if self.algebra.r or not self.reflections:
            maps += [self.algebra.cayley[1 if self.algebra.r else -1].T @ m for m in maps]
        self.maps = np.array([m / np.linalg.norm(m) for m in maps if m.any()])

    def linear(self, params, x, s):
        y = np.einsum("aoc,aij,ncj->noi", params["kernel"], self.maps, x)
        channels = y.shape[1]
        plain = s @ params["from_scalars"].T + params.get("bias", 0)
        y[..., 0] += plain[:, :channels]
        if "to_scalars" in params:
            plain[:, channels:] += x[..., 0] @ params["to_scalars"].T
        return y, plain[:, channels:]

    def size(self, x):
        by_grade = (x**2 * self.metric) @ np.equal.outer(self.grade, np.unique(self.grade))
        return np.abs(by_grade).sum((1, 2), keepdims=True) / x.shape[1]

    def norm(self, x, s):
        s = (s - s.mean(1, keepdims=True)) / np.sqrt(s.var(1, keepdims=True) + 1e-5)
        return x / np.sqrt(np.maximum(self.size(x), 1 if self.algebra.q else 0.01)), s

    def gelu(self, x, s):
        z = x[..., :1]
        gate = z / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (z + 0.044715 * z**3)))
        return gate * x, s / 2 * (1 + erf(s / np.sqrt(2)))

    def product(self, a, b, kind="geometric"):
        return np.einsum("ijk,nci,ncj->nck", self.algebra.table(kind).to_dense(), a, b)

    def head(self, q, k, v, weights, bias):
        metric, terms = self.metric.copy(), np.count_nonzero(self.metric)
        logits = q[1] @ k[1].T
        if self.algebra == PGA:
            metric[14], terms = 0, 12
            a, b = (
                x[..., 11:15] * x[..., 14:15] / (x[..., 14:15] ** 2 + 1e-3) for x in (q[0], k[0])
            )
            gaps = a[:, None, :, :3] * b[..., 3:] - a[:, None, :, 3:] * b[..., :3]
            logits -= (gaps**2).sum(-1) @ weights
        logits += np.einsum("ncb,mcb->nm", q[0] * metric, k[0])
        shares = softmax(logits / np.sqrt(terms * q[0].shape[1] + q[1].shape[1]) + bias, 1)
        return np.tensordot(shares, v[0], 1), shares @ v[1], shares

    def attention(self, params, x, s, heads, multi_query, mask, positions):
        q, k, v = (self.linear(params[name], x, s) for name in ("query", "key", "value"))
        distances = np.linalg.norm(positions[:, None] - positions, axis=-1)
        weights, outs = np.exp(params.get("log_weights", np.zeros((1, heads)))), []
        for h in range(heads):
            own = [[y[:, h::heads] for y in pair] for pair in (q, k, v)]
            bias = np.where(mask, params["slope"][h] * distances, -np.inf)
            outs.append(
                self.head(own[0], *((k, v) if multi_query else own[1:]), weights[:, h], bias)
            )
        y, t, shares = (np.stack(part, 2) for part in zip(*outs, strict=True))
        y, t = self.linear(params["out"], y.reshape(len(y), -1, y.shape[-1]), t.reshape(len(t), -1))
        if self.algebra == PGA:
            offsets = np.einsum("nmh,md->nhd", shares, positions) - positions[:, None]
            normals = np.einsum("nhd,hc->ncd", offsets, params["offset_kernel"])
            y[..., 2:5] += normals
            y[..., 1] -= np.einsum("ncd,nd->nc", normals, positions)
        return y, t

    def mlp(self, params, x, s):
        left, right = (self.linear(params[name], x, s)[0] for name in ("left", "right"))
        hidden = self.product(left, right)
        if self.algebra == PGA:
            joins = self.product(left, right, "join") * x[..., 14:15].mean(1, keepdims=True)
            hidden[:, hidden.shape[1] // 2 :] = joins[:, hidden.shape[1] // 2 :]
        return self.linear(params["out"], *self.gelu(*self.linear(params["mix"], hidden, s)))


def inputs(algebra):
    rng = np.random.default_rng(1)
    return rng.normal(size=(5, 2, algebra.size)), rng.normal(size=(5, 3))


def on_arrays(function, algebra, x, s):
    def run(x, s):
        out = function(nn.Tokens.from_arrays(x, s, algebra=algebra))
        return out.multivectors(), out.scalars()

    return jax.jit(run)(x, s)


@pytest.mark.parametrize(
    ("algebra", "reflections", "group", "count"),
    [
        (PGA, True, "E(3)", 9),
        (Algebra(2, 0, 1), True, "E(2)", 7),
        (Algebra(1, 3), True, "O(1,3)", 5),
        (Algebra(1, 3), False, "SO(1,3)", 10),
        (Algebra(3), False, "SO(3)", 8),
    ],
)
def test_linear_maps_are_independent_and_equivariant(algebra, reflections, group, count):
    x = nn.Tokens(np.zeros((algebra.size, 1)), np.zeros(0), algebra)
    canonical = np.argsort(x.order)
    maps = nn.linear_maps(algebra, x.grades, reflections).to_dense()[:, canonical][..., canonical]
    assert np.linalg.matrix_rank(maps.reshape(len(maps), -1)) == len(maps) == count
    options = {"inputs": algebra, "outputs": algebra, "group": group, "tolerance": 1e-12}
    assert_equivariant(lambda x: maps @ x, (inputs(algebra)[0][0, 0],), **options)


@pytest.mark.parametrize(("algebra", "gatr"), [(PGA, True), (Algebra(1, 2), False)], ids=str)
def test_block(algebra, gatr):
    """Its attention, GeoMLP, linear maps, norm and gate: as in GATr, and as in L-GATr."""
    (x, s), formulas = inputs(algebra), Formulas(algebra, reflections=gatr)
    mask, positions = np.arange(5) != 2, np.random.default_rng(2).normal(size=(5, 3))
    block = nn.GATrBlock(2, multi_query=gatr, reflections=gatr)
    tokens = nn.Tokens(np.zeros((algebra.size, 2, 5)), s.T, algebra)
    variables = jax.tree.map(np.float64, random_variables(block, tokens, None, mask, positions))
    actual = on_arrays(lambda x: block.apply(variables, x, None, mask, positions), algebra, x, s)

    params = variables["params"]
    y, t = formulas.attention(params["attention"], *formulas.norm(x, s), 2, gatr, mask, positions)
    z, u = formulas.mlp(params["mlp"], *formulas.norm(x + y, s + t))
    jax.tree.map(lambda a, b: close(np.asarray(a)[mask], b[mask]), actual, (x + y + z, s + t + u))


def test_functions_of_tokens():
    (x, s), formulas = inputs(PGA), Formulas(PGA)
    y, weights = x[::-1], np.array([[0.5], [2.0]])

    @jax.jit
    def run(x, y):
        tokens, others = nn.Tokens.from_arrays(x, s), nn.Tokens.from_arrays(y[:3], s[:3])
        mixed = nn.geometric_attention(tokens.reshape(1, 5), others, others, weights)
        return [
            nn.equi_product(x, y),
            nn.equi_product(x, y[0, :1], "outer"),
            nn.equi_join(x, y, s[:, 0]),
            nn.equi_gate(x, "sigmoid"),
            nn.equi_norm(x / 100),
            mixed.multivectors()[0],
            nn.scale_grades(tokens, nn.grade_squares(tokens)).multivectors(),
        ]

    expected = [
        formulas.product(x, y),
        formulas.product(x, np.broadcast_to(y[0, 0], x.shape), "outer"),
        formulas.product(x, y, "join") * s[:, :1, None],
        x * expit(x[..., :1]),
        x / 10,
        formulas.head((x, s), (y[:3], s[:3]), (y[:3], s[:3]), weights[:, 0], 0)[0],
        x * ((x**2 * formulas.metric) @ np.equal.outer(formulas.grade, formulas.grade)),
    ]
    jax.tree.map(close, run(x, y), expected)


def test_linear_on_some_grades():
    (x, s), formulas = inputs(PGA), Formulas(PGA)
    x *= formulas.grade <= 2
    formulas.maps = formulas.maps[[0, 1, 2, 5, 6]]
    layer = nn.EquiLinear(3, 2, grades=(0, 1, 2))
    variables = random_variables(layer, nn.Tokens(np.zeros((1, 2, 5)), s.T, PGA, (0,)))
    actual = on_arrays(lambda x: layer.apply(variables, x.grade(0, 1, 2)), PGA, x, s)
    jax.tree.map(close, actual, formulas.linear(variables["params"], x, s))


def test_clifford_mlp():
    algebra = Algebra(1, 1)
    (x, s), formulas, model = inputs(algebra), Formulas(algebra), nn.CliffordMLP(algebra, 3, 4, 1)
    variables = random_variables(model, x, s)
    both, t = formulas.linear(variables["params"]["hidden_0"], x, s)
    a, b = np.split(both, 2, 1)
    y = a + formulas.product(a, b) / np.sqrt(1 + formulas.size(b))
    expected = formulas.linear(variables["params"]["readout"], y * expit(y[..., :1]), t * expit(t))
    jax.tree.map(close, jax.jit(model.apply)(variables, x, s), expected)
