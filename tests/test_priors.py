import math

import mpmath
import numpy as np
import pytest
from scipy import special, stats

from vireg.errors import InputError
from vireg.methods.sampling.tilted import draw_tilted
from vireg.methods.summaries import product_summary
from vireg.model import families as f
from vireg.model.densities import Density
from vireg.model.priors import Unresolved

INF = math.inf
# Each prior, its density up to a constant, and the points between which that is smooth.
CONTINUOUS = {
    "uniform": (f.uniform(-0.5, 2), lambda b: 1, [-0.5, 2]),
    "normal": (f.normal(0.3, 0.7), lambda b: mpmath.npdf(b, 0.3, 0.7), [-INF, INF]),
    "half normal": (f.normal(-1, 2, low=0), lambda b: mpmath.npdf(b, -1, 2), [0, INF]),
    "far normal": (f.normal(0, 1, 9, 10), lambda b: mpmath.exp(40 - b * b / 2), [9, 10]),
    "laplace": (f.laplace(0.5), lambda b: mpmath.exp(-2 * abs(b)), [-INF, 0, INF]),
    "cut laplace": (f.laplace(1, -1, 3), lambda b: mpmath.exp(-abs(b)), [-1, 0, 3]),
    "beta": (f.beta(2, 5), lambda b: (1 + b) * (1 - b) ** 4, [-1, 1]),
    "arcsine": (f.beta(0.5, 0.5, 0, 1), lambda b: 1 / mpmath.sqrt(b * (1 - b)), [0, 1]),
    "kinked": (f.potential(lambda b: 3 * abs(b - 0.3)), lambda b: mpmath.exp(-3 * abs(b - 0.3)), [-1, 0.3, 1]),
    "steep": (f.potential(lambda b: 60 * b**4), lambda b: mpmath.exp(-60 * b**4), [-1, 1]),
}
MIXED = {
    "atoms": f.discrete([-0.7, 0, 1.3], [0.2, 0.7, 0.1]),
    "spike, normal": f.spike_slab(0.2, f.normal(0, 2)),
    "spike, laplace": f.spike_slab(0.5, f.laplace(0.5)),
    "mixture": f.mixture([0.5, 0.3, 0.2], [f.normal(0, 0.2), f.uniform(0.5, 1.5), f.beta(2, 2)]),
}
EVERY = {name: entry[0] for name, entry in CONTINUOUS.items()} | MIXED
# Statistics, and their means under a normal law.
ROUGH = {
    "band": (lambda b, b0, x: 1.0 * (abs(b - 0.3) < 0.01), lambda law, b0: law.cdf(0.31) - law.cdf(0.29)),
    "near": (lambda b, b0, x: 1.0 * (abs(b - b0) < 1e-5), lambda law, b0: law.cdf(b0 + 1e-5) - law.cdf(b0 - 1e-5)),
    "stairs": (
        lambda b, b0, x: np.floor(2 * b) + b,
        lambda law, b0: sum(law.sf(k / 2) for k in range(-19, 20)) - 20 + law.mean(),
    ),
    "kink": (
        lambda b, b0, x: np.maximum(b - 0.3, 0),
        lambda law, b0: law.var() * law.pdf(0.3) + (law.mean() - 0.3) * law.sf(0.3),
    ),
}
TILTS = [(0, 0), (1.5, 0), (0.7, 1e-9), (-3, 2), (40, 1), (-40, 1), (300, 1000)]


@pytest.mark.parametrize(
    ("theta", "d", "c", "mean", "variance"),
    [  # from 60-digit arithmetic
        (0, 0, 0, 0, 1 / 3),
        (1, 0, 0.161439361571, 0.3130352854993, 0.275938339),
        (1, 1e-12, 0.161439361571, 0.3130352854993, 0.275938339),
        (40, 1, 35.14263478827, 0.9743925800699, 6.548827703e-4),
        (-40, 1, 35.14263478827, -0.9743925800699, 6.548827703e-4),
        (1e4, 1, 9989.596612442, 0.999899990001, 1.00019997e-8),
        (5e5, 1e6, 124993.3180361, 0.5, 1e-6),
    ],
)
@pytest.mark.parametrize("prior", [f.uniform(), f.beta(1, 1), f.potential(np.zeros_like)])
def test_the_tilted_uniform_prior(prior, theta, d, c, mean, variance):
    tilt = prior.tilt(theta, d)
    assert tilt.c == pytest.approx(c, rel=1e-12, abs=1e-9 if prior.curves else 1e-12)
    assert tilt.mean == pytest.approx(mean, abs=1e-9 if prior.curves else 1e-12)
    assert tilt.variance == pytest.approx(variance, rel=1e-6 if prior.curves else 1e-8)


@pytest.mark.parametrize("name", CONTINUOUS)
def test_tilts_equal_quadrature(name):
    prior, density, edges = CONTINUOUS[name]
    with mpmath.workdps(20):
        mass = mpmath.quad(density, edges)
        for theta, d in TILTS:
            c, mean, variance, _ = map(float, prior.tilt(theta, d))
            near = [mean + k * variance**0.5 for k in (-8, -2, 0, 2, 8)]
            cuts = sorted(edges + [b for b in near if edges[0] < b < edges[-1]])

            def moment(power, theta=theta, d=d, c=c, mean=mean, cuts=cuts):
                tilted = mpmath.quad(
                    lambda x: (x - mean) ** power * density(x) * mpmath.exp(x * (theta - d * x / 2) - c), cuts
                )
                return float(tilted / mass)

            assert moment(0) == pytest.approx(1, abs=1e-8)
            assert moment(1) == pytest.approx(0, abs=1e-7 * variance**0.5)
            assert moment(2) == pytest.approx(variance, rel=1e-6)


@pytest.mark.parametrize("name", EVERY)
def test_the_mean_and_variance_are_derivatives_of_c(name):
    rng = np.random.default_rng(0)
    theta, d = rng.normal(0, 5, 50), rng.uniform(0.5, 20, 50)
    below, at, above = (EVERY[name].tilt(theta + step, d) for step in (-1e-4, 0, 1e-4))
    assert (above.c - below.c) / 2e-4 == pytest.approx(at.mean, abs=1e-6)
    assert (above.mean - below.mean) / 2e-4 == pytest.approx(at.variance, abs=1e-6)


@pytest.mark.parametrize("name", EVERY)
def test_draws_have_the_tilted_moments(name):
    prior, rng, count = EVERY[name], np.random.default_rng(1), 40_000
    theta, d = np.array([*TILTS, (1e4, 1)], float).T
    draws = draw_tilted(prior.resolved(d, theta), np.tile(theta, (count, 1)), d, rng)
    draws, (theta, d) = np.column_stack([draws, prior.draw(rng, count)]), np.append([theta, d], [[0], [0]], axis=1)
    _, mean, variance, _ = prior.tilt(theta, d)
    assert prior.low <= draws.min() and draws.max() <= prior.high
    for values, expected in (draws, mean), ((draws - mean) ** 2, variance):
        assert (np.abs(values.mean(0) - expected) <= 4.5 * values.std(0) / count**0.5 + 1e-9).all()


@pytest.mark.parametrize("name", EVERY)
def test_the_largest_variance_bounds_a_fine_search(name):
    prior, d = EVERY[name], np.array([0.3, 5.0, 230.0])
    theta = np.linspace(-1, 1, 100_001)[:, None] * (200 + 12 * d)
    found, bound = prior.tilt(theta, d).variance.max(0), prior.largest_variance(d)
    assert (found <= bound).all() and (bound <= 1.06 * found).all()


@pytest.mark.parametrize("factor", [2.0**-100, 3.0, 2.0**100])
@pytest.mark.parametrize("prior", EVERY.values())
def test_a_scaled_prior_has_scaled_tilts(prior, factor):
    theta, d = np.array(TILTS, float).T
    plain, scaled = prior.tilt(theta, d), prior.scaled(factor).tilt(theta / factor, d / factor**2)
    assert scaled.c == pytest.approx(plain.c, rel=1e-10, abs=1e-8)
    assert scaled.variance / factor**2 == pytest.approx(plain.variance, rel=1e-6)
    if prior.curvature is not None:
        assert prior.scaled(factor).curvature * factor**2 == pytest.approx(prior.curvature)


def test_a_narrow_peak_of_the_variance_is_found():
    assert f.discrete([0, 1], [0.95, 0.05]).largest_variance(np.array([1e6])) == pytest.approx(0.25, rel=0.011)


def test_curvature_is_claimed_only_for_log_concave_priors():
    assert f.normal(1, 0.5).curvature == 4
    assert f.beta(2, 2).curvature == pytest.approx(2)  # of −log(1 − b²) at 0
    assert 0.98 * 6 <= f.potential(lambda b: 3 * b**2).curvature <= 6
    assert [p.curvature for p in (f.beta(0.5, 2), f.potential(lambda b: -(b**2)), *MIXED.values())] == [None] * 6


def test_a_curve_refuses_a_tilt_that_it_cannot_resolve():
    with pytest.raises(Unresolved, match="too precise"):
        f.beta(2, 2).resolved(1e8)


@pytest.mark.parametrize("prior", [f.uniform(), f.beta(1, 1)])
def test_statistics_are_integrated_across_their_jumps(prior):
    zeta = {"high": lambda b, b0, x: 1.0 * (b > 0.5), "far": lambda b, b0, x: (abs(b) > 0.8) + b * b}
    statistics, _ = product_summary(prior, np.zeros(2), np.zeros(2), np.array([0.94, 0.96]), np.ones(2), zeta)
    assert [statistics[name] for name in ("high", "far", "coverage")] == pytest.approx([0.25, 0.2 + 1 / 3, 0.5])


def test_without_a_truth_only_statistics_that_ignore_it_are_given():
    zeta = {"square": lambda b, b0, x: b * b, "sign": lambda b, b0, x: 1.0 * (b * b0 < 0)}
    statistics, _ = product_summary(f.uniform(), np.zeros(1), np.zeros(1), None, np.ones(1), zeta)
    assert statistics == pytest.approx({"zeros": 0, "square": 1 / 3})


@pytest.mark.parametrize(
    ("make", "key"),
    [
        (lambda: f.uniform(1, 1), "low"),
        (lambda: f.uniform(0, INF), "low"),
        (lambda: f.normal(sd=0), "sd"),
        (lambda: f.discrete([0, 1], [0.5, 0.6]), "weights"),
        (lambda: f.discrete([0, 1], [1.5, -0.5]), "weights"),
        (lambda: f.discrete([0, 1], [1]), "weights"),
        (lambda: f.spike_slab(1.2, f.normal()), "inclusion"),
        (lambda: f.potential(lambda b: 5000 * b**2), "v"),
    ],
)
def test_bad_parameters_are_named(make, key):
    with pytest.raises(InputError) as raised:
        make()
    assert raised.value.key == key


@pytest.mark.parametrize("p", [5, 3000])
@pytest.mark.parametrize("name", ROUGH)
def test_rough_statistics_equal_their_closed_forms(name, p):
    zeta, expected = ROUGH[name]
    theta, truth = np.linspace(-2, 3, p), np.linspace(-1, 1, p)
    statistics, _ = product_summary(f.normal(), theta, np.ones(p), truth, np.ones(p), {name: zeta})
    law = stats.norm(theta / 2, 0.5**0.5)
    assert statistics[name] == pytest.approx(expected(law, truth).mean(), abs=1e-9 if name != "kink" else 1e-5)


def test_a_fixed_band_is_found_however_many_the_coordinates():
    p, zeta = 20_000, {"band": lambda b, b0, x: 1.0 * (abs(b - 0.3) < 0.001)}
    statistics, _ = product_summary(f.normal(), np.zeros(p), np.zeros(p), None, np.ones(p), zeta)
    assert statistics["band"] == pytest.approx(stats.norm.cdf(0.301) - stats.norm.cdf(0.299), abs=1e-9)


def test_bands_narrower_than_the_search_average_out():
    p, zeta = 20_000, {"band": lambda b, b0, x: 1.0 * (abs(b - x) < 0.005)}
    x = np.linspace(0, 1, p)
    statistics, _ = product_summary(f.normal(), np.zeros(p), np.zeros(p), None, x, zeta)
    expected = np.mean(stats.norm.cdf(x + 0.005) - stats.norm.cdf(x - 0.005))
    assert statistics["band"] == pytest.approx(expected, abs=4 * 0.03 / p**0.5)


@pytest.mark.parametrize("prior", [f.uniform(0, 1), f.beta(1, 1, 0, 1)])
def test_statistics_at_the_ends_of_the_support(prior):
    zeta = {"end": lambda b, b0, x: 1.0 * (b > 0.99999), "near": lambda b, b0, x: 1.0 * (abs(b - b0) < 1e-7)}
    statistics, _ = product_summary(prior, np.zeros(1), np.zeros(1), None, np.ones(1), zeta)
    assert statistics == pytest.approx({"zeros": 0, "end": 1e-5}, abs=1e-12)  # `near` needs the truth


def test_refusals_build_few_long_rules(monkeypatch):
    counts, build = [], Density.gauss_rule
    monkeypatch.setattr(Density, "gauss_rule", lambda curve, count: counts.append(count) or build(curve, count))
    prior = f.beta(200, 2)
    for _ in range(3):
        with pytest.raises(Unresolved):
            prior.resolved(50_000)
    assert len(counts) <= 4
    b = np.linspace(-1, 1, 200_001)[1:-1]
    heights = stats.beta.logpdf(b, 200, 2, -1, 2) - 60_000 * b - 25_000 * b**2
    assert prior.tilt(-60_000, 50_000).c == pytest.approx(special.logsumexp(heights) + math.log(1e-5), abs=1e-7)
