"""Several methods on one problem, judged as a report judges them."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from vireg.inference.answers import Answers
from vireg.inference.checks import cross_check
from vireg.inference.table import METHODS
from vireg.methods.apply import apply
from vireg.methods.approximate import NMF
from vireg.methods.method import on_sphere
from vireg.methods.result import SOUND, Result
from vireg.model.problem import Problem, Setting


def judged(problem: Problem, results: Mapping[str, Result]) -> dict[str, Result]:
    """The results, with those that another refutes made `unreliable`. Mean field's bounds check every estimate."""
    witnesses = dict(results)
    if not any(METHODS[name].role in ("exact", "estimate") and np.isfinite(results[name].value) for name in results):
        return witnesses
    if "nmf" not in results and any(_is_sampled(name, result) for name, result in results.items()):
        witnesses["nmf"] = apply(_BOUNDS, problem)
    answers = {name: Answers.of(METHODS[name].role, result) for name, result in witnesses.items()}
    checked = cross_check(answers, problem.scales, np.array([not on_sphere(problem.setting)]))
    return {
        name: replace(result, status=checked[name].status[0], notes=checked[name].notes[0])
        for name, result in results.items()
    }


def _is_sampled(name: str, result: Result) -> bool:
    return METHODS[name].role == "estimate" and result.status in SOUND and result.se > 0


def _bounds(problem: Problem) -> Result:
    """Mean field without its diagnostics and summaries. The samplers have already found its optimum."""
    from vireg.methods.approximate.diagnostics import gap_bound
    from vireg.methods.approximate.nmf import mean_field

    best = mean_field(problem)
    return Result("ok", best.value, columns={"gap_bound": gap_bound(problem, best.variance)} if best.converged else {})


def _is_plain(setting: Setting) -> bool:
    return NMF.variant(setting) is NMF and not setting.unknowns


_BOUNDS = replace(NMF, run=_bounds, applies=_is_plain, variants={})
