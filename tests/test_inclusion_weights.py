"""A prior weight for each variable: every method honours it, as enumeration shows, or is skipped."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import vireg
from vireg.errors import InputError
from vireg.inference.table import METHODS, solve
from vireg.methods.exact.draws import exact_draws
from vireg.methods.search import modes
from vireg.model.data import Data
from vireg.model.families import discrete, normal, spike_slab
from vireg.model.problem import Problem, Setting

INCLUSION, SD, SIGMA2 = 0.2, 0.7, 0.8
WEIGHTS = np.array([0.02, 30, 1, 4, 0.3, 1, 9, 0.1])
SHIFTS = np.log(WEIGHTS / WEIGHTS.mean())


def regression(orthogonal=False):
    rng = np.random.default_rng(4)
    x = rng.standard_normal((25, 8))
    x[:, 1] = x[:, 0] + 0.2 * x[:, 1]  # the data cannot tell these apart, and the weights can
    x = 4 * np.linalg.qr(x)[0] if orthogonal else x
    return x, x[:, 0] - 0.5 * x[:, 4] + rng.standard_normal(25)


def weighted(x, y, prior=None, shifts=SHIFTS, truth=None, **more):
    setting = Setting(prior or spike_slab(INCLUSION, normal(sd=SD)), SIGMA2, x.shape[1], len(x), shifts=shifts, **more)
    return Problem(setting, Data.from_arrays(x, y), truth)


def inclusions(shifts=SHIFTS, inclusion=INCLUSION):
    return special.expit(special.logit(inclusion) + shifts)


def enumerated(x, y):
    """The log evidence, the inclusions and the means."""
    supports = np.array(list(itertools.product([0, 1], repeat=x.shape[1])))
    covariances = [SD**2 * (x * support) @ x.T + SIGMA2 * np.eye(len(x)) for support in supports]
    terms = [stats.multivariate_normal.logpdf(y, cov=covariance) for covariance in covariances]
    terms += np.log(np.where(supports, inclusions(), 1 - inclusions())).sum(1)
    means = SD**2 * supports * (np.linalg.solve(covariances, y) @ x)
    return special.logsumexp(terms), special.softmax(terms) @ supports, special.softmax(terms) @ means


@pytest.mark.parametrize("orthogonal", [False, True])
def test_exact_and_its_draws(orthogonal):
    x, y = regression(orthogonal)
    evidence, inclusion, mean = enumerated(x, y)
    problem = weighted(x, y, truth=np.zeros(8), statistics={"held": lambda b, b0, x: 1.0 * (b != 0)})
    result = solve("exact", problem)
    assert problem.scales.log_evidence(result.value) == pytest.approx(evidence, abs=1e-9)
    np.testing.assert_allclose(result.coefficients["inclusion"], inclusion, atol=1e-9)
    np.testing.assert_allclose(result.coefficients["mean"], mean, atol=1e-9)
    assert result.statistics["held"] == pytest.approx(inclusion.mean(), abs=1e-6)
    states = exact_draws(problem, np.random.default_rng(0), 20_000).states
    np.testing.assert_allclose((states != 0).mean(0), inclusion, atol=4 * 0.5 / 20_000**0.5)
    np.testing.assert_allclose(states.std(0), result.coefficients["sd"], atol=0.015)


def test_exact_with_a_discrete_prior():
    x, y = regression()
    problem = weighted(x, y, discrete([-0.5, 0, 1], [0.05, 0.8, 0.15]))
    states = np.array(list(itertools.product([-0.5, 0, 1], repeat=8)))
    chances = np.select([states < 0, states > 0], [inclusions() / 4, inclusions() * 3 / 4], 1 - inclusions())
    terms = stats.norm.logpdf(y, states @ x.T, SIGMA2**0.5).sum(1) + np.log(chances).sum(1)
    result = solve("exact", problem)
    assert problem.scales.log_evidence(result.value) == pytest.approx(special.logsumexp(terms), abs=1e-9)
    np.testing.assert_allclose(result.coefficients["mean"], special.softmax(terms) @ states, atol=1e-9)


SAMPLERS = [("ais", {}), ("sis", {}), ("auto", {"route": "capped"}), ("auto", {"route": "sampled"})]


@pytest.mark.parametrize(("name", "options"), SAMPLERS)
def test_samplers_agree_with_enumeration(name, options):
    x, y = regression()
    (evidence, inclusion, _), problem = enumerated(x, y), weighted(x, y)
    result = solve(name, problem, np.random.default_rng(1), se=0.005, **options)
    assert result.status == "ok"
    assert abs(problem.scales.log_evidence(result.value) - evidence) < 4 * result.se + 1e-9
    np.testing.assert_allclose(result.coefficients["inclusion"], inclusion, atol=0.04)


@pytest.mark.parametrize("name", ["nmf", "ep"])
def test_approximations_are_exact_for_orthogonal_columns(name):
    x, y = regression(orthogonal=True)
    (evidence, inclusion, _), problem = enumerated(x, y), weighted(x, y)
    result = solve(name, problem)
    assert problem.scales.log_evidence(result.value) == pytest.approx(evidence, abs=1e-6)
    np.testing.assert_allclose(result.coefficients["inclusion"], inclusion, atol=1e-6)


def test_mean_field_meets_the_update_of_varbvs():
    x, y = regression()
    fit = solve("nmf", weighted(x, y)).coefficients
    variance = 1 / ((x**2).sum(0) / SIGMA2 + 1 / SD**2)
    mean = variance * ((y - x @ fit["mean"]) @ x + (x**2).sum(0) * fit["mean"]) / SIGMA2
    log_odds = special.logit(inclusions()) + np.log(variance / SD**2) / 2 + mean**2 / variance / 2
    np.testing.assert_allclose(fit["inclusion"], special.expit(log_odds), atol=1e-6)


def test_a_hidden_pair_that_only_its_weights_make_heavy():
    """At p = 300, with the other columns orthogonal, so that the posterior is a product."""
    rng, p, inclusion = np.random.default_rng(0), 300, 1e-4
    x = np.linalg.qr(rng.standard_normal((1000, p)))[0] * 1000**0.5
    x[:, 1] = 0.99 * x[:, 0] + (1 - 0.99**2) ** 0.5 * x[:, 1]
    y = 1.3 * (x[:, 0] - x[:, 1])
    weights = np.where(np.arange(p) < 2, 1e4, 1.0)
    prior, shifts = spike_slab(inclusion, normal(sd=1)), np.log(weights / weights.mean())
    parts = [weighted(x[:, part], y, prior, shifts[part]) for part in (slice(2), slice(2, None))]
    exact = [solve("exact", part) for part in parts]
    problem = weighted(x, y, prior, shifts)
    assert solve("exact", weighted(x[:, :2], y, prior, None)).coefficients["inclusion"][0] < 0.1
    assert exact[0].coefficients["inclusion"][0] > 0.99 and modes(problem).supports[0].tolist() == [0, 1]
    for name in ("ais", "auto"):
        result = solve(name, problem, np.random.default_rng(0), se=0.05)
        assert result.status == "ok" and abs(result.value - exact[0].value - exact[1].value) < 4 * result.se + 1e-6


@pytest.mark.parametrize("weights", [WEIGHTS, [1e-9, 1, 1e-6, 1, 1e-9, 1, 1, 100]])
def test_the_sparse_prior_integrates_its_inclusion_under_the_weights(weights):
    """Against a plain sum over supports and a grid in a and e."""
    x, y = regression()
    x, y, shifts = (x - x.mean(0)) / x.std(0), y - y.mean(), np.log(weights / np.mean(weights))
    nodes, masses = np.polynomial.legendre.leggauss(120)
    logit = -np.log(15) + (nodes + 1) / 2 * 40
    a, e = special.expit(logit)[:, None], special.expit(odds := np.arange(-16, 12, 0.4))
    log_grid = np.log(20 * masses[:, None] * special.expit(-logit)[:, None] / np.log(16) * 0.4 * e * (1 - e))
    g, supports, terms = np.exp(odds) / (8 * a), np.array(list(itertools.product([False, True], repeat=8))), []
    for held in supports:
        values, vectors = np.linalg.eigh(x[:, held].T @ x[:, held])
        q = y @ y - ((y @ x[:, held] @ vectors) ** 2 / (values + 1 / g[..., None])).sum(-1)
        likelihood = special.gammaln(12) - 12 * np.log(np.pi * q) - np.log1p(g[..., None] * values).sum(-1) / 2
        prior = special.log_expit(np.where(held, 1, -1) * (logit[:, None] + shifts)).sum(1)
        terms.append(special.logsumexp(likelihood + prior[:, None] + log_grid))
    problem = vireg.problem(x, y, inclusion_weights=weights)
    exact, sampled = vireg.solve(problem, "exact"), vireg.solve(problem, "auto", route="sampled", se=0.02)
    assert exact.value == pytest.approx(special.logsumexp(terms), abs=1e-4)
    np.testing.assert_allclose(exact.coefficients["inclusion"], special.softmax(terms) @ supports, atol=1e-4)
    assert sampled.status == "ok" and abs(sampled.value - exact.value) < 4 * sampled.se
    np.testing.assert_allclose(sampled.coefficients["inclusion"], exact.coefficients["inclusion"], atol=0.04)


MODEL = {
    "prior": {"kind": "spike_slab", "inclusion": INCLUSION, "slab": {"kind": "normal", "sd": SD}},
    "sigma2": SIGMA2,
}


def test_weights_come_by_name_from_a_file_a_series_or_a_vector(tmp_path):
    x, y = regression()
    by_name = pd.Series([*WEIGHTS, 5], [*(f"x{j}" for j in range(1, 9)), "unused"])[::-1]
    np.savez(tmp_path / "a.npz", x=x, y=y)
    by_name.to_csv(tmp_path / "bare.txt", sep=" ", header=False)
    (1000 * by_name).rename("weight").to_csv(tmp_path / "w.csv", index_label="SNP")
    for weights in (by_name, by_name.to_dict(), WEIGHTS, tmp_path / "bare.txt"):
        np.testing.assert_allclose(vireg.problem(x, y, inclusion_weights=weights, **MODEL).setting.shifts, SHIFTS)
    data = {"file": str(tmp_path / "a.npz"), "inclusion_weights": str(tmp_path / "w.csv")}
    evidence = enumerated(x, y)[0]
    assert vireg.run({"data": data, **MODEL})["log_evidence"][0] == pytest.approx(evidence, abs=1e-9)
    assert vireg.fit(x, y, inclusion_weights=by_name, **MODEL).log_evidence == pytest.approx(evidence, abs=1e-9)


def test_weights_in_a_table_of_z_scores(tmp_path):
    pd.DataFrame({"id": list("abc"), "z": [1, 2, 3], "w": [1, 9, 3]}).to_csv(tmp_path / "z.csv", index=False)
    np.save(tmp_path / "ld.npy", np.eye(3))
    data = {"file": str(tmp_path / "z.csv"), "z": "z", "ld": str(tmp_path / "ld.npy"), "n": 99, "ld_n": "same"}
    problem = vireg.problem_from_config({"data": data | {"inclusion_weights": "w", "drop": "b"}, **MODEL})
    np.testing.assert_allclose(np.exp(problem.setting.shifts), [0.5, 1.5])


def test_weights_that_cannot_be_used_are_refused():
    x, y = regression()
    for weights, model, message in [
        ({"x1": 1, "x2": 0}, MODEL, "no positive weight for x2, x3"),
        (WEIGHTS[1:], MODEL, "7 weights and 8 predictors"),
        (WEIGHTS, MODEL | {"prior": "normal"}, "may or may not be 0"),
    ]:
        with pytest.raises(InputError, match=message):
            vireg.problem(x, y, inclusion_weights=weights, **model)


def test_a_method_that_cannot_honour_the_weights_says_so():
    problem = weighted(*regression())
    for name in (name for name, method in METHODS.items() if not method.weighted):
        assert solve(name, problem).status == "skipped"
    assert "no `inclusion_weights`" in solve("tap", problem).note
