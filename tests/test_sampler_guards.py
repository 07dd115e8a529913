"""For each guard of the samplers, a case that only it catches. Those against hidden modes are in test_search.py."""

import math

import calibrate
import cases
import hidden
import numpy as np
import problems
import pytest
from small import coupled

from vireg.inference.table import solve
from vireg.methods.sampling import ais, capped, estimation, paths, weights
from vireg.methods.sampling.job import Job
from vireg.methods.sampling.sampler import Sampler
from vireg.model import families as f

NORMAL = np.random.default_rng(0).standard_normal((64, 256))


@pytest.mark.parametrize(
    ("log_w", "code"),
    [(0.5 * NORMAL, None), (0.33 * NORMAL**2, "heavy_tail"), (3 * NORMAL[:, :1] + 0.1 * NORMAL, "few_chains")],
)
def test_weights_that_allow_no_standard_error(log_w, code):
    doubt = weights.estimate(log_w).doubt
    assert (doubt and doubt.code) == code


@pytest.mark.parametrize(
    ("value", "upper", "code"), [(0.2, 0.2, None), (-0.2, -0.2, "under_bound"), (0.2, 9, "reverse_run")]
)
def test_witnesses_from_outside_the_chains(value, upper, code):
    problem, _ = coupled("dense", 10, f.uniform(), 1.0)
    bound, sampler = (
        solve("nmf", problem).value,
        Sampler(Job(problem, np.random.default_rng(0)), paths.from_prior(problem)),
    )
    found = weights.Estimate(bound + value, 0.01, 0.1, 0.1)
    doubt = ais._doubt(sampler, estimation.Plan(np.array([0.0, 1.0]), NORMAL), found, bound + upper)
    assert (doubt and doubt.code) == code


def test_a_forced_start_that_collinear_chains_cannot_leave():
    result = solve("ais", problems.draw("collinear").problem(), start="nmf", budget=10_000)
    assert (result.status, result.codes) == ("unreliable", ["forced_start"])


def test_a_mode_that_turns_on_within_one_sweep_is_lost_without_a_trace(monkeypatch):
    known = cases.from_hidden(hidden.named("triple"))
    monkeypatch.setattr(ais, "STRIDE", 100.0)
    sampler, start, _ = ais._prepare(Job(known.problem, np.random.default_rng(0)), "auto")
    coarse = np.append(start.schedule.times[:150:10], 1.0)
    found = weights.estimate(sampler.run(coarse, 32).log_w)
    assert not found.doubt and found.value < known.log_z - 100 * found.se
    monkeypatch.undo()
    kept_fine = ais.Schedule(coarse, ais._finest_from_prior(known.problem)).stretched(len(coarse))
    found = weights.estimate(sampler.run(kept_fine, 32).log_w)
    assert abs(found.value - known.log_z) < 4 * found.se


def test_a_fit_that_covers_little_of_the_posterior_gives_way(monkeypatch):
    problem = problems.draw("twins").problem()  # four equal modes
    monkeypatch.setattr(capped.Proposal, "coverage", lambda self, states: 1.0 * (states[:, [0, 2]] != 0).all(1))
    monkeypatch.setattr(capped, "FIRST_ROUND", 256)  # so that every chain is seen to return
    monkeypatch.setattr(capped, "MOST_LOOKS", 64)
    monkeypatch.setattr(capped, "UPDATES", 0)
    assert capped.offer(Job(problem, np.random.default_rng(0), se=0.05)).run() is None
    monkeypatch.setattr(capped, "MOST_MISSED", 0.9)
    assert math.isfinite(capped.offer(Job(problem, np.random.default_rng(0), se=0.05)).run().value)


def test_a_very_rare_slab_does_not_strand_chains_on_a_ridge():
    known = cases.hostile(100136)  # three collinear columns, and no effect
    results = [solve("ais", known.problem, np.random.default_rng(seed)) for seed in range(10)]
    assert known.log_z == pytest.approx(0.046707, abs=1e-6)
    assert all(result.status == "ok" and abs(result.value - known.log_z) < 3.5 * result.se for result in results)


@pytest.mark.parametrize("index", [1042, 1088, 3636, 3749, 3788])
def test_modes_near_the_cap_and_chains_that_do_not_mix(index):
    known = cases.uncertified(index)
    results = [solve("auto", known.problem, np.random.default_rng([index, k]), route="capped") for k in range(2)]
    vouched = [result for result in results if result.codes != ["no_route"]]
    assert vouched and all(
        result.status == "ok" and abs(result.value - known.log_z) < 3 * result.se for result in vouched
    )


def test_a_budget_too_small_for_the_modes_is_admitted():
    result = solve("ais", hidden.named("triple").problem(), budget=2000)
    assert (
        result.status == "unreliable"
        and ais._choose_start(Job(hidden.named("triple").problem(), None, budget=2000), "auto").coarse
    )


def test_resampled_chains_are_not_believed_under_a_prior_with_a_rare_part():
    (trial,) = calibrate.attempt("groups", 300026, ["ais"])
    assert trial.error < -10 * trial.se and (trial.status, trial.codes) == ("unreliable", "coarse_schedule")
