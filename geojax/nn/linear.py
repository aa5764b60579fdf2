"""The one equivariant linear map, and GATr's layer of it (Brehmer et al., arXiv:2305.18415)."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from flax.typing import PrecisionLike
from jax import Array, lax
from jaxtyping import Float
from numpy.typing import NDArray

from geojax.algebra import Algebra, Table, contract
from geojax.nn.initializers import per_matrix, uniform
from geojax.nn.layer import EquiLayer, Form, in_form_of
from geojax.nn.matmul import matmul
from geojax.nn.tokens import PGA, Grades, Tokens, blade_order, is_paired

# The gain of the multivector weights, that of the scalar weights, and the mean of the scalar part.
INITS = {
    "default": (1.0, 1.0, 0.0),
    "wide": (2.0, 2.0, 0.0),
    "small": (0.1, 0.1, 0.0),
    "unit_scalar": (0.1, 1.0, 1.0),
    "almost_unit_scalar": (0.5, 1.0, 1.0),
}


def _projections(algebra: Algebra, grades: Grades) -> NDArray:
    row_grades = np.take(algebra.blade_grades, blade_order(algebra, grades))
    return np.array([np.diag(row_grades == grade) for grade in grades], float)


@functools.cache
def linear_maps(algebra: Algebra, grades: Grades, reflections: bool = True) -> Table:
    """The equivariant maps of one multivector, as a table `(map, row out, row in)`.

    They are the projections on each grade, then e0 times those if there is one null vector, or the
    pseudoscalar times those if reflections are given up. Each has unit Frobenius norm.
    """
    if algebra.r and not reflections:
        raise ValueError(f"reflections=False needs an algebra without null vectors; got {algebra}.")
    order, maps = blade_order(algebra, grades), _projections(algebra, grades)
    if algebra.r == 1 or not reflections:
        factor = algebra.blade_index("e0") if algebra.r else algebra.size - 1
        products = algebra.table("geometric", [factor], order, order).to_dense()[0].T @ maps
        maps = np.concatenate([maps, products[products.any((1, 2))]])
    return Table.from_dense(maps / np.linalg.norm(maps, axis=(1, 2), keepdims=True))


@functools.cache
def _plan(algebra: Algebra, grades: Grades, maps: Table | None) -> tuple[Table, NDArray]:
    """How to do the maps as one batched matrix product.

    Returns the table from the kernel to the matrices' blocks, and the input rows of each matrix.
    """
    dense = _projections(algebra, grades) if maps is None else maps.to_dense()
    reads = np.asarray(dense.any(0))
    rows = np.arange(len(reads))
    if is_paired(algebra, grades) and reads.sum() > len(reads):
        targets = sources = rows.reshape(-1, 2)
    else:
        # A row reads itself first. Rows that read fewer than others get blocks of zeros.
        ranks = np.argsort(-(reads + np.eye(len(reads))), kind="stable")
        targets, sources = rows[:, None], ranks[:, : reads.sum(1).max()]
    blocks = dense[:, targets[:, :, None], sources[:, None, :]]
    return Table.from_dense(blocks.reshape(len(dense), -1)), sources


def equi_linear(
    x: Tokens,
    kernel: Float[Array, "maps out channels"],
    from_scalars: Float[Array, "out+out_scalars scalars"] | None = None,
    to_scalars: Float[Array, "out_scalars channels"] | None = None,
    bias: Float[Array, " out+out_scalars"] | None = None,
    *,
    maps: Table | None = None,
    precision: PrecisionLike = "highest",
) -> Tokens:
    r"""The linear map behind every layer, with weights of your own, in the dtype of `x`.

    $y_o = \sum_{a,c} w_{aoc} B_a x_c$, where each map $B_a$ commutes with the group.

    Args:
        x: Tokens of any shape.
        kernel: The weights $w$.
        from_scalars: From the scalars to the outputs' scalar parts, then to the output scalars.
        to_scalars: From the scalar parts of the multivectors to the output scalars.
        bias: For the outputs' scalar parts, then for the output scalars.
        maps: From `linear_maps`. By default the plain projection on each grade that `x` stores.
        precision: Of the matrix products.

    Returns:
        Tokens with the grades of `x`, and grade 0 too if `from_scalars` or `bias` is given.
    """
    shape, x = x.shape, x.reshape(-1)
    count, rows = len(x.grades) if maps is None else maps.shape[0], len(x.blades)
    if kernel.ndim != 3 or kernel.shape[::2] != (count, x.channels):
        raise ValueError(f"Expected a kernel ({count}, out, {x.channels}); got {kernel.shape}.")
    if maps is not None and maps.shape[1:] != (rows, rows):
        raise ValueError(f"Expected maps of the {rows} blades of grades {x.grades}; got {maps}.")
    table, sources = _plan(x.algebra, x.grades, maps)
    (groups, reads), (_, outputs, channels) = sources.shape, kernel.shape
    blocks = contract(table, kernel.astype(x.dtype), axis=0)
    blocks = blocks.reshape(groups, -1, reads, outputs, channels).swapaxes(2, 3)
    inputs = x.blades
    if sources.size > rows:
        inputs = contract(np.eye(rows)[:, sources.ravel()], inputs, axis=0)
    blades = matmul(
        lax.collapse(lax.collapse(blocks, 3), 1, 3),
        inputs.reshape(groups, reads * channels, *x.shape),
        precision,
    )
    y = x.replace(blades=blades.reshape(len(x.blades), outputs, *x.shape), features=x.features[:0])
    invariants = _map_invariants(x, outputs, from_scalars, to_scalars, bias, precision)
    if invariants is not None:
        scalar_part, features = jnp.split(invariants, [outputs])
        y = y.grade(0, *y.grades)
        y = y.replace(blades=y.blades.at[0].add(scalar_part), features=features)
    return y.reshape(*shape)


def _map_invariants(
    x: Tokens,
    outputs: int,
    from_scalars: Array | None,
    to_scalars: Array | None,
    bias: Array | None,
    precision: PrecisionLike,
) -> Array | None:
    """All that involves the scalars, the bias included, as one matrix product."""
    terms = []
    if to_scalars is not None:
        terms.append((jnp.pad(to_scalars, ((outputs, 0), (0, 0))), x.blade("1")))
    if from_scalars is not None:
        terms.append((from_scalars, x.features))
    if bias is not None:
        terms.append((bias[:, None], jnp.ones((1, *x.shape), x.dtype)))
    if not terms:
        return None
    matrices, rows = zip(*terms, strict=True)
    matrix = jnp.concatenate(matrices, 1).astype(x.dtype)
    return matmul(matrix, jnp.concatenate(rows, dtype=x.dtype), precision)


class LinearWeights(NamedTuple):
    """The arguments of `equi_linear`. Those that would be empty are `None`."""

    kernel: Array
    from_scalars: Array | None
    to_scalars: Array | None
    bias: Array | None


def _side_by_side(parts: Sequence[LinearWeights], scalars: Sequence[int]) -> LinearWeights:
    """The weights of one map whose outputs are those of all the parts."""
    sizes = [part.kernel.shape[1] for part in parts]

    def regrouped(arrays: list[Array | None]) -> Array | None:
        given = next((x for x in arrays if x is not None), None)
        if given is None:
            return None
        halves = [
            jnp.split(jnp.zeros(size + extra, given.dtype) if x is None else x, [size])
            for x, size, extra in zip(arrays, sizes, scalars, strict=True)
        ]
        return jnp.concatenate([half[i] for i in range(2) for half in halves])

    to_scalars = [part.to_scalars for part in parts if part.to_scalars is not None]
    return LinearWeights(
        jnp.concatenate([part.kernel for part in parts], 1),
        regrouped([part.from_scalars for part in parts]),
        jnp.concatenate(to_scalars) if to_scalars else None,
        regrouped([part.bias for part in parts]),
    )


def apply_together(layers: Sequence["EquiLinear"], x: Tokens) -> Tokens:
    """`Tokens.concatenate([layer(x) for layer in layers])`, at the cost of one wide layer."""
    first, x = layers[0], layers[0].tokens(x)
    parts = [layer.weights(x) for layer in layers]
    weights = _side_by_side(parts, [layer.scalars for layer in layers]) if parts[1:] else parts[0]
    return equi_linear(
        x.astype(first.feature_dtype(x.blades, *weights)),
        *weights,
        maps=linear_maps(x.algebra, x.grades, first.reflections),
        precision=first.precision,
    )


@functools.cache
def _map_variances(algebra: Algebra, grades: Grades, reflections: bool) -> NDArray:
    """What keeps the variance: each map's number of rows, shared where two maps feed a grade."""
    if algebra == PGA and len(grades) == 5:
        return np.array([1, 4, 6, 2, 0.5, 0.5, 1.5, 1.5, 0.5])  # GATr's published choice
    feeds = linear_maps(algebra, grades, reflections).to_dense().any(2)
    return (feeds / feeds.sum(0)).sum(1)


class EquiLinear(EquiLayer):
    r"""The most general linear map of tokens that commutes with O(p, q), or in Cl(3,0,1) with E(3).

    $y_o = \sum_{a,c} w_{aoc} B_a x_c$ over the maps of `linear_maps`: nine in Cl(3,0,1). The scalar
    parts of the multivectors and the plain scalars also map to each other, and they alone get a
    bias. It takes `Tokens`, a `Multivector` `(..., channels)` or an array `(..., channels, size)`,
    and returns the same form.

    Attributes:
        channels: Multivectors per output token.
        scalars: Scalars per output token.
        init_scheme: `"default"`, which leaves a third of the variance; `"wide"` and `"small"`, with
            weights 2 and 0.1 times those; or `"unit_scalar"` and `"almost_unit_scalar"`, whose
            outputs start near 1. A tuple gives a scheme to each equal section of the channels.
            `kernel_init` and `bias_init` take its place.
        use_bias: Whether the scalar parts and the scalars get one.

    Examples:
        >>> import jax
        >>> tokens = Tokens.embed(jnp.ones((5, 3)))
        >>> out, _ = jax.eval_shape(EquiLinear(4, 2).init_with_output, jax.random.key(0), tokens)
        >>> out.blades.shape, out.features.shape
        ((16, 4, 5), (2, 5))
    """

    channels: int
    scalars: int = 0
    init_scheme: str | tuple[str, ...] = "default"
    use_bias: bool = True

    def __call__(self, tokens: Form) -> Form:
        return in_form_of(tokens, apply_together([self], self.tokens(tokens)))

    @nn.compact
    def weights(self, tokens: Tokens) -> LinearWeights:
        """The parameters for inputs like these, as arguments of `equi_linear`."""
        channels, scalars = tokens.channels, len(tokens.features)
        schemes = (self.init_scheme,) if isinstance(self.init_scheme, str) else self.init_scheme
        if not set(schemes) <= set(INITS) or self.channels % len(schemes):
            raise ValueError(
                f"init_scheme must name one of {', '.join(INITS)} per equal section of the "
                f"{self.channels} channels; got {self.init_scheme!r}."
            )
        if min(channels, self.channels) < 1:
            raise ValueError(f"Expected multivectors in and out; got {channels}, {self.channels}.")
        gain, _, mean = np.repeat([INITS[s] for s in schemes], self.channels // len(schemes), 0).T
        scalar_gain = np.full(self.scalars, INITS[schemes[0]][1])
        outputs = self.channels + self.scalars
        variances = _map_variances(tokens.algebra, tokens.grades, self.reflections)

        def matrix(name: str, shape: tuple[int, ...], bound: NDArray) -> Array:
            init = per_matrix(self.kernel_init) if self.kernel_init else uniform(bound)
            return self.param(name, init, shape, self.param_dtype)

        kernel_bound = np.sqrt(variances / channels)[:, None, None] * gain[:, None]
        from_bound = np.r_[gain, scalar_gain][:, None] / np.sqrt(2 * max(scalars, 1))
        to_bound = scalar_gain[:, None] / np.sqrt((2 if scalars else 1) * channels)
        bias_bound = np.r_[gain * 0 + bool(scalars), scalar_gain] / np.sqrt(channels + scalars)
        bias_init = self.bias_init or uniform(bias_bound, np.r_[mean, scalar_gain * 0])
        return LinearWeights(
            matrix("kernel", (len(variances), self.channels, channels), kernel_bound),
            matrix("from_scalars", (outputs, scalars), from_bound) if scalars else None,
            matrix("to_scalars", (self.scalars, channels), to_bound) if self.scalars else None,
            self.param("bias", bias_init, (outputs,), self.param_dtype) if self.use_bias else None,
        )
