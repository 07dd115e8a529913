"""The beam over supports, against enumeration and against problems built to hide mass from it."""

from dataclasses import replace

import barriers
import numpy as np
import pytest
from small import observed

from vireg.methods.exact.enumeration import sum_supports
from vireg.methods.supports import beam, space, tree
from vireg.model.families import normal, spike_slab, uniform
from vireg.model.problem import Problem


def solved(problem, seed=0, se=0.01, threads=1, budget=1e10):
    return beam.Beam(problem, np.random.default_rng(seed), threads, se).run(se, budget)


def correlated(seed, n=30, p=12, inclusion=0.3, effects=3):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((n, p)) + rng.standard_normal((n, 1))
    return observed(x, x[:, :effects].sum(1) + rng.standard_normal(n), spike_slab(inclusion, normal(sd=0.8)), 1.3)


def assert_moments(result, inclusion, mean, sd):
    found = result.coefficients
    assert np.all(np.abs(found["inclusion"] - inclusion) < 5 * found["inclusion_se"] + 2e-3)
    assert np.all(np.abs(found["mean"] - mean) < 5 * found["mean_se"] + 2e-3)
    assert found["sd"] == pytest.approx(sd, abs=0.03)


@pytest.mark.parametrize(("p", "inclusion"), [(1, 0.5), (2, 0.999), (12, 0.01), (12, 0.3), (12, 0.9)])
def test_the_beam_agrees_with_enumeration(p, inclusion):
    problem = correlated(p, p=p, inclusion=inclusion)
    exact, result = sum_supports(problem), solved(problem)
    assert (result.status, result.codes) == ("ok", ["searched"])
    assert abs(result.value - exact.value) < 4 * result.se
    assert_moments(result, *(exact.coefficients[name] for name in ("inclusion", "mean", "sd")))
    states, weights = result.draws.states.toarray(), result.draws.weights
    assert weights @ states == pytest.approx(exact.coefficients["mean"], abs=0.04)
    assert weights @ states**2 - (weights @ states) ** 2 == pytest.approx(exact.coefficients["sd"] ** 2, abs=0.03)


def test_statistics_against_the_truth_agree_with_enumeration():
    plain = correlated(1)
    setting = replace(plain.setting, statistics={"size": lambda b, b0, x: abs(b)})
    problem = Problem(setting, plain.data, 1.0 * (np.arange(12) < 3))
    exact, found = sum_supports(problem).statistics, solved(problem).statistics
    for name in "distance", "mse", "zeros", "size", "coverage":
        assert abs(found[name] - exact[name]) <= 4 * found[f"{name}_se"] + 1e-4


@pytest.mark.parametrize("seed", [0, 2, 38, 78, 113, 246, 272, 287])
def test_mass_behind_barriers_is_counted(seed):
    problem, log_z, (inclusion, _, _) = barriers.hidden(seed)
    result = solved(problem, seed)
    assert result.status == "ok"
    assert abs(result.value - log_z) < 4 * result.se
    assert result.coefficients["inclusion"] == pytest.approx(inclusion, abs=0.04)


def test_twin_columns_share_their_inclusion():
    problem, log_z, (inclusion, mean, square) = barriers.twins(0)
    result = solved(problem)
    assert abs(result.value - log_z) < 4 * result.se < 0.04
    assert_moments(result, inclusion, mean, np.sqrt(square - mean**2))


def test_the_chains_make_up_for_exactly_what_a_tight_cap_cuts(monkeypatch):
    monkeypatch.setattr(tree, "OVERSHOOT", 0.01)
    monkeypatch.setattr(beam, "WIDEST", beam.NARROWEST)
    problem, log_z, (inclusion, mean, square) = barriers.twins(1)
    route = beam.Beam(problem, np.random.default_rng(0))
    result = route.run(0.01, 1e10)
    assert route.tree.sees(route.audit, beam.NARROWEST)[0].mean() < 0.9
    assert abs(result.value - log_z) < 4 * result.se < 0.04
    assert_moments(result, inclusion, mean, np.sqrt(square - mean**2))


def test_threads_do_not_change_the_result():
    one, three = (solved(barriers.hidden(3)[0], threads=threads) for threads in (1, 3))
    assert (one.value, one.se) == (three.value, three.se)
    assert np.array_equal(one.draws.states.toarray(), three.draws.states.toarray())


def test_rows_formed_on_demand_give_the_same_answer(monkeypatch):
    whole = solved(correlated(0, n=60, p=1500, inclusion=0.003))
    monkeypatch.setattr(space, "LARGEST_FORMED", 0)
    monkeypatch.setattr(space, "KEPT_NUMBERS", 0)
    route = beam.Beam(correlated(0, n=60, p=1500, inclusion=0.003), np.random.default_rng(1), se=0.03)
    result = route.run(0.03, 1e10)
    assert route.space.capacity < 1500
    assert abs(result.value - whole.value) < 4 * np.hypot(result.se, whole.se)


def test_a_budget_that_ends_gives_an_imprecise_value():
    problem, log_z, _ = barriers.twins(2)
    result = solved(problem, se=0.001, budget=0)
    assert (result.status, result.codes) == ("imprecise", ["budget", "searched"])
    assert abs(result.value - log_z) < 4 * result.se


def test_the_beam_declines_dense_posteriors_and_other_priors():
    route = beam.Beam(correlated(0, n=50, p=300, inclusion=0.8), np.random.default_rng(0))
    assert route.work(0.01) == np.inf
    assert (route.run(0.01, 1e10).status, route.doubt.code) == ("unreliable", "dense")
    assert beam.applies(problem := correlated(0))
    for prior in normal(), spike_slab(0.1, uniform()), spike_slab(0.1, normal(mean=1)), spike_slab(0.1, normal(sd=1e6)):
        assert not beam.applies(problem.varied(prior))
