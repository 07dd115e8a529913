"""A prior weight for each variable: every method honours it, as enumeration shows, or is skipped."""

import itertools

import numpy as np
import pytest
from scipy import special, stats

from vireg.inference.table import METHODS, solve
from vireg.methods.exact.draws import exact_draws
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


def test_a_method_that_cannot_honour_the_weights_says_so():
    problem = weighted(*regression())
    for name in (name for name, method in METHODS.items() if not method.weighted):
        assert solve(name, problem).status == "skipped"
    assert "no `inclusion_weights`" in solve("tap", problem).note
