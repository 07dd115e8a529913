"""Results as reports see them: columns with a row a run, and each method's answer beside the others.

A run may hold several records for one method, made with different options or revisions. The one last asked for is
shown. If an option of the method was swept, the run has a row for each value of that option instead.
A statistic whose formula was changed keeps its name for the latest formula, and is NAME[FORMULA] for the others.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from vireg.inference.answers import Answers, objects
from vireg.inference.table import METHODS
from vireg.methods.result import SOUND, Draws, Note
from vireg.model.arrays import Array
from vireg.model.scales import Scales
from vireg.study.data.training import Training
from vireg.study.records import Outcome, Run
from vireg.study.store import ledger
from vireg.study.store.ledger import PENDING, SUMMARIES, Ledger
from vireg.study.store.packing import restore_draws

Load = Callable[[set[str], Sequence[str]], Ledger]


class Described(NamedTuple):
    """A setting, as `Run.config` and `Run.swept` give it, with the method options of the records that are shown."""

    config: dict[str, Any]
    swept: dict[str, Any]


class Details(NamedTuple):
    """One row's arrays."""

    names: tuple[str, ...] | None
    truth: Array | None
    coefficients: dict[str, dict[str, Array]]  # by method, as in `Result`; only methods that gave some
    arrays: dict[str, dict[str, Array]]  # likewise
    training: Training | None = None  # of observed data


@dataclass(frozen=True)
class Stored:
    """Finished runs, in the order first asked for. Text columns have dtype object; numbers are floats."""

    key: Array
    replicate: Array  # integers
    response: Array
    asked: Array  # when a command last asked for any of the row's methods
    setting: Array  # each row's index in `settings`
    settings: list[Described]
    scales: Scales  # of columns; `baseline` and `yty` are NaN where no data were drawn
    methods: dict[str, Answers]  # those that some row has, in the order of METHODS
    done: int  # runs that have every record asked for
    total: int  # runs asked for: more than `done` while a sweep is under way, or after it was stopped
    _tasks: dict[str, Array] = field(repr=False)
    _load: Load = field(repr=False)

    def __len__(self) -> int:
        return len(self.key)

    @staticmethod
    def from_outcomes(pairs: Iterable[tuple[Run, Outcome]]) -> "Stored":
        """Results that were never in a file."""
        records = ledger.from_records(record for pair in pairs for record in ledger.answered(*pair, 0, "{}"))
        return Stored.from_ledger(ledger.combine([records]), lambda runs, kinds: records)

    @staticmethod
    def from_ledger(records: Ledger, load: Load) -> "Stored":
        """`load` gives the records again, with some kinds of arrays for the named runs."""
        rows, unfinished = _choose(records)
        records = _separate_formulas(records)
        first = np.array([next(iter(row.values())) for row in rows], np.intp)
        present = dict.fromkeys(method for row in rows for method in row)
        order = [method for method in dict.fromkeys([*METHODS, *present]) if method in present]
        chosen = {method: np.array([row.get(method, -1) for row in rows], np.intp) for method in order}
        total = len(set(records["run"]))
        return Stored(
            records["run"][first],
            records["replicate"][first],
            records["response"][first],
            np.fmax.reduce([np.zeros(len(rows)), *(_pick(records["asked"], index) for index in chosen.values())]),
            *_describe(records, rows),
            Scales(*(_any_known(records[name], chosen.values(), len(rows)) for name in Scales._fields)),
            {method: _answers(records, method, index) for method, index in chosen.items()},
            total - unfinished,
            total,
            {method: _pick(records["task"], index) for method, index in chosen.items()},
            load,
        )

    @cached_property
    def details(self) -> list[Details]:
        """Each row's per-coefficient and other arrays, which are read when this is first used."""
        records = self._load(set(self.key), SUMMARIES)
        place = {key: row for row, key in enumerate(ledger.keys(records))}
        names = cache(lambda text: tuple(json.loads(text) or ()))
        parse, details = cache(json.loads), []
        for row, run in enumerate(self.key):
            held = {method: place[run, tasks[row]] for method, tasks in self._tasks.items() if tasks[row]}
            coefficients = {method: dict(records["coefficients"][at]) for method, at in held.items()}
            truths = [arrays.pop("truth") for arrays in coefficients.values() if "truth" in arrays]
            trainings = (
                Training(**fields, **records["training_arrays"][at])
                for at in held.values()
                if (fields := parse(records["training"][at]))
            )
            details.append(
                Details(
                    next(filter(None, (names(records["names"][at]) for at in held.values())), None),
                    truths[0] if truths else None,
                    {method: arrays for method, arrays in coefficients.items() if arrays},
                    {method: records["arrays"][at] for method, at in held.items() if records["arrays"][at]},
                    next(trainings, None),
                )
            )
        return details

    def draws(self, row: int, method: str) -> Draws | None:
        """They are large, and so are read only here."""
        records = self._load({self.key[row]}, ["draws"])
        at = ledger.keys(records).index((self.key[row], self._tasks[method][row]))
        return restore_draws(records["draws"][at], int(self.scales.p[row]))


def _choose(records: Ledger) -> tuple[list[dict[str, int]], int]:
    """Each row's record for each of its methods, and the number of runs that still wait for a record."""
    held: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for index, (run, method) in enumerate(zip(records["run"], records["method"], strict=True)):
        held[run][method].append(index)
    pending = (records["status"] == PENDING).tolist()
    rows, unfinished = [], 0
    for methods in held.values():
        shown, waiting = {}, False
        for method, indices in methods.items():
            variants = _variants(records, method, indices) if len(indices) > 1 else [indices]
            waiting |= any(pending[variant[-1]] for variant in variants)
            finished = ([index for index in variant if not pending[index]] for variant in variants)
            if latest := [variant[-1] for variant in finished if variant]:
                shown[method] = latest
        unfinished += waiting
        if shown:
            rows += [dict(zip(shown, choice, strict=True)) for choice in product(*shown.values())]
    return rows, unfinished


def _separate_formulas(records: Ledger) -> Ledger:
    """The records with a column for each formula that a statistic has had."""
    by_age = dict.fromkeys(records["config"][np.argsort(-records["asked"], kind="stable")])
    configs: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))  # by name and formula, latest first
    for config in by_age:
        for name, formula in json.loads(config).get("statistics", {}).items():
            configs[name][str(formula)].add(config)
    records = dict(records)
    for name, formulas in configs.items():
        for formula in list(formulas)[1:]:
            older = np.array([config in formulas[formula] for config in records["config"]])
            for suffix in ("", "_se"):
                if (column := records.get(key := f"statistic:{name}{suffix}")) is not None:
                    records[key] = np.where(older, np.nan, column)
                    records[f"statistic:{name}[{formula}]{suffix}"] = np.where(older, column, np.nan)
    return records


def _variants(records: Ledger, method: str, indices: list[int]) -> list[list[int]]:
    """One run's records for one method, grouped by the values of its swept options; in each, the last asked is last."""
    swept = {key for index in indices for key in json.loads(records["swept"][index])}
    groups = defaultdict(list)
    for index in indices:
        options = json.loads(records["options"][index]).items()
        varied = [pair for pair in options if pair[1] is not None and {method, f"{method}.{pair[0]}"} & swept]
        groups[json.dumps(sorted(varied))].append(index)
    return [sorted(group, key=records["asked"].__getitem__) for group in groups.values()]


def _describe(records: Ledger, rows: list[dict[str, int]]) -> tuple[Array, list[Described]]:
    """Each row's setting as last asked for, with each method's options as they were for the record shown."""
    asked, parse = records["asked"].tolist(), cache(json.loads)
    requests = list(zip(records["method"], records["config"], records["swept"], strict=True))
    numbers: dict[tuple[tuple[str, str, str], ...], int] = {}
    by_age = (tuple(requests[index] for index in sorted(row.values(), key=asked.__getitem__)) for row in rows)
    setting = np.array([numbers.setdefault(row, len(numbers)) for row in by_age], np.intp)
    settings = []
    sources: dict[Any, Any] = {}
    for row in numbers:
        config = dict(parse(row[-1][1]))
        if "digest" in config:  # the same numbers are one source, whatever their file's name and layout
            section = "data" if "data" in config else "design"
            config[section] = sources.setdefault((config["digest"], config[section].get("kind")), config[section])
        swept: dict[str, Any] = {}
        for method, own_config, own_swept in row:
            if method in parse(own_config):
                config[method] = parse(own_config)[method]
            others = {*METHODS, *(other for other, _, _ in row)} - {method}
            swept |= {key: value for key, value in parse(own_swept).items() if key.split(".")[0] not in others}
        settings.append(Described(config, swept))
    return setting, settings


def _answers(records: Ledger, method: str, index: Array) -> Answers:
    def further(prefix: str) -> dict[str, Array]:
        named = {name.removeprefix(prefix): _pick(records[name], index) for name in records if name.startswith(prefix)}
        return {name: column for name, column in named.items() if not np.isnan(column).all()}

    def text(name: str) -> Array:
        return _pick(records[name], index)

    return Answers(
        METHODS[method].role if method in METHODS else max(text("role")) or "approximation",
        text("status"),
        objects(map(_notes, text("notes"), text("note"), text("status"))),
        traceback=text("traceback"),
        columns=further("column:"),
        statistics=further("statistic:"),
        **{name: _pick(records[name], index) for name in ("value", "se", "seconds")},
    )


@lru_cache(maxsize=1024)
def _notes(coded: str, text: str, status: str) -> tuple[Note, ...]:
    """A record of version 1 has only the text."""
    if notes := tuple(Note(code, _printable(own), severity) for code, own, severity in json.loads(coded or "[]")):
        return notes
    return (Note("", text, "warning" if status in SOUND else "error"),) if text else ()


def _printable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\x00")


def _pick(column: Array, index: Array) -> Array:
    picked = column[index]
    picked[index < 0] = "" if column.dtype == object else np.nan
    return picked


def _any_known(column: Array, indices: Iterable[Array], size: int) -> Array:
    """A run's constant, from whichever of its records has it: `limit` alone draws no data."""
    known = np.full(size, np.nan)
    for index in indices:
        known = np.where(np.isnan(known), _pick(column, index), known)
    return known
