from dataclasses import replace

import numpy as np
import pytest

import vireg
from vireg.model.problem import Setting
from vireg.study.compute.run import compute
from vireg.study.config import parse

SMALL = {"design": "spiked", "prior": "uniform", "p": 8, "n": 30}


def results(run):
    outcome = compute(run)
    return {task.method: outcome.results[task.key] for task in run.tasks}


def x_and_noise(replicate=0, **keys):
    problem = vireg.problem_from_config(SMALL | keys, replicate)
    xtx = problem.precision() * problem.sigma2
    return np.append(xtx, (problem.data.xty - xtx @ problem.truth) / problem.setting.noise_sd)


@pytest.mark.parametrize("shape", [{}, {"design": "bernoulli"}, {"design": "anova", "n": 16}, {"n": 5}])
def test_x_and_the_standardised_noise_are_shared(shape):
    plain = x_and_noise(**shape)
    for change in [{"prior": "rademacher"}, {"prior": "sphere"}, {"sigma2": 4}, {"true_sigma2": 9}, {"signal": "x"}]:
        np.testing.assert_allclose(x_and_noise(**shape, **change), plain, atol=1e-12)
    for change in [{"replicate": 1}, {"seed": 1}, {"seed": 2**64}, {"seed": 2**127}]:
        assert not np.allclose(x_and_noise(**shape, **change), plain)


def test_a_seed_is_not_another_seeds_replicate():
    assert not np.allclose(x_and_noise(seed=1), x_and_noise(replicate=1))


def test_numbers_depend_neither_on_the_grid_nor_on_the_other_methods():
    (alone,) = parse(SMALL | {"methods": ["ais"]}).runs(sweep=False)
    grid = parse(SMALL | {"methods": ["sis", "nmf", "ais"], "replicates": 2, "sweep": {"p": [6, 8]}}).runs(sweep=True)
    assert grid[2].key == alone.key
    value = results(alone)["ais"].value
    assert results(grid[2])["ais"].value == pytest.approx(value, rel=1e-9)
    assert results(replace(grid[2], tasks=grid[2].tasks[2:]))["ais"].value == pytest.approx(value, rel=1e-9)


def test_limits_alone_draw_no_data():
    config = {"design": "gaussian", "prior": "sphere", "p": 10**9, "n": "2*p", "sigma2": 0.5, "methods": ["replica"]}
    (run,) = parse(config).runs(sweep=False)
    outcome = compute(run)
    assert outcome.scales is None
    assert outcome.results[run.tasks[0].key].value == pytest.approx(-1.494367, abs=1e-6)


def test_a_failed_draw_fails_only_the_methods_that_need_data(monkeypatch):
    monkeypatch.setattr(Setting, "draw", lambda *_: 1 / 0)
    found = results(parse(SMALL | {"methods": ["nmf", "limit"]}).runs(sweep=False)[0])
    assert (found["nmf"].status, found["limit"].status) == ("failed", "ok")
    assert "ZeroDivisionError" in found["nmf"].note


def test_correlation_may_depend_on_p():
    design = {"kind": "gaussian", "correlation": "4/p"}
    problem = vireg.problem_from_config(SMALL | {"design": design, "n": 10**12})
    np.testing.assert_allclose(problem.precision()[0], 0.5 ** np.arange(8), atol=1e-5)
