"""From one setting's keys to its runs: the checks that join sections, the defaults and the files."""

import hashlib
from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from vireg.inference.table import METHODS
from vireg.model.outcomes import BINOMIAL
from vireg.model.outside import OutsideFit
from vireg.model.priors import Prior
from vireg.model.problem import Setting
from vireg.model.unknowns import Units
from vireg.study.config import binomial, plugins
from vireg.study.config.building import build_design, noise, setting_of, weighted
from vireg.study.config.degenerate import check_noise
from vireg.study.config.designs import DesignSection, Size
from vireg.study.config.fits import fit_paths, read_fit
from vireg.study.config.keys import digest, make_task, options_of, response_of, shape
from vireg.study.config.models import Model, build_model
from vireg.study.config.priors import spell, uses_noise
from vireg.study.config.schema import BY_RESPONSE, Config
from vireg.study.config.statistics import check_statistics
from vireg.study.data import DataSource, Observed, check_summary, read_matrix, residual_variance
from vireg.study.memory import footprint, require_memory
from vireg.study.records import Run
from vireg.study.syntax.fields import MAX_COUNT, Refusal, blame, dump
from vireg.study.syntax.formulas import Expression

DEFAULT_METHODS, SPHERE_METHODS = ("nmf", "auto"), ("nmf", "tap", "auto")
Reader = Callable[[DataSource, Path], Observed]


class Planner:
    """Turns settings into runs. It reads each file, and checks each shape of a design, only once."""

    def __init__(self, folder: Path, here: bool, read: Reader) -> None:
        self.folder, self.here, self.read = folder, here, read
        self.inputs: dict[Any, dict[str, Any]] = {}
        self._plugins = cache(plugins.packed)
        self.fits: dict[tuple[str, str], OutsideFit] = {}
        self.last: dict[str, Observed] = {}
        self.two_values: dict[str, bool] = {}
        self.residuals: dict[str, float] = {}
        self.checked: set[Any] = set()
        self.sizes: dict[Any, tuple[int, int, int, int]] = {}

    def runs(self, config: Config, swept: dict[str, Any], max_replicates: int) -> Iterator[Run]:
        if config.replicates > max_replicates:
            raise Refusal(
                f"can be at most {max_replicates:,} on a grid of this size. Split the study.", ("replicates",)
            )
        chosen = config.family == BY_RESPONSE
        config = config.given(config.data is not None and chosen and self._has_two_values(config.data))
        methods = tuple(dict.fromkeys([*(config.methods or default_methods(config)), *_given_fits(config)]))
        filled, inputs, data_bytes, entries = self._observed(config, chosen) if config.data else self._simulated(config)
        parts = self._plugins(methods, config.design.kind if config.design else "")
        if own := [part.fingerprint for part in parts if part.kind == "design"]:  # its code counts as a file's contents
            filled |= {"digest": digest(own, dump(config)["design"])[:16]}
        full = dump(config) | filled | {"methods": list(methods)}
        setting = weighted(setting_of(config, full), inputs.get("data"))
        if setting.unknowns:
            full["unknowns"] = {"keys": setting.unknowns.keys, "kind": setting.unknowns.kind}
        memory, work = self._cost(config, setting, methods, data_bytes, entries)
        check_statistics(setting, observed=config.data is not None)
        tasks = tuple(make_task(config, method, setting, self._fits(config, method, inputs)) for method in methods)
        # `residual` stands for itself, since its last digits may differ between machines.
        sigma2 = config.sigma2 if config.sigma2 == "residual" else full["sigma2"]
        problem = digest(shape(full), full["prior"], sigma2, response := response_of(full, config))
        for replicate in range(config.replicates):
            y = inputs["data"].response_digest if config.data else digest(*response, replicate)
            yield Run(digest(problem, replicate), full, replicate, tasks, swept, inputs, y, memory, work, parts)

    def _has_two_values(self, data: DataSource) -> bool:
        if (source := data.model_dump_json()) not in self.two_values:
            self._read(data)
        return self.two_values[source]

    def _read(self, data: DataSource) -> Observed:
        """The last data are kept whole, since each model of them may need X."""
        if (source := data.model_dump_json()) not in self.last:
            with blame("data"):
                self.last = {source: self.read(data, self.folder)}
            self.two_values[source] = self.last[source].binary is not None
        return self.last[source]

    def _observed(self, config: Config, chosen: bool) -> tuple[dict[str, Any], dict[str, Any], int, int]:
        for key in ("design", "signal", "p", "n", "true_sigma2", "true_intercept"):
            if getattr(config, key) is not None:
                raise Refusal("is for simulated data, and `data` takes its place. Remove one of the two.", (key,))
        assert config.data
        source, fitted = config.data.model_dump_json(), config.sigma2 == "residual"
        source += f" {BINOMIAL} {chosen}" if config.family == BINOMIAL else ""
        if source not in (self.residuals if fitted else self.inputs):
            observed = self._read(config.data)
            observed = binomial.as_binomial(observed, chosen) if config.family == BINOMIAL else observed
            self.inputs.setdefault(source, {"data": observed._replace(arrays=None)})  # X travels only in `data`
            if fitted:
                with blame("sigma2"):
                    self.residuals[source] = residual_variance(observed)
        observed = self.inputs[source]["data"]
        data, p = observed.data, len(observed.data.xty)
        sigma2 = self.residuals[source] if fitted else noise(config, p, data.n)
        model = build_model(config.prior, sigma2, p, int(data.n), config.data.standardize, config.family)
        if model.unknowns and (source, model) not in self.checked:
            check_noise(model.unknowns, p, data.n, data)
            self.checked.add((source, model))
        if observed.rounding:
            with blame("data"):
                observed = _checked_summary(observed, model)
        filled = {"p": p, "n": int(data.n), "sigma2": _spelled(config, sigma2), "digest": observed.digest[:16]}
        return filled, {"data": observed}, *footprint(data)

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
        sigma2 = noise(config, p, n)
        if unknowns := build_model(config.prior, sigma2, p, n, family=config.family).unknowns:
            _require_truth(config, unknowns.keys)
            check_noise(unknowns, p, n, None)
        filled = {"p": p, "n": n, "sigma2": _spelled(config, sigma2)}
        if config.family == BINOMIAL:
            binomial.check_size(p, n)
            data_bytes, entries = data_bytes + 24 * n * p, p * min(p, 2 * n)
        else:
            filled |= {"true_sigma2": config.true_sigma2 or sigma2}
        filled |= {"signal": "prior"} if config.signal is None else {}
        filled |= {"digest": inputs["digest"]} if inputs else {}
        return filled, inputs, data_bytes, entries

    def _fits(self, config: Config, method: str, inputs: dict[str, Any]) -> dict[str, OutsideFit]:
        fits = {}
        for key, path in fit_paths(method, options_of(config, method)).items():
            if not config.data:
                raise Refusal("judges a fit to your own data, so it needs `data`.", (method,))
            if (asked := (path, inputs["data"].digest)) not in self.fits:
                with blame(method, key):
                    self.fits[asked] = read_fit(self.folder / path, inputs["data"].data, inputs["data"].training.scales)
            fits[key] = self.fits[asked]
        return fits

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
        self, config: Config, setting: Setting, methods: tuple[str, ...], held: int, entries: int
    ) -> tuple[int, float]:
        """Peak bytes, and multiply-adds to within a factor of ten or so."""
        work = 1e7 * len(methods)
        if not (on_data := [method for method in methods if METHODS[method].needs_data]):
            return 0, work
        p = setting.p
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


def _spelled(config: Config, sigma2: Any) -> Any:
    return None if config.family == BINOMIAL else spell(sigma2)


def _require_truth(config: Config, unknown: list[str]) -> None:
    """Data are drawn from a model that has no unknowns."""
    if config.signal in (None, "prior") and (unknown != ["sigma2"] or uses_noise(config.prior)):
        message = "is needed, since the prior is not fully known. Give the law or the formula of the true coefficients."
        raise Refusal(message, ("signal",))
    if config.true_sigma2 is None and "sigma2" in unknown:
        raise Refusal("is needed, since σ² is unknown. Give the variance of the simulated noise.", ("true_sigma2",))


def _checked_summary(observed: Observed, model: Model) -> Observed:
    """An unknown model is taken at the middle of what the data suggest."""
    prior, sigma2, unknowns = model
    if unknowns:
        data = observed.data
        prior, sigma2 = unknowns.member(unknowns.values(unknowns.starts(1, data)[0], Units.of(data)), data)
    return check_summary(observed, sigma2, prior.variance if isinstance(prior, Prior) else 1.0)


def default_methods(config: Config) -> tuple[str, ...]:
    """A method whose options are given is meant to run."""
    usual = SPHERE_METHODS if config.prior.kind == "sphere" else DEFAULT_METHODS
    return tuple(dict.fromkeys([*usual, *(name for name in METHODS if name in config.model_fields_set)]))


def _given_fits(config: Config) -> list[str]:
    """The methods that were given a fit to judge, which are run whatever `methods` says."""
    return [method for method in METHODS if fit_paths(method, options_of(config, method))]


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
