"""How each library is called for a case of `algebra.py`, and how its result is read."""

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from geojax import Algebra, Multivector
from geojax.algebra import lie, pga, rotations

OURS = {
    "product": operator.mul,
    "compose": operator.mul,
    "sandwich": Multivector.sandwich,
    "exp": Multivector.exp,
    "log": Multivector.log,
}
SPACE, PGA = rotations.SPACE, pga.ALGEBRA


class Case(NamedTuple):
    algebra: Algebra
    operation: str
    operands: list[Multivector]
    result: Multivector
    backward: bool


class Entry(NamedTuple):
    """`function(*args)`, and how to read its result as an array of the result's blades."""

    function: Callable[..., Any]
    args: list[Any]
    read: Callable[[Any], Any] | None
    jit: bool = True


def compact(x: Multivector) -> np.ndarray:
    return np.stack(x.components, -1)


def padded(x: Multivector) -> np.ndarray:
    whole = np.zeros((*x.shape, x.algebra.size), "float32")
    whole[:, x.blades] = compact(x)
    return whole


def addition(case: Case) -> Entry:
    """The limit: `a + b`, sized to read and write as many bytes as the case must."""
    numbers = sum(len(x.blades) for x in (*case.operands, case.result)) * len(case.result)
    a, b = np.ones((2, numbers * (1 + case.backward) // 3), "float32")
    return Entry(jnp.add, [a, b], None)


def multivectors(case: Case) -> Entry:
    return Entry(OURS[case.operation], case.operands, compact)


def arrays(case: Case) -> Entry:
    def through_multivectors(*args: jax.Array) -> jax.Array:
        pairs = zip(args, case.operands, strict=True)
        operands = (case.algebra.multivector(a, x.grades) for a, x in pairs)
        return OURS[case.operation](*operands).to_array(compact=True)

    direct = case.operation == "product"
    function = case.algebra.geometric_product if direct else through_multivectors
    return Entry(function, [compact(x) for x in case.operands], np.asarray)


def jaxlie_operands(case: Case) -> list[Any]:
    """Twists and points as plain arrays, and rotors as they are."""

    def convert(x: Multivector) -> Any:
        if x.grades == (2,):
            return np.asarray(lie.to_twist(x.exp()))
        return (
            x if 0 in x.grades else np.asarray(pga.to_point(x)) if x.grades == (3,) else compact(x)
        )

    return [convert(x) for x in case.operands]


def read_jaxlie_style(case: Case, result: Any) -> np.ndarray:
    result = result[:256]
    if case.operation == "log":
        return compact(lie.generator(case.algebra, result).grade(0, 2))
    if case.operation == "sandwich":
        return compact(pga.point(result)) if case.algebra == PGA else np.asarray(result)
    return compact(result * np.sign(result.scalar_product(~case.result[:256])))


def twists_and_points(case: Case) -> Entry | None:
    """geojax as one would use jaxlie: with plain arrays for all but the group's elements."""
    if case.algebra not in (SPACE, PGA) or case.operation in ("product", "compose"):
        return None
    function = {
        "sandwich": pga.apply if case.algebra == PGA else rotations.apply,
        "exp": functools.partial(lie.from_twist, case.algebra),
        "log": lie.to_twist,
    }[case.operation]
    return Entry(function, jaxlie_operands(case), functools.partial(read_jaxlie_style, case))


def jaxlie_group(case: Case) -> Entry | None:
    if case.algebra not in (SPACE, PGA) or case.operation == "product":
        return None
    import jaxlie

    group = jaxlie.SE3 if case.algebra == PGA else jaxlie.SO3

    def convert(x: Multivector) -> Any:
        shift = [pga.to_translation(x)] if case.algebra == PGA else []
        return group(np.hstack([rotations.to_quaternion(x, order="wxyz"), *shift]))

    def read(result: Any) -> np.ndarray:
        if isinstance(result, group):
            parameters = result.parameters()[:256]
            result = rotations.from_quaternion(parameters[:, :4], order="wxyz")
            result = pga.motor(result, parameters[:, 4:]) if case.algebra == PGA else result
        return read_jaxlie_style(case, result)

    functions = {
        "compose": group.multiply,
        "sandwich": group.apply,
        "exp": group.exp,
        "log": group.log,
    }
    args = [convert(x) if isinstance(x, Multivector) else x for x in jaxlie_operands(case)]
    return Entry(functions[case.operation], args, read)


def dense(case: Case, times: Callable[..., Any], convert: Callable[..., Any], jit: bool) -> Entry:
    """Product and sandwich from a product of whole arrays."""
    signs = convert(np.float32([(-1) ** (k // 2) for k in case.algebra.blade_grades]))
    functions = {
        "product": times,
        "compose": times,
        "sandwich": lambda x, y: times(times(x, y), x * signs),
    }
    args = [convert(padded(x)) for x in case.operands]
    return Entry(functions[case.operation], args, functools.partial(read_dense, case), jit)


def read_dense(case: Case, result: Any) -> np.ndarray:
    return np.array(result[:256].tolist())[:, case.result.blades]


def einsum(case: Case) -> Entry | None:
    times = functools.partial(case.algebra.geometric_product, method="einsum")
    return None if case.operation in ("exp", "log") else dense(case, times, np.asarray, True)


def ezgatr(case: Case) -> Entry | None:
    if case.algebra != PGA or case.operation in ("exp", "log"):
        return None
    import torch
    from ezgatr.nn.functional import geometric_product

    return dense(case, geometric_product, torch.from_numpy, False)


def torch_ga(case: Case) -> Entry | None:
    if case.operation == "log":
        return None
    import torch
    from torch_ga import GeometricAlgebra

    theirs = GeometricAlgebra([float(square) for square in case.algebra.metric])
    if case.operation != "exp":
        return dense(case, theirs.geom_prod, torch.from_numpy, False)
    exp = functools.partial(theirs.exp, square_scalar_tolerance=None)
    args = [torch.from_numpy(padded(case.operands[0]))]
    return Entry(exp, args, functools.partial(read_dense, case), False)


@functools.cache
def kingdon_algebra(algebra: Algebra) -> Any:
    import kingdon

    return kingdon.Algebra(algebra.p, algebra.q, algebra.r)


def kingdon_blades(case: Case, jit: bool = True) -> Entry | None:
    """kingdon on an array per blade. Its exp takes no arrays."""
    if case.operation in ("exp", "log"):
        return None
    theirs, names = kingdon_algebra(case.algebra), ["e", *case.algebra.blade_names[1:]]
    apply = OURS | {"sandwich": operator.rshift}

    def function(*args: Any) -> list[Any]:
        operands = [
            theirs.multivector(list(blades), keys=tuple(names[i] for i in x.blades))
            for blades, x in zip(args, case.operands, strict=True)
        ]
        result = apply[case.operation](*operands)
        return [getattr(result, names[i]) for i in case.result.blades]

    return Entry(function, [x.components for x in case.operands], lambda y: np.stack(y, -1), jit)


def kingdon_arrays(case: Case) -> Entry | None:
    entry = kingdon_blades(case)
    return entry and Entry(
        lambda *args: jnp.stack(entry.function(*(jnp.unstack(a, axis=-1) for a in args)), -1),
        [compact(x) for x in case.operands],
        np.asarray,
    )


def kingdon_numpy(case: Case) -> Entry | None:
    return None if case.backward else kingdon_blades(case, jit=False)


CONTENDERS: dict[str, Callable[[Case], Entry | None]] = {
    "a+b": addition,
    "geojax": multivectors,
    "geojax-arrays": arrays,
    "geojax-twists": twists_and_points,
    "jaxlie": jaxlie_group,
    "kingdon-jit": kingdon_blades,
    "kingdon-jit-arrays": kingdon_arrays,
    "einsum": einsum,
    "kingdon-numpy": kingdon_numpy,
    "torch-ga": torch_ga,
    "ezgatr": ezgatr,
}


def with_backward(entry: Entry) -> Entry:
    def in_jax(cotangent: Any, *args: Any) -> Any:
        result, pull = jax.vjp(entry.function, *args)
        return result, pull(cotangent)

    def in_torch(cotangent: Any, *args: Any) -> Any:
        import torch

        result = entry.function(*args)
        return result, torch.autograd.grad(result, args, cotangent)

    if entry.jit:
        shapes = jax.eval_shape(entry.function, *entry.args)
        args = [jax.tree.map(lambda x: np.ones(x.shape, x.dtype), shapes), *entry.args]
    else:
        args = [entry.args[0].clone(), *(x.requires_grad_() for x in entry.args)]
    return Entry(in_jax if entry.jit else in_torch, args, lambda y: entry.read(y[0]), entry.jit)
