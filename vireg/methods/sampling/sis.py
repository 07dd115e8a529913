"""Sequential importance sampling from expectation propagation's Gaussian approximation.

With sites (g, λ), factor P = J + diag(λ) as RᵀR, R lower triangular, and let m = P⁻¹(h + g). Each coordinate in turn
is drawn from the true prior, tilted by the Gaussian's law for it given those before:

    q = R_ii²     μ = m_i − Σ_{j<i} R_ij (β_j − m_j)/R_ii
    log w += c(qμ − g_i, q − λ_i) − qμ²/2          β_i ~ π tilted by (qμ − g_i, q − λ_i)

Starting log w at (h + g)ᵀm/2, mean(w) is unbiased for e^L whatever the sites. But a fit can settle on one mode, with no
sign of the others in its weights. So without the certificate the weights are `capped`, and Markov chains measure what
they miss. Where those chains do not mix, annealing takes over.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from vireg.methods.approximate.diagnostics import certified
from vireg.methods.approximate.ep import propagate
from vireg.methods.result import Note, Result
from vireg.methods.sampling import capped, paths
from vireg.methods.sampling.ais import anneal
from vireg.methods.sampling.estimation import Plan, sample, to_result, under_bound
from vireg.methods.sampling.job import Job, Offer, factor_time
from vireg.methods.sampling.sampler import ONE_SWEEP, Sampler
from vireg.methods.sampling.weights import spread
from vireg.model.problem import Problem

FIT_UPDATES = 8  # about so many under the certificate, with the sampler's own factor
RESAMPLE_ABOVE = 2.0  # the weights' spread
FEWEST_RESAMPLED = 8192  # chains, so that each group has enough to choose from
ANNEALED = Note("annealed", "one Gaussian fit does not cover this posterior, so it was annealed from the prior", "info")


def sis(problem: Problem, rng: np.random.Generator, threads: int = 1, **goal: Any) -> Result:
    job = Job(problem, rng, threads, **goal)
    if certified(problem):
        return _measure(*_pilot(job))
    if result := capped.offer(job).run():
        return result
    result = anneal(job)
    return replace(result, notes=[*result.notes, ANNEALED], columns={})


def least_time(job: Job) -> float:
    return FIT_UPDATES * factor_time(job.problem.p)


def offer(job: Job) -> Offer:
    """Sound only under the certificate, where nothing beats it once the fit is paid for."""
    return Offer(0.0, partial(_measure, *_pilot(job)))


def _pilot(job: Job) -> tuple[Sampler, Plan]:
    problem = job.problem
    sampler = Sampler(job, paths.from_fit(problem, propagate(problem)))
    plan = Plan(ONE_SWEEP, sampler.run(ONE_SWEEP, int(np.clip(4000 / problem.p, 4, 32))).log_w)
    if spread(plan.pilot) > RESAMPLE_ABOVE:
        plan = replace(plan, caps=np.where(np.arange(problem.p) % 2, np.inf, np.nan), fewest=FEWEST_RESAMPLED)
    return sampler, plan


def _measure(sampler: Sampler, plan: Plan) -> Result:
    outcome = sample(sampler, plan)
    return to_result(sampler, outcome, outcome.estimate.doubt or under_bound(sampler.problem, outcome.estimate))
