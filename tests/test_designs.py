"""Each design's statistics have the law that an explicit X gives them."""

import tracemalloc

import numpy as np
import pytest
from scipy import stats

from vireg.errors import InputError
from vireg.model import couplings
from vireg.model.designs import Anova, Bernoulli, Fixed, Gaussian, Spiked, thinning

COVARIANCE = np.array([[2.0, 1, 0, -0.5], [1, 1, 0.2, 0], [0, 0.2, 1, 0.3], [-0.5, 0, 0.3, 0.7]])
GRID = np.arange(1, 5) / 4
SPIKES = np.array([1 + GRID, 2 - 4 * GRID]) / 2
TABLE = np.hstack([np.repeat(np.eye(3), 3, axis=0), np.tile(np.eye(3), (3, 1))]) / np.sqrt(6)
FIXED = np.arange(12.0).reshape(4, 3) % 5 - 1


def slope(t, x):
    return 0.3 + 3 * t * x**2


def gaussian_rows(covariance):
    root = np.linalg.cholesky(covariance + 1e-12 * np.eye(4))
    return lambda n, rng: rng.standard_normal((n, 4)) @ root.T / np.sqrt(n)


def bernoulli_rows(n, rng):
    return np.sqrt(4 / n) * (rng.random((n, 4)) < slope(np.arange(1, n + 1)[:, None] / n, GRID) / 4)


def whole_gram(data):
    return data.gram.dense() + np.diag(data.diagonal)


def features(xtx, xty, yty):
    """The statistics, and combinations that depend on how they are tied together."""
    residual = yty - xty @ np.linalg.solve(xtx + 0.01 * np.eye(len(xty)), xty)
    return np.r_[xtx[0], xtx[-1], xty, xty[0] * xty[-1], xty[0] * xtx[0, 1], xty.sum(), yty, residual].round(9)


def assert_same_law(draw, explicit, p, n, draws=1500):
    rng, truth = np.random.default_rng(1), np.linspace(-0.5, 1, p)
    ours, theirs = [], []
    for _ in range(draws):
        data, x = draw(truth, n, 0.7, rng), explicit(n, rng)
        y = x @ truth + 0.7 * rng.standard_normal(n)
        ours.append(features(whole_gram(data), data.xty, data.yty))
        theirs.append(features(x.T @ x, x.T @ y, y @ y))
    assert data.n == n
    assert stats.ks_2samp(ours, theirs, method="asymp").pvalue.min() > 1e-4


@pytest.mark.parametrize(
    ("design", "explicit", "p", "n"),
    [
        *[(Gaussian(), gaussian_rows(np.eye(4)), 4, n) for n in (1, 3, 4, 9)],
        (Gaussian(-0.8), gaussian_rows((-0.8) ** np.abs(np.subtract.outer(range(4), range(4)))), 4, 6),
        (Gaussian(covariance=COVARIANCE), gaussian_rows(COVARIANCE), 4, 6),
        (Gaussian(covariance=np.ones((4, 4))), gaussian_rows(np.ones((4, 4))), 4, 3),
        (Spiked([lambda x: 1 + x, lambda x: 2 - 4 * x]), gaussian_rows(np.eye(4) + SPIKES.T @ SPIKES), 4, 7),
        (Bernoulli(slope), bernoulli_rows, 4, 7),
        (Anova(), lambda n, rng: TABLE, 6, 9),
        (Anova(), lambda n, rng: np.full((1, 2), np.sqrt(0.5)), 2, 1),
        (Fixed(FIXED), lambda n, rng: FIXED, 3, 4),
    ],
)
def test_law_equals_that_of_an_explicit_design(design, explicit, p, n):
    assert design.shape(p, n) == (p, n)
    assert_same_law(design.draw, explicit, p, n)


def test_law_of_the_thinned_draw_in_several_chunks(monkeypatch):
    monkeypatch.setattr(thinning, "BATCH", 9)
    design = Bernoulli(slope)
    assert_same_law(lambda truth, n, sd, rng: design._draw_sparse(truth, n, sd, 1.0, rng), bernoulli_rows, 4, 7, 700)


def test_the_comparison_of_laws_notices_a_wrong_n():
    with pytest.raises(AssertionError):
        assert_same_law(Gaussian().draw, lambda n, rng: rng.standard_normal((n, 4)) / np.sqrt(n + 1), 4, 5)


@pytest.mark.parametrize(
    "intensity",
    [
        slope,
        lambda t, x: 0.5 / np.sqrt(x) + 0 * t,
        lambda t, x: 0.5 / np.sqrt(t) + 0 * x,
        lambda t, x: 90.0 * (np.abs(t - x) < 0.004),
        lambda t, x: 300.0 * (x == 0.5) + 0 * t,
        lambda t, x: 1 + 200.0 * (np.abs(t - 0.3035) < 0.001) * (np.abs(x - 0.4) < 0.09),  # the survey misses this
    ],
)
def test_bernoulli_counts_match_their_expectations(intensity):
    p, n = 300, 20_000
    chances = intensity(np.arange(1, n + 1)[:, None] / n, np.arange(1, p + 1) / p) / p
    data = Bernoulli(intensity).draw(np.ones(p), n, 1.0, np.random.default_rng(2))
    counts = whole_gram(data) * n / p
    for part in np.split(np.arange(p), 10):
        block = chances[:, part]
        assert abs(np.diag(counts)[part].sum() - block.sum()) <= 4 * np.sqrt(np.sum(block * (1 - block))) + 1e-6
    mean = chances.sum(axis=1)
    pairs = np.sum(mean**2) - np.sum(chances**2)
    assert abs(counts.sum() - np.trace(counts) - pairs) <= 4 * np.sqrt(np.sum(4 * mean**3 + 2 * mean**2))


def test_a_probability_above_one_that_the_survey_misses_is_refused_by_the_draw():
    design = Bernoulli(lambda t, x: 1 + 400.0 * (np.abs(t - 0.3035) < 0.001) * (np.abs(x - 0.4) < 0.09))
    assert design.shape(300, 20_000) == (300, 20_000)
    with pytest.raises(InputError, match="intensity is 401"):
        design.draw(np.ones(300), 20_000, 1.0, np.random.default_rng(0))


def test_a_tall_peak_in_few_rows_costs_few_evaluations():
    cells = []

    def intensity(t, x):
        cells.append(np.broadcast(t, x).size)
        return 1 + 999.0 * (t <= 1e-5) + 0 * x

    data = Bernoulli(intensity).draw(np.ones(1000), 300_000, 1.0, np.random.default_rng(0))
    assert whole_gram(data).min() * 300 == pytest.approx(3)  # the first three rows are full
    assert sum(cells) < 0.02 * 1000 * 300_000


def test_a_peak_that_only_a_visit_to_every_cell_would_trace_is_refused():
    design = Bernoulli(lambda t, x: 1 + 5e4 * (np.abs(t - x) < 2e-5))
    with pytest.raises(InputError, match="narrow peak"):
        design.draw(np.ones(10**5), 10**7, 1.0, np.random.default_rng(0))


@pytest.mark.parametrize(
    ("design", "p", "n"),
    [
        (Gaussian(0.5), 6, 20),
        (Gaussian(), 9, 3),
        (Anova(), 8, 16),
        (Bernoulli(slope), 8, 30),
        (Bernoulli(slope), 900, 4000),
    ],
)
def test_one_seed_gives_one_design_and_one_standardised_noise(design, p, n):
    truth = np.linspace(-1, 2, p)
    noise, both = (design.draw(b, n, sd, np.random.default_rng(3)) for b, sd in ((0 * truth, 1.0), (truth, 3.0)))
    signal = whole_gram(noise) @ truth
    assert np.array_equal(whole_gram(both), whole_gram(noise))
    assert both.xty == pytest.approx(signal + 3 * noise.xty)
    assert both.yty == pytest.approx(truth @ signal + 6 * truth @ noise.xty + 9 * noise.yty)


def test_an_intensity_of_zero_gives_empty_columns():
    data = Bernoulli(lambda t, x: 1.0 * (x > 0.5) + 0 * t).draw(np.ones(1000), 9000, 1.0, np.random.default_rng(0))
    assert isinstance(data.gram, couplings.Sparse)
    assert not data.diagonal[:500].any() and not data.xty[:500].any() and not whole_gram(data)[:500].any()


@pytest.mark.parametrize(
    ("design", "p", "n"),
    [
        (Anova(), 10**5, None),
        (Spiked([np.sqrt]), 400, 10**12),
        (Gaussian(), 2000, 50),
        (Bernoulli(slope), 20_000, 10**6),
    ],
)
def test_memory_is_as_stated(design, p, n):
    p, n = design.shape(p, n)
    truth = np.ones(p)
    tracemalloc.start()
    design.draw(truth, n, 1.0, np.random.default_rng(0))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert design.memory(p, n) / 4 < peak < 1.1 * design.memory(p, n)


def test_sizes_that_a_design_implies():
    assert Anova().shape(10, None) == (10, 25)
    assert Fixed(FIXED).shape(None, None) == (3, 4)
    assert Gaussian(covariance=COVARIANCE).shape(None, 9) == (4, 9)


def test_a_singular_covariance_saved_with_six_decimals_is_accepted():
    rows = np.random.default_rng(0).standard_normal((10, 200))
    assert Gaussian(covariance=np.corrcoef(rows.T).round(6)).shape(None, 5) == (200, 5)


@pytest.mark.parametrize(
    ("design", "p", "n", "key", "words"),
    [
        (Anova(), 9, None, "p", "even"),
        (Anova(), 8, 17, "n", "16"),
        (Anova(), None, None, "p", "needs `p`"),
        (Gaussian(), 5, None, "n", "needs `n`"),
        (Gaussian(), 5, 10**30, "n", "between 1 and"),
        (Bernoulli(slope), 3, 10, "intensity", "raise p"),
        (Bernoulli(slope), 30, 10**12, "n", "between 1 and"),
        (Bernoulli(lambda t, x: t - x), 10**5, 10**7, "intensity", "not negative"),
        (Bernoulli(lambda t, x: np.where(t > x, np.nan, 1)), 10, 10, "intensity", "nan"),
        (Gaussian(covariance=COVARIANCE), 5, 9, "p", "4 × 4"),
        (Gaussian(covariance=FIXED), None, 9, "covariance", "square"),
        (Gaussian(covariance=np.triu(COVARIANCE)), 4, 9, "covariance", "row 1, column 2"),
        (Gaussian(covariance=np.array([[1, 1.2], [1.2, 1]])), 2, 9, "covariance", "eigenvalue -0.2"),
        (Gaussian(covariance=np.array([[1e12, 0], [0, -1]])), 2, 9, "covariance", "semidefinite"),
        (Fixed(FIXED), 4, None, "p", "4 rows and 3 columns"),
        (Fixed(np.ones(3)), None, None, "path", "rows and columns"),
        (Fixed(np.array([[1, np.inf]])), None, None, "path", "row 1, column 2"),
    ],
)
def test_bad_input_is_refused_by_name(design, p, n, key, words):
    with pytest.raises(InputError, match=words) as error:
        design.shape(p, n)
    assert error.value.key == key


@pytest.mark.parametrize("arguments", [(1.5, None), (np.nan, None), (0.5, COVARIANCE)])
def test_a_bad_correlation_is_refused(arguments):
    with pytest.raises(InputError, match="correlation"):
        Gaussian(*arguments)
