"""Where a tilted piece has its mass. Plain NumPy, which kernels compile and the priors call without loading numba."""

from typing import Any

import numpy as np

DEPTH = 32.0  # a window ends where the density has fallen by this many nats
NODES, WEIGHTS = np.polynomial.legendre.leggauss(32)  # enough for 1e-13 on any window


def window(low: Any, high: Any, theta: Any, d: Any, depth: Any) -> tuple[Any, Any, Any]:
    """The peak of exp(θb − db²/2) on [low, high], and the offsets from it of the ends of its window."""
    peak = np.minimum(np.maximum(theta / np.maximum(d, 1e-150), low), high)
    slope = np.abs(theta - d * peak)
    reach = 2 * depth / (slope + np.sqrt(slope * slope + 2 * d * depth) + 1e-150)
    return peak, np.maximum(low - peak, -reach), np.minimum(high - peak, reach)
