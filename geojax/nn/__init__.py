"""Flax Linen layers and networks of multivectors in any signature, on sets, graphs and clouds."""

from geojax.nn.attention import attend
from geojax.nn.balls import (
    BallAttention,
    BallBlock,
    BallPool,
    Balls,
    BallUNet,
    BallUnpool,
    EquiBallBlock,
    EquiPool,
    EquiUnpool,
    from_balls,
    to_balls,
)
from geojax.nn.clifford import (
    CliffordGate,
    CliffordGradeNorm,
    CliffordLayerNorm,
    CliffordLinear,
    FullyConnectedGeometricProduct,
    WeightedGeometricProduct,
)
from geojax.nn.gatr import GATr
from geojax.nn.graph import CliffordMessagePassing, Graph
from geojax.nn.harmonic_layers import HarmonicConvolution, HarmonicLinear, harmonic_product
from geojax.nn.harmonics import harmonic_table, spherical_harmonics
from geojax.nn.layer import EquiLayer, Layer
from geojax.nn.linear import EquiLinear, equi_linear, linear_maps
from geojax.nn.message_passing import MessagePassing, gather_neighbours
from geojax.nn.mlp import CliffordMLP, GeoMLP
from geojax.nn.norms import equi_gate, equi_norm, grade_squares, scale_grades
from geojax.nn.products import equi_join, equi_product
from geojax.nn.token_attention import GeometricAttention, geometric_attention
from geojax.nn.tokens import Tokens
from geojax.nn.transformer import CliffordTransformer, GATrBlock
from geojax.nn.vector_messages import BesselBasis, VectorMessages, cosine_cutoff

__all__ = [
    "BallAttention",
    "BallBlock",
    "BallPool",
    "BallUNet",
    "BallUnpool",
    "Balls",
    "BesselBasis",
    "CliffordGate",
    "CliffordGradeNorm",
    "CliffordLayerNorm",
    "CliffordLinear",
    "CliffordMLP",
    "CliffordMessagePassing",
    "CliffordTransformer",
    "EquiBallBlock",
    "EquiLayer",
    "EquiLinear",
    "EquiPool",
    "EquiUnpool",
    "FullyConnectedGeometricProduct",
    "GATr",
    "GATrBlock",
    "GeoMLP",
    "GeometricAttention",
    "Graph",
    "HarmonicConvolution",
    "HarmonicLinear",
    "Layer",
    "MessagePassing",
    "Tokens",
    "VectorMessages",
    "WeightedGeometricProduct",
    "attend",
    "cosine_cutoff",
    "equi_gate",
    "equi_join",
    "equi_linear",
    "equi_norm",
    "equi_product",
    "from_balls",
    "gather_neighbours",
    "geometric_attention",
    "grade_squares",
    "harmonic_product",
    "harmonic_table",
    "linear_maps",
    "scale_grades",
    "spherical_harmonics",
    "to_balls",
]
