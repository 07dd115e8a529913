"""Exact draws, intervals and credible sets, against brute force."""

import itertools

import numpy as np
import pytest
from scipy import stats
from scipy.sparse import csr_array
from scipy.special import softmax
from small import enumerated, gaussian, observed

import vireg
from vireg.inference import joint
from vireg.inference.draws import intervals, resampled, thinned
from vireg.inference.prediction import predict
from vireg.inference.sets import credible_sets
from vireg.inference.table import METHODS
from vireg.methods.exact.draws import exact_draws
from vireg.methods.result import Draws
from vireg.model.data import Data
from vireg.model.families import normal, rademacher


def spike(inclusion, sd=1.0):
    return {"kind": "spike_slab", "inclusion": inclusion, "slab": {"kind": "normal", "sd": sd}}


def blocks(rng, n, sizes, correlation):
    shared = np.repeat(rng.standard_normal((n, len(sizes))), sizes, axis=1)
    return correlation**0.5 * shared + (1 - correlation) ** 0.5 * rng.standard_normal(shared.shape)


def answered(problem):
    return joint.with_answers(METHODS["exact"], problem, vireg.solve(problem, "exact"), np.random.default_rng(0))


def members(result):
    labels = result.coefficients["set"]
    return [np.flatnonzero(labels == k).tolist() for k in range(1, int(labels.max()) + 1)]


def supports(x, y, inclusion):
    """Every support, its posterior probability, and β's mean and variance given it, for a N(0, 1) slab and σ² = 1."""
    held = np.array(list(itertools.product([False, True], repeat=x.shape[1])))
    log_weights, means, variances = np.zeros(len(held)), np.zeros(held.shape), np.zeros(held.shape)
    for k, on in enumerate(held):
        covariance, h = np.linalg.inv(x[:, on].T @ x[:, on] + np.eye(on.sum())), y @ x[:, on]
        log_weights[k] = (h @ covariance @ h + np.linalg.slogdet(covariance)[1]) / 2
        means[k, on], variances[k, on] = covariance @ h, covariance.diagonal()
    return held, softmax(log_weights + held.sum(1) * np.log(inclusion / (1 - inclusion))), means, variances


@pytest.mark.parametrize("shape", [(40, 5), (6, 9), (30, 300)])
def test_normal_draws_have_the_posteriors_mean_and_covariance(shape):
    rng = np.random.default_rng(1)
    x, y = rng.standard_normal(shape), rng.standard_normal(shape[0])
    _, mean, covariance = gaussian(x.T @ x / 2, y @ x / 2)
    draws = exact_draws(observed(x, y, normal(), 2.0), rng, 400)
    np.testing.assert_allclose(draws.states.mean(0), mean, atol=1e-10)
    np.testing.assert_allclose(np.cov(draws.states.T, ddof=0), covariance, atol=1e-10)


def test_draws_of_a_discrete_prior_follow_the_joint_law():
    rng = np.random.default_rng(2)
    problem = observed(blocks(rng, 6, [5], 0.6) / 3, rng.standard_normal(6), rademacher())
    _, states, law = enumerated(problem)
    counts = (exact_draws(problem, rng, 5000).states[:, None] == states).all(2).sum(0)
    assert np.abs(counts - 5000 * law).max() <= 2  # systematic sampling, once for each half


@pytest.mark.parametrize("slab", ["laplace", {"kind": "beta", "a": 2, "b": 2}])
def test_draws_on_orthogonal_columns_have_the_exact_moments_and_are_independent(slab):
    prior = {"kind": "spike_slab", "inclusion": 0.5, "slab": slab}
    problem = vireg.problem(np.eye(3), [0, 0.5, 1], prior=prior, sigma2=0.2)
    states, exact = exact_draws(problem, np.random.default_rng(3), 20_000).states, vireg.solve(problem, "exact")
    for name, found in {"mean": states.mean(0), "sd": states.std(0), "inclusion": (states != 0).mean(0)}.items():
        np.testing.assert_allclose(found, exact.coefficients[name], atol=1e-3)
    assert np.abs(np.corrcoef(states.T) - np.eye(3)).max() < 4 / 20_000**0.5


@pytest.mark.parametrize("seed", range(4))
def test_sets_and_intervals_hold_what_they_claim(seed):
    rng = np.random.default_rng(seed)
    x = blocks(rng, 60, [3, 4, 1], 0.97)
    y = x @ [0.8, 0, 0, 0, 0.7, 0, 0, 0] + rng.standard_normal(60)
    result = answered(vireg.problem(x, y, prior=spike(0.1), sigma2=1))
    held, law, means, variances = supports(x, y, 0.1)
    first, second = sorted(found := members(result))
    assert set(first) <= {0, 1, 2} and set(second) <= {3, 4, 5, 6}
    for each, coverage, purity in zip(found, result.arrays["set_coverage"], result.arrays["set_purity"], strict=True):
        assert coverage == pytest.approx(law @ held[:, each].any(1), abs=1e-3)
        assert coverage >= 0.95
        assert all(law @ held[:, list(set(each) - {j})].any(1) < 0.951 for j in each)
        unit = x[:, each] / np.linalg.norm(x[:, each], axis=0)
        assert purity == pytest.approx(np.abs(unit.T @ unit).min())
    for end, level in (("low", 0.025), ("high", 0.975)):
        point, slack = result.coefficients[end], 4 * (level * (1 - level) / 20_000) ** 0.5
        slab = law @ (held * stats.norm.cdf(point, means, np.sqrt(variances + ~held)))
        assert np.all(slab + law @ ~held * (point > 0) < level + slack)
        assert np.all(slab + law @ ~held * (point >= 0) > level - slack)


def sets_of(x, patterns, weights, prior=0.01):
    states, weights = np.repeat(np.array(patterns, float), 200, axis=0), np.repeat(weights, 200) / 200
    draws = Draws(csr_array(states), weights, np.zeros(len(weights), int))
    found = credible_sets(Data.from_arrays(x, x[:, 0]), draws, weights @ states, np.full(x.shape[1], prior))
    return [(each.members.tolist(), round(each.coverage, 6)) for each in found]


def test_coverage_is_joint_and_not_a_sum_of_inclusions():
    x = blocks(np.random.default_rng(0), 200, [2], 0.9)
    assert sets_of(x, [[1, 0], [0, 1]], [0.6, 0.4]) == [([0, 1], 1)]
    assert sets_of(x, [[1, 1], [0, 0]], [0.6, 0.4]) == []
    assert sets_of(x, [[1, 1], [1, 0]], [0.96, 0.04]) == [([0], 1), ([1], 0.96)]


def test_a_set_must_be_pure_and_beat_the_prior():
    rng = np.random.default_rng(0)
    assert sets_of(blocks(rng, 200, [2], 0.3), [[1, 0], [0, 1]], [0.6, 0.4]) == []
    x, patterns, weights = blocks(rng, 200, [2], 0.9), [[1, 0], [0, 1], [0, 0]], [0.6, 0.36, 0.04]
    assert sets_of(x, patterns, weights, prior=0.45) == [([0, 1], 0.96)]  # odds of 24 against 2.3
    assert sets_of(x, patterns, weights, prior=0.47) == []  # against 2.56


def test_identical_columns_stay_together_even_if_the_draws_miss_one():
    x = np.random.default_rng(0).standard_normal((50, 3))[:, [0, 1, 0, 2]] * [1, 1, -2, 1]
    assert sets_of(x, [[1, 0, 0, 0]], [1.0]) == [([0, 2], 1)]


def test_a_signal_spread_over_hundreds_of_columns_is_one_set():
    x = blocks(np.random.default_rng(0), 300, [200, 200], 0.95)
    draws = Draws(csr_array(np.eye(400)[np.arange(2000) % 200]), np.full(2000, 1 / 2000), np.zeros(2000, int))
    (found,) = credible_sets(Data.from_arrays(x, x[:, 0]), draws, np.repeat([0.005, 0], 200), np.full(400, 0.001))
    assert len(found.members) in (190, 191) and found.members.max() < 200


def test_the_correction_removes_most_of_the_luck_of_choosing_by_few_draws():
    rng = np.random.default_rng(0)
    data, law = Data.from_arrays(blocks(rng, 300, [60], 0.95), np.zeros(300)), softmax(-np.arange(60) / 12)
    truths = {False: [], True: []}
    for _ in range(15):
        draws = Draws(np.eye(60)[rng.choice(60, 400, p=law)], np.full(400, 1 / 400), np.arange(400) % 20)
        for sampled, found in truths.items():
            (each,) = credible_sets(data, draws, draws.states.mean(0), np.full(60, 0.001), sampled)
            found.append(law[each.members].sum())
    plain, corrected = (0.95 - np.mean(found) for found in truths.values())
    assert abs(corrected) < plain / 2


def test_fewer_draws_stand_for_the_same_law():
    rng = np.random.default_rng(0)
    values = rng.standard_normal(50_000)
    draws = Draws(values[:, None], softmax(values), np.zeros(len(values), int), {"sigma2": values})  # N(1, 1)
    for each in (draws, thinned(draws, 5000, rng), resampled(draws, 5000, rng)):
        np.testing.assert_equal(each.unknowns["sigma2"], each.states[:, 0])
        np.testing.assert_allclose(intervals(each)[:, 0], [-0.96, 2.96], atol=4 * 2.7 / 4000**0.5)
    assert len(thinned(draws, 5000, rng).weights) <= 5000


def test_a_predictive_interval_is_that_of_the_mixture():
    weights, sigma2 = np.array([0.9, 0.07, 0.03]), np.array([1.0, 4.0, 0.01])
    draws = Draws(np.array([[0.0], [3.0], [-50.0]]), weights, np.zeros(3, int), {"sigma2": sigma2})
    x, leverage = np.array([[0.0], [1.0], [-30.0]]), np.array([0.0, 0.5, 0.1])
    found = predict(draws, weights @ draws.states, 1.0, x, np.full(3, 7.0), leverage)
    for end, level in ((found.low, 0.025), (found.high, 0.975)):
        mass = weights @ stats.norm.cdf(end, 7 + draws.states @ x.T, np.sqrt(np.outer(sigma2, 1 + leverage)))
        np.testing.assert_allclose(mass, level, atol=1e-5)


def test_sampled_sets_and_intervals_match_the_exact_ones():
    rng = np.random.default_rng(5)
    x = blocks(rng, 60, [3, 4, 1], 0.97)
    y = x @ [0.8, 0, 0, 0, 0.7, 0, 0, 0] + rng.standard_normal(60)
    problem = vireg.problem(x, y, prior=spike(0.1), sigma2=1)
    sampled = joint.with_answers(METHODS["ais"], problem, vireg.solve(problem, "ais"), rng)
    held, law, _, _ = supports(x, y, 0.1)
    found = members(sampled)
    assert len(found) == 2
    for each, coverage in zip(found, sampled.arrays["set_coverage"], strict=True):
        assert coverage == pytest.approx(law @ held[:, each].any(1), abs=4 * 0.22 / 1000**0.5)


def test_sampled_intervals_do_not_stop_at_a_curves_nodes():
    truth = np.linspace(-0.5, 0.5, 20)
    problem = vireg.problem(
        np.eye(20), truth, prior={"kind": "beta", "a": 2, "b": 2, "low": -1, "high": 1}, sigma2=0.01
    )
    exact = answered(problem).coefficients
    sampled = joint.with_answers(METHODS["ais"], problem, vireg.solve(problem, "ais"), np.random.default_rng(0))
    errors = [(sampled.coefficients[end] - exact[end]) / exact["sd"] for end in ("low", "high")]
    assert np.sqrt(np.mean(np.square(errors))) < 0.14  # 0.07 from the finer nodes, and the rest from sampling
