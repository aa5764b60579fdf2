"""Every model's training lowers for CUDA and TPU from this host, as an accelerator would get it."""

import jax
import numpy as np
import optax
import pytest

from geojax import clouds, ensemble, groups, laws, nn
from geojax.bench.target_suite import lowering_faults

SEEDS = 3
# A main and a crossing block, pooling and unpooling: one of each kind of layer.
SHALLOW = {"encoder_depths": (2, 0), "decoder_depths": (0,), "message_steps": 1}


def law(name):
    cell = laws.Cell(laws.TASKS["rotation"], laws.MODELS[name], "n7_iid")
    return lambda: laws.train(cell, SEEDS)


def on_points(model, count):
    points = np.random.default_rng(0).normal(size=(1, count, 3)).astype(np.float32)

    def loss(member, positions):  # with no tree or graph given, they are built in the step
        return (member(positions)[0] ** 2).mean()

    return lambda: ensemble.fit(model, optax.sgd(0.1), points, seeds=SEEDS, steps=1, loss=loss)


def group_stage(name, stage):
    return lambda: getattr(groups.SphericalTrainer(groups.Config(group=name, width=8)), stage)()


TRAININGS = {
    **{name: law(name) for name in laws.MODELS if name not in ("MLP-Aug", "VN")},
    "Erwin": on_points(clouds.Erwin(**SHALLOW), 300),
    "GATrErwin": on_points(clouds.GATrErwin(**SHALLOW, vector_steps=1), 300),
    "GATr": on_points(nn.GATr(channels=2, scalars=2, heads=1, depth=1), 5),
    "Z5, stage 1": lambda: groups.train("Z5", groups.Options(width=8), seeds=SEEDS),
    "S3, stage 2": group_stage("S3", "train_stage2"),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", TRAININGS)
def test_start_steps_and_evaluation_lower_for_accelerators(name):
    programs = ensemble.trace(TRAININGS[name], jax.devices()[:1])
    assert programs.group_size == (1 if "stage 2" in name else SEEDS)
    for program in programs.start, programs.advance, programs.evaluate:
        assert not list(lowering_faults(program, "cuda", "tpu"))


def test_an_exported_group_loss_has_the_accelerators_tiles():
    table = groups.named("Z97").table
    init = groups.CompositionNetwork(97, 8).init
    params = jax.eval_shape(init, jax.random.key(0), table[0], table[0])["params"]
    loss = jax.jit(lambda params: groups.table_loss(params, table).loss)
    loops = {
        platform: "while" in jax.export.export(loss, platforms=[platform])(params).mlir_module()
        for platform in ("cpu", "cuda")
    }
    assert loops == {"cpu": True, "cuda": False}
