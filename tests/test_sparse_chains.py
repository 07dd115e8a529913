"""The chains under `prior: sparse`, against enumeration and against sums that orthogonal columns make exact."""

import numpy as np
import pytest
from barriers import sparse_hidden, sparse_problem

from vireg.inference.table import solve
from vireg.inference.unknowns import sparse as enumerated
from vireg.methods.supports import sparse
from vireg.model.problem import Data


def by_chains(problem, seed=0, threads=1, se=0.05, budget=1e10):
    rng = np.random.default_rng(seed)

    def anchor(fixed, se):
        return solve("auto", fixed, rng, route="sampled", se=se)

    return sparse.run(problem, rng, threads, sparse.Goal(se, 0.02, budget, anchor))


def small(seed, effects, n=40, p=10, scale=1.0):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((n, p)) + rng.standard_normal((n, 1))
    x /= np.sqrt(np.mean(x**2, axis=0))
    return sparse_problem(Data.from_arrays(x, scale * (x[:, :effects] @ rng.normal(size=effects) + rng.normal(size=n))))


@pytest.mark.parametrize(("effects", "n"), [(0, 40), (2, 40), (10, 200), (3, 8)])
def test_the_chains_agree_with_enumeration(effects, n):
    problem = small(effects, effects, n)
    exact, result = enumerated.exact(problem, np.random.default_rng(0)), by_chains(problem)
    assert (result.status, result.codes) == ("ok", ["searched"])
    assert abs(result.value - exact.value) < 4 * result.se
    for name in "sigma2", "prior.inclusion", "prior.explained":
        assert abs(result.statistics[name] - exact.statistics[name]) < 4 * result.statistics[f"{name}_se"]
        assert result.draws.unknowns[name].mean() == pytest.approx(exact.statistics[name], rel=0.15)
    for name in "inclusion", "mean":
        error = np.abs(result.coefficients[name] - exact.coefficients[name])
        assert np.all(error < 5 * result.coefficients[f"{name}_se"] + 2e-3)
    assert result.coefficients["sd"] == pytest.approx(exact.coefficients["sd"], abs=0.04)
    assert result.draws.states.toarray().std(0) == pytest.approx(exact.coefficients["sd"], abs=0.05)


@pytest.mark.parametrize("seed", [1])
def test_hidden_groups_are_counted_among_hundreds_of_columns(seed):
    problem, log_evidence = sparse_hidden(seed)
    result = by_chains(problem, seed)
    assert result.status == "ok"
    assert abs(result.value - log_evidence) < 4 * result.se


def test_neither_threads_nor_units_change_the_chains():
    one, three = (by_chains(small(1, 2), threads=threads) for threads in (1, 3))
    assert (one.value, one.se) == (three.value, three.se)
    scaled = by_chains(small(1, 2, scale=2.0**40))
    assert abs(scaled.value + 40 * 40 * np.log(2) - one.value) < 4 * np.hypot(scaled.se, one.se)


def test_auto_takes_the_chains_and_they_decline_what_they_cannot_reach():
    assert "route_beam" in solve("auto", small(2, 2, p=20)).codes
    dense = by_chains(small(3, 300, n=100, p=300))
    assert (dense.status, dense.codes) == ("unreliable", ["dense"])


def test_a_perfect_fit_is_declined():
    x = np.random.default_rng(0).standard_normal((30, 5))
    result = by_chains(sparse_problem(Data.from_arrays(x, x[:, 0])))
    assert (result.status, result.codes) == ("unreliable", ["rounding"])
