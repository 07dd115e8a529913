"""The one place where a matrix with a new diagonal is factored."""

import numpy as np

from vireg.model.arrays import Array


def cholesky(matrix: Array, diagonal: Array, least_pivot: float = 0.0) -> Array:
    """The lower factor of a symmetric matrix with this diagonal in place of its own. The matrix is left as it was.

    Raises LinAlgError unless every squared pivot is above `least_pivot` times its diagonal entry.
    """
    from scipy.linalg.lapack import dpotrf

    changed = np.array(matrix, float, order="C")
    np.fill_diagonal(changed, diagonal)
    lower, failed = dpotrf(changed.T, lower=True, overwrite_a=True)
    if failed or not (lower.diagonal() ** 2 > least_pivot * diagonal).all():
        raise np.linalg.LinAlgError("XᵀX/σ² is singular to rounding at the prior's scale; drop dependent columns")
    return lower
