"""Clifford group equivariant layers for any signature (Ruhe et al. 2023, arXiv:2305.11141).

Each takes an array `(..., channels, n)` or a `Multivector` of shape `(..., channels)` and returns
the same kind. A `Multivector` is faster, and only its grades get parameters. All commute with the
orthogonal group O(p, q, r), applied to every channel, and have finite gradients at zero.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.typing import Dtype, Initializer, PrecisionLike
from jax import Array

from geojax.algebra import Algebra, Multivector, Table, contract
from geojax.algebra.coordinates import check_algebra
from geojax.algebra.numerics import safe_sqrt

Features = Array | Multivector
Paths = tuple[tuple[int, int, int], ...]


class _CliffordLayer(nn.Module, kw_only=True):
    """Converts between the caller's form and `Multivector`, around `transform`."""

    dtype: Dtype | None = None
    param_dtype: Dtype = jnp.float32

    @nn.compact
    def __call__(self, x: Features) -> Features:
        wrapped = x if isinstance(x, Multivector) else self.algebra.multivector(x)
        check_algebra(wrapped, self.algebra)
        if not wrapped.ndim:
            raise ValueError("Expected a channel axis; got a single multivector.")
        result = self.transform(
            wrapped.astype(self.dtype or jnp.promote_types(wrapped.dtype, self.param_dtype))
        )
        return result if isinstance(x, Multivector) else result.to_array()

    def weights(
        self, name: str, init: Initializer, shape: tuple[int, ...], like: Multivector
    ) -> Array:
        return self.param(name, init, shape, self.param_dtype).astype(like.dtype)


def _per_grade(x: Multivector, function: Callable[[int, Multivector], Multivector]) -> Multivector:
    """Apply `function(position of the grade, that grade's part)` and put the parts together."""
    parts = [function(i, x.grade(grade)) for i, grade in enumerate(x.grades)]
    return Multivector(x.algebra, x.grades, sum((part.components for part in parts), ()))


class CliffordLinear(_CliffordLayer):
    """Mix channels with one weight per grade: `y[o]_k = sum_c w[k, c, o] x[c]_k`.

    Attributes:
        algebra: The algebra of the features.
        features: The number of output channels.
        use_bias: Add a bias to the scalar part, the only one that an orthogonal map leaves alone.

    Example:
        >>> layer = CliffordLinear(Algebra(3), features=5)
        >>> layer.init_with_output(jax.random.key(0), jnp.ones((2, 8)))[0].shape
        (5, 8)
    """

    algebra: Algebra
    features: int
    use_bias: bool = True
    precision: PrecisionLike = "highest"
    kernel_init: Initializer = nn.initializers.lecun_normal(batch_axis=(0,))

    def transform(self, x: Multivector) -> Multivector:
        kernel = self.weights(
            "kernel", self.kernel_init, (len(x.grades), x.shape[-1], self.features), x
        )
        y = _per_grade(
            x,
            lambda i, part: part.map(
                lambda blade: jnp.matmul(blade, kernel[i], precision=self.precision)
            ),
        )
        return (
            y + self.weights("bias", nn.initializers.zeros, (self.features,), x)
            if self.use_bias
            else y
        )


class CliffordGate(_CliffordLayer):
    """Gate each grade by an invariant: `y_k = activation(a q_k + b) x_k`.

    `q_0` is the scalar itself and any other `q_k` is the squared norm of `x_k`. There is an a and
    a b for each channel and grade.
    """

    algebra: Algebra
    activation: Callable[[Array], Array] = jax.nn.sigmoid

    def transform(self, x: Multivector) -> Multivector:
        shape = (len(x.grades), x.shape[-1])
        scale = self.weights("scale", nn.initializers.ones, shape, x)
        bias = self.weights("bias", nn.initializers.zeros, shape, x)

        def gate(i: int, part: Multivector) -> Multivector:
            invariant = part.components[0] if part.grades == (0,) else part.squared_norm()
            return part * self.activation(scale[i] * invariant + bias[i])

        return _per_grade(x, gate)


class CliffordLayerNorm(_CliffordLayer):
    """`y[c] = scale[c] x[c] / sqrt(mean_c sum_k |q(x[c]_k)| + epsilon)`; q is the squared norm."""

    algebra: Algebra
    epsilon: float = 1e-6

    def transform(self, x: Multivector) -> Multivector:
        # Absolute values keep the grades of an indefinite algebra from cancelling.
        squares = jnp.stack([jnp.abs(x.grade(k).squared_norm()) for k in x.grades]).sum(0)
        scale = self.weights("scale", nn.initializers.ones, x.shape[-1:], x)
        return x * (scale * jax.lax.rsqrt(squares.mean(-1, keepdims=True) + self.epsilon))


class CliffordGradeNorm(_CliffordLayer):
    """`y_k = x_k / (sigmoid(a) (|x_k| - 1) + 1)`: from no norm to a full one, per grade."""

    algebra: Algebra
    epsilon: float = 1e-6

    def transform(self, x: Multivector) -> Multivector:
        share = jax.nn.sigmoid(
            self.weights("logit", nn.initializers.zeros, (len(x.grades), x.shape[-1]), x)
        )

        def normalise(i: int, part: Multivector) -> Multivector:
            norm = safe_sqrt(jnp.abs(part.squared_norm()))
            return part * (1 / (share[i] * (norm - 1) + 1 + self.epsilon))

        return _per_grade(x, normalise)


class _ProductLayer(_CliffordLayer, kw_only=True):
    """`(product(x, norm(linear(x))) + linear(x)) / sqrt(2)`, around `product`."""

    normalize: bool = True
    first_order: bool = True
    precision: PrecisionLike = "highest"

    def transform(self, x: Multivector) -> Multivector:
        types: dict[str, Any] = {"dtype": x.dtype, "param_dtype": self.param_dtype}
        linear = functools.partial(CliffordLinear, self.algebra, precision=self.precision, **types)
        right = linear(features=x.shape[-1], use_bias=False, name="right")(x)
        if self.normalize:
            right = CliffordGradeNorm(self.algebra, name="norm", **types)(right)
        reached = self.algebra.table("geometric", x.blades, x.blades).support()
        grades = tuple(sorted({self.algebra.blade_grades[k] for k in reached} or {0}))
        table, paths = self.algebra.weighted_table(
            "geometric", x.blades, x.blades, self.algebra.blade_indices(*grades)
        )
        y = Multivector(self.algebra, grades, self.product(x, right, table, paths, grades))
        return (
            (y + linear(features=y.shape[-1], name="linear")(x)) / math.sqrt(2)
            if self.first_order
            else y
        )


class WeightedGeometricProduct(_ProductLayer):
    """The geometric product of each channel with a mix z of the channels, weighted by grades.

    `y[c]_k = sum_ij w[ijk, c] (x[c]_i z[c]_j)_k`.

    Attributes:
        algebra: The algebra of the features.
        normalize: Pass z through `CliffordGradeNorm`.
        first_order: Add a `CliffordLinear` of x, and divide the sum by sqrt(2).
    """

    algebra: Algebra

    def product(
        self, x: Multivector, z: Multivector, table: Table, paths: Paths, grades: tuple[int, ...]
    ) -> tuple[Array, ...]:
        init = nn.initializers.normal((self.algebra.dimension + 1) ** -0.5)
        kernel = self.weights("kernel", init, (len(paths), x.shape[-1]), x)
        return contract(table, x.components, z.components, jnp.unstack(kernel))


class FullyConnectedGeometricProduct(_ProductLayer):
    """Like `WeightedGeometricProduct`, with every channel's product feeding every output channel.

    `y[o]_k = sum_c sum_ij w[ijk, c, o] (x[c]_i z[c]_j)_k`.
    """

    algebra: Algebra
    features: int

    def product(
        self, x: Multivector, z: Multivector, table: Table, paths: Paths, grades: tuple[int, ...]
    ) -> tuple[Array, ...]:
        init = nn.initializers.normal((x.shape[-1] * (self.algebra.dimension + 1)) ** -0.5)
        kernel = self.weights("kernel", init, (len(paths), x.shape[-1], self.features), x)
        blades: list[Array] = []
        for grade in grades:
            # Keep this grade's paths apart, then let one matmul sum over paths and channels.
            ending_here = [i for i, path in enumerate(paths) if path[2] == grade]
            results = [
                i
                for i, k in enumerate(self.algebra.blade_indices(*grades))
                if self.algebra.blade_grades[k] == grade
            ]
            part = table.restrict(None, None, ending_here, results)
            left, right, path, result = part.indices.T
            apart = Table(
                (*part.shape[:2], len(results) * len(ending_here)),
                np.stack([left, right, result * len(ending_here) + path], axis=-1),
                part.values,
            )
            products = jnp.stack(contract(apart, x.components, z.components)).reshape(
                len(results), len(ending_here), *x.shape
            )
            blades += jnp.unstack(
                jnp.einsum(
                    "kp...c,pco->k...o",
                    products,
                    kernel[np.array(ending_here)],
                    precision=self.precision,
                )
            )
        return tuple(blades)
