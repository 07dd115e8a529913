"""Posterior summaries of weighted states, with standard errors from a jackknife over independent folds."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from vireg.methods.logistic.states import States
from vireg.methods.result import Draws, Result
from vireg.methods.summaries import Summary, integrands, summarise
from vireg.model.arrays import Array
from vireg.model.outcomes import flat_key
from vireg.model.problem import Problem

FOLDS = 32
MOMENTS = ("shift", "square", "zero")


class Weighted(NamedTuple):
    states: States
    log_w: Array
    folds: Array  # from 0 to FOLDS − 1
    unknowns: Mapping[str, Array] = {}  # each state's hyperparameters, if they vary

    @classmethod
    def joined(cls, several: Sequence["Weighted"]) -> "Weighted":
        states, log_w, folds, _ = zip(*several, strict=True)
        return cls(States.joined(states), np.concatenate(log_w), np.concatenate(folds))

    @property
    def weights(self) -> Array:
        weights = np.exp(self.log_w - self.log_w.max())
        return weights / weights.sum()

    def draws(self) -> Draws:
        flat = {flat_key(index): values for index, values in enumerate(self.states.alpha.T)}
        return Draws(self.states.beta, self.weights, self.folds, {**self.unknowns, **flat})


def summary(problem: Problem, weighted: Weighted, unweighted: Sequence[Result] = ()) -> Summary:
    """`unweighted` are the results whose draws these are, if they are. Their moments are more precise than their draws'
    own, so the draws then measure only what the weights change.
    """
    beta, weights = weighted.states.beta, weighted.weights
    centre = weights @ beta
    averages = _left_out(problem, weighted, weights, centre)
    if unweighted:
        plain = _left_out(problem, weighted, np.ones(len(beta)), centre, MOMENTS)
        shift, sd, inclusion = (_stacked(unweighted, name) for name in ("mean", "sd", "inclusion"))
        shift = shift - centre
        for name, known in zip(MOMENTS, (shift, shift**2 + sd**2, 1 - inclusion), strict=True):
            averages[name] += known.mean(0) - plain[name]

    def from_row(k: int) -> Summary:
        own = {name: rows[k] for name, rows in averages.items()}
        shift, square, zero = (own.pop(name) for name in MOMENTS)
        named = {name.removeprefix(" "): average for name, average in own.items()}
        return summarise(centre + shift, square - shift**2, zero.clip(0, 1), problem.truth, named)

    (statistics, coefficients), *others = map(from_row, range(len(averages["zero"])))
    for name in list(statistics):
        statistics[f"{name}_se"] = float(np.linalg.norm([other[0][name] - statistics[name] for other in others]))
    for name in "mean", "inclusion":
        own = np.sum([(other[1][name] - coefficients[name]) ** 2 for other in others], axis=0)
        theirs = np.sum(_stacked(unweighted, f"{name}_se") ** 2, axis=0) / max(len(unweighted), 1) ** 2
        coefficients[f"{name}_se"] = np.sqrt(own + theirs)
    return statistics, coefficients


def _stacked(results: Sequence[Result], name: str) -> Array:
    return np.array([result.coefficients.get(name, 0 * result.coefficients["mean"]) for result in results])


def _left_out(
    problem: Problem, weighted: Weighted, weights: Array, centre: Array, only: Sequence[str] = ()
) -> dict[str, Array]:
    """Averages for each coefficient: over all the states in the first row, and without one fold in each other row."""
    setting, sums, masses = problem.setting, [], []
    b0 = np.full(problem.p, np.nan) if problem.truth is None else problem.truth
    for fold in np.unique(weighted.folds):
        beta, own = weighted.states.beta[weighted.folds == fold], weights[weighted.folds == fold]
        values = {"shift": beta - centre, "square": (beta - centre) ** 2, "zero": beta == 0}
        if not only:  # the space keeps a user's statistic from taking a moment's name
            values |= {
                f" {name}": value for name, value in integrands(beta, b0, setting.positions, setting.statistics).items()
            }
        sums.append({name: own @ np.broadcast_to(value, beta.shape) for name, value in values.items()})
        masses.append(own.sum())
    kept = np.vstack([np.ones(len(sums)), 1 - np.eye(len(sums))])
    kept /= (kept @ masses)[:, None] + 1e-300
    return {name: kept @ [each[name] for each in sums] for name in sums[0] if all(name in each for each in sums)}
