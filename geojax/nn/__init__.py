"""Flax Linen layers."""

from geojax.nn.gatr import GATr, GATrBlock
from geojax.nn.gatr_attention import GeometricAttention, geometric_attention
from geojax.nn.gatr_linear import EquiLinear
from geojax.nn.gatr_mlp import GeoMLP, equi_gate, equi_join, equi_norm, equi_product
from geojax.nn.gatr_pooling import EquiPool, EquiUnpool
from geojax.nn.tokens import Tokens
from geojax.nn.vector_messages import BesselBasis, VectorMessages, cosine_cutoff

__all__ = [
    "BesselBasis",
    "EquiLinear",
    "EquiPool",
    "EquiUnpool",
    "GATr",
    "GATrBlock",
    "GeoMLP",
    "GeometricAttention",
    "Tokens",
    "VectorMessages",
    "cosine_cutoff",
    "equi_gate",
    "equi_join",
    "equi_norm",
    "equi_product",
    "geometric_attention",
]
