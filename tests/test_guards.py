"""A case for each guard that the methods' own tests do not reach. Where no problem trips one, its limit moves."""

import math
from dataclasses import replace

import numpy as np
import pytest
from small import observed
from test_limit import SPIKED, THREE
from test_limit import solve as limit_of
from test_report import flowing, ok, run, stored
from test_report import observed as verdict

import vireg
from vireg.inference.table import solve
from vireg.methods.apply import apply
from vireg.methods.approximate import ep
from vireg.methods.asymptotic import limit
from vireg.methods.asymptotic.continuum import Grid
from vireg.methods.exact import plane, sphere
from vireg.methods.method import Method
from vireg.methods.result import Result
from vireg.model import families
from vireg.report.describe import describe

X3, Y3 = np.array([[1, 0.5], [0.5, 1], [1, 1]]), np.array([1.0, 0, 2])


def outcome(result):
    return result.status, result.codes[0]


def anova(prior="uniform", **keys):
    return vireg.problem_from_config({"design": "anova", "prior": prior, "p": 8} | keys)


def test_a_value_that_is_not_finite_fails():
    result = apply(Method("any", lambda problem: Result("ok", math.inf)), observed(X3, Y3, families.normal()))
    assert outcome(result) == ("failed", "overflow")


def test_a_value_lost_in_rounding_is_unreliable():
    assert outcome(solve("exact", observed(X3, 1e8 * Y3, families.normal()))) == ("unreliable", "rounding")


def test_a_curve_too_sharp_for_its_atoms_is_skipped():
    assert outcome(solve("nmf", observed(X3, Y3 / 9, families.beta(2, 2), 1e-9))) == ("skipped", "unresolved")


def test_ep_under_the_bound_is_unreliable(monkeypatch):
    fitted = ep.propagate
    monkeypatch.setattr(ep, "propagate", lambda problem: replace(fit := fitted(problem), value=fit.value - 1))
    assert outcome(solve("ep", observed(X3, Y3, families.normal()))) == ("unreliable", "under_bound")


def test_ep_beside_a_second_optimum_is_unreliable():
    x = np.array([[1, 0.99], [0.99, 1], [0.1, -0.1]]) * 2
    result = solve("ep", observed(x, x @ [0.7, -0.7] * 30, families.rademacher()))
    assert outcome(result) == ("unreliable", "several_optima")


def test_a_contour_rule_that_does_not_settle_fails(monkeypatch):
    monkeypatch.setattr(sphere, "CONTOUR_STEPS", (1.5,))
    assert outcome(solve("exact", observed(X3, Y3, families.sphere()))) == ("failed", "not_converged")


def test_a_dense_factor_with_no_digits_left_is_skipped():
    x = np.array([[1, 1], [1, 1 + 1e-7]])
    assert outcome(solve("exact", observed(x, np.ones(2), families.normal(sd=1e7)))) == ("skipped", "singular")


def test_a_low_rank_factor_with_one_huge_column_is_skipped():
    x = np.random.default_rng(0).standard_normal((3, 300)) * [1e7, *[1] * 299]
    assert outcome(solve("exact", observed(x, np.ones(3), families.normal()))) == ("skipped", "singular")


@pytest.mark.parametrize(("name", "value"), [("MAX_LINES", 4), ("MAX_NODES", 1), ("REACH", 1e15), ("REACH", -1.9)])
def test_the_plane_gives_up_at_each_of_its_limits(name, value, monkeypatch):
    monkeypatch.setattr(plane, name, value)
    problem = anova(signal=0, true_sigma2=1e-6)
    with pytest.raises(plane.TooSharp):
        lines = plane._find_lines(surface := plane.Plane(problem, 0.25, np.repeat([1.0, -1.0], 4)))
        if name == "MAX_NODES":
            plane._steps(surface, *lines[:2])


def test_a_plane_integral_under_its_own_bound_is_skipped(monkeypatch):
    monkeypatch.setattr(plane, "_line", lambda *_: 0.001)
    assert outcome(solve("exact", anova())) == ("skipped", "unresolved")


def test_a_limit_whose_signal_is_undefined_somewhere_is_skipped():
    assert outcome(limit_of(SPIKED, THREE, 1.0, lambda x: np.where(x < 0.004, np.nan, x))) == ("skipped", "undefined")


def test_a_limit_says_what_its_rules_left_unsettled(monkeypatch):
    monkeypatch.setattr(limit, "_solve", limit._solve.__wrapped__)
    with monkeypatch.context() as patch:
        patch.setattr(limit, "_refine", lambda *given, refine=limit._refine: (refine(*given)[0], 1e-4))
        assert outcome(limit_of(SPIKED, THREE, 1.0)) == ("imprecise", "coarse_quadrature")
    with monkeypatch.context() as patch:
        patch.setattr(limit, "_statistics", lambda *_: ({"mse": 1.0}, {"mse": 0.1}))
        assert outcome(limit_of(SPIKED, THREE, 1.0)) == ("ok", "coarse_statistic")
    solution, _ = limit._refine(limit.Model(SPIKED, THREE, THREE, 1.0, 1.0), np.linspace(0, 1, 3))
    monkeypatch.setattr(Grid, "residual", lambda *_: 1e-3)
    status, notes = limit._judge(solution, 0.0)
    assert (status, notes[-1].code) == ("not_converged", "not_converged")


def test_no_verdict_without_a_converged_mean_field():
    results = {"nmf": Result("not_converged", 1.0), "exact": ok(1.0)}
    assert "Verdict: none" in flowing(describe(stored(run(results, data={"file": "a.csv"}))))


def test_no_coefficient_counts_as_wrong_where_the_gap_is_negligible():
    assert "can be trusted" in verdict(0.001, sd=np.array([0.2, 0.2, 0.2, 0.1]))
