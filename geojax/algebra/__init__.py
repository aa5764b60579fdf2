"""Clifford algebras of any signature, and the geometry built on them."""

from geojax.algebra.algebra import Algebra
from geojax.algebra.contraction import contract
from geojax.algebra.table import Table

__all__ = ["Algebra", "Table", "contract"]
