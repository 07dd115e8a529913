"""Unknown hyperparameters in configs, on the command line and in reports."""

from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import vireg
from vireg.cli import main

LONGLEY = Path(__file__).parents[1] / "configs" / "longley.csv"
RNG = np.random.default_rng(0)
X, Y = RNG.standard_normal((20, 3)), RNG.standard_normal(20)
SIMULATED = {"design": "gaussian", "p": 6, "n": 30, "methods": ["nmf", "exact"]}


def normal(sd):
    return {"kind": "normal", "sd": sd}


def spike_slab(inclusion, sd=1):
    return {"kind": "spike_slab", "inclusion": inclusion, "slab": normal(sd)}


def command(*arguments):
    result = CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)
    return result.exit_code, " ".join(result.output.split())


def test_formulas_give_the_numbers_that_they_come_to():
    written = vireg.run(SIMULATED | {"prior": spike_slab("3/p", "sqrt(sigma2/2)"), "sigma2": "n/p + 3"})
    plain = vireg.run(SIMULATED | {"prior": spike_slab(0.5, 2), "sigma2": 8})
    assert written[["sigma2", "nmf", "log_z"]].equals(plain[["sigma2", "nmf", "log_z"]])


def test_a_prior_in_sigma2_gives_another_y_for_each_sigma2():
    config = SIMULATED | {"prior": normal("sqrt(sigma2)"), "true_sigma2": 1, "sweep": {"sigma2": [1, 2]}}
    assert len({run.response for run in vireg.api.plan(config, sweep=True)}) == 2


BAD = [
    ({"prior": spike_slab({"uniform": [0, 2]})}, "prior.inclusion: its hyperprior ranges from 0 to 2"),
    ({"prior": spike_slab({"inverse_gamma": [1, 1]})}, "prior.inclusion: its hyperprior ranges over all positive"),
    ({"prior": spike_slab(0.5, {"uniform": [-1, 1]})}, "prior.slab.sd: its hyperprior ranges from -1 to 1"),
    ({"prior": "normal", "sigma2": {"uniform": [-1, 1]}}, "sigma2: its hyperprior ranges from -1 to 1"),
    ({"prior": normal({"log_uniform": [0, 1]})}, "prior.sd: in `log_uniform`, the lower end must be positive"),
    ({"prior": normal({"uniform": [2, 1]})}, "the lower end .2. must be below"),
    ({"prior": normal({"gamma": [1, 1]})}, "prior.sd: `gamma` is not known"),
    ({"prior": normal({"beta": 1})}, "prior.sd.beta: takes two numbers"),
    ({"prior": normal("unknown")}, "prior.sd: must be a number, a formula, `fit`, or a hyperprior"),
    ({"prior": spike_slab("5/p")}, "prior.inclusion: inclusion is a probability, so it cannot be 1.66"),
    ({"prior": normal("1/(p - 3)")}, "prior.sd: .* not finite"),
    ({"prior": "normal", "sigma2": "1 - p"}, "sigma2: a variance must be positive"),
    ({"prior": {"kind": "discrete", "values": [0, 1], "weights": ["fit", 0.5]}}, "Write `weights: fit`"),
    ({"prior": {"kind": "discrete", "values": [{"beta": [1, 1]}] * 3}, "sigma2": "unknown"}, "at most 3 numbers"),
    ({"prior": {"kind": "sparse", "inclusion": 0.1}}, "prior.inclusion: `sparse` has nothing to choose"),
    ({"prior": spike_slab(0.5) | {"slab": "sparse"}}, "prior.slab: `sparse` is a whole model"),
    ({"sigma2": 1}, "sigma2: is integrated out under `prior: sparse`"),
    ({"prior": "sphere"}, "sigma2: must be a number under the sphere"),
]


@pytest.mark.parametrize(("keys", "message"), BAD)
def test_bad_models_are_refused(keys, message):
    with pytest.raises(vireg.InputError, match=message):
        vireg.problem(X, Y, **keys)


@pytest.mark.parametrize(
    ("x", "y", "keys", "message"),
    [
        (X, X @ [1, 2, 3], {}, "the columns fit the response exactly"),
        (X, X @ [1, 2, 3], {"prior": "normal"}, "the columns fit the response exactly"),
        (X, np.ones(20), {}, "nothing is left of the response"),
        (X[:3], Y[:3], {}, "cannot be learnt from n = 2"),
        (X[:3], Y[:3], {"prior": "normal", "sigma2": "unknown"}, "leaves the posterior improper.*inverse_gamma"),
    ],
)
def test_degenerate_data_are_refused(x, y, keys, message):
    with pytest.raises(vireg.InputError, match=message):
        vireg.problem(x, y, **keys)


def test_a_scale_tied_to_sigma_is_proper_at_any_rank():
    problem = vireg.problem(X[:3], Y[:3], prior=normal("sqrt(sigma2)"), sigma2="unknown")
    shape = np.eye(3) + X[:3] @ X[:3].T
    expected = np.log(np.pi**0.5 / 2) - 1.5 * np.log(np.pi * Y[:3] @ np.linalg.solve(shape, Y[:3]))
    assert vireg.solve(problem, "exact").value == pytest.approx(expected - np.linalg.slogdet(shape)[1] / 2, abs=1e-4)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"prior": normal("fit")}, "signal: is needed"),
        ({"prior": "normal", "sigma2": "fit"}, "true_sigma2: is needed"),
        ({"prior": "normal", "signal": normal("fit")}, "signal.sd: must be known"),
    ],
)
def test_a_simulation_needs_a_truth(keys, message):
    with pytest.raises(vireg.InputError, match=message):
        vireg.run(SIMULATED | keys)


def test_summary_statistics(tmp_path):
    x = X * [1, 100, 0.01]
    sums = {"xtx": x.T @ x, "xty": Y @ x, "n": 20}
    np.savez(tmp_path / "short.npz", **sums)
    np.savez(tmp_path / "whole.npz", yty=Y @ Y, **sums)
    with pytest.raises(vireg.InputError, match="statistics without yᵀy"):
        vireg.run({"data": {"file": tmp_path / "short.npz"}})
    scaled = vireg.problem(x / np.sqrt((x**2).mean(0)), Y, standardize=False)
    whole = vireg.run({"data": {"file": tmp_path / "whole.npz"}})
    assert whole["log_evidence"][0] == pytest.approx(vireg.solve(scaled, "exact").value)
    known = {"prior": normal({"log_uniform": [0.01, 1]}), "sigma2": 1}
    short, whole = (vireg.run({"data": {"file": tmp_path / name}} | known) for name in ("short.npz", "whole.npz"))
    assert np.isnan(short["log_evidence"][0])
    assert short[["gap", "post_prior.sd"]].to_numpy() == pytest.approx(whole[["gap", "post_prior.sd"]].to_numpy())


def test_a_table_needs_no_config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    status, output = command("run", LONGLEY, "--response", "TOTEMP", "--drop", "Obs", "-j", 1)
    assert status == 0
    assert "Model: each effect is 0 or normal" in output
    assert "choice of the hyperparameters is off: it costs 1.3" in output
    assert "prior.inclusion = 0.202 and σ² = 5.54e+05, where the true evidence gives 0.51 and 3.38e+05" in output
    assert "not a heritability" in output and "Monte Carlo" not in output and "no signal" not in output
    (row,) = vireg.load("longley.h5").to_dict("records")
    assert row["log_z"] == row["log_evidence"] == pytest.approx(-124.4547, abs=1e-4)
    assert row["gap"] == pytest.approx(row["log_z"] - row["nmf"])
    assert row["nmf_prior.inclusion"] < row["post_prior.inclusion"] == pytest.approx(0.5103, abs=1e-4)
    for arguments in (["report"], ["plot"], ["predict", "longley.h5", LONGLEY], ["draws", "longley.h5", "-o", "d.csv"]):
        assert command(*arguments)[0] == 0


def test_a_tables_faults_name_options(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("holes.csv").write_text("y,a,b\n1,2,NA\n2,1,3\n4,0,1\n3,5,2\n7,1,1\n0,2,9\n")
    status, output = command("run", "holes.csv", "--response", "y")
    assert (status, "`--impute mean`" in output, output.count("holes.csv")) == (2, True, 1)
    assert command("run", "holes.csv", "--response", "y", "--impute", "mean", "-j", 1)[0] == 0


def test_kinds_of_evidence_are_ranked_apart(tmp_path):
    np.savez(tmp_path / "data.npz", x=X, y=Y + X[:, 0])
    grid = {"prior.sd": [0.1, 1], "sigma2": [1, "fit", "unknown"]}
    config = {"data": {"file": tmp_path / "data.npz"}, "prior": "normal", "sweep": grid}
    vireg.api.execute(vireg.api.plan(config, sweep=True), out := tmp_path / "out.h5", jobs=1)
    _, output = command("report", out)
    assert "kinds of evidence (proper; fitted; improper), which are ranked apart" in output
    assert "arbitrary constant" in output
    _, table = command("report", out, "--format", "json")
    assert table.count('"rank": 1') == table.count('"rank": 2') == 3
    assert command("plot", out, "-o", tmp_path / "figure.png", "--x", "prior.sd")[0] == 0
