"""False discoveries, power, and coverage of the non-zero coefficients."""

import numpy as np
import pytest
from scipy import stats

import vireg
from vireg.methods.summaries import summarise

SPARSE = {"kind": "spike_slab", "inclusion": 0.3, "slab": {"kind": "normal", "sd": 2}}
NAMES = ("fdr", "power", "coverage_nonzero")


def of(inclusion, truth, under):
    inclusion, truth, under = (np.array(x, float) for x in (inclusion, truth, under))
    statistics, _ = summarise(truth, 1 + 0 * truth, 1 - inclusion, truth, {"<": under, "<=": under})
    return [statistics.get(name) for name in NAMES]


def test_the_definitions():
    assert of([0.9, 0.6, 0.7, 0.5, 0.1, 0], [1, 0, -2, 3, 4, 0], [0.5, 0.5, 0.01, 0.99, 1, 0.5]) == [1 / 3, 0.5, 0.25]
    assert of([0.1, 0.2], [1, 0], [0.5, 0.5]) == [0, 0, 1]
    assert of([0.9, 0.2], [0, 0], [0.5, 0.5]) == [1, None, None]


@pytest.mark.parametrize("method", ["nmf", "tap", "ep", "exact", "ais", "sis"])
def test_every_method_agrees_with_its_own_inclusions(method):
    problem = vireg.problem_from_config({"design": "gaussian", "p": 12, "n": 200, "prior": SPARSE, "seed": 3})
    result, real = vireg.solve(problem, method), problem.truth != 0
    selected = result.coefficients["inclusion"] > 0.5
    assert 0 < real.sum() < 12 and selected.any()
    assert result.statistics["fdr"] == pytest.approx(np.mean(~real[selected]))
    assert result.statistics["power"] == pytest.approx(np.mean(selected[real]))
    # Here the interval of every true zero holds it, which ties the two coverages.
    missed = (1 - result.statistics["coverage"]) * 12
    assert result.statistics["coverage_nonzero"] == pytest.approx(1 - missed / real.sum())


def test_the_limit_equals_the_scalar_channel():
    """y = β + Z is N(0, 1) for a zero and N(0, 5) otherwise, and is selected beyond a threshold."""
    threshold = np.sqrt(2.5 * np.log(0.7 / 0.3 * 5**0.5))
    false, power = 2 * stats.norm.sf([threshold, threshold / 5**0.5])
    config = {"design": "gaussian", "p": 10, "n": 1000, "prior": SPARSE, "methods": ["limit"]}
    row = vireg.run(config).iloc[0]
    assert row.limit_power == pytest.approx(power, abs=2e-3)
    assert row.limit_fdr == pytest.approx(0.7 * false / (0.7 * false + 0.3 * power), abs=2e-3)
