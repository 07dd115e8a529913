"""Runs and outcomes with made-up numbers, for tests of storing that need no method."""

import json

import numpy as np

from vireg.methods.result import Result
from vireg.model.scales import Scales
from vireg.study import store
from vireg.study.records import Outcome, Run, Task
from vireg.study.store import ledger, parts


def run(p=3, replicate=0, methods=("nmf", "ais"), se=None, swept=(), revision=1, seed=0, work=1.0, memory=0):
    options = {"ais": {"se": se} if se else {}}
    tasks = tuple(Task(f"{name}-{revision}-{options.get(name)}", name, options.get(name, {})) for name in methods)
    config = {"p": p, "n": 10 * p, "sigma2": 0.5, "seed": seed, "methods": list(methods), "ais": {"se": se}}
    values = {key: {"p": p, "ais.se": se}[key] for key in swept}
    return Run(f"run-{p}-{replicate}", config, replicate, tasks, values, {}, f"y-{p}-{replicate}", memory, work)


def outcome(run, value=1.0, status="ok"):
    p = run.config["p"]
    results = {
        task.key: Result(status, value + place, coefficients={"mean": np.arange(p) + value + place})
        for place, task in enumerate(run.tasks)
    }
    return Outcome(results, Scales(-2.0, 7.0, 10 * p, p, 0.5), -np.arange(p) - 1.0)


def save(path, run, outcome, asked=1.0):
    """As a sweep does when a run ends."""
    parts.save(path, ledger.answered(run, outcome, asked, json.dumps({"vireg": "0.1.0"})))


def fill(path, runs, value=1.0, asked=1.0, status="ok"):
    """As a whole command does."""
    store.merge(path, ledger.requested(runs, asked))
    for each in runs:
        save(path, each, outcome(each, value, status), asked)
    store.merge(path)
