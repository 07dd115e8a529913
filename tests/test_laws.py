"""Known truth, draws and covariances, from Python."""

import numpy as np
import pandas as pd
import pytest
from small import enumerated, gaussian

import vireg

rng = np.random.default_rng(3)
X = rng.standard_normal((30, 4)) + rng.standard_normal((30, 1))
TRUTH = np.array([1.0, 0, -1, 0])
Y = X @ TRUTH + 3 * rng.standard_normal(30)


def test_a_normal_posterior_has_its_exact_covariance():
    problem = vireg.problem(X, Y, prior="normal", sigma2=9)
    _, mean, covariance = gaussian(X.T @ X / 9, Y @ X / 9)
    assert vireg.covariance(problem, "exact") == pytest.approx(covariance, abs=1e-9)
    assert vireg.draws(problem, "exact", 500).mean(0) == pytest.approx(mean, abs=1e-9)
    assert vireg.covariance(problem, "nmf") == pytest.approx(np.diag(1 / (1 + (X * X).sum(0) / 9)))


@pytest.mark.parametrize("method", ["exact", "ais"])
def test_draws_and_covariances_match_enumeration(method):
    problem = vireg.problem(X, Y, prior={"kind": "discrete", "values": [-1, 0, 1]}, sigma2=9)
    _, states, weights = enumerated(problem)
    draws = vireg.draws(problem, method, 4000, seed=1)
    assert draws.shape == (4000, 4) and set(draws.round(4).ravel()) == {-1, 0, 1}
    assert draws.mean(0) == pytest.approx(weights @ states, abs=0.06)
    assert vireg.covariance(problem, method) == pytest.approx(np.cov(states.T, aweights=weights, ddof=0), abs=0.04)


@pytest.mark.parametrize("unit", [1, 1e-20])
@pytest.mark.parametrize("method", ["nmf", "tap"])
def test_a_product_law_is_drawn_with_its_own_marginals(method, unit):
    prior = {"kind": "spike_slab", "inclusion": 0.5, "slab": {"kind": "laplace", "scale": unit}}
    problem = vireg.problem(X / unit, Y, prior=prior, sigma2=9)
    draws, own = vireg.draws(problem, method, 20_000) / unit, vireg.solve(problem, method).coefficients
    assert draws.mean(0) == pytest.approx(own["mean"] / unit, abs=0.01)
    assert draws.std(0) == pytest.approx(own["sd"] / unit, abs=0.01)
    assert (draws != 0).mean(0) == pytest.approx(own["inclusion"], abs=0.001)
    assert np.corrcoef(draws.T) == pytest.approx(np.eye(4), abs=0.03)


def test_no_draws_from_a_method_that_has_none():
    problem = vireg.problem(X, Y, prior="uniform", sigma2=9)
    with pytest.raises(vireg.InputError, match="exact is skipped"):
        vireg.draws(problem, "exact")
    with pytest.raises(vireg.InputError, match="no joint law"):
        vireg.covariance(problem, "ep")


def test_the_truth_of_own_arrays_is_in_their_own_units():
    keys = {"prior": "normal", "sigma2": 9, "statistics": {"product": "b * b0"}}
    result = vireg.solve(vireg.problem(X, Y, truth=TRUTH, **keys), "exact")
    _, mean, _ = gaussian(X.T @ X / 9, Y @ X / 9)
    assert result.statistics["mse"] == pytest.approx(np.mean((mean - TRUTH) ** 2))
    assert result.statistics["product"] == pytest.approx(np.mean(mean * TRUTH))
    plain, stretched = (vireg.problem(X * k, Y, truth=TRUTH / k, standardize=True, **keys) for k in (1, 50))
    assert stretched.truth == pytest.approx(plain.truth)
    assert plain.truth == pytest.approx(TRUTH * X.std(0), rel=0.02)


@pytest.mark.parametrize("truth", [[1, 2], [1, 2, 3, np.nan], "abcd", np.eye(4)])
def test_a_truth_that_does_not_fit_is_refused(truth):
    with pytest.raises(vireg.InputError, match="truth: must be 4 finite numbers"):
        vireg.problem(X, Y, prior="normal", sigma2=1, truth=truth)


def test_a_series_of_true_coefficients_is_matched_by_name():
    table, truth = pd.DataFrame(X, columns=list("abcd")), pd.Series(TRUTH, list("abcd"))
    assert list(vireg.problem(table, Y, prior="normal", sigma2=9, truth=truth[::-1]).truth) == list(TRUTH)
