"""What the embeddings share: checking coordinates, reading named blades, refusing bad values."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, cast

import jax
import jax.numpy as jnp
from jax import Array

from geojax.algebra import numerics
from geojax.algebra.algebra import Algebra, Coefficients
from geojax.algebra.blades import join_blades, split_blades
from geojax.algebra.layout import check_real
from geojax.algebra.multivector import Multivector


def refusing[Function: Callable[..., Any]](
    message: str, *static: str
) -> Callable[[Function], Function]:
    """Like `compiled`, for a function that marks bad input with NaN in its first result.

    Where values are known, which is outside `jit`, NaN from finite input raises the message.
    """

    def decorate(function: Any) -> Any:
        @functools.wraps(function)
        def with_verdict(*args: Any, **kwargs: Any) -> tuple[Any, Array]:
            result = function(*args, **kwargs)
            return result, jnp.isnan(jax.tree.leaves(result)[0]).any()

        run = jax.jit(with_verdict, static_argnames=static)

        @functools.wraps(function)
        def checked_call(*args: Any, **kwargs: Any) -> Any:
            result, has_nan = run(*args, **kwargs)
            if not isinstance(has_nan, jax.core.Tracer) and has_nan:
                given = inspect.signature(function).bind(*args, **kwargs).arguments
                leaves = jax.tree.leaves([x for name, x in given.items() if name not in static])
                if all(jnp.isfinite(leaf).all() for leaf in leaves):
                    raise ValueError(message)
            return result

        return checked_call

    return cast(Any, decorate)


def checked(values: Coefficients, what: str, *trailing: int) -> Array:
    """A real floating-point array that ends in the given axes."""
    array = jnp.asarray(values)
    if array.shape[array.ndim - len(trailing) :] != trailing:
        expected = ", ".join(map(str, trailing))
        raise ValueError(f"Expected {what} of shape (..., {expected}); got shape {array.shape}.")
    check_real(array.dtype)
    return array.astype(jnp.result_type(array, float))


def split(values: Coefficients, what: str, count: int) -> tuple[Array, ...]:
    """The coordinates of `(..., count)`, one array each."""
    return split_blades(checked(values, what, count))


def check_algebra(x: Multivector, algebra: Algebra) -> None:
    """Refuse anything but a multivector of this algebra."""
    if not isinstance(x, Multivector) or x.algebra != algebra:
        got = f"one of {x.algebra}" if isinstance(x, Multivector) else "an array"
        raise ValueError(f"Expected a multivector of {algebra}; got {got}.")


def part(x: Multivector, algebra: Algebra, grade: int, what: str) -> Multivector:
    """The grade in which this algebra holds such an object; refused if x does not store it."""
    check_algebra(x, algebra)
    if grade not in x.grades:
        raise ValueError(f"{what} has grade {grade} in {algebra}; got grades {x.grades}.")
    return x.grade(grade)


def rescaled(x: Multivector) -> Multivector:
    """The same object at a weight whose squares neither overflow nor vanish."""
    return x * numerics.shrink(x.metric_components())


def unit(vectors: Array) -> Array:
    """Normalise along the last axis; zero stays zero."""
    vectors = vectors * numerics.shrink(split_blades(vectors))[..., None]
    norm = numerics.safe_norm(vectors, keepdims=True)
    return vectors / jnp.where(norm == 0, 1, norm)


def read(x: Multivector, *names: str) -> Array:
    """The coefficients of these blades along a last axis."""
    return join_blades([x.coefficient(name) for name in names])
