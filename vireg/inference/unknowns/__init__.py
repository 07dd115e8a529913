"""Unknown hyperparameters: any method for a fixed prior and σ² becomes one for a family of them.

The evidence is integrated over the hyperpriors, and maximised over what is fitted. Mean field's side is the same with
the ELBO in place of the log evidence, so it is still a lower bound.

    surface, gaussian, sampled    the evidence as a function of the hyperparameters, by one method
    reweighting                   a sampler's draws, carried to the hyperparameters nearby
    starts, climb, lattice        where it peaks, and its integral
    average, findings             the posterior over all of it, and what a user should know
    stages, routes                those in order, and as each kind of method takes them
    sparse                        exact values for `prior: sparse`
    logistic, at_once             what a yes-or-no response needs, and its quick route under `prior: sparse`
    choice                        the verdict on mean field's choice
"""

from dataclasses import replace
from typing import Any

import numpy as np

from vireg.methods.method import Late, Method
from vireg.methods.result import Result
from vireg.model.problem import Problem, Setting

REVISION = 1  # of this package's numbers, in every method's records
OVER_UNKNOWNS = Late("vireg.inference.unknowns.routes:over_unknowns")


def lifted(method: Method, setting: Setting) -> Method:
    """The method as it is for a setting with unknowns."""
    own = method.variant(setting)
    if not own.needs_data:
        return replace(own, applies=lambda _: "a limit is for known hyperparameters", variants={})

    def run(problem: Problem, rng: np.random.Generator, threads: int, **options: Any) -> Result:
        return over_unknowns(method, problem, rng, threads, options)

    over_unknowns = OVER_UNKNOWNS.load()
    return replace(own, run=run, variants={})
