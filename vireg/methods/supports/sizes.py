"""The posterior of the support's size, from the chains' flows between sizes.

A chain changes its size by about one a step, so it takes k² steps to cross k sizes, and its histogram is noisy. The
rates at which it leaves each size are known far better, since a step knows its own chances. Their balance gives the law
(transition matrix Monte Carlo; Wang & Swendsen, 2002).
"""

import numpy as np

from vireg.compiled.roam import DOWN, SINGLE, STAY, UP
from vireg.compiled.walk import rests
from vireg.model.arrays import Array


def log_laws(flows: Array) -> Array:
    """For each plane of flows, the log of the stationary law. It is −∞ at the sizes that were not visited."""
    rates, count = _rates(flows), flows.shape[1]
    found = np.full((len(flows), count), -np.inf)
    # Grassmann, Taksar & Heyman's elimination never subtracts, so even the smallest chances keep their digits.
    for last in range(count - 1, 0, -1):
        near = slice(max(last - STAY, 0), last)
        rates[:, near, last] /= rates[:, last, near].sum(1, keepdims=True) + 1e-100
        rates[:, near, near] += rates[:, near, last, None] * rates[:, last, None, near]
    first = np.argmax(flows[..., STAY] > 0, axis=1)
    with np.errstate(divide="ignore"):
        for size in range(count):
            near = slice(max(size - STAY, 0), size)
            inflow = np.logaddexp.reduce(found[:, near] + np.log(rates[:, near, size]), axis=1)
            found[:, size] = np.where(first == size, 0.0, inflow)
    return found - np.logaddexp.reduce(found, axis=1, keepdims=True)


def _rates(flows: Array) -> Array:
    """From each visited size to each other."""
    sizes, visits = np.arange(flows.shape[1]), flows[..., STAY]
    by_change = flows[..., :UP] / np.maximum(visits, 1)[..., None]
    aside = sizes / (sizes + rests.py_func(sizes))
    for change, column, share in (1, UP, 1 - aside), (-1, DOWN, aside):
        chances, steps = flows[..., column], flows[..., column + 1]
        # A size with next to no visits may lack a step of one kind. Its rate is then taken to be large.
        by_change[..., STAY + change] += SINGLE * share * np.where(steps > 0, chances / np.maximum(steps, 1), 0.5)
    changes = sizes - sizes[:, None]
    rates = by_change[:, sizes[:, None], np.clip(changes + STAY, 0, 2 * STAY)]
    return rates * ((changes != 0) & (np.abs(changes) <= STAY) & (visits[:, None] > 0) & (visits[..., None] > 0))
