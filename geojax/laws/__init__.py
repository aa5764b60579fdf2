"""Vector laws: which equivariant model learns which law, and how well."""

from geojax.laws.kinds import Kind, Kinds
from geojax.laws.method import Method, Recipe
from geojax.laws.models import MODELS
from geojax.laws.tasks import TASKS, Split, Task

__all__ = [
    "MODELS",
    "TASKS",
    "Kind",
    "Kinds",
    "Method",
    "Recipe",
    "Split",
    "Task",
]
