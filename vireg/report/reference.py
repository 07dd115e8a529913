"""Which value stands for the true log Z, and which sound-looking values the other methods refute.

A method judges only itself, and a sampler that never met a mode cannot know of it. Side by side they can be checked:

- mean field is a lower bound (for product priors; the sphere's naive value is no proven bound at finite p);
- an estimate must agree with the exact value, and two estimates with each other;
- a sampler is unbiased for Z even when it is unreliable, so by Markov's inequality it overshoots log Z by k nats with
  probability at most e^(−k): a value far below any sampler's is too low, and of two that are far
  apart only the lower is wrong.

What fails a check becomes `unreliable`, with the reason as its note. The reference is the best of what is left.
"""

from typing import NamedTuple

import numpy as np

from vireg.methods.result import SOUND
from vireg.model.arrays import Array
from vireg.study.store.stored import Answers, Stored

SAMPLERS = ("sis", "ais")
CANDIDATES = ("exact", *SAMPLERS)  # in order of preference, where errors are equal
STANDARD_ERRORS = 4  # how far apart two sound values may lie
OVERSHOOT = 12  # nats: a sampler exceeds log Z by more in under one run in 100,000
DECISIVE = 7  # nats: the same in under one run in 1,000, which is enough if it has passed its own checks


class Reference(NamedTuple):
    """The best sound value in each run, and the method that gave it: NaN and "" where there is none."""

    value: Array
    se: Array
    method: Array


def is_sound(status: Array) -> Array:
    return np.logical_or.reduce([status == sound for sound in SOUND])


def rounding(stored: Stored, log_z: Array) -> Array:
    """What double precision leaves uncertain in log Z: it is a sum of p terms, from which the baseline was taken."""
    return 1e-15 * (np.abs(log_z) + np.abs(stored.scales.baseline) + stored.scales.p)


def cross_check(stored: Stored, nmf_is_bound: Array) -> dict[str, Answers]:
    """Every method's answers, with those that another method refutes made `unreliable`."""
    methods = dict(stored.methods)
    error = {name: np.nan_to_num(answers.se) for name, answers in methods.items()}
    samplers = [name for name in SAMPLERS if name in methods]

    def under(name: str, level: Array, level_se: Array | float = 0.0) -> Array:
        value = methods[name].value
        return value < level - STANDARD_ERRORS * (np.hypot(error[name], level_se) + rounding(stored, value)) - 1e-6

    def apart(name: str, other: str) -> Array:
        lower = under(name, methods[other].value, error[other]) | under(other, methods[name].value, error[name])
        return lower & is_sound(methods[name].status) & is_sound(methods[other].status)

    def refute(name: str, rows: Array, other: str, reason: str) -> None:
        own = methods[name]
        status, note = own.status.copy(), own.note.copy()
        for row in np.flatnonzero(rows & is_sound(status)):
            distance = own.value[row] - methods[other].value[row]
            side, spread = "above" if distance > 0 else "below", np.hypot(error[name][row], error[other][row])
            status[row] = "unreliable"
            note[row] = f"{abs(distance):.3g} nats {side} {other} (standard error {spread:.2g}){reason}"
        methods[name] = own._replace(status=status, note=note)

    if "nmf" in methods:  # any mean-field value is a bound, converged or not
        bound = np.where(nmf_is_bound, methods["nmf"].value, np.nan)
        for name in samplers:
            refute(name, under(name, bound), "nmf", ", which is a lower bound: the chains missed part of the posterior")
        if "exact" in methods:
            refute("exact", under("exact", bound), "nmf", ", which is a lower bound: one of the two has lost accuracy")
    settled = np.zeros(len(stored), bool)
    if "exact" in methods:
        settled = is_sound(methods["exact"].status)
        for name in samplers:
            refute(name, apart(name, "exact"), "exact", ": its standard error is not to be believed")
    if len(samplers) == 2:
        missed = ", and no sampler overshoots by so much: the chains missed a mode"
        for name, other in (samplers, samplers[::-1]):
            outdone = under(name, methods[other].value - DECISIVE, error[other]) & is_sound(methods[other].status)
            refute(name, outdone & ~settled, other, missed)
        disputed = apart(*samplers) & ~settled
        for name, other in (samplers, samplers[::-1]):
            reason = ": both passed their own checks, so neither can be trusted; samplers err low more often than high"
            refute(name, disputed, other, reason)
            far_below = under(name, methods[other].value - OVERSHOOT) & ~settled
            refute(name, far_below, other, missed)
    return methods


def best(methods: dict[str, Answers], estimates: dict[str, tuple[Array, Array]], size: int) -> Reference:
    """Of some methods' (values, standard errors): the exact value, else the most precise sound estimate."""
    value, se, least = np.full(size, np.nan), np.full(size, np.nan), np.full(size, np.inf)
    method = np.full(size, "", object)
    for name in (name for name in CANDIDATES if name in estimates):
        own, own_se = estimates[name]
        # An estimate without an error bar comes last, but before none at all.
        order = np.nan_to_num(own_se, nan=np.finfo(float).max) if name in SAMPLERS else np.zeros(size)
        better = is_sound(methods[name].status) & np.isfinite(own) & (order < least)
        value[better], se[better], least[better], method[better] = own[better], own_se[better], order[better], name
    return Reference(value, se, method)
