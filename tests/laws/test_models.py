import jax
import numpy as np
import pytest
from support import random_variables

from geojax import ensemble
from geojax.laws import MODELS, TASKS, Cell, Kinds, score, train
from geojax.laws.models import pruning
from geojax.testing import equivariance_error

TORQUE = TASKS["torque_rotated_force"]


def count(name, kinds):
    variables = random_variables(MODELS[name].build(kinds), np.ones((2, kinds.width), "float32"))
    return sum(x.size for x in jax.tree.leaves(variables))


@pytest.mark.parametrize(
    ("name", "published"),
    [
        ("MLP", [7427, 7601]),
        ("MLP-Aug", [7427, 7601]),
        ("Scalarization", [1283, 1478]),
        ("VN", [2424, 2472]),
        ("VN-Cross", [2472, 2616]),
        ("GeoEquivariant", [1952, 2048]),
        ("GeoBilinear", [28352, 29888]),
        ("E3NN", [6612, 11022]),
    ],
)
def test_parameter_counts(name, published):
    assert [count(name, task.kinds) for task in (TASKS["rotation"], TORQUE)] == published


def test_rotor_has_under_5000_parameters_on_every_task():
    assert max(count("Rotor", kinds) for kinds in {t.kinds for t in TASKS.values()}) < 5000


def geometric_weights(stored):
    params = {"head": {"weight": np.moveaxis(stored("out.weight"), -1, 0)}}
    for i in range(3):
        maps = np.concatenate([stored(f"blocks.{i}.0.{name}.weight") for name in "abc"])
        params[f"block_{i}"] = {
            "maps": {"weight": np.moveaxis(maps, -1, 0)},
            "slope": stored(f"blocks.{i}.1.a").T,
            "offset": stored(f"blocks.{i}.1.b").T,
        }
    return params


def scalarization_weights(stored):
    names = {"layer_0": "layers.0", "layer_1": "layers.1", "head": "head"}
    return {a: {k: stored(f"{b}.{k}") for k in ("weight", "bias")} for a, b in names.items()}


def vector_neuron_weights(stored):
    maps = (np.concatenate([stored(f"layers.{i}.{k}.weight") for k in "qk"]) for i in range(3))
    layers = {f"layer_{i}": {"maps": {"weight": weight}} for i, weight in enumerate(maps)}
    return layers | {"head": {"weight": stored("out.weight")}}


@pytest.mark.reference
@pytest.mark.parametrize(
    ("name", "convert"),
    [
        ("GeoEquivariant", geometric_weights),
        ("Scalarization", scalarization_weights),
        ("VN-Cross", vector_neuron_weights),
    ],
)
def test_outputs_match_the_papers_program_before_and_after_training(
    name, convert, reference_dir, x64
):
    stored = np.load(reference_dir / "reference" / "vector_laws.npz")
    x, y = stored["x"].reshape(32, 9), stored["y"]
    model, variables = MODELS[name].build(TORQUE.kinds), {}
    variables["params"] = convert(lambda key: stored[f"{name}/{key}"])
    start = ensemble.PerMember(jax.tree.map(lambda w: w[None], variables))
    for steps, key, tolerance in (0, "output", 1e-10), (20, "output_after_20", 1e-5):
        run = ensemble.fit(model, MODELS[name].recipe.optimizer(), (x, y), steps=steps, init=start)
        np.testing.assert_allclose(run.predict(x)[0], stored[f"{name}/{key}"], atol=tolerance)


MIXED = ["vector", "turn", "scalar", "axial"]


@pytest.mark.parametrize(
    ("name", "kinds", "group"),
    [
        ("Scalarization", Kinds(MIXED, "vector"), "SO(3)"),
        ("VN-Cross", TORQUE.kinds, "SO(3)"),
        ("E3NN", TORQUE.kinds, "SO(3)"),
        ("GeoEquivariant", Kinds(MIXED, "axial"), "O(3)"),
        ("Rotor", Kinds(MIXED, "vector"), "O(3)"),
        ("Rotor", Kinds(["vector", "vector"], "scalar"), "O(3)"),
        ("GeoBilinear", TORQUE.kinds, None),
    ],
)
def test_symmetry(name, kinds, group, x64):
    model = MODELS[name].build(kinds)
    rows = np.random.default_rng(1).normal(size=(8, kinds.width))
    variables, apply = random_variables(model, rows), jax.jit(model.apply)
    error = equivariance_error(
        lambda *parts: apply(variables, np.concatenate(parts, -1)),
        kinds.split(rows),
        inputs=[kind.replace("turn", "axial") for kind in kinds.inputs],
        outputs=str(kinds.target),
        group=group or "SO(3)",
    )
    assert error < 1e-11 if group else error > 0.1
    assert np.isfinite(apply(variables, 0 * rows)).all()


def test_rotor_is_frozen(x64):
    """Its results on unseen laws hold for this model and recipe. A change needs new laws."""
    method, rows = MODELS["Rotor"], np.random.default_rng(1).normal(size=(2, 6))
    model = method.build(TASKS["rotation"].kinds)
    variables = random_variables(model, rows, deviation=0.3)
    assert (method.recipe.learning_rate, method.recipe.epochs, pruning.STRENGTH) == (
        0.03,
        1000,
        0.1,
    )
    output, cost = jax.jit(lambda v: (model.apply(v, rows)[0], pruning.penalty(v)))(variables)
    np.testing.assert_allclose(
        [*output, cost], [0.111260805, -0.0619723152, -0.150800981, 115.776285], rtol=1e-6
    )


@pytest.mark.slow
@pytest.mark.optimised
def test_rotor_predicts_a_force_at_unseen_distances_and_stays_equivariant():
    """The README's claim: an NMSE of 0.05 over five seeds, where the best published is 2.9."""
    cell = Cell(TASKS["central_force"], MODELS["Rotor"], "ood_radius")
    run = train(cell, seeds=5)
    assert np.mean([row["nmse"] for row in score(cell, run)]) < 0.1
    assert score(cell._replace(split="n1000_iid"), run)[0]["equivariance_error"] < 1e-5
