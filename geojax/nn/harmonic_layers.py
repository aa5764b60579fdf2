"""Layers on features of any angular degree, which commute with O(3).

Features have the shape `(harmonics, points, channels)`, in the order of `spherical_harmonics`.
Kernels start with variance 1 and are divided by the root of their inputs' number when they are
applied, so that one learning rate suits them all.
"""

import functools
import math

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from geojax.algebra import Table, contract
from geojax.nn.harmonics import couplings, degrees, harmonic_table, highest_degree
from geojax.nn.initializers import normal
from geojax.nn.layer import Layer


class HarmonicLinear(Layer):
    r"""Mixes channels within each degree: $y_{lm} = x_{lm} W_l / \sqrt{c}$. Zero stays zero.

    Attributes:
        channels: Of the result.

    Examples:
        >>> import jax
        >>> HarmonicLinear(5).init(jax.random.key(0), jnp.ones((9, 7, 3)))["params"]["kernel"].shape
        (3, 3, 5)
    """

    channels: int

    @nn.compact
    def __call__(self, x: Float[Array, "h points c"]) -> Float[Array, "h points channels"]:
        degree, inputs = highest_degree(len(x)), x.shape[-1]
        init = self.kernel_init or normal(1.0)
        kernel = self.param("kernel", init, (degree + 1, inputs, self.channels), self.param_dtype)
        dtype = self.feature_dtype(x, kernel)
        # A matrix for each harmonic makes all degrees one product, and one launch.
        spread = np.eye(degree + 1)[degrees(degree)] / math.sqrt(inputs)
        kernel = jnp.tensordot(spread.astype(dtype), kernel.astype(dtype), 1, precision="highest")
        return jnp.matmul(x.astype(dtype), kernel, precision=self.precision)


def harmonic_product(
    left: Float[Array, "h ..."], right: Float[Array, "g ..."], degree: int
) -> Float[Array, "k ..."]:
    """Multiply two features, channel by channel, and keep the degrees up to `degree`.

    This is `contract` with `harmonic_table`. The axes after the first broadcast.

    Examples:
        >>> harmonic_product(jnp.ones((4, 7, 3)), jnp.ones((4, 7, 3)), 2).shape
        (9, 7, 3)
    """
    table = harmonic_table(highest_degree(len(left)), highest_degree(len(right)), degree)
    return contract(table, left, right, axis=0)


class HarmonicConvolution(Layer):
    r"""Sums messages over each point's neighbours: $y_i = W \sum_j Y(u_{ij}) \otimes f_{ij} x_j$.

    Here $Y$ holds the harmonics of the edge's direction, and the filter $f$ is a learnt linear map
    of the edge's invariant features. $W$ has a matrix for each way in which a degree of $Y$ and a
    degree of $x$ make a degree of $y$. The sum over neighbours comes first, as a matrix product,
    so the coupling of degrees costs nothing for each edge. An edge whose invariant features are
    zero sends nothing.

    Attributes:
        channels: Of the result, which has the degrees of `harmonics`.
    """

    channels: int

    @nn.compact
    def __call__(
        self,
        senders: Float[Array, "points k g c"],
        harmonics: Float[Array, "points k h"],
        invariants: Float[Array, "points k f"],
    ) -> Float[Array, "h points channels"]:
        """`senders` holds the features at the far end of each edge, from `gather_neighbours`."""
        points, k, sent, inputs = senders.shape
        count = harmonics.shape[-1]
        filters = HarmonicLinear(inputs, name="filter", **self.options)(
            invariants.reshape(1, points * k, -1)
        )
        messages = senders.astype(filters.dtype) * filters.reshape(points, k, 1, inputs)
        sums = jnp.einsum(
            "nkh,nkc->nhc",
            harmonics.astype(filters.dtype),
            messages.reshape(points, k, -1),
            precision=self.precision,
        )
        if sent > 1:
            table = _path_table(highest_degree(count), highest_degree(sent))
            sums = contract(table, sums.reshape(points, -1, inputs), axis=1)
        sums = sums.reshape(points, count, -1).swapaxes(0, 1)
        return HarmonicLinear(self.channels, name="mix", **self.options)(sums)


@functools.cache
def _path_table(degree: int, sent: int) -> Table:
    """From the outer product of two features to their coupled parts, each path kept apart.

    A path is the sent degree, and how far the direction's degree exceeds the result's.
    """
    table = couplings(degree, sent, degree)
    excess = degrees(degree)[:, None, None] - degrees(degree)
    paths = [
        table * (degrees(sent)[:, None] == own) * (excess == step)
        for own in range(sent + 1)
        for step in range(-own, own + 1, 2)
    ]
    return Table.from_dense(np.stack(paths, -1).reshape(-1, len(table) * len(paths)))
