"""The logistic model's numbers, against closed forms, SciPy's quadrature and sums over supports."""

import math
from dataclasses import replace

import calibrate
import cases
import numpy as np
import pytest
from binary import by_supports, case, problem_of, rival, small
from scipy.integrate import dblquad
from scipy.special import betaln, expit, log_expit

import vireg
from vireg.inference.table import METHODS, solve
from vireg.inference.unknowns import routes
from vireg.methods.logistic.chains import Chains
from vireg.methods.logistic.fits import fits
from vireg.methods.logistic.sites import matching
from vireg.methods.logistic.states import States
from vireg.model import families

SAMPLERS = ["auto", "ais", "sis"]
SEPARATED = np.array([[-2.0], [-1], [1], [2]]), np.array([0, 0, 1, 1]), families.normal(sd=10), np.ones((4, 0))


def run(method, problem, seed=0, **options):
    result = solve(method, problem, np.random.default_rng(seed), **options)
    assert result.status == "ok", (result.note, result.traceback)
    return result


def close(result, value, error=0.0):
    return abs(result.value - value) < 3.5 * math.hypot(result.se, error)


def simulated(n, p, seed=0, size=1.0):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((n, p))
    return x, rng.random(n) < expit(size * x[:, 0] - size * x[:, -1] / 2 - 0.5)


def test_matching_sites_have_the_mean_slope_and_curvature():
    mean, variance = np.array([-7.0, 0.0, 2.0, 5.0]), np.array([0.1, 1.0, 30.0, 1e-9])
    u = np.linspace(-9, 9, 4001)[:, None]
    eta, weights = mean + u * np.sqrt(variance), np.exp(-(u[:, 0] ** 2) / 2) / np.exp(-(u**2) / 2).sum()
    sites = matching(np.ones(4), mean, variance)
    np.testing.assert_allclose(sites.w, weights @ (expit(eta) * expit(-eta)), rtol=1e-3)
    np.testing.assert_allclose(sites.b - sites.w * mean, weights @ expit(-eta), rtol=1e-3)
    assert sites.expectation(mean, variance) == pytest.approx((weights @ log_expit(eta)).sum(), abs=1e-4)


@pytest.mark.parametrize("events", [1, 2, 21])
def test_an_intercept_alone_gives_the_beta_function(events):
    problem = problem_of(simulated(200, 2)[0], np.arange(200) < events, families.discrete([0.0]))
    assert run("exact", problem).value == pytest.approx(betaln(events, 200 - events), abs=1e-6)
    assert close(run("auto", problem), betaln(events, 200 - events))


def test_the_bound_has_a_slack_with_rare_events():
    problem = problem_of(np.zeros((200, 1)), np.arange(200) < 2, families.normal())
    xi = np.linspace(3, 6, 30_001)
    w = np.tanh(xi / 2) / (2 * xi)
    bounds = 200 * (log_expit(xi) - xi / 2 + w * xi**2 / 2) + 98**2 / (400 * w) + np.log(np.pi / (100 * w)) / 2
    result, best = run("nmf", problem), w[bounds.argmax()]
    assert result.value == pytest.approx(bounds.max(), abs=1e-6)
    assert betaln(2, 198) - result.value == pytest.approx(1.2, abs=0.05)
    u, weights = np.polynomial.hermite_e.hermegauss(40)
    alpha = -98 / (200 * best) + u / math.sqrt(200 * best)
    plain = (
        weights @ (2 * alpha + 200 * log_expit(-alpha)) / weights.sum() + math.log(math.pi * math.e / 100 / best) / 2
    )
    assert result.value + result.columns["nmf_slack"] == pytest.approx(
        plain, abs=4 * result.columns["nmf_slack_se"] + 1e-4
    )


@pytest.mark.parametrize("method", ["exact", *SAMPLERS])
def test_separated_classes(method):
    result = run(method, problem_of(*SEPARATED))
    assert abs(result.value + 0.812497) < (1e-6 if method == "exact" else 3.5 * result.se)
    assert abs(result.coefficients["mean"][0] - 8.83978) < 4 * result.coefficients.get("mean_se", [3e-6])[0]
    assert method == "exact" or "tempering" in result.note


def test_quadrature_of_a_bounded_prior_and_a_covariate_in_its_own_units():
    x, y = simulated(25, 2, 3)
    z = 10 * x[:, 1:]
    expected = dblquad(
        lambda a, b: np.exp(log_expit((2 * y - 1) * (b * x[:, 0] + a * z[:, 0])).sum() + 15) / 3, -1, 2, -1, 1
    )
    problem = problem_of(x[:, :1], y, families.uniform(-1, 2), z)
    assert run("exact", problem).value == pytest.approx(math.log(expected[0]) - 15, abs=1e-5)
    assert close(run("auto", problem), math.log(expected[0]) - 15)


@pytest.fixture(scope="module")
def supports():
    problem = problem_of(*simulated(80, 5), families.spike_slab(0.3, families.normal(sd=1.5)))
    return problem, *by_supports(problem, 0.3, 1.5)


@pytest.mark.parametrize("method", SAMPLERS)
def test_samplers_give_the_evidence_and_inclusions(supports, method):
    problem, value, error, inclusion = supports
    result = run(method, problem)
    assert close(result, value, error) and result.se <= 0.01
    np.testing.assert_allclose(result.coefficients["inclusion"], inclusion, atol=0.025)
    np.testing.assert_allclose(result.draws.weights @ (result.draws.states != 0), inclusion, atol=0.04)
    bound = run("nmf", problem)
    assert bound.value < bound.value + bound.columns["nmf_slack"] < value


def test_the_chains_keep_the_posterior_under_shifted_odds():
    problem = problem_of(*simulated(40, 2, size=0.7), families.spike_slab(0.3, families.laplace(2)))
    problem = replace(problem, setting=replace(problem.setting, shifts=np.log([0.2, 1.8])))
    rng, fit, exact = np.random.default_rng(0), fits(problem)[0], run("exact", problem).coefficients
    beta = Chains(fit, rng, 1).run(np.ones(60), States.of_fit(fit, 4096, rng))[1].beta
    np.testing.assert_allclose((beta != 0).mean(0), exact["inclusion"], atol=0.025)
    assert (np.abs(beta.mean(0) - exact["mean"]) < 4 * exact["sd"] / 64).all()


@pytest.mark.parametrize("factor", [1e-20, 1e20])
def test_units_change_nothing(supports, factor):
    problem, value, error, _ = supports
    rows = problem.data.outcomes
    scaled = problem_of(rows.x * factor, rows.y, problem.prior.scaled(1 / factor))
    assert close(run("auto", scaled), value, error)
    assert run("nmf", scaled).value == pytest.approx(run("nmf", problem).value, abs=1e-6)


def test_threads_change_nothing():
    one, two = (run("auto", problem_of(*SEPARATED), threads=threads, se=0.05) for threads in (1, 2))
    assert one.value == two.value


@pytest.mark.parametrize("kind", ["plain", "rare", "separated", "covariate"])
def test_random_small_problems(kind):
    for seed in range(1, 3):
        problem, value, _ = case(kind, seed)
        assert close(run("auto", problem, seed, se=0.02), value, 1e-6)
        assert run("nmf", problem).value < value


def drawn(kind, seed):
    return small(kind, np.random.default_rng([seed, *kind.encode()]))


@pytest.mark.parametrize(("seed", "value"), [(1018, -4.293053), (1034, -20.624103)])
def test_modes_that_only_flatter_sites_show(seed, value):
    """One strong effect under a rare slab; and two opposite ones under a discrete prior."""
    assert close(run("auto", drawn("separated", seed), se=0.02), value)


def test_a_mode_that_needs_a_far_lower_intercept_is_found():
    """One event, and an effect of 0 or ±10."""
    assert close(run("auto", drawn("rare", 5097), se=0.02), -3.628281)


def test_a_separating_pair_whose_own_sites_favour_no_effect():
    problem, _, _ = rival("pair", np.random.default_rng([115, *b"pair"]))
    assert close(run("auto", problem, se=0.04), -28.752, 0.006)  # by sampling each support


def test_a_hidden_pair_among_hundreds_of_columns():
    """The further columns are empty, so they leave the evidence as it is."""
    x, y = simulated(150, 3, size=0.0)
    x[:, 2] = x[:, 1] + 0.1 * (1.2 * y + np.random.default_rng(1).standard_normal(150))
    prior = families.spike_slab(0.001, families.normal(sd=10))
    value, error, inclusion = by_supports(problem_of(x, y, prior), 0.001, 10, 10_000)
    result = run("auto", problem_of(np.pad(x, ((0, 0), (200, 0))), y, prior), se=0.05)
    assert close(result, value, error) and min(inclusion[2], result.coefficients["inclusion"][-1]) > 0.9


def test_a_budget_too_small_to_temper_says_so():
    result = solve("auto", problem_of(*SEPARATED), budget=2000)
    assert (result.status, result.codes) == ("unreliable", ["uneven_weights"])


@pytest.mark.parametrize("method", ["tap", "ep", "limit", "replica"])
def test_other_methods_are_skipped(method):
    result = solve(method, problem_of(*SEPARATED))
    assert (result.status, result.note) == ("skipped", "it is for `family: gaussian`")


def test_quadrature_refuses_what_is_too_large(supports):
    assert solve("exact", supports[0]).codes == ["too_large"]


def under_sparse(n, p, effects, seed):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((n, p)) + rng.standard_normal((n, 1))
    return vireg.problem(x, 1 * (x[:, : len(effects)] @ effects + rng.logistic(size=n) > 0))


def test_one_set_of_sites_for_all_hyperparameters_agrees_with_sites_for_each(monkeypatch):
    problem = under_sparse(300, 12, [0.8, -0.5], 0)
    at_once = solve("auto", problem)
    monkeypatch.setattr(routes, "ON_SUPPORTS", ())
    each = solve("auto", problem)
    assert (at_once.status, each.status) == ("ok", "ok") and at_once.value != each.value
    assert abs(at_once.value - each.value) < 4 * np.hypot(at_once.se, each.se)
    assert at_once.coefficients["inclusion"] == pytest.approx(each.coefficients["inclusion"], abs=0.06)
    for key in "prior.inclusion", "prior.explained":
        errors = at_once.statistics[f"{key}_se"], each.statistics[f"{key}_se"]
        assert abs(at_once.statistics[key] - each.statistics[key]) < 4 * np.hypot(*errors)


def test_one_set_of_sites_is_not_used_near_a_separation():
    problem = under_sparse(40, 3, [20.0], 1)
    assert routes._at_once(METHODS["auto"], problem, np.random.default_rng(0), 1) is None


def test_a_mode_that_separates_one_event_with_a_far_lower_intercept_is_counted():
    known = cases.logistic(300053)  # atoms at ±10
    results = [calibrate.trial("logistic", seed, known, "sis") for seed in (1, 300053)]
    assert known.log_z == pytest.approx(-2.395209, abs=1e-4)
    assert all(result.status == "ok" and abs(result.error) < 4 * result.se for result in results)
