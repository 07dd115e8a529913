"""What XᵀX, Xᵀy and yᵀy show: whether some X and y could have given them, flipped signs, and the residual variance."""

from collections.abc import Sequence

import numpy as np

from vireg.errors import InputError
from vireg.model.arrays import Array
from vireg.model.data import Data
from vireg.study.phrases import some

ROUNDING = 1e-12  # a residual this much smaller than its column is zero
# XᵀX may be this far from a true Gram matrix, entry by entry: relative to its diagonal, as after float32 or six
# significant digits; and absolutely, if it has been rounded to six decimals.
RELATIVE_ROUNDING, DECIMALS = 1e-5, 6
COARSEST = 1e-3  # the error of correlations kept to three decimals, which is the most that is made up for
FLIP_COLUMNS, FLIP_SHRINKAGE = 1000, 0.01  # flips are sought among the largest z-scores, with R made invertible
FLIP_LOG_RATIO = 12  # a single z-score must be 4.9 standard deviations out to gain as much


def checked(xtx: Array, xty: Array, n: float, yty: float, names: tuple[str, ...] | None, account: list[str]) -> Data:
    """A user's summary statistics, if they are possible. `yty` is NaN if it is not known."""
    p, size = len(xty), np.abs(xtx.diagonal())
    if xtx.shape != (p, p):
        raise InputError(f"xtx has shape {xtx.shape}, but xty has {p} entries. It must be {p} by {p}.", "file")
    if not (n >= 1 and n.is_integer()):
        raise InputError(f"n is {n:g}. It must be the number of rows of X.", "file")
    if (empty := (size == 0) & (xty != 0)).any():
        raise InputError(f"xtx says that column {empty.argmax()} is zero, but xty does not. Check both.", "file")
    absolute = 10.0**-DECIMALS if np.array_equal(xtx, xtx.round(DECIMALS)) else 1e-300
    slack = RELATIVE_ROUNDING * size + absolute
    if (skew := np.abs(xtx - xtx.T) > np.outer(np.sqrt(slack), np.sqrt(slack))).any():
        i, j = np.unravel_index(skew.argmax(), skew.shape)
        raise InputError(f"xtx is not symmetric: [{i}, {j}] is {xtx[i, j]:g} and [{j}, {i}] is {xtx[j, i]:g}.", "file")
    xtx, slack = _definite((xtx + xtx.T) / 2, slack * np.sqrt(p), account)  # errors ε move the eigenvalues by ε√p
    data = Data.from_statistics(xtx, xty, int(n), yty, names)
    if np.isnan(yty):
        account.append("There is no yty, so gaps are given but `log_evidence` is not.")
        return data
    account += flip_warnings(data, yty / n or 1.0)
    if (least := explained(xtx + np.diag(slack), xty)) > yty * (1 + RELATIVE_ROUNDING) + absolute:
        message = f"yty is {yty:.6g}, but xtx and xty imply at least {least:.6g}. Look for flipped alleles or signs"
        raise InputError(" ".join([f"{message}, and compute all three from the same rows.", *account]), "file")
    return data


def explained(xtx: Array, xty: Array) -> float:
    """The sum of squares that X explains, or infinity if XᵀX, which is overwritten, is not positive definite."""
    from scipy import linalg

    try:
        root = linalg.cholesky(xtx.T, lower=True, overwrite_a=True, check_finite=False)
    except linalg.LinAlgError:
        return np.inf
    return float(np.sum(linalg.solve_triangular(root, xty, lower=True, check_finite=False) ** 2))


def surprises(r: Array, z: Array) -> tuple[float, Array] | None:
    """Under z ~ N(0, R): zᵀR⁻¹z, and each z-score standardized given the others. None unless R is definite."""
    from scipy.linalg import lapack

    root, failed = lapack.dpotrf(r.T, lower=True, overwrite_a=True)
    if failed:
        return None
    inverse = lapack.dtrtri(root, lower=True, overwrite_c=True)[0]
    white = inverse @ z
    return float(white @ white), white @ inverse / np.sqrt(np.einsum("ij,ij->j", inverse, inverse))


def _definite(xtx: Array, slack: Array, account: list[str]) -> tuple[Array, Array]:
    """XᵀX, with its correlations shrunk as far as their rounding needs, and the slack that its diagonal still needs."""
    diagonal, least = np.diag(xtx.diagonal()), RELATIVE_ROUNDING * np.sqrt(len(xtx))
    for share in [0.0, *np.geomspace(2 * least, least * COARSEST / RELATIVE_ROUNDING, 7)]:
        shrunk, spare = xtx + share * (diagonal - xtx), np.where(share * xtx.diagonal(), 0, slack)
        if explained(shrunk + np.diag(spare), np.zeros(len(xtx))) == 0:
            account += [f"Shrank xtx's correlations by {share:.2g}, to make up for their rounding."] if share else []
            return shrunk, spare
    smallest = f"xtx has the eigenvalue {np.linalg.eigvalsh(xtx)[0]:.3g}, so it is not XᵀX for any X."
    raise InputError(f"{smallest} Compute it from the same rows for all columns, and keep more decimals.", "file")


def flipped(data: Data, noise: float, least_z: float = 0.0) -> list[int]:
    """The columns whose signs, if changed, make z ~ N(0, R) far likelier (Zou et al., 2022)."""
    z = data.xty / np.sqrt(np.maximum(data.diagonal * noise, 1e-300))
    top = np.argsort(-np.abs(z))[: min(FLIP_COLUMNS, np.count_nonzero(np.abs(z) > least_z))]
    z, lengths, changed = z[top], np.sqrt(data.diagonal[top]), np.zeros(len(top), dtype=bool)
    r = data.gram.square(top) / np.outer(lengths, lengths)
    precision = np.linalg.inv((1 - FLIP_SHRINKAGE) * r + np.eye(len(top)))
    while len(z) and (gains := 2 * z * (precision @ z - precision.diagonal() * z)).max() > FLIP_LOG_RATIO:
        j = gains.argmax()
        z[j], changed[j] = -z[j], not changed[j]
    return top[changed].tolist()


def flip_warning(names: Sequence[str] | Array) -> str:
    readings = "Either an allele or sign is flipped, which you must correct, or neighbours have opposite effects."
    return f"Warning: {some(names)}: the sign is against that of correlated columns. {readings}"


def flip_warnings(data: Data, noise: float, least_z: float = 0.0) -> list[str]:
    names = [data.names[j] if data.names else f"x{j + 1}" for j in flipped(data, noise, least_z)]
    return [flip_warning(names)] if names else []


def residual_variance(data: Data, arrays: tuple[Array, Array] | None, rounding: float) -> float:
    """The least-squares estimate of σ²: the residual sum of squares over n − rank X.

    XᵀX gives it quickly, but squares X's condition number. So X itself is used where too few digits would be left.
    """
    if np.isnan(data.yty):
        raise InputError("`residual` needs yty. Add it to the file, or give σ² as a number.", "sigma2")
    used = np.flatnonzero(data.diagonal > 0)
    if len(used) >= data.n:
        raise InputError(
            f"`residual` needs n > p, but n = {data.n} and p = {len(used)}. Give σ² as a number.", "sigma2"
        )
    lengths = np.sqrt(data.diagonal[used])  # scaling the columns makes the rank independent of their units
    cosines = data.gram.dense()[np.ix_(used, used)] / np.outer(lengths, lengths) + np.eye(len(used))
    values, vectors = np.linalg.eigh(cosines)
    margin = 1e-8 if arrays else 100 * rounding  # for eight digits, or two if there is no X
    if values.min(initial=1) > margin:
        along = vectors.T @ (data.xty[used] / lengths)
        residual = data.yty - np.sum(along**2 / values)
        if residual > margin * (data.yty + np.sum((along / values) ** 2)):
            return float(residual / (data.n - len(used)))
    if not arrays:
        raise InputError(
            "these statistics have too few digits for `residual`: the columns are collinear, or fit y almost exactly. "
            "Give σ² as a number, or give x and y.",
            "sigma2",
        )
    x, y = arrays[0][:, used] / lengths, arrays[1]
    fit, _, rank, _ = np.linalg.lstsq(x, y, rcond=ROUNDING)
    if (residual := np.sum((y - x @ fit) ** 2)) <= ROUNDING**2 * (data.yty + fit @ fit):
        raise InputError("X fits y exactly, so `residual` is zero. Is y among the predictors?", "sigma2")
    return float(residual / (data.n - rank))


def rounding(xtx: Array) -> float:
    """Its relative error. Single precision shows in the values, even if they were widened afterwards."""
    with np.errstate(over="ignore"):
        single = np.array_equal(xtx, xtx.astype(np.float32))
    counts = np.array_equal(xtx, xtx.round()) and np.abs(xtx).max() < 2**24  # which it holds exactly
    return float(np.finfo(np.float32 if single and not counts else float).eps)


def check_digits(data: Data, rounding: float, ridge: float) -> None:
    """Refuse summary statistics whose rounding is over a hundredth of XᵀX + ridge·I, the posterior's precision."""
    try:
        np.linalg.cholesky(data.gram.dense() + np.diag(data.diagonal * (1 - 100 * rounding) + ridge))
    except np.linalg.LinAlgError:
        raise InputError(
            "xtx has too few digits: its columns are so collinear that, under this prior and σ², rounding would decide "
            "the answer. Compute it again from X in double precision (x.astype(float)), or give x and y.",
            "file",
        ) from None
