"""Every exact route against brute force, closed forms or another route."""

import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
from scipy import integrate, special, stats

from vireg.inference.table import solve
from vireg.methods.exact import enumeration, routes
from vireg.methods.exact.enumeration import sum_states, sum_supports
from vireg.methods.exact.plane import plane_integral
from vireg.methods.exact.routes import exact
from vireg.model import designs
from vireg.model.couplings import Dense
from vireg.model.families import beta, discrete, laplace, mixture, normal, rademacher, spike_slab, uniform
from vireg.model.problem import Data, Problem, Setting

SKEWED = discrete([-1, 0, 2], [0.2, 0.7, 0.1])
STATISTICS = {"wrong_sign": lambda b, b0, x: 1.0 * (b * b0 < 0), "moment": lambda b, b0, x: x * b**3}


def observed(x, y, prior, sigma2, truth=None, statistics=STATISTICS):
    x = np.asarray(x, float)
    setting = Setting(prior, sigma2, x.shape[1], len(x), statistics=statistics)
    return Problem(setting, Data.from_arrays(x, y), truth)


def regression(prior, n, p, sigma2, seed=0):
    rng = np.random.default_rng(seed)
    x, truth = rng.standard_normal((n, p)) / math.sqrt(n), prior.draw(rng, p)
    y = x @ truth + math.sqrt(sigma2) * rng.standard_normal(n)
    return x, y, observed(x, y, prior, sigma2, truth)


def anova(prior, p, sigma2, seed=0, signal=None, statistics=STATISTICS):
    setting = Setting(prior, sigma2, p, p * p // 4, designs.Anova(), signal, statistics=statistics)
    return setting.draw(np.random.SeedSequence(seed))


def plane(problem):
    return plane_integral(problem, 1 / (problem.p * problem.sigma2))


def evidence(problem, result):
    return problem.scales.log_evidence(result.value)


def assert_same(result, other, tolerance=1e-8):
    assert result.status == other.status == "ok"
    assert result.value == pytest.approx(other.value, abs=tolerance, rel=1e-13)
    assert result.statistics == pytest.approx(other.statistics, abs=10 * tolerance)
    for name, power in (("mean", 1), ("sd", 2), ("inclusion", 1)):
        assert result.coefficients[name] ** power == pytest.approx(
            other.coefficients[name] ** power, abs=10 * tolerance
        )


@pytest.mark.parametrize(("n", "p"), [(20, 6), (3, 9), (2, 2), (40, 300)])
def test_normal_prior_gives_the_marginal_likelihood_and_posterior(n, p):
    x, y, problem = regression(normal(0.4, 1.5), n, p, 0.05)
    result = exact(problem)
    marginal = 2.25 * x @ x.T + 0.05 * np.eye(n)
    assert evidence(problem, result) == pytest.approx(stats.multivariate_normal(0.4 * x.sum(1), marginal).logpdf(y))
    gain = 2.25 * np.linalg.solve(marginal, x).T
    mean, sd = 0.4 + gain @ (y - 0.4 * x.sum(1)), np.sqrt(2.25 * (1 - np.diag(gain @ x)))
    assert result.coefficients["mean"] == pytest.approx(mean, abs=1e-9)
    assert result.coefficients["sd"] == pytest.approx(sd, abs=1e-9)
    assert result.statistics["coverage"] == np.mean(np.abs(mean - problem.truth) < special.ndtri(0.975) * sd)
    assert result.statistics["wrong_sign"] == pytest.approx(special.ndtr(-np.sign(problem.truth) * mean / sd).mean())


@pytest.mark.parametrize("p", [2, 16, 100_000])
def test_anova_gap_under_a_normal_prior_is_the_same_at_every_p(p):
    problem = anova(normal(), p, 1.0, signal=lambda x: 0 * x, statistics={})
    problem = Problem(problem.setting, replace(problem.data, xty=np.zeros(p)))  # mean field is then exactly 0
    assert exact(problem).value == pytest.approx(math.log(9 / 8) / 2, abs=1e-8)


@pytest.mark.parametrize("prior", [normal(sd=1e7), normal(sd=1e9), spike_slab(0.5, normal(sd=1e9))])
@pytest.mark.parametrize("shape", [(4, 2), (2, 300)])
def test_it_says_when_rounding_would_decide_the_value(prior, shape):
    if prior.values:
        shape = (shape[0], 3)
    result = exact(observed(np.ones(shape), np.ones(shape[0]), prior, 1.0))
    assert result.status == "skipped"
    assert math.isnan(result.value)


@pytest.mark.parametrize(
    ("prior", "n", "p", "sigma2"),
    [(SKEWED, 20, 7, 0.5), (SKEWED, 3, 8, 0.01), (discrete([0, 1], [0.95, 0.05]), 30, 10, 1e-3), (SKEWED, 4, 2, 1)],
)
def test_states_equal_brute_force(prior, n, p, sigma2):
    x, y, problem = regression(prior, n, p, sigma2)
    digits = np.array(list(itertools.product(range(len(prior.values)), repeat=p)))
    b, truth = np.array(prior.values)[digits], problem.truth
    logs = np.array(prior.log_weights)[digits].sum(1) + stats.norm.logpdf(y, b @ x.T, math.sqrt(sigma2)).sum(1)
    weights, result = special.softmax(logs), exact(problem)
    assert evidence(problem, result) == pytest.approx(special.logsumexp(logs), abs=1e-9)
    assert result.coefficients["mean"] == pytest.approx(weights @ b, abs=1e-10)
    assert result.coefficients["sd"] == pytest.approx(np.sqrt(weights @ (b - weights @ b) ** 2), abs=1e-9)
    assert result.coefficients["inclusion"] == pytest.approx(weights @ (b != 0), abs=1e-10)
    covered = (weights @ (b <= truth) >= 0.025) & (weights @ (b < truth) <= 0.975)
    selected, real = weights @ (b != 0) > 0.5, truth != 0
    among_real = {"power": selected[real].mean(), "coverage_nonzero": covered[real].mean()} if real.any() else {}
    assert result.statistics == pytest.approx(
        {
            **among_real,
            "fdr": np.sum(selected & ~real) / max(selected.sum(), 1),
            "distance": np.mean(weights @ (b - truth) ** 2),
            "mse": np.mean((weights @ b - truth) ** 2),
            "zeros": np.mean(weights @ (b == 0)),
            "coverage": covered.mean(),
            "wrong_sign": np.mean(weights @ (b * truth < 0)),
            "moment": np.mean(weights @ b**3 * np.arange(1, p + 1) / p),
        }
    )


def test_states_in_many_blocks_give_a_known_value():
    rng = np.random.default_rng(3)
    x, truth = rng.standard_normal((10, 22)) / math.sqrt(10), rng.choice([-1.0, 1.0], 22)
    problem = observed(x, x @ truth + math.sqrt(0.02) * rng.standard_normal(10), rademacher(), 0.02)
    assert evidence(problem, exact(problem)) == pytest.approx(-8.587603, abs=1e-6)


@pytest.mark.parametrize(("n", "p", "sigma2"), [(20, 6, 0.3), (3, 7, 0.01)])
def test_supports_equal_a_sum_of_normal_likelihoods(n, p, sigma2):
    x, y, problem = regression(spike_slab(0.3, normal(0.5, 2)), n, p, sigma2)
    logs, means, variances = [], [], []
    supports = np.array(list(itertools.product([0, 1], repeat=p)))
    for on in supports:
        marginal = 4 * (x * on) @ x.T + sigma2 * np.eye(n)
        gain = 4 * np.linalg.solve(marginal, x * on).T
        logs.append(stats.multivariate_normal(0.5 * x @ on, marginal).logpdf(y) + np.log(np.where(on, 0.3, 0.7)).sum())
        means.append(0.5 * on + gain @ (y - 0.5 * x @ on))
        variances.append(4 * on * (1 - np.diag(gain @ x)))
    weights, means, result = special.softmax(logs), np.array(means), exact(problem)
    assert evidence(problem, result) == pytest.approx(special.logsumexp(logs), abs=1e-9)
    assert result.coefficients["inclusion"] == pytest.approx(weights @ supports)
    assert result.coefficients["mean"] == pytest.approx(weights @ means)
    assert result.coefficients["sd"] ** 2 == pytest.approx(weights @ (variances + (means - weights @ means) ** 2))
    cubes = weights @ (means**3 + 3 * means * variances)
    assert result.statistics["moment"] == pytest.approx(np.mean(cubes * np.arange(1, p + 1) / p))


def test_twin_columns_share_their_inclusion():
    column = np.array([1.0, -1, 1, -1])
    problem = observed(np.column_stack([column, column]), 3 * column, spike_slab(0.1, normal(sd=2)), 1.0)
    result = exact(problem)
    assert evidence(problem, result) == pytest.approx(-7.80148, abs=1e-5)
    assert result.coefficients["inclusion"] == pytest.approx([0.531, 0.531], abs=5e-4)
    assert set(result.statistics) == {"zeros", "moment"}  # the others need the truth


@pytest.mark.parametrize("sigma2", [10, 1, 0.05, 0.01])
@pytest.mark.parametrize("prior", [SKEWED, rademacher(), discrete([-10, 0, 10], [0.01, 0.98, 0.01])])
def test_plane_equals_the_states(prior, sigma2):
    for seed, signal in enumerate([None, uniform()]):
        problem = anova(prior, 12, sigma2, seed, signal)
        assert_same(plane(problem), sum_states(problem))


def test_plane_finds_modes_that_are_far_apart():
    # Raising one factor by 1 and lowering the other by 1 leaves the fit as it was.
    problem = anova(discrete([-1, 0, 1]), 12, 0.001, signal=lambda x: 0 * x)
    assert_same(plane(problem), sum_states(problem))
    assert plane(problem).coefficients["inclusion"] == pytest.approx(np.full(12, 2 / 3))


@pytest.mark.parametrize("sigma2", [1, 0.01])
@pytest.mark.parametrize(
    "prior", [spike_slab(0.3, normal(0.5, 2)), mixture([0.8, 0.2], [normal(0, 0.1), normal(3, 1)])]
)
def test_plane_equals_the_supports(prior, sigma2):
    problem = anova(prior, 8, sigma2)
    assert_same(plane(problem), sum_supports(problem))


@pytest.mark.parametrize(("p", "sigma2"), [(2, 1), (2, 0.01), (200, 0.01), (2000, 1)])
def test_plane_equals_the_normal_closed_form(p, sigma2):
    problem = anova(normal(0.3, 0.7), p, sigma2, signal=lambda x: 1 + x)
    assert_same(plane(problem), exact(problem))


@pytest.mark.parametrize("sigma2", [1, 0.01])
@pytest.mark.parametrize(
    ("prior", "density"),
    [
        (uniform(), lambda b: 0.5),
        (beta(2, 3), lambda b: 0.75 * (1 + b) * (1 - b) ** 2),
        (laplace(0.5, -1, 1), lambda b: math.exp(-2 * abs(b)) / (1 - math.exp(-2))),
    ],
)
def test_plane_equals_quadrature_at_two_coefficients(prior, density, sigma2):
    problem = anova(prior, 2, sigma2)
    y = problem.data.xty[0] * math.sqrt(2)

    def likelihood(u, v):
        return density(u) * density(v) * math.exp(-((y - (u + v) / math.sqrt(2)) ** 2) / (2 * sigma2))

    total = integrate.nquad(likelihood, [(-1, 1)] * 2, opts={"points": [0], "epsabs": 1e-12})[0]
    assert evidence(problem, exact(problem)) == pytest.approx(
        math.log(total / math.sqrt(2 * math.pi * sigma2)), abs=1e-8
    )


def test_plane_agrees_with_ais_at_a_large_p():
    problem = anova(SKEWED, 2000, 0.5, statistics={})
    sampled = solve("ais", problem, np.random.default_rng(0))
    assert sampled.status == "ok"
    assert abs(exact(problem).value - sampled.value) < 4 * sampled.se


def test_plane_says_when_it_cannot_and_enumeration_takes_over():
    problem = anova(spike_slab(0.9, normal(sd=30)), 4, 1e-6, signal=lambda x: 1 + x)
    assert plane(problem).status == "skipped"
    assert_same(exact(problem), sum_supports(problem))
    assert "too many nodes" in solve("exact", anova(uniform(), 40, 1e-14)).note


@pytest.mark.parametrize(("y", "c"), [(40, 35.14263478827), (-40, 35.14263478827), (1e4, 9989.596612442)])
@pytest.mark.parametrize("p", [1, 300])
def test_orthogonal_columns_add_up(y, c, p):
    rotation = np.linalg.qr(np.random.default_rng(0).standard_normal((p, p)))[0]
    problem = observed(rotation, rotation @ np.full(p, y), uniform(), 1.0)
    assert exact(problem).value + problem.scales.baseline == pytest.approx(p * c, rel=1e-11)


def test_an_empty_design_keeps_the_prior():
    result = exact(observed(np.zeros((5, 40)), np.ones(5), uniform(), 1.0))
    assert result.value == pytest.approx(0, abs=1e-12)
    assert result.coefficients["sd"] == pytest.approx(np.full(40, 3**-0.5))


def test_a_faint_coupling_is_not_taken_for_none():
    data = Data(Dense(np.array([[0, 1e-9], [1e-9, 0]])), np.ones(2), np.ones(2), 2.0, 2)
    assert exact(Problem(Setting(uniform(), 1.0, 2, 2), data)).status == "skipped"


@pytest.mark.parametrize(
    ("prior", "p", "reason"),
    [
        (uniform(), 5, "no exact value"),
        (normal(low=0), 5, "no exact value"),
        (rademacher(), 27, "limit is p = 26"),
        (SKEWED, 17, "limit is p = 16"),
        (spike_slab(0.5, normal()), 22, "limit is p = 21"),
    ],
)
def test_elsewhere_it_is_skipped_with_the_reason(prior, p, reason):
    result = exact(regression(prior, 30, p, 1.0)[2])
    assert result.status == "skipped"
    assert reason in result.note


def test_a_dense_factor_that_is_too_large_is_skipped(monkeypatch):
    monkeypatch.setattr(routes, "LARGEST_DENSE", 4)
    assert exact(regression(normal(), 30, 5, 1.0)[2]).status == "skipped"


ROUGH = {"band": lambda b, b0, x: 1.0 * (abs(b - 0.3) < 0.01), "stairs": lambda b, b0, x: np.floor(2 * b)}


@pytest.mark.parametrize("route", [exact, plane, sum_supports])
def test_every_route_integrates_bands_and_stairs(route):
    problem = anova(normal(), 6, 0.5, statistics=ROUGH)
    covariance = np.linalg.inv(problem.precision() + np.eye(6))
    law, found = stats.norm(covariance @ problem.h, covariance.diagonal() ** 0.5), route(problem).statistics
    assert found["band"] == pytest.approx(np.mean(law.cdf(0.31) - law.cdf(0.29)), abs=1e-9)
    assert found["stairs"] == pytest.approx(np.mean(sum(law.sf(k / 2) for k in range(-19, 20))) - 20, abs=1e-9)


def test_statistics_over_many_supports_equal_the_plane_or_are_left_out(monkeypatch):
    problem = anova(spike_slab(0.3, normal()), 6, 0.5, statistics=ROUGH)
    assert_same(sum_supports(problem), plane(problem))
    monkeypatch.setattr(enumeration, "MAX_POINTS", 1000)
    result = sum_supports(problem)
    assert "leaves out" in result.note and set(result.statistics) == {
        "zeros",
        "distance",
        "mse",
        "coverage",
        "fdr",
        "power",
        "coverage_nonzero",
    }


@pytest.mark.parametrize("prior", [normal(), spike_slab(0.5, normal())])
def test_a_matrix_that_rounding_made_indefinite_is_named(prior):
    data = Data.from_statistics(1e9 + np.array([[0, 40], [40, 0]]), np.ones(2), 10)
    result = solve("exact", Problem(Setting(prior, 1.0, 2, 10), data))
    assert (result.status, result.codes) == ("skipped", ["singular"])
