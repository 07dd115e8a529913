"""Unknown hyperparameters, against values from enumeration and quadrature that share no code with vireg."""

import itertools
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from scipy.special import logsumexp

import vireg

LONGLEY = pd.read_csv(Path(__file__).parents[1] / "configs" / "longley.csv").drop(columns="Obs")


def spike_slab(inclusion, sd):
    return {"kind": "spike_slab", "inclusion": inclusion, "slab": {"kind": "normal", "sd": sd}}


def correlated(seed, n=30, p=4):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((n, p)) + rng.standard_normal((n, 1))
    return x, x[:, 0] - 0.6 * x[:, 1] + 0.8 * rng.standard_normal(n)


def brute(x, y, inclusion, sd, sigma2):
    """The log evidence, inclusions and means, from the density of y under each support. Broadcasts the numbers."""
    inclusion, sd, sigma2 = (np.asarray(each, float)[..., None] for each in np.broadcast_arrays(inclusion, sd, sigma2))
    supports, terms, means = np.array(list(itertools.product([0, 1], repeat=x.shape[1]))), [], []
    for support in supports:
        values, vectors = np.linalg.eigh(x * support @ x.T)
        variances, rotated = sigma2 + sd**2 * values, y @ vectors
        prior = np.log(np.where(support, inclusion, 1 - inclusion)).sum(-1)
        terms.append(prior + stats.norm.logpdf(rotated, scale=np.sqrt(variances)).sum(-1))
        means.append(sd**2 * (rotated / variances) @ vectors.T @ (x * support))
    value = logsumexp(terms, axis=0)
    weights = np.exp(terms - value)[..., None]
    return value, np.tensordot(weights[..., 0], supports, (0, 0)), (weights * means).sum(0)


def legendre(low, high, count=40):
    nodes, weights = np.polynomial.legendre.leggauss(count)
    return low + (high - low) * (1 + nodes) / 2, weights * (high - low) / 2


def test_longley_under_sparse():
    result = vireg.solve(vireg.problem(LONGLEY, "TOTEMP"), "auto")
    assert (result.status, result.se, result.codes) == ("ok", 0, ["route_exact"])
    assert result.value == pytest.approx(-124.4547, abs=1e-4)
    means = [result.statistics[key] for key in ("sigma2", "prior.inclusion", "prior.explained")]
    assert means == pytest.approx([338_490, 0.5103, 0.9364], rel=1e-4)
    assert result.coefficients["inclusion"] == pytest.approx([0.4596, 0.7371, 0.8210, 0.5657, 0.4831, 0.7723], abs=1e-4)
    draws = result.draws
    assert [draws.weights @ values for values in draws.unknowns.values()] == pytest.approx(means, rel=0.02)
    assert (np.abs(draws.weights @ draws.states - result.coefficients["mean"]) < 0.04 * result.coefficients["sd"]).all()
    assert draws.states.std(0) == pytest.approx(result.coefficients["sd"], rel=0.05)


@pytest.mark.parametrize(("method", "unit"), [("nmf", 1e-9), ("auto", 1e12)])
def test_sparse_is_the_same_in_any_units(method, unit):
    rescaled = LONGLEY.assign(TOTEMP=LONGLEY["TOTEMP"] * unit, GNP=LONGLEY["GNP"] * 1e7 + 3)
    first, second = (vireg.solve(vireg.problem(table, "TOTEMP"), method) for table in (LONGLEY, rescaled))
    assert second.status == first.status == "ok"
    assert second.value + 15 * np.log(unit) == pytest.approx(first.value, abs=1e-4)
    assert second.coefficients["inclusion"] == pytest.approx(first.coefficients["inclusion"], abs=1e-4)
    assert second.statistics["sigma2"] == pytest.approx(unit**2 * first.statistics["sigma2"], rel=1e-4)


@pytest.fixture(scope="module")
def two_hyperpriors():
    x, y = correlated(1)
    (a, a_weights), (log_sd, sd_weights) = legendre(0, 1), legendre(np.log(0.05), np.log(5))
    value, inclusion, mean = brute(x, y, a[:, None], np.exp(log_sd), 0.6)
    logs = value + np.log(np.outer(a_weights * stats.beta.pdf(a, 2, 5), sd_weights / np.log(100)))
    weights = np.exp(logs - logsumexp(logs))
    problem = vireg.problem(x, y, prior=spike_slab({"beta": [2, 5]}, {"log_uniform": [0.05, 5]}), sigma2=0.6)
    unknowns = {"prior.inclusion": weights.sum(1) @ a, "prior.slab.sd": weights.sum(0) @ np.exp(log_sd)}
    return problem, logsumexp(logs), unknowns, np.tensordot(weights, inclusion), np.tensordot(weights, mean)


def test_exact_integrates_two_hyperpriors(two_hyperpriors):
    problem, value, unknowns, inclusion, mean = two_hyperpriors
    results = vireg.solve(problem, ["nmf", "exact"])
    exact = results["exact"]
    assert (exact.status, results["nmf"].status) == ("ok", "ok")
    assert exact.value == pytest.approx(value, abs=3e-5)
    assert {key: exact.statistics[key] for key in unknowns} == pytest.approx(unknowns, rel=3e-4)
    assert exact.coefficients["inclusion"] == pytest.approx(inclusion, abs=1e-4)
    assert exact.coefficients["mean"] == pytest.approx(mean, abs=1e-4)
    assert value - 2 < results["nmf"].value < value


def test_a_sampler_integrates_two_hyperpriors(two_hyperpriors):
    problem, value, unknowns, inclusion, mean = two_hyperpriors
    result = vireg.solve(problem, "sis", seed=3)
    assert result.status == "ok"
    assert abs(result.value - value) < 3 * result.se < 0.15
    for key, expected in unknowns.items():
        assert abs(result.statistics[key] - expected) < 3.5 * result.statistics[f"{key}_se"] < 0.15 * expected
        assert result.draws.weights @ result.draws.unknowns[key] == pytest.approx(expected, rel=0.06)
    for name, expected in (("inclusion", inclusion), ("mean", mean)):
        assert (np.abs(result.coefficients[name] - expected) < 4 * result.coefficients[f"{name}_se"] + 1e-4).all()


@pytest.mark.parametrize("method", ["exact", "sis"])
def test_fit_finds_the_maximum(method):
    x, y = correlated(2)
    best = optimize.minimize(lambda z: -brute(x, y, 1 / (1 + np.exp(-z[0])), *np.exp(z[1:]))[0], np.zeros(3))
    result = vireg.solve(vireg.problem(x, y, prior=spike_slab("fit", "fit")), method)
    assert result.status == "ok"
    assert result.value == pytest.approx(-best.fun, abs=1e-6 if method == "exact" else 3 * result.se)
    found = [result.statistics[key] for key in ("prior.slab.sd", "sigma2")]
    assert found == pytest.approx(np.exp(best.x[1:]), rel=1e-3 if method == "exact" else 0.1)


def test_fit_maximises_the_integral_over_a_hyperprior():
    x, y = correlated(3)
    a, weights = legendre(0, 1)
    best = optimize.minimize(lambda z: -logsumexp(brute(x, y, a, *np.exp(z))[0], b=weights), np.zeros(2))
    result = vireg.solve(vireg.problem(x, y, prior=spike_slab({"uniform": [0, 1]}, "fit")), "exact")
    assert result.value == pytest.approx(-best.fun, abs=1e-4)
    assert result.statistics["prior.slab.sd"] == pytest.approx(np.exp(best.x[0]), rel=0.01)


@pytest.mark.parametrize(("n", "p"), [(200, 120), (60, 300)])
def test_a_normal_prior_tied_to_sigma_has_students_density(n, p):
    rng = np.random.default_rng(p)
    x = rng.standard_normal((n, p))
    y = x @ rng.standard_normal(p) * (3 / p) ** 0.5 + rng.standard_normal(n)
    prior = {"kind": "normal", "sd": "sqrt(3*sigma2/p)"}
    result = vireg.solve(vireg.problem(x, y, prior=prior, sigma2={"inverse_gamma": [3, 2]}), "exact")
    shape = np.eye(n) + 3 / p * x @ x.T
    assert result.value == pytest.approx(stats.multivariate_t(shape=shape * 2 / 3, df=6).logpdf(y), abs=1e-5)
    sigma2 = (2 + y @ np.linalg.solve(shape, y) / 2) / (3 + n / 2 - 1)
    assert result.statistics["sigma2"] == pytest.approx(sigma2, rel=1e-5)
    covariance = np.linalg.inv(x.T @ x + p / 3 * np.eye(p))
    assert result.coefficients["mean"] == pytest.approx(covariance @ x.T @ y, abs=1e-8)
    assert result.coefficients["sd"] == pytest.approx(np.sqrt(sigma2 * covariance.diagonal()), rel=1e-5)


@pytest.mark.parametrize("method", ["nmf", "ep", "auto"])
def test_fitted_weights_on_orthogonal_columns_are_those_of_em(method):
    rng = np.random.default_rng(4)
    p, sds = 150, np.array([0.0, 1.5, 6.0])
    y = rng.choice(sds, p, p=[0.6, 0.3, 0.1]) * rng.standard_normal(p) + rng.standard_normal(p)
    likelihoods, weights = stats.norm.pdf(y[:, None], scale=np.sqrt(1 + sds**2)), np.full(3, 1 / 3)
    for _ in range(3000):
        weights = weights * (likelihoods / (likelihoods @ weights)[:, None]).mean(0)
    parts = [{"kind": "discrete", "values": [0]}, *({"kind": "normal", "sd": sd} for sd in sds[1:])]
    prior = {"kind": "mixture", "weights": "fit", "components": parts}
    result = vireg.solve(vireg.problem(np.eye(p), y, prior=prior, sigma2=1), method)
    assert result.status == "ok"
    assert result.value == pytest.approx(np.log(likelihoods @ weights).sum(), abs=1e-4)
    assert [result.statistics[f"prior.weights.{k}"] for k in range(3)] == pytest.approx(weights, abs=2e-3)


def test_a_hidden_pair_that_only_a_wide_slab_allows():
    """Under the slab that the rest of the data suggest, the pair has no mass, so no draws from there can show it."""
    rng = np.random.default_rng(5)
    x = np.linalg.qr(rng.standard_normal((60, 5)))[0] * 60**0.5
    x[:, 1] = 0.995 * x[:, 0] + (1 - 0.995**2) ** 0.5 * x[:, 1]
    y = x @ [7, -7, 0.5, 0, 0] + rng.standard_normal(60)
    log_sd, weights = legendre(np.log(0.1), np.log(20), 200)
    value, inclusion, _ = brute(x, y, 0.1, np.exp(log_sd), 1.0)
    mass = np.exp(value - value.max()) * weights
    problem = vireg.problem(x, y, prior=spike_slab(0.1, {"log_uniform": [0.1, 20]}), sigma2=1)
    result = vireg.solve(problem, "sis")
    assert result.status == "ok"
    assert abs(result.value - logsumexp(value, b=weights / np.log(200))) < 3 * result.se
    assert result.coefficients["inclusion"] == pytest.approx(mass @ inclusion / mass.sum(), abs=0.05)


def noise(seed, n, p):
    """y is orthogonal to the columns, so that nothing is gained by any of them."""
    rng = np.random.default_rng(seed)
    x, y = rng.standard_normal((n, p)), rng.standard_normal(n)
    return x, y - x @ np.linalg.lstsq(x, y)[0]


def test_pure_noise_puts_the_inclusion_on_its_boundary():
    result = vireg.solve(vireg.problem(*noise(0, 40, 4), prior=spike_slab("fit", 1)), "exact")
    assert (result.status, result.codes) == ("ok", ["boundary", "no_signal"])
    assert "prior.inclusion → 0" in result.note
    assert vireg.solve(vireg.problem(*noise(0, 40, 4)), "exact").codes == ["no_signal"]


def test_no_noise_is_a_boundary_when_p_exceeds_n():
    x = np.random.default_rng(0).standard_normal((10, 30))
    result = vireg.solve(vireg.problem(x, x @ x[0], prior={"kind": "normal", "sd": "fit"}), "exact")
    assert (result.status, result.codes) == ("ok", ["boundary"])
    assert "sigma2 → 0" in result.note


@pytest.mark.parametrize("sigma2", ["fit", "unknown"])
def test_a_perfect_fit_by_a_discrete_prior_has_no_answer(sigma2):
    x = np.random.default_rng(0).standard_normal((12, 3))
    result = vireg.solve(vireg.problem(x, x @ [1, -1, 1], prior="rademacher", sigma2=sigma2), "exact")
    assert (result.status, result.codes) == ("unreliable", ["perfect_fit"])


def test_a_perfect_fit_by_few_of_many_columns_has_no_answer():
    x = np.random.default_rng(0).standard_normal((10, 12))
    result = vireg.solve(vireg.problem(x, x[:, 0] + x[:, 1]), "auto")
    assert (result.status, result.codes) == ("unreliable", ["perfect_fit"])


def test_a_hyperprior_that_stops_short_is_named():
    x, y = correlated(6, n=4000)
    result = vireg.solve(vireg.problem(x, y, prior="normal", sigma2={"uniform": [1, 5]}), "exact")
    assert (result.status, result.codes) == ("ok", ["pressed"])


def test_summaries_of_a_simulation_are_those_of_the_mixture():
    config = {"design": "gaussian", "p": 5, "n": 30, "signal": "3*x - 1", "sigma2": 1, "methods": ["exact"]}
    config["prior"] = {"kind": "normal", "sd": {"log_uniform": [0.1, 10]}}
    problem = vireg.problem_from_config(config)
    result = vireg.solve(problem, "exact")
    log_sd, weights = legendre(np.log(0.1), np.log(10), 80)
    covariances = np.linalg.inv(problem.precision() + np.exp(-2 * log_sd)[:, None, None] * np.eye(5))
    means, sds = covariances @ problem.h, np.sqrt(covariances.diagonal(axis1=1, axis2=2))
    weights = weights * np.exp(means @ problem.h / 2 + np.linalg.slogdet(covariances)[1] / 2 - 5 * log_sd)
    weights /= weights.sum()
    below = weights @ stats.norm.cdf(problem.truth, means, sds)
    assert result.statistics["coverage"] == np.mean((below > 0.025) & (below < 0.975))
    assert result.statistics["mse"] == pytest.approx(np.mean((weights @ means - problem.truth) ** 2), rel=1e-4)
    distance = np.mean(weights @ ((means - problem.truth) ** 2 + sds**2))
    assert result.statistics["distance"] == pytest.approx(distance, rel=1e-4)
    assert set(result.coefficients) == {"mean", "sd", "inclusion"}


def test_methods_that_cannot_serve_say_why():
    x, y = correlated(0, n=60, p=40)
    problem = vireg.problem(x, y, prior=spike_slab("fit", 1))
    assert vireg.solve(problem, "exact").codes == ["too_large"]
    assert vireg.solve(problem, "limit").note == "a limit is for known hyperparameters"


@pytest.mark.parametrize(("method", "seed"), list(itertools.product(["exact", "nmf"], range(4))))
def test_weak_data_under_a_wide_hyperprior(method, seed):
    """The evidence is then a low bump on a plateau, which a step that suits its curvature passes over."""
    rng = np.random.default_rng(seed)
    x = np.linalg.qr(rng.standard_normal((15, 3)))[0] * 4
    y = 0.4 * x[:, 0] + rng.standard_normal(15)
    log_sd, weights = legendre(np.log(1e-3), np.log(100), 120)
    expected = logsumexp(brute(x, y, 0.3, np.exp(log_sd), 1.0)[0], b=weights / np.log(1e5))
    result = vireg.solve(vireg.problem(x, y, prior=spike_slab(0.3, {"log_uniform": [1e-3, 100]}), sigma2=1), method)
    assert result.value == pytest.approx(expected, abs=3e-5 if method == "exact" else 2 * result.se)


def test_a_method_that_is_unsound_where_it_matters_gives_no_value():
    result = vireg.solve(vireg.problem(LONGLEY, "TOTEMP"), "ep")
    assert (result.status, result.codes[-1], np.isnan(result.value)) == ("unreliable", "no_value", True)
    assert result.note.startswith("at sigma2 = ")


def test_draws_are_not_reweighted_to_a_much_wider_slab():
    """Along collinear columns those weights have no variance. They give a value 9 standard errors low."""
    x = np.array(
        [[-3.74, -3.69, -3.54, -3.52], [0.0, -0.64, -0.99, -0.81], [0.0, 0.0, 0.69, 0.72], [0.0, 0.0, 0.0, -0.67]]
    )
    y = np.array([-1.97, 2.36, -0.49, -0.37])
    log_sd, weights = legendre(np.log(0.03), np.log(10), 120)
    expected = logsumexp(brute(x, y, 0.3, np.exp(log_sd), 1.0)[0], b=weights / np.log(10 / 0.03))
    problem = vireg.problem(x, y, prior=spike_slab(0.3, {"log_uniform": [0.03, 10]}), sigma2=1)
    result = vireg.solve(problem, "auto", seed=31, route="sampled")
    assert abs(result.value - expected) < 3 * result.se < 0.05
