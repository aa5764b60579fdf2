"""The models, and the registry that names them."""

from geojax.laws.method import Method, Recipe
from geojax.laws.models.dense import MLP, Scalarization
from geojax.laws.models.geometric import (
    BladeLinear,
    GeoBilinear,
    GeoEquivariant,
    GeometricBlock,
    GradeLinear,
)
from geojax.laws.models.irreps import E3NN
from geojax.laws.models.pruning import pruning_adam
from geojax.laws.models.rotor import Rotor
from geojax.laws.models.vector_neurons import VectorNeuronLayer, VectorNeurons
from geojax.laws.names import Registry

MODELS = Registry(
    "model",
    [
        Method("MLP", lambda kinds: MLP(kinds.blurred()), equivariant=False),
        Method("MLP-Aug", lambda kinds: MLP(kinds.blurred()), copies=7, equivariant=False),
        Method("Scalarization", lambda kinds: Scalarization(kinds.blurred())),
        Method("VN", lambda kinds: VectorNeurons(kinds.blurred())),
        Method("VN-Cross", lambda kinds: VectorNeurons(kinds.blurred(), cross=True)),
        Method("E3NN", lambda kinds: E3NN(kinds.blurred()), rowwise=False),
        Method("GeoBilinear", GeoBilinear, equivariant=False),
        Method("GeoEquivariant", GeoEquivariant),
        Method("Rotor", Rotor, Recipe(0.03, 1000, pruning_adam)),
    ],
)
"""Every method by name. `MODELS.add(Method(...))` adds your own."""

__all__ = [
    "E3NN",
    "MLP",
    "MODELS",
    "BladeLinear",
    "GeoBilinear",
    "GeoEquivariant",
    "GeometricBlock",
    "GradeLinear",
    "Rotor",
    "Scalarization",
    "VectorNeuronLayer",
    "VectorNeurons",
]
