"""The tables of `vireg report` that have a row a setting: means over replicates, rankings and rates."""

from collections.abc import Sequence

import numpy as np

from vireg.inference.unknowns.choice import CHOICE_COST
from vireg.methods.logistic import SLACK
from vireg.model.arrays import Array
from vireg.report import hyperparameters, ranking
from vireg.report.columns import CONDITIONAL_GAP, CONDITIONS, Columns
from vireg.report.formats import Column, Table, has_errors
from vireg.report.groups import UNSOUND, Groups, Means, is_numeric
from vireg.report.numbers import MISSING, Number, number, numbers
from vireg.report.settings import N_FORMULA, caption, label, words

MEANINGS = {
    "coverage": "coverage is the share of true coefficients inside their 95% intervals.",
    "coverage_nonzero": "coverage_nonzero leaves out the true zeros, which any sparse fit covers.",
    "fdr": "fdr and power are those of selecting the coefficients whose inclusion probability is over 0.5.",
}
NOT_COMPARABLE = "log Z is normalised by a constant that depends on the prior and σ²: only log evidence can rank them."
NO_YTY = "There is no log evidence, because the summary statistics came without yᵀy. Add `yty` to the file to get it."


def headline(columns: Columns) -> list[str]:
    """The columns that a report shows unasked. On observed data log Z is left out, since it invites a wrong ranking."""
    others = [method for method in columns.approximations if method != "nmf"]
    if columns.observed.all() or columns.all_evidence:
        wanted = ["nmf_log_evidence", "log_evidence", "gap", SLACK, CHOICE_COST, *map(columns.error_name, others)]
    else:
        wanted = ["nmf_per_p", "log_z_per_p", "gap", "gap_per_p"]
        wanted += [f"{columns.error_name(method)}_per_p" for method in others]
        wanted += [method for method, role in columns.roles.items() if role == "limit" and method != "replica"]
        if not columns.has("log_z"):
            wanted[1:1] = [f"{method}_per_p" for method in others]
        if columns.has("tap_error_per_p"):  # where mean field fails, the gap grows with p, and gap/p says it all
            wanted.remove("gap")
        if columns.has("replica"):
            wanted += ["free_energy", "replica", "replica_mse", "replica_amp_mse"]
    return [name for name in wanted if columns.has(name)]


def shown_statistics(groups: Groups) -> list[str]:
    """Those with a value, less those that say nothing unless the prior or the truth has zeros."""
    columns = groups.columns

    def values(name: str) -> Array:
        sources = ("post", *columns.beside_posterior)
        return np.array(
            [columns.sound(f"{source}_{name}") for source in sources if f"{source}_{name}" in columns.values]
        )

    dull = set() if np.nansum(values("zeros")) else {"zeros", "fdr", "power"}
    # With no zeros in the prior every coefficient is selected, so a false discovery shows a zero in the truth.
    if dull and not np.nansum(values("fdr")):
        dull.add("coverage_nonzero")
    return [name for name in columns.statistics if name not in dull and np.isfinite(values(name)).any()]


def setting_words(groups: Groups) -> list[str]:
    """What all the runs share."""
    configs = (setting.config for setting in groups.columns.stored.settings)
    # A caption names the true σ² only where it is not σ² itself.
    config = max(configs, key=lambda config: config.get("true_sigma2") != config["sigma2"])
    return caption(config, [*groups.columns.keys, *(["p", "n"] if len(groups) == 1 else [])])


def key_columns(groups: Groups, rows: Array, keys: Sequence[str]) -> list[Column]:
    """The keys of some rows of the results."""
    shown = []
    for key in keys:
        values = groups.columns[key][rows].tolist()
        cells = [Number(words(value)) for value in values] if is_numeric(values) else list(map(groups.word, values))
        shown.append(Column(label(key), cells))
    return shown


def row_keys(groups: Groups) -> list[str]:
    """The keys that head a row. A formula for n is shown only where it tells rows apart."""
    keys = [key for key in groups.keys if key != N_FORMULA or len(set(groups.key(key))) > 1]
    return keys or ["p", "n"]


def cautions(groups: Groups) -> list[str]:
    """What a reader of any table of these runs must know."""
    columns = groups.columns
    notes = groups.glossary()
    for name in dict.fromkeys(name.partition("[")[0] for name in columns.statistics if "[" in name):
        notes.append(f"The statistic {name} has had several formulas: {name} is the latest, and {name}[…] the others.")
    if columns.sphere.any() and columns.has("nmf"):
        notes.append("On the sphere, nmf is TAP without its Onsager correction: no proven bound at finite p.")
    if (
        columns.observed & np.isnan(columns.stored.scales.yty) & np.isfinite(np.fmax(columns["log_z"], columns["nmf"]))
    ).any():
        notes.append(NO_YTY)
    if (ranking.contests(groups) >= 0).any() and not columns.observed.all() and not columns.all_evidence:
        notes.append(NOT_COMPARABLE)
    if kinds := ranking.mixed_kinds(groups):
        notes.append(hyperparameters.ranked_apart(kinds))
    return notes


class Summary:
    """Builds tables over the same groups, so that they share their keys and one account of what ± means."""

    def __init__(self, groups: Groups) -> None:
        self.groups, self.columns = groups, groups.columns
        self.keys = key_columns(groups, groups.first, row_keys(groups))
        self.single = bool((groups.runs == 1).all())
        self.marks: set[str] = set()

    def tables(self, names: Sequence[str], rate: str | None) -> list[Table]:
        if names or rate:
            tables = [self._main(list(names) or [str(rate)]), *([self._rates(rate)] if rate else [])]
        else:
            tables = [self._main(headline(self.columns)), *self._ranking(), *self._unknowns()]
            tables += [*self._statistics(), *self._conditions()]
        notes = [
            *self.groups.troubles(),
            *self._remarks([*(names or headline(self.columns)), rate or ""]),
            *cautions(self.groups),
        ]
        if "count" in self.marks:
            notes.insert(0, "A count in brackets is the number of runs behind a mean, where that is not all of them.")
        if "†" in self.marks:
            notes.insert(0, "† from one run, so ± is its Monte Carlo error and says nothing of other replicates.")
        errors = "± is the Monte Carlo error" if self.single else "± is the standard error over replicates"
        explained = has_errors(tables[:1] if rate else tables)  # a rate's table explains its own
        title = " · ".join([*setting_words(self.groups), *([errors] if explained else [])])
        return [tables[0]._replace(title=title, notes=notes), *tables[1:]]

    def _cells(self, means: Means, name: str = "") -> list[Number]:
        cells = []
        counts = means.runs.tolist(), self.groups.runs.tolist()
        for cell, count, runs in zip(numbers(means.mean, means.se, name), *counts, strict=True):
            if count == 1 and cell.error and not self.single:
                self.marks.add("†")
                cell = cell._replace(mark="†")
            if 0 < count < runs:
                self.marks.add("count")
                cell = cell._replace(mark=f"{cell.mark} ({count})")
            cells.append(cell)
        return cells

    def _column(self, name: str) -> Column:
        return Column(label(name), self._cells(self.groups.means(name), name))

    def _main(self, names: list[str]) -> Table:
        runs = Column("runs", [Number(str(count)) for count in self.groups.runs])
        shown = [self._column(name) for name in names if name not in row_keys(self.groups)]
        return Table("", self.keys, [runs, *shown])

    def _remarks(self, names: Sequence[str]) -> list[str]:
        """What the methods behind some columns say of their sound values, or of why they gave none."""
        columns = self.columns
        behind = {method for name in names for method in columns.needs.get(name, ())} | set(columns["reference"])
        notes = []
        for method, answers in columns.methods.items():
            warned = [any(note.severity != "info" for note in own) for own in answers.notes]
            for status in ("ok", "imprecise", "skipped"):
                rows = np.flatnonzero((answers.status == status) & warned)
                lacking = status == "skipped" and (not answers.gives_log_z or np.isnan(columns["log_z"][rows]).any())
                if len(rows) and (lacking or (method in behind and status != "skipped")):
                    opening = f"{method} has a caveat" if status == "ok" else f"{method} {status}"
                    notes.append(self.groups.account(method, rows, opening + " in {}."))
        return notes

    def _ranking(self) -> list[Table]:
        contest = ranking.contests(self.groups)
        rows = np.flatnonzero(contest >= 0)
        if not len(rows) or not self.columns.has("log_evidence"):
            return []
        true, naive = (ranking.rank(self.groups, contest, name) for name in ("log_evidence", "nmf_log_evidence"))
        rows = rows[np.lexsort([true.rank[rows], contest[rows]])]
        shown = []
        for prefix, ranked in (("", true), ("nmf ", naive))[: 1 + self.columns.has("nmf_log_evidence")]:
            places = [Number(f"{place:.0f}") if place > 0 else MISSING for place in ranked.rank]
            shown += [Column(f"{prefix}rank", places), Column(f"{prefix}behind by", self._cells(ranked.behind))]
        notes = []
        contests = len(set(contest[rows]))
        if wrong := int(((true.rank == 1) & (naive.rank > 1)).sum()):
            notes.append(
                f"Mean field picks another winner{f' for {wrong} of {contests} sets of y' if contests > 1 else ''}."
            )
        if ((true.rank == 2) & (true.behind.mean < 2 * true.behind.se)).any():
            notes.append("A winner's lead is under two standard errors, so its first place is not settled.")
        if np.isnan(true.rank[rows]).any():
            notes.append("A model without a sound log evidence is not ranked, and may be the best.")
        keys = self.keys
        if ranking.mixed_kinds(self.groups):
            keys = [Column("kind", self.columns.kind[self.groups.first].tolist()), *keys]
            notes.append("Ranks start again from 1 for each kind of evidence, and wherever y changes.")
        elif contests > 1:
            notes.append("Ranks start again from 1 wherever y changes.")
        title = "Models of the same y, ranked by log evidence (in nats), beside mean field's own ranking"
        return [Table(title, _take(keys, rows), _take(shown, rows), notes)]

    def _unknowns(self) -> list[Table]:
        title = "Unknown hyperparameters: the maximiser of the evidence where fitted, and otherwise the posterior mean"
        return self._side_by_side(self.columns.unknowns, "unknown", title)

    def _statistics(self) -> list[Table]:
        title = "Posterior statistics, averaged over the coefficients"
        return self._side_by_side(shown_statistics(self.groups), "statistic", title)

    def _side_by_side(self, names: list[str], heading: str, title: str) -> list[Table]:
        """A block of rows for each name, with the posterior and its approximations side by side."""
        sources = ["post", *self.columns.beside_posterior]
        present = {
            (source, name): self.groups.means(f"{source}_{name}")
            for name in names
            for source in sources
            if self.columns.has(f"{source}_{name}")
        }
        sources = [source for source in sources if any((source, name) in present for name in names)]
        if not present:
            return []
        size = len(self.groups)
        shown = []
        for source in sources:
            blocks = (self._cells(present[source, n]) if (source, n) in present else [MISSING] * size for n in names)
            shown.append(Column("posterior" if source == "post" else source, [c for block in blocks for c in block]))
        which = Column(heading, [name for name in names for _ in range(size)])
        notes = [MEANINGS[name] for name in names if name in MEANINGS]
        keys = _take(self.keys, np.tile(np.arange(size), len(names))) if size > 1 else []
        return [Table(title, [which, *keys], shown, notes)]

    def _conditions(self) -> list[Table]:
        names = [*CONDITIONS, CONDITIONAL_GAP]
        title = "Mukherjee & Sen's conditions: mean field is tight as p grows if tr(A²)/p → 0 and ‖A‖ stays bounded"
        if self.columns.observed.all():  # one data set is no sequence in p
            names, title = list(CONDITIONS[3:]), "What mean field can tell without the true evidence"
        shown = [self._column(name) for name in names if self._worth_showing(name)]
        return [Table(title, self.keys, shown)] if shown else []

    def _worth_showing(self, name: str) -> bool:
        """One optimum and a certificate in every run is the dull case, which `--columns` still shows."""
        return self.columns.has(name) and not (name in CONDITIONS[3:5] and (self.columns[name] == 1).all())

    def _rates(self, name: str) -> Table:
        keys, fits = self.groups.rates(name)
        p = self.groups.key("p")
        spans = [f"{p[fit.used].min()} to {p[fit.used].max()}" if len(fit.used) else "–" for _, fit in fits]
        shown = [
            Column("p", spans),
            Column("points", [Number(str(len(fit.used))) for _, fit in fits]),
            Column("power", [number(fit.power, fit.se) for _, fit in fits]),
        ]
        notes = ["A fit needs sound means of one sign at two or more values of p."]
        rows = self.groups.first[[groups[0] for groups, _ in fits]]
        title = f"{label(name)} as a power of p, with the fit's standard error"
        return Table(title, key_columns(self.groups, rows, keys), shown, notes if MISSING in shown[2].cells else [])


def _take(columns: list[Column], rows: Array) -> list[Column]:
    return [Column(header, [cells[row] for row in rows.tolist()]) for header, cells in columns]


def flat_summary(groups: Groups, names: Sequence[str]) -> dict[str, Array]:
    """For programs: a row a setting, with each column's mean, standard error and count of runs."""
    columns = groups.columns
    flat = {key: groups.key(key) for key in ("p", "n", "sigma2", "seed", *groups.keys)} | {"runs": groups.runs}
    for status in UNSOUND:
        flat[status] = np.bincount(groups.of[columns.with_status([status])], minlength=len(groups))
    unasked = (name for name in columns.needs if columns[name].dtype != object and not name.endswith("_se"))
    for name in [name for name in names or filter(columns.has, unasked) if name not in flat]:
        flat[name], flat[f"{name}_se"], flat[f"{name}_runs"] = groups.means(name)
    contest = ranking.contests(groups)
    if not names and (contest >= 0).any():
        flat["rank"] = ranking.rank(groups, contest, "log_evidence").rank
        flat["nmf_rank"] = ranking.rank(groups, contest, "nmf_log_evidence").rank
    return flat


def flat_rates(groups: Groups, name: str) -> dict[str, Array]:
    """For programs: a row a series."""
    keys, fits = groups.rates(name)
    first = [members[0] for members, _ in fits]
    return {key: groups.key(key)[first] for key in keys} | {
        "column": np.full(len(fits), name, object),
        "points": np.array([len(fit.used) for _, fit in fits]),
        "rate": np.array([fit.power for _, fit in fits]),
        "rate_se": np.array([fit.se for _, fit in fits]),
    }
