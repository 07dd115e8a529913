"""Every method, by name. Whatever depends on the table reads it when used, so that a method can be added later."""

from dataclasses import replace
from typing import Any

import numpy as np

from vireg.inference import unknowns
from vireg.inference.misfit import with_misfit
from vireg.methods.apply import apply
from vireg.methods.approximate import EP, NMF, OUTSIDE, TAP
from vireg.methods.asymptotic import LIMIT, REPLICA
from vireg.methods.exact import EXACT, SPHERE
from vireg.methods.logistic import BOUND, OUTSIDE_BOUND, QUADRATURE, reweighted, with_binomial
from vireg.methods.method import Late, Method, Option, on_sphere
from vireg.methods.result import Result
from vireg.methods.sampling import AIS, OPTIONS, SIS, sampling_cost
from vireg.methods.summaries import CDF
from vireg.model.problem import Problem, Setting

ROUTES = ("exact", "sis", "beam", "capped", "ais")
AUTO = Method(
    "auto",
    Late("vireg.inference.auto:auto"),
    role="estimate",
    standard_units=True,
    uses=("nmf", "ep", "exact", "ais", "sis"),
    options=OPTIONS | {"route": Option(("any", "sampled", *ROUTES), "any")},
    routes=ROUTES,
    weighted=True,
    cost=sampling_cost,
    suits="chooses among all the routes",
    variants={on_sphere: SPHERE | {"run": Late("vireg.inference.auto:on_the_sphere")}},
)
METHODS: dict[str, Method] = {
    method.name: method
    for method in (
        with_binomial(NMF, BOUND),
        TAP,
        EP,
        with_binomial(OUTSIDE, OUTSIDE_BOUND),
        reweighted(AUTO),
        with_binomial(EXACT, QUADRATURE),
        reweighted(AIS),
        reweighted(SIS),
        LIMIT,
        REPLICA,
    )
}


def solve(
    name: str, subject: Problem | Setting, rng: np.random.Generator | None = None, threads: int = 1, **options: Any
) -> Result:
    setting = subject.setting if isinstance(subject, Problem) else subject
    method = unknowns.lifted(METHODS[name], setting) if setting.unknowns else METHODS[name]
    result = apply(method, subject, rng, threads, **options)
    result = replace(result, coefficients={key: part for key, part in result.coefficients.items() if key not in CDF})
    if isinstance(subject, Problem) and METHODS[name].role in ("exact", "estimate"):
        return with_misfit(subject, result)
    return result


def revisions(name: str) -> Any:
    """All that says which code gave a method's numbers: its revision, and those of the methods that it uses."""
    method = METHODS[name]
    return [method.revision, *map(revisions, method.uses)] if method.uses else method.revision
