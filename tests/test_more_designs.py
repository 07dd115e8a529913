"""Other entry laws, a given spectrum, and formulas in p and n."""

import numpy as np
import pytest
from scipy import stats

import vireg
from vireg.model import designs
from vireg.model.designs import entries, rows

LAWS = {
    "rademacher": ("rademacher", 1.0),
    "uniform": ("uniform", 1.8),
    "student_t": ({"student_t": 12}, 3.75),
}


def drawn(design, p, n, replicate=0, **keys):
    return vireg.problem_from_config({"design": design, "p": p, "n": n, "prior": "normal"} | keys, replicate)


@pytest.mark.parametrize("name", LAWS)
def test_entries_have_their_second_and_fourth_moments(name):
    spelled, fourth = LAWS[name]
    squares = drawn({"kind": "gaussian", "entries": spelled}, 100_000, 1).d  # one row shows the entries themselves
    for values, expected in (squares, 1), (squares**2, fourth):
        assert abs(values.mean() - expected) <= 4 * stats.sem(values)


@pytest.mark.parametrize("chunk", [2**22, 8])
def test_data_from_other_entries_have_the_models_law(monkeypatch, chunk):
    monkeypatch.setattr(rows, "_CHUNK", chunk)
    design, truth, n = designs.Gaussian(0.6, law=entries.Uniform()), np.array([1.0, -2.0]), 11
    rng, found = np.random.default_rng(0), []
    for _ in range(1500):
        data = design.draw(truth, n, 0.5, rng)
        xtx = data.gram.dense() + np.diag(data.diagonal)
        found.append([xtx[0, 1], xtx[1, 1], *data.xty, data.yty - 2 * truth @ data.xty + truth @ xtx @ truth])
    assert (np.abs(np.mean(found, 0) - [0.6, 1, -0.2, -1.4, n / 4]) < 4 * stats.sem(found)).all()


@pytest.mark.parametrize(
    ("formula", "n", "expected"),
    [
        ("1/x", 1000, 40 / np.arange(40, 0, -1)),
        ("where(x <= n/p, p/n, 0)", 10, np.repeat([0, 4], [30, 10])),
        ("sin(pi*x)", 39, np.sort(np.sin(np.pi * np.arange(40) / 40))),
    ],
)
def test_the_spectrum_is_the_one_asked_for(formula, n, expected):
    problem = drawn({"kind": "spectrum", "eigenvalues": formula}, 40, n)
    assert np.linalg.eigvalsh(problem.precision()) == pytest.approx(expected, abs=1e-11)


def test_the_eigenvectors_are_uniform_and_the_noise_has_n_rows():
    design, rng, truth = designs.Spectrum(lambda x: 1.0 * (x == 1)), np.random.default_rng(0), np.zeros(5)
    data = [design.draw(truth, 7, 2.0, rng) for _ in range(800)]
    assert stats.kstest([d.diagonal[0] for d in data], stats.beta(0.5, 2).cdf).pvalue > 0.01
    assert stats.kstest([d.yty / 4 for d in data], stats.chi2(7).cdf).pvalue > 0.01


@pytest.mark.parametrize(
    ("kind", "key", "formula", "number"),
    [
        ("gaussian", "correlation", "p/n", 0.25),
        ("gaussian", "entries", {"student_t": "n/p"}, {"student_t": 4}),
        ("spiked", "spike", ["sqrt(p)*x", "n/p"], ["4*x", 4]),
        ("bernoulli", "intensity", "p^2/n + sin(t)", "4 + sin(t)"),
        ("spectrum", "eigenvalues", "exp(-x*p/n)", "exp(-x/4)"),
    ],
)
def test_a_formula_in_p_and_n_is_its_value(kind, key, formula, number):
    data = []
    for value in formula, number:
        setting = drawn({"kind": kind, key: value}, 16, "4*p").setting
        data.append(setting.draw(np.random.SeedSequence(0)))
    assert data[0].precision() == pytest.approx(data[1].precision())


def test_entries_follow_n_beside_a_covariance_file(tmp_path):
    np.savetxt(tmp_path / "c.csv", np.eye(3), delimiter=",")
    design = {"kind": "gaussian", "covariance": str(tmp_path / "c.csv"), "entries": {"student_t": "n/2"}}
    runs = vireg.api.plan({"design": design, "prior": "normal", "sweep": {"n": [10, 20]}}, sweep=True)
    assert [run.inputs["design"].law.df for run in runs] == [5, 10]


def test_normal_entries_are_the_plain_design():
    assert drawn({"kind": "gaussian", "entries": "normal"}, 4, 9).h == pytest.approx(drawn("gaussian", 4, 9).h)


@pytest.mark.parametrize(("df", "status"), [(5, "ok"), (3, "skipped")])
def test_the_replica_formula_needs_a_fourth_moment(df, status):
    problem = drawn({"kind": "gaussian", "entries": {"student_t": df}}, 4, 9)
    assert vireg.solve(problem, "replica").status == status


@pytest.mark.parametrize(
    ("design", "n", "message"),
    [
        ({"kind": "gaussian", "entries": {"student_t": 2}}, 20, "design.entries.*over 2"),
        ({"kind": "gaussian", "entries": "student_t"}, 20, "design.entries.*student_t: DF"),
        ({"kind": "gaussian", "entries": "unifrom"}, 20, "design.entries.*uniform"),
        ({"kind": "gaussian", "entries": "uniform"}, 10**10, "drawn in full"),
        ({"kind": "spectrum", "eigenvalues": "x - 0.5"}, 20, "design.eigenvalues.*x = 0.1 is -0.4"),
        ({"kind": "spectrum", "eigenvalues": "1/(1 - x)"}, 20, "design.eigenvalues.*x = 1 is inf"),
        ({"kind": "spectrum", "eigenvalues": 1}, 9, "design.eigenvalues.*at most 9"),
        ({"kind": "spectrum", "eigenvalues": 0}, 9, "every eigenvalue is 0"),
        ({"kind": "spiked", "spike": "1/(n - 20)"}, 20, "design.spike.*not finite"),
    ],
)
def test_bad_designs_are_refused_before_any_work(design, n, message):
    with pytest.raises(vireg.InputError, match=message):
        vireg.api.plan({"design": design, "p": 10, "n": n, "prior": "normal"})
