"""Stored results as flat columns, a row a run. What combines methods is worked out on reading."""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from vireg.errors import InputError
from vireg.inference.reference import Judgement
from vireg.inference.remedy import remedy
from vireg.inference.table import METHODS
from vireg.inference.unknowns.choice import CHOICE_COST
from vireg.methods.result import Note, gravest_first
from vireg.model.arrays import Array
from vireg.model.outcomes import BINOMIAL, GAUSSIAN
from vireg.model.priors import Prior, Sphere
from vireg.model.problem import Setting
from vireg.report.settings import differing_keys, flat
from vireg.study.phrases import numbered, suggest
from vireg.study.store.stored import Stored

T = TypeVar("T")
STATISTICS = ("distance", "mse", "zeros", "coverage", "coverage_nonzero", "fdr", "power")
CONDITIONAL_GAP = "conditional_gap_per_p"  # comes among a sampler's statistics, but is no average of ζ
CONDITIONS = ("tr_a2_per_p", "a_norm", "a_row_sum", "certified", "nmf_optima", "gap_bound")
COEFFICIENTS = ("mean", "sd", "inclusion")
# Columns in the table's own units, and the same on the model's scale.
EFFECTS = {f"{source}_effect": f"{source}_mean" for source in ("post", "nmf")}
EFFECTS |= {name.replace("_", "_effect_"): name for name in ("post_sd", "post_low", "post_high", "nmf_sd")}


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
        families = [config.get("unknowns", {"keys": [], "kind": "proper"}) for config, _ in stored.settings]
        self.unknowns = list(dict.fromkeys(key for family in families for key in family["keys"]))
        self.binomial = self._each_setting([config.get("family") == BINOMIAL for config, _ in stored.settings], bool)
        # Whether log Z is the log evidence throughout.
        self.all_evidence = bool((self.binomial | self._each_setting([bool(x["keys"]) for x in families], bool)).all())
        self.kind = self._each_setting([family["kind"] for family in families])  # of evidence
        self.judgement = Judgement(stored.methods, stored.scales, product=~self.sphere)
        self.methods = self.judgement.methods
        # Every known method has its columns, empty if it was not asked for. A file may hold unknown ones too.
        self.roles = {name: method.role for name, method in METHODS.items()} | {
            name: a.role for name, a in self.methods.items()
        }
        self.approximations = [name for name, role in self.roles.items() if role in ("bound", "approximation")]
        limits = [name for name, method in METHODS.items() if method.role == "limit" and method.summaries]
        self.beside_posterior = [*self.approximations, *limits]
        self._add_methods()
        self._add_reference()
        self._add_errors()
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
            column = np.where(self.judgement.sound.get(method, False), column, np.nan)
        return column

    def has(self, name: str) -> bool:
        return name in self.values and bool(np.isfinite(self.sound(name)).any())

    def with_status(self, statuses: Sequence[str]) -> Array:
        """The runs in which some method has one of these statuses."""
        return np.logical_or.reduce([a.status == status for a in self.methods.values() for status in statuses])

    def coefficients(self, row: int) -> dict[str, Array]:
        """One run's per-coefficient columns, from its sound methods only."""
        details, p = self.stored.details[row], self["p"][row]
        sound = {name: arrays for name, arrays in details.coefficients.items() if self.judgement.sound[name][row]}
        sources = {"post": sound.get(self.judgement.posterior_method(row, sound), {})}
        sources |= {name: sound.get(name, {}) for name in self.beside_posterior}
        missing, stem = np.full(p, np.nan), "x" if self.observed[row] else ""
        columns = {
            "name": np.array(details.names or numbered(p, stem), object),
            "truth": missing if details.truth is None else details.truth,
        }
        for prefix, arrays in sources.items():
            kinds = (*COEFFICIENTS, "mean_se", "inclusion_se", "low", "high") if prefix == "post" else COEFFICIENTS
            columns |= {f"{prefix}_{kind}": arrays.get(kind, missing) for kind in kinds}
        columns["set"] = sources["post"].get("set", missing)
        return columns | {effect: columns[name] / self.scales(row) for effect, name in EFFECTS.items()}

    def scales(self, row: int) -> Array | float:
        """Coefficients over these are in the table's own units. A file of format version 1 did not keep them."""
        if training := self.stored.details[row].training:
            return training.scales
        config = self.stored.settings[self.stored.setting[row]].config
        return np.nan if config.get("data", {}).get("standardize") else 1.0

    def remedy(self) -> str:
        """What to try for the runs that have no log Z."""
        prior = Sphere() if self.sphere.all() else Prior()
        family = BINOMIAL if self.binomial.all() else GAUSSIAN
        return remedy(self.methods, Setting(prior, 1.0, int(self["p"].min()), int(self["n"].min()), family=family))

    def error_name(self, method: str) -> str:
        """The column of log Z less this approximation."""
        return "gap" if method == "nmf" else f"{method}_gap" if self.roles[method] == "bound" else f"{method}_error"

    def _each_setting(self, values: list[Any], dtype: Any = object) -> Array:
        return np.array(values, dtype)[self.stored.setting]

    def _add(self, name: str, values: Array | None, se: Array | None = None, needs: tuple[str, ...] = ()) -> None:
        self.values[name] = np.full(len(self), np.nan) if values is None else values
        self.needs[name] = needs
        if se is not None:
            self.errors[name] = se

    def _add_settings(self) -> None:
        settings = self.stored.settings
        for key, dtype in (("p", np.int64), ("n", np.int64), ("seed", object)):
            self.values[key] = self._each_setting([config[key] for config, _ in settings], dtype)
        noise = [config["sigma2"] for config, _ in settings]
        known = all(isinstance(value, int | float | None) for value in noise)
        self.values["sigma2"] = self._each_setting(
            [flat("sigma2", value) for value in noise], float if known else object
        )
        self.values["replicate"] = self.stored.replicate
        keys = differing_keys(settings)
        # A swept `ais` or `sis` section must not take the name of that method's value.
        keys = {
            f"{key}.options" if key in self.stored.methods or key in METHODS else key: values
            for key, values in keys.items()
        }
        self.values |= {key: self._each_setting(values) for key, values in keys.items() if key not in self.values}
        self.keys = list(keys)
        self._add("n_per_p", self["n"] / self["p"])

    def _add_text(self, name: str, texts: Array | None) -> None:
        nothing = np.full(len(self), None, object)
        self._add(name, nothing if texts is None else np.where(texts == "", nothing, texts))

    def _add_methods(self) -> None:
        for name, role in self.roles.items():
            answers = self.methods.get(name)
            self._add(name, answers and answers.value, answers and answers.se, (name,))
            if role == "estimate":
                self._add(f"{name}_se", answers and answers.se, needs=(name,))
            self._add_text(f"{name}_status", answers and answers.status)
            self._add_text(f"{name}_note", answers and answers.note)
            self._add_text(f"{name}_codes", answers and np.array([_codes(notes) for notes in answers.notes], object))
            self._add(f"{name}_seconds", answers and answers.seconds)
            if name in METHODS and METHODS[name].routes:
                self._add_text(f"{name}_route", answers and answers.route)
            promised = METHODS[name].columns if name in METHODS else ()
            further = dict.fromkeys(promised) | (answers.columns if answers else {})
            for column, values in further.items():
                # The conditions depend on X alone, so they stand even where mean field did not converge.
                self._add(column, values, further.get(f"{column}_se"), () if column in CONDITIONS[:4] else (name,))

    def _add_reference(self) -> None:
        (log_z, se, method), scales, p = self.judgement.log_z, self.stored.scales, self["p"]
        self._add("log_z", log_z, se)
        self._add("log_z_se", se)
        self._add_text("reference", method)
        self._add("log_z_per_p", log_z / p, se / p)
        self._add("log_evidence", scales.log_evidence(log_z), self.judgement.se)
        self._add("free_energy", scales.free_energy(log_z), self.judgement.se / p)
        self._add("nmf_log_evidence", scales.log_evidence(self["nmf"]), needs=("nmf",))

    def _add_errors(self) -> None:
        p = self["p"]
        for method in self.approximations:
            name, (error, se) = (
                self.error_name(method),
                self.judgement.error_of(self[method], self.errors.get(method, 0.0)),
            )
            self._add(name, error, se, (method,))
            self._add(f"{name}_per_p", error / p, se / p, (method,))
            self._add(f"{method}_per_p", self[method] / p, needs=(method,))
            if self.roles[method] == "approximation":
                self._add(f"{method}_abs_error_per_p", np.abs(error) / p, se / p, (method,))

    def _add_statistics(self) -> None:
        given = {name: answers.statistics for name, answers in self.methods.items()}
        named = (name for statistics in given.values() for name in statistics if not name.endswith("_se"))
        apart = (CONDITIONAL_GAP, CHOICE_COST, *self.unknowns)
        self.statistics = [name for name in dict.fromkeys([*STATISTICS, *named]) if name not in apart]
        for name in (CONDITIONAL_GAP, CHOICE_COST):
            value, se, _ = self.judgement.statistic(name)
            self._add(name, value, se, ("nmf",) if "nmf" in given else ())
            self._add(f"{name}_se", se)
        for key in self.unknowns:
            self._add_sides(key, key)
        for place, statistic in enumerate(self.statistics):
            # An older file may have a statistic under a name that another column now has.
            taken = any(f"{source}_{statistic}" in self.values for source in ("post", *self.beside_posterior))
            self.statistics[place] = f"{statistic}_statistic" if taken else statistic
            self._add_sides(self.statistics[place], statistic)

    def _add_sides(self, name: str, statistic: str) -> None:
        value, se, _ = self.judgement.statistic(statistic)
        self._add(f"post_{name}", value, se)
        self._add(f"post_{name}_se", se)
        for method in self.beside_posterior:
            answers = self.methods.get(method)
            self._add(f"{method}_{name}", answers and answers.statistics.get(statistic), needs=(method,))


def in_own_units(coefficients: dict[str, Array]) -> bool:
    """Whether the model's scale is the table's."""
    pairs = EFFECTS.items()
    return all(np.array_equal(coefficients[own], coefficients[model], equal_nan=True) for own, model in pairs)


def _codes(notes: Sequence[Note]) -> str:
    return " ".join(note.code for note in gravest_first(notes)).strip()


def pick(columns: dict[str, T], name: str) -> T:
    if name not in columns:
        raise InputError(f"there is no column `{name}`. {suggest(name, list(columns))}")
    return columns[name]
