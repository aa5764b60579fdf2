"""The logarithm of a rotor, and the powers that are built on it.

A rotor is `C + B`, where B is its bivector part. Below six dimensions C is a Study number, the
cosine of the logarithm, which is therefore `B * angle_over_sine(C)`. That fails where the angles
of two planes add up to a full turn of the motion; there, a half turn is taken off first.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from geojax.algebra import exponential, matrices, numerics, planes, polar, study_numbers
from geojax.algebra.arithmetic import Element
from geojax.algebra.blades import split_blades
from geojax.algebra.contraction import contract
from geojax.algebra.fusion import stored
from geojax.algebra.layout import where
from geojax.algebra.matrix_logarithm import log_by_matrices
from geojax.algebra.table import Table


def log(x: Element, tolerance: float) -> Element:
    """`log(x.norm())` plus a bivector, or for `a + X` with a scalar `X * X`, a multiple of X."""
    if x.algebra.dimension < 2 and x.grades == (0,):
        return x.map(jnp.log)
    shrink = numerics.shrink(x.metric_components())
    scaled = x * shrink
    if exponential.squares_to_scalar(x) and x.grades[-1] != 2:
        scalar, rest = scaled.coefficient("1"), scaled.grade(x.grades[-1])
        t, hyperbolic = exponential.negative_square(rest)
        square = scalar * scalar + t
        spoil = numerics.nan_unless(scaled.is_resolved(square))
        direction = rest * (numerics.atanc(t, scalar, hyperbolic) * spoil)
    else:
        square, direction = scaled.squared_norm(), motion_log(x, tolerance, shortest=False)
    size = jnp.log(square) / 2 - jnp.log(shrink) + 0 * lax.stop_gradient(direction.components[0])
    return x.with_components([size, *direction.components], [0, *direction.grades])


def power(x: Element, exponent: Array, tolerance: float) -> Element:
    """`exp(exponent * log(x))`, and for x = 0 whatever a number would give."""
    zero = numerics.largest(x.components) == 0
    result = exponential.exp(log(x + jnp.where(zero, 1, 0), tolerance) * exponent)
    return result * jnp.where(zero, 0.0 ** lax.stop_gradient(exponent), 1)


def motion_log(x: Element, tolerance: float, shortest: bool) -> Element:
    """The bivector whose exponential is x over its norm; NaN unless that is a rotor.

    With `shortest`, it may be that of -x, which is the same motion.
    """
    algebra, factor = x.algebra, numerics.shrink(x.metric_components())
    one_angle = polar.has_one_angle(algebra)
    negative = x.coefficient("1") < 0
    x = x * (jnp.where(negative, -factor, factor) if shortest or one_angle else factor)
    even = x.grade(*algebra.even_grades)
    square = even.squared_norm()
    valid = polar.is_even(x, tolerance) & polar.has_scalar_norm(even, tolerance)
    spoil = numerics.nan_unless(valid & even.is_resolved(square) if algebra.q else valid)
    if not one_angle:
        result = _several_angles(stored(even * (lax.rsqrt(square) * spoil)))
    elif shortest:
        return _one_angle(even, spoil)
    else:
        short = stored(_one_angle(even, spoil))
        result = short + _full_turn(short, negative)
    if not algebra.r or algebra.dimension < 3:
        return result
    # Near a full turn, a shift becomes a turn about an axis too far away to give it back.
    limit = tolerance / numerics.eps(x.dtype) / 4 * numerics.largest(even.components)
    return result * numerics.nan_unless(numerics.largest(result.components) <= limit)


def _one_angle(x: Element, spoil: Array) -> Element:
    """Where there is room for only one plane that is not null. x has a scalar part >= 0."""
    scalar, bivector = x.components[0] * spoil, x.grade(2)
    t, hyperbolic = exponential.negative_square(bivector)
    factor = numerics.acute_atanc(t, scalar, hyperbolic)
    if 4 not in x.grades:
        return bivector * factor
    factors = factor, numerics.atanc_excess(t, scalar, hyperbolic)
    return study_numbers.times_bivector(factors, x, bivector)


def _full_turn(bivector: Element, wanted: Array) -> Element:
    """What to add to a bivector with one angle, where wanted, to negate its exponential."""
    dtype, size, screws = bivector.dtype, bivector.squared_norm(), bivector.algebra.dimension > 3
    turns = wanted & (size > 1e-24)
    axis, inverse = bivector, 1 / jnp.where(turns, size, 1)
    for _ in range(2 * screws):  # Leave out the shift along the axis, which may dwarf the turn.
        axis = study_numbers.times_bivector((jnp.ones((), dtype), inverse / 2), axis ^ axis, axis)
    # If it hardly turns, any plane that commutes with it will do, and is better determined.
    constant = lax.stop_gradient(bivector)
    resting = planes.resting_plane(constant)
    doubt = numerics.eps(dtype) * jnp.minimum(numerics.largest(bivector.ideal_components()), 1)
    rests = (~turns | (size <= doubt * screws)) & planes.commute(resting, constant)
    angle = jnp.where(wanted, math.pi * numerics.nan_unless(rests | turns), 0)
    return axis * jnp.where(rests, 0, -angle * jnp.sqrt(inverse)) + resting * (angle * rests)


@jax.custom_jvp
def _several_angles(rotor: Element) -> Element:
    closed = rotor.algebra.dimension <= polar.MAX_CLOSED_FORM_DIMENSION and not rotor.algebra.r
    return _two_angles(rotor) if closed else log_by_matrices(rotor)


@_several_angles.defjvp
def _several_angles_jvp(
    primals: tuple[Element], tangents: tuple[Element]
) -> tuple[Element, Element]:
    """Invert the derivative of exp, which is smooth where the choice of planes is not."""
    (rotor,), (change,) = primals, tangents
    result = _several_angles(rotor)
    twist = (~rotor).product("geometric", change, (2,)).to_array(compact=True)
    table = rotor.algebra.table("commutator", *[result.blades] * 3)
    left, right, out = table.indices.T
    size = len(result.blades)
    adjoint = Table((size, size**2), np.stack([left, out * size + right], -1), -2 * table.values)
    matrix = contract(adjoint, result.to_array(compact=True)).reshape(*result.shape, size, size)
    step = jnp.sum(matrices.inverse(matrices.mean_exponential(matrix)) * twist[..., None, :], -1)
    return result, result.with_components(split_blades(step), [2])


def _two_angles(rotor: Element) -> Element:
    def margin(x: Element) -> Array:
        """How far the cosine's lower eigenvalue is from -1."""
        return 1 + x.components[0] - numerics.safe_sqrt(x.grade(4).squared_norm())

    plane = stored(_turning_plane(rotor))
    # A plane with large coefficients, such as a far axis, loses its angle to their rounding.
    size = numerics.sum_of_squares(plane.components)
    rounding = 2 * numerics.eps(rotor.dtype) * size * jnp.sqrt(size)
    held = rounding <= numerics.tolerance(rotor.dtype) * numerics.largest(rotor.components)
    halve = (margin(rotor) < 0.1) & planes.commute(plane, rotor.grade(2)) & held
    rest = stored(where(halve, -plane * rotor, rotor))
    scalar = rest.components[0] * numerics.nan_unless(
        margin(rest) > 4 * numerics.tolerance(rotor.dtype)
    )
    factor = study_numbers.angle_over_sine(scalar, rest.grade(4).squared_norm())
    result = study_numbers.times_bivector(factor, rest, rest.grade(2))
    return where(halve, result + plane * (math.pi / 2), result)


def _turning_plane(rotor: Element) -> Element:
    """A unit plane that commutes with the rotor, and in which it turns the most; else NaN.

    That is `B / sqrt(-B * B)`. In an isoclinic rotation B leaves the plane open, and the root is
    singular. So B gets a nudge, which repeated division by a root kept from 0 then magnifies.
    """
    dtype, bivector, quadvector = rotor.dtype, rotor.grade(2), rotor.grade(4)
    eps, q = numerics.eps(dtype), quadvector.squared_norm()
    nudge = (eps * planes.generic(len(bivector.blades))).astype(dtype)
    start = bivector + bivector.with_components(list(nudge), [2])
    if rotor.algebra.dimension > 4:  # If B is mere rounding, Q still says where the planes lie.
        inside = quadvector.product(
            "geometric", stored(quadvector.product("geometric", start, (2,))), (2,)
        )
        start = where(q > 0.25, stored(inside), start)

    def divide(_: int, plane: Element) -> Element:
        a, square = plane.squared_norm(), -(plane ^ plane)
        factor = study_numbers.inverse_sqrt(a, jnp.minimum(square.squared_norm(), a * a * 63 / 64))
        return stored(study_numbers.times_bivector(factor, square, plane))

    # Spacetime has no isoclinic rotations, so there one division is exact, and a second polishes.
    spacetime = rotor.algebra.dimension == 4 and rotor.algebra.q % 2
    passes = 2 if spacetime else jnp.finfo(dtype).nmant // 4 + 4
    plane = lax.fori_loop(0, passes, divide, stored(start))
    # A null B does not turn at all.
    size = numerics.sum_of_squares(bivector.metric_components())
    turning = jnp.abs(bivector.squared_norm()) + jnp.sqrt(
        jnp.abs((bivector ^ bivector).squared_norm())
    )
    rests = (turning <= 8 * eps * size) & (q < 0.25)
    if spacetime:  # Nor does a pure boost, whose nudge may be lost in rounding.
        rests |= ~jnp.isfinite(plane.squared_norm())
    plane = where(rests, planes.resting_plane(bivector), plane)
    return plane * numerics.nan_unless(
        jnp.abs(plane.squared_norm() - 1) < numerics.tolerance(dtype)
    )
