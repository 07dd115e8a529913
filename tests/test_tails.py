"""Student's t and the horseshoe, against quadrature of their densities, which shares nothing with the mixtures."""

import math

import numpy as np
import pytest
from scipy import special, stats

import vireg
from vireg.methods.sampling.sampler import draw_tilted
from vireg.model import families as f


def horseshoe_density(b, scale):
    x = (b / scale) ** 2 / 2
    far = np.maximum(x, 500)
    scaled = np.where(x < 500, np.exp(np.minimum(x, 500)) * special.exp1(x), (1 - (1 - (2 - 6 / far) / far) / far) / far)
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
