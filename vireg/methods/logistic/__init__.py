"""Logistic regression, as a linear problem and one more weight.

    sites         a Gaussian site for each row turns the model into a linear one
    fits          sites that suit each of the posterior's modes
    reweighting   any estimate of the linear problem becomes one of the logistic problem
    parts         its weights, under one set of sites or a mixture
    planning      the checks that choose the sites and the tempering
    chains        Metropolis moves, which check those weights and temper them
    averages      the summaries of weighted `states`
    bound         mean field, with Jaakkola and Jordan's bound; `outside` has it for someone else's fit
    quadrature    the exact value for very few coefficients

Each is a variant of a method of the linear model.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from vireg.methods.method import Cost, Late, Method, is_binomial
from vireg.methods.result import Result
from vireg.model.outcomes import BINOMIAL
from vireg.model.problem import Problem, Setting

SLACK = "nmf_slack"  # the column of what the bound on the likelihood adds to the gap
COPIES = 6  # of X: those of the linear problems that are held at once


def _variant(run: Callable[..., Result], linear: Method) -> dict[str, Any]:
    def cost(setting: Setting) -> Cost:
        memory, products = linear.cost(setting)
        return Cost(memory + 8 * COPIES * setting.n * setting.p, 3 * products * max(setting.n / setting.p, 1))

    return {"family": BINOMIAL, "run": run, "cost": cost, "standard_units": False}


def with_binomial(method: Method, run: Callable[..., Result]) -> Method:
    """The method, with this code for a yes-or-no response."""
    return replace(method, variants={**method.variants, is_binomial: _variant(run, method)})


def reweighted(method: Method) -> Method:
    """An estimate that gives draws of the linear model, made to serve the logistic one too."""

    def run(problem: Problem, rng: np.random.Generator, threads: int, **options: Any) -> Result:
        return Late("vireg.methods.logistic.reweighting:reweighted")(method, problem, rng, threads, **options)

    return with_binomial(method, run)


BOUND = Late("vireg.methods.logistic.bound:nmf")
OUTSIDE_BOUND = Late("vireg.methods.logistic.outside:outside")
QUADRATURE = Late("vireg.methods.logistic.quadrature:exact")
