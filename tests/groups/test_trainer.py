import dataclasses
import logging

import numpy as np
import pytest

from geojax import groups
from geojax.groups import Config, SphericalTrainer, Weights

SMALL = {"group": "S3", "width": 16, "stage1_num_epochs": 6, "stage2_num_epochs": 4}


def small(**settings):
    return SphericalTrainer(Config(**{**SMALL, **settings}))


@pytest.fixture(scope="module")
def stored(reference_dir):
    return np.load(reference_dir / "reference/group_steps.npz")


def reference_trainer(stored, key, weights, scale, **settings):
    theta, xi = stored[f"{key}_{weights.format('theta')}"], stored[f"{key}_{weights.format('xi')}"]
    name = {"z15": "Z3xZ5", "f21": "F21"}[key]
    trainer = SphericalTrainer(Config(group=name, width=len(xi), sphere="joint", **settings))
    trainer.model = Weights(theta, xi.T, *np.array(scale))
    return trainer


@pytest.mark.reference
@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
@pytest.mark.parametrize("key", ["z15", "f21"])
def test_stage1_matches_the_reference(x64, stored, key, optimizer):
    settings = {"stage1_lr": 0.01, "stage1_num_epochs": 50, "snapshot_every": 1}
    trainer = reference_trainer(
        stored, key, "{}0", (2.0, 2.0), stage1_optimizer=optimizer, **settings
    )
    history = trainer.train_stage1()
    prefix = f"{key}_{optimizer}"
    for step in (1, 50):
        _, w_in, w_out = history.param_snapshots[step]
        np.testing.assert_allclose(w_in, stored[f"{prefix}_theta{step}"], rtol=0, atol=1e-13)
        np.testing.assert_allclose(w_out.T, stored[f"{prefix}_xi{step}"], rtol=0, atol=1e-13)
    np.testing.assert_allclose(history.losses, stored[f"{prefix}_losses"], rtol=1e-13)
    np.testing.assert_allclose(history.accuracies, stored[f"{prefix}_accs"], atol=1e-7)
    assert trainer.evaluate().loss == pytest.approx(stored[f"{prefix}_loss50"], rel=1e-13)


@pytest.mark.reference
@pytest.mark.parametrize("key", ["z15", "f21"])
def test_other_activations_match_the_reference(x64, stored, key):
    trainer = reference_trainer(stored, key, "{}0", (2.0, 2.0))
    losses = [
        groups.evaluate(trainer.group, trainer.model, a).loss for a in ("ReLU", "Abs", "GeLU")
    ]
    np.testing.assert_allclose(losses, stored[f"{key}_loss0_relu_abs_gelu"], rtol=1e-13)


@pytest.mark.reference
@pytest.mark.parametrize(("scales", "key"), [("tied", "tied"), ("per_neuron", "neuron")])
def test_stage2_matches_the_reference(x64, stored, scales, key):
    settings = {"stage2_lr": 0.1, "stage2_num_epochs": 50, "stage2_scales": scales}
    trainer = reference_trainer(stored, "f21", "trained_{}", (0.5, 2.0), **settings)
    history = trainer.train_stage2()
    np.testing.assert_allclose(history.losses, stored[f"f21_stage2_{key}_losses"], rtol=1e-13)
    np.testing.assert_allclose(trainer.model.scale_out, stored[f"f21_stage2_{key}_a50"], rtol=1e-12)


@pytest.mark.optimised
def test_the_readme_example_of_the_papers_code():
    config = Config(
        task_name="modular_addition",
        n=[3, 5],
        width=512,
        act_type="Quad",
        share_embed=True,
        stage1_lr=1e-3,
        stage1_num_epochs=1000,
        stage2_enabled=False,
    )
    trainer = SphericalTrainer(config)
    first, second = trainer.train()
    assert first.accuracies[-1] >= 0.99
    assert len(second.losses) == 0
    assert second.phase_history == []
    assert first.epochs_recorded == [0, 200, 400, 600, 800, 1000]
    np.testing.assert_allclose(first.scale_history, 1, atol=1e-6)
    phi, psi = first.phase_history[-1]
    assert np.median(np.cos(2 * phi - psi)) > 0.999
    report = trainer.analyze_phase_alignment()
    assert report["freq_match_count"] >= report["phase_match_count"] > 500


def test_stages_join_up_and_move_only_their_own_parameters(caplog):
    trainer = small(snapshot_every=4, print_every=4, stage2_scales="tied")
    with caplog.at_level(logging.INFO, "geojax.groups"):
        first, second = trainer.train()
    assert [m[:15] for m in caplog.messages] == [
        f"Stage {s}, step {t}" for s, t in ("10", "14", "20")
    ]
    assert [step for step, *_ in first.param_snapshots] == [0, 4, 6]
    np.testing.assert_array_equal(first.param_snapshots[0][1], trainer.initial_state["W_in"])
    np.testing.assert_allclose(trainer.spectrum().norms, 1, atol=1e-6)
    assert (first.param_norms[:, 2:] == 0.5).all()
    assert not first.grad_norms[:, 1].any()
    end_of_first = trainer.evaluate(trainer.stage1_checkpoint)
    assert second.excess_losses[0] == pytest.approx(end_of_first.excess_loss, rel=1e-3)
    assert second.snapshots.scale_out[0] == 0.125 != trainer.model.scale_out
    np.testing.assert_array_equal(trainer.model.W_in, trainer.stage1_checkpoint.W_in)
    assert (
        len(first.phase_history[0][0]) == trainer.analyze_phase_alignment()["total_neurons"] == 16
    )


def test_unfrozen_scales_train():
    trainer = small(stage1_freeze_scales=False, stage1_num_epochs=1)
    trainer.train_stage1()
    moved = [trainer.model.scale_in - 0.5, trainer.model.scale_out - 0.5]
    np.testing.assert_allclose(np.abs(moved), 1e-3, rtol=1e-2)


def test_standard_descent_is_a_plain_gradient_step_with_half_the_rate_for_a_shared_theta():
    settings = {"stage1_enabled": False, "stage2_train_directions": True, "stage2_num_epochs": 1}
    trainer = small(group="Z5", stage2_lr=3.0, **settings)
    _, history = trainer.train()
    before, after = trainer.initial_state, trainer.model
    steps = [
        np.linalg.norm(after.W_in - before.W_in) * 2,
        np.linalg.norm(after.W_out - before.W_out),
    ]
    assert np.linalg.norm(steps) == pytest.approx(3 * history.grad_norms[0, 0], rel=1e-4)
    assert (after.scale_in, after.scale_out) == (0.5, 0.5)


def test_a_seed_decides_the_run_alone_or_in_an_ensemble():
    together = small(seed=0, num_seeds=2).train_stage1()
    alone = small(seed=1).train_stage1()
    np.testing.assert_allclose(together.snapshots.W_in[1], alone.snapshots.W_in, atol=1e-6)
    assert abs(together.snapshots.W_in[0] - alone.snapshots.W_in).max() > 0.1
    assert together.spectrum().omega.shape == (2, 2, 16)


def test_zero_epochs():
    trainer = small(stage1_num_epochs=0)
    history = trainer.train_stage1()
    assert (history.losses.shape, history.param_norms.shape) == ((0,), (0, 4))
    np.testing.assert_array_equal(trainer.model.W_in, trainer.initial_state.W_in)


def test_small_logit_mode_follows_the_exact_run():
    exact, approximate = small(), small(stage1_small_logit=True)
    reference, history = exact.train_stage1(), approximate.train_stage1()
    assert np.isnan(history.accuracies).all()
    np.testing.assert_allclose(history.excess_losses, reference.excess_losses, atol=2e-3)
    assert np.median(abs(approximate.model.W_out - exact.model.W_out)) < 1e-5
    assert 0 < groups.small_logit_error(exact.group, exact.model) < 0.05


def test_checkpoints_keep_weights_and_histories(tmp_path):
    trainer, restored = small(), small(seed=7)
    first, second = trainer.train()
    trainer.save_checkpoint(tmp_path / "net.pt")
    restored.load_checkpoint(tmp_path / "net.pt")
    assert restored.evaluate() == trainer.evaluate()
    np.testing.assert_array_equal(restored.initial_state.W_out, trainer.initial_state.W_out)
    np.testing.assert_allclose(restored.stage1_history.scale_history, first.scale_history, 1e-6)
    np.testing.assert_array_equal(restored.stage2_history.losses, second.losses)
    with pytest.raises(ValueError, match="width = 16"):
        small(width=8).load_checkpoint(tmp_path / "net.pt")
    with pytest.raises(ValueError, match="another group"):
        small(group="Z6").load_checkpoint(tmp_path / "net.pt")
    (tmp_path / "other").write_text("text")
    with pytest.raises(ValueError, match="not a model of geojax"):
        trainer.load_checkpoint(tmp_path / "other")


def test_divergence_is_reported():
    trainer = small()
    trainer.model = dataclasses.replace(trainer.model, scale_in=np.float32(1e30))
    with pytest.warns(RuntimeWarning, match=r"Stage 1 diverged for the seeds \[42\]"):
        assert trainer.train_stage1().diverged


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"share_embed": True}, "cannot fit S3"),
        ({"init_type": "matched_scale"}, "needs an Abelian group"),
        ({"width": 10**12}, r"would need about [\d.,]+ GiB"),
        ({"num_seeds": 10**9}, r"would need about [\d.,]+ GiB"),
        ({"stage1_num_epochs": 10**9, "snapshot_every": 1, "width": 512}, "GiB"),
        ({"group": "no such file"}, "neither a file nor"),
    ],
)
def test_refusals(settings, message):
    with pytest.raises(ValueError, match=message):
        small(**settings)
