"""Apply a method by name: time it, skip it where it does not apply, and turn its faults into a status."""

import contextlib
import time
from collections.abc import Collection
from dataclasses import replace
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from vireg.compiled import cache_folder
from vireg.methods import METHODS
from vireg.methods.result import SOUND, Result
from vireg.model.couplings import LARGEST_DENSE
from vireg.model.priors import Sphere, Unresolved
from vireg.model.problem import Problem, Setting

ROUNDING = 0.005  # nats that a result may lose to it


def solve(
    name: str, subject: Problem | Setting, rng: np.random.Generator | None = None, threads: int = 1, **options: Any
) -> Result:
    method, spherical = METHODS[name], isinstance(subject.prior, Sphere)
    function = getattr(import_module(f"vireg.methods.{method.module}"), name)
    if not method.needs_data:
        subject = subject.setting if isinstance(subject, Problem) else subject
    elif spherical:
        function, options = import_module("vireg.methods.exact.sphere").SPHERE.get(name), {}
        if function is None:
            return Result("skipped", note="it needs a product prior; for the sphere, `exact` gives log Z")
    elif method.matrices and subject.p > LARGEST_DENSE:
        return Result("skipped", note=f"it needs a dense p × p factor, so p may be at most {LARGEST_DENSE}; use `ais`")
    elif method.random:
        options |= {"rng": rng or np.random.default_rng(0), "threads": threads}
    if not spherical:
        warm_up()
    known: dict[Any, float] = {}
    if isinstance(subject, Problem):
        known, subject.reused = dict(subject.seconds), set()
    start = time.perf_counter()
    try:
        result = function(subject, **options)
    except Unresolved as error:
        result = Result("skipped", note=str(error))
    except Exception as error:
        result = Result("failed", note=f"{type(error).__name__}: {error}")
    seconds = time.perf_counter() - start + sum(known.get(work, 0.0) for work in getattr(subject, "reused", ()))
    if result.status not in ("skipped", "failed") and not np.isfinite(result.value):
        result = Result("failed", note="the arithmetic overflowed; rescale the data or the prior")
    if isinstance(subject, Problem) and result.status in SOUND and (lost := _rounding(subject, result)) > ROUNDING:
        note = f"the signal so dwarfs the noise that rounding may cost {lost:.1g} nats; centre y, or use `covariates`"
        result = replace(result, status="unreliable", note=note)
    return replace(result, seconds=seconds)


def _rounding(problem: Problem, result: Result) -> float:
    """What double precision may lose in the terms of L, which cancel if the columns are collinear."""
    mean = result.coefficients.get("mean", 0.0)
    return 1e-15 * max(abs(result.value), abs(problem.scales.baseline), float(np.sum(problem.d * mean**2)))


def memory(names: Collection[str], p: int, spherical: bool = False) -> int:
    """Roughly the most bytes that these methods take, beyond the data."""
    matrices = max([5 * spherical, *(METHODS[name].matrices for name in names)]) if p <= LARGEST_DENSE else 0
    sampled = any(METHODS[name].random for name in names)
    return bool(names) * (8 * matrices * p**2 + 300 * p + sampled * min(300_000 * p, 300_000_000 + 1000 * p))


def is_compiled() -> bool:
    """Whether `warm_up` will be quick."""
    return warm_up.cache_info().currsize > 0 or (cache_folder() / "complete").exists()


@cache
def warm_up() -> None:
    """Compile or load every kernel, so that no method's time includes that."""
    from vireg.methods.approximate import nmf
    from vireg.methods.sampling import sampler
    from vireg.model.families import uniform
    from vireg.model.problem import Data

    problem = Problem(Setting(uniform(), 1.0, 2, 2), Data.from_arrays(np.eye(2) + 0.1, np.ones(2)))
    tilt = np.array([nmf.mean_field(problem).theta, problem.d])
    path = sampler.Path(problem.coupling, np.zeros(2), tilt, tilt, 0.0)
    for tolerance in 0.0, 1.0:
        sampler.Sampler(problem, path, np.random.default_rng(0), 1, 0).run(sampler.ONE_SWEEP, 1, tolerance=tolerance)
    sampler.draw_tilted(problem.prior, tilt, problem.d, np.random.default_rng(0))
    with contextlib.suppress(OSError):
        (cache_folder() / "complete").touch()
