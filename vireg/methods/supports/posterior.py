"""Posterior summaries from independent estimates of each column's moments, with a jackknife over them."""

from collections.abc import Mapping

import numpy as np

from vireg.methods import summaries
from vireg.methods.result import Draws
from vireg.model.arrays import Array
from vireg.model.problem import Problem

DENSE_NUMBERS = 2**23  # in the draws over which coverage and the user's statistics are averaged


def summarise(problem: Problem, folds: Array, draws: Draws, others: Mapping[str, Array]) -> summaries.Summary:
    """Each of `folds` estimates three rows: P(β ≠ 0), E β and E β². `others` are statistics with a value a fold."""
    count, averages = len(folds), _averages(problem, draws, len(folds))

    tails: list[summaries.Tails] = []  # of the whole, and then without each fold

    def without(fold: int | None) -> summaries.Summary:
        def mean(values: Array) -> Array:
            return values.mean(0) if fold is None else (values.sum(0) - values[fold]) / (count - 1)

        inclusion, first, second = centre if fold is None else (count * centre - folds[fold]) / (count - 1)
        terms = {name: mean(values) for name, values in averages.items()}
        variance, zero = np.maximum(second - first**2, 0), np.clip(1 - inclusion, 0, 1)
        tails.append((zero, terms))
        statistics, coefficients = summaries.summarise(first, variance, zero, problem.truth, terms)
        return statistics | {name: float(mean(values)) for name, values in others.items()}, coefficients

    centre = folds.mean(0)
    (statistics, coefficients), rests = without(None), [without(fold)[0] for fold in range(count)]
    errors = {
        f"{name}_se": float(np.std([rest.get(name, value) for rest in rests]) * (count - 1) ** 0.5)
        for name, value in statistics.items()
    }
    errors |= summaries.step_errors(problem.truth, tails[0], tails[1:])
    inclusion_se, mean_se = folds[:, :2].std(0, ddof=1) / count**0.5
    if "mse" in statistics:
        statistics["mse"] = max(statistics["mse"] - float(np.mean(mean_se**2)), 0.0)  # the noise's own share
    return statistics | errors, coefficients | {"mean_se": mean_se, "inclusion_se": inclusion_se}


def _averages(problem: Problem, draws: Draws, count: int) -> dict[str, Array]:
    """The integrands' averages, as one estimate a fold. A fold departs from the whole in proportion to its mass."""
    setting = problem.setting
    if problem.truth is None and not setting.statistics:
        return {}
    truth = np.full(problem.p, np.nan) if problem.truth is None else problem.truth
    most, masses = max(DENSE_NUMBERS // (count * problem.p), 1), np.bincount(draws.batches, draws.weights, count)
    folds: dict[str, Array] = {}
    for fold in np.flatnonzero(masses):
        rows = np.flatnonzero(draws.batches == fold)
        rows = rows[:: -(-len(rows) // most)]
        states, weights = draws.states[rows].toarray(), draws.weights[rows] / draws.weights[rows].sum()
        for name, value in summaries.integrands(states, truth, setting.positions, setting.statistics).items():
            folds.setdefault(name, np.zeros((count, problem.p)))[fold] = weights @ np.broadcast_to(value, states.shape)
    return {name: masses @ each + count * masses[:, None] * (each - masses @ each) for name, each in folds.items()}
