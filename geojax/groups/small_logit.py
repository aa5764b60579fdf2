"""An approximate loss for Stage 1, where the logits stay tiny."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int

from geojax.groups.loss import Score
from geojax.groups.network import scaled_layers


def small_logit_loss(
    params: Mapping[str, Array],
    table: Int[Array, "order order"],
    quotients: Int[Array, "order order"],
) -> Score:
    """The loss of a quadratic network to first order in its logits. This is an approximation::

        loss = N^2 ln N - (2 N^2 / M) sum_m a_m Omega_m,    a = s_out s_in^2

    It costs O(N^2 M) in place of O(N^3 M), and holds only while a is small. It never forms the
    logits, so the accuracy is NaN.

    Args:
        params: Of a `CompositionNetwork`.
        table: The group's table.
        quotients: [g, c] is the index of g^-1 c, which is `table[group.inverses]`.
    """
    embeddings, readout = scaled_layers(params)
    centred = readout - readout.mean(axis=0)
    excess = -2 * _triple_sum(embeddings[0], embeddings[-1], centred, table, quotients)
    order = len(table)
    return Score(order**2 * jnp.log(order) + excess, excess, jnp.full_like(excess, jnp.nan))


@jax.custom_jvp
def _triple_sum(left: Array, right: Array, out: Array, table: Array, quotients: Array) -> Array:
    """The sum of left[g] right[h] out[gh] over all pairs and neurons."""
    return (right * _correlate(left, out, table)).sum()


@_triple_sum.defjvp
def _triple_sum_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    # Autodiff would turn the gathers into scatters, which are several times slower.
    left, right, out, table, quotients = primals
    d_left, d_right = _correlate(right, out, table.T), _correlate(left, out, table)
    d_out = _correlate(left, right, quotients)
    change = d_left * tangents[0] + d_right * tangents[1] + d_out * tangents[2]
    return (right * d_right).sum(), change.sum()


def _correlate(a: Array, b: Array, index: Array) -> Array:
    """result[x] = sum_g a[g] b[index[g, x]]."""

    def add(total: Array, term: tuple[Array, Array]) -> tuple[Array, None]:
        return total + term[0] * b.at[term[1]].get(mode="promise_in_bounds"), None

    return lax.scan(add, jnp.zeros_like(b), (a, index), unroll=8)[0]
