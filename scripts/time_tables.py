"""What reading a large table costs, beside its floor: pandas.read_csv and one XᵀX.

    python scripts/time_tables.py [--rows 100000] [--columns 1000]

Each measurement is a fresh process on one BLAS thread. The tables, about 750 MB each, go in a temporary folder.
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from tabulate import tabulate
from threadpoolctl import threadpool_limits

from vireg.study.data import DataSource, read_data

BLOCK = 1000  # distinct rows, repeated: formatting numbers is far slower than reading them
FORMS = {  # the separator, the decimal mark, the share of missing cells, and the config's keys
    "plain": (",", ".", 0.0, {}),
    "decimal commas, 1% missing, covariates, standardized": (
        ";",
        ",",
        0.01,
        {"impute": "mean", "covariates": ["x1", "x2"], "standardize": True},
    ),
}


def write(path: Path, rows: int, columns: int, separator: str, decimal: str, missing: float) -> None:
    rng = np.random.default_rng(0)
    values = rng.standard_normal((BLOCK, columns)).round(4)
    values[:, 1:][rng.random((BLOCK, columns - 1)) < missing] = np.nan
    frame = pd.DataFrame(values, columns=["y", *(f"x{j}" for j in range(1, columns))])
    header, *lines = frame.to_csv(sep=separator, decimal=decimal, index=False).splitlines(keepends=True)
    with path.open("w") as file:
        file.write(header)
        file.writelines(lines[row % BLOCK] for row in range(rows))


def floor(path: Path, form: str) -> float:
    start = time.process_time()
    frame = pd.read_csv(path, sep=FORMS[form][0], decimal=FORMS[form][1])
    reading = time.process_time() - start
    x = frame.to_numpy()
    start = time.process_time()
    x.T @ x
    return reading + time.process_time() - start


def ours(path: Path, form: str) -> float:
    start = time.process_time()
    read_data(DataSource(file=path.name, response="y", **FORMS[form][3]), path.parent)
    return time.process_time() - start


def measure(function: Callable[[Path, str], float], path: Path, form: str) -> tuple[float, float]:
    """CPU seconds, and peak GB."""
    with threadpool_limits(1):
        seconds = function(path, form)
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        1e9 if sys.platform == "darwin" else 1e9 / 1024
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--columns", type=int, default=1000)
    options = parser.parse_args()
    rows = []
    with (
        tempfile.TemporaryDirectory() as folder,
        multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool,
    ):
        path = Path(folder, "table.csv")
        for form, (separator, decimal, missing, _) in FORMS.items():
            write(path, options.rows, options.columns, separator, decimal, missing)
            (least, _), (seconds, memory) = (pool.apply(measure, (function, path, form)) for function in (floor, ours))
            rows.append([form, least, seconds, seconds / least, memory])
    print(tabulate(rows, ["table", "floor, CPU s", "vireg, CPU s", "ratio", "peak GB"], "github", floatfmt=".2f"))


if __name__ == "__main__":
    main()
