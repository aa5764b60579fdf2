"""Measure and assert the equivariance of any function of typed arrays.

The group acts through NumPy matrices in float64, so a check shares no code with what it checks.

Example:
    >>> a, b = np.random.default_rng(0).normal(size=(2, 5, 3))
    >>> assert_equivariant(np.cross, (a, b), inputs="vector", outputs="axial", group="O(3)")
    >>> equivariance_error(np.cross, (a, b), inputs="vector", outputs="vector", group="O(3)") > 1
    True
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from geojax.algebra import Algebra, Multivector
from geojax.algebra.cayley import blade_masks

__all__ = ["Permuted", "assert_equivariant", "equivariance_error"]

GROUPS = ("SO(3)", "O(3)", "SE(3)", "E(3)", "permutation")
KINDS = ("scalar", "pseudoscalar", "point", "vector", "axial", "multivector")


@dataclasses.dataclass(frozen=True)
class Permuted:
    """A kind whose array is also shuffled along `axis`, alike for every array so marked."""

    kind: str | Algebra
    axis: int = 0


@dataclasses.dataclass(frozen=True)
class _Element:
    """`x -> matrix x + shift`, and the seed of a shuffle."""

    matrix: NDArray
    shift: NDArray
    seed: int

    def on_vectors(self, algebra: Algebra) -> NDArray:
        linear = np.eye(algebra.dimension)
        linear[algebra.r : algebra.r + 3, algebra.r : algebra.r + 3] = self.matrix
        along = self.shift @ self.matrix
        if algebra == Algebra(3, 0, 1):
            linear[0, 1:] = -along
        elif algebra == Algebra(4, 1):
            weight = np.array([-1, 1])
            linear[:3, 3:] = np.outer(self.shift, weight)
            linear[3:, :3] = along
            linear[3:, 3:] += self.shift @ self.shift / 2 * weight
        return linear

    def on_blades(self, algebra: Algebra) -> NDArray:
        """A linear map acts on the blades of each grade by its minors."""
        if algebra not in (Algebra(3), Algebra(3, 0, 1), Algebra(4, 1)):
            raise ValueError(f"Space acts on Cl(3,0), Cl(3,0,1) and Cl(4,1); got {algebra}.")
        linear = self.on_vectors(algebra)
        members = [
            np.flatnonzero(mask >> np.arange(algebra.dimension) & 1)
            for mask in blade_masks(algebra.dimension)
        ]
        return np.array(
            [
                [np.linalg.det(linear[np.ix_(i, j)]) if len(i) == len(j) else 0 for j in members]
                for i in members
            ]
        )

    def on_array(self, kind: Any, x: NDArray) -> NDArray:
        if isinstance(kind, Permuted):
            order = np.random.default_rng(self.seed).permutation(x.shape[kind.axis])
            # One cycle through all places, so that nothing stays where it was.
            cycle = np.roll(order, 1)[np.argsort(order)]
            return self.on_array(kind.kind, np.take(x, cycle, kind.axis))
        if not isinstance(kind, Algebra) and kind not in KINDS:
            raise ValueError(
                f"Unknown kind {kind!r}; choose from {', '.join(KINDS)} or an Algebra."
            )
        if kind == "multivector":
            raise ValueError("For a plain array of multivectors, give its Algebra as the kind.")
        handedness = np.sign(np.linalg.det(self.matrix))
        if kind in ("scalar", "pseudoscalar"):
            return x if kind == "scalar" else x * handedness
        linear = self.on_blades(kind) if isinstance(kind, Algebra) else self.matrix
        if x.shape[-1:] != (len(linear),):
            raise ValueError(
                f"Expected a last axis of {len(linear)} for {kind}; got shape {x.shape}."
            )
        return x @ linear.T * (handedness if kind == "axial" else 1) + (
            self.shift if kind == "point" else 0
        )

    def on_leaf(self, kind: Any, x: Any) -> Any:
        if isinstance(x, Multivector):
            permuted = isinstance(kind, Permuted)
            if (kind.kind if permuted else kind) not in ("multivector", x.algebra):
                raise ValueError(f"A Multivector has the kind 'multivector'; got {kind!r}.")
            kind = Permuted(x.algebra, range(x.ndim)[kind.axis]) if permuted else x.algebra
            return x.algebra.multivector(self.on_leaf(kind, x.to_array())).grade(*x.grades)
        if kind == "scalar":
            return x
        moved = self.on_array(kind, np.asarray(x))
        dtype = np.asarray(x).dtype
        moved = moved.astype(dtype) if jnp.issubdtype(dtype, jnp.floating) else moved
        return jnp.asarray(moved) if isinstance(x, jax.Array) else moved

    def act(self, kinds: Any, tree: Any) -> Any:
        def on_subtree(kind: Any, subtree: Any) -> Any:
            return jax.tree.map(lambda x: self.on_leaf(kind, x), subtree, is_leaf=_is_multivector)

        return jax.tree.map(on_subtree, kinds, tree)


def _is_multivector(x: Any) -> bool:
    return isinstance(x, Multivector)


def _draw(group: str, trial: int, rng: np.random.Generator) -> _Element:
    matrix = np.eye(3) if group == "permutation" else Rotation.random(rng=rng).as_matrix()
    if group in ("O(3)", "E(3)") and trial % 2 == 0:
        matrix = -matrix
    shift = rng.normal(size=3) if group in ("SE(3)", "E(3)") else np.zeros(3)
    return _Element(matrix, shift, int(rng.integers(2**32)))


def _arrays(tree: Any) -> list[NDArray]:
    leaves = jax.tree.leaves(tree, is_leaf=_is_multivector)
    return [np.asarray(x.to_array() if _is_multivector(x) else x, float) for x in leaves]


def equivariance_error(
    function: Callable[..., Any],
    args: Sequence[Any],
    *,
    inputs: Any,
    outputs: Any,
    group: str = "O(3)",
    trials: int = 4,
    seed: int = 0,
) -> float:
    """The worst `|f(g x) - g f(x)| / |f(x)|` over the output arrays and random group elements g.

    A kind says how an array transforms: `"scalar"` (not at all, so also masks and parameters),
    `"pseudoscalar"`, `"point"`, `"vector"`, `"axial"`, `"multivector"` for a `Multivector`, an
    `Algebra` for a plain array of its multivectors, or `Permuted(kind, axis)`.

    Args:
        function: Called as `function(*args)`.
        args: Its arguments, each any pytree.
        inputs: A kind for each argument; like `in_axes`, one kind may stand for a whole subtree.
        outputs: Likewise for the result.
        group: `"SO(3)"`, `"O(3)"`, `"SE(3)"`, `"E(3)"`, or `"permutation"` alone. Kinds marked
            `Permuted` are shuffled under every group. Shifts are standard normal.
        trials: How many elements to try. In O(3) and E(3) the first, third and so on reflect.
        seed: Of the elements.

    Returns:
        The error; NaN if an output is not finite.
    """
    if group not in GROUPS:
        raise ValueError(f"Unknown group {group!r}; choose from {', '.join(GROUPS)}.")
    if not isinstance(args, tuple | list) or trials < 1:
        raise ValueError("Expected a tuple of arguments and at least one trial.")
    args, inputs = tuple(args), tuple(inputs) if isinstance(inputs, list) else inputs
    if group == "permutation" and not any(isinstance(k, Permuted) for k in jax.tree.leaves(inputs)):
        raise ValueError("Nothing to permute: mark inputs with Permuted(kind, axis).")
    result = function(*args)
    rng, errors = np.random.default_rng(seed), []
    for trial in range(trials):
        element = _draw(group, trial, rng)
        actual, expected = function(*element.act(inputs, args)), element.act(outputs, result)
        for got, wanted, plain in zip(*map(_arrays, (actual, expected, result)), strict=True):
            scale = np.linalg.norm(plain) or np.linalg.norm(got) or 1
            errors.append(np.linalg.norm(got - wanted) / scale)
    return float(np.max(errors))


def assert_equivariant(
    function: Callable[..., Any],
    args: Sequence[Any],
    *,
    group: str = "O(3)",
    tolerance: float = 1e-5,
    **options: Any,
) -> None:
    """Raise `AssertionError` unless `equivariance_error`, with these options, is in tolerance."""
    error = equivariance_error(function, args, group=group, **options)
    if not error <= tolerance:
        raise AssertionError(
            f"Not equivariant under {group}: relative error {error:.3g} exceeds {tolerance:g}."
        )
