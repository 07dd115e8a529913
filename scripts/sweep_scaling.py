"""What a sweep costs beyond its methods, and what a second core gains. Run it on an otherwise idle machine.

    python scripts/sweep_scaling.py overhead [RUNS]...    default: 10000 100000
    python scripts/sweep_scaling.py speedup [SECONDS]     default: 60

The overhead is the whole command less the methods' own seconds, so it includes starting up, drawing the data and
writing the file.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from vireg.study import store

TINY = {"design": "gaussian", "prior": "rademacher", "n": 20, "methods": ["nmf"], "sweep": {"p": list(range(2, 12))}}
MEDIUM = {"design": "spiked", "prior": "uniform", "n": "p^1.5", "sweep": {"p": [100, 200, 400]}}


def timed(*arguments: object) -> tuple[float, float]:
    """The wall and CPU seconds of a vireg command."""
    before, began = os.times(), time.perf_counter()
    subprocess.run([sys.executable, "-m", "vireg", *map(str, arguments)], check=True, capture_output=True)
    return time.perf_counter() - began, sum(os.times()[2:4]) - sum(before[2:4])


def sweep(folder: Path, config: dict, replicates: int, jobs: int) -> tuple[Path, float, float]:
    path = Path(tempfile.mkdtemp(dir=folder), "config.yaml")
    path.write_text(json.dumps(config | {"replicates": replicates}))
    out = path.with_suffix(".h5")
    return out, *timed("sweep", path, "-o", out, "--jobs", jobs)


def method_seconds(out: Path) -> float:
    return sum(np.nansum(answers.seconds) for answers in store.read([out]).methods.values())


def overhead(folder: Path, *counts: int) -> None:
    sweep(folder, TINY, 1, jobs=1)  # compiles
    for count in counts or (10_000, 100_000):
        out, wall, cpu = sweep(folder, TINY, count // len(TINY["sweep"]["p"]), jobs=1)
        inside, (report_wall, report_cpu) = method_seconds(out), timed("report", out)
        print(
            f"{count:,} runs: {1e3 * (wall - inside) / count:.2f} ms a run outside the methods"
            f" ({1e3 * cpu / count:.2f} ms of CPU with them); {out.stat().st_size / count:.0f} bytes a run;"
            f" report {report_wall:.2f} s ({report_cpu:.2f} s of CPU)"
        )


def speedup(folder: Path, seconds: int = 60) -> None:
    replicates = max(2, round(3 * seconds / method_seconds(sweep(folder, MEDIUM, 3, jobs=1)[0])))
    (_, one, one_cpu), (out, two, two_cpu) = (sweep(folder, MEDIUM, replicates, jobs) for jobs in (1, 2))
    print(f"one core {one:.1f} s ({one_cpu:.1f} s of CPU), two {two:.1f} s ({two_cpu:.1f} s): {one / two:.2f} times")
    print(f"with two, {method_seconds(out) / two:.2f} methods were under way on average")


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1] not in ("overhead", "speedup"):
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as name:
        {"overhead": overhead, "speedup": speedup}[sys.argv[1]](Path(name), *map(int, sys.argv[2:]))
