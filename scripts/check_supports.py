"""Check the error bars of the routes on supports, on the problems of `barriers.py`.

python scripts/check_supports.py fixed  [--count 400] [--seed 1000] [--se 0.01]    the beam
python scripts/check_supports.py sparse [--count 40]  [--seed 1000] [--se 0.05]    the chains under `prior: sparse`
"""

import argparse
import time
from collections import Counter

import barriers
import numpy as np

from vireg.inference.table import solve
from vireg.methods.result import SOUND

KINDS = {"fixed": (barriers.hidden, 400, 0.01), "sparse": (barriers.sparse_hidden, 40, 0.05)}
BUDGET = 10**6  # sweeps, or about two seconds: the hardest problems then end `imprecise`, and are judged as they stand


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kind", choices=KINDS)
    parser.add_argument("--count", type=int)
    parser.add_argument("--seed", type=int, default=1000)
    parser.add_argument("--se", type=float)
    given = parser.parse_args()
    make, count, se = KINDS[given.kind]
    scores, statuses, seconds = [], Counter(), []
    for seed in range(given.seed, given.seed + (given.count or count)):
        problem, exact, *_ = make(seed)
        start = time.process_time()
        result = solve("auto", problem, np.random.default_rng(seed), route="beam", se=given.se or se, budget=BUDGET)
        seconds.append(time.process_time() - start)
        statuses[result.status] += 1
        if result.status in SOUND:
            scores.append((result.value - exact) / result.se)
            if abs(scores[-1]) > 3:
                print(f"seed {seed}: {result.value - exact:+.4f} with a standard error of {result.se:.4f}", flush=True)
    sizes = np.abs(scores)
    print(
        f"{dict(statuses)}; {np.mean(sizes < 1.96):.1%} within 1.96 standard errors, and the worst at {sizes.max():.1f}"
    )
    print(f"median time {np.median(seconds):.2f} s, mean {np.mean(seconds):.2f} s")


if __name__ == "__main__":
    main()
