"""Mean field, its diagnostics, and expectation propagation."""

import numpy as np
import problems
import pytest
from small import KINDS, coupled, enumerated, gaussian, observed

from vireg.inference.table import solve
from vireg.methods.approximate import diagnostics, ep
from vireg.model import families as f


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("p", [10, 150, 400])
def test_every_coupling_gives_the_normal_closed_forms(kind, p):
    problem, precision = coupled(kind, p, f.normal(), 0.5)
    log_z, mean, covariance = gaussian(precision, problem.h)
    gap = (np.log(precision.diagonal() + 1).sum() + np.linalg.slogdet(covariance)[1]) / 2
    result, a = solve("nmf", problem), 0.5 * (precision - np.diag(precision.diagonal()))
    assert result.value == pytest.approx(log_z - gap, abs=1e-8)
    assert solve("nmf", problem, checks=False).value == pytest.approx(log_z - gap, abs=1e-8)
    assert result.coefficients["mean"] == pytest.approx(mean, abs=1e-4)
    assert result.columns["tr_a2_per_p"] == pytest.approx(np.trace(a @ a) / p)
    assert result.columns["a_norm"] == pytest.approx(np.linalg.norm(a, 2), rel=1e-4)
    assert result.columns["a_row_sum"] == pytest.approx(np.abs(a).sum(1).max())
    assert result.columns["certified"] and result.columns["gap_bound"] >= gap
    fit = solve("ep", problem)
    assert fit.value == pytest.approx(log_z, abs=1e-8)
    assert fit.coefficients["sd"] == pytest.approx(covariance.diagonal() ** 0.5)


@pytest.mark.parametrize("name", problems.BENCHMARKS)
def test_the_benchmark_problems(name):
    known, problem = problems.BENCHMARKS[name], problems.draw(name).problem()
    assert solve("nmf", problem).value == pytest.approx(known.nmf, abs=1e-6)
    assert solve("ep", problem).value == pytest.approx(known.log_z, abs=0.002)
    for method in "ais", "sis":
        result = solve(method, problem, np.random.default_rng(0))
        assert result.status == "ok"
        assert abs(result.value - known.log_z) <= 4 * np.hypot(result.se, known.log_z_error)


@pytest.mark.parametrize("seed", range(30))
def test_the_gap_lies_between_zero_and_its_bound(seed):
    rng = np.random.default_rng(seed)
    prior = [f.uniform(), f.laplace(0.5), f.beta(2, 3), f.normal(0, 1, 0, 2), f.potential(lambda b: b**4)][seed % 5]
    problem, _ = coupled(KINDS[seed % 2], int(rng.integers(2, 60)), prior, 10 ** rng.uniform(-1, 1), seed)
    bound, truth = solve("nmf", problem), solve("sis", problem, rng)
    assert truth.status == "ok"
    assert -4 * truth.se <= truth.value - bound.value <= bound.columns["gap_bound"] + 4 * truth.se


@pytest.mark.parametrize("seed", range(20))
def test_mean_field_is_a_lower_bound_and_a_certified_optimum_is_the_only_one(seed):
    from vireg.methods.ascent import ascend

    rng = np.random.default_rng(seed)
    prior = f.discrete([-1, 0.2, 1], rng.dirichlet(np.ones(3)))
    problem, _ = coupled(KINDS[seed % 4], 8, prior, 10 ** rng.uniform(-1.5, 0.5), seed)
    result = solve("nmf", problem)
    assert result.status == "ok" and result.value <= enumerated(problem)[0] + 1e-10
    if result.columns["certified"]:
        values = [ascend(problem, prior.draw(rng, 8), rng.permutation(8)).value for _ in range(5)]
        assert values == pytest.approx([result.value] * 5, abs=1e-9)


@pytest.mark.parametrize("kind", ["dense", "sparse", "anova"])
def test_the_certificate_changes_where_the_least_eigenvalue_does(kind):
    _, precision = coupled(kind, 400, f.rademacher(), 1.0)
    critical = -np.linalg.eigvalsh(precision - np.diag(precision.diagonal()))[0]  # the ±1 prior has sup c̈ = 1
    verdicts = [diagnostics.certified(coupled(kind, 400, f.rademacher(), k * critical)[0]) for k in (0.99, 1.03)]
    assert verdicts == [False, True]


def test_equal_columns_give_two_optima():
    column = np.array([1.0, -1, 1, -1])
    problem = observed(np.column_stack([column, column]), 3 * column, f.spike_slab(0.1, f.normal(0, 2)))
    result = solve("nmf", problem)
    assert problem.scales.log_evidence(result.value) == pytest.approx(-8.53091, abs=1e-5)
    assert not result.columns["certified"] and result.columns["nmf_optima"] == 2
    ep = solve("ep", problem)
    assert (ep.status, ep.codes) == ("unreliable", ["several_optima"])


def test_collinear_columns_converge():
    problem = problems.draw("collinear").problem()
    result = solve("nmf", problem)
    assert result.status == "ok"
    assert result.coefficients["mean"] == pytest.approx(gaussian(problem.precision(), problem.h)[1], abs=1e-5)


def test_ep_admits_that_it_has_not_converged(monkeypatch):
    monkeypatch.setattr(ep, "TOLERANCE", 0.0)
    result = solve("ep", coupled("dense", 30, f.uniform(), 0.2)[0])
    assert result.status == "not_converged" and result.codes == ["not_converged"]


def test_methods_that_need_a_dense_factor_skip_a_large_p():
    from vireg.model.designs import Anova
    from vireg.model.problem import Setting

    problem = Setting(f.uniform(), 1.0, 20_000, 10**8, Anova()).draw(np.random.SeedSequence(0))
    assert [solve(method, problem).status for method in ("ep", "sis")] == ["skipped", "skipped"]
