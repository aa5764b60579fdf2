"""What the embeddings share: checking coordinates, and placing them on named blades."""

import jax.numpy as jnp
from jax import Array

from geojax.algebra import numerics
from geojax.algebra.algebra import Algebra, Coefficients
from geojax.algebra.multivector import Multivector


def checked(values: Coefficients, what: str, *trailing: int) -> Array:
    """A floating-point array that ends in the given axes."""
    array = jnp.asarray(values)
    if array.shape[-len(trailing) :] != trailing:
        expected = ", ".join(map(str, trailing))
        raise ValueError(f"Expected {what} of shape (..., {expected}); got shape {array.shape}.")
    return array.astype(jnp.result_type(array, float))


def check_algebra(x: Multivector, algebra: Algebra) -> None:
    """Refuse anything but a multivector of this algebra."""
    if not isinstance(x, Multivector) or x.algebra != algebra:
        got = f"one of {x.algebra}" if isinstance(x, Multivector) else type(x).__name__
        raise ValueError(f"Expected a multivector of {algebra}; got {got}.")


def unit(vectors: Array) -> Array:
    """Normalise along the last axis; zero stays zero."""
    vectors = vectors / numerics.magnitude(jnp.unstack(vectors, axis=-1))[..., None]
    norm = numerics.safe_norm(vectors, keepdims=True)
    return vectors / jnp.where(norm == 0, 1, norm)


def assemble(algebra: Algebra, coefficients: dict[str, Array | float]) -> Multivector:
    """The multivector with these coefficients, which broadcast; the rest of their grades is 0."""
    dtype = jnp.result_type(*coefficients.values())
    shape = jnp.broadcast_shapes(*map(jnp.shape, coefficients.values()))
    grades = tuple(
        sorted({algebra.blade_grades[algebra.blade_index(name)] for name in coefficients})
    )
    names = (algebra.blade_names[i] for i in algebra.blade_indices(*grades))
    return Multivector(
        algebra, grades, tuple(jnp.full(shape, coefficients.get(name, 0), dtype) for name in names)
    )


def read(x: Multivector, *names: str) -> Array:
    """The coefficients of these blades along a last axis. A leading "-" negates one."""
    return jnp.stack(
        [-x.coefficient(name[1:]) if name[0] == "-" else x.coefficient(name) for name in names], -1
    )
