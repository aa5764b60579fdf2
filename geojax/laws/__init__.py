"""Vector laws: which equivariant model learns which law, and how well."""

from geojax.laws.kinds import Kind, Kinds
from geojax.laws.method import Method, Recipe
from geojax.laws.models import MODELS
from geojax.laws.results import Results
from geojax.laws.runner import run_study
from geojax.laws.studies import STUDIES
from geojax.laws.study import Cell, Study
from geojax.laws.tasks import TASKS, Split, Task, unseen_angles, unseen_axes
from geojax.laws.training import nmse, score, train

__all__ = [
    "MODELS",
    "STUDIES",
    "TASKS",
    "Cell",
    "Kind",
    "Kinds",
    "Method",
    "Recipe",
    "Results",
    "Split",
    "Study",
    "Task",
    "nmse",
    "run_study",
    "score",
    "train",
    "unseen_angles",
    "unseen_axes",
]
