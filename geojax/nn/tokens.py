"""`Tokens`, what GATr's layers take and give, and the way in and out for points and directions."""

from __future__ import annotations

import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Float

from geojax.algebra import pga

PGA = pga.ALGEBRA

# Each blade of Cl(3,0), followed by e0 times it. In this order a whole equivariant linear map is
# eight small matrix products, with no copy before or after.
BLADES = tuple(
    PGA.blade_names.index(name)
    for axes in ("", "1", "2", "3", "12", "13", "23", "123")
    for name in (f"e{axes}" if axes else "1", f"e0{axes}")
)


def row(blade: str) -> int:
    """Where `Tokens.blades` holds the blade of this name."""
    return BLADES.index(PGA.blade_names.index(blade))


class Tokens(struct.PyTreeNode):
    """An array of tokens, each with C multivectors of Cl(3,0,1) and S scalars. A pytree.

    The tokens' own axes come last, so that every layer works on long contiguous rows. Go in and
    out with `embed`, `points` and `directions`, or with `from_arrays` and `to_arrays`.

    Attributes:
        blades: `(16, C, *shape)`, in an order of its own: see `row`.
        features: `(S, *shape)`, the scalars. S may be 0.

    Example:
        >>> tokens = Tokens.embed(jnp.array([[1.0, 2.0, 3.0]]), vectors=jnp.ones((1, 2, 3)))
        >>> tokens.shape, tokens.channels
        ((1,), 3)
        >>> tokens.points()[0, 0], tokens.directions()[0, 1]
        (Array([1., 2., 3.], dtype=float32), Array([1., 1., 1.], dtype=float32))
    """

    blades: Float[Array, "16 channels *shape"]
    features: Float[Array, "scalars *shape"]

    @classmethod
    def from_arrays(
        cls,
        multivectors: Float[ArrayLike, "*shape channels 16"],
        scalars: Float[ArrayLike, "*shape scalars"] | None = None,
    ) -> Tokens:
        """Tokens from coefficients in the order of `Algebra(3, 0, 1).blade_names`."""
        multivectors = jnp.asarray(multivectors)
        if multivectors.ndim < 2 or multivectors.shape[-1] != PGA.size:
            raise ValueError(
                f"Expected multivectors (..., channels, 16); got {multivectors.shape}."
            )
        shape = multivectors.shape[:-2]
        scalars = jnp.zeros((*shape, 0), multivectors.dtype) if scalars is None else scalars
        scalars = jnp.asarray(scalars)
        if scalars.ndim == 0 or scalars.shape[:-1] != shape:
            raise ValueError(f"Expected scalars {shape} + (channels,); got {scalars.shape}.")
        dtype = jnp.result_type(multivectors, scalars, float)
        rows = jnp.unstack(jnp.moveaxis(multivectors, (-1, -2), (0, 1)))
        blades = jnp.stack([rows[i] for i in BLADES], dtype=dtype)
        return cls(blades, jnp.moveaxis(scalars, -1, 0).astype(dtype))

    @classmethod
    def embed(
        cls,
        positions: Float[ArrayLike, "*shape 3"],
        scalars: Float[ArrayLike, "*shape scalars"] | None = None,
        vectors: Float[ArrayLike, "*shape vectors 3"] | None = None,
    ) -> Tokens:
        """Channel 0 is the point; each vector follows, as the plane through it with that normal.

        A mirrored point embeds as *minus* the mirrored multivector. So layers on these tokens
        commute with rotations and translations of the coordinates; `GATr` adds reflections.
        """
        positions = jnp.asarray(positions)
        if positions.shape[-1:] != (3,):
            raise ValueError(f"Expected positions (..., 3); got {positions.shape}.")
        tokens = cls.from_arrays(pga.point(positions).to_array()[..., None, :], scalars)
        if vectors is None:
            return tokens
        vectors = jnp.asarray(vectors)
        if vectors.shape[:-2] + vectors.shape[-1:] != positions.shape or vectors.ndim < 2:
            raise ValueError(
                f"Expected vectors {tokens.shape} + (channels, 3); got {vectors.shape}."
            )
        normals = jnp.moveaxis(vectors, (-1, -2), (0, 1))
        blades = planes(normals, jnp.moveaxis(positions, -1, 0))
        return tokens.replace(blades=jnp.concatenate([tokens.blades, blades], axis=1))

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the array of tokens."""
        return self.blades.shape[2:]

    @property
    def channels(self) -> int:
        """The number of multivectors in a token."""
        return self.blades.shape[1]

    def blade(self, name: str) -> Float[Array, "channels *shape"]:
        """The coefficients of one blade, such as `"e123"`."""
        return self.blades[row(name)]

    def multivectors(self) -> Float[Array, "*shape channels 16"]:
        """The coefficients in the order of `Algebra(3, 0, 1).blade_names`."""
        return jnp.moveaxis(self.blades[np.argsort(BLADES)], (0, 1), (-1, -2))

    def scalars(self) -> Float[Array, "*shape scalars"]:
        """The invariant scalars."""
        return jnp.moveaxis(self.features, 0, -1)

    def directions(self) -> Float[Array, "*shape channels 3"]:
        """A vector per channel that turns and mirrors, but ignores translations: a velocity."""
        normals = jnp.stack([self.blade(name) for name in ("e1", "e2", "e3")], axis=-1)
        return jnp.moveaxis(normals, 0, -2)

    def points(self) -> Float[Array, "*shape channels 3"]:
        """A point per channel, which moves with translations. It is divided by its e123 weight."""
        return pga.to_point(PGA.multivector(self.multivectors()))

    def reshape(self, *shape: int) -> Tokens:
        """The same tokens in another shape. One length may be -1."""
        blades = self.blades.reshape(16, self.channels, *shape)
        return Tokens(blades, self.features.reshape(len(self.features), *blades.shape[2:]))

    def __add__(self, other: Tokens) -> Tokens:
        return Tokens(self.blades + other.blades, self.features + other.features)


def planes(
    normals: Float[Array, "3 channels *shape"], positions: Float[Array, "3 *shape"]
) -> Float[Array, "16 channels *shape"]:
    """The planes through the positions with these normals, laid out as `Tokens.blades`."""
    x, y, z = jnp.unstack(normals)
    offset = -(x * positions[0] + y * positions[1] + z * positions[2])
    rows = {row("e0"): offset, row("e1"): x, row("e2"): y, row("e3"): z}
    return jnp.stack([rows.get(i, lax.full_like(offset, 0)) for i in range(PGA.size)])
