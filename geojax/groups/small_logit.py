"""An approximate loss for Stage 1, where the logits stay tiny."""

import math
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from geojax.groups.group import Group
from geojax.groups.loss import Score
from geojax.groups.network import scaled_layers

Bases = tuple[Float[np.ndarray, "order 2 classes d d"], ...]


def small_logit_bases(group: Group) -> Bases:
    """The real and imaginary Fourier bases of the non-trivial classes, an array per dimension.

    Each is scaled by the cube root of its class's weight in Omega, which is trilinear.
    """
    blocks = group.blocks(group.fourier(np.eye(group.order)))
    by_dimension: dict[int, list[np.ndarray]] = {}
    for members in group.classes[1:]:
        d = group.dimensions[members[0]]
        by_dimension.setdefault(d, []).append(np.cbrt(d * len(members)) * blocks[members[0]])
    stacked = (np.stack(same, axis=1) for same in by_dimension.values())
    return tuple(np.stack([basis.real, basis.imag], axis=1) for basis in stacked)


def small_logit_loss(params: Mapping[str, Array], bases: Bases) -> Score:
    """The loss of a quadratic network to first order in its logits. This is an approximation::

        loss = N^2 ln N - (2 N^2 / M) sum_m a_m Omega_m,    a = s_out s_in^2

    It costs O(N^2 M) in place of O(N^3 M), and holds only while a is small. It never forms the
    logits, so the accuracy is NaN.

    Args:
        params: Of a `CompositionNetwork`.
        bases: From `small_logit_bases`.
    """
    embeddings, readout = scaled_layers(params)
    order = len(readout)
    omega = jnp.zeros((), readout.dtype)
    for basis in bases:
        matrix = jnp.asarray(basis, readout.dtype).reshape(order, -1).T
        *inputs, xi = (
            jnp.matmul(matrix, layer, precision="highest").reshape(*basis.shape[1:], -1)
            for layer in (*embeddings, readout)
        )
        omega += _triple_product(inputs[0], inputs[-1], xi)
    excess = -2 * order**2 * omega
    return Score(order**2 * math.log(order) + excess, excess, jnp.full_like(excess, jnp.nan))


@jax.custom_jvp
def _triple_product(first: Array, second: Array, xi: Array) -> Array:
    """Re tr(xi* second first), summed over the classes and neurons."""
    return (xi * _product(second, first)).sum()


@_triple_product.defjvp
def _triple_product_jvp(
    primals: tuple[Array, ...], tangents: tuple[Array, ...]
) -> tuple[Array, Array]:
    # Each gradient is another block product. Autodiff would build them from slow reductions.
    first, second, xi = primals
    gradients = (
        _product(_adjoint(second), xi),
        _product(xi, _adjoint(first)),
        _product(second, first),
    )
    change = sum(gradient * tangent for gradient, tangent in zip(gradients, tangents, strict=True))
    return (xi * gradients[2]).sum(), jnp.sum(change)


def _product(a: Array, b: Array) -> Array:
    """The matrix product of complex blocks, each (2, classes, d, d, width)."""
    real = imaginary = jnp.zeros_like(a[0])
    for j in range(a.shape[2]):
        column, row = a[:, :, :, j, None], b[:, :, None, j]
        real += column[0] * row[0] - column[1] * row[1]
        imaginary += column[0] * row[1] + column[1] * row[0]
    return jnp.stack([real, imaginary])


def _adjoint(a: Array) -> Array:
    return jnp.stack([a[0], -a[1]]).swapaxes(2, 3)
