"""The keys of records.

A run's key is a hash of everything that defines its problem, with files taken by their contents. A task's key is a
hash of everything that defines a method's answer to it. So a record that is found under both is never stale.
"""

import hashlib
import json
from typing import Any

from vireg.inference.table import METHODS, revisions
from vireg.inference.unknowns import REVISION as UNKNOWNS_REVISION
from vireg.model.outcomes import BINOMIAL
from vireg.model.outside import OutsideFit
from vireg.model.problem import Setting
from vireg.study.config.fits import contents
from vireg.study.config.priors import uses_noise
from vireg.study.config.schema import Config
from vireg.study.records import Task


def options_of(config: Config, method: str) -> dict[str, Any]:
    return getattr(config, method).model_dump(exclude_defaults=True) if METHODS[method].options else {}


def make_task(config: Config, method: str, setting: Setting, fits: dict[str, OutsideFit]) -> Task:
    options = options_of(config, method)
    statistics = {name: formula.text for name, formula in config.statistics.items()}
    revision = [revisions(method), UNKNOWNS_REVISION, revisions("nmf")] if setting.unknowns else revisions(method)
    key = digest(method, revision, options, statistics, *contents(fits))
    return Task(key, method, options, METHODS[method].role, fits)


def digest(*parts: Any) -> str:
    """128 bits, as text, that are the same on every machine."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def shape(full: dict[str, Any]) -> list[Any]:
    """What fixes a setting's random numbers: neither the prior, the signal nor σ², and no file's name or contents."""
    design = {key: value for key, value in full.get("design", {}).items() if key not in ("path", "covariance")}
    return [full["seed"], design, full["p"], full["n"]]


def response_of(full: dict[str, Any], config: Config) -> list[Any]:
    """What fixes y, with the replicate."""
    signal = full.get("signal")
    if signal == "prior":
        signal = [full["prior"], full["sigma2"]] if uses_noise(config.prior) else full["prior"]
    noise = [BINOMIAL, full.get("true_intercept")] if config.family == BINOMIAL else full.get("true_sigma2")
    return [shape(full), full.get("digest"), signal, noise]
