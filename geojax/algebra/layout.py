"""The storage of a multivector, and everything it does as an array rather than as algebra."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, Self, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

if TYPE_CHECKING:
    from geojax.algebra.algebra import Algebra

Axes = int | tuple[int, ...] | None
Function = TypeVar("Function", bound=Callable[..., Any])
Stored = TypeVar("Stored", bound="BladeArrays")


def compiled(*static: str) -> Callable[[Function], Function]:
    """`jax.jit` with the named arguments static, so that a call outside jit is one dispatch."""
    return cast(Any, functools.partial(jax.jit, static_argnames=static))


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class BladeArrays:
    """One array for each blade of some grades, all of one shape and dtype."""

    algebra: Algebra = dataclasses.field(metadata={"static": True})
    grades: tuple[int, ...] = dataclasses.field(metadata={"static": True})
    components: tuple[Array, ...]

    # Makes `numpy_array * x` call our reflected operator, and not build an array of objects.
    __array_ufunc__ = None

    @property
    def blades(self) -> tuple[int, ...]:
        """The position in the algebra of each stored blade."""
        return self.algebra.blade_indices(*self.grades)

    @property
    def shape(self) -> tuple[int, ...]:
        """The batch shape; there is no blade axis."""
        return self.components[0].shape

    @property
    def ndim(self) -> int:
        """The number of batch axes."""
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype:
        """The type of the coefficients."""
        return self.components[0].dtype

    def map(self, function: Callable[[Array], Array]) -> Self:
        """Apply a function to each blade's array."""
        return type(self)(self.algebra, self.grades, tuple(map(function, self.components)))

    def grade(self, *grades: int) -> Self:
        """The part of the given grades, stored as exactly those; absent ones become zeros."""
        if not grades:
            raise ValueError("Name at least one grade.")
        stored = dict(zip(self.blades, self.components, strict=True))
        wanted = self.algebra.blade_indices(*grades)
        if missing := set(wanted) - set(stored):
            stored |= dict.fromkeys(missing, jnp.zeros_like(self.components[0]))
        return type(self)(
            self.algebra, tuple(sorted(set(grades))), tuple(stored[i] for i in wanted)
        )

    def coefficient(self, name: str) -> Array:
        """The coefficient of one blade, such as `"e12"`, or `"1"` for the scalar."""
        index = self.algebra.blade_index(name)
        part = self.grade(self.algebra.blade_grades[index])
        return part.components[part.blades.index(index)]

    @compiled("compact")
    def to_array(self, *, compact: bool = False) -> Array:
        """`(..., n)`, with zeros in the absent grades; if `compact`, the stored blades alone."""
        whole = self if compact else self.grade(*range(self.algebra.dimension + 1))
        return jnp.stack(whole.components, axis=-1)

    @compiled("dtype")
    def astype(self, dtype: DTypeLike) -> Self:
        """Convert the coefficients."""
        return self.map(lambda x: x.astype(dtype))

    def reshape(self, *shape: Any) -> Self:
        """Reshape the batch axes."""
        return self._apply(jnp.reshape, tuple(np.ravel(shape).astype(int).tolist()))

    def broadcast_to(self, shape: Sequence[int]) -> Self:
        """Broadcast the batch axes."""
        return self._apply(jnp.broadcast_to, tuple(shape))

    def transpose(self, axes: Sequence[int] | None = None) -> Self:
        """Permute the batch axes."""
        return self._apply(jnp.transpose, None if axes is None else tuple(axes))

    @compiled("axis", "keepdims")
    def sum(self, axis: Axes = None, keepdims: bool = False) -> Self:
        """Sum over batch axes."""
        return self.map(lambda x: x.sum(axis, keepdims=keepdims))

    @compiled("axis", "keepdims")
    def mean(self, axis: Axes = None, keepdims: bool = False) -> Self:
        """Average over batch axes."""
        return self.map(lambda x: x.mean(axis, keepdims=keepdims))

    @compiled("function", "argument")
    def _apply(self, function: Callable[[Array, Any], Array], argument: Any) -> Self:
        return self.map(lambda x: function(x, argument))

    def __getitem__(self, index: Any) -> Self:
        parts = index if isinstance(index, tuple) else (index,)
        if any(isinstance(part, str) for part in parts):
            raise TypeError(
                f"Indexing selects batch elements; use .coefficient({index!r}) for a blade."
            )
        positions = [np.asarray(part) if isinstance(part, list) else part for part in parts]
        if any(getattr(part, "dtype", type(part)) == np.dtype(bool) for part in positions):
            return self.map(
                lambda x: x[tuple(positions)]
            )  # The shape depends on the mask's values.
        # Slices cannot be hashed before Python 3.12, so the static part holds their bounds.
        pattern = tuple(
            (part.start, part.stop, part.step)
            if isinstance(part, slice)
            else (part if part is None or part is ... else "position")
            for part in parts
        )
        return self._index(
            pattern, [x for x, kind in zip(positions, pattern, strict=True) if kind == "position"]
        )

    @compiled("pattern")
    def _index(self, pattern: tuple[Any, ...], positions: list[Any]) -> Self:
        given = iter(positions)
        index = tuple(
            slice(*kind) if isinstance(kind, tuple) else next(given) if kind == "position" else kind
            for kind in pattern
        )
        return self.map(lambda x: x[index])

    def __len__(self) -> int:
        return len(self.components[0])

    def __iter__(self) -> Iterator[Self]:
        return (self[i] for i in range(len(self)))

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("A Multivector is not an array; call .to_array() for its coefficients.")

    def __repr__(self) -> str:
        names = [self.algebra.blade_names[i] for i in self.blades]
        if not all(
            isinstance(x, np.ndarray | Array) and not isinstance(x, jax.core.Tracer)
            for x in self.components
        ):
            return f"Multivector({self.algebra}, {dict(zip(names, self.components, strict=True))})"
        values = dict(zip(names, (np.asarray(x, float) for x in self.components), strict=True))
        if self.ndim:
            show = functools.partial(np.array2string, precision=4, threshold=8, suppress_small=True)
            lines = [f"  {name}: {show(x, prefix=f'  {name}: ')}" for name, x in values.items()]
            return "\n".join([f"Multivector({self.algebra}, shape={self.shape})", *lines])
        terms = [f"{x:.4g}" + f" {name}" * (name != "1") for name, x in values.items() if x]
        return " + ".join(terms).replace("+ -", "- ") or "0"


def with_common_grades(items: Sequence[Stored]) -> list[Stored]:
    """Store each with the grades of all."""
    check_same_algebra(*items)
    grades = {grade for x in items for grade in x.grades}
    return [x.grade(*grades) for x in items]


def check_same_algebra(*items: BladeArrays) -> None:
    """Refuse to mix algebras."""
    for x in items[1:]:
        if x.algebra != items[0].algebra:
            raise ValueError(
                f"Expected a multivector of {items[0].algebra}; got one of {x.algebra}."
            )


@compiled("axis")
def stack(items: Sequence[Stored], axis: int = 0) -> Stored:
    """Join multivectors along a new batch axis."""
    return jax.tree.map(lambda *xs: jnp.stack(xs, axis), *with_common_grades(items))


@compiled("axis")
def concatenate(items: Sequence[Stored], axis: int = 0) -> Stored:
    """Join multivectors along an existing batch axis."""
    return jax.tree.map(lambda *xs: jnp.concatenate(xs, axis), *with_common_grades(items))


@compiled()
def where(condition: Array, chosen: Stored, otherwise: Stored) -> Stored:
    """Choose between two multivectors, element by element of the batch."""
    return jax.tree.map(
        functools.partial(jnp.where, condition), *with_common_grades([chosen, otherwise])
    )
