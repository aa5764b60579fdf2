"""A run of blocks that take turns on a level's balls and on its crossing balls."""

import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Float, Int

from geojax.nn.chunks import in_chunks
from geojax.nn.groups import Groups
from geojax.nn.reorder import inverse, permute, regroup, take

CHUNK_LOGITS = 1 << 19  # few enough for the cache, and enough to share between cores


class Stage(nn.Module):
    """`depth` blocks, of which every second one sees the tokens in the order of `crossing`.

    The blocks share one compiled body, so their weights are stacked on axis 0 of `blocks`.

    Attributes:
        block: a module `(tokens, Groups) -> tokens` on token axes (balls, slots), with `heads`.
        token_axis: where the token axes start in each leaf; -2 for the last two.
        remat: recompute each block in the backward pass.
    """

    block: nn.Module
    depth: int
    token_axis: int = 0
    remat: bool = False

    @nn.compact
    def __call__(
        self,
        tokens: Any,
        positions: Float[Array, "batch n d"],
        mask: Bool[Array, "batch balls slots"],
        crossing: Int[Array, "batch n"] | None = None,
    ) -> Any:
        if not self.depth:
            return tokens
        block, axis = self.block.clone(parent=None, name=None), self.token_axis

        def init() -> Any:
            keys = jax.random.split(self.make_rng("params"), self.depth)
            return _init(block, keys, tokens, Groups(positions, mask.reshape(len(mask), -1)))

        weights = self.variable("params", "blocks", init).value
        if self.depth == 1 or mask.shape[1] == 1:
            crossing = None
        return _run(block, weights, tokens, positions, mask, crossing, axis, self.remat)


@functools.partial(jax.jit, static_argnums=0)
def _init(block: nn.Module, keys: Array, tokens: Any, balls: Groups) -> Any:
    # Only the weights are returned, so the block itself is never computed.
    return jax.vmap(lambda key: block.init(key, tokens, balls)["params"])(keys)


@functools.partial(jax.jit, static_argnames=("block", "axis", "remat"))
def _run(
    block: Any,
    weights: Any,
    tokens: Any,
    positions: Array,
    mask: Array,
    crossing: Array | None,
    axis: int,
    remat: bool,
) -> Any:
    batch, balls, slots = mask.shape
    depth, in_balls = len(jax.tree.leaves(weights)[0]), (batch * balls, slots)
    layouts, moves = [positions] * depth, None
    if crossing is not None:
        layouts[1::2] = [take(positions, crossing, 0)] * (depth // 2)
        back = inverse(crossing, balls * slots)
        stay = jnp.broadcast_to(jnp.arange(balls * slots, dtype=back.dtype), back.shape)
        pairs = [(crossing, back), (back, crossing)] * (depth // 2) + [(stay, stay)] * (depth % 2)
        moves = tuple(map(jnp.stack, zip(*pairs, strict=True)))

    # As one vector: a loop compiles several kernels for every array that it steps through.
    _, unravel = ravel_pytree(jax.tree.map(lambda x: x[0], weights))
    vectors = jax.vmap(lambda one: ravel_pytree(one)[0])(weights)

    def step(tokens: Any, inputs: tuple[Array, Array, Any]) -> tuple[Any, None]:
        vector, layout, move = inputs
        tokens = in_chunks(
            lambda *chunk: block.apply({"params": unravel(vector)}, *chunk),
            regroup(tokens, 2, in_balls, axis),
            Groups(regroup(layout, 2, in_balls, 0), mask.reshape(in_balls)),
            most=CHUNK_LOGITS // (block.heads * slots**2),
            axis=axis,
        )
        tokens = regroup(tokens, 2, (batch, balls * slots), axis)
        return tokens if move is None else permute(tokens, move[0], move[1], axis), None

    body = jax.checkpoint(step) if remat else step
    return jax.lax.scan(body, tokens, (vectors, jnp.stack(layouts), moves))[0]
