"""What an analyst's answers cost, in CPU seconds, from the command line and from Python.

python scripts/time_answers.py [P ...]

Each table has 500 rows and five effects. `run` and `fit` include the methods; `answers` is the part of them that makes
the intervals, sets and kept draws.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
from tabulate import tabulate

import vireg
from vireg.study.compute import run

ROWS = 500
COMMANDS = {
    "run": "run c.yaml",
    "sets": "report c.h5 --sets",
    "predict": "predict c.h5 table.csv",
    "draws": "draws c.h5 -o draws.nc",
    "draws as CSV": "draws c.h5 -o draws.csv",
    "plot": "plot c.h5 -o figure.png",
}


def seconds(action: Callable[[], object]) -> float:
    def used() -> float:
        return time.process_time() + os.times().children_user + os.times().children_system

    start = used()
    action()
    return used() - start


def measure(p: int, prior: object) -> tuple[dict[str, float], dict[str, float]]:
    rng = np.random.default_rng(p)
    x = rng.binomial(2, 0.3, (ROWS, p))
    table = pd.DataFrame(x).add_prefix("v").assign(y=x[:, :5].sum(axis=1) / 2 + rng.standard_normal(ROWS))
    table.to_csv("table.csv", index=False)
    model = {"prior": prior, "sigma2": 1}
    Path("c.yaml").write_text(json.dumps(model | {"data": {"file": "table.csv", "response": "y"}}))
    shell = {
        name: seconds(
            lambda line=line: subprocess.run(
                [sys.executable, "-m", "vireg", *line.split()], check=True, capture_output=True
            )
        )
        for name, line in COMMANDS.items()
    }
    fits, calls, with_answers = [], [], run.with_answers
    run.with_answers = lambda *arguments: calls.append(arguments) or with_answers(*arguments)
    python = {"run": seconds(lambda: fits.append(vireg.fit(table, "y", **model)))}
    run.with_answers, (fit,) = with_answers, fits
    actions = {
        "answers": lambda: [with_answers(*arguments) for arguments in calls],
        "sets": lambda: fit.sets,
        "predict": lambda: fit.predict(table),
        "draws": fit.draws,
        "plot": lambda: fit.plot().savefig("figure.png"),
    }
    return shell, python | {name: seconds(action) for name, action in actions.items()}


def main(sizes: list[int]) -> None:
    rows = []
    for p in [10, *sizes]:  # the first round loads the libraries
        spike = {"kind": "spike_slab", "inclusion": min(0.3, 5 / p), "slab": "normal"}
        for name, prior in {"spike and slab": spike, "normal": {"kind": "normal", "sd": p**-0.5}}.items():
            with tempfile.TemporaryDirectory() as folder, chdir(folder):
                shell, python = measure(p, prior)
            rows += [
                {"p": p, "prior": name, "from": way} | times for way, times in (("shell", shell), ("Python", python))
            ]
    print(tabulate(rows[4:], "keys", floatfmt=".3f"))


if __name__ == "__main__":
    main([int(word) for word in sys.argv[1:]] or [10, 10_000])
