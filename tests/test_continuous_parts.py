"""A continuous part of a prior is handled through quadrature nodes, and has no mass at 0 for all that."""

import numpy as np
import pytest
from scipy import integrate, stats

import vireg
from vireg.model import families as f

BETA = {"kind": "beta", "a": 2, "b": 2}
SLABS = {
    "beta": (BETA, lambda b: 0.75 * (1 - b * b)),
    "potential": ({"kind": "potential", "v": "b^2/2"}, stats.truncnorm(-1, 1).pdf),
}
Y, SIGMA2 = np.array([0, 0.5, 1]), 0.2


def inclusions(density):
    slab = [integrate.quad(lambda b, y=y: density(b) * np.exp(b * (y - b / 2) / SIGMA2), -1, 1)[0] for y in Y]
    return np.array(slab) / np.add(slab, 1)


def test_the_reference_inclusions():
    assert inclusions(SLABS["beta"][1]) == pytest.approx([0.4048, 0.4937, 0.7246], abs=5e-5)


@pytest.mark.parametrize("method", ["nmf", "ep", "exact", "ais", "sis"])
@pytest.mark.parametrize("slab", SLABS)
def test_a_slab_adds_nothing_to_the_spike(slab, method):
    prior = {"kind": "spike_slab", "inclusion": 0.5, "slab": SLABS[slab][0]}
    result = vireg.solve(vireg.problem(np.eye(3), Y, prior=prior, sigma2=SIGMA2), method)
    assert result.coefficients["inclusion"] == pytest.approx(inclusions(SLABS[slab][1]), abs=1e-6)


@pytest.mark.parametrize("slab", SLABS)
def test_a_continuous_prior_has_no_zeros_under_any_method(slab):
    methods = ["nmf", "tap", "ep", "exact", "ais", "sis"]
    config = {"design": "anova", "p": 6, "prior": SLABS[slab][0], "sigma2": 0.1, "methods": methods}
    row = vireg.run(config | {"statistics": {"nil": "b == 0"}}).iloc[0].dropna()
    zeros = {name: value for name, value in row.items() if name.endswith(("_zeros", "_nil"))}
    assert {"nmf_zeros", "tap_zeros", "ep_zeros", "post_zeros", "post_nil"} <= zeros.keys()
    assert zeros == pytest.approx(dict.fromkeys(zeros, 0), abs=1e-12)


def test_the_limit_counts_the_spike_alone():
    """With iid columns and a true coefficient of 0, θ is normal with variance d = 1/σ²."""
    prior = {"kind": "spike_slab", "inclusion": 0.5, "slab": BETA}
    config = {"design": "gaussian", "p": 10, "n": 1000, "prior": prior, "signal": 0, "sigma2": SIGMA2}
    z, b = np.linspace(-8, 8, 801), np.linspace(-1, 1, 4001)
    slab = np.trapezoid(SLABS["beta"][1](b) * np.exp(z[:, None] * b / SIGMA2**0.5 - b * b / (2 * SIGMA2)), b)
    expected = np.trapezoid(stats.norm.pdf(z) / (1 + slab), z)
    assert vireg.run(config | {"methods": ["limit"]}).limit_zeros[0] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("prior", [f.beta(2, 2), f.beta(2, 4, -1, 2), f.potential(np.abs), f.beta(0.5, 0.5)])
def test_no_node_becomes_zero_in_single_precision(prior):
    """Samplers hold a state as its offset from a centre."""
    centres = np.linspace(prior.low, prior.high, 101)[:, None]
    for d in np.geomspace(0.1, 3000, 24):
        offsets = (prior.resolved(d).atoms[0] - centres).astype(np.float32)
        assert (offsets + centres.astype(np.float32) != 0).all()


@pytest.mark.parametrize("prior", [f.beta(0.2, 2, 0, 1), f.beta(2, 0.2, -1, 0)])
def test_a_pole_at_zero_is_no_spike(prior):
    points, _ = prior.rule(np.array([-3.0, 3.0]), 5.0, 0.0)
    assert (points != 0).all()
    assert (prior.draw(np.random.default_rng(0), 20_000) != 0).all()


@pytest.mark.parametrize(
    ("prior", "advice"),
    [
        ({"kind": "potential", "v": "b^2/2", "low": "-inf"}, "Give a number beyond which"),
        ({"kind": "uniform", "high": ".inf"}, "Give a number beyond which"),
        (BETA | {"low": -np.inf}, "Give a number beyond which"),
        ({"kind": "normal", "low": "inf"}, "Give a number beyond which"),
        ({"kind": "normal", "sd": "inf"}, "must be finite, not `inf`.$"),
        ({"kind": "normal", "low": "-inf"}, "leave the key out"),
        ({"kind": "laplace", "high": "inf"}, "leave the key out"),
    ],
)
def test_leaving_a_key_out_is_advised_only_where_that_keeps_the_model(prior, advice):
    with pytest.raises(vireg.InputError, match=advice):
        vireg.problem([[1.0]], [3.0], prior=prior, sigma2=1)


def test_following_the_advice_on_bounds_gives_the_intended_model():
    prior = {"kind": "potential", "v": "b^2/2", "low": -12, "high": 12}
    result = vireg.solve(vireg.problem([[1.0]], [3.0], prior=prior, sigma2=1), "exact")
    assert result.coefficients["mean"] == pytest.approx([1.5], abs=1e-8)
