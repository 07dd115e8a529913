"""Someone else's fit: its bound against independent integrals, its file, its record and its verdict."""

import itertools

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import integrate, stats
from scipy.special import entr, expit, gammaln, logsumexp

import vireg
from vireg.cli import main
from vireg.errors import InputError

SPIKE = {"kind": "spike_slab", "inclusion": 0.3, "slab": {"kind": "normal", "sd": 0.8}}
NAMES = ["a", "007", "c d"]
FIT = pd.DataFrame(
    {"name": NAMES, "inclusion": [1, 0.4, 0.05], "slab_mean": [0.9, -0.1, 0.02], "slab_sd": [0.15, 0.2, 0.1]}
)


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def table(n=40, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((n, 3)) + rng.standard_normal((n, 1))
    return pd.DataFrame(x - x.mean(0), columns=NAMES), x[:, 0] - x[:, 0].mean() + rng.standard_normal(n)


def saved(fit, name="fit.csv"):
    fit.to_csv(name, index=False)
    return name


def judged(fit, prior=SPIKE, sigma2=1.3, **keys):
    problem = vireg.problem(*table(), prior=prior, sigma2=sigma2, intercept=False, **keys)
    return problem, vireg.solve(problem, "outside", file=saved(fit))


def squares_and_entropy(fit):
    """E‖y − Xβ‖² as a sum over the supports, and q's entropy."""
    x, y = table()
    x, (alpha, mean, sd) = x.to_numpy(), fit.to_numpy()[:, 1:].astype(float).T
    squares = sum(
        np.where(on, alpha, 1 - alpha).prod() * (np.sum((y - x @ (on * mean)) ** 2) + (x**2).sum(0) @ (on * sd**2))
        for on in map(np.array, itertools.product([0, 1], repeat=3))
    )
    return squares, np.sum(entr(alpha) + entr(1 - alpha) + alpha * stats.norm(mean, sd).entropy())


def horseshoe(b):
    return np.log(integrate.quad(lambda t: np.exp(-t) / (t + b * b / 2), 0, np.inf)[0] / np.sqrt(2 * np.pi**3))


@pytest.mark.parametrize(
    ("slab", "log_density"),
    [
        ({"kind": "normal", "mean": 0.2, "sd": 0.8}, stats.norm(0.2, 0.8).logpdf),
        ({"kind": "laplace", "scale": 0.5}, stats.laplace(0, 0.5).logpdf),
        ({"kind": "student_t", "df": 3, "scale": 0.4}, stats.t(3, 0, 0.4).logpdf),
        ({"kind": "horseshoe", "scale": 1}, horseshoe),
        (
            {"kind": "mixture", "components": [{"kind": "normal"}, {"kind": "uniform"}], "weights": [0.5, 0.5]},
            lambda b: np.log(stats.norm.pdf(b) / 2 + (abs(b) < 1) / 4),
        ),
    ],
)
def test_the_bound_is_the_elbo_of_the_law_that_was_given(slab, log_density):
    problem, result = judged(FIT, SPIKE | {"slab": slab})
    squares, expected = squares_and_entropy(FIT)
    expected -= squares / 2.6 + 20 * np.log(2 * np.pi * 1.3)
    for _, alpha, mean, sd in FIT.to_numpy():

        def term(b, mean=mean, sd=sd):
            return log_density(b) * np.exp(-(((b - mean) / sd) ** 2) / 2) / (sd * np.sqrt(2 * np.pi))

        slab_term = integrate.quad(term, -2.5, 2.5, points=[-1, 0, 1], epsabs=1e-7)[0]
        expected += (1 - alpha) * np.log(0.7) + alpha * (np.log(0.3) + slab_term)
    assert (result.status, result.codes) == ("ok", [])
    assert problem.scales.log_evidence(result.value) == pytest.approx(expected, abs=1e-5)


def test_mean_fields_own_law_in_the_tables_units_has_its_bound_and_summaries():
    rng = np.random.default_rng(1)
    x = (rng.standard_normal((150, 300)) + rng.standard_normal((150, 1))) * np.geomspace(1e-3, 1e3, 300)
    y = x[:, 7] / x[:, 7].std() + rng.standard_normal(150)
    keys = {"prior": SPIKE | {"inclusion": 0.02}, "sigma2": 1, "statistics": {"large": "abs(b) > 0.1", "one": "1 + b"}}
    problem = vireg.problem(x, y, standardize=True, **keys)
    naive = vireg.solve(problem, "nmf")
    alpha, unit = naive.coefficients["inclusion"], problem.units
    law = {"slab_mean": naive.coefficients["mean"] / alpha / unit, "slab_sd": (problem.d + 0.8**-2) ** -0.5 / unit}
    fit = pd.DataFrame({"name": [f"X{j}" for j in range(1, 301)], "inclusion": alpha} | law).sample(
        frac=1, random_state=0
    )
    result = vireg.solve(problem, "outside", file=saved(fit))
    assert unit == pytest.approx(x.std(0), rel=0.01)
    assert result.value == pytest.approx(naive.value, abs=1e-7)
    assert result.statistics == pytest.approx(naive.statistics, abs=1e-7)
    assert result.coefficients["sd"] == pytest.approx(naive.coefficients["sd"])


def test_unknown_noise_is_integrated_or_maximised():
    squares, _ = squares_and_entropy(FIT)
    problem, known = judged(FIT, sigma2=1)
    rest = problem.scales.log_evidence(known.value) + squares / 2 + 20 * np.log(2 * np.pi)
    fitted, integrated = (judged(FIT, sigma2=word)[1] for word in ("fit", "unknown"))
    assert fitted.value == pytest.approx(rest - 20 * np.log(2 * np.pi * np.e * squares / 40), abs=1e-6)
    assert fitted.statistics["sigma2"] == pytest.approx(squares / 40, rel=1e-3)
    assert integrated.value == pytest.approx(rest + gammaln(20) - 20 * np.log(np.pi * squares), abs=1e-3)


def test_the_sparse_model_integrates_all_three_unknowns():
    problem, result = judged(FIT, prior="sparse", sigma2=None, standardize=False)
    squares, entropy = squares_and_entropy(FIT)
    size, norm = FIT.inclusion.sum(), FIT.inclusion @ (FIT.slab_mean**2 + FIT.slab_sd**2)
    middles = (np.arange(600) + 0.5) / 600
    a, e = 6.0 ** -middles[:, None], expit(40 * (middles - 0.5))
    g = e / ((1 - e) * a * problem.data.diagonal.sum() / 40)
    half = (40 + size) / 2
    heights = gammaln(half) - half * np.log(np.pi * (squares + norm / g)) - size / 2 * np.log(g)
    heights += size * np.log(a) + (3 - size) * np.log1p(-a) + np.log(40 * e * (1 - e) / 600**2)
    assert result.status == "ok"
    assert result.se < 0.02
    assert result.value == pytest.approx(entropy + logsumexp(heights), abs=2 * result.se)


@pytest.mark.parametrize("sigma2", [1, "fit"])
@pytest.mark.parametrize(
    ("fit", "prior"),
    [(FIT[["name", "inclusion"]], SPIKE), (FIT, {"kind": "normal"}), (FIT, SPIKE | {"slab": {"kind": "uniform"}})],
)
def test_a_fit_with_no_finite_divergence_has_only_summaries(fit, prior, sigma2):
    _, result = judged(fit, prior, sigma2)
    assert (result.status, result.codes) == ("ok", ["no_value"])
    assert np.isnan(result.value)
    assert result.coefficients["inclusion"].tolist() == [1, 0.4, 0.05]


def twins():
    rng = np.random.default_rng(2)
    x = pd.DataFrame(rng.standard_normal((200, 3)), columns=["left", "other", "idle"]) * 10
    x.assign(right=x.left, y=(x.left + x.other) / 10 + rng.standard_normal(200)).to_csv("table.csv", index=False)
    fit = {"inclusion": [1, 1, 0, 0], "slab_mean": [0.1, 0.2, None, None], "slab_sd": [0.007, 0.007, None, None]}
    return pd.DataFrame({"name": ["left", "other", "idle", "right"]} | fit)


def run(*more):
    model = ["--set", "prior={kind: spike_slab, inclusion: 0.01, slab: normal}", "--set", "sigma2=1"]
    model += ["--set", "methods=[nmf, exact]", "--set", "data.standardize=true"]
    done = CliRunner().invoke(main, ["run", "table.csv", "--response", "y", "-j", "1", *model, *more])
    assert done.exit_code == 0, done.output
    return " ".join(done.output.split())


def test_the_verdict_names_the_variables_and_follows_the_files_contents():
    fit = twins()
    said = run("--outside", saved(fit, "my: fit.csv"))
    assert "Verdict on my: fit.csv: it is far from the posterior" in said
    assert "too sure of left (inclusion 1.00, where the posterior has 0.50)." in said
    assert "underrates right (inclusion 0.00, where the posterior has 0.50)." in said
    assert "misplaces the effect of other (mean 0.2000, where the posterior has 0.0" in said
    row = vireg.load("table.h5").iloc[0]
    assert row.outside_gap == row.log_z - row.outside > row.gap

    said = run("--outside", saved(fit.assign(inclusion=[0.5, 1, 0, 0.5])[["name", "inclusion"]], "my: fit.csv"))
    assert "Verdict on my: fit.csv: it agrees with the posterior" in said
    assert vireg.load("table.h5", coefficients=True).outside_inclusion.tolist() == [0.5, 1, 0, 0.5]
    assert "fit.csv" not in run()


def test_a_constant_column_takes_the_priors_slab():
    x, y = table()
    keys = {"prior": SPIKE, "sigma2": 1, "standardize": True}
    plain, padded = (vireg.problem(each, y, **keys) for each in (x, x.assign(flat=2.0)))
    fit = pd.concat([FIT, pd.DataFrame([["flat", 0.3, 5.0, 7.0]], columns=FIT.columns)])
    expected = vireg.solve(plain, "outside", file=saved(FIT)).value
    assert vireg.solve(padded, "outside", file=saved(fit)).value == pytest.approx(expected, abs=1e-10)


@pytest.mark.parametrize(
    ("fit", "message"),
    [
        (FIT.rename(columns={"inclusion": "pip"}), "no column `inclusion`. It has name, pip"),
        (FIT.rename(columns={"slab_sd": "slab_var"}), "no column `slab_sd`"),
        (FIT[:2], r"no row for 1 variable of the model \(c d\)"),
        (FIT.assign(name=["a", "X007", "c.d"]), r"the model lacks \(X007, c.d\).*check.names"),
        (FIT.assign(name=["a", "007", "A"]), "rows 2 and 4 are both for `a`"),
        (FIT.assign(inclusion=[100, 40, 5]), "row 2, column `inclusion` must be a probability.* `100`"),
        (FIT.assign(inclusion=[1, None, 0]), "row 3, column `inclusion` must be a probability.* missing"),
        (FIT.assign(slab_sd=[1, 1, 0]), "row 4, column `slab_sd` must be a positive number"),
        (FIT.assign(slab_mean=[1, "big", 0]), "row 3, column `slab_mean`: `big` is not a finite number"),
    ],
)
def test_a_bad_file_is_refused_by_name(fit, message):
    with pytest.raises(InputError, match=f"outside.file: fit.csv.*{message}"):
        vireg.fit(*table(), prior=SPIKE, sigma2=1, outside={"file": saved(fit)})


def test_simulated_data_have_no_outside_fit():
    with pytest.raises(InputError, match="outside: judges a fit to your own data"):
        vireg.run({"design": "gaussian", "p": 3, "n": 9, "prior": "normal", "outside": {"file": saved(FIT)}})
