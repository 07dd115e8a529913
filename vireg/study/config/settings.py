"""From one setting's keys to its runs: the checks that join sections, the defaults, the files, and the keys of records.

A run's key is a hash of everything that defines its problem, with files taken by their contents. A task's key is a
hash of everything that defines a method's answer to it. So a record that is found under both is never stale.
"""

import hashlib
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from vireg.errors import InputError
from vireg.inference.table import METHODS, revisions
from vireg.model.arrays import Array
from vireg.model.priors import Prior
from vireg.model.problem import Setting
from vireg.study.config import plugins
from vireg.study.config.designs import LINE, DesignSection, Size
from vireg.study.config.schema import Config, PriorSection, build_prior, dump
from vireg.study.data import DataSource, Observed, check_summary, read_matrix, residual_variance
from vireg.study.memory import footprint, require_memory
from vireg.study.records import Run, Task
from vireg.study.syntax.document import Key
from vireg.study.syntax.fields import MAX_COUNT, Refusal, path_of
from vireg.study.syntax.formulas import Expression

DEFAULT_METHODS, SPHERE_METHODS = ("nmf", "auto"), ("nmf", "tap", "auto")
Reader = Callable[[DataSource, Path], Observed]


class Planner:
    """Turns settings into runs. It reads each file, and checks each shape of a design, only once."""

    def __init__(self, folder: Path, here: bool, read: Reader) -> None:
        self.folder, self.here, self.read = folder, here, read
        self.inputs: dict[Any, dict[str, Any]] = {}
        self._plugins = cache(plugins.packed)
        self.residuals: dict[str, float] = {}
        self.sizes: dict[Any, tuple[int, int, int, int]] = {}

    def runs(self, config: Config, swept: dict[str, Any], max_replicates: int) -> Iterator[Run]:
        if config.replicates > max_replicates:
            raise Refusal(
                f"can be at most {max_replicates:,} on a grid of this size. Split the study.", ("replicates",)
            )
        methods = config.methods or default_methods(config)
        fill = self._observed if config.data else self._simulated
        filled, inputs, data_bytes, entries = fill(config)
        parts = self._plugins(methods, config.design.kind if config.design else "")
        if own := [part.fingerprint for part in parts if part.kind == "design"]:  # its code counts as a file's contents
            filled |= {"digest": digest(own, dump(config)["design"])[:16]}
        full = dump(config) | filled | {"methods": list(methods)}
        memory, work = self._cost(config, methods, filled, data_bytes, entries)
        check_statistics(config)
        tasks = tuple(make_task(config, method) for method in methods)
        # `residual` stands for itself, since its last digits may differ between machines.
        problem = digest(shape(full), full["prior"], config.sigma2 if config.data else full["sigma2"], _response(full))
        for replicate in range(config.replicates):
            response = inputs["data"].response_digest if config.data else digest(*_response(full), replicate)
            yield Run(digest(problem, replicate), full, replicate, tasks, swept, inputs, response, memory, work, parts)

    def _observed(self, config: Config) -> tuple[dict[str, Any], dict[str, Any], int, int]:
        for key in ("design", "signal", "p", "n", "true_sigma2"):
            if getattr(config, key) is not None:
                raise Refusal("is for simulated data, and `data` takes its place. Remove one of the two.", (key,))
        if config.sigma2 is None:
            raise Refusal(
                "is missing. Give the noise variance, or `residual` for its least-squares value.", ("sigma2",)
            )
        assert config.data
        source, fitted = config.data.model_dump_json(), config.sigma2 == "residual"
        if source not in (self.residuals if fitted else self.inputs):
            with blame("data"):
                observed = self.read(config.data, self.folder)
            self.inputs.setdefault(source, {"data": observed._replace(arrays=None)})  # X does not travel to workers
            if fitted:
                with blame("sigma2"):
                    self.residuals[source] = residual_variance(observed)
        inputs = self.inputs[source]
        data, sigma2 = inputs["data"].data, self.residuals[source] if fitted else float(config.sigma2)
        if inputs["data"].rounding:
            variance = 1.0 if config.prior.kind == "sphere" else build_prior(config.prior).variance
            with blame("data"):
                inputs = {"data": check_summary(inputs["data"], sigma2, variance)}
        p = len(data.xty)
        filled = {"p": p, "n": int(data.n), "sigma2": sigma2, "digest": inputs["data"].digest[:16]}
        return filled, inputs, *footprint(data)

    def _simulated(self, config: Config) -> tuple[dict[str, Any], dict[str, Any], int, int]:
        if config.design is None:
            raise Refusal("is missing. Give `design` to simulate data, or `data` to read your own.", ("design",))
        if config.sigma2 == "residual":
            raise Refusal("`residual` is for observed data. Give a number.", ("sigma2",))
        rows = config.n if config.design.depends_on_n else None
        if (config.design, rows) not in self.inputs:
            self.inputs[config.design, rows] = self._read_design(config.design, rows)
        inputs = self.inputs[config.design, rows]
        if (asked := (config.design, config.p, config.n)) not in self.sizes:
            with blame("design"):
                size = Size(config.p, _rows(config.n, config.p or inputs.get("columns")))
                design = build_design(config.design, inputs, size)
                p, n = design.shape(*size)
                self.sizes[asked] = p, n, design.memory(p, n), design.entries(p, n)
        p, n, data_bytes, entries = self.sizes[asked]
        sigma2 = config.sigma2 or 1.0
        filled = {"p": p, "n": n, "sigma2": sigma2, "true_sigma2": config.true_sigma2 or sigma2}
        filled |= {"signal": "prior"} if config.signal is None else {}
        filled |= {"digest": inputs["digest"]} if inputs else {}
        return filled, inputs, data_bytes, entries

    def _read_design(self, section: DesignSection, n: Expression | None) -> dict[str, Any]:
        if section.file_key is None:
            return {}
        with blame("design", section.file_key):
            matrix, names = read_matrix(self.folder / getattr(section, section.file_key))
        with blame("design"):
            design = section.build(Size(matrix.shape[-1], _rows(n, matrix.shape[-1])), matrix, names)
        contents = hashlib.sha256(np.ascontiguousarray(matrix, dtype=float).data).hexdigest()
        return {"design": design, "columns": matrix.shape[-1], "digest": digest(contents, matrix.shape, names)[:16]}

    def _cost(
        self, config: Config, methods: tuple[str, ...], filled: dict[str, Any], held: int, entries: int
    ) -> tuple[int, float]:
        """Peak bytes, and multiply-adds to within a factor of ten or so."""
        work = 1e7 * len(methods)
        if not (on_data := [method for method in methods if METHODS[method].needs_data]):
            return 0, work
        p = filled["p"]
        setting = Setting(build_prior(config.prior), filled["sigma2"], p, filled["n"])
        variants = (METHODS[method].variant(setting) for method in on_data)
        costs = [method.cost(setting) for method in variants if method.applies(setting) is True]
        memory = int(held + max((cost.memory for cost in costs), default=0))
        if self.here:
            with blame("data" if config.data else "p"):
                require_memory(memory, f"p = {p:,}", remedy="Lower p, or sweep on a cluster with --scheduler.")
            if isinstance(config.signal, Expression):
                _check_signal(config.signal, p)
        products = sum(cost.products for cost in costs)
        return memory, work + products * (entries + 100.0 * p) + entries**1.5


def default_methods(config: Config) -> tuple[str, ...]:
    """A method whose options are given is meant to run."""
    usual = SPHERE_METHODS if config.prior.kind == "sphere" else DEFAULT_METHODS
    return tuple(dict.fromkeys([*usual, *(name for name in METHODS if name in config.model_fields_set)]))


def make_task(config: Config, method: str) -> Task:
    options = getattr(config, method).model_dump(exclude_defaults=True) if METHODS[method].options else {}
    statistics = {name: formula.text for name, formula in config.statistics.items()}
    return Task(digest(method, revisions(method), options, statistics), method, options, METHODS[method].role)


def digest(*parts: Any) -> str:
    """128 bits, as text, that are the same on every machine."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def shape(full: dict[str, Any]) -> list[Any]:
    """What fixes a setting's random numbers: neither the prior, the signal nor σ², and no file's name or contents."""
    design = {key: value for key, value in full.get("design", {}).items() if key not in ("path", "covariance")}
    return [full["seed"], design, full["p"], full["n"]]


def _response(full: dict[str, Any]) -> list[Any]:
    """What fixes y, with the replicate."""
    signal = full["prior"] if full.get("signal") == "prior" else full.get("signal")
    return [shape(full), full.get("digest"), signal, full.get("true_sigma2")]


def build_design(section: DesignSection, inputs: dict[str, Any], size: Size) -> Any:
    """A design from a file travels with its runs, so that its matrix is checked and factored once."""
    return inputs["design"] if inputs else section.build(size)


def build_setting(full: dict[str, Any], inputs: dict[str, Any]) -> Setting:
    """The model that a run's `config` and `inputs` describe."""
    config = Config.model_validate(
        {key: value for key, value in full.items() if key in Config.model_fields and key != "data"}
    )
    design = build_design(config.design, inputs, Size(full["p"], full["n"])) if config.design else None
    prior, p, n = build_prior(config.prior), full["p"], full["n"]
    return Setting(prior, config.sigma2, p, n, design, _signal(config), config.true_sigma2, dict(config.statistics))


def _signal(config: Config) -> Any:
    if isinstance(config.signal, PriorSection):
        return build_prior(config.signal)
    return config.signal if isinstance(config.signal, Expression) else None


@contextmanager
def blame(*section: str) -> Iterator[None]:
    """Give a lower layer's InputError its place in the config."""
    try:
        yield
    except Refusal:
        raise
    except InputError as error:
        key: Key = path_of(error)
        outside = key[:1] in (("p",), ("n",), ("sigma2",), section[:1])
        raise Refusal(str(error), key if outside else (*section, *key)[:2]) from None


def _rows(n: Expression | None, p: int | None) -> int | None:
    """n, rounded up, unless it is a whole number but for rounding: 16^1.5 is 64."""
    if n is None:
        return None
    value = Size(p).number(n)
    if not 0 < value <= MAX_COUNT:
        raise Refusal(f"must be from 1 to 1e15, but comes to {value:g}.", ("n",))
    return round(value) if abs(value - round(value)) <= 1e-14 * value else int(np.ceil(value))


@lru_cache(maxsize=1024)
def _check_signal(signal: Expression, p: int) -> None:
    with blame("signal"):
        signal.check_finite(np.arange(1, p + 1) / p)


def check_statistics(config: Config) -> None:
    for name, statistic in config.statistics.items():
        if config.design is None and "b0" in statistic.used:
            raise Refusal("uses b0, the true coefficient, which observed data do not have.", ("statistics", name))
        _check_statistic(name, statistic, config.prior, config.signal)


@lru_cache(maxsize=1024)
def _check_statistic(name: str, statistic: Expression, prior: PriorSection, signal: Any) -> None:
    x = LINE[::1050]
    b = _support(prior)
    b0 = signal(x) if isinstance(signal, Expression) else _support(signal) if isinstance(signal, PriorSection) else b
    with blame("statistics", name):
        statistic.check_finite(b, b0, x)


def _support(section: PriorSection) -> Array:
    """Some values that a prior can take: its atoms, and draws, ends and 0 of the rest."""
    prior = build_prior(section)
    points = list(prior.draw(np.random.default_rng(0), 40))
    if isinstance(prior, Prior):
        points += prior.values[:40]
        for part in prior.pieces + prior.curves:
            points += [b for b in (part.low, 0.0, part.high) if np.isfinite(b) and part.low <= b <= part.high]
    return np.unique(points)
