import numpy as np
import pytest

from geojax import groups
from geojax.groups import Spectrum, Weights


def network(theta, xi):
    return Weights(theta, xi.mT, np.ones(xi.shape[:-2]), np.ones(xi.shape[:-2]))


@pytest.mark.reference
def test_matches_the_reference(reference_dir):
    stored = np.load(reference_dir / "reference/group_steps.npz")

    def check(values, key):
        np.testing.assert_allclose(values, stored[key], atol=1e-11)

    f21 = Spectrum(
        groups.frobenius21(), network(stored["f21_trained_theta"], stored["f21_trained_xi"])
    )
    check(f21.coefficients.swapaxes(0, 1), "f21_trained_fourier")
    check(f21.energy.swapaxes(0, 1), "f21_trained_energy")
    check(f21.class_energy.swapaxes(0, 1), "f21_trained_class_energy")
    check(f21.dominant, "f21_trained_dominant")
    check(f21.omega, "f21_trained_omega")
    own = stored["f21_trained_align"][:, np.arange(32), f21.irrep - 1]
    np.testing.assert_allclose(f21.alignment.T, own, atol=1e-11)
    matrices = f21.dimension == 3
    ratios = stored["f21_trained_rank_ratio"].T[matrices]
    np.testing.assert_allclose(f21.rank_ratio[matrices], ratios, atol=1e-11)

    z15 = Spectrum(
        groups.cyclic(3, 5), network(stored["z15_trained_theta"], stored["z15_trained_xi"])
    )
    check(z15.coefficients.swapaxes(0, 1)[1:], "z15_trained_fourier")
    check(z15.frequency, "z15_trained_freq")
    check(z15.phase_error, "z15_trained_phase_error")


def ideal_neurons(group, sign=1):
    """One converged neuron per non-trivial class, from rank-one blocks."""
    rng = np.random.default_rng(0)
    coefficients = np.zeros((len(group.classes) - 1, 3, group.order), complex)
    for neuron, (irrep, *_) in zip(coefficients, group.classes[1:], strict=True):
        a, b, c = rng.normal(size=(3, group.dimensions[irrep]))
        group.blocks(neuron)[irrep][:] = [np.outer(b, a), np.outer(c, b), sign * np.outer(c, a)]
    first, second, xi = group.inverse_fourier(coefficients).real.swapaxes(0, 1)
    return network(np.hstack([first, second]), xi)


@pytest.mark.parametrize("name", ["F21", "S4", "Z2xZ3"])
def test_ideal_neurons(name):
    group = groups.named(name)
    spectrum = Spectrum(group, ideal_neurons(group))
    assert spectrum.class_counts.tolist() == [0] + [1] * (len(group.classes) - 1)
    np.testing.assert_allclose(spectrum.concentration, 1)
    np.testing.assert_allclose(spectrum.signed_alignment, 1)
    np.testing.assert_allclose(spectrum.residual, 0, atol=1e-7)
    np.testing.assert_allclose(spectrum.rank_ratio, 0, atol=1e-12)
    np.testing.assert_allclose(spectrum.omega, groups.best_omega(group)[1:])
    np.testing.assert_allclose(spectrum.phase_factor[spectrum.dimension == 1], 1)

    opposed = Spectrum(group, ideal_neurons(group, sign=-1))
    np.testing.assert_allclose(opposed.alignment, 1)
    np.testing.assert_allclose(opposed.signed_alignment, -1)
    assert opposed.summary()["aligned"] == opposed.summary()["phase_aligned"] == 0


def test_batches_match_single_networks_and_follow_the_final_class():
    group = groups.symmetric(4)
    rng = np.random.default_rng(0)
    weights = network(rng.normal(size=(2, 3, 7, 48)), rng.normal(size=(2, 3, 7, 24)))
    batched = Spectrum.over_time(group, weights)
    single = Spectrum(group, weights[1, 0], chosen=Spectrum(group, weights[1, -1]).dominant)
    for name in ("chosen", "class_energy", "alignment", "rank_ratio", "omega", "phase_error"):
        np.testing.assert_allclose(getattr(batched, name)[1, 0], getattr(single, name))
    for name, value in single.summary().items():
        np.testing.assert_allclose(batched.summary()[name][1, 0], value)
    matrices = single.dimension > 1
    average = single.average(single.rank_ratio, matrices)
    np.testing.assert_allclose(average.std, single.rank_ratio[matrices].std(axis=0))


@pytest.mark.filterwarnings("error")
def test_dead_and_constant_neurons():
    theta = np.stack([np.zeros(5), 3 + np.cos(2 * np.pi * 2 * np.arange(5) / 5)])
    spectrum = Spectrum(groups.cyclic(5), network(theta, theta))
    assert spectrum.concentration[0].tolist() == spectrum.alignment[0].tolist() == [0, 0, 0]
    assert (spectrum.dominant[1], spectrum.frequency[1]) == (0, 2)
    assert np.isnan(spectrum.summary()["rank_ratio"])


@pytest.mark.parametrize("kind", ["iid", "matched_scale", "single_frequency", "phase_aligned"])
@pytest.mark.parametrize("name", ["Z3xZ5", "Z2xZ4"])
def test_initialisations(name, kind):
    group = groups.named(name)
    spectrum = Spectrum(group, groups.initial_weights(group, 16, seed=1, kind=kind))
    np.testing.assert_allclose(spectrum.norms, 1)
    theta, _, xi = spectrum.coefficients.swapaxes(0, 1)
    assert np.allclose(abs(theta), abs(xi)) == (kind != "iid")
    assert np.allclose(xi * abs(theta), theta**2) == (kind == "phase_aligned")
    if kind == "single_frequency":
        k = 1 + np.arange(16) % (group.order - 1)
        np.testing.assert_array_equal(spectrum.frequency, np.minimum(k, group.partners[k]))
        np.testing.assert_allclose(spectrum.concentration, 1)
        if name == "Z3xZ5":
            grid = np.linspace(0.05 - np.pi, np.pi - 0.05, 16, endpoint=False)
            np.testing.assert_allclose(
                np.sort(spectrum.phase_error), np.sort(abs(grid)), atol=1e-12
            )
