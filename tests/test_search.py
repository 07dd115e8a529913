"""Modes that single-coordinate moves cannot enter: found by the search, and counted by every method."""

from dataclasses import replace
from functools import cache

import adversary
import calibrate
import cases
import hidden
import numpy as np
import pytest
from small import KINDS, coupled, observed

import vireg
from vireg.inference.table import solve
from vireg.methods import search
from vireg.methods.sampling import capped, paths
from vireg.methods.sampling.job import Job
from vireg.methods.search import groups
from vireg.methods.search.surrogate import Surrogate, TwoScales
from vireg.model import couplings
from vireg.model import families as f

named = cache(hidden.named)
SPARSE = f.spike_slab(0.01, f.normal())


def assert_right(result, known):
    assert result.status == "ok" and "searched" in result.codes, result.note
    assert abs(result.value - known.log_z) < 4 * result.se
    assert result.coefficients["mean"][0] == pytest.approx(
        known.moments[0, 0], abs=0.2 * result.coefficients["sd"][0] + 0.01
    )
    assert result.coefficients["inclusion"] == pytest.approx(known.moments[2], abs=0.05)


@pytest.mark.parametrize(
    ("name", "evidence"),
    {
        "pair": -2894.015,
        "triple": -2834.466,
        "rare": -2830.583,
        "mild": -2872.728,
        "heavy": -2842.646,
        "masked": -2882.151,
    }.items(),
)
def test_every_sampler_counts_a_hidden_mode(name, evidence):
    assert named(name).log_evidence == pytest.approx(evidence, abs=1e-3)
    known = cases.from_hidden(named(name))
    for method in "auto", "ais", "sis":
        assert_right(solve(method, known.problem, se=0.04), known)


@pytest.mark.parametrize("seed", range(8))
def test_groups_of_other_kinds(seed):
    known = cases.FAMILIES["groups"].make(seed)
    assert_right(solve("auto", known.problem, se=0.03), known)


def test_mean_field_and_ep_start_from_the_mode():
    known = cases.from_hidden(named("pair"))
    nmf, ep = solve("nmf", known.problem), solve("ep", known.problem)
    assert known.log_z - nmf.value == pytest.approx(-np.log(1 - 0.99**2) / 2, abs=0.05)
    assert ep.status == "ok" and ep.value == pytest.approx(known.log_z, abs=0.01)


def test_without_the_search_the_calibration_sees_the_miss():
    (trial,) = calibrate.attempt("named", 2, ["sis"], search=False)
    assert trial.status == "ok" and trial.error < -100 * trial.se


@pytest.fixture
def without_jumps(monkeypatch):
    monkeypatch.setattr(paths, "modes", lambda problem: replace(search.modes(problem), exchanges=[]))


@pytest.mark.usefixtures("without_jumps")
def test_a_mode_that_the_chains_miss_is_admitted_whatever_the_gap_elsewhere():
    known = cases.from_hidden(named("masked"))
    result = solve("ais", known.problem, budget=400_000)
    assert result.value > solve("nmf", known.problem).value  # so the bound is no witness
    assert result.status == "unreliable" and result.codes == ["missed_mode"]


@pytest.mark.usefixtures("without_jumps")
@pytest.mark.parametrize("caught", [0.05, 1.0])
def test_chains_that_never_reach_the_proposal_cannot_vouch_for_it(monkeypatch, caught):
    """Those caught in the empty mode would pass for mass that the fit misses."""
    case = named("rare")

    def first_states(walker, count):
        return np.outer(np.arange(count) >= caught * count, case.posterior.moments()[0])

    monkeypatch.setattr(capped, "_first_states", first_states)
    assert capped.offer(Job(case.problem(), np.random.default_rng(0))).run() is None


def test_a_certified_problem_is_not_searched():
    problem, _ = coupled("dense", 40, f.spike_slab(0.5, f.uniform()), 2.0)
    assert solve("nmf", problem).columns["certified"]
    assert [solve(method, problem).codes for method in ("ais", "sis")] == [[], []]
    assert search.modes not in problem.cache


def test_mean_field_sees_the_truth_only_as_an_oracle():
    config = {"design": "gaussian", "prior": "rademacher", "p": 200, "n": 108, "sigma2": 0.1}
    problem = vireg.problem_from_config(config)
    assert 0.5 < solve("nmf", problem).statistics["mse"] < 1.2
    assert solve("nmf", problem, oracle=True).statistics["mse"] < 1e-3


def planted(n, p, size, seed=0):
    """A group in the first columns, and one plain signal after it."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((n, p))
    x[:, :size] = x[:, :size] @ np.linalg.cholesky(hidden.group(size, 0.995)).T
    beta = np.append(np.ones(size - 1), [-((size - 1) ** 0.5), 0.1]) * (100 / n / 0.01) ** 0.5
    return observed(x, x[:, : size + 1] @ beta + rng.standard_normal(n), f.spike_slab(1 / p, f.normal(0, 3)))


@pytest.mark.parametrize(("only", "size"), [("from_the_top", 8), ("pairs", 2), ("neighbourhoods", 4)])
def test_each_search_alone_finds_its_kind(monkeypatch, only, size):
    for other in {"from_the_top", "pairs", "neighbourhoods"} - {only}:
        monkeypatch.setattr(groups, other, lambda *_: [])
    assert search.modes(planted(400, 150, size)).supports[0].tolist() == list(range(size + 1))


@pytest.mark.parametrize("p", [3100, 12_100])
def test_a_group_is_found_among_more_columns_than_can_be_factored(p):
    found = search.modes(planted(150, p, 3))
    assert found.supports[0].tolist() == [0, 1, 2, 3] and f"of {p:,} columns" in found.account


def test_updates_of_a_support_equal_a_fresh_fit():
    problem, precision = coupled("dense", 30, SPARSE, 0.1)
    model = Surrogate(precision + np.eye(30), problem.h, TwoScales.of(SPARSE, 10.0), np.zeros(30))
    assert model.scales == pytest.approx((0, 0, 1, np.log(1 / 99), 0))
    updated, fresh = model.support([2, 5]).adding(9).adding(20).dropping(1), model.support([2, 9, 20])
    for part in "members", "log_weight", "mean", "covariance", "slopes", "r", "s":
        assert getattr(updated, part) == pytest.approx(getattr(fresh, part), abs=1e-9)
    assert fresh.log_weight - model.support([9, 20]).log_weight == pytest.approx(fresh.inside_gains()[0])


@pytest.mark.parametrize("kind", KINDS)
def test_every_coupling_gives_its_squares_and_its_largest_entries(kind):
    problem, precision = coupled(kind, 40, SPARSE, 1.0)
    coupling, matrix = problem.given_coupling, precision - np.diag(problem.d)
    index = np.random.default_rng(0).integers(40, size=(5, 6))
    assert coupling.square(index) == pytest.approx(matrix[index[:, :, None], index[:, None]])
    assert coupling.square(index[0]) == pytest.approx(matrix[np.ix_(index[0], index[0])])
    scale = np.where(problem.d > 0, problem.d, np.inf) ** -0.5
    columns, values = coupling.closest(scale, 4)
    correlation = matrix * scale * scale[:, None]
    assert values == pytest.approx(np.take_along_axis(correlation, columns, 1))
    assert np.abs(values) == pytest.approx(np.abs(couplings.Dense(matrix).closest(scale, 4)[1]))
    assert np.abs(values) == pytest.approx(-np.sort(-np.abs(correlation))[:, :4])


def test_a_small_effect_from_two_large_ones_that_cancel():
    known = cases.FAMILIES["groups"].make(5122)  # slabs at ±1
    result = solve("ais", known.problem, np.random.default_rng(0), se=0.03)
    assert result.status == "ok" and abs(result.value - known.log_z) < 3 * result.se


def test_three_far_effects_that_cancel_are_found_and_never_missed_in_silence():
    shape = [0.799, 0.94, 0.881, 0.598, 0.57, 0.54, 1, 0, 0.745]  # a narrow slab at ±3, among five correlated columns
    known = adversary.case([*shape, 0.536, 0.54, 0.696, 0.382, 0.625, 0.414, 0.614, 0.785, 0.846, 0.549, 0.535, 0.472])
    assert solve("nmf", known.problem).value == pytest.approx(known.log_z, abs=0.1)
    result = solve("auto", known.problem, se=0.03, budget=200_000)
    assert result.status == "unreliable" or abs(result.value - known.log_z) < 4 * result.se


def test_a_rival_that_shows_only_beside_another_member_is_counted():
    shape = [0.249, 0.976, 0.907, 0.604, 0.249, 0.821, 0.248, 0.861, 0.774]  # x0 − x1 explains what x2 does
    known = adversary.case([*shape, 0.924, 0.327, 0.566, 0.083, 0.041, 0.888, 0.608, 0.566, 0.799, 0.055, 0.031, 0.377])
    result = solve("auto", known.problem, se=0.04)
    assert result.status == "ok" and abs(result.value - known.log_z) < 3 * result.se
