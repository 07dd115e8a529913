"""The dense part of the posterior under `prior: sparse`, by thermodynamic integration down from the full model.

At inclusion a = 1 the evidence has a closed form. Gibbs samplers at a ladder of lower a give the slope of its
logarithm, and a spline through the slopes is integrated. Dense models have narrow slabs, so single updates mix well,
where a chain on supports would need k² steps of k·p work each.

Half of the chains come down the ladder from exact draws, and half go up it from the sparse part. If they disagree, the
standard error says so. The rungs lie along x = log(1 + r/r₀), where r = (1 − a)/a and r₀ is the r at which the first
coefficients drop out.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from vireg import progress
from vireg.compiled import gibbs
from vireg.compiled.gibbs import Prior, State, Tally
from vireg.methods.result import Draws, mixture
from vireg.methods.search.neighbours import CLOSE, Neighbours
from vireg.methods.supports.chains import Chain
from vireg.methods.supports.curve import DOWN, UP, Curve, Rung
from vireg.methods.supports.full import FullModel
from vireg.methods.supports.measures import FOLDS
from vireg.methods.supports.roaming import Model
from vireg.methods.supports.space import new_stream, stacked
from vireg.methods.supports.strata import Stratum
from vireg.model.arrays import Array

SPACING = 0.5  # of the first rungs
MOST_RUNGS = 64
FIRST_SWEEPS = 8
COLUMN_NS, ENTRY_NS = 25, 0.12  # a sweep's time: for each column, and for each entry of a member's row
DRAWS, DRAWN_NUMBERS = 3000, 2**22


class Ladder:
    def __init__(self, model: Model, full: FullModel, near: Neighbours, rng: np.random.Generator) -> None:
        self.model, self.full, self.rng = model, full, rng
        self.partners = np.where(np.abs(near.correlations) >= CLOSE, near.columns, np.arange(model.space.p)[:, None])
        self.columns = model.space.columns._replace(rows=model.space.coupling.dense())
        self.factors = np.exp(-self.columns.log_odds[: model.space.p])
        self.unit = 1 / (math.sqrt(1 + full.g * model.data.diagonal.max()) * self.factors.max())  # r₀
        self.length = math.log1p(math.exp(-model.cut) / self.unit)
        self.rungs: list[Rung] = []

    @property
    def reaches(self) -> bool:
        return self.length < SPACING * MOST_RUNGS / 2

    def build(self, sparse: list[Chain]) -> None:
        """Those that go up start where the chains on the supports stand."""
        places = np.linspace(0, self.length, max(math.ceil(self.length / SPACING), 6) + 1)
        down = self._climb(places, self._states(*self.full.draws(FOLDS // 2, self.rng)))
        up = self._climb(places[::-1], self._from_supports(sparse))[::-1]
        for x, *ways in zip(places, down, up, strict=True):
            self._add(x, *ways)

    def refine(self, rest: Callable[[Array], Array], se: float, summary_se: float, budget: float) -> Curve:
        """Add rungs and lengthen the runs until the errors are met. `rest` is as in `Curve`."""
        while True:
            now = Curve(self.rungs, self.unit, self.full.log_evidence, rest)
            errors, uncertain = now.errors, now.inclusion_variances / summary_se**2
            progress.report(f"dense models: standard error {errors.se:.2g}, target {se:.2g}")
            if self.model.space.work > budget:
                return now
            gap = now.roughest if errors.rule > max(se / 2, errors.scatter) else now.crowded
            if gap is not None and len(self.rungs) < MOST_RUNGS:
                self._between(*self.rungs[gap : gap + 2])
            elif errors.se <= se and uncertain.sum() <= 1:
                return now
            else:
                variances = (errors.se > se) * now.variances / se**2 + (uncertain.sum() > 1) * uncertain
                worth = variances / [rung.sweeps * self._sweep_time(rung.states) for rung in self.rungs]
                for index in np.flatnonzero(worth >= worth.max() / 3):
                    self._lengthen(self.rungs[index], 2 * self.rungs[index].recent[-1][0])

    def stratum(self, curve: Curve, summary_se: float) -> Stratum:
        """Its draws come from further sweeps, as many as the inclusion probabilities needed."""
        needed = min(curve.inclusion_variances.sum() / summary_se**2, 1.0)
        return curve.stratum(partial(self._draws, curve.weights[0], needed))

    def _draws(self, weights: Array, needed: float, share: float) -> Draws:
        count = share * np.clip(
            DRAWN_NUMBERS / (weights @ [self._size(rung.states) for rung in self.rungs]), 300, DRAWS
        )
        parts = []
        for weight, rung in zip(weights, self.rungs, strict=True):
            if weight >= weights.max() / 1000:
                each = math.ceil(weight * count / FOLDS)
                parts.append((weight, self._drawn(rung, each, 1 + int(needed * rung.sweeps / each))))
        return mixture(parts)

    def _drawn(self, rung: Rung, each: int, spacing: int) -> Draws:
        from scipy.sparse import csr_array

        betas, scales = [], []
        for _ in range(each):
            self._run(rung.prior, rung.states, spacing)
            betas += [state.beta.copy() for state in rung.states]
            scales += [state.scales.copy() for state in rung.states]
        states, (log_sigma2, log_slab) = csr_array(np.array(betas)), np.transpose(scales)
        others = self.model.prior.draw(self.model.data, self.rng, np.diff(states.indptr), log_slab - log_sigma2)
        batches = np.tile(np.arange(FOLDS), each)
        return Draws(states, np.full(len(betas), 1 / len(betas)), batches, {"sigma2": np.exp(log_sigma2)} | others)

    def _prior(self, x: float) -> Prior:
        odds = self.unit * math.expm1(x)
        return Prior(odds, self.factors, math.log(self.model.prior.total_variance(self.model.data) / (1 + odds)))

    def _from_supports(self, chains: list[Chain]) -> list[State]:
        model, ridges = self.model, self.model.ridges[[chain.node for chain in chains]]
        means = model.space.coefficients(stacked(chain.members for chain in chains), ridges, self.rng, 0.0).toarray()
        return self._states(means, np.abs(model.data.yty - means @ model.data.xty) / model.data.n, ridges)

    def _states(self, betas: Array, sigma2: Array, ridges: Array) -> list[State]:
        scales = np.log(np.column_stack([sigma2, sigma2 / ridges]))
        parts = betas, self.model.data.xty - betas @ self.columns.rows, scales
        return [self._state(*own) for own in zip(*parts, strict=True)]

    def _state(self, beta: Array, field: Array, scales: Array) -> State:
        return State(beta.copy(), field.copy(), scales, np.arange(len(beta)), new_stream(self.rng))

    def _moved(self, states: list[State], old: float, new: float) -> list[State]:
        """Copies for another rung, with the same explained share."""
        change = np.array([0.0, self._prior(old).log_size - self._prior(new).log_size])
        return [self._state(s.beta, s.field, s.scales + change) for s in states]

    def _climb(self, places: Array, states: list[State]) -> list[list[State]]:
        """The chains as they leave each place."""
        found = []
        for old, new in zip([places[0], *places], places, strict=False):
            found.append(states := self._moved(states, old, new))
            self._run(self._prior(new), states, FIRST_SWEEPS)
        return found

    def _between(self, above: Rung, below: Rung) -> None:
        x = (above.x + below.x) / 2
        self._add(x, self._moved(above.states[DOWN], above.x, x), self._moved(below.states[UP], below.x, x))

    def _add(self, x: float, down: list[State], up: list[State]) -> None:
        rung = Rung(x, self._prior(x), [state for pair in zip(down, up, strict=True) for state in pair], [])
        self._run(rung.prior, rung.states, FIRST_SWEEPS)
        self._lengthen(rung, 2 * FIRST_SWEEPS)
        self.rungs = sorted([*self.rungs, rung], key=lambda each: each.x)

    def _lengthen(self, rung: Rung, sweeps: int) -> None:
        rung.recent = [*rung.recent[-1:], (sweeps, self._run(rung.prior, rung.states, sweeps))]

    def _run(self, prior: Prior, states: list[State], sweeps: int) -> Tally:
        space = self.model.space
        tally = Tally(np.zeros((len(states), gibbs.NUMBERS)), np.zeros((len(states), 3, space.p)))

        def run(index: int) -> None:
            own = Tally(tally.numbers[index], tally.moments[index])
            gibbs.gibbs(self.columns, self.partners, self.model.noise, prior, states[index], sweeps, own)

        space.map(run, range(len(states)))
        space.work += len(states) * sweeps * self._sweep_time(states)
        return tally

    def _size(self, states: list[State]) -> float:
        return 1 + float(np.mean([np.count_nonzero(state.beta) for state in states]))

    def _sweep_time(self, states: list[State]) -> float:
        return self.model.space.p * (COLUMN_NS + 2 * ENTRY_NS * self._size(states))
