"""Records in memory: one table, with a row for each run and task.

A command first enters every record that it asks for as `pending`, and then enters each again with its result.
`combine` reduces any number of such tables to one row a record, whatever their order and however they overlap. That
one operation is how a sweep resumes, how two commands share a file and how shards are read together.
"""

import json
import math
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from sys import intern
from typing import Any

import numpy as np

from vireg.methods.result import Result
from vireg.model.arrays import Array
from vireg.model.scales import Scales
from vireg.study.records import Outcome, Run
from vireg.study.store.packing import flatten_draws, flatten_fields

Record = dict[str, Any]
# Equal-length columns. A method's further numbers are under "column:NAME" and "statistic:NAME".
Ledger = dict[str, Array]

PENDING = "pending"
TEXT = ("run", "task", "method", "role", "response", "status", "note", "traceback")
JSON = ("config", "swept", "options", "names", "versions", "notes", "training")  # long and much repeated: interned
# Arrays by name; or, until they are loaded, where the file keeps them.
SUMMARIES = ("coefficients", "arrays", "training_arrays")
ARRAYS = (*SUMMARIES, "draws")
NUMBERS = ("asked", "value", "se", "seconds", *Scales._fields)
TYPES = dict.fromkeys(TEXT + JSON + ARRAYS, object) | dict.fromkeys(NUMBERS, float) | {"replicate": np.int64}
REQUEST = ("asked", "config", "swept")  # these follow the latest request; all else stays with the result
# What format version 2 added, as it is for a record of version 1.
ADDED = {"role": "", "traceback": "", "notes": "[]", "training": "null", "training_arrays": "{}", "draws": "{}"}


def requested(runs: Iterable[Run], asked: float) -> Ledger:
    """The pending records of a command that began at the time `asked`."""
    unanswered = {"status": PENDING, "note": "", "names": "null", "versions": "{}"} | dict.fromkeys(ARRAYS, "{}")
    return from_records(ADDED | request | unanswered for run in runs for request in _requests(run, asked))


def answered(run: Run, outcome: Outcome, asked: float, versions: str) -> list[Record]:
    """The records of those of the run's tasks that the outcome answers."""
    shared: Record = {"names": json.dumps(outcome.names), "versions": versions}
    shared["training"], shared["training_arrays"] = flatten_fields(outcome.training)
    if outcome.scales is not None:
        shared |= {name: float(value) for name, value in outcome.scales._asdict().items()}
    requests = (request for request in _requests(run, asked) if request["task"] in outcome.results)
    return [request | shared | _answer(outcome.results[request["task"]], outcome.truth) for request in requests]


def from_records(records: Iterable[Record]) -> Ledger:
    rows = list(records)
    types = TYPES | dict.fromkeys((name for row in rows for name in row if name not in TYPES), float)
    return {name: np.array([row.get(name, math.nan) for row in rows], dtype) for name, dtype in types.items()}


def keys(ledger: Ledger) -> list[tuple[str, str]]:
    return list(zip(ledger["run"], ledger["task"], strict=True))


def take(ledger: Ledger, rows: Sequence[int] | Array) -> Ledger:
    return {name: column[np.asarray(rows, np.intp)] for name, column in ledger.items()}


def settled(ledger: Ledger) -> set[tuple[str, str]]:
    """The records that need no computing."""
    return {key for key, rank in zip(keys(ledger), _ranks(ledger), strict=True) if rank == 2}


def combine(ledgers: Sequence[Ledger]) -> Ledger:
    """One row a record, in the order first met: its best result, and its latest request."""
    whole = {
        name: np.concatenate([part[name] if name in part else np.full(len(part["run"]), np.nan) for part in ledgers])
        for name in dict.fromkeys(name for part in ledgers for name in part)
    }
    rank, asked, swept = _ranks(whole), whole["asked"].tolist(), whole["swept"]
    best: dict[tuple[str, str], int] = {}
    latest: dict[tuple[str, str], int] = {}
    for row, key in enumerate(keys(whole)):
        held, last = best.setdefault(key, row), latest.setdefault(key, row)
        if rank[row] > rank[held] or rank[row] == rank[held] == 1:
            best[key] = row
        older, newer = (last, row) if asked[row] >= asked[last] else (row, last)
        swept[newer] = _union(swept[older], swept[newer])
        latest[key] = newer
    return take(whole, list(best.values())) | take({name: whole[name] for name in REQUEST}, list(latest.values()))


def without_abandoned(ledger: Ledger, at_work: set[float], wanted: set[tuple[str, str]]) -> Ledger:
    """Leave out the pending records whose command is no longer at work, unless they are still wanted."""
    rows = enumerate(zip(keys(ledger), ledger["status"], ledger["asked"].tolist(), strict=True))
    return take(
        ledger, [row for row, (key, status, asked) in rows if status != PENDING or asked in at_work or key in wanted]
    )


def narrow(ledger: Ledger, runs: Iterable[Run]) -> Ledger:
    """Just the records that `runs` ask for, described as they describe them; those not held are pending."""
    wanted = combine([requested(runs, asked=0)])
    whole = combine([wanted, ledger])
    return take(whole, np.arange(len(wanted["run"]))) | {name: wanted[name] for name in REQUEST}


def _requests(run: Run, asked: float) -> Iterator[Record]:
    shared = {"run": run.key, "replicate": run.replicate, "response": run.response, "asked": asked}
    shared |= {"config": intern(json.dumps(run.config)), "swept": intern(json.dumps(run.swept))}
    shared |= {name: run.config[name] for name in ("p", "n", "sigma2") if isinstance(run.config.get(name), int | float)}
    for task in run.tasks:
        yield shared | {
            "task": task.key,
            "method": task.method,
            "role": task.role,
            "options": intern(json.dumps(task.options)),
        }


def _answer(result: Result, truth: Array | None) -> Record:
    numbers = {"value": result.value, "se": result.se, "seconds": result.seconds}
    numbers |= {f"column:{name}": value for name, value in result.columns.items()}
    numbers |= {f"statistic:{name}": value for name, value in result.statistics.items()}
    return {name: float(value) for name, value in numbers.items()} | {
        "status": result.status,
        "note": result.note,
        "notes": intern(json.dumps(list(result.notes))),
        "traceback": result.traceback,
        "coefficients": result.coefficients | ({} if truth is None else {"truth": truth}),
        "arrays": result.arrays,
        "draws": flatten_draws(result.draws),
    }


def _ranks(ledger: Ledger) -> list[int]:
    return [{PENDING: 0, "failed": 1}.get(status, 2) for status in ledger["status"]]


@lru_cache(maxsize=1024)
def _union(older: str, newer: str) -> str:
    """A key that was once swept stays so, also after `vireg run` has asked for the same record."""
    return json.dumps(json.loads(older) | json.loads(newer))
