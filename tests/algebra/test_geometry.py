import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.linalg import expm, logm
from scipy.spatial.transform import Rotation, Slerp

from geojax.algebra import conformal, contract, pga, rotations

close = functools.partial(np.testing.assert_allclose, rtol=0, atol=1e-5)
SPECIAL = Rotation.from_rotvec([[0, 0, 0], [1e-5, 0, 0], *(3.1415 * np.eye(3))])
TURNS = Rotation.concatenate([Rotation.random(11, rng=0), SPECIAL])
P, V, SHIFT = np.random.default_rng(0).normal(size=(3, 16, 3))
RIGID = np.tile(np.eye(4), (16, 1, 1))
RIGID[:, :3, :3], RIGID[:, :3, 3] = TURNS.as_matrix(), SHIFT


def test_every_form_of_a_rotation_agrees_with_scipy():
    vector = TURNS.as_rotvec()
    for rotor in [
        rotations.from_scipy(TURNS),
        rotations.from_quaternion(-3 * TURNS.as_quat(scalar_first=True), order="wxyz"),
        rotations.from_matrix(TURNS.as_matrix()),
        rotations.from_rotation_vector(vector),
        rotations.from_axis_angle(2 * vector, TURNS.magnitude()),
    ]:
        close(rotor.sandwich(rotations.SPACE.vector(V)).to_array(compact=True), TURNS.apply(V))
        close(rotations.to_matrix(rotor), TURNS.as_matrix())
        close(rotations.to_rotation_vector(rotor), vector)
        axis, angle = rotations.to_axis_angle(rotor)
        close(axis * angle[:, None], vector)
        close((rotations.to_scipy(rotor) * TURNS.inv()).magnitude(), 0)


def test_half_turn_matrix_and_mirror():
    half_turn = jnp.diag(jnp.array([1.0, -1, -1]))
    close(abs(rotations.from_matrix(half_turn).to_array(compact=True)), [0, 0, 0, 1])
    assert np.isfinite(
        jax.jit(jax.jacrev(lambda m: rotations.from_matrix(m).to_array()))(half_turn)
    ).all()
    assert np.isnan(rotations.from_matrix(-half_turn).coefficient("1"))


def test_rotation_vector_is_smooth_at_zero():
    jacobian = jax.jacrev(lambda v: rotations.to_rotation_vector(rotations.from_rotation_vector(v)))
    close(jax.jit(jacobian)(jnp.zeros(3)), np.eye(3))


def test_interpolation_is_slerp_for_either_sign():
    fractions = np.linspace(0, 1, 16)
    start, end = rotations.from_scipy(TURNS[0]), rotations.from_scipy(TURNS[1])
    for target in (end, -end):
        close(
            rotations.to_matrix(start.interpolate(target, fractions)),
            Slerp([0, 1], TURNS[:2])(fractions).as_matrix(),
        )


def test_interpolation_of_motors_is_a_screw():
    between = pga.from_matrix(RIGID[0]).interpolate(pga.from_matrix(RIGID[1]), 0.3)
    close(
        pga.to_matrix(between), RIGID[0] @ expm(0.3 * logm(np.linalg.inv(RIGID[0]) @ RIGID[1]).real)
    )


def test_motors_move_every_object_as_their_matrices_do():
    motor = pga.from_matrix(RIGID)
    p, v = TURNS.apply(P) + SHIFT, TURNS.apply(V)
    close(pga.to_matrix(motor), RIGID)
    close(pga.to_point(motor.sandwich(pga.point(P))), p)
    close(pga.to_direction(motor.sandwich(pga.direction(V))), v)
    foot = v * np.sum(p * v, -1, keepdims=True) / np.sum(v * v, -1, keepdims=True)
    close(pga.to_plane(motor.sandwich(pga.plane(V, P))), (v, foot))
    close(pga.to_line(motor.sandwich(pga.line(V, P))), (v, p - foot))


def test_join_meet_mirror_and_turn_about_a_line():
    close((pga.point(P) & pga.point(P + V)).to_array(), pga.line(V, P).to_array())
    close(pga.to_point(pga.line(V, P) ^ pga.plane(V, P)), P)
    close(pga.to_point(pga.plane([0, 0, 1], [0, 0, 1]).sandwich(pga.point([1, 2, 3]))), [1, 2, -1])
    quarter = (-np.pi / 4 * pga.line([0, 0, 1], [1, 0, 0])).exp()
    close(pga.to_point(quarter.sandwich(pga.point([2, 0, 0]))), [1, 1, 0])


def test_conformal_points():
    x = conformal.point(P)
    close(-2 * x.scalar_product(conformal.point(V)), np.sum((P - V) ** 2, -1))
    turned = rotations.from_scipy(TURNS, algebra=conformal.ALGEBRA).sandwich(x)
    close(
        conformal.to_point(3 * conformal.translator(SHIFT).sandwich(turned)),
        TURNS.apply(P) + SHIFT,
        atol=1e-4,
    )


def test_bad_coordinates_are_named():
    with pytest.raises(ValueError, match=r"positions of shape \(..., 3\); got shape \(2,\)"):
        pga.point([1, 2])
    with pytest.raises(ValueError, match="'wxyz' or 'xyzw'"):
        rotations.from_quaternion([1, 0, 0, 0], order="w")
    with pytest.raises(
        ValueError, match=r"multivector of Algebra\(3, 0, 1\); got ndarray|got .*Tracer"
    ):
        pga.to_point(np.ones(16))


@pytest.mark.reference
def test_matches_gatr(reference_dir, x64):
    data = np.load(reference_dir / "reference" / "pga_primitives.npz")
    x, y = (pga.ALGEBRA.multivector(data[name]) for name in "xy")
    ours = {
        "geometric_product": x * y,
        "outer_product": x ^ y,
        "dual": x.dual(),
        "reverse": ~x,
        "grade_involution": x.involution(),
        "embed_point": pga.point(data["vec"]),
        "embed_translation": pga.translator(data["vec"]),
        "embed_plane": pga.plane(data["normal"], data["vec"]),
        "embed_rotation": rotations.from_quaternion(
            data["quaternion"], order="xyzw", algebra=pga.ALGEBRA
        ),
        "embed_ray": pga.from_pluecker(data["ray"]),
    }
    for name, result in ours.items():
        close(result.to_array(), data[name], atol=1e-12, err_msg=name)
    close(x.norm(), data["norm"][..., 0], atol=1e-12)
    close(x.scalar_product(~y), data["inner_product"][..., 0], atol=1e-12)
    join = contract(pga.ALGEBRA.table("join"), data["x"], data["y"])
    close(join * data["reference"][..., 14:15], data["join"], atol=1e-12)
