"""Search the problems' own parameters for the largest error of log Z, in standard errors.

    python scripts/adversary.py [--count 1000] [--seed 0] [--method auto]

A problem is 21 numbers from 0 to 1. They set a block of 2 to 6 correlated columns among 60, its effects, the noise and
a prior of three parts. The search mutates the worst problems so far. It runs each with new random numbers, and runs the
worst again, so that bad luck is not inherited. `case(knobs)` makes any problem that it prints.
"""

import argparse

import numpy as np
from calibrate import ROUNDING, WAYS, trial
from cases import Known, in_blocks
from scipy.linalg import block_diag
from threadpoolctl import threadpool_limits

from vireg.methods.result import SOUND

P, KNOBS, PARENTS = 60, 21, 12
EXPLORING = 0.3  # the share of the problems that are drawn afresh


def case(knobs) -> Known:
    size, rank, closeness, precision, inclusion, spike, mean, sd, balance, *rest = knobs
    size, effects, angles = 2 + int(4.999 * size), 6 * np.array(rest[:6]) - 3, np.pi * np.array(rest[6:])
    shared = np.cos(np.outer(angles, np.arange(1, 2 + int(rank * (size - 1.001)))))[:size]
    root = np.hstack([shared, 10 ** (-2 * closeness) * np.eye(size)])
    root /= np.linalg.norm(root, axis=1, keepdims=True)
    d, a = 10 ** (3.5 * precision), 10 ** (-0.5 - 3.5 * inclusion)
    # A knob under a half leaves its part plain: a spike at exactly 0, a centred slab, a mirror image.
    spike, mean, sd = 0.1 * max(spike - 0.5, 0), 6 * max(mean - 0.5, 0), 10 ** (2 * sd - 1.3)
    mirrored = min(1 - balance, 0.5) * a * (mean > 0)
    parts = [part for part in [(1 - a, 0, spike), (a - mirrored, mean, sd), (mirrored, -mean, sd)] if part[0] > 0]
    gram = d * block_diag(root @ root.T, np.eye(P - size))
    xty = np.append(gram[:size, :size] @ effects[:size], d**0.5 * np.random.default_rng(0).normal(size=P - size))
    return in_blocks("adversary", gram, xty, [size] + [1] * (P - size), parts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--method", choices=WAYS, default="auto")
    given = parser.parse_args()
    rng, worst, without = np.random.default_rng(given.seed), [], 0

    def score(knobs) -> float:
        found = trial("adversary", int(rng.integers(2**32)), case(knobs), given.method, se=0.03, budget=200_000)
        return np.nan if found.status not in SOUND else abs(found.error) / found.se * (abs(found.error) > ROUNDING)

    for index in range(given.count):
        knobs = rng.random(KNOBS).round(3)
        if index > 4 * PARENTS and rng.random() > EXPLORING:
            step = rng.choice([0.02, 0.15]) * rng.normal(size=KNOBS) * (rng.random(KNOBS) < 0.4)
            knobs = np.clip(worst[rng.integers(len(worst))][1] + step, 0, 1).round(3)
        without += np.isnan(z := score(knobs))
        if z > (worst[-1][0] if len(worst) == PARENTS else -1):
            z = np.nan_to_num(min(score(knobs), z))
            worst = sorted([*worst, (z, knobs)], key=lambda pair: -pair[0])[:PARENTS]
            if z > 4:
                print(f"{z:.1f} standard errors, twice: {knobs.tolist()}", flush=True)
    print(f"{without} of {given.count} had no value. The worst repeated error: {worst[0][0]:.1f} standard errors")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
