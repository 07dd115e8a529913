"""How wrong is variational Bayes on this linear regression?

The names below are the Python API. They are imported when first used, so that `import vireg` costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from vireg.errors import InputError

if TYPE_CHECKING:
    from vireg.api import Problem, Result, load, problem, problem_from_config, run, solve, sweep
    from vireg.fitting import Fit, fit

__all__ = [
    "Fit",
    "InputError",
    "Problem",
    "Result",
    "fit",
    "load",
    "problem",
    "problem_from_config",
    "run",
    "solve",
    "sweep",
]


def __getattr__(name: str) -> Any:
    if name in __all__:
        return getattr(import_module("vireg.fitting" if name in ("Fit", "fit") else "vireg.api"), name)
    raise AttributeError(f"module 'vireg' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
