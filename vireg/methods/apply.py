"""Apply a method: skip it where it does not apply, time it, and turn its faults into a status."""

import inspect
import traceback
from dataclasses import replace
from typing import Any

import numpy as np

from vireg.errors import lacks_memory
from vireg.methods.method import Late, Method
from vireg.methods.result import NO_VALUE, SOUND, Note, Result, failed, skipped
from vireg.methods.shared import timed
from vireg.methods.tails import with_whole_tails
from vireg.methods.units import in_given_units, in_standard_units
from vireg.model.priors import Unresolved
from vireg.model.problem import Problem, Setting

ROUNDING = 0.005  # nats that a result may lose to it


def apply(
    method: Method, subject: Problem | Setting, rng: np.random.Generator | None = None, threads: int = 1, **options: Any
) -> Result:
    """A method that needs no data takes a Setting too."""
    setting = subject.setting if isinstance(subject, Problem) else subject
    method = method.variant(setting)
    if (reason := method.applies(setting)) is not True:
        return skipped("does_not_apply", reason or "it does not apply to this model")
    if setting.shifts is not None and not method.weighted:
        return skipped("does_not_apply", "it takes one prior for all coefficients, and no `inclusion_weights`")
    run = method.run.load() if isinstance(method.run, Late) else method.run
    offered = {"rng": rng or np.random.default_rng(0), "threads": threads}
    options |= {name: value for name, value in offered.items() if name in inspect.signature(run).parameters}
    with timed() as work:
        try:
            given = subject if method.needs_data else setting
            standard, unit = in_standard_units(given) if method.standard_units else (given, 1.0)
            result = in_given_units(run(standard, **options), unit)
        except Unresolved as error:
            result = skipped("unresolved", str(error))
        except Exception as error:
            result = crashed(error)
    if result.status not in ("skipped", "failed") and not np.isfinite(result.value) and NO_VALUE not in result.codes:
        result = failed("overflow", "the arithmetic overflowed; rescale the data or the prior")
    if method.needs_data and isinstance(subject, Problem) and not setting.unknowns:  # each member was checked
        result = _checked_for_rounding(subject, with_whole_tails(subject, result))
    return replace(result, seconds=work.seconds)


def crashed(error: Exception, context: str = "") -> Result:
    code, text = "exception", f"{type(error).__name__}: {error}"
    if lacks_memory(error):
        code, text = "memory", "out of memory"
    return failed(code, context + text, "".join(traceback.format_exception(error)))


def _checked_for_rounding(problem: Problem, result: Result) -> Result:
    """Double precision may lose much in the terms of L, which cancel if the columns are collinear."""
    if result.status not in SOUND or NO_VALUE in result.codes:
        return result
    mean = result.coefficients.get("mean", 0.0)
    lost = 1e-15 * max(abs(result.value), abs(problem.scales.baseline), float(np.nansum(problem.d * mean**2)))
    if lost <= ROUNDING:
        return result
    text = f"the signal so dwarfs the noise that rounding may cost {lost:.1g} nats; centre y, or use `covariates`"
    return replace(result, status="unreliable", notes=[Note("rounding", text, "error")])
