"""Runs grouped by setting: means with standard errors, series along a key, and powers of p.

Only sound values enter a mean, the means of a row rest on the same runs, and each knows how many those are.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from vireg.errors import InputError
from vireg.inference.answers import gravest
from vireg.methods.result import as_text
from vireg.model.arrays import Array
from vireg.report.columns import Columns
from vireg.report.settings import N_FORMULA, codes, label, short_names, words

UNSOUND = ("failed", "unreliable", "not_converged")


class Means(NamedTuple):
    """For each group. `se` is over replicates where `runs` is 2 or more, and else the one run's Monte Carlo error."""

    mean: Array
    se: Array
    runs: Array


class Rate(NamedTuple):
    """The fit of |mean| ∝ p^power along one series, over the groups in `used`."""

    power: float
    se: float
    used: Array


class Groups:
    """`of[row]` is each run's group. Groups are sorted by their keys: numbers rise, and text keeps its order."""

    def __init__(self, columns: Columns, together: Sequence[str] = ()) -> None:
        """`together` names the columns that will stand side by side, if they are not the usual ones."""
        self.columns = columns
        first = np.unique(columns.stored.setting, return_index=True)[1]  # a row for each setting
        setting = codes(first * 0, *(columns[key][first] for key in columns.keys if key != N_FORMULA))
        rows = first[np.unique(setting, return_index=True)[1]]
        order = np.lexsort([rows, *(_sortable(columns[key][rows]) for key in reversed(columns.keys))])
        self.first = rows[order]  # a row for each group
        self.of = np.argsort(order)[setting][columns.stored.setting]
        self.runs = np.bincount(self.of, minlength=len(rows))
        # A file's digest is worth showing only where nothing else tells two groups apart.
        plain = [key for key in columns.keys if not key.endswith("digest")]
        self.keys = plain if self._determine(plain, columns.keys) else columns.keys
        self.short = short_names(value for key in self.keys for value in self.key(key))
        self.common = self._common_runs(together)

    def __len__(self) -> int:
        return len(self.first)

    def key(self, name: str) -> Array:
        return self.columns[name][self.first]

    def word(self, value: Any) -> str:
        """A key's value, short enough to head a row or name a curve."""
        return self.short.get(value) or words(value)

    def glossary(self) -> list[str]:
        return [f"{short} stands for {full}." for full, short in self.short.items()]

    def label(self, group: int, keys: list[str]) -> str:
        return ", ".join(
            f"{label('n' if key == N_FORMULA else key)} = {self.word(self.columns[key][self.first[group]])}"
            for key in keys
        )

    def means(self, name: str) -> Means:
        return self.average(np.where(self.common, self.columns.sound(name), np.nan), self.columns.errors.get(name))

    def has(self, name: str) -> bool:
        return self.columns.has(name) and bool(self.means(name).runs.any())

    def average(self, values: Array, errors: Array | None = None) -> Means:
        """Of any column, passing over its NaNs."""
        known = np.isfinite(values)
        group, values = self.of[known], values[known]
        count = np.bincount(group, minlength=len(self))
        with np.errstate(invalid="ignore", divide="ignore"):
            mean = np.bincount(group, values, len(self)) / count
            spread = np.sqrt(np.bincount(group, (values - mean[group]) ** 2, len(self)) / (count * (count - 1)))
        own = 0.0 if errors is None else np.bincount(group, np.nan_to_num(errors[known]), len(self))
        return Means(mean, np.where(count == 1, own, spread), count)

    def series(self, x: str) -> tuple[list[str], list[Array]]:
        """The keys that tell apart the curves of a plot against `x`, and the groups on each curve."""
        keys = [key for key in self.keys if key != x]
        others = [key for key in keys if key != "n"]
        if self._determine([*others, "p"], ["n"]):  # n follows p, as in n = p^1.5
            keys = others
        if x == "n" or x not in self.keys:  # then x follows some other key, which must not split the curves
            for key in sorted(keys, key=lambda key: key not in ("n", N_FORMULA, "p")):
                if self._codes(keys).max() == len(self) - 1:
                    keys.remove(key)
        curve = self._codes(keys)
        order = np.argsort(curve, kind="stable")
        return keys, np.split(order, np.flatnonzero(np.diff(curve[order])) + 1)

    def rates(self, name: str) -> tuple[list[str], list[tuple[Array, Rate]]]:
        """The keys of the series in p, and each series with its fitted power."""
        means, p = self.means(name), self.key("p")
        if len(set(p)) < 2:
            raise InputError("--rate fits a power of p, so it needs runs at two or more values of p.")
        keys, series = self.series("p")
        return keys, [(groups, _rate(groups, p, means)) for groups in series]

    def troubles(self, consequence: str = ", and left out of its means") -> list[str]:
        """A sentence for each method and status that keeps runs out of the means."""
        return [
            self.account(method, rows, f"{method} {status} in {{}}{consequence}.")
            for method, answers in self.columns.methods.items()
            for status in UNSOUND
            if len(rows := np.flatnonzero(answers.status == status))
        ]

    def account(self, method: str, rows: Array, sentence: str) -> str:
        """The sentence with how many runs, and where, in place of {}; then the method's gravest note on them."""
        notes = self.columns.methods[method].notes[rows]
        everywhere = len(rows) == len(self.of)
        counted = "every run" if everywhere else f"{len(rows):,} of {len(self.of):,} runs{self._where(rows)}"
        if not (note := as_text(gravest(notes)).rstrip(".")):
            return sentence.format(counted)
        return f"{sentence.format(counted)} {'For example' if len(set(notes)) > 1 else 'Its note'}: {note}."

    def _common_runs(self, names: Sequence[str]) -> Array:
        """In each group, the runs that have all these columns, of which the first count most if none has them all.

        By default they need log Z and mean field, and every approximation must have been asked for. One that then
        did not converge shortens only its own means, lest it take the others' runs with it.
        """
        columns, common = self.columns, np.ones(len(self.of), bool)
        needs = [np.isfinite(columns.sound(name)) for name in names or ("log_z", "nmf")]
        if not names:
            needs += [columns.methods[name].status != "" for name in columns.approximations if name in columns.methods]
        for known in needs:
            possible = np.bincount(self.of, common & known, len(self)) > 0
            common &= known | ~possible[self.of]
        return common

    def _where(self, rows: Array) -> str:
        counts = Counter(self.of[rows].tolist())
        keys = [key for key in self.keys if key != "n" or "p" not in self.keys or N_FORMULA not in self.keys]
        places = [f"{counts[group]} at {self.label(group, keys)}" for group in sorted(counts)[:3]]
        return f" ({'; '.join([*places, '…'] if len(counts) > 3 else places)})" if len(self) > 1 else ""

    def _codes(self, keys: list[str]) -> Array:
        return codes(self.first * 0, *map(self.key, keys))

    def _determine(self, keys: list[str], others: list[str]) -> bool:
        return bool(self._codes(keys).max(initial=0) == self._codes([*keys, *others]).max(initial=0))


def is_numeric(values: Any) -> bool:
    return all(isinstance(value, int | float | np.number) and not isinstance(value, bool) for value in values)


def _sortable(values: Array) -> Array:
    return values.astype(float) if is_numeric(values) else codes(values)


def _rate(groups: Array, p: Array, means: Means) -> Rate:
    """Least squares on log-log axes, weighted where every point has an error bar.

    The error is the larger of what the points' errors and what their scatter about the line imply. A column that
    changes sign, or touches 0, follows no power, and dropping the points that disagree would bias the fit.
    """
    used = groups[means.runs[groups] > 0]
    mean, se = means.mean[used], means.se[used]
    if len(set(p[used])) < 2 or not ((mean > 0).all() or (mean < 0).all()):
        return Rate(np.nan, np.nan, used)
    x, y, error = np.log(p[used]), np.log(np.abs(mean)), se / np.abs(mean)
    # Errors from a few replicates are themselves too noisy to serve as weights.
    weighted = (error > 1e-9).all() and (means.runs[used] >= 10).all()
    weight = error**-2 if weighted else np.ones(len(x))
    x, y = x - np.average(x, weights=weight), y - np.average(y, weights=weight)
    influence = weight * x / (weight @ x**2)
    power = influence @ y
    variance = influence**2 @ error**2
    if len(x) > 2:
        variance = max(variance, weight @ (y - power * x) ** 2 / (len(x) - 2) / (weight @ x**2))
    return Rate(power, np.sqrt(variance) if variance > 0 or len(x) > 2 else np.nan, used)
