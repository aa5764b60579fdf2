"""Clifford group equivariant layers for any signature (Ruhe et al. 2023, arXiv:2305.11141).

Each takes `Tokens`, a `Multivector` of shape `(..., channels)` or an array `(..., channels, size)`
and returns the same form. Only the grades that the input stores get parameters. All commute with
the orthogonal group O(p, q, r), applied to every channel, and have finite gradients at zero.
"""

import functools
import math
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.typing import Initializer
from jax import Array, lax

from geojax.algebra import Algebra, Table, contract
from geojax.algebra.blades import split_blades
from geojax.algebra.numerics import safe_sqrt
from geojax.nn.chunks import method_in_chunks
from geojax.nn.initializers import lecun_normal, normal, per_matrix
from geojax.nn.layer import Form, Layer, as_tokens, in_form_of, widened
from geojax.nn.linear import equi_linear
from geojax.nn.matmul import matmul, stored
from geojax.nn.norms import normalised, null_floor, rescaled
from geojax.nn.products import equi_product, reached_grades
from geojax.nn.tokens import Grades, Tokens, blade_order, select_rows


class _CliffordLayer(Layer):
    """Converts between the caller's form and flat tokens, around `transform`."""

    algebra: Algebra

    def __call__(self, x: Form) -> Form:
        tokens = as_tokens(x, self.algebra)
        return in_form_of(x, self.transform(tokens.reshape(-1)).reshape(*tokens.shape))

    def weights(self, name: str, init: Initializer, *shape: int) -> Array:
        return self.param(name, init, shape, self.param_dtype)

    def promoted(self, x: Tokens, weights: Array) -> Tokens:
        return x.astype(self.feature_dtype(x.blades, weights))


class CliffordLinear(_CliffordLayer):
    r"""Mix channels with one weight per grade: $y_{ok} = \sum_c w_{kco} x_{ck}$.

    It is `EquiLinear` on the input's own grades, without the maps that a null vector adds.

    Attributes:
        algebra: The algebra of the features.
        features: The number of output channels.
        use_bias: Add a bias to the scalar part, the only one that an orthogonal map leaves alone.
        scalars: Scalars per output token. By default as many as the input has.

    Examples:
        >>> layer = CliffordLinear(Algebra(3), features=5)
        >>> jax.eval_shape(layer.init_with_output, jax.random.key(0), jnp.ones((2, 8)))[0].shape
        (5, 8)
    """

    features: int
    use_bias: bool = True
    scalars: int | None = None

    @nn.compact
    def transform(self, x: Tokens) -> Tokens:
        given = len(x.features)
        scalars = given if self.scalars is None else self.scalars
        outputs, init = self.features + scalars, per_matrix(self.kernel_init or lecun_normal)
        shape = len(x.grades), x.channels, self.features
        kernel = self.weights("kernel", self.kernel_init or lecun_normal, *shape)
        bias_init = self.bias_init or nn.initializers.zeros
        return equi_linear(
            self.promoted(x, kernel),
            kernel.mT,
            self.weights("from_scalars", init, outputs, given) if given else None,
            self.weights("to_scalars", init, scalars, x.channels) if scalars else None,
            self.weights("bias", bias_init, outputs) if self.use_bias else None,
            precision=self.precision,
        )


class CliffordGate(_CliffordLayer):
    r"""Gate each grade by an invariant: $y_k = f(a q_k + b)\, x_k$. A scalar becomes $f(s)\, s$.

    $q_0$ is the scalar part itself and any other $q_k$ is the squared norm of $x_k$. There is an
    $a$ and a $b$ for each channel and grade.

    Attributes:
        algebra: The algebra of the features.
        activation: $f$.
    """

    activation: Callable[[Array], Array] = jax.nn.sigmoid

    @nn.compact
    def transform(self, x: Tokens) -> Tokens:
        scale = self.weights("scale", nn.initializers.ones, len(x.grades), x.channels)
        bias = self.weights("bias", self.bias_init or nn.initializers.zeros, *scale.shape)
        x = self.promoted(x, scale)
        scales, biases = (split_blades(weights[..., None], 0) for weights in (scale, bias))

        def gate(i: int, square: Array, first: Array) -> Array:
            return self.activation(scales[i] * (square if x.grades[i] else first) + biases[i])

        x = rescaled(x, gate)
        return x.replace(features=x.features * self.activation(x.features))


class CliffordLayerNorm(_CliffordLayer):
    r"""`equi_norm` with a learned scale for each channel.

    $y_c = a_c x_c / \sqrt{\mathrm{mean}_c \sum_k |q(x_{ck})| + \epsilon}$, where $q$ is the squared
    norm. In a signature with null elements the sum has `equi_norm`'s floor, so that a lightlike
    vector is left as it is.

    Attributes:
        algebra: The algebra of the features.
        epsilon: Keeps zero finite.
    """

    epsilon: float = 1e-6

    @nn.compact
    def transform(self, x: Tokens) -> Tokens:
        scale = self.weights("scale", nn.initializers.ones, x.channels)
        definite = self.algebra.dimension in (self.algebra.p, self.algebra.q)
        floor = 0.0 if definite else null_floor(self.algebra)
        return normalised(self.promoted(x, scale), floor, self.epsilon, scale)


class CliffordGradeNorm(_CliffordLayer):
    r"""$y_k = x_k / (\sigma(a) (|x_k| - 1) + 1)$: from no norm to a full one, for each grade.

    In an indefinite signature a norm below 0.1 counts as $10 |x_k|^2$: the root would magnify the
    rounding noise of a lightlike vector, and its gradient without bound. Scalars pass unchanged.

    Attributes:
        algebra: The algebra of the features.
        epsilon: Added to the divisor.
    """

    epsilon: float = 1e-6

    @nn.compact
    def transform(self, x: Tokens) -> Tokens:
        logit = self.weights("logit", nn.initializers.zeros, len(x.grades), x.channels)
        shares = split_blades(
            jax.nn.sigmoid(widened(logit.astype(jnp.result_type(logit, x.dtype))))[..., None], 0
        )

        def factor(i: int, square: Array, _: Array) -> Array:
            if self.algebra.p and self.algebra.q:
                norm = jnp.abs(square) * lax.rsqrt(jnp.maximum(jnp.abs(square), 0.01))
            else:
                norm = safe_sqrt(jnp.abs(square))
            return 1 / (shares[i] * (norm - 1) + 1 + self.epsilon)

        return rescaled(self.promoted(x, logit), factor)


class _ProductLayer(_CliffordLayer, kw_only=True):
    """`(product(x, norm(linear(x))) + linear(x)) / sqrt(2)`, around `product`."""

    normalize: bool = True
    first_order: bool = True

    def transform(self, x: Tokens) -> Tokens:
        # A transposition from or to the caller's form must stay out of the product's loops.
        y = method_in_chunks(self, "_transform", x.map(stored), entries=self.entries(x))
        return y.map(stored)

    @nn.compact
    def _transform(self, x: Tokens) -> Tokens:
        linear: Callable[..., CliffordLinear] = functools.partial(
            CliffordLinear, self.algebra, **self.options
        )
        right = linear(x.channels, use_bias=False, scalars=0, name="right")(x)
        if self.normalize:
            right = CliffordGradeNorm(self.algebra, name="norm", **self.options)(right)
        x = x.astype(right.dtype)
        grades = reached_grades(x, right)
        rows = x.order, right.order, blade_order(self.algebra, grades)
        y = self.product(x, right, len(self.algebra.weighted_table("geometric", *rows)[1]))
        if not self.first_order:
            return y
        return (y + linear(y.channels, name="linear")(x)).map(lambda y: y / math.sqrt(2))


class WeightedGeometricProduct(_ProductLayer):
    r"""The geometric product of each channel with a mix $z$ of the channels, weighted by grades.

    $y_{ck} = \sum_{ij} w_{ijkc} \langle x_{ci} z_{cj} \rangle_k$. Scalars feed $z$ and pass on.

    Attributes:
        algebra: The algebra of the features.
        normalize: Pass $z$ through `CliffordGradeNorm`.
        first_order: Add a `CliffordLinear` of $x$, and divide the sum by $\sqrt 2$.
    """

    def entries(self, x: Tokens) -> int:
        return x.channels * len(x.order)

    def product(self, x: Tokens, z: Tokens, paths: int) -> Tokens:
        init = self.kernel_init or normal((self.algebra.dimension + 1) ** -0.5)
        return equi_product(x, z, weights=self.weights("kernel", init, paths, x.channels))


@functools.cache
def _paths_apart(
    algebra: Algebra, left: Grades, right: Grades, grades: Grades, grade: int
) -> tuple[Table, list[int]]:
    """The table of one grade of a product, with a row for each blade and path; and those paths."""
    table, paths = algebra.weighted_table(
        "geometric",
        blade_order(algebra, left),
        blade_order(algebra, right),
        algebra.blade_indices(*grades),
    )
    ending_here = [i for i, path in enumerate(paths) if path[2] == grade]
    results = np.flatnonzero(np.take(algebra.blade_grades, algebra.blade_indices(*grades)) == grade)
    part = table.restrict(None, None, ending_here, results.tolist())
    a, b, path, result = part.indices.T
    indices = np.stack([a, b, result * len(ending_here) + path], axis=-1)
    shape = (*part.shape[:2], len(results) * len(ending_here))
    return Table(shape, indices, part.values), ending_here


class FullyConnectedGeometricProduct(_ProductLayer):
    r"""Like `WeightedGeometricProduct`, with every channel's product feeding every output channel.

    $y_{ok} = \sum_c \sum_{ij} w_{ijkco} \langle x_{ci} z_{cj} \rangle_k$.

    Attributes:
        algebra: The algebra of the features.
        features: The number of output channels.
        normalize: Pass $z$ through `CliffordGradeNorm`.
        first_order: Add a `CliffordLinear` of $x$, and divide the sum by $\sqrt 2$.
    """

    features: int

    def entries(self, x: Tokens) -> int:
        return 4 * x.channels * len(x.order)

    def product(self, x: Tokens, z: Tokens, paths: int) -> Tokens:
        deviation = (x.channels * (self.algebra.dimension + 1)) ** -0.5
        init = self.kernel_init or normal(deviation)
        kernel = self.weights("kernel", init, paths, x.channels, self.features).astype(x.dtype)
        grades, parts = reached_grades(x, z), []
        for grade in grades:
            # Keep this grade's paths apart, then let one matmul sum over paths and channels.
            table, ending_here = _paths_apart(self.algebra, x.grades, z.grades, grades, grade)
            products = contract(table, x.blades, z.blades, axis=0)
            products = products.reshape(-1, len(ending_here) * x.channels, *x.shape)
            matrix = kernel[np.array(ending_here)].reshape(-1, self.features).T
            matrices = jnp.broadcast_to(matrix, (len(products), *matrix.shape))
            parts.append(matmul(matrices, products, self.precision))
        held, wanted = self.algebra.blade_indices(*grades), blade_order(self.algebra, grades)
        return x.replace(blades=select_rows(jnp.concatenate(parts), held, wanted), grades=grades)
