"""`vireg report`: results as a table with a row a setting, a run or a coefficient, in any format."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from vireg.errors import InputError, visible
from vireg.model.arrays import Array
from vireg.report import answer, formats, summary
from vireg.report.analysis import WHENCE_DRAWS, Analysis
from vireg.report.columns import Columns, in_own_units, pick
from vireg.report.formats import FOR_PROGRAMS, Column, Table, has_errors, name_of
from vireg.report.groups import UNSOUND, Groups, is_numeric
from vireg.report.headings import NO_LABELS, Labels, check_labels
from vireg.report.latex import latex
from vireg.report.numbers import COUNTS, Number, numbers, set_numbers
from vireg.report.settings import label, words
from vireg.study.phrases import suggest
from vireg.study.store.stored import Stored

if TYPE_CHECKING:
    import pandas as pd

VIEWS = ("summary", "runs", "coefficients", "sets")
FOR_PEOPLE = {"text": formats.text, "markdown": formats.markdown, "latex": latex}
FORMATS = (*FOR_PEOPLE, *FOR_PROGRAMS)
MAX_COEFFICIENTS = 5_000_000  # rows, which take some gigabytes as text


def table(
    stored: Stored,
    view: str = "summary",
    columns: Sequence[str] = (),
    rate: str | None = None,
    format: str = "text",
    labels: Labels = NO_LABELS,
) -> str:
    """The report. `columns` replaces those shown by default; `rate` names a column to fit a power of p to."""
    for name, value, choices in (("view", view, VIEWS), ("format", format, FORMATS)):
        if value not in choices:
            raise InputError(f"there is no {name} `{value}`. {suggest(value, choices)}", name)
    if rate and view != "summary":
        raise InputError(f"--rate is fitted to means over replicates, so it cannot go with --{view}.", "rate")
    names = list(dict.fromkeys(columns))
    if format in FOR_PROGRAMS:
        return FOR_PROGRAMS[format](_renamed(_flat(stored, view, names, rate), labels))
    tables = []
    if len(stored):
        groups = _groups(stored, view, names, rate)
        tables = _for_people(groups, view, names, rate)
        shown = [name_of(column.header) for each in tables for column in (*each.keys, *each.columns)]
        check_labels(labels, [*groups.columns.values, *shown])
    heading = Table(progress(stored) or ("" if tables else "There are no runs."), [], [])
    blocks = (block for each in (heading, *tables) for block in FOR_PEOPLE[format](each, labels))
    return "\n\n".join(filter(None, blocks)) + "\n"


def _renamed(columns: dict[str, Array], labels: Labels) -> dict[str, Array]:
    check_labels(labels if columns else NO_LABELS, columns)
    renamed = {labels.get(name, name): values for name, values in columns.items()}
    if len(renamed) < len(columns):
        raise InputError("--label would give two columns one name, which CSV and JSON cannot tell apart.")
    return renamed


def frame(stored: Stored, coefficients: bool = False) -> "pd.DataFrame":
    """Every column, with a row a run or a row a coefficient."""
    return as_frame(_flat(stored, "coefficients" if coefficients else "runs", [], None))


def as_frame(columns: dict[str, Array]) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(columns).infer_objects()


def predictions(found: dict[str, Array], format: str, binomial: bool) -> str:
    if format in FOR_PROGRAMS:
        return FOR_PROGRAMS[format](found)
    return "\n\n".join(filter(None, FOR_PEOPLE[format](answer.prediction_table(found, binomial))))


def failures(stored: Stored) -> str:
    """Each different traceback of the methods that raised an exception."""
    groups, blocks = Groups(Columns(stored)), []
    for method, answers in stored.methods.items():
        for text in filter(None, dict.fromkeys(answers.traceback)):
            heading = groups.account(method, np.flatnonzero(answers.traceback == text), f"{method} failed in {{}}.")
            blocks.append("\n".join(map(visible, [heading, *text.splitlines()])))
    return "\n\n".join(blocks) or "No method raised an exception."


def progress(stored: Stored) -> str:
    """A sentence on how many runs are done, or "" if all are."""
    if stored.done == stored.total:
        return ""
    return f"{stored.done:,} of {stored.total:,} runs are done. If no sweep is under way, run it again to go on."


def _flat(stored: Stored, view: str, names: list[str], rate: str | None) -> dict[str, Array]:
    if not len(stored):
        return {}
    groups = _groups(stored, view, names, rate)
    if view == "summary":
        return summary.flat_rates(groups, rate) if rate else summary.flat_summary(groups, names)
    rows = _in_order(groups)
    if view == "runs":
        flat = {name: _typed(name, values[rows]) for name, values in groups.columns.values.items()}
        return {name: pick(flat, name) for name in [*summary.row_keys(groups), "replicate", *names]} if names else flat
    if view == "sets":
        rows, flat = _sets(groups, rows)
        flat = {key: groups.columns[key][rows] for key in _identity(groups)} | flat
        return {name: pick(flat, name) for name in [*_identity(groups), "set", *names]} if names else flat
    rows, flat = _coefficients(groups, rows)
    keys = {key: groups.columns[key][rows] for key in ("p", "n", "sigma2", "seed", "replicate", *groups.keys)}
    if names:
        names = [*_identity(groups), "name", *names]
    return {name: pick(keys | flat, name) for name in names or keys | flat}


def _groups(stored: Stored, view: str, names: list[str], rate: str | None) -> Groups:
    columns = Columns(stored)
    averaged = [name for name in [*names, rate] if name in columns.needs] if view == "summary" else []
    return Groups(columns, list(filter(None, averaged)))


def _in_order(groups: Groups) -> Array:
    return np.lexsort([groups.columns["replicate"], groups.of])


def _identity(groups: Groups) -> list[str]:
    """The keys that tell the runs apart."""
    keys = summary.row_keys(groups) if len(groups) > 1 else []
    return [*keys, "replicate"] if len(groups) < len(groups.of) else keys


def _typed(name: str, values: Array) -> Array:
    if name not in COUNTS:
        return values
    return np.array([None if np.isnan(value) else COUNTS[name](value) for value in values], object)


def _coefficients(groups: Groups, rows: Array) -> tuple[Array, dict[str, Array]]:
    """The coefficients of some runs, end to end, and the run that each belongs to."""
    columns = groups.columns
    if (total := int(columns["p"].sum())) > MAX_COEFFICIENTS:
        raise InputError(
            f"these runs have {total:,} coefficients, and a table holds at most {MAX_COEFFICIENTS:,}. "
            "In place of the results file, give a config that describes fewer of its runs."
        )
    return _end_to_end(rows, [columns.coefficients(row) for row in rows])


def _sets(groups: Groups, rows: Array) -> tuple[Array, dict[str, Array]]:
    """The credible sets of some runs, end to end, and the run that each belongs to."""
    analyses = [Analysis(groups.columns, row) for row in rows]
    if not any(analysis.sets_were_sought for analysis in analyses):
        raise InputError(f"credible sets are for runs on observed data that have posterior draws. {WHENCE_DRAWS}")
    return _end_to_end(rows, [analysis.sets for analysis in analyses])


def _end_to_end(rows: Array, parts: list[dict[str, Array]]) -> tuple[Array, dict[str, Array]]:
    flat = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    return np.repeat(rows, [len(part["set"]) for part in parts]), flat


def _for_people(groups: Groups, view: str, names: list[str], rate: str | None) -> list[Table]:
    if view == "summary":
        return summary.Summary(groups).tables(names, rate)
    rows = _in_order(groups)
    if view == "runs":
        keys = [*summary.row_keys(groups), "replicate"]
        shown = [_run_column(groups.columns, name, rows) for name in names if name not in keys]
        heads, shown = summary.key_columns(groups, rows, keys), shown if names else _run_defaults(groups.columns, rows)
    elif view == "sets":
        rows, flat = _sets(groups, rows)
        if not len(rows):
            return [Table(answer.NO_SET, [], [])]
        cells = answer.set_columns(flat)
        heads = [*summary.key_columns(groups, rows, _identity(groups)), cells["set"]]
        shown = [pick(cells, name) for name in names or cells if name not in ("set", *_identity(groups))]
    else:
        rows, flat = _coefficients(groups, rows)
        heads = [*summary.key_columns(groups, rows, _identity(groups)), Column("name", flat.pop("name").tolist())]
        names = [name for name in names or _coefficient_defaults(flat) if name not in ("name", *_identity(groups))]
        shown = [Column(name, _coefficient_cells(flat, name)) for name in names]
    errors_note = ["± is the Monte Carlo error"] if has_errors([Table("", [], shown)]) else []
    title = " · ".join(summary.setting_words(groups) + errors_note)
    return [Table(title, heads, shown, [*groups.troubles(""), *summary.cautions(groups)])]


def _run_defaults(columns: Columns, rows: Array) -> list[Column]:
    """Whatever is not `ok`, so that no blank goes unexplained, then the sound values of the headline columns."""
    shown = [
        Column(label(name), numbers(columns.sound(name)[rows], _errors(columns, name, rows), name))
        for name in summary.headline(columns)
    ]
    faults: list[list[str]] = [[] for _ in rows]
    for bad in (*UNSOUND, "imprecise"):
        for method, answers in columns.methods.items():
            for row in np.flatnonzero(answers.status[rows] == bad):
                faults[row].append(f"{method} {bad}")
    remarks = [", ".join([*run[:2], "…"] if len(run) > 2 else run) or "ok" for run in faults]
    if len(set(columns["reference"]) - {None}) > 1:
        shown.append(_run_column(columns, "reference", rows))
    return [Column("status", remarks), *shown] if any(faults) else shown


def _run_column(columns: Columns, name: str, rows: Array) -> Column:
    """A column as it was stored. A value that is not sound is shown, since it was asked for by name, and says so."""
    values = _typed(name, columns[name][rows])
    if values.dtype.kind != "f":
        numeric = is_numeric(value for value in values if value is not None)
        return Column(label(name), [Number(words(value)) if numeric else words(value) for value in values.tolist()])
    cells = numbers(values, _errors(columns, name, rows), name)
    for row in np.flatnonzero(np.isfinite(values) & np.isnan(columns.sound(name)[rows])):
        cells[row] = cells[row]._replace(mark=" (not sound)")
    return Column(label(name), cells)


def _errors(columns: Columns, name: str, rows: Array) -> Array | None:
    return columns.errors[name][rows] if name in columns.errors else None


def _coefficient_cells(flat: dict[str, Array], name: str) -> list[Number]:
    """An interval's ends rest on draws, and have no more digits than those support."""
    values, (stem, _, kind) = pick(flat, name), name.rpartition("_")
    if kind in ("low", "high"):
        return list(map(answer.to_precision, values, flat[f"{stem}_sd"]))
    if name == "set":
        return set_numbers(values)
    return numbers(values, flat.get(f"{name}_se"))


def _coefficient_defaults(flat: dict[str, Array]) -> list[str]:
    """Like beside like; and no inclusion probabilities where the prior includes every coefficient."""
    names = [name for name, values in flat.items() if np.isfinite(values).any()]
    names = [name for name in names if not name.endswith("_se") and not name.startswith("ep_")]
    if not any((flat[name] < 1).any() for name in names if name.endswith("inclusion")):
        names = [name for name in names if not name.endswith("inclusion")]
    if in_own_units(flat):
        names = [name for name in names if "_effect" not in name]
    names = [name for name in names if name not in ("post_effect_sd", "nmf_effect_sd", "set")]
    kinds = ("truth", "mean", "sd", "inclusion", "low", "high", "effect")
    return sorted(names, key=lambda name: kinds.index("effect" if "_effect" in name else name.split("_")[-1]))
