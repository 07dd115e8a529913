"""What the kernels in the space of supports share.

Under a spike and a centred normal slab the coefficients integrate out, and leave a weight w(S) on each support. With
P = J + ridge · I, adding column j to S multiplies it by the gain

    odds_j · √(ridge/s_j) · exp(r_j²/2s_j)        s_j = P_jj − P_jS P_SS⁻¹ P_Sj        r_j = h_j − P_jS P_SS⁻¹ h_S
"""

from typing import Any, NamedTuple

import numpy as np

from vireg.compiled import inlined
from vireg.compiled.lanes import Values, double, single
from vireg.compiled.special import log

Array = Any  # a NumPy array, as annotations name it
NEVER = -1e300  # the log odds of a column that cannot be added: a member, or padding


class Columns(NamedTuple):
    """The regression. The last three are padded to whole lanes."""

    rows: Array  # of J, less its diagonal
    slots: Array  # each column's place in `rows`; negative if its row is not formed
    diagonal: Array  # of J
    field: Array  # h
    log_odds: Array


@inlined
def log_shrinkage(s: Values, ridge: float) -> Values:
    """log √(ridge/s), to single precision, which is ample for a chance."""
    return double(log(single(s * (1 / ridge)))) * -0.5


@inlined
def uniform(stream: Array) -> float:
    """The next number of SplitMix64 (Steele, Lea & Flood, 2014), whose state is stream[0]."""
    stream[0] += np.uint64(0x9E3779B97F4A7C15)
    z = stream[0]
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float((z ^ (z >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53
