"""No answer depends on the units, on the order of the columns or on their signs; nor breaks at a prior's boundary."""

import numpy as np
import pytest

import vireg
from vireg.inference.table import METHODS

X3, Y3 = np.array([[1, 0.5], [0.5, 1], [1, 1]]), np.array([1.0, 0, 2])
PRIORS = {
    "uniform": lambda u: {"kind": "uniform", "low": -2 * u, "high": 2 * u},
    "normal": lambda u: {"kind": "normal", "sd": u},
    "laplace": lambda u: {"kind": "laplace", "scale": u},
    "discrete": lambda u: {"kind": "discrete", "values": [-u, 0, u]},
    "spike_slab": lambda u: {"kind": "spike_slab", "inclusion": 0.3, "slab": {"kind": "normal", "sd": u}},
    "student_t": lambda u: {"kind": "student_t", "df": 3, "scale": u},
}
ON_DATA = [name for name, method in METHODS.items() if method.role != "limit" and method.standard_units]


def solved(x, y, prior, noise, unit, method):
    """Where the coefficients have the size `unit`, and y the size `noise`."""
    statistics = {"size": f"abs(b) / {unit}"}
    problem = vireg.problem(x * (noise / unit), y * noise, prior=prior(unit), sigma2=noise**2, statistics=statistics)
    return vireg.solve(problem, method, **({"se": 0.02} if "se" in METHODS[method].options else {}))


@pytest.mark.parametrize("method", ON_DATA)
@pytest.mark.parametrize("kind", PRIORS)
def test_scaling_permuting_and_flipping_change_answers_only_as_they_should(kind, method):
    rng = np.random.default_rng(list(PRIORS).index(kind))
    x = (rng.standard_normal((20, 5)) + 0.4 * rng.standard_normal((20, 1))) / 3
    y = x @ [1, -1, 0, 0, 0.5] + rng.standard_normal(20)
    plain = solved(x, y, PRIORS[kind], 1.0, 1.0, method)
    assert plain.status in ("ok", "imprecise") or (method, plain.codes) == ("exact", ["no_exact_route"])
    for noise, unit in (1e30, 1e30), (1e-30, 1e-30), (1.0, 1e30), (1e30, 1.0), (1e30, 1e-30):
        order, signs = rng.permutation(5), rng.choice([-1, 1], 5)
        other = solved(x[:, order] * signs, y, PRIORS[kind], noise, unit, method)
        assert other.status == plain.status, other.note
        if plain.status == "skipped":
            continue
        sampled = plain.se > 0
        assert other.value == pytest.approx(
            plain.value, abs=1e-6 + (4 * np.hypot(plain.se, other.se) if sampled else 0)
        )
        close = {"abs": 0.1 if sampled else 1e-3}
        assert other.coefficients["mean"] * signs / unit == pytest.approx(plain.coefficients["mean"][order], **close)
        assert other.coefficients["sd"] / unit == pytest.approx(plain.coefficients["sd"][order], **close)
        assert other.coefficients["inclusion"] == pytest.approx(plain.coefficients["inclusion"][order], **close)
        assert other.statistics["size"] == pytest.approx(plain.statistics["size"], **close)
        if other.draws:
            mean = other.draws.weights @ other.draws.states * signs / unit
            assert mean == pytest.approx(plain.coefficients["mean"][order], abs=0.2)


@pytest.mark.parametrize("unit", [1e-30, 1e30])
@pytest.mark.parametrize("signal", ["prior", "{u} * x"])
def test_simulations_and_limits_scale_too(signal, unit):
    def row(u):
        config = {"design": "gaussian", "prior": PRIORS["discrete"](u), "signal": signal.format(u=u), "sigma2": u * u}
        config |= {"p": 6, "n": 100, "methods": ["nmf", "tap", "exact", "limit", "replica"]}
        return vireg.run(config | {"statistics": {"cross": f"b * b0 / {u * u}"}}).iloc[0]

    plain, other = row(1.0), row(unit)
    for name in "gap", "tap", "limit", "replica", "post_coverage", "post_cross", "nmf_cross", "limit_cross", "a_norm":
        assert other[name] == pytest.approx(plain[name], abs=1e-5, nan_ok=name == "replica"), name
    for name in "post_mse", "nmf_distance", "limit_mse", "replica_mse":
        assert other[name] / unit**2 == pytest.approx(plain[name], abs=1e-5, nan_ok=name == "replica_mse"), name


@pytest.mark.parametrize("method", ["ais", "sis"])
@pytest.mark.parametrize(
    ("x", "y", "prior", "sigma2", "gap"),
    [
        (X3, Y3 * 1e15, PRIORS["uniform"](0.5e15), 1e30, 0.0578),
        (np.array([[1, 0.3], [0.3, 1]]), np.array([3e-19, 2e-19]), PRIORS["normal"](1e-19), 1e-40, 0.1766),
    ],
)
def test_gaps_in_extreme_units(x, y, prior, sigma2, gap, method):
    results = vireg.solve(vireg.problem(x, y, prior=prior, sigma2=sigma2), ["nmf", method], **{method: {"se": 0.002}})
    assert results[method].status == "ok"
    assert results[method].value - results["nmf"].value == pytest.approx(gap, abs=4 * results[method].se + 1e-4)


@pytest.mark.parametrize("method", ON_DATA)
@pytest.mark.parametrize("p", [2, 30])
@pytest.mark.parametrize(
    ("prior", "value"),
    [
        ({"kind": "spike_slab", "inclusion": 0, "slab": "normal"}, 0),
        ({"kind": "discrete", "values": [0.5, 3], "weights": [1, 0]}, 0.5),
    ],
)
def test_a_prior_of_one_value(prior, value, p, method):
    x = np.tile(X3, p // 2)
    problem = vireg.problem(x, Y3, prior=prior, sigma2=1)
    result = vireg.solve(problem, method)
    assert result.status == ("imprecise" if method == "tap" else "ok"), result.note
    expected = -np.sum((Y3 - value * x.sum(1)) ** 2) / 2 - 1.5 * np.log(2 * np.pi)  # −5.2568 at 0
    assert problem.scales.log_evidence(result.value) == pytest.approx(expected, abs=1e-4)
    assert result.coefficients["mean"] == pytest.approx(np.full(p, value))


def test_tap_is_not_ok_outside_its_design():
    design = {"kind": "gaussian", "correlation": 0.95}
    problem = vireg.problem_from_config({"design": design, "prior": "normal", "p": 50, "n": 100, "sigma2": 0.01})
    result = vireg.solve(problem, "tap")
    assert (result.status, result.codes) == ("imprecise", ["heuristic"])


def test_tap_sees_the_truth_only_as_an_oracle():
    problem = vireg.problem_from_config(
        {"design": "gaussian", "prior": "rademacher", "p": 600, "n": 306, "sigma2": 0.1}
    )
    blind, oracle = vireg.solve(problem, "tap"), vireg.solve(problem, "tap", oracle=True)
    assert blind.value == vireg.solve(vireg.Problem(problem.setting, problem.data), "tap").value
    assert blind.statistics["mse"] > 0.2 and oracle.statistics["mse"] < 0.05
