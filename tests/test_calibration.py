"""A slice of scripts/calibrate.py. With 120 problems, coverage has a standard error of 2%."""

import calibrate
import cases
import numpy as np
import pytest
from textbook import textbook_cost

from vireg.methods.sampling.sampler import Sampler


def faults(count, method):
    trials = [
        trial
        for index in range(5000, 5000 + count)
        for trial in calibrate.attempt("plain", index, [method], budget=1_000_000)
    ]
    assert not [trial for trial in trials if trial.status == "failed" or np.isnan(trial.error)]
    return calibrate.faults(trials, least=0.95 - 3 * (0.05 * 0.95 / count) ** 0.5)


@pytest.mark.parametrize("method", ["ais", "sis"])
def test_the_intervals_hold_the_truth(method):
    assert faults(120, method) == []


def test_a_biased_sampler_is_caught(monkeypatch):
    honest = Sampler.__init__

    def biased(self, *arguments):
        honest(self, *arguments)
        self._table[:, 2] *= 0.99  # each coordinate's own precision, at the start and along the path
        self._table[:, 4] *= 0.99

    monkeypatch.setattr(Sampler, "__init__", biased)
    for method in "ais", "sis":
        assert "misses by over 5" in " ".join(faults(25, method))


@pytest.mark.parametrize("name", ["normal", "three atoms", "spike, normal slab"])
def test_the_quadrature_that_stands_for_the_truth(name):
    from small import coupled

    from vireg.inference.table import solve

    problem, _ = coupled("dense", 3, cases.EVERYWHERE[name][0], 0.1)
    assert cases.quadrature(problem) == pytest.approx(solve("exact", problem).value, abs=1e-9)


def test_the_textbook_baseline_of_the_benchmark_is_right():
    known = cases.blocks(0)
    value, se, _ = textbook_cost(known.problem, 0.0, np.random.default_rng(0))
    assert abs(value - known.log_z) < 4 * se
