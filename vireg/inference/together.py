"""Several methods on one problem, judged as a report judges them."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from vireg.inference.answers import Answers
from vireg.inference.checks import cross_check
from vireg.inference.table import METHODS, solve
from vireg.methods.method import on_sphere
from vireg.methods.result import Result
from vireg.model.problem import Problem


def judged(problem: Problem, results: Mapping[str, Result]) -> dict[str, Result]:
    """The results, with those that another refutes made `unreliable`. Mean field's bounds check every estimate."""
    witnesses = dict(results)
    if not any(METHODS[name].role in ("exact", "estimate") and np.isfinite(results[name].value) for name in results):
        return witnesses
    if "nmf" not in results and any(METHODS[name].role == "estimate" for name in results):
        witnesses["nmf"] = solve("nmf", problem)
    answers = {name: Answers.of(METHODS[name].role, result) for name, result in witnesses.items()}
    checked = cross_check(answers, problem.scales, np.array([not on_sphere(problem.setting)]))
    return {
        name: replace(result, status=checked[name].status[0], notes=checked[name].notes[0])
        for name, result in results.items()
    }
