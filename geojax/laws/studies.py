"""The paper's studies, and the variants of its models that they compare."""

from dataclasses import replace
from functools import partial
from typing import Any

from geojax.laws.method import Method, Recipe
from geojax.laws.models import MODELS, GeoEquivariant, Scalarization
from geojax.laws.names import Registry
from geojax.laws.study import Study
from geojax.laws.tasks import TASKS


def _scalarization(name: str, **fields: Any) -> Method:
    return Method(name, lambda kinds: Scalarization(kinds.blurred(), **fields))


def _geometric(variant: str, **fields: Any) -> Method:
    return Method(f"GeoEquivariant {variant}", partial(GeoEquivariant, **fields))


def _sized(width: int, depth: int = 2, triple: bool = False) -> Method:
    name = f"scal_h{width}" + f"_d{depth}" * (depth != 2) + "_triple" * triple
    return _scalarization(name, width=width, depth=depth, triple=triple)


def _tuned(model: str, rate: float, epochs: int) -> Method:
    return replace(MODELS[model], name=f"{model} lr{rate}_ep{epochs}", recipe=Recipe(rate, epochs))


_CORE_MODELS = ["MLP", "MLP-Aug", "Scalarization", "GeoBilinear", "GeoEquivariant"]
_COMPOSITIONAL = ["compose_rotation", "torque_rotated_force"]

STUDIES = Registry(
    "study",
    [
        Study(
            "quick",
            "Three models on one rotation and on two in a row.",
            ["rotation", "compose_rotation"],
            ["MLP", "Scalarization", "GeoEquivariant"],
            ["n100_iid", "n1000_iid"],
        ),
        Study(
            "core",
            "The paper's core audit: five laws and five models.",
            ["rotation", "cross", "central_force", "two_body", "compose_rotation"],
            _CORE_MODELS,
        ),
        Study(
            "audit",
            "The full audit: every law with every model of the paper.",
            list(TASKS),
            [*_CORE_MODELS, "VN", "VN-Cross", "E3NN"],
        ),
        Study(
            "tuning",
            "Do the baselines gain from another learning rate or more epochs?",
            ["rotation", "central_force"],
            [
                _tuned(model, rate, epochs)
                for model in ("MLP", "Scalarization")
                for rate in (1e-3, 5e-3, 2e-2)
                for epochs in (500, 2000)
            ],
            ["n1000_iid"],
            seeds=3,
        ),
        Study(
            "scalarization_control",
            "Does a larger scalarization, or one with triple products, compose rotations?",
            ["compose_rotation"],
            [_sized(32), _sized(32, triple=True), _sized(128, triple=True), _sized(128, 3, True)],
        ),
        Study(
            "robotics_control",
            "Larger scalarizations on the two robotics laws.",
            ["local_force", "torque_rotated_force"],
            [_sized(32), _sized(128), _sized(128, 3), _sized(128, 3, True)],
        ),
        Study(
            "curves",
            "Error against the number of samples on the compositional laws.",
            _COMPOSITIONAL,
            ["Scalarization", "GeoEquivariant", "VN", "VN-Cross", "E3NN"],
            [f"n{size}_iid" for size in (30, 100, 300, 1000, 3000)],
            seeds=10,
            figure="curves",
        ),
        Study(
            "depth",
            "How deep must a geometric network be for a chain of rotations?",
            [f"chain_{length}" for length in (1, 2, 3, 4)],
            [*(_geometric(f"depth{d}", depth=d) for d in (1, 2, 3, 4)), "Scalarization"],
            ["n1000_iid"],
        ),
        Study(
            "norm_gate",
            "GeoEquivariant without its gate, its norm or both.",
            ["rotation", "cross", "compose_rotation"],
            [
                _geometric("full"),
                _geometric("no_gate", gate=False),
                _geometric("no_norm", norm=False),
                _geometric("neither", gate=False, norm=False),
            ],
            ["n1000_iid"],
        ),
        Study(
            "multiplicative",
            "Is it products as such that help? Scalarization with multiplicative layers.",
            _COMPOSITIONAL,
            [_scalarization("Scalarization multiplicative", multiplicative=True)],
            ["n100_iid", "n1000_iid", "ood_axis"],
        ),
        Study(
            "demo",
            "Two models trained on 100 samples follow a precessing rotation.",
            ["rotation"],
            ["MLP", "GeoEquivariant"],
            ["n100_iid"],
            seeds=1,
            epochs=500,
            figure="animation",
        ),
    ],
)
"""Every study by name. `STUDIES.add(Study(...))` adds your own."""
