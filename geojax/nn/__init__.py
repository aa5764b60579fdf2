"""Flax Linen layers: for any Clifford algebra, for GATr, and for balls of points."""

from geojax.nn.ball_attention import BallAttention, BallBlock
from geojax.nn.clifford import (
    CliffordGate,
    CliffordGradeNorm,
    CliffordLayerNorm,
    CliffordLinear,
    FullyConnectedGeometricProduct,
    WeightedGeometricProduct,
)
from geojax.nn.gatr import GATr, GATrBlock
from geojax.nn.gatr_attention import GeometricAttention, geometric_attention
from geojax.nn.gatr_linear import EquiLinear
from geojax.nn.gatr_mlp import GeoMLP, equi_gate, equi_join, equi_norm, equi_product
from geojax.nn.gatr_pooling import EquiPool, EquiUnpool
from geojax.nn.groups import Groups
from geojax.nn.message_passing import MessagePassing
from geojax.nn.pooling import BallPool, BallUnpool
from geojax.nn.tokens import Tokens
from geojax.nn.vector_messages import BesselBasis, VectorMessages, cosine_cutoff

__all__ = [
    "BallAttention",
    "BallBlock",
    "BallPool",
    "BallUnpool",
    "BesselBasis",
    "CliffordGate",
    "CliffordGradeNorm",
    "CliffordLayerNorm",
    "CliffordLinear",
    "EquiLinear",
    "EquiPool",
    "EquiUnpool",
    "FullyConnectedGeometricProduct",
    "GATr",
    "GATrBlock",
    "GeoMLP",
    "GeometricAttention",
    "Groups",
    "MessagePassing",
    "Tokens",
    "VectorMessages",
    "WeightedGeometricProduct",
    "cosine_cutoff",
    "equi_gate",
    "equi_join",
    "equi_norm",
    "equi_product",
    "geometric_attention",
]
