"""Tables and irreps of the symmetric and alternating groups, in Young's orthogonal form."""

import itertools
from collections.abc import Iterator

import numpy as np
from jaxtyping import Bool, Int

from geojax.groups.axioms import Table
from geojax.groups.irreps import sorted_irreps

Permutations = Int[np.ndarray, "count n"]
Partition = tuple[int, ...]


def all_permutations(n: int) -> Permutations:
    """The permutations of 0 .. n - 1 in lexicographic order."""
    return np.array(list(itertools.permutations(range(n))))


def is_even(permutations: Permutations) -> Bool[np.ndarray, " count"]:
    """Whether each permutation has an even number of inversions."""
    inversions = np.triu(permutations[:, :, None] > permutations[:, None, :])
    return inversions.sum(axis=(1, 2)) % 2 == 0


def composition_table(permutations: Permutations) -> Table:
    """The table of (st)(i) = s(t(i)), for a closed set in lexicographic order."""
    n = permutations.shape[1]
    place_values = n ** np.arange(n)[::-1]
    products = permutations[:, permutations]
    return np.searchsorted(permutations @ place_values, products @ place_values)


def symmetric_irreps(n: int) -> list[np.ndarray]:
    """One real orthogonal irrep per partition of n, in decreasing lexicographic order."""
    return [_young_irrep(shape) for shape in _partitions(n, n)]


def alternating_irreps(n: int) -> list[np.ndarray]:
    """The irreps of S_n restricted to the even permutations, and split where they split."""
    even = is_even(all_permutations(n))
    irreps = []
    for shape in _partitions(n, n):
        transposed = tuple(sum(row > column for row in shape) for column in range(shape[0]))
        if shape > transposed or n == 1:
            irreps.append(_young_irrep(shape)[even])
        elif shape == transposed:
            irreps.extend(_halves(_young_irrep(shape), even))
    return sorted_irreps(irreps)


def _halves(irrep: np.ndarray, even: np.ndarray) -> list[np.ndarray]:
    # The signed average of a Hermitian matrix commutes with the even permutations and
    # anticommutes with the odd ones, so its two eigenspaces are the two halves.
    real, imaginary = np.random.default_rng(0).normal(size=(2, *irrep.shape[1:]))
    hermitian = real + real.T + 1j * (imaginary - imaginary.T)
    conjugated = irrep @ hermitian @ irrep.mT
    _, vectors = np.linalg.eigh(conjugated[even].sum(axis=0) - conjugated[~even].sum(axis=0))
    return [basis.conj().T @ irrep[even] @ basis for basis in np.hsplit(vectors, 2)]


def _partitions(total: int, largest: int) -> Iterator[Partition]:
    if total == 0:
        yield ()
    for first in range(min(total, largest), 0, -1):
        yield from ((first, *rest) for rest in _partitions(total - first, first))


def _standard_tableaux(shape: Partition) -> list[tuple[int, ...]]:
    """Each tableau as the row in which 0, 1, .. stand."""
    tableaux: list[tuple[int, ...]] = [()]
    for _ in range(sum(shape)):
        tableaux = [
            (*rows, row)
            for rows in tableaux
            for row, length in enumerate(shape)
            if rows.count(row) < (min(length, rows.count(row - 1)) if row else length)
        ]
    return tableaux


def _adjacent_swap(tableaux: list[tuple[int, ...]], i: int) -> np.ndarray:
    """The matrix of the transposition (i, i + 1)."""
    matrix = np.zeros((len(tableaux), len(tableaux)))
    for column, rows in enumerate(tableaux):
        first, second = (rows[:k].count(rows[k]) - rows[k] for k in (i, i + 1))
        distance = second - first
        matrix[column, column] = 1 / distance
        if abs(distance) > 1:
            matrix[tableaux.index(_swapped(rows, i)), column] = np.sqrt(1 - distance**-2)
    return matrix


def _young_irrep(shape: Partition) -> np.ndarray:
    n = sum(shape)
    tableaux = _standard_tableaux(shape)
    swaps = [_adjacent_swap(tableaux, i) for i in range(n - 1)]
    identity, *others = itertools.permutations(range(n))
    matrices = {identity: np.eye(len(tableaux))}
    for permutation in others:
        # Undoing a descent gives a permutation that is lexicographically earlier.
        i = next(i for i in range(n - 1) if permutation[i] > permutation[i + 1])
        matrices[permutation] = matrices[_swapped(permutation, i)] @ swaps[i]
    return np.stack(list(matrices.values()))


def _swapped(items: tuple[int, ...], i: int) -> tuple[int, ...]:
    return (*items[:i], items[i + 1], items[i], *items[i + 2 :])
