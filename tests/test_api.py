import random
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import multivariate_normal

import vireg
from vireg import api
from vireg.report.describe import describe
from vireg.study.compute.run import compute
from vireg.study.config import load
from vireg.study.store.stored import Stored

DOCS = Path(__file__).parents[1] / "docs"
X, Y = np.array([[1.0, 0.5], [0.2, -1], [2, 1]]), np.array([1.0, -1, 2])


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)


def test_the_examples_run_in_silence_and_leave_random_states_alone(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    before = random.getstate(), repr(np.random.get_state())
    exec("\n".join(blocks("python.md", "python")), names := {})
    assert names["gap"] > 0
    assert capfd.readouterr() == ("", "")
    assert (random.getstate(), repr(np.random.get_state())) == before


def test_the_documented_configs_are_valid(tmp_path):
    sizes = []
    for text in blocks("config.md", "yaml"):
        (tmp_path / "c.yaml").write_text(text)
        sizes.append(len(load(tmp_path / "c.yaml").runs(sweep=True)))
    assert sizes == [8, 4]


def test_evidence_from_arrays():
    problem = vireg.problem(X.tolist(), Y, prior={"kind": "normal", "sd": np.float32(2)}, sigma2=0.5)
    expected = multivariate_normal(cov=4 * X @ X.T + 0.5 * np.eye(3)).logpdf(Y)
    assert problem.scales.log_evidence(vireg.solve(problem, "exact").value) == pytest.approx(expected)
    assert vireg.solve(problem, "limit").status == "skipped"


def test_a_seed_fixes_a_sampler():
    problem = vireg.problem(X, Y, prior="uniform", sigma2=1)
    first, again, other = (vireg.solve(problem, "ais", seed=seed).value for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda problem: vireg.solve(problem, "asi"), "method: .* Did you mean .*`ais`"),
        (lambda problem: vireg.solve(problem, "ais", se=-1), "ais.se: must be positive"),
        (lambda problem: vireg.solve(problem, "sis", start="nmf"), "sis.start: unknown key"),
        (lambda problem: vireg.solve(problem, "ep", se=1), "ep: takes no options"),
        (lambda problem: vireg.solve(problem, "ais", seed=-1), "seed: must be from 0"),
        (lambda _: vireg.problem(X, Y, prior="uniform", sigma2=np.nan), "sigma2: must be finite"),
        (lambda _: vireg.problem(X, Y, prior="uniform", sigma2=1, standardise=True), "Did you mean `standardize`"),
        (lambda _: vireg.problem(X, Y, prior="uniform", sigma2=1, statistics={"a": "b0"}), "statistics.a: uses b0"),
        (lambda _: vireg.run({"design": "anova", "prior": "uniform", "p": True}), "config: p: must be a number"),
        (lambda _: vireg.run({"signal": np.sin}), "Write formulas as text"),
        (lambda _: vireg.problem(X, Y, prior={"kind": "normal", "sd": "1/q"}, sigma2=1), "cannot use `q`"),
        (lambda _: vireg.load(), "name a results file"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(vireg.InputError, match=message):
        call(vireg.problem(X, Y, prior="uniform", sigma2=1))


def test_import_and_help_load_nothing_heavy():
    code = "import sys, vireg, vireg.cli, vireg.examples; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"numpy", "pydantic", "yaml"} & set(loaded)


@pytest.mark.parametrize(("scale", "said"), [(1e4, "cannot be trusted"), (1e6, "Verdict: none")])
def test_a_strong_signal_gets_no_false_comfort_or_idle_advice(tmp_path, scale, said):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 1)) + 0.3 * rng.normal(size=(200, 3))
    np.savez(tmp_path / "a.npz", x=x, y=scale * x.sum(1) + rng.normal(size=200))
    config = {"data": {"file": str(tmp_path / "a.npz")}, "prior": {"kind": "normal", "sd": scale}, "sigma2": 1}
    (run,) = api.plan(config | {"methods": ["nmf", "exact"]})
    text = describe(Stored.from_outcomes([(run, compute(run))]))
    assert said in text
    assert "To settle" not in text
