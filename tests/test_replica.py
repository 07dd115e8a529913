"""The replica prediction against independent values."""

import numpy as np
import pytest
from scipy import integrate, stats

from vireg.methods.apply import apply
from vireg.methods.asymptotic import REPLICA
from vireg.methods.asymptotic.replica import replica
from vireg.model.designs import Anova, Gaussian
from vireg.model.families import beta, discrete, normal, rademacher, sphere, spike_slab, uniform
from vireg.model.problem import Setting

THREE = discrete([-1, 0, 1], [0.25, 0.5, 0.25])


def solve(prior, alpha, sigma2):
    return replica(Setting(prior, sigma2, 10**8, round(alpha * 10**8), Gaussian()))


@pytest.mark.parametrize(
    ("prior", "alpha", "sigma2", "value", "mse"),
    [
        (sphere(), 2, 0.5, -1.494367, 0.414214),
        (sphere(), 0.5, 1, -0.497184, 0.707107),
        (sphere(), 2, 0.05, -2.390231, 0.084429),
        (THREE, 2, 0.25, -1.490721, 0.200491),
        (THREE, 0.5, 0.5, -0.497015, 0.352101),
    ],
)
def test_known_predictions(prior, alpha, sigma2, value, mse):
    result = solve(prior, alpha, sigma2)
    assert (result.status, result.note) == ("ok", "")
    assert result.value == pytest.approx(value, abs=5e-7)
    assert result.columns == pytest.approx({"replica_mse": mse, "replica_amp_mse": mse}, abs=5e-7)


@pytest.mark.parametrize(("ratio", "hard"), [(1.73078, False), (1.73080, True), (1.98266, True), (1.98268, False)])
def test_the_ends_of_the_hard_phase(ratio, hard):
    result = solve(rademacher(), 1 / ratio, 0.1)
    assert (result.columns["replica_amp_mse"] > result.columns["replica_mse"]) == hard
    assert result.codes == (["hard_phase"] if hard else [])


@pytest.mark.parametrize("sigma2", [1e-8, 1e-3, 1e4])
@pytest.mark.parametrize("alpha", [0.3, 2, 1000])
def test_a_normal_prior_follows_the_marchenko_pastur_law(alpha, sigma2):
    low, high = (1 - alpha**-0.5) ** 2, (1 + alpha**-0.5) ** 2

    def over_spectrum(f):
        bulk = integrate.quad(lambda s: f(s) * alpha / (2 * np.pi * s), low, high, weight="alg", wvar=(0.5, 0.5))[0]
        return bulk + max(0, 1 - alpha) * f(0)

    result = solve(normal(0.5, 2), alpha, sigma2)
    assert result.status == "ok"
    assert result.value == pytest.approx(-alpha / 2 - over_spectrum(lambda s: np.log1p(4 * s / sigma2)) / 2, abs=1e-6)
    assert result.columns["replica_mse"] == pytest.approx(over_spectrum(lambda s: 1 / (s / sigma2 + 1 / 4)), rel=1e-6)


def test_without_noise_a_discrete_signal_costs_its_entropy():
    result = solve(THREE, 0.3, 1e-8)
    assert result.value == pytest.approx(-0.15 - 1.5 * np.log(2), abs=1e-6)
    assert result.columns["replica_mse"] < 1e-100 and result.columns["replica_amp_mse"] > 0.3


@pytest.mark.parametrize(
    ("prior", "slab", "entropy"),
    [
        (uniform(), 1, np.log(2)),
        (beta(2, 3), 1, stats.beta(2, 3, scale=2).entropy()),
        (spike_slab(0.1, normal()), 0.1, stats.norm.entropy() + stats.bernoulli(0.1).entropy() / 0.1),
    ],
)
def test_at_tiny_noise_the_error_is_that_of_least_squares_on_the_support(prior, slab, entropy):
    tau = 1e-8 / (1 - slab / 2)
    information = slab * (entropy - np.log(2 * np.pi * np.e * tau) / 2)
    result = solve(prior, 2, 1e-8)
    assert result.columns["replica_mse"] == pytest.approx(slab * tau, rel=0.01)
    assert result.value == pytest.approx(-1 - information + np.log1p(-slab / 2) + slab / 2, abs=1e-3)


def test_lost_digits_are_reported():
    result = solve(normal(0, 1000), 2, 1e-8)
    assert result.status == "imprecise" and result.codes == ["coarse_quadrature"]


@pytest.mark.parametrize(
    "changes",
    [{"design": None}, {"design": Anova()}, {"design": Gaussian(0.3)}, {"signal": uniform()}, {"true_sigma2": 2.0}],
)
def test_other_models_are_skipped(changes):
    result = apply(REPLICA, Setting(THREE, 1.0, 8, 16, **{"design": Gaussian()} | changes))
    assert result.status == "skipped" and result.codes == ["does_not_apply"]
