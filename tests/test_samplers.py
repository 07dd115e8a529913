import math
from dataclasses import replace

import numpy as np
import problems
import pytest
from scipy.special import ndtr
from small import KINDS, coupled, enumerated, gaussian, observed

import vireg
from vireg.inference.table import solve
from vireg.methods.sampling import paths, weights
from vireg.methods.sampling.job import Job
from vireg.methods.sampling.sampler import ONE_SWEEP, Sampler
from vireg.model import designs
from vireg.model import families as f
from vireg.model.problem import Problem, Setting

SKEWED = f.discrete([-0.7, 0, 1.3], [0.2, 0.7, 0.1])
RUNS = [("ais", {"start": "auto"}), ("ais", {"start": "prior"}), ("sis", {})]


def run(method, problem, seed=0, **options):
    return solve(method, problem, np.random.default_rng(seed), **options)


def assert_right(result, truth):
    assert result.status == "ok", result.note
    assert abs(result.value - truth) <= 4 * result.se + 1e-9 * (1 + abs(truth))


@pytest.mark.parametrize(("method", "options"), RUNS)
@pytest.mark.parametrize("kind", KINDS)
class TestEveryCoupling:
    @pytest.mark.parametrize("sigma2", [0.1, 2])
    def test_enumeration(self, kind, method, options, sigma2):
        problem, _ = coupled(kind, 10, SKEWED, sigma2)
        assert_right(run(method, problem, **options), enumerated(problem)[0])

    def test_the_normal_closed_form_across_blocks(self, kind, method, options):
        problem, precision = coupled(kind, 150, f.normal(), 2.0)
        assert_right(run(method, problem, se=0.03, **options), gaussian(precision, problem.h)[0])


@pytest.mark.parametrize("method", ["nmf", "ep", "ais", "sis"])
class TestExtremes:
    @pytest.mark.parametrize(("y", "c"), [(40, 35.14263478827), (-40, 35.14263478827), (1e4, 9989.596612442)])
    def test_one_coordinate_far_in_the_tail(self, method, y, c):
        result = run(method, observed([[1]], [y], f.uniform()))
        assert result.status == "ok" and abs(result.coefficients["mean"][0]) <= 1
        assert result.value == pytest.approx(c - math.log((ndtr(1) - 0.5) * math.sqrt(2 * math.pi)), abs=1e-8)

    def test_many_coordinates_do_not_underflow(self, method):
        one = run("nmf", observed([[1]], [5], f.uniform())).value
        assert run(method, observed(np.eye(2000), np.full(2000, 5), f.uniform())).value == pytest.approx(2000 * one)

    @pytest.mark.parametrize("prior", [f.uniform(0, 1), f.laplace(), f.beta(2, 3), SKEWED, f.discrete([2])])
    def test_empty_columns_keep_their_prior(self, method, prior):
        result = run(method, observed(np.zeros((3, 4)), [1, 2, 3], prior))
        assert result.status == "ok", result.note
        assert result.value == pytest.approx(0, abs=1e-8)
        assert result.coefficients["mean"] == pytest.approx(prior.mean, abs=1e-8)
        assert result.coefficients["sd"] == pytest.approx(prior.variance**0.5, abs=1e-7)


@pytest.mark.parametrize("method", ["ais", "sis"])
class TestHardProblems:
    def test_rare_ones_at_low_noise(self, method):
        problem, _ = coupled("dense", 10, f.discrete([0, 1], [0.95, 0.05]), 1e-3, seed=4)
        assert problem.truth.any()
        assert_right(run(method, problem), enumerated(problem)[0])

    @pytest.mark.parametrize("name", ["twins", "chain", "wide", "collinear"])
    def test_the_traps(self, method, name):
        problem = problems.draw(name).problem()
        result = run(method, problem)
        assert result.status == "ok"
        assert (
            abs(problem.scales.log_evidence(result.value) - problems.TRAPS[name].log_evidence) <= 4 * result.se + 1e-6
        )

    @pytest.mark.parametrize("name", ["twins", "chain", "wide"])
    @pytest.mark.parametrize("seed", [11, 12])
    def test_the_traps_with_other_seeds(self, method, name, seed):
        problem = problems.draw(name, seed).problem()
        assert_right(run(method, problem, se=0.03), solve("exact", problem).value)

    def test_a_hidden_signal_is_unreliable(self, method):
        result = run(method, problems.draw("hidden").problem(), budget=200_000)
        assert result.status == "unreliable" and result.codes[0] == "few_chains" and not result.coefficients

    def test_summaries_of_a_multimodal_posterior(self, method):
        case = problems.draw("chain")
        keep, zeta = [2, 3, 4, 5, 8, 9, 10], {"sign": lambda b, b0, x: 1.0 * (b * b0 <= 0)}
        problem = observed(case.arrays["x"][:, keep], case.arrays["y"], case.problem().prior, 0.1)
        problem = Problem(replace(problem.setting, statistics=zeta), problem.data, case.truth[keep])
        _, b, mass = enumerated(problem)
        result, mean = run(method, problem), mass @ b
        assert solve("nmf", problem).columns["nmf_optima"] > 1
        assert (np.abs(result.coefficients["mean"] - mean) <= 5 * result.coefficients["mean_se"] + 1e-4).all()
        assert result.coefficients["sd"] == pytest.approx((mass @ b**2 - mean**2) ** 0.5, abs=0.02)
        assert result.coefficients["inclusion"] == pytest.approx(mass @ (b != 0), abs=0.03)
        exact = {
            "distance": mass @ (b - problem.truth) ** 2,
            "mse": (mean - problem.truth) ** 2,
            "zeros": mass @ (b == 0),
        }
        for name, terms in (exact | {"sign": mass @ (b * problem.truth <= 0)}).items():
            assert abs(result.statistics[name] - terms.mean()) <= 4.5 * result.statistics[name + "_se"]

    def test_summaries_under_a_normal_prior(self, method):
        problem, precision = coupled("dense", 80, f.normal(), 0.3)
        _, mean, covariance = gaussian(precision, problem.h)
        result, sd = run(method, problem), covariance.diagonal() ** 0.5
        assert np.std((result.coefficients["mean"] - mean) / result.coefficients["mean_se"]) == pytest.approx(
            1, abs=0.4
        )
        assert result.coefficients["sd"] == pytest.approx(sd, rel=0.03)
        assert result.statistics["coverage"] == pytest.approx(np.mean(abs(mean - problem.truth) < 1.96 * sd), abs=0.03)
        # The conditional means are Gaussian, and M is quadratic, so the expected loss has a closed form.
        full = precision + np.eye(80)
        update = np.eye(80) - full / full.diagonal()[:, None]
        loss = np.trace(full @ update @ covariance @ update.T) / 2 / 80
        assert (
            abs(result.statistics["conditional_gap_per_p"] - loss) < 4.5 * result.statistics["conditional_gap_per_p_se"]
        )

    def test_threads_do_not_change_the_numbers(self, method):
        one, two = (run(method, coupled("dense", 100, SKEWED, 0.3)[0], threads=threads) for threads in (1, 2))
        assert (one.value, one.se, one.statistics) == (two.value, two.se, two.statistics)

    def test_a_small_budget_is_imprecise_and_says_what_is_needed(self, method):
        result = run(method, coupled("dense", 30, f.uniform(), 1.0)[0], se=1e-9, budget=5000)
        assert result.status == "imprecise" and result.codes == ["budget"]


RARE = {"kind": "spike_slab", "inclusion": 1e-4, "slab": {"kind": "normal", "sd": 10}}
TWO_SCALES = {
    "kind": "mixture",
    "weights": [0.99, 0.01],
    "components": [{"kind": "normal", "sd": s} for s in (0.01, 10)],
}
FAR_SLAB = {"kind": "spike_slab", "inclusion": 0.1, "slab": {"kind": "normal", "mean": 3, "sd": 0.1}}


@pytest.mark.parametrize("method", ["ais", "sis"])
@pytest.mark.parametrize(
    ("design", "prior", "signal", "p", "n", "sigma2", "seed", "truth"),
    [
        ({"kind": "gaussian", "correlation": 0.99}, RARE, "normal", 10, 50, 0.003, 66, 0.047148),
        ({"kind": "gaussian", "correlation": -0.9}, TWO_SCALES, "3*x", 10, 10, 0.3, 47, 1.096147),
        ({"kind": "spiked", "spike": 10}, FAR_SLAB, "normal", 3, 15, 0.003, 6, 25508.562874),
        ("gaussian", RARE, 1, 6, 4, 0.003, 47, 860.182773),
    ],
)
def test_modes_behind_rare_parts_of_the_prior_are_found_or_admitted(
    method, design, prior, signal, p, n, sigma2, seed, truth
):
    config = {"design": design, "prior": prior, "signal": signal, "p": p, "n": n, "sigma2": sigma2, "seed": seed}
    problem = vireg.problem_from_config(config)
    assert solve("exact", problem).value == pytest.approx(truth, abs=1e-6)
    result = run(method, problem, budget=10**7)
    assert result.status == "unreliable" or abs(result.value - truth) <= 4 * result.se


def test_the_reverse_run_allows_for_boosted_parts():
    setting = Setting(f.spike_slab(0.05, f.normal()), 0.5, 6, 30, designs.Gaussian())
    problem = setting.draw(np.random.SeedSequence(0))
    assert run("ais", problem, start="prior").columns["ais_upper"] == pytest.approx(
        solve("exact", problem).value, abs=0.2
    )


def test_kept_states_follow_the_weights_across_chunks():
    rng, log_w = np.random.default_rng(0), np.log([[1.0, 3.0], [4.0, 12.0]])
    kept = weights.Reservoir(1, 20_000, 1, float)
    for chunk in 1, 0:
        kept.offer(0, log_w[chunk, None], 2 * chunk + np.array([[0.0, 1.0]]), rng)
    assert np.bincount(kept.states.ravel().astype(int)) / 20_000 == pytest.approx([0.05, 0.15, 0.2, 0.6], abs=0.012)


def test_a_forced_start_from_an_uncertified_optimum_is_unreliable():
    result = run("ais", problems.draw("twins").problem(), start="nmf")
    assert result.status == "unreliable" and result.codes == ["forced_start"]


def test_a_forced_start_on_collinear_columns_is_right_if_the_budget_allows():
    problem = problems.draw("collinear").problem()
    assert_right(run("ais", problem, start="nmf"), gaussian(problem.precision(), problem.h)[0])


@pytest.mark.parametrize("seed", range(3))
def test_the_forward_and_reverse_runs_bracket_a_hidden_signal(seed):
    problem = Setting(f.rademacher(), 0.01, 200, 80, designs.Gaussian()).draw(np.random.SeedSequence(seed))
    b = problem.truth  # which holds nearly all the mass
    truth = problem.scales.log_z(b @ problem.h - b @ problem.precision() @ b / 2 - 200 * math.log(2))
    result = run("ais", problem, budget=200_000)
    assert result.status == "unreliable" and result.value < truth < result.columns["ais_upper"]
    assert run("sis", problem, budget=200_000).status == "unreliable"
    assert run("ep", problem).codes in (["several_optima"], ["not_converged"], ["under_bound"])


def test_the_reverse_run_is_an_upper_bound_on_average_and_only_where_it_holds():
    setting = Setting(f.uniform(), 0.1, 20, 40, designs.Gaussian())
    drawn = [setting.draw(np.random.SeedSequence(seed)) for seed in range(60)]
    excess = np.array([run("ais", problem).columns["ais_upper"] - run("sis", problem).value for problem in drawn])
    ratio = np.exp(-excess)  # has mean 1
    assert abs(ratio.mean() - 1) < 4 * ratio.std() / 60**0.5
    for change in {"true_sigma2": 0.2}, {"signal": f.normal()}:
        assert "ais_upper" not in run("ais", replace(setting, **change).draw(np.random.SeedSequence(0))).columns


@pytest.mark.parametrize("prior", [f.uniform(), f.laplace(), SKEWED, f.spike_slab(0.3, f.normal()), f.beta(2, 3)])
@pytest.mark.parametrize("sigma2", [0.02, 50])
def test_the_kernel_weighs_as_the_priors_do_and_rounds_within_its_bound(prior, sigma2):
    """With a diagonal XᵀX every weight is Σ c, which the priors compute by another route."""
    rng = np.random.default_rng(0)
    problem = observed(np.diag(rng.uniform(0.5, 2, 70)), rng.normal(0, 2, 70), prior, sigma2)
    sampler = Sampler(Job(problem, rng), paths.from_mean_field(problem))
    expected = problem.scales.log_z(sampler.prior.tilt(problem.h, problem.d).c.sum())
    for tolerance in 0.0, 1.0:
        error = np.abs(sampler.run(ONE_SWEEP, 1, tolerance=tolerance).log_w - expected).max()
        assert error <= sampler.precision(tolerance, 1)[2]


@pytest.mark.parametrize("annealed", [True, False])
def test_resampling_leaves_the_estimate_unbiased(annealed):
    problem, precision = coupled("dense", 100, f.normal(), 1.0)
    path, times, every = paths.from_prior(problem), np.linspace(0, 1, 13), 100
    if not annealed:  # sites that are too wide, or it would be exact
        path, times, every = paths.from_sites(problem, np.outer([0, 0.3], np.ones(100)), np.arange(100.0)), ONE_SWEEP, 2
    sampler = Sampler(Job(problem, np.random.default_rng(0)), path)
    log_w = sampler.run(times, 400, 64, caps=np.where(np.arange(1, 101) % every, np.nan, np.inf)).log_w
    found = weights.estimate(log_w, resampled=True)
    assert weights.spread(log_w) < weights.spread(sampler.run(times, 400, 64).log_w)
    assert abs(found.value - gaussian(precision, problem.h)[0]) < 4 * found.se < 0.15


def test_a_rare_slab_is_not_drawn_deep_in_its_tail_in_single_precision():
    problem = observed(np.eye(64), np.zeros(64), f.spike_slab(1e-5, f.normal()))
    sampler = Sampler(Job(problem, np.random.default_rng(0)), paths.from_mean_field(problem))
    assert sampler.precision(1.0, 1)[1]
    deepest = max(np.abs(sampler.run(ONE_SWEEP, 4096, 32, 1.0, keep=32).states).max() for _ in range(10))
    assert 1 < deepest / 0.5**0.5 < 4.5
