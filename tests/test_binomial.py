"""`family: binomial` from a config or a table to the answers."""

import math

import numpy as np
import pandas as pd
import pytest
from binary import problem_of
from scipy.special import expit, logsumexp

import vireg
from vireg.errors import InputError
from vireg.inference.table import solve
from vireg.model import families
from vireg.model.designs import Anova, Spectrum

NORMAL = {"family": "binomial", "prior": "normal"}


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(1)
    table = pd.DataFrame(
        {"a": 3 * rng.standard_normal(120) + 5, "b": rng.standard_normal(120), "age": rng.uniform(20, 70, 120)}
    )
    return table.assign(y=1 * (rng.random(120) < expit(0.6 * table.a - 5 + 0.03 * table.age)))


@pytest.mark.parametrize(("no", "yes"), [(False, True), ("control", "case"), (1, 2), ("FALSE", "TRUE")])
def test_responses_as_people_code_them(frame, no, yes):
    coded = vireg.problem(frame.assign(y=frame.y.map({0: no, 1: yes})), "y", **NORMAL)
    assert f"the event is {yes}, in {frame.y.sum()} of 120 rows".lower() in coded.account[-1].lower()
    assert vireg.solve(coded, "nmf").value == vireg.solve(vireg.problem(frame, "y", **NORMAL), "nmf").value


def test_two_values_choose_the_family_only_without_a_prior(frame):
    chosen = vireg.problem(frame, "y")
    assert chosen.setting.family == "binomial" and "`y` has two values, so the model is logistic" in chosen.account[-2]
    assert vireg.problem(frame, "y", prior="normal", sigma2=1).setting.family == "gaussian"
    assert vireg.problem(frame, "y", family="gaussian").setting.family == "gaussian"
    assert vireg.problem(frame, "a").setting.family == "gaussian"


@pytest.mark.parametrize(
    ("change", "keys", "message"),
    [
        (lambda t: t.assign(y=t.index % 3), {}, "family: .*two values, and `y` has more, such as 0, 1, 2"),
        (lambda t: t.assign(y=1), {}, "family: .*two values, and `y` has only 1"),
        (lambda t: t, {"sigma2": 1}, "sigma2: has no meaning"),
        (lambda t: t, {"prior": {"kind": "normal", "sd": "sqrt(sigma2)"}}, "prior: uses sigma2"),
        (lambda t: t, {"prior": "sphere"}, "prior: must be a product prior"),
        (lambda t: t.assign(c=t.y + t.age / 100), {"covariates": ["b", "c"]}, "`c` separates the two classes"),
        (lambda t: t.assign(c=1 * (t.index == 3)), {"covariates": ["age", "c"]}, "`c` separates the two classes"),
        (lambda t: t.assign(c=t.y + t.age), {"covariates": ["age", "c"]}, "together, age.* c separate"),
    ],
)
def test_clear_errors(frame, change, keys, message):
    with pytest.raises(InputError, match=message):
        vireg.fit(change(frame), "y", **NORMAL | keys)


def test_summary_statistics_are_refused(tmp_path):
    np.savez(tmp_path / "s.npz", xtx=np.eye(2), xty=np.ones(2), yty=9.0, n=10)
    with pytest.raises(InputError, match="family: `binomial` needs the rows themselves"):
        vireg.run({"data": {"file": tmp_path / "s.npz"}, **NORMAL})


def test_a_fit_with_a_covariate_predicts_as_the_posterior_does(frame):
    """The reference is a grid in the table's own units, with nothing centred or projected."""
    table = frame.drop(columns="b")
    fit = vireg.fit(table, "y", covariates=["age"], methods=["nmf", "auto", "exact"], **NORMAL)
    matrix = np.column_stack([table.a, table.age, np.ones(120)])
    root = np.linalg.cholesky(np.linalg.inv(0.14 * matrix.T @ matrix))
    grid = [0.6, 0.03, -5] + np.stack(np.meshgrid(*[np.arange(-16, 16.1, 0.8)] * 3), -1).reshape(-1, 3) @ root.T
    eta = grid @ matrix.T
    log_w = eta @ table.y.to_numpy() - np.logaddexp(0, eta).sum(1) - grid[:, 0] ** 2 / 2 - math.log(math.tau) / 2
    assert fit.log_evidence == pytest.approx(logsumexp(log_w) + math.log(0.8**3 * np.linalg.det(root)), abs=1e-4)
    predicted = fit.predict(table)
    np.testing.assert_allclose(predicted["mean"], np.exp(log_w - logsumexp(log_w)) @ expit(eta), atol=0.006)
    assert ((predicted.low > 0) & (predicted.low < predicted["mean"]) & (predicted["mean"] < predicted.high)).all()
    assert "is the slack of Jaakkola and Jordan's bound" in " ".join(fit.verdict.split())
    assert "σ²" not in repr(fit) and fit.draws(50).shape == (50, 1)


def test_a_run_is_kept_and_a_linear_one_is_not_taken_for_it(frame, tmp_path):
    frame.to_csv(tmp_path / "t.csv", index=False)
    config = {"data": {"file": tmp_path / "t.csv", "response": "y"}, "prior": "normal", "methods": ["nmf", "auto"]}
    logistic = vireg.run(config | {"family": "binomial"}, tmp_path / "t.h5")
    linear = vireg.run(config | {"sigma2": 1}, tmp_path / "t.h5")
    assert logistic.log_z[0] == logistic.log_evidence[0] != linear.log_evidence[0]
    assert logistic.auto_route[0] == "reweighting" and len(vireg.load(tmp_path / "t.h5")) == 2


@pytest.mark.parametrize(
    "design", ["gaussian", {"kind": "gaussian", "entries": "rademacher"}, {"kind": "bernoulli", "intensity": 2}]
)
def test_simulated_designs(design):
    row = vireg.run({"design": design, "p": 8, "n": 60, "true_intercept": -0.5, **NORMAL}).iloc[0]
    assert row.auto_status == "ok" and 0 < row.nmf_slack < row.gap + 4 * row.log_z_se and row.post_mse > 0


def test_matrices_have_their_designs_gram():
    rng = np.random.default_rng(0)
    x, linear = Anova().draw_matrix(9, 6, rng), Anova().draw(np.zeros(6), 9, 1.0, rng)
    np.testing.assert_allclose(x.T @ x, linear.gram.dense() + np.diag(linear.diagonal), atol=1e-15)
    x = Spectrum(lambda at: 1 + at).draw_matrix(9, 4, rng)
    np.testing.assert_allclose(np.linalg.eigvalsh(x.T @ x), [1.25, 1.5, 1.75, 2])


def test_unknowns_against_a_grid_of_exact_values(frame):
    table = frame[["a", "y"]].iloc[:40]
    x, y = ((table.a - table.a.mean()) / table.a.std(ddof=0)).to_numpy()[:, None], table.y.to_numpy()

    def evidence(sd):
        return solve("exact", problem_of(x, y, families.normal(sd=sd))).value

    nodes, weights = np.polynomial.legendre.leggauss(16)
    integrated = logsumexp([evidence(2.25 + 1.75 * node) for node in nodes], b=weights / 2)
    problem = vireg.problem(
        table, "y", family="binomial", standardize=True, prior={"kind": "normal", "sd": {"uniform": [0.5, 4]}}
    )
    found = vireg.solve(problem, ["nmf", "auto", "exact"])
    assert found["exact"].value == pytest.approx(integrated, abs=1e-3) and found["nmf"].value < integrated
    assert found["auto"].status == "ok" and abs(found["auto"].value - integrated) < 3.5 * found["auto"].se

    problem = vireg.problem(table, "y", family="binomial", standardize=True, prior={"kind": "normal", "sd": "fit"})
    best = vireg.solve(problem, "exact")
    assert best.value == pytest.approx(evidence(sd := best.statistics["prior.sd"]), abs=1e-5)
    assert max(evidence(0.9 * sd), evidence(1.1 * sd)) < best.value
    assert abs((sampled := vireg.solve(problem, "auto")).value - best.value) < 3.5 * sampled.se


def test_the_sparse_prior_explains_a_share_of_the_latent_variance(frame):
    prior = vireg.problem(frame, "y").at({"prior.inclusion": 0.5, "prior.explained": 0.2}).prior
    assert 3 * prior.variance / (3 * prior.variance + math.pi**2 / 3) == pytest.approx(0.2)


def test_an_outside_fit_has_the_same_bound(frame, tmp_path):
    """Under a normal prior mean field's law is normal, so its two moments are the whole fit."""
    own = vireg.fit(frame, "y", methods="nmf", **NORMAL).coefficients
    law = pd.DataFrame({"name": own.name, "inclusion": 1, "slab_mean": own.nmf_effect, "slab_sd": own.nmf_effect_sd})
    law.to_csv(tmp_path / "same.csv", index=False)
    law.assign(slab_sd=2 * law.slab_sd).to_csv(tmp_path / "wide.csv", index=False)
    problem = vireg.problem(frame, "y", **NORMAL)
    same, wide = (vireg.solve(problem, "outside", file=tmp_path / f"{name}.csv").value for name in ("same", "wide"))
    assert same == pytest.approx(vireg.solve(problem, "nmf").value, abs=1e-5) and wide < same - 1
