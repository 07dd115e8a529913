"""Meshes and projections against integrals known in closed form."""

import numpy as np
import pytest

from vireg.model import quadrature
from vireg.model.designs import Bernoulli


@pytest.mark.parametrize(
    ("f", "integral", "panels"),
    [
        (lambda x: 1 + x, 1.5, 1),
        (lambda x: np.sin(2 * np.pi * x) ** 2, 0.5, 32),
        (lambda x: 1.0 * (x <= 0.5), 0.5, 2),
        (lambda x: np.exp(x) * (x < 1 / 3), np.expm1(1 / 3), 8),
        (lambda x: 1.0 * (x < 0.500001), 0.500001, 8),
        (lambda x: 1.0 * (np.abs(x - 0.3) < 0.0002), 0.0004, 12),
        (lambda x: np.abs(x - 0.3), 0.29, 8),
        (lambda x: np.floor(50 * x), 24.5, 200),
        (np.log, -1, 100),
    ],
)
def test_a_small_fitted_mesh_integrates(f, integral, panels):
    edges = quadrature.fit_mesh(lambda x: f(x)[:, None])
    x, weights = quadrature.gauss_rule(edges)
    assert weights @ f(x) == pytest.approx(integral, abs=1e-9)
    assert len(edges) - 1 <= panels


def test_interpolation_keeps_to_its_own_side_of_a_jump():
    def f(x):
        return np.cos(3 * x) + (x > 0.3)

    edges, x = quadrature.fit_mesh(lambda x: f(x)[:, None]), np.random.default_rng(0).random(1000)
    assert quadrature.interpolate(edges, f(quadrature.gauss_rule(edges)[0]), x) == pytest.approx(f(x), abs=1e-8)


@pytest.mark.parametrize(
    ("intensity", "psi", "w", "tolerance"),
    [
        (lambda t, x: 1 + 2 * t * x, lambda x: 1 + x, lambda x, y: 1 + x + y + 4 * x * y / 3, 1e-12),
        (lambda t, x: x * (t < 0.3), lambda x: 0.3 * x, lambda x, y: 0.3 * x * y, 1e-9),
        (lambda t, x: 1.0 * (t < x), lambda x: x, np.minimum, 1e-3),  # W has a crease, which only its averages hide
    ],
)
def test_bernoulli_kernel(intensity, psi, w, tolerance):
    x = np.random.default_rng(0).random(20)
    kernel = Bernoulli(intensity).kernel(x, level=6)
    assert kernel.psi == pytest.approx(psi(x), abs=1e-9)
    assert kernel.positive @ kernel.positive.T == pytest.approx(w(x[:, None], x), abs=tolerance)
