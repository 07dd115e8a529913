"""A results file of format version 1 opens whole.

Commit c1a6ce4 wrote version1/released.h5, and printed the two tables beside it with `vireg report --format csv`. It has
simulated runs of every method with a user's statistic, and Longley's data. None of the three may ever be written again.
"""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import vireg

FOLDER = Path(__file__).parent / "version1"
VIEWS = {"runs.csv": False, "coefficients.csv": True}


def assert_holds(table, name):
    released = pd.read_csv(FOLDER / name, dtype={"digest": str})
    assert set(released) <= set(table)
    for column, values in released.items():
        found = table[column]
        if values.dtype.kind in "fi" and values.notna().any():
            np.testing.assert_allclose(found.astype(float), values, rtol=1e-12, atol=1e-14, err_msg=column)
        else:
            assert found.astype(object).fillna("").tolist() == values.astype(object).fillna("").tolist(), column


@pytest.mark.parametrize("name", VIEWS)
def test_it_gives_the_released_values(name):
    table = vireg.load(FOLDER / "released.h5", coefficients=VIEWS[name])
    assert len(table) == (38 if VIEWS[name] else 6)
    assert_holds(table, name)


def test_it_keeps_them_when_runs_are_added(tmp_path):
    path = shutil.copy(FOLDER / "released.h5", tmp_path)
    vireg.run({"design": "gaussian", "prior": "normal", "p": 3, "n": 5, "methods": ["nmf", "exact"]}, path)
    assert vireg.load(path)["p"].tolist() == [6, 6, 6, 6, 3, 8, 6]
    for name, coefficients in VIEWS.items():
        assert_holds(vireg.load(path, coefficients=coefficients).query("n != 5"), name)
