"""Minibatches that depend on the seed and the step alone, at a cost independent of the data."""

import jax
import jax.numpy as jnp
import numpy as np

_ROUNDS = 16


def minibatch_rows(seed: jax.Array, step: jax.Array, rows: int, batch_size: int) -> jax.Array:
    """The rows of a step: consecutive entries of a permutation that changes every epoch.

    The permutation is the swap-or-not shuffle (Hoang, Morris and Rogaway 2012), which can be
    evaluated at a few places without being built. Rows that do not fill a batch sit out an epoch.
    """
    epoch, batch = jnp.divmod(step.astype(jnp.uint32), np.uint32(rows // batch_size))
    epoch_key = _mix(_mix(seed + np.uint32(0x9E3779B9)) + epoch)
    count = np.uint32(rows)
    place = batch * np.uint32(batch_size) + jnp.arange(batch_size, dtype=jnp.uint32)

    def swap_or_not(place: jax.Array, key: jax.Array) -> tuple[jax.Array, None]:
        pivot = key % count
        partner = jnp.where(place <= pivot, pivot - place, pivot + count - place)
        swap = _mix(jnp.maximum(place, partner) ^ key) >> 31
        return jnp.where(swap == 1, partner, place), None

    keys = _mix(epoch_key + jnp.arange(_ROUNDS, dtype=jnp.uint32))
    return jax.lax.scan(swap_or_not, place, keys, unroll=4)[0]


def _mix(bits: jax.Array) -> jax.Array:
    """MurmurHash3's 32-bit finaliser."""
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)
