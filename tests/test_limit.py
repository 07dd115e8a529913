"""The limiting formula against independent values."""

import numpy as np
import pytest
from scipy import optimize, special, stats

from vireg.methods.apply import apply
from vireg.methods.asymptotic import LIMIT
from vireg.model.designs import Anova, Bernoulli, Fixed, Gaussian, Spiked
from vireg.model.families import beta, discrete, laplace, normal, rademacher, sphere, spike_slab, uniform
from vireg.model.problem import Setting

THREE = discrete([-1, 0, 1], [0.25, 0.5, 0.25])
SPIKED = Spiked([lambda x: 1 + x])
BERNOULLI = Bernoulli(lambda t, x: 1 + 2 * t * x)


def wave(x):
    return 0.3 + 0.5 * np.sin(2 * np.pi * x)


def half(x):
    return 0.5 + 0 * x


def solve(design, prior, sigma2, signal=wave, p=100, n=10**6, **more):
    return apply(LIMIT, Setting(prior, sigma2, p, n, design, signal, **more))


@pytest.mark.parametrize(
    ("design", "prior", "sigma2", "signal", "expected"),
    [
        (SPIKED, uniform(), 1, wave, (0.20840981, 0.41031573, 0.16306696, 0)),
        (SPIKED, uniform(), 0.25, wave, (0.87502078, 0.25611382, 0.11394687, 0)),
        (SPIKED, uniform(), 4, wave, (0.04625048, 0.49945682, 0.19269329, 0)),
        (BERNOULLI, THREE, 2, wave, (0.18326527, 0.57317513, 0.20548932, 0.50863341)),
        (Anova(), spike_slab(0.3, uniform()), 0.6, wave, (0.04752584, 0.28896974, 0.19497021, 0.69518919)),
        (Gaussian(), uniform(), 1, half, (0.16844062, 0.45349939, 0.20238996, 0)),
    ],
)
def test_known_limits(design, prior, sigma2, signal, expected):
    result = solve(design, prior, sigma2, signal)
    assert result.status == "ok"
    found = [result.value, *(result.statistics[name] for name in ("distance", "mse", "zeros"))]
    assert found == pytest.approx(expected, abs=2e-8)


def gaussian_limit(w, psi, signal, sigma2, noise, size):
    """The limit under a N(0, 1) prior, by a linear solve on a midpoint grid."""
    x = (np.arange(size) + 0.5) / size
    w, d, phi = w(x[:, None], x) / size / sigma2, psi(x) / sigma2, signal(x)
    g = w @ phi + d * phi
    return np.mean(g * np.linalg.solve(w + np.diag(1 + d), g) + noise * d / sigma2 / (1 + d)) / 2


@pytest.mark.parametrize(
    ("design", "w", "psi"),
    [
        (
            Spiked([np.cos, lambda x: 2.0 * (x > 1 / 3)]),
            lambda x, y: np.cos(x) * np.cos(y) + 4 * (x > 1 / 3) * (y > 1 / 3),
            np.ones_like,
        ),
        (Bernoulli(lambda t, x: 2.0 * (t < x)), lambda x, y: 4 * np.minimum(x, y), lambda x: 2 * x),
        (
            Bernoulli(lambda t, x: 1.0 * (t < 0.7) * (x > 0.6)),
            lambda x, y: 0.7 * (x > 0.6) * (y > 0.6),
            lambda x: 0.7 * (x > 0.6),
        ),
        (Anova(), lambda x, y: (x < 0.5) != (y < 0.5), half),
    ],
)
def test_jumps_and_a_wrong_noise_level_under_a_normal_prior(design, w, psi):
    def signal(x):
        return np.where(x < 0.3, 1 - x, -0.4)

    coarse, fine = (gaussian_limit(w, psi, signal, 0.5, 0.2, size) for size in (300, 600))
    result = solve(design, normal(), 0.5, signal, true_sigma2=0.2)
    assert result.status == "ok"
    assert result.value == pytest.approx((4 * fine - coarse) / 3, abs=3e-7)


def test_optimiser_means_and_statistics_in_closed_form():
    """Under N(0, 1) with iid columns and σ² = 1, the posterior is N((φ + z)/2, 1/2)."""

    def step(x):
        return np.where(x <= 0.3, 2.0, -1.0)

    statistics = {"early": lambda b, b0, x: b * (x < 0.123), "sign_errors": lambda b, b0, x: 1.0 * (b * b0 < 0)}
    result = solve(Gaussian(), normal(), 1.0, step, p=1000, statistics=statistics)
    x, z, optimiser = (result.arrays[name] for name in ("x", "z", "optimiser"))
    assert optimiser == pytest.approx((step(x)[:, None] + z) / 2)
    assert result.coefficients["mean"] == pytest.approx(step(np.arange(1, 1001) / 1000) / 2)
    size, share, reach = np.array([2, 1]), np.array([0.3, 0.7]), stats.norm.ppf(0.975) * np.sqrt(2)
    assert result.statistics["early"] == pytest.approx(0.123, abs=1e-7)
    assert result.statistics["sign_errors"] == pytest.approx(share @ special.ndtr(-size / np.sqrt(3)), abs=1e-7)
    covered = special.ndtr(size + reach) - special.ndtr(size - reach)
    assert result.statistics["coverage"] == pytest.approx(share @ covered, abs=1e-3)


@pytest.mark.parametrize("prior", [uniform(0, 1), laplace(), beta(2, 3)])
@pytest.mark.parametrize("design", [Anova(), BERNOULLI])
def test_a_well_specified_posterior_is_calibrated(design, prior):
    result = solve(design, prior, 0.5, None)
    assert result.status == "ok"
    assert result.statistics["distance"] == pytest.approx(2 * result.statistics["mse"], abs=1e-6)
    assert result.statistics["coverage"] == pytest.approx(0.95, abs=1e-3)
    assert result.coefficients["mean"] == pytest.approx(prior.mean, abs=1e-6)


def test_a_signal_from_another_prior():
    result = solve(Gaussian(), normal(), 0.5, spike_slab(0.2, laplace()))
    assert result.value == pytest.approx((4 * 0.4 + 2) / 3 / 2, abs=1e-6)  # E θ²/2(1 + d), with E β₀² = 0.4


def test_the_best_of_several_optima_is_found():
    """ANOVA with ±1: search all pairs of fields, one for each factor, for the largest mean-field objective."""
    sigma2, phi = 0.05, np.array([0.15, 0.05])
    z, weights = np.polynomial.hermite_e.hermegauss(200)

    def objective(fields):
        theta = (fields + phi / 2 / sigma2)[..., None] + z / np.sqrt(2 * sigma2)
        m, c = (f @ weights / weights.sum() for f in (np.tanh(theta), np.logaddexp(theta, -theta) - np.log(2)))
        return np.mean(m * (phi[::-1] - m[..., ::-1] / 2) / 2 / sigma2 - fields * m + c, axis=-1)

    starts = np.stack(np.meshgrid(*[np.linspace(-15, 15, 31)] * 2), axis=-1).reshape(-1, 2)
    best = optimize.minimize(lambda f: -objective(f), starts[np.argmax(objective(starts))], tol=1e-10)
    result = solve(Anova(), rademacher(), sigma2, lambda x: np.where(x <= 0.5, *phi))
    assert result.value == pytest.approx(-best.fun, abs=1e-6)
    assert result.status == "ok" and "not certified: this is the best of 2 optima" in result.note


@pytest.mark.parametrize(("prior", "sigma2"), [(rademacher(), 0.1), (uniform(), 1e-4)])
def test_tied_optimisers_give_a_value_and_no_statistics(prior, sigma2):
    result = solve(Anova(), prior, sigma2, np.zeros_like)
    assert result.status == "ok" and "tied_optima" in result.codes
    assert np.isfinite(result.value) and not result.statistics and not result.coefficients


def test_a_strong_spike_where_plain_iteration_diverges():
    result = solve(Spiked([lambda x: 1000 + 0 * x]), THREE, 0.1)
    assert (result.status, result.note) == ("ok", "")
    assert result.coefficients["mean"].mean() == pytest.approx(0.3, abs=1e-5)


def test_a_limit_that_does_not_exist_is_not_reported_as_one():
    assert solve(SPIKED, THREE, 1.0, lambda x: 1 / x).status == "not_converged"


def test_notes_on_the_theorems_range():
    assert solve(SPIKED, uniform(), 1, n=1000).note == solve(Anova(), uniform(), 1, p=8, n=16).note == ""
    assert "n/p is 2" in solve(SPIKED, uniform(), 1, n=200).note
    assert "bounded priors" in solve(SPIKED, normal(), 1).note


@pytest.mark.parametrize(
    ("design", "prior"),
    [(None, THREE), (Gaussian(0.5), THREE), (Fixed(np.eye(2)), THREE), (Gaussian(), sphere())],
)
def test_other_models_are_skipped(design, prior):
    result = solve(design, prior, 1.0)
    assert (result.status, result.codes) == ("skipped", ["does_not_apply"])


def test_the_cache_is_never_stale():
    level = [0.5]

    def signal(x):
        return level[0] + 0 * x

    solve(Gaussian(), normal(), 1.0, signal).arrays["optimiser"][:] = np.nan
    assert np.isfinite(solve(Gaussian(), normal(), 1.0, signal).arrays["optimiser"]).all()
    level[0] = 2.0
    assert solve(Gaussian(), normal(), 1.0, signal).value == pytest.approx(5 / 4)


def test_a_narrow_band_and_stairs():
    rough = {"band": lambda b, b0, x: 1.0 * (abs(b - 0.3) < 0.01), "stairs": lambda b, b0, x: np.floor(2 * b)}
    found = solve(Gaussian(), normal(), 1.0, half, statistics=rough).statistics
    law = stats.norm(0.25, 0.75**0.5)  # of a posterior draw, over the noise too
    assert found["band"] == pytest.approx(law.cdf(0.31) - law.cdf(0.29), abs=1e-7)
    assert found["stairs"] == pytest.approx(law.sf(np.arange(-19, 20) / 2).sum() - 20, abs=1e-7)
