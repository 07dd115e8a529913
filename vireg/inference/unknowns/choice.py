"""Does mean field choose the right hyperparameters? `report.verdict` has the words."""

import math
from collections.abc import Mapping
from typing import Literal, NamedTuple

CHOICE_COST = "choice_cost"  # among the statistics: the log evidence at the true choice, less that at mean field's
COSTLY = 1.0  # nats: a Bayes factor of e
APART = 1.25  # a ratio between the two choices that is worth naming


class Choice(NamedTuple):
    finding: Literal["off", "borderline", "harmless", "unmeasured"]
    cost: float
    se: float
    apart: list[str]  # the keys in which the two differ, the farthest first


def judge_choice(true: Mapping[str, float], naive: Mapping[str, float], cost: float, se: float) -> Choice:
    se = 0.0 if math.isnan(se) else se
    distance = {key: abs(true[key] - naive[key]) / max(abs(true[key]), abs(naive[key]), 1e-300) for key in true}
    apart = sorted((key for key in true if distance[key] > 1 - 1 / APART), key=lambda key: -distance[key])
    if math.isnan(cost):
        return Choice("unmeasured", cost, se, apart)
    if cost - 2 * se > COSTLY:
        return Choice("off", cost, se, apart)
    return Choice("borderline" if cost + 2 * se > COSTLY else "harmless", cost, se, apart)
