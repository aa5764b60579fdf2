"""A user's own cloud model, for `--include`. It compiles far sooner than Erwin."""

import flax.linen as nn
import jax.numpy as jnp

from geojax import clouds


@clouds.register("linear")
class Linear(clouds.CloudModel):
    @nn.compact
    def __call__(self, **inputs):
        cloud = self.cloud(**inputs)
        vectors = jnp.concatenate([cloud.vectors, cloud.edge_offsets], 2)
        vectors = nn.Dense(1, use_bias=False)(vectors.mT).mT
        scalars = nn.Dense(4)(jnp.concatenate([cloud.scalars, jnp.ones_like(vectors[..., 0])], -1))
        if self.per_cloud:
            vectors, scalars = vectors[:, 0], scalars[:, 0]
        vectors = vectors[..., : self.out_vectors, :]
        return clouds.CloudOutput(vectors, scalars[..., : self.out_scalars])
