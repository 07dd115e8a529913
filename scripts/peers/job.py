"""What the benchmark asks of a driver, and how the driver answers. job.R is the same for R.

A driver's one argument is a folder with job.json and its arrays, as column-major float64. It prints a line of JSON for
each seed. Estimates are of L = log ∫ exp(hᵀβ − βᵀJβ/2) dπ(β). Drivers run in the peers' Python, which has no vireg.
"""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace

import numpy as np


def read() -> SimpleNamespace:
    folder = Path(sys.argv[1])
    job = json.loads((folder / "job.json").read_text())
    arrays = {name: np.fromfile(folder / name).reshape(shape, order="F") for name, shape in job["shapes"].items()}
    return SimpleNamespace(**job, **arrays)


def answer(job: SimpleNamespace, version: str, estimate: Callable[[int], float]) -> None:
    for seed in job.seeds:
        start = time.process_time()
        value = float(estimate(seed))
        seconds = time.process_time() - start
        print(json.dumps({"version": version, "estimate": value if np.isfinite(value) else None, "seconds": seconds}))
