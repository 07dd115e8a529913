"""TAP for product priors, and the sphere's three methods."""

import math

import numpy as np
import pytest
from scipy import integrate, optimize, special

from vireg.inference.table import solve
from vireg.methods.approximate import tap as tap_module
from vireg.methods.approximate.tap import tap
from vireg.model.designs import Anova, Gaussian
from vireg.model.families import discrete, laplace, normal, rademacher, sphere, spike_slab, uniform
from vireg.model.problem import Data, Problem, Setting

THREE_ATOMS = discrete([-1, 0, 1], [0.25, 0.5, 0.25])
IID = Gaussian()


def draw(prior, p, n, sigma2, seed=0, design=IID):
    return Setting(prior, sigma2, p, n, design).draw(np.random.SeedSequence(seed))


def observed(prior, x, y, sigma2=1.0):
    return Problem(Setting(prior, sigma2, x.shape[1], len(x)), Data.from_arrays(x, y))


def log_integral(problem, result):
    return result.value + problem.scales.baseline


@pytest.mark.parametrize(("n", "sigma2"), [(4, 1), (4, 0.01), (1, 0.1)])
@pytest.mark.parametrize("p", [2, 3])
def test_contour_integral_equals_quadrature(p, n, sigma2):
    problem = draw(sphere(), p, n, sigma2)
    heights, weights = np.polynomial.legendre.leggauss(300) if p == 3 else (np.zeros(1), np.ones(1))
    z, angle = np.meshgrid(heights, np.arange(600) * math.tau / 600, indexing="ij")
    ring = np.sqrt(1 - z**2)
    b = math.sqrt(p) * np.stack([ring * np.cos(angle), ring * np.sin(angle), z], axis=-1).reshape(-1, 3)[:, :p]
    logs = np.log(np.repeat(weights / weights.sum() / 600, 600)) + np.vecdot(b, problem.h - b @ problem.precision() / 2)
    posterior, result = special.softmax(logs), solve("exact", problem)
    mean = posterior @ b
    assert result.value == pytest.approx(special.logsumexp(logs), abs=1e-9)
    assert result.coefficients["mean"] == pytest.approx(mean, abs=1e-8)
    assert result.coefficients["sd"] == pytest.approx(np.sqrt(posterior @ (b - mean) ** 2), abs=1e-8)
    assert result.statistics["mse"] == pytest.approx(np.mean((mean - problem.truth) ** 2), abs=1e-8)


@pytest.mark.parametrize("y", [0, 0.7, -1e4])
def test_the_sphere_in_one_dimension_is_two_points(y):
    result = solve("exact", observed(sphere(), np.ones((1, 1)), [y]))
    assert result.value == pytest.approx(np.logaddexp(y, -y) - math.log(2) - 0.5, abs=1e-9)


def test_contour_integral_on_orthogonal_columns_is_one_dimensional():
    p, length = 200, 30.0
    result = solve("exact", observed(sphere(), np.eye(p), np.full(p, length / math.sqrt(p))))
    total = integrate.quad(lambda u: math.exp(length * math.sqrt(p) * u) * (1 - u * u) ** ((p - 3) / 2), -1, 1)[0]
    assert result.value == pytest.approx(math.log(total) - special.betaln(0.5, (p - 1) / 2) - p / 2, abs=1e-7)


@pytest.mark.parametrize("method", ["nmf", "tap", "exact"])
def test_the_sphere_without_data_has_log_z_zero(method):
    result = solve(method, observed(sphere(), np.zeros((3, 5)), np.ones(3)))
    assert result.value == pytest.approx(0, abs=1e-9)
    assert result.coefficients["sd"] == pytest.approx(np.ones(5))


@pytest.mark.parametrize("method", ["nmf", "tap"])
@pytest.mark.parametrize(("n", "sigma2"), [(12, 0.5), (3, 0.02), (60, 0.01), (9, 0.003)])
def test_sphere_optimum_is_the_best_that_a_general_optimiser_finds(method, n, sigma2):
    p, rng = 6, np.random.default_rng(0)
    problem = draw(sphere(), p, n, sigma2)
    precision = problem.precision()

    def functional(a):
        v = 1 - a @ a / p
        middle = n / 2 * math.log1p(v * p / (sigma2 * n)) if method == "tap" else v * np.trace(precision) / 2
        return a @ (problem.h - precision @ a / 2) - middle + p / 2 * math.log(v)

    def loss(u):
        return -functional(u * math.sqrt(p / (1 + u @ u)))

    best = max(-optimize.minimize(loss, rng.standard_normal(p)).fun for _ in range(5))
    result = solve(method, problem)
    assert result.value == pytest.approx(best, abs=1e-5)
    assert result.value == pytest.approx(functional(result.coefficients["mean"]), abs=1e-8)
    assert ("tied_optima" in result.codes) == (method == "nmf" and n < p)  # the means are then not unique


def test_sphere_tap_takes_the_higher_of_two_local_maxima():
    problem = draw(sphere(), 2, 3, 0.01, seed=4)
    v, angle = np.meshgrid(np.geomspace(1e-4, 1, 500), np.arange(2000) * math.tau / 2000)
    a = np.sqrt(2 * (1 - v))[..., None] * np.stack([np.cos(angle), np.sin(angle)], axis=-1)
    heights = np.vecdot(a, problem.h - a @ problem.precision() / 2) - 1.5 * np.log1p(v * 2 / 0.03) + np.log(v)
    result = solve("tap", problem)
    assert "2 local maxima" in result.note
    assert 0 <= result.value - heights.max() < 1e-3


@pytest.mark.parametrize("sigma2", [0.05, 0.5, 5])
def test_on_the_sphere_tap_closes_the_gap_that_the_naive_value_leaves(sigma2):
    errors, gaps = [], []
    for p in (50, 400):
        problems = [draw(sphere(), p, 2 * p, sigma2, seed) for seed in range(4)]
        truth, corrected, naive = ([solve(name, q).value / p for q in problems] for name in ("exact", "tap", "nmf"))
        errors.append(np.abs(np.subtract(truth, corrected)).mean())
        gaps.append(np.subtract(truth, naive).mean())
    assert errors[1] < min(errors[0] / 2, 2 / 400)
    assert gaps[1] == pytest.approx(gaps[0], abs=2 / 50)
    assert gaps[1] > 3 * errors[1]


@pytest.mark.parametrize("method", ["nmf", "tap", "exact"])
def test_a_sphere_too_large_to_diagonalise_is_skipped(method):
    assert solve(method, draw(sphere(), 10**5, 25 * 10**8, 1.0, design=Anova())).status == "skipped"


def test_sphere_tap_depends_on_the_likelihood_and_not_on_the_units_of_x():
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((40, 20)), 5 * rng.standard_normal(40)
    one, other = (solve("tap", observed(sphere(), k * x, k * y, 9 * k**2)) for k in (1, 7))
    assert one.value == pytest.approx(other.value)
    assert (one.status, one.codes) == ("imprecise", ["heuristic"])


@pytest.mark.parametrize("design", [IID, Gaussian(0.99)])
@pytest.mark.parametrize(("n", "sigma2"), [(120, 0.25), (60, 1e-4), (20, 0.01)])
def test_under_a_normal_prior_tap_has_a_closed_form(design, n, sigma2):
    problem = draw(normal(), 60, n, sigma2, design=design)
    d, result = problem.d, tap(problem)
    reaction = optimize.brentq(lambda v: v - np.sum(d / (1 + d / (1 + v))) / n, 0, d.sum())
    variance = 1 / (1 + d / (1 + reaction))
    mean = np.linalg.solve(problem.precision() + np.eye(60), problem.h)
    value = (problem.h @ mean - n * math.log1p(reaction) + np.sum(1 - variance + np.log(variance))) / 2
    assert (result.status, result.codes) == (("ok", []) if design is IID else ("imprecise", ["heuristic"]))
    assert log_integral(problem, result) == pytest.approx(value, abs=1e-6)
    assert result.coefficients["mean"] == pytest.approx(mean, abs=1e-4)
    assert result.coefficients["sd"] ** 2 == pytest.approx(variance, rel=1e-5)


def test_tap_is_the_maximum_of_its_functional_under_a_skewed_prior():
    values, weights = np.array([-1, 0, 2]), np.array([0.2, 0.7, 0.1])
    problem = draw(discrete(values, weights), 4, 8, 0.5)

    def loss(logits):
        laws = special.softmax(logits.reshape(4, 3), axis=1)
        mean = laws @ values
        onsager = 4 * math.log1p(problem.d @ (laws @ values**2 - mean**2) / 8)
        return special.rel_entr(laws, weights).sum() + onsager - mean @ (problem.h - problem.precision() @ mean / 2)

    best = -optimize.minimize(loss, np.zeros(12), jac="3-point", tol=1e-9).fun
    assert log_integral(problem, tap(problem)) == pytest.approx(best, abs=1e-6)


@pytest.mark.parametrize("prior", [THREE_ATOMS, uniform(), laplace(), spike_slab(0.2, normal())])
@pytest.mark.parametrize(("design", "n"), [(IID, 20), (IID, 80), (Gaussian(0.5), 80), (Anova(), 400)])
def test_tap_converges_and_lies_above_mean_field(prior, design, n):
    problem = draw(prior, 40, n, 0.25, design=design)
    result = tap(problem)
    assert result.status == ("ok" if design is IID else "imprecise")
    assert result.value > solve("nmf", problem).value  # as log(1 + V) < V


def test_tap_is_far_closer_to_the_sampled_value_than_mean_field():
    problem = draw(THREE_ATOMS, 300, 600, 0.25)
    reference = solve("sis", problem, np.random.default_rng(0), se=0.02)
    assert reference.status == "ok"
    assert abs(reference.value - tap(problem).value) < (reference.value - solve("nmf", problem).value) / 15


@pytest.mark.parametrize("prior", [normal(), uniform()])
def test_tap_intervals_cover_where_mean_field_falls_short(prior):
    problems = [draw(prior, 400, 800, 0.25, seed) for seed in range(8)]
    se = math.sqrt(0.95 * 0.05 / 3200)
    assert np.mean([tap(problem).statistics["coverage"] for problem in problems]) == pytest.approx(0.95, abs=4 * se)
    assert np.mean([solve("nmf", problem).statistics["coverage"] for problem in problems]) < 0.95 - 4 * se


def test_the_informed_start_wins_where_message_passing_cannot_find_the_signal():
    problem = draw(rademacher(), 400, 160, 0.01)
    result = tap(problem, oracle=True)
    assert result.columns["tap_optima"] >= 2
    assert "true coefficients" in result.note
    assert result.statistics["mse"] < 1e-6
    alone = problem.truth @ (problem.h - problem.precision() @ problem.truth / 2) - 400 * math.log(2)
    assert log_integral(problem, result) == pytest.approx(alone, abs=1e-3)


def test_on_observed_data_tap_is_no_lower_than_mean_field():
    drawn = draw(spike_slab(0.1, normal()), 30, 60, 0.01, design=Gaussian(0.95))
    problem = Problem(Setting(drawn.prior, 0.01, 30, 60), drawn.data)
    result = tap(problem)
    assert result.value >= solve("nmf", problem).value
    assert set(result.statistics) == {"zeros"}


def test_a_value_under_mean_field_is_climbed_from_or_unreliable(monkeypatch):
    problem = draw(spike_slab(0.1, normal()), 14, 30, 0.01, seed=4, design=Gaussian(0.95))
    result = tap(problem)  # the starts from the prior and the truth both end 1.8 nats under the bound
    assert result.status == "imprecise" and result.value >= solve("nmf", problem).value
    assert "heuristic" in result.note and "from the mean-field optimum" in result.note
    start = tap_module._from_means
    monkeypatch.setattr(tap_module, "_from_means", lambda problem, _: start(problem, problem.truth))
    assert (tap(problem).status, tap(problem).codes[0]) == ("unreliable", "under_bound")


def test_tap_warns_of_modes_that_no_start_reached():
    problem = Setting(rademacher(), 0.01, 200, 80, IID, normal()).draw(np.random.SeedSequence(0))
    assert "uncertified" in tap(problem).codes


@pytest.mark.parametrize("sigma2", [1e-6, 1e4])
def test_squared_distances_on_the_sphere_are_never_negative(sigma2):
    for seed in range(20):
        statistics = solve("exact", draw(sphere(), 1, 2, sigma2, seed)).statistics
        assert statistics["distance"] >= statistics["mse"] >= 0


def test_an_empty_column_keeps_its_prior():
    problem = observed(uniform(), np.array([[1.0, 0], [1, 0]]), [0.3, 0.5])
    assert tap(problem).coefficients["sd"][1] == pytest.approx(3**-0.5)


def test_running_out_of_steps_is_reported(monkeypatch):
    monkeypatch.setattr(tap_module, "ASCENT_STEPS", 3)
    result = tap(draw(uniform(), 40, 40, 0.01, design=Gaussian(0.9)))
    assert result.status == "not_converged"
    assert result.codes[0] == "not_converged"
