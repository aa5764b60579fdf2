"""Clifford algebras of any signature, and the geometry built on them."""

from geojax.algebra import conformal, numerics, pga, rotations
from geojax.algebra.algebra import Algebra
from geojax.algebra.contraction import contract
from geojax.algebra.layout import concatenate, stack, where
from geojax.algebra.multivector import Multivector
from geojax.algebra.table import Table

__all__ = [
    "Algebra",
    "Multivector",
    "Table",
    "concatenate",
    "conformal",
    "contract",
    "numerics",
    "pga",
    "rotations",
    "stack",
    "where",
]
