"""A run of blocks that take turns on a level's balls and on its crossing balls."""

import functools
import operator
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Int

from geojax.algebra import Multivector
from geojax.nn.balls.geometry import Balls
from geojax.nn.balls.reorder import inverse, permute, regroup, token_axis
from geojax.nn.chunks import SAVE_ATTENTION, in_chunks
from geojax.nn.layer import as_tokens, in_form_of
from geojax.nn.tokens import Tokens

# What a CPU takes at a time: little enough for its cache, and enough to share between its cores.
CHUNK_LOGITS = 1 << 21
CHUNK_ENTRIES = 1 << 17


class Stage(nn.Module):
    """`depth` blocks, of which every second one sees the tokens in the order of `crossing`.

    The block is traced once, and the weights are stacked on axis 0 of `blocks`.

    Attributes:
        block: A module `(tokens, Balls) -> tokens` on token axes `(balls, slots)`.
        depth: The number of blocks.
        heads: Of the block's attention, which sizes the chunks.
        remat: Recompute each block in the backward pass on every device.
    """

    block: nn.Module
    depth: int
    heads: int
    remat: bool = False

    @nn.compact
    def __call__(self, x: Any, balls: Balls, crossing: Int[Array, "batch n"] | None = None) -> Any:
        """Tokens `(batch, n)` to tokens like them. `balls` has the axes `(batch, balls, slots)`."""
        if not self.depth:
            return x
        block = self.block.clone(parent=None, name=None)

        def init() -> Any:
            keys = jax.random.split(self.make_rng("params"), self.depth)
            shape = (balls.mask.size // balls.mask.shape[-1], balls.mask.shape[-1])
            return _init(block, keys, regroup(x, 2, shape), regroup(balls, 3, shape))

        # A block without parameters leaves nothing behind in a saved model.
        has_weights = self.is_initializing() or self.has_variable("params", "blocks")
        weights = self.variable("params", "blocks", init).value if has_weights else {}
        streams = self.scope.rngs if self.scope else ()  # with "params", which stands in for others
        rngs = {name: self.make_rng(name) for name in streams}
        if self.depth == 1 or balls.mask.shape[1] == 1:
            crossing = None
        return _run(block, self.depth, self.heads, self.remat, weights, x, balls, crossing, rngs)


@functools.partial(jax.jit, static_argnums=0)
def _init(block: nn.Module, keys: Array, x: Any, balls: Balls) -> Any:
    # Only the weights are returned, so the block itself is never computed. Under vmap, Flax's
    # initialisers would draw along a third axis, which a CPU compiles twice as slowly.
    variables = lax.map(lambda key: block.init(key, x, balls), keys)
    if others := sorted(set(variables) - {"params"}):
        raise ValueError(
            f"A block of the U-Net may hold only parameters, as it sees its balls a few at a time; "
            f"{type(block).__name__} also has {', '.join(others)}."
        )
    return variables.get("params", {})


@functools.partial(jax.jit, static_argnums=0)
def _apply(block: nn.Module, weights: Any, x: Any, balls: Balls, seeds: dict[str, Array]) -> Any:
    """One block on some balls. Each ball has a key for each stream, and the first one's is used."""
    rngs = {name: jax.random.wrap_key_data(data[0]) for name, data in seeds.items()}
    return block.apply({"params": weights}, x, balls, rngs=rngs)


def _like(x: Any, result: Any) -> Any:
    """`x` with the grades and dtypes of a block's result, so that all blocks take the same."""
    if isinstance(x, Tokens | Multivector) and type(result) is type(x):
        x = in_form_of(x, as_tokens(x).grade(*x.grades, *result.grades))
    given, made = (
        ([a.shape for a in jax.tree.leaves(y)], jax.tree.structure(y)) for y in (x, result)
    )
    if given != made:
        raise ValueError(f"A block must keep the form and shapes {given[0]}; it gave {made[0]}.")
    return jax.tree.map(lambda leaf, like: leaf.astype(like.dtype), x, result)


@functools.partial(jax.jit, static_argnums=(0, 1, 2, 3))
def _run(
    block: nn.Module,
    depth: int,
    heads: int,
    remat: bool,
    weights: Any,
    x: Any,
    balls: Balls,
    crossing: Array | None,
    rngs: dict[str, Array],
) -> Any:
    """The whole stage: as one loop on a CPU, and block by block on other devices."""
    batch, count, slots = balls.mask.shape
    flat, in_balls = (batch, count * slots), (batch * count, slots)
    mask, positions = balls.mask.reshape(in_balls), regroup(balls.positions, 3, flat)
    layouts, moves = [regroup(positions, 2, in_balls)] * depth, []
    if crossing is not None:
        back = inverse(crossing)
        layouts[1::2] = [regroup(permute(positions, crossing, back), 2, in_balls)] * (depth // 2)
        moves = [(crossing, back), (back, crossing)] * (depth // 2)
    seeds = {
        name: jax.random.key_data(jax.random.split(key, (depth, len(mask))))
        for name, key in rngs.items()
    }
    first, keys = jax.tree.map(operator.itemgetter(0), (weights, seeds))
    x = regroup(x, 2, in_balls)
    result = _apply.eval_shape(block, first, x, Balls(layouts[0], mask), keys)
    x = regroup(_like(x, result), 2, flat)

    def unrolled(weights: Any, x: Any) -> Any:
        """Storing all that the backward pass needs, as launches cost more than memory does."""
        plain = functools.partial(_apply, block)
        apply = jax.checkpoint(plain) if remat else plain
        for turn, layout in enumerate(layouts):
            own, keys = jax.tree.map(operator.itemgetter(turn), (weights, seeds))
            x = regroup(apply(own, regroup(x, 2, in_balls), Balls(layout, mask), keys), 2, flat)
            x = permute(x, *moves[turn]) if turn < len(moves) else x
        return x

    def looped(weights: Any, x: Any) -> Any:
        """Computing each block again, as a CPU pays more for fresh memory than for that."""
        entries = sum(leaf.size for leaf in jax.tree.leaves(x)) // len(mask)
        most = max(min(CHUNK_LOGITS // (heads * slots**2), CHUNK_ENTRIES // entries), 1)
        most = 1 << (most.bit_length() - 1)  # it then divides a cloud's balls, so none is padded
        # As one vector: a loop compiles several kernels for every array that it steps through.
        _, unravel = ravel_pytree(first)
        vectors = jax.vmap(lambda one: ravel_pytree(one)[0], axis_size=depth)(weights)
        stay = jnp.broadcast_to(jnp.arange(flat[1]), flat)
        padded = moves + [(stay, stay)] * (depth % 2) if moves else []
        orders = tuple(jnp.stack(part) for part in zip(*padded, strict=True))

        def step(x: Any, inputs: Any) -> tuple[Any, None]:
            vector, layout, order, keys = inputs
            # XLA would fuse the loop's slicing into each consumer, and then fail to vectorise them.
            apply = functools.partial(_apply, block, lax.optimization_barrier(unravel(vector)))
            rows = regroup(x, 2, in_balls), Balls(layout, mask), keys
            if len(mask) <= most:
                x = apply(*lax.optimization_barrier(rows))
            else:
                x = in_chunks(apply, *rows, most=most, most_on_accelerator=most, axis=token_axis(x))
            x = regroup(x, 2, flat)
            return permute(x, *order) if order else x, None

        if remat or len(mask) <= most:  # chunks are computed again in any case
            step = jax.checkpoint(step, prevent_cse=False, policy=None if remat else SAVE_ATTENTION)
        return lax.scan(step, x, (vectors, jnp.stack(layouts), orders, seeds))[0]

    return lax.platform_dependent(weights, x, cpu=looped, default=unrolled)
