"""One run: draw or take its data, and apply each method.

Every random stream is named by a hash of the seed, the replicate, the design, p, n and its purpose. So nothing depends
on a run's place in the grid, on the worker, or on the other methods; and runs that differ only in the prior, the
signal or σ² share X and the standardised noise.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from vireg import progress
from vireg.inference.joint import with_answers
from vireg.inference.table import METHODS, solve
from vireg.methods.apply import crashed
from vireg.methods.result import Result
from vireg.model.problem import Problem, Setting
from vireg.study.config import plugins
from vireg.study.config.building import build_setting
from vireg.study.config.keys import digest, shape
from vireg.study.records import Outcome, Run


def compute(run: Run, threads: int = 1) -> Outcome:
    """The results of all the run's tasks."""
    each = list(outcomes(run, threads))
    return replace(each[-1], results={key: result for outcome in each for key, result in outcome.results.items()})


def outcomes(run: Run, threads: int = 1) -> Iterator[Outcome]:
    """Each task's result, as soon as it is done. A fault becomes the status `failed` of the tasks that it touches."""
    try:
        plugins.unpack(run.plugins)
    except Exception as error:
        yield Outcome({task.key: crashed(error, "a plug-in did not load on the worker: ") for task in run.tasks})
        return
    setting = build_setting(run.config, run.inputs)
    for task in run.tasks:
        if not METHODS[task.method].needs_data:
            with progress.doing(task.method):
                result = solve(task.method, setting)
            yield Outcome({task.key: result})
    if not (on_data := [task for task in run.tasks if METHODS[task.method].needs_data]):
        return
    try:
        progress.report("preparing the data")
        problem = draw(setting, run, run.replicate)
        scales = problem.scales
    except Exception as error:
        failure = crashed(error, "The data could not be drawn: ")
        yield Outcome({task.key: failure for task in on_data})
        return
    training = run.inputs["data"].training if setting.design is None else None
    for task in on_data:
        rng = np.random.default_rng(stream(run.config, run.replicate, task.method))
        with progress.doing(task.method):
            result = solve(task.method, problem, rng, threads, **task.options | task.files)
            result = _answered(task.method, problem, result, rng) if training else replace(result, draws=None)
        yield Outcome({task.key: result}, scales, problem.truth, problem.data.names, training)


def _answered(method: str, problem: Problem, result: Result, rng: np.random.Generator) -> Result:
    """A fault here must not cost the result itself."""
    try:
        return with_answers(METHODS[method], problem, result, rng)
    except Exception as error:
        fault = crashed(error, "it has no intervals, sets or draws: ")
        notes = [*result.notes, *(note._replace(severity="warning") for note in fault.notes)]
        return replace(result, notes=notes, draws=None, traceback=fault.traceback)


def draw(setting: Setting, run: Run, replicate: int) -> Problem:
    if setting.design is None:
        return Problem(setting, run.inputs["data"].data)
    return setting.draw(stream(run.config, replicate, "data"))


def stream(config: dict[str, Any], replicate: int, purpose: str) -> np.random.SeedSequence:
    return np.random.SeedSequence(
        np.frombuffer(bytes.fromhex(digest(shape(config), replicate, purpose)), "<u4").tolist()
    )
