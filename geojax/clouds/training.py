"""Training a seed ensemble of cloud models, and predicting with it."""

import functools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from geojax import ensemble
from geojax.clouds.data import Cloud, Fields
from geojax.clouds.encoding import Batch, Encoding
from geojax.clouds.recipe import Recipe
from geojax.clouds.unet import BallUNet
from geojax.clouds.units import Units

_CACHE_BYTES = 2 << 30  # of encoded training clouds; the rest are read and encoded again


@dataclass(frozen=True)
class Trained:
    """An ensemble with the units it was trained in. `run` holds its weights and its history."""

    model: BallUNet
    encoding: Encoding
    run: ensemble.Run

    @property
    def units(self) -> Units:
        """The scales of the training data."""
        return self.encoding.units

    def predict(self, cloud: Cloud) -> Fields:
        """Every member's prediction in the user's units: (members, n, channels[, d]).

        A model of whole clouds gives the same answer at every point.
        """
        outputs = self.run.map(_outputs, self.encoding.encode(self.model, cloud))
        return self.encoding.decode(outputs, len(cloud))


def train(
    model: BallUNet,
    clouds: Sequence[Cloud],
    validation: Sequence[Cloud],
    recipe: Recipe | None = None,
    *,
    seeds: int | Sequence[int] = 1,
    checkpoint_dir: str | os.PathLike[str] | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Trained:
    """Fit `model` to the clouds' targets by the mean squared error in standard units.

    Args:
        model: such as `GATrErwin.preset("smaller")`; its outputs are set to match the targets.
        clouds: to learn from. They are read as they are needed, so they need not fit in memory.
        validation: to choose each member's best weights on; these are held in memory.
        seeds, checkpoint_dir: as in `ensemble.fit`.
        progress: called with the steps done and their total, over all members.
    """
    recipe = recipe or Recipe()
    encoding = Encoding.fit(clouds, validation, recipe.target_scale)
    scalars, vectors = encoding.units.targets.channels
    if not scalars + vectors:
        raise ValueError("the clouds have no targets to train on")
    model = model.clone(out_scalars=scalars, out_vectors=vectors)
    encode = functools.partial(encoding.encode, model)
    batch_size = recipe.clouds_per_step(len(clouds), encoding.slots, model.per_cloud)
    microbatch = recipe.clouds_at_once(batch_size, encoding.slots)
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        run = ensemble.fit(
            model,
            recipe.optimizer(),
            _stream(clouds, encode, batch_size, threads),
            steps=recipe.steps,
            seeds=seeds,
            loss=_loss,
            microbatch=microbatch if microbatch < batch_size else None,
            validation=ensemble.Validation(
                _join(list(threads.map(encode, validation))),
                every=recipe.validate_every or -(-recipe.steps // 10),
                batch_size=recipe.clouds_at_once(len(validation), encoding.slots),
            ),
            callback=None if progress is None else lambda now: progress(now.done, now.total),
            checkpoint_dir=checkpoint_dir,
        )
    return Trained(model, encoding, run)


def _stream(
    clouds: Sequence[Cloud], encode: Callable[[Cloud], Batch], size: int, threads: Executor
) -> ensemble.Stream:
    """Batches that run through a new permutation of the clouds in each epoch."""
    cloud_bytes = sum(leaf.nbytes for leaf in jax.tree.leaves(encode(clouds[0])))

    @functools.lru_cache(maxsize=_CACHE_BYTES // cloud_bytes)
    def encoded(index: int) -> Batch:
        return encode(clouds[index])

    @functools.lru_cache(maxsize=1024)
    def order(seed: int, epoch: int) -> np.ndarray:
        return np.random.default_rng([seed, epoch]).permutation(len(clouds))

    def batch(seed: int, step: int) -> Batch:
        places = (divmod(place, len(clouds)) for place in range(step * size, (step + 1) * size))
        chosen = [int(order(seed, epoch)[place]) for epoch, place in places]
        return _join(list(threads.map(encoded, chosen)))

    return ensemble.Stream(batch)


def _join(batches: Sequence[Batch]) -> Batch:
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *batches)


def _outputs(member: ensemble.Member, batch: Batch) -> Fields:
    """The model's outputs at every slot, in the dimension of the targets."""
    out = member(**batch.inputs)
    fields = Fields(out.scalars, out.vectors[..., : batch.targets.vectors.shape[-1]])
    if member.model.per_cloud:
        return Fields(*(jnp.repeat(x[:, None], batch.weights.shape[1], 1) for x in fields))
    return fields


def _loss(member: ensemble.Member, batch: Batch) -> jax.Array:
    misses = jax.tree.map(jnp.subtract, _outputs(member, batch), batch.targets)
    squares = jnp.square(misses.scalars).sum(-1) + jnp.square(misses.vectors).sum((-2, -1))
    columns = sum(target[0, 0].size for target in batch.targets)
    return jnp.sum(batch.weights * squares, axis=1).mean() / columns
