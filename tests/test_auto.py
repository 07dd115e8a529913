"""The choice of a route, and what every route must give."""

from dataclasses import replace

import cases
import hidden
import numpy as np
import problems
import pytest
from scipy.optimize import bisect
from small import coupled, enumerated

import vireg
from vireg.inference import auto
from vireg.inference.table import ROUTES, solve
from vireg.methods.result import Note, Result
from vireg.methods.sampling.job import Offer
from vireg.methods.supports.beam import Beam
from vireg.model import families as f

ATOMS = f.discrete([-1, 0, 1], [0.25, 0.5, 0.25])


def route(result):
    (code,) = (code for code in result.codes if code.startswith("route_"))
    return code.removeprefix("route_")


def test_the_option_names_every_route():
    assert tuple(auto.ROUTES) == ROUTES


@pytest.mark.parametrize(
    ("kind", "p", "prior", "sigma2", "expected"),
    [
        ("dense", 10, ATOMS, 0.1, "exact"),
        ("dense", 200, f.normal(), 0.1, "exact"),
        ("anova", 40, f.uniform(), 1.0, "exact"),
        ("dense", 100, f.uniform(), 0.1, "sis"),
        ("dense", 100, ATOMS, 0.1, "capped"),
    ],
)
def test_the_route_suits_the_problem(kind, p, prior, sigma2, expected):
    result = solve("auto", coupled(kind, p, prior, sigma2)[0])
    assert (result.status, route(result), result.se == 0) == ("ok", expected, expected == "exact")


def test_a_large_structured_problem_is_annealed_with_no_dense_matrix():
    frame = vireg.run({"design": "anova", "prior": "uniform", "p": 20_000})
    assert (frame["auto_status"][0], frame["auto_route"][0]) == ("ok", "ais")


@pytest.mark.parametrize(("name", "sigma2"), [("sis", 2.0), ("capped", 0.05), ("ais", 0.05)])
def test_every_route_gives_the_joint_law(name, sigma2):
    problem, _ = coupled("dense", 8, ATOMS, sigma2, seed=2)
    log_z, states, mass = enumerated(problem)
    result = solve("auto", problem, route=name)
    assert route(result) == name and abs(result.value - log_z) < 4 * result.se
    draws = result.draws
    assert draws.weights.sum() == pytest.approx(1) and len(set(draws.batches)) >= 32
    assert (draws.states.T * draws.weights) @ draws.states == pytest.approx((states.T * mass) @ states, abs=0.05)


def test_a_fit_on_one_of_two_modes_is_made_whole_by_the_chains():
    x = np.random.default_rng(0).standard_normal((200, 30))
    x[:, 1] = x[:, 0]
    prior = {"kind": "discrete", "values": [0, 1], "weights": [0.95, 0.05]}
    both, one = (vireg.problem(columns, x[:, 0] + 0.1, prior=prior, sigma2=1) for columns in (x, x[:, 1:]))
    result, single = solve("auto", both, route="capped"), solve("sis", one)
    more = both.scales.log_evidence(result.value) - one.scales.log_evidence(single.value)
    assert abs(more - np.log(2 * 0.95)) < 4 * np.hypot(result.se, single.se)
    assert result.coefficients["inclusion"][:2] == pytest.approx(0.5, abs=0.04)


def test_a_route_that_cannot_vouch_for_its_value_gives_way(monkeypatch):
    doubtful = Result("unreliable", 1e3, 0.1, [Note("heavy_tail", "", "error")])
    monkeypatch.setitem(
        auto.ROUTES, "capped", auto.ROUTES["capped"]._replace(pilot=lambda job: Offer(0, lambda: doubtful))
    )
    problem = problems.draw("chain").problem()
    result = solve("auto", problem, route="sampled")
    assert (result.status, route(result)) == ("ok", "ais")
    assert abs(problem.scales.log_evidence(result.value) - problems.TRAPS["chain"].log_evidence) < 4 * result.se


def test_a_signal_that_no_route_finds_is_unreliable():
    result = solve("auto", problems.draw("hidden").problem(), budget=200_000)
    assert result.status == "unreliable" and result.codes[0] == "few_chains"


def test_a_forced_route_that_does_not_apply_is_skipped():
    result = solve("auto", problems.draw("twins").problem(), route="sis")
    assert (result.status, result.codes) == ("skipped", ["no_route"])


def test_a_seed_fixes_the_result_whatever_the_threads():
    one, two = (solve("auto", coupled("dense", 100, ATOMS, 0.1)[0], threads=threads) for threads in (1, 2))
    assert (one.value, one.se) == (two.value, two.se)


def test_the_summaries_have_a_target_of_their_own():
    problem = problems.draw("chain").problem()
    errors = [solve("ais", problem, se=0.1, summary_se=se).coefficients["inclusion_se"].max() for se in (0.05, 0.004)]
    assert errors[1] <= 0.004 < errors[0] <= 0.05


@pytest.mark.parametrize(
    ("keys", "methods"),
    [({}, "nmf auto"), ({"ais": {"se": 0.1}}, "nmf auto ais"), ({"prior": "sphere"}, "nmf tap auto")],
)
def test_the_default_methods(keys, methods):
    row = vireg.run({"design": "gaussian", "prior": "rademacher", "p": 8, "n": 30} | keys).iloc[0]
    ran = [name.removesuffix("_status") for name in row.index if name.endswith("_status") and row[name] == "ok"]
    assert ran == methods.split() and (row["auto_route"], row["auto_se"], row["reference"]) == ("exact", 0, "auto")


@pytest.mark.parametrize("index", [9, 51, 210634])
def test_the_beam_declines_where_unlike_supports_fit(index):
    assert solve("auto", cases.hostile(index).problem, route="beam").codes == ["no_route"]


@pytest.mark.parametrize("index", [9, 51])
def test_many_unlike_supports_that_fit_are_not_left_to_the_beam(index):
    known = cases.hostile(index)
    result = solve("auto", known.problem, route="sampled", se=0.02)
    assert route(result) != "beam" and abs(result.value - known.log_z) < 4 * result.se


def test_the_beam_counts_a_mode_that_only_mean_field_finds():
    result = Beam(cases.hostile(20146).problem, np.random.default_rng(0)).run(0.01, 1e10)
    assert result.status == "ok" and abs(result.value - 398.712658) < 3 * result.se


def test_ten_blocks_of_twin_columns():
    known = cases.from_hidden(hidden.twins())
    result = solve("auto", known.problem)
    assert (result.status, route(result)) == ("ok", "beam") and abs(result.value - known.log_z) < 4 * result.se
    assert result.coefficients["inclusion"] == pytest.approx(known.moments[2], abs=0.03)


@pytest.mark.parametrize("name", ["beam", "capped"])
def test_a_true_value_at_the_end_of_its_interval_leaves_the_coverage_in_doubt(name):
    problem, _ = coupled("dense", 6, f.spike_slab(0.3, f.normal(0, 3)), 0.02, seed=1)
    strongest = np.eye(6)[np.abs(problem.truth).argmax()]

    def covered(value):
        return solve("exact", replace(problem, truth=value * strongest)).statistics["coverage_nonzero"] - 0.5

    at_the_end = replace(problem, truth=bisect(covered, problem.truth @ strongest, 20) * strongest)
    found = [solve("auto", at_the_end, np.random.default_rng(seed), route=name).statistics for seed in range(8)]
    # It is 0 or 1, as by a coin, so the errors should have a root mean square of about ½ or more.
    assert 0.4 < np.mean([each["coverage_nonzero_se"] ** 2 for each in found]) ** 0.5 < 0.7


@pytest.mark.parametrize(
    ("index", "method", "log_z"),
    [(20196, "auto", 5.856300), (20196, "ais", 5.856300), (200184, "auto", 648.382429)],
    ids=["three far effects that cancel", "the same, annealed", "a pair for one"],
)
def test_modes_that_the_stand_in_prior_hides(index, method, log_z):
    known = cases.hostile(index)
    result = solve(method, known.problem, se=0.02, **{"route": "sampled"} if method == "auto" else {})
    assert known.log_z == pytest.approx(log_z, abs=1e-6)
    assert result.status == "ok" and abs(result.value - log_z) < 3 * result.se
