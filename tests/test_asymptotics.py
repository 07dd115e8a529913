"""Simulated problems approach the limiting formula and the replica prediction, and the gap falls at the known rates."""

import numpy as np
import pytest

import vireg

THREE = {"kind": "discrete", "values": [-1, 0, 1], "weights": [0.25, 0.5, 0.25]}
SLAB = {"kind": "spike_slab", "inclusion": 0.3, "slab": "uniform"}


def z_score(differences):
    return differences.mean(skipna=False) / differences.sem()


@pytest.mark.parametrize(
    "setting",
    [
        {"design": {"kind": "spiked", "spike": "1 + x"}, "prior": "uniform", "sigma2": 0.25, "n": "p^2"},
        {"design": {"kind": "bernoulli", "intensity": "1 + 2*t*x"}, "prior": THREE, "sigma2": 2, "n": "p^2"},
        {"design": "anova", "prior": SLAB, "sigma2": 0.6},
    ],
)
def test_simulations_agree_with_the_limit(setting):
    runs = vireg.run(
        setting | {"signal": "0.3 + 0.5*sin(2*pi*x)", "p": 300, "replicates": 12, "methods": ["ais", "limit"]}
    )
    assert abs(z_score(runs.log_z / runs.p - runs.limit)) < 4
    assert abs(z_score(runs.post_distance - runs.limit_distance)) < 4


@pytest.mark.parametrize(
    ("n", "gaps", "slope"),
    [
        ("2*p", [0.449, 0.910, 1.895, 3.780], 0),
        ("p^1.5", [0.231, 0.333, 0.485, 0.693], -0.5),
        ("p^2", [0.059, 0.060, 0.061, 0.062], -1),
    ],
)
def test_known_gaps_under_a_normal_prior(n, gaps, slope):
    config = {"design": "gaussian", "prior": "normal", "sigma2": 1, "n": n, "methods": ["nmf", "exact"]}
    found = vireg.sweep(config | {"replicates": 20, "sweep": {"p": [16, 32, 64, 128]}}).groupby("p").gap
    mean = found.mean()
    # The known gaps are means of 20 other replicates, rounded to three decimals.
    assert (np.abs(mean - gaps) < 4 * np.sqrt(2) * found.sem() + 5e-4).all()
    assert np.polyfit(np.log(mean.index), np.log(mean / mean.index), 1)[0] == pytest.approx(slope, abs=0.1)


def test_the_anova_gap_under_a_normal_prior_is_free_of_p():
    config = {"design": "anova", "prior": "normal", "sigma2": 1, "methods": ["nmf", "exact"]}
    runs = vireg.sweep(config | {"sweep": {"p": [2, 16, 1000]}})
    assert list(runs.gap) == pytest.approx([np.log(9 / 8) / 2] * 3, abs=1e-8)


@pytest.mark.parametrize(("prior", "sigma2", "method"), [("sphere", 0.5, "exact"), (THREE, 0.25, "sis")])
def test_simulations_agree_with_the_replica_prediction(prior, sigma2, method):
    config = {"design": "gaussian", "prior": prior, "sigma2": sigma2, "p": 100, "n": 200, "replicates": 30}
    runs = vireg.run(config | {"methods": [method, "replica"], "sis": {"se": 0.1}})
    assert abs(z_score(runs.free_energy - runs.replica)) < 4
    assert abs(z_score(runs.post_mse - runs.replica_mse)) < 4
