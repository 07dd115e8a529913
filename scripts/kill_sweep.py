"""Kill a sweep with SIGKILL at random moments, and check what is left each time.

    python scripts/kill_sweep.py [KILLS] [SEED]

After each kill, every run that could be read just before must still be there, and no worker may live on. The sweep is
then started again, one time in four with two workers. Whenever it gets to its end, its numbers must equal an unbroken
sweep's, and a new file is begun.
"""

import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

from vireg.study import store

CONFIG = {
    "design": "spiked",
    "prior": "uniform",
    "n": "p^1.5",
    "replicates": 10,
    "methods": ["nmf", "ais"],
    "sweep": {"p": [10, 20, 40]},
}


def start(config: Path, out: Path, *options: str, **keywords) -> subprocess.Popen:
    """`vireg sweep`, in a session of its own so that its workers can be told from other processes."""
    command = [sys.executable, "-m", "vireg", "sweep", str(config), "-o", str(out), *options]
    # A shell starts background jobs with Ctrl-C ignored. A child inherits that, but not a handler.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        return subprocess.Popen(command, start_new_session=True, stderr=subprocess.PIPE, text=True, **keywords)
    finally:
        signal.signal(signal.SIGINT, before)


def survivors(sweep: subprocess.Popen, patience: float = 10) -> list[int]:
    """The processes of an ended sweep that are still alive after `patience` seconds."""
    deadline = time.monotonic() + patience
    while True:
        alive = []
        for pid in psutil.pids():
            with suppress(psutil.NoSuchProcess, ProcessLookupError):
                if os.getsid(pid) == sweep.pid and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                    alive.append(pid)
        if not alive or time.monotonic() > deadline:
            return alive
        time.sleep(0.02)


def finished(out: Path) -> set[str]:
    return set(store.read([out]).key) if out.exists() else set()


def numbers(*paths: Path) -> dict[tuple[str, ...], np.ndarray]:
    """Every stored number but the timings, by run, method, status and name."""
    stored, found = store.read(paths), {}
    for row, (key, details) in enumerate(zip(stored.key, stored.details, strict=True)):
        for method, answers in stored.methods.items():
            columns = {"value": answers.value, "se": answers.se} | answers.columns | answers.statistics
            named = {name: column[row] for name, column in columns.items()}
            named |= details.coefficients.get(method, {}) | details.arrays.get(method, {})
            found |= {(key, method, answers.status[row], name): value for name, value in named.items()}
    return found


def assert_equal(actual: dict, expected: dict) -> None:
    assert expected and actual.keys() == expected.keys(), actual.keys() ^ expected.keys()
    for key, value in expected.items():
        np.testing.assert_allclose(actual[key], value, rtol=1e-9, err_msg=str(key))


def kill(sweep: subprocess.Popen, out: Path) -> None:
    """Kill the command alone, as the system does when memory runs out, and check what is left."""
    before = finished(out)
    sweep.kill()
    sweep.wait()
    assert not survivors(sweep), "a worker outlived the sweep"
    sweep.stderr.close()
    assert before <= finished(out), "a finished run was lost"


def main(kills: int = 100, seed: int = 0) -> None:
    rng, killed, midway, resumed = random.Random(seed), 0, 0, 0
    with tempfile.TemporaryDirectory() as name:
        (config := Path(name, "config.yaml")).write_text(json.dumps(CONFIG))
        seconds = {}
        for index, jobs in enumerate("121"):  # the first may compile
            began, out = time.monotonic(), Path(name, f"unbroken{index}.h5")
            assert start(config, out, "--jobs", jobs).wait() == 0
            seconds[jobs] = time.monotonic() - began
        expected, runs = numbers(out), len(finished(out))
        while killed < kills:
            out, before = Path(name, f"{resumed}.h5"), killed
            while True:
                sweep = start(config, out, "--jobs", jobs := rng.choice("1112"))
                with suppress(subprocess.TimeoutExpired):
                    assert sweep.wait(rng.uniform(0, seconds[jobs]) if killed < kills else None) == 0, (
                        sweep.stderr.read()
                    )
                    break
                kill(sweep, out)
                killed, midway = killed + 1, midway + (0 < len(finished(out)) < runs)
            assert_equal(numbers(out), expected)
            out.unlink()
            resumed += killed > before
    print(f"{killed} kills of a sweep of {runs} runs, {midway} of them with some runs done.")
    print(f"No run was lost, no worker was left, and all {resumed} resumed sweeps equalled the unbroken one.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
