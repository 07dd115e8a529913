"""Data from which an unknown σ² cannot be learnt. They are refused before any work, with the alternatives."""

import math

import numpy as np

from vireg.model.couplings import LARGEST_DENSE
from vireg.model.data import Data
from vireg.model.hyperpriors import Hyperprior, Reciprocal
from vireg.model.sparse import Sparse
from vireg.model.unknowns import Units, Unknowns
from vireg.study.syntax.fields import Refusal

EXACT_FIT = 1e-11  # a share of yᵀy that XᵀX, being rounded, cannot tell from 0
FEWEST_ROWS = 3  # for σ² to have a posterior mean
PROPER = "a proper hyperprior such as {inverse_gamma: [2, 1]}"


def check_noise(unknowns: Unknowns, p: int, n: int, data: Data | None) -> None:
    """Without `data`, X is taken to have full rank."""
    law = next((law for key, law, _ in unknowns.each if key == "sigma2"), None)
    if law is None:
        return
    whole = isinstance(unknowns, Sparse)
    remedy = "Give a `prior` and a `sigma2` of your own" if whole else "Give sigma2 a number"
    if data is not None and math.isnan(data.yty):
        _refuse(f"cannot be learnt from statistics without yᵀy. Add `yty` to the file. Or: {remedy.lower()}.")
    if isinstance(law, Hyperprior):
        return
    if data is not None and data.yty <= 0:
        _refuse("cannot be learnt, since nothing is left of the response: it is constant, or the covariates fit it.")
    if isinstance(law, Reciprocal) and n < FEWEST_ROWS:
        _refuse(f"cannot be learnt from n = {n}, once the intercept and covariates are counted. {remedy}.")
    if not (whole or _fits_any_noise(unknowns)):
        return
    if p >= n and (whole or law.fitted):
        return  # a perfect fit is then no sign of anything
    rank, unexplained = (min(n, p), 1.0) if data is None or p > LARGEST_DENSE else _least_squares(data)
    if rank < n and unexplained < EXACT_FIT:
        _refuse(
            "cannot be learnt, since the columns fit the response exactly, and the evidence grows without bound as "
            f"σ² → 0. Drop any column that was computed from the response. Or: {remedy.lower()}."
        )
    if rank >= n and not (whole or law.fitted):
        _refuse(
            f"`unknown` leaves the posterior improper: X has rank n = {n:,}, so this prior can fit y with no noise, "
            f"and 1/σ² has infinite mass there. Use `fit`, {PROPER}, a prior whose scale is a multiple of "
            "sqrt(sigma2), or `prior: sparse`."
        )


def _refuse(message: str) -> None:
    raise Refusal(message, ("sigma2",))


def _fits_any_noise(unknowns: Unknowns) -> bool:
    """Whether the prior has a continuous part that does not shrink with σ."""
    values = unknowns.values(unknowns.starts(1)[0], Units())
    prior, _ = unknowns.member(values, None)
    try:
        shrunk, _ = unknowns.member(values | {"sigma2": 1e-8 * values["sigma2"]}, None)
    except Refusal:
        shrunk = prior
    return bool(prior.pieces or prior.curves) and shrunk.variance > 1e-7 * prior.variance


def _least_squares(data: Data) -> tuple[int, float]:
    """The rank of X, and the share of yᵀy that is left."""
    from scipy.linalg import lapack, solve_triangular

    scale = np.where(data.diagonal > 0, data.diagonal, np.inf) ** -0.5
    correlations = data.gram.dense() * scale * scale[:, None] + np.diag(1.0 * (scale > 0))
    root, order, rank, _ = lapack.dpstrf(correlations, tol=EXACT_FIT, lower=True, overwrite_a=True)
    fitted = solve_triangular(root[:rank, :rank], (scale * data.xty)[order[:rank] - 1], lower=True)
    return rank, 1 - float(fitted @ fitted) / data.yty
