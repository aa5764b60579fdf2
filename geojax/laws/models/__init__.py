"""The models, and the registry that names them."""

from geojax.laws.method import Method
from geojax.laws.models.dense import MLP, Scalarization
from geojax.laws.names import Registry

MODELS = Registry(
    "model",
    [
        Method("MLP", lambda kinds: MLP(kinds.blurred()), equivariant=False),
        Method("MLP-Aug", lambda kinds: MLP(kinds.blurred()), copies=7, equivariant=False),
        Method("Scalarization", lambda kinds: Scalarization(kinds.blurred())),
    ],
)
"""Every method by name. `MODELS.add(Method(...))` adds your own."""

__all__ = ["MLP", "MODELS", "Scalarization"]
