"""Simulation-based calibration (Talts et al., 2018), for dense designs that have no exact answer.

    python scripts/ranks.py sparse [--count 200] [--first 0]    `prior: sparse` at p = 200
    python scripts/ranks.py fixed  [--count 200] [--first 0]    known priors at p = 50 to 200, and the reverse run

The data come from the model itself. If the posterior is right, the share of it that lies under the true value of any
quantity is uniform; and the reverse run from the true coefficients is, on average, no lower than log Z.
"""

import argparse
import time
from collections import Counter, defaultdict

import numpy as np
from cases import EVERYWHERE, OTHERS, columns
from scipy import stats

import vireg
from vireg.inference.draws import dense
from vireg.inference.table import METHODS, solve
from vireg.inference.unknowns.routes import by_chains
from vireg.methods.result import SOUND
from vireg.model.designs import Gaussian
from vireg.model.problem import Setting
from vireg.model.sparse import EXPLAINED, INCLUSION

BUDGET = 1_500_000  # a few seconds. Whether that gives a result depends on the data alone, so the ranks stay uniform
PRIORS = [prior for prior, _ in EVERYWHERE.values()] + list(OTHERS.values())


def sparse(rng, p=200, n=300):
    """A result, and for each quantity its true value and those of the draws."""
    x, truth = columns(rng, n, p), {INCLUSION: (2 * p) ** -rng.random(), EXPLAINED: rng.random(), "sigma2": 1.0}
    g = truth[EXPLAINED] / ((1 - truth[EXPLAINED]) * truth[INCLUSION] * p)
    beta = (rng.random(p) < truth[INCLUSION]) * rng.standard_normal(p) * g**0.5
    problem = vireg.problem(x, x @ beta + rng.standard_normal(n))
    result = by_chains(METHODS["auto"], problem, rng, 1, "any", se=0.08, budget=BUDGET)
    return result, {key: (value, result.draws.unknowns[key]) for key, value in truth.items()} if result.draws else {}


def fixed(rng):
    p, design = int(rng.integers(50, 201)), Gaussian(rng.choice([0, 0.5, 0.9]))
    setting = Setting(PRIORS[rng.integers(len(PRIORS))], rng.choice([0.3, 1]), p, int(p * rng.choice([0.5, 2])), design)
    problem = setting.draw(np.random.SeedSequence(rng.integers(2**32)))
    result = solve(rng.choice(["auto", "ais"]), problem, rng, se=0.05, budget=BUDGET // 3)
    if not result.draws:
        return result, {}
    states = np.vstack([problem.truth, dense(result.draws.states)])
    fit = np.vecdot(states, 2 * problem.h - states @ problem.precision())
    quantities = {"log likelihood": fit, "sum of squares": np.vecdot(states, states), "sum": states.sum(1)}
    return result, {name: (values[0].round(4), values[1:].round(4)) for name, values in quantities.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", choices=["sparse", "fixed"])
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    given = parser.parse_args()
    ranks, statuses, seconds, above = defaultdict(list), Counter(), [], []
    for seed in range(given.first, given.first + given.count):
        rng, start = np.random.default_rng(seed), time.process_time()
        result, quantities = {"sparse": sparse, "fixed": fixed}[given.model](rng)
        statuses[result.status] += 1
        seconds.append(time.process_time() - start)
        for name, (true, drawn) in quantities.items():
            ranks[name].append(result.draws.weights @ ((drawn < true) + rng.random() * (drawn == true)))
        if "ais_upper" in result.columns and result.status in SOUND:
            above.append(result.columns["ais_upper"] - result.value)
    for name, shares in ranks.items():
        counts = np.histogram(np.clip(shares, 0, 1), 5, (0, 1))[0]
        print(f"{name:16} fifths {counts}, Kolmogorov–Smirnov p = {stats.kstest(shares, 'uniform').pvalue:.2f}")
    if above:
        print(f"The reverse run less log Z: {np.mean(above):.3f} ± {stats.sem(above):.3f}, at most {max(above):.2f}")
    print(f"{dict(statuses)}; CPU seconds: median {np.median(seconds):.1f}, most {max(seconds):.0f}")


if __name__ == "__main__":
    main()
