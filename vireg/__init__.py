"""How wrong is variational Bayes on this linear regression?

The names below are the Python API. They are imported when first used, so that `import vireg` costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from vireg.errors import InputError

if TYPE_CHECKING:
    from vireg.api import Problem, Result, load, problem, problem_from_config, run, solve, sweep
    from vireg.fitting import Fit, fit
    from vireg.laws import covariance, draws
    from vireg.methods.method import Method, Option
    from vireg.methods.result import Draws, Note
    from vireg.methods.summaries import normal_marginals
    from vireg.model.designs import Design
    from vireg.study.config.plugins import register

_MODULES = {
    "api": ["Problem", "Result", "load", "problem", "problem_from_config", "run", "solve", "sweep"],
    "fitting": ["Fit", "fit"],
    "laws": ["covariance", "draws"],
    "methods.method": ["Method", "Option"],
    "methods.result": ["Draws", "Note"],
    "methods.summaries": ["normal_marginals"],
    "model.designs": ["Design"],
    "study.config.plugins": ["register"],
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}
__all__ = ["InputError", *_HOMES]


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"vireg.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'vireg' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
