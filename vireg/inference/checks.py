"""Cross-checks: the values that look sound alone, and that another method refutes.

A method judges only itself, and a sampler that never met a mode cannot know of it. Side by side they can be checked:

- the ELBO is a lower bound on log Z, and the ELBO plus `gap_bound` an upper one;
- an estimate must agree with the exact value, and two estimates with each other;
- an estimate is unbiased for Z even when it is unreliable, so by Markov's inequality it overshoots log Z by k nats with
  probability at most e^(−k). So of two that are far apart, the lower is wrong.

What fails a check becomes `unreliable`, with a note that names the witness.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import permutations
from typing import NamedTuple

import numpy as np

from vireg.inference.answers import Answers
from vireg.methods.result import Note
from vireg.model.arrays import Array
from vireg.model.scales import Scales

STANDARD_ERRORS = 4  # how far apart two sound values may lie
ACCURACY = 1e-6  # nats: no method promises more
OVERSHOOT = 4  # nats: even an unreliable sampler exceeds log Z by more in under one run in 50
DECISIVE = 7  # nats: the same in under one run in 1,000, which is enough to believe it against another
REASONS = {
    "under_bound": "which is a lower bound, so it misses part of the posterior or has lost accuracy",
    "over_bound": "which is more than `gap_bound` allows",
    "over_exact": "so it is no lower bound",
    "differs_from_exact": "so its standard error is not to be believed",
    "outdone": "and a sampler seldom overshoots by so much, so it missed a mode",
    "disputed": "and both passed their own checks, so neither can be trusted",
}


class Refutation(NamedTuple):
    method: str
    runs: Array  # a mask
    witness: str
    code: str


def rounding(scales: Scales, log_z: Array) -> Array:
    """What double precision leaves uncertain in log Z: it is a sum of p terms, from which the baseline was taken."""
    return 1e-15 * (np.abs(log_z) + np.abs(np.nan_to_num(scales.baseline)) + scales.p)


def cross_check(methods: Mapping[str, Answers], scales: Scales, product: Array) -> dict[str, Answers]:
    """The answers, with the refuted ones made `unreliable`. Bounds are proven only in the runs with a `product` prior.

    Each check hears all its witnesses before it strikes any, so the order of the methods changes nothing.
    """
    panel = _Panel(dict(methods), scales, product)
    for check in (_against_bounds, _against_gap_bound, _against_exact, _far_below_another, _between_estimates):
        for refutation in list(check(panel)):
            panel.strike(refutation)
    return panel.methods


@dataclass
class _Panel:
    methods: dict[str, Answers]
    scales: Scales
    product: Array

    def names(self, *roles: str) -> list[str]:
        return [name for name, answers in self.methods.items() if answers.role in roles]

    def error(self, name: str, other: str) -> Array:
        return np.hypot(*(np.nan_to_num(self.methods[each].se) for each in (name, other)))

    def under(self, name: str, other: str, by: Array | float = 0.0) -> Array:
        """Whether one value is more than `by` under the other, beyond their errors."""
        value = self.methods[name].value
        slack = STANDARD_ERRORS * (self.error(name, other) + rounding(self.scales, value)) + ACCURACY
        return value < self.methods[other].value - by - slack

    def over_gap_bound(self, name: str) -> Array:
        if "nmf" not in self.methods:
            return np.zeros(len(self.product), bool)
        return self.under("nmf", name, self.methods["nmf"].columns.get("gap_bound", np.inf))

    def apart(self, name: str, other: str) -> Array:
        return self.under(name, other) | self.under(other, name)

    def exact(self, name: str) -> Array:
        return self.methods[name].sound & self.methods[name].is_exact

    def unsettled(self) -> Array:
        return ~np.any([self.exact(name) for name in self.methods], axis=0)

    def strike(self, refutation: Refutation) -> None:
        name, runs, witness, code = refutation
        if not runs.any():
            return
        own, error = self.methods[name], self.error(name, witness)
        status, notes = own.status.copy(), own.notes.copy()
        for run in np.flatnonzero(runs & own.sound):
            distance = own.value[run] - self.methods[witness].value[run]
            place = f"{abs(distance):.3g} nats {'above' if distance > 0 else 'below'} {witness}"
            note = Note(code, f"{place} (standard error {error[run]:.2g}), {REASONS[code]}", "error")
            status[run], notes[run] = "unreliable", (note, *notes[run])
        self.methods[name] = own._replace(status=status, notes=notes)


def _against_bounds(panel: _Panel) -> Iterator[Refutation]:
    """Any ELBO is a bound, converged or not. Against an exact value only mean field's is believed."""
    for bound in panel.names("bound"):
        given = panel.product & (panel.methods[bound].sound | (bound == "nmf"))
        believed = given & (bound == "nmf" or panel.unsettled())
        for name in panel.names("exact", "estimate"):
            yield Refutation(name, believed & panel.under(name, bound), bound, "under_bound")
            yield Refutation(
                bound, given & ~believed & panel.exact(name) & panel.under(name, bound), name, "over_exact"
            )


def _against_gap_bound(panel: _Panel) -> Iterator[Refutation]:
    for name in panel.names("exact", "estimate"):
        yield Refutation(name, panel.over_gap_bound(name), "nmf", "over_bound")


def _against_exact(panel: _Panel) -> Iterator[Refutation]:
    for name, other in permutations(panel.names("exact", "estimate"), 2):
        yield Refutation(name, panel.exact(other) & panel.apart(name, other), other, "differs_from_exact")


def _far_below_another(panel: _Panel) -> Iterator[Refutation]:
    for name, other in permutations(panel.names("estimate"), 2):
        outdone = panel.methods[other].sound & panel.under(name, other, DECISIVE)
        yield Refutation(name, outdone & panel.unsettled(), other, "outdone")


def _between_estimates(panel: _Panel) -> Iterator[Refutation]:
    """An unreliable estimate is heard too, unless it is known to be too high."""
    unsettled = panel.unsettled()
    for name, other in permutations(panel.names("estimate"), 2):
        own, witness = panel.methods[name], panel.methods[other]
        heard = unsettled & ~panel.over_gap_bound(other) & ~witness.has("rounding")
        yield Refutation(name, heard & witness.sound & panel.apart(name, other), other, "disputed")
        # An unreliable witness's standard error means nothing, and gives no slack.
        slack = STANDARD_ERRORS * (np.nan_to_num(own.se) + rounding(panel.scales, own.value))
        yield Refutation(name, heard & (own.value + slack < witness.value - OVERSHOOT), other, "outdone")
