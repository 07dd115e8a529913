"""Compiling the kernels ahead of the methods that call them."""

import contextlib
from functools import cache

import numpy as np

from vireg.compiled import cache_folder
from vireg.model.problem import Data, Problem, Setting


def is_compiled() -> bool:
    """Whether `warm_up` will be quick."""
    return warm_up.cache_info().currsize > 0 or (cache_folder() / "complete").exists()


@cache
def warm_up() -> None:
    """Compile or load every kernel, so that no method's time includes that."""
    from vireg.methods.approximate import nmf
    from vireg.methods.sampling import sampler
    from vireg.model.families import uniform

    problem = Problem(Setting(uniform(), 1.0, 2, 2), Data.from_arrays(np.eye(2) + 0.1, np.ones(2)))
    tilt = np.array([nmf.mean_field(problem).theta, problem.d])
    path = sampler.Path(problem.coupling, np.zeros(2), tilt, tilt, 0.0)
    for tolerance in 0.0, 1.0:
        sampler.Sampler(problem, path, np.random.default_rng(0), 1, 0).run(sampler.ONE_SWEEP, 1, tolerance=tolerance)
    sampler.draw_tilted(problem.prior, tilt, problem.d, np.random.default_rng(0))
    with contextlib.suppress(OSError):
        (cache_folder() / "complete").touch()
