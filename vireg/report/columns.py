"""Stored results as flat columns, a row a run. Every column that combines methods is derived here, on reading."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from vireg.errors import InputError
from vireg.inference.table import METHODS
from vireg.model.arrays import Array
from vireg.report import reference
from vireg.report.reference import CANDIDATES, SAMPLERS, is_sound
from vireg.report.settings import differing_keys
from vireg.study.phrases import suggest
from vireg.study.store.stored import Details, Stored

STATISTICS = ("distance", "mse", "zeros", "coverage")
APPROXIMATIONS = ("nmf", "tap", "ep", "limit")  # whose statistics and coefficients stand beside the posterior's
CONDITIONAL_GAP = "conditional_gap_per_p"  # comes among a sampler's statistics, but is no average of ζ
CONDITIONS = ("tr_a2_per_p", "a_norm", "a_row_sum", "certified", "nmf_optima", "gap_bound")
COEFFICIENTS = ("mean", "sd", "inclusion")
HARMLESS = 1e-8  # nats: no method is more accurate


class Columns:
    """`values` holds the columns: floats with NaN, or objects with None, where nothing was computed."""

    def __init__(self, stored: Stored) -> None:
        self.stored = stored
        self.values: dict[str, Array] = {}
        self.errors: dict[str, Array] = {}  # each run's Monte Carlo error, for the columns that have one
        self.needs: dict[str, tuple[str, ...]] = {}  # the methods that must be sound before a column is averaged
        self._add_settings()
        self.observed = self._each_setting(["data" in config for config, _ in stored.settings], bool)
        self.sphere = self._each_setting([config["prior"]["kind"] == "sphere" for config, _ in stored.settings], bool)
        self.methods = reference.cross_check(stored, nmf_is_bound=~self.sphere)
        self._add_methods()
        self._add_reference()
        self._add_statistics()

    def __len__(self) -> int:
        return len(self.stored)

    def __getitem__(self, name: str) -> Array:
        return pick(self.values, name)

    def sound(self, name: str) -> Array:
        """A numeric column with NaN wherever it rests on a method that failed, is unreliable or did not converge."""
        column = self[name]
        if column.dtype == object:
            if not all(isinstance(value, int | float | None) for value in column):
                raise InputError(f"`{name}` holds text, so it cannot be averaged. `vireg report --runs` shows it.")
            column = np.array([np.nan if value is None else value for value in column])
        column = np.where(np.isfinite(column), column, np.nan)
        for method in self.needs.get(name, ()):
            column[~self._is_sound[method]] = np.nan
        return column

    def has(self, name: str) -> bool:
        return name in self.values and bool(np.isfinite(self.sound(name)).any())

    def with_status(self, statuses: Sequence[str]) -> Array:
        """The runs in which some method has one of these statuses."""
        return np.logical_or.reduce([a.status == status for a in self.methods.values() for status in statuses])

    def coefficients(self, row: int) -> dict[str, Array]:
        """One run's per-coefficient columns, from its sound methods only."""
        details, p = self.stored.details[row], self["p"][row]
        sound = {name: arrays for name, arrays in details.coefficients.items() if self._is_sound[name][row]}
        sources = {"post": sound.get(self.posterior_method(row, details), {})}
        sources |= {name: sound.get(name, {}) for name in APPROXIMATIONS}
        missing = np.full(p, np.nan)
        columns = {
            "name": np.array(details.names or [f"{'x' * int(self.observed[row])}{i}" for i in range(1, p + 1)], object),
            "truth": missing if details.truth is None else details.truth,
        }
        for prefix, arrays in sources.items():
            kinds = (*COEFFICIENTS, "mean_se", "inclusion_se") if prefix == "post" else COEFFICIENTS
            columns |= {f"{prefix}_{kind}": arrays.get(kind, missing) for kind in kinds}
        return columns

    def posterior_method(self, row: int, details: Details) -> str:
        """The best sound method that gave this run's coefficients, or ""."""
        given = [name for name in CANDIDATES if name in details.coefficients and self._is_sound[name][row]]
        return min(given, key=lambda name: np.mean(details.coefficients[name].get("mean_se", 0.0)), default="")

    @cached_property
    def _is_sound(self) -> dict[str, Array]:
        return {name: is_sound(self.values[f"{name}_status"]) for name in METHODS}

    def _each_setting(self, values: list[Any], dtype: Any = object) -> Array:
        return np.array(values, dtype)[self.stored.setting]

    def _add(self, name: str, values: Array | None, se: Array | None = None, needs: tuple[str, ...] = ()) -> None:
        self.values[name] = np.full(len(self), np.nan) if values is None else values
        self.needs[name] = needs
        if se is not None:
            self.errors[name] = se

    def _add_settings(self) -> None:
        settings = self.stored.settings
        for key, dtype in (("p", np.int64), ("n", np.int64), ("sigma2", float), ("seed", object)):
            self.values[key] = self._each_setting([config[key] for config, _ in settings], dtype)
        self.values["replicate"] = self.stored.replicate
        keys = differing_keys(settings)
        # A swept `ais` or `sis` section must not take the name of that method's value.
        keys = {f"{key}.options" if key in METHODS else key: values for key, values in keys.items()}
        self.values |= {key: self._each_setting(values) for key, values in keys.items() if key not in self.values}
        self.keys = list(keys)
        self._add("n_per_p", self["n"] / self["p"])

    def _add_methods(self) -> None:
        nothing = np.full(len(self), None, object)
        for name in METHODS:
            answers = self.methods.get(name)
            self._add(name, answers and answers.value, answers and answers.se, (name,))
            if name in SAMPLERS:
                self._add(f"{name}_se", answers and answers.se, needs=(name,))
            for part in ("status", "note"):
                text = getattr(answers, part) if answers else nothing
                self._add(f"{name}_{part}", np.where(text == "", nothing, text))
            self._add(f"{name}_seconds", answers and answers.seconds)
            further = dict.fromkeys(METHODS[name].columns) | (answers.columns if answers else {})
            for column, values in further.items():
                # The conditions depend on X alone, so they stand even where mean field did not converge.
                self._add(column, values, further.get(f"{column}_se"), () if column in CONDITIONS[:4] else (name,))

    def _add_reference(self) -> None:
        estimates = {name: (answers.value, answers.se) for name, answers in self.methods.items()}
        log_z, se, method = reference.best(self.methods, estimates, len(self))
        se[method == "exact"] = 0.0
        scales, p = self.stored.scales, self["p"]
        self._add("log_z", log_z, se)
        self._add("log_z_se", se)
        self._add("reference", np.where(method == "", np.array(None), method))
        self._add("log_z_per_p", log_z / p, se / p)
        # Rounding that could matter joins the error bar. Where it cannot, a difference in the last bits is 0.
        self.rounding = reference.rounding(self.stored, log_z)
        coarse = self.rounding > HARMLESS
        noise = np.where(coarse, 0.0, np.minimum(100 * self.rounding, HARMLESS))
        se = np.where(coarse, np.hypot(se, self.rounding), se)
        self._add("log_evidence", scales.log_evidence(log_z), se)
        self._add("free_energy", scales.free_energy(log_z), se / p)
        self._add("nmf_log_evidence", scales.log_evidence(self["nmf"]), needs=("nmf",))
        se = np.where(se < noise, 0.0, se)
        for name, approximation in (("gap", "nmf"), ("tap_error", "tap"), ("ep_error", "ep")):
            error = log_z - self[approximation]
            self._add(name, np.where(np.abs(error) < noise, 0.0, error), se, (approximation,))
            self._add(f"{name}_per_p", self[name] / p, se / p, (approximation,))
            self._add(f"{approximation}_per_p", self[approximation] / p, needs=(approximation,))
        self._add("tap_abs_error_per_p", np.abs(self["tap_error_per_p"]), se / p, ("tap",))

    def _add_statistics(self) -> None:
        given = {name: answers.statistics for name, answers in self.methods.items()}
        named = (name for statistics in given.values() for name in statistics if not name.endswith("_se"))
        self.statistics = [name for name in dict.fromkeys([*STATISTICS, *named]) if name != CONDITIONAL_GAP]
        exact = np.full(len(self), np.nan)
        for statistic in (CONDITIONAL_GAP, *self.statistics):
            estimates = {
                name: (own[statistic], own.get(f"{statistic}_se", exact))
                for name, own in given.items()
                if statistic in own
            }
            value, se, _ = reference.best(self.methods, estimates, len(self))
            name, needs = (statistic, ("nmf",)) if statistic == CONDITIONAL_GAP else (f"post_{statistic}", ())
            self._add(name, value, se, needs if "nmf" in given else ())
            self._add(f"{name}_se", se)
            for method in APPROXIMATIONS if statistic != CONDITIONAL_GAP else ():
                self._add(f"{method}_{statistic}", given.get(method, {}).get(statistic), needs=(method,))


def pick(columns: dict[str, Array], name: str) -> Array:
    if name not in columns:
        raise InputError(f"there is no column `{name}`. {suggest(name, list(columns))}")
    return columns[name]
