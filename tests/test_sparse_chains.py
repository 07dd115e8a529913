"""The chains under `prior: sparse`, against enumeration and against sums that orthogonal columns make exact."""

from dataclasses import replace

import numpy as np
import pytest
from barriers import sparse_case, sparse_hidden, sparse_problem

from vireg.inference.table import solve
from vireg.inference.unknowns import sparse as enumerated
from vireg.methods.supports import sparse
from vireg.model.problem import Data, Problem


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
    problem, log_evidence, _ = sparse_hidden(seed)
    result = by_chains(problem, seed)
    assert result.status == "ok"
    assert abs(result.value - log_evidence) < 4 * result.se


def test_neither_threads_nor_units_change_the_chains():
    one, three = (by_chains(small(1, 2), threads=threads) for threads in (1, 3))
    assert (one.value, one.se) == (three.value, three.se)
    scaled = by_chains(small(1, 2, scale=2.0**40))
    assert abs(scaled.value + 40 * 40 * np.log(2) - one.value) < 4 * np.hypot(scaled.se, one.se)


def test_auto_takes_the_chains():
    assert "route_beam" in solve("auto", small(2, 2, p=20)).codes


def orthogonal(effects, explained, p=160, n=400):
    rng = np.random.default_rng(effects)
    beta = rng.choice([-1, 1], p) * (np.arange(p) < effects) * (explained / (1 - explained) / max(effects, 1)) ** 0.5
    return sparse_case([np.full((1, 1), n)] * p, n * beta + n**0.5 * rng.normal(size=p), n, rng)


@pytest.mark.parametrize(("effects", "explained"), [(0, 0.0), (2, 0.05), (30, 0.4), (160, 0.5), (130, 0.99)])
def test_dense_models_are_counted(effects, explained):
    problem, log_evidence, inclusion = orthogonal(effects, explained)
    result = by_chains(problem)
    assert result.status == "ok" and abs(result.value - log_evidence) < 4 * result.se
    assert np.all(np.abs(result.coefficients["inclusion"] - inclusion) < 5 * result.coefficients["inclusion_se"] + 2e-3)
    draws = result.draws
    assert draws.weights @ (draws.states != 0).mean(1) == pytest.approx(inclusion.mean(), abs=0.03)
    assert draws.weights @ draws.unknowns["prior.inclusion"] == pytest.approx(inclusion.mean(), abs=0.03)


def test_the_ladder_with_correlated_columns_and_inclusion_weights_agrees_with_enumeration(monkeypatch):
    monkeypatch.setattr(sparse, "LARGEST_WHOLE", 4)
    monkeypatch.setattr(sparse, "CUT_SIZE", 2)
    problem = small(4, 6, p=12)
    problem = Problem(replace(problem.setting, shifts=np.linspace(-2, 1, 12)), problem.data)
    exact, result = enumerated.exact(problem, np.random.default_rng(0)), by_chains(problem, se=0.01)
    assert result.status == "ok" and abs(result.value - exact.value) < 4 * result.se
    for name in "inclusion", "mean", "sd":
        assert result.coefficients[name] == pytest.approx(exact.coefficients[name], abs=0.02)
    for name in "sigma2", "prior.inclusion", "prior.explained":
        assert abs(result.statistics[name] - exact.statistics[name]) < 4 * result.statistics[f"{name}_se"]


def test_the_sum_over_blocks_that_stands_for_the_truth():
    rng, gram = np.random.default_rng(0), 50 * (0.8 + 0.2 * np.eye(4))
    problem, log_evidence, inclusion = sparse_case([gram] * 3, 15 * rng.normal(size=12), 50, rng)
    exact = enumerated.exact(problem, rng)
    assert log_evidence == pytest.approx(exact.value, abs=1e-3)
    assert inclusion == pytest.approx(exact.coefficients["inclusion"], abs=1e-3)


def test_the_threads_do_not_change_the_ladder():
    one, three = (by_chains(orthogonal(30, 0.4)[0], threads=threads) for threads in (1, 3))
    assert (one.value, one.se) == (three.value, three.se)


def test_a_ladder_that_the_budget_cuts_short_says_so():
    result = solve("auto", orthogonal(100, 0.999)[0], budget=1000)
    assert (result.status, result.codes) == ("unreliable", ["slow_mixing", "route_beam"])


def test_a_perfect_fit_is_declined():
    x = np.random.default_rng(0).standard_normal((30, 5))
    result = by_chains(sparse_problem(Data.from_arrays(x, x[:, 0])))
    assert (result.status, result.codes) == ("unreliable", ["rounding"])
