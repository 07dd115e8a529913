"""What can be said of mean field without sampling (Mukherjee & Sen, §2.1 and §2.3).

With A = XᵀX less its diagonal, the paper's conditions are tr(A²) = o(p), ‖A‖ = O(1), and for Lemma 25 a largest
absolute row sum under σ². They are asymptotic, so they are reported as numbers.
"""

import numpy as np

from vireg.methods.shared import shared
from vireg.model.arrays import Array
from vireg.model.cholesky import cholesky
from vireg.model.couplings import Coupling, Dense
from vireg.model.problem import Problem

LARGEST_FACTORED = 3000  # beyond this p, Lanczos's method stands in for a Cholesky factor
MOST_FORMED = 3e11  # multiply-adds, beyond which the row sums are left out: they alone need every entry of XᵀX
GLANCE = 128  # coordinates whose own matrix often shows at once that the whole is not positive definite


def conditions(problem: Problem) -> dict[str, float]:
    ones, sigma2 = np.ones(problem.p), problem.sigma2
    return {
        "tr_a2_per_p": sigma2**2 * float(problem.coupling.powers(2, ones).mean()),
        "a_norm": sigma2 * float(np.abs(extreme_eigenvalues(problem.coupling, ones, 1e-5)).max()),
        "a_row_sum": np.nan
        if problem.coupling.forming > MOST_FORMED
        else sigma2 * float(problem.coupling.powers(1, ones).max()),
    }


@shared
def certified(problem: Problem) -> bool:
    """Whether mean field's objective is strictly concave: C + diag(1/sup c̈) ≻ 0, or the prior is log-concave."""
    if problem.prior.curvature is not None:
        return True
    if problem.setting.shifts is not None:  # each coefficient would need a bound of its own
        return False
    largest = problem.prior.largest_variance(problem.d)
    if (largest * problem.d < 1).all():  # since C + diag(d) ⪰ 0
        return True
    first = np.arange(min(GLANCE, problem.p))
    if _cholesky(Dense(problem.given_coupling.square(first)), 1 / largest[first]) is None:
        return False
    if _factorable(problem.coupling):
        return _cholesky(problem.coupling, 1 / largest) is not None
    return bool(extreme_eigenvalues(problem.coupling, np.sqrt(largest), 1e-6)[0] > -0.999)


def gap_bound(problem: Problem, variance: Array) -> float:
    """½ tr(H⁻¹ C diag(c̈) C) with H = J + κI, for a log-concave prior of curvature κ; NaN where there is no bound.

    It follows from the log-Sobolev argument of Lacker, Mukherjee & Yeung (arXiv:2206.01260). For a large or sparse
    coupling, H gives way to the largest multiple of its diagonal that lies below it, which loosens the bound.
    """
    coupling, curvature = problem.coupling, problem.prior.curvature
    if curvature is None:
        return np.nan
    diagonal = np.where(problem.d > 0, problem.d + curvature, 1.0)  # an empty column is coupled to nothing
    if _factorable(coupling):
        from scipy.linalg import solve_triangular

        if (lower := _cholesky(coupling, diagonal)) is None:
            return np.nan
        root = solve_triangular(lower, coupling.dense() * np.sqrt(variance), lower=True, check_finite=False)
        return float(np.einsum("ij,ij", root, root)) / 2
    least = 0.995 + extreme_eigenvalues(coupling, diagonal**-0.5, 1e-4)[0]
    least = max(least, curvature / diagonal.max())
    return float(coupling.powers(2, variance) @ (1 / diagonal)) / (2 * least) if least > 0 else np.nan


def extreme_eigenvalues(coupling: Coupling, scale: Array, tolerance: float) -> Array:
    """The least and greatest eigenvalues of diag(scale) C diag(scale), by Lanczos's method until they stall."""
    if coupling.p <= 64:
        return np.linalg.eigvalsh(scale[:, None] * coupling.dense() * scale)[[0, -1]]
    from scipy.linalg import eigvalsh_tridiagonal

    now = np.random.default_rng(0).standard_normal(coupling.p)
    now, before, ends = now / np.linalg.norm(now), 0 * now, np.full(2, np.inf)
    diagonal, beside = [], [0.0]
    for step in range(1, 1001):
        after = scale * (coupling @ (scale * now)) - beside[-1] * before
        diagonal.append(now @ after)
        after -= diagonal[-1] * now
        beside.append(float(np.linalg.norm(after)))
        exhausted = beside[-1] <= 1e-10 * max(beside[-2], abs(diagonal[-1]))
        if exhausted or step % 10 == 0:
            earlier, ends = ends, eigvalsh_tridiagonal(diagonal, beside[1:-1])[[0, -1]]
            if exhausted or (np.abs(ends - earlier) <= tolerance * np.abs(ends)).all():
                break
        before, now = now, after / beside[-1]
    return ends


def _factorable(coupling: Coupling) -> bool:
    return coupling.p <= (LARGEST_FACTORED if isinstance(coupling, Dense) else 300)


def _cholesky(coupling: Coupling, diagonal: Array) -> Array | None:
    """The lower factor of C + diag(diagonal), if that is positive definite beyond rounding."""
    try:
        return cholesky(coupling.dense(), diagonal, least_pivot=1e-10)
    except np.linalg.LinAlgError:
        return None
