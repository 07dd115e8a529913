"""The user's `statistics` are tried before any work, on values that the prior and the signal can take."""

from functools import lru_cache
from typing import Any, cast

import numpy as np

from vireg.model.arrays import Array
from vireg.model.priors import Prior
from vireg.model.problem import Setting
from vireg.study.config.designs import LINE
from vireg.study.syntax.fields import Refusal, blame
from vireg.study.syntax.formulas import Expression


def check_statistics(setting: Setting, observed: bool) -> None:
    for name, statistic in setting.statistics.items():
        if observed and "b0" in cast(Expression, statistic).used:
            raise Refusal("uses b0, the true coefficient, which observed data do not have.", ("statistics", name))
        _check_statistic(name, statistic, setting.prior, setting.signal)


@lru_cache(maxsize=1024)
def _check_statistic(name: str, statistic: Expression, prior: Any, signal: Any) -> None:
    x = LINE[::1050]
    b = _support(prior)
    b0 = b if signal is None else signal(x) if isinstance(signal, Expression) else _support(signal)
    with blame("statistics", name):
        statistic.check_finite(b, b0, x)


def _support(prior: Any) -> Array:
    """Some values that a prior can take: its atoms, and draws, ends and 0 of the rest."""
    points = list(prior.draw(np.random.default_rng(0), 40))
    if isinstance(prior, Prior):
        points += prior.values[:40]
        for part in prior.pieces + prior.curves:
            points += [b for b in (part.low, 0.0, part.high) if np.isfinite(b) and part.low <= b <= part.high]
    return np.unique(points)
