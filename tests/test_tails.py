"""Student's t and the horseshoe, against quadrature of their densities, which shares nothing with the mixtures."""

import math

import numpy as np
import pytest
from scipy import special, stats
from small import observed

import vireg
from vireg.methods.sampling import ais
from vireg.methods.sampling.tilted import draw_tilted
from vireg.methods.summaries import product_summary
from vireg.model import families as f
from vireg.model.quadrature import gauss_rule


def horseshoe_density(b, scale):
    x = (b / scale) ** 2 / 2
    far = np.maximum(x, 500)
    scaled = np.where(
        x < 500, np.exp(np.minimum(x, 500)) * special.exp1(x), (1 - (1 - (2 - 6 / far) / far) / far) / far
    )
    return np.log(scaled / (scale * math.sqrt(2 * math.pi**3)))


def law(df, scale):
    """The prior and its log density. No df stands for the horseshoe."""
    if df is None:
        return f.horseshoe(scale), lambda b: horseshoe_density(b, scale)
    return f.student_t(df, scale), stats.t(df, scale=scale).logpdf


def posterior(log_density, y, cut=0.0):
    """Points, probabilities and c for one observation of unit noise."""
    near_zero = np.geomspace(1e-18, 1, 130)
    edges = np.unique([*near_zero, *-near_zero, 0, cut, *np.arange(-12, y + 12, 0.25)])
    nodes, weights = np.polynomial.legendre.leggauss(16)
    half = np.diff(edges)[:, None] / 2
    b = (edges[:-1, None] + half * (1 + nodes)).ravel()
    heights = np.log(half * weights).ravel() + log_density(b) + b * (y - b / 2)
    return b, special.softmax(heights), special.logsumexp(heights)


@pytest.mark.parametrize("scale", [1e-4, 0.03, 1, 50, 1e4])
@pytest.mark.parametrize("df", [None, 0.5, 1, 3, 30, 1000])
def test_one_coordinate_equals_quadrature_out_to_60_deviations(df, scale):
    prior, log_density = law(df, scale)
    for y in [0, 0.5, 1, 2, 3, 4, 5, 6, 7, 8, 10, 14, 20, 30, 45, 60]:
        tilt = prior.tilt(y, 1.0)
        cut = float(tilt.mean + 0.3 * tilt.variance**0.5)
        b, chances, c = posterior(log_density, y, cut)
        sd = math.sqrt(chances @ (b - chances @ b) ** 2)
        assert tilt.c == pytest.approx(c, abs=1e-8)
        assert tilt.mean == pytest.approx(chances @ b, abs=1e-6 * sd)
        assert tilt.variance**0.5 == pytest.approx(sd, rel=1e-6)
        assert prior.below(*np.array([[y], [1.0], [cut]]))[0] == pytest.approx(chances @ (b < cut), abs=1e-6)


@pytest.mark.parametrize("df", [None, 1, 5])
def test_draws_follow_the_tilted_law(df):
    rng, count = np.random.default_rng(0), 40_000
    prior = f.mixture([0.5, 0.3, 0.2], [f.discrete([0]), law(df, 0.4)[0], f.student_t(2, 3)])
    theta, d = np.array([(0, 0), (0, 1), (3, 1), (-6, 2), (60, 1), (300, 1000), (0.01, 1e-4)]).T
    for one in law(df, 0.4)[0], prior:
        draws = draw_tilted(one.resolved(d, theta), np.tile(theta, (count, 1)), d, rng)
        for share in 0.02, 0.2, 0.5, 0.8, 0.98:
            b = np.quantile(draws, share, axis=0)
            under, up_to = one.below(theta, d, b)
            error = 4.5 * math.sqrt(share * (1 - share) / count)
            assert (under < share + error).all() and (up_to > share - error).all()


@pytest.mark.parametrize("df", [None, 0.5, 4])
def test_draws_follow_the_prior(df):
    prior = law(df, 2.0)[0]
    b = prior.draw(np.random.default_rng(0), 5000)
    assert stats.kstest(prior.below(0 * b, 0 * b, b)[0], "uniform").pvalue > 0.01
    if df:
        assert stats.kstest(b, stats.t(df, scale=2).cdf).pvalue > 0.01


@pytest.mark.parametrize("df", [None, 1])
def test_samplers_equal_quadrature_on_two_correlated_columns(df):
    prior, log_density = law(df, 0.3)
    x, y = np.array([[1, 0.8], [0.8, 1], [1, 1]]), np.array([9.0, 8.0, 10.0])
    half = np.append(np.geomspace(1e-9, 0.5, 16), np.arange(1, 40))
    b, weights = gauss_rule(np.concatenate([-half[::-1], [0], half]))
    (j11, j12), (_, j22) = x.T @ x
    first, second = (
        np.log(weights) + log_density(b) + b * (h - d * b / 2) for h, d in zip(y @ x, (j11, j22), strict=True)
    )
    heights = first[:, None] + second - j12 * np.outer(b, b)
    problem = observed(x, y, prior)
    expected, mean = problem.scales.log_z(special.logsumexp(heights)), special.softmax(heights).sum(1) @ b
    for method in "ais", "sis":
        result = vireg.solve(problem, method, se=0.03, summary_se=0.05)
        assert result.status == "ok"
        assert abs(result.value - expected) < 4 * result.se
        assert abs(result.coefficients["mean"][0] - mean) < 4 * result.coefficients["mean_se"][0]


@pytest.mark.parametrize("prior", [f.horseshoe(0.1), f.student_t(1), f.spike_slab(0.1, f.student_t(5, 2))])
def test_the_largest_variance_bounds_a_fine_search(prior):
    d = np.array([1e-9, 0.3, 230.0])
    theta = np.linspace(0, 30, 10_001)[:, None] * (np.sqrt(d) + d)
    found, bound = prior.tilt(theta, d).variance.max(0), prior.largest_variance(d)
    assert (found <= bound).all() and (bound <= 1.06 * found).all()


@pytest.mark.parametrize("unit", [1e-30, 1e30])
def test_tilts_do_not_depend_on_units(unit):
    theta, d = np.array([0.0, 4.0, 60.0]), np.ones(3)
    plain, scaled = f.horseshoe().tilt(theta, d), f.horseshoe().scaled(unit).tilt(theta / unit, d / unit**2)
    assert scaled.c == pytest.approx(plain.c, abs=1e-8)
    assert scaled.variance / unit**2 == pytest.approx(plain.variance, rel=1e-6)


def test_statistics_of_ones_own():
    zeta = {"small": lambda b, b0, x: 1.0 * (abs(b) < 0.01)}
    b, chances, _ = posterior(law(None, 0.5)[1], 2.0, cut=0.01)
    under = f.horseshoe(0.5).below(*np.array([[2.0], [1.0], [-0.01]]))[0]
    statistics, _ = product_summary(f.horseshoe(0.5), np.array([2.0]), np.ones(1), None, np.ones(1), zeta)
    assert statistics["small"] == pytest.approx(chances @ (b < 0.01) - under[0], abs=1e-7)


@pytest.mark.parametrize(("keys", "key"), [({"df": 0.1}, "df"), ({}, "df"), ({"df": 3, "scale": 0}, "scale")])
def test_bad_parameters_are_named(keys, key):
    with pytest.raises(vireg.InputError) as raised:
        vireg.problem([[1.0]], [1.0], prior={"kind": "student_t"} | keys, sigma2=1)
    assert raised.value.key == f"prior.{key}"


@pytest.mark.parametrize(("df", "alpha"), [(3, 0.5), (None, 2)])
def test_the_replica_error_is_the_scalar_channels(df, alpha):
    prior = {"kind": "student_t", "df": df} if df else "horseshoe"
    config = {"design": "gaussian", "p": 100, "n": 100 * alpha, "prior": prior, "sigma2": 0.2, "methods": ["replica"]}
    row, rng, count = vireg.run(config).iloc[0], np.random.default_rng(0), 100_000
    tau, b = 0.2 + row.replica_mse / alpha, law(df, 1.0)[0].draw(rng, count)
    errors = (law(df, 1.0)[0].tilt((b + tau**0.5 * rng.standard_normal(count)) / tau, 1 / tau).mean - b) ** 2
    assert row.replica_status == "ok"
    assert abs(errors.mean() - row.replica_mse) < 4 * errors.std() / count**0.5


def test_the_limit_takes_a_heavy_prior_but_no_heavy_signal():
    config = {"design": "gaussian", "p": 10, "n": 1000, "prior": "horseshoe", "methods": ["limit"]}
    assert vireg.run(config).limit_status[0] == "skipped"
    z, weights = np.polynomial.hermite_e.hermegauss(24)
    c = np.array([posterior(law(None, 1.0)[1], abs(y))[2] for y in (0, *(0.5 + z))])
    assert vireg.run(config | {"signal": 0.5}).limit[0] == pytest.approx(
        np.average(c[1:], weights=weights) - c[0], abs=1e-6
    )


@pytest.mark.parametrize("method", ["nmf", "ep", "exact", "ais"])
@pytest.mark.parametrize(("df", "sd"), [(2.5, 2.5**0.5), (1, math.inf)])
def test_an_empty_column_keeps_the_whole_variance_of_its_prior(method, df, sd):
    prior = f.spike_slab(0.5, f.student_t(df))
    result = vireg.solve(observed([[1, 0], [2, 0]], [1, 3], prior), method)
    assert result.coefficients["sd"] == pytest.approx([prior.tilt(7, 5).variance ** 0.5, sd], rel=1e-6)


@pytest.mark.parametrize(
    ("prior", "correlation", "effect"),
    [(f.horseshoe(1e-4), 0.99, 4), (f.student_t(3, 0.003), 0.9999, 90)],
)
def test_a_hidden_pair_far_out_in_the_tail_is_counted(prior, correlation, effect, monkeypatch):
    """The other columns are orthogonal, and the pair's integral is a sum over its two variances."""
    monkeypatch.setattr(ais, "EXPLORATION", 1e4)  # so that schedules start as short as at a large p
    rng = np.random.default_rng(1)
    x = np.linalg.qr(rng.normal(size=(300, 3)))[0] * 300**0.5
    x[:, 1] = correlation * x[:, 0] + (1 - correlation**2) ** 0.5 * x[:, 1]
    problem = observed(x, effect * (x[:, 0] - x[:, 1]) + rng.normal(size=300), prior)
    (j11, j12), (_, j22), (h1, h2) = *problem.precision()[:2, :2], problem.h[:2]
    precisions, log_weights = prior.tails[0].resolved(300, 3e6).normals
    a, b = 1 / precisions[:, None], 1 / precisions
    determinant = (1 + a * j11) * (1 + b * j22) - a * b * j12**2
    fit = (a * (1 + b * j22) * h1**2 + b * (1 + a * j11) * h2**2 - 2 * a * b * j12 * h1 * h2) / determinant
    pair = special.logsumexp(log_weights[:, None] + log_weights + (fit - np.log(determinant)) / 2)
    expected = problem.scales.log_z(pair + prior.tilt(problem.h[2:], problem.d[2:]).c.sum())
    result = vireg.solve(problem, "ais", se=0.1, summary_se=0.1, budget=2_000_000)
    assert result.status == "ok"
    assert abs(result.value - expected) < 4 * result.se
