"""exp, log and sqrt of multivectors."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from geojax.algebra import numerics, study
from geojax.algebra.contraction import contract
from geojax.algebra.layout import where

if TYPE_CHECKING:
    from geojax.algebra.multivector import Multivector

MAX_CLOSED_FORM_DIMENSION = 5
MAX_SQUARINGS = 20
# How far from a rotor, relative to its size, an argument of log or sqrt may have drifted.
ROTOR_TOLERANCE = 0.03


def _study_parts(x: Multivector) -> tuple[Array, Multivector | None, Array | None]:
    """The scalar part, the 4-vector part Q if stored, and the square of Q unless it must be 0."""
    if 4 not in x.grades:
        return x.coefficient("1"), None, None
    quadvector = x.grade(4)
    null = x.algebra.p + x.algebra.q < 4
    return x.coefficient("1"), quadvector, None if null else quadvector.scalar_product(quadvector)


def _symmetric_product(x: Multivector, y: Multivector) -> Multivector:
    """A product that is known to be a Study number."""
    return x.product("geometric", y, (0, 4))


def exp(x: Multivector) -> Multivector:
    """A scalar commutes with everything, so it only scales the result."""
    dimension, grades = x.algebra.dimension, tuple(k for k in x.grades if k)
    if not grades:
        return x.map(jnp.exp)
    rest = x.grade(*grades)
    if grades == (2,) and 4 <= dimension <= MAX_CLOSED_FORM_DIMENSION:
        result = _exp_bivector(rest)
    elif grades in [(1,), (dimension - 1,), (dimension,)]:  # These square to scalars.
        hyperbolic = grades != (2,) or x.algebra.q > 0
        cos, sinc = numerics.cos_sinc(-rest.scalar_product(rest), hyperbolic)
        result = rest * sinc + cos
    else:
        result = _exp_by_squaring(rest)
    return result * jnp.exp(x.components[0]) if 0 in x.grades else result


def _exp_bivector(bivector: Multivector) -> Multivector:
    a, quadvector, q = _study_parts(-_symmetric_product(bivector, bivector))
    assert quadvector is not None
    cos, sinc = study.cos_sinc(a, q, bivector.algebra.q > 0)
    turned = (quadvector * sinc[1] + sinc[0]).product("geometric", bivector, (2,))
    return turned + quadvector * cos[1] + cos[0]


def _exp_by_squaring(x: Multivector) -> Multivector:
    """A Taylor series of `exp(x / 2**k) - 1`, then k squarings; k is chosen for each element."""
    algebra = x.algebra
    step = 1 if any(k % 2 for k in x.grades) else 2
    x = x.grade(*range(0, algebra.dimension + 1, step))
    table = algebra.table("geometric", x.blades, x.blades, x.blades)
    # Null blades are nilpotent, so their size does not slow the series down.
    bound = lax.stop_gradient(sum(map(jnp.abs, x.metric_components())))
    squarings = jnp.maximum(jnp.frexp(bound)[1], 0)
    scaled = jnp.ldexp(jnp.stack(x.components), -squarings)
    degree = (19 if x.dtype == jnp.float64 else 11) + algebra.r

    def horner(total: Array, k: Any) -> tuple[Array, None]:
        return (scaled + contract(table, scaled, total, axis=0)) / k, None

    def square(total: Array, k: Any) -> tuple[Array, None]:
        def squared() -> Array:
            return jnp.where(
                k < squarings, 2 * total + contract(table, total, total, axis=0), total
            )

        return lax.cond(jnp.any(k < squarings), squared, lambda: total), None

    total, _ = lax.scan(horner, scaled / degree, np.arange(degree - 1, 0, -1, dtype=x.dtype))
    total, _ = lax.scan(square, total, np.arange(MAX_SQUARINGS))
    total = jnp.where(squarings > MAX_SQUARINGS, jnp.nan, total)
    return dataclasses.replace(x, components=jnp.unstack(total)) + 1


def _check_dimension(x: Multivector) -> None:
    if x.algebra.dimension > MAX_CLOSED_FORM_DIMENSION:
        raise ValueError(
            f"log, sqrt and to_rotor need at most {MAX_CLOSED_FORM_DIMENSION} dimensions; "
            f"{x.algebra} has {x.algebra.dimension}."
        )


def _polar(x: Multivector) -> Multivector:
    """The rotor r of `x = s r`, where s is a Study number."""
    a, quadvector, q = _study_parts(_symmetric_product(x, ~x))
    even, odd = study.inverse_sqrt(a, q)
    return x * even if quadvector is None else (quadvector * odd + even) * x


def to_rotor(x: Multivector) -> Multivector:
    """Divide the even part by the square root of its Study norm."""
    _check_dimension(x)
    x = x.even()
    x = x / numerics.magnitude(x.metric_components())
    return _polar(x + jnp.where(x.squared_norm() == 0, 1, 0))


def _size(x: Multivector) -> Array:
    return sum((jnp.abs(component) for component in x.components), jnp.zeros((), x.dtype))


def _split_scale(x: Multivector) -> tuple[Array, Multivector]:
    """The norm and the unit rotor of x; NaN where x is not a positive multiple of a rotor."""
    _check_dimension(x)
    norm = x.norm()
    rotor = (x / norm).grade(*range(0, x.algebra.dimension + 1, 2))
    size = _size(rotor)
    defect = _size(_symmetric_product(rotor, ~rotor) - 1) / size
    if any(k % 2 for k in x.grades):
        defect += _size(x.odd()) / norm
    poison = jnp.where(defect <= ROTOR_TOLERANCE * size, 1, jnp.nan)
    return norm * poison, rotor * poison


def _halve(rotor: Multivector) -> Multivector:
    """The principal square root of a unit rotor: the rotor nearest `1 + rotor`."""
    shifted = rotor + 1
    shifted = shifted / numerics.magnitude(shifted.metric_components())
    a, _, q = _study_parts(_symmetric_product(shifted, ~shifted))
    singular = (a <= 0) if q is None else (a <= 0) & (q >= 0)
    # A full turn has no plane of its own. For -1 any will do; otherwise halve -rotor, which is
    # the same motion.
    fallback = 1 - rotor
    algebra = rotor.algebra
    planes = [
        i for i in rotor.blades if algebra.blade_grades[i] == 2 and algebra.blade_norms[i] > 0
    ]
    if planes:
        plane = algebra.blade(algebra.blade_names[planes[0]], rotor.dtype)
        fallback = where(_size(rotor.grade(2)) == 0, plane, fallback)
    return _polar(where(singular, fallback, shifted))


def sqrt(x: Multivector) -> Multivector:
    """The root of the norm times the root of the rotor."""
    norm, rotor = _split_scale(x)
    return _halve(rotor) * jnp.sqrt(norm)


def log(x: Multivector) -> Multivector:
    """`B = 4 arctan(tan(B / 4))`: the quarter angle stays clear of the tangent's poles."""
    norm, rotor = _split_scale(x)
    if x.algebra.dimension < 2:
        return rotor.map(lambda sign: jnp.log(sign * norm))
    root, hyperbolic = _halve(rotor), x.algebra.q > 0
    cosine = root.grade(*(k for k in root.grades if k != 2))
    tangent = (cosine + 1).inverse().product("geometric", root.grade(2), (2,))
    a, quadvector, q = _study_parts(-_symmetric_product(tangent, tangent))
    even, odd = study.atanc(a, q, hyperbolic)
    factor = even if quadvector is None else quadvector * odd + even
    return tangent.product("geometric", factor * 4, (2,)) + jnp.log(norm)
