"""Check the sampled routes over unknown hyperparameters.

    python scripts/check_unknowns.py coverage [--count 500] [--seed 0]    error bars, against exact values
    python scripts/check_unknowns.py ranks    [--count 200] [--seed 0]    simulation-based calibration of `sparse`

`ranks` draws the hyperparameters, β and y from the model at p = 200. If the posterior is right, the share of it that
lies under each true hyperparameter is uniform (Talts et al., 2018).
"""

import argparse
import itertools
import time
from collections import defaultdict

import numpy as np
from scipy import stats

import vireg
from vireg.model.sparse import EXPLAINED, INCLUSION


def spike_slab(inclusion, sd):
    return {"kind": "spike_slab", "inclusion": inclusion, "slab": {"kind": "normal", "sd": sd}}


WIDE = {"log_uniform": [0.03, 10]}
MODELS = {  # the largest p, the prior and σ²
    "sparse": (12, "sparse", None),
    "one hyperprior": (8, spike_slab(0.3, WIDE), 1),
    "two hyperpriors": (5, spike_slab({"beta": [1, "p"]}, "sqrt(sigma2)"), "unknown"),
    "fit": (7, spike_slab(0.3, "fit"), "fit"),
    "normal, two hyperpriors": (60, {"kind": "normal", "sd": WIDE}, {"inverse_gamma": [2, 1]}),
    "normal, fit": (60, {"kind": "normal", "sd": "fit"}, "fit"),
}


def columns(rng, n, p):
    """Standardised, with a random correlation between neighbours."""
    x, correlation = rng.standard_normal((n, p)), rng.choice([0, 0.5, 0.9, 0.98])
    for j in range(1, p):
        x[:, j] = correlation * x[:, j - 1] + (1 - correlation**2) ** 0.5 * x[:, j]
    return (x - x.mean(0)) / x.std(0)


def coverage(rng, indices):
    scores, statuses, seconds = defaultdict(list), defaultdict(int), defaultdict(float)
    for index in indices:
        name = list(MODELS)[index % len(MODELS)]
        largest, prior, sigma2 = MODELS[name]
        p = int(rng.integers(3, largest + 1))
        x = columns(rng, p + int(rng.choice([10, 40, 200])), p)
        truth = (rng.random(p) < 0.4) * rng.standard_normal(p) * rng.choice([0.1, 0.4, 1.5])
        problem = vireg.problem(x, x @ truth + rng.standard_normal(len(x)), prior=prior, sigma2=sigma2)
        exact = vireg.solve(problem, "exact")
        start = time.process_time()
        result = vireg.solve(problem, "auto", seed=index, route="sampled")
        seconds[name] += time.process_time() - start
        statuses[result.status if exact.status == "ok" else f"exact {exact.status}"] += 1
        if exact.status == "ok" and result.status in ("ok", "imprecise"):
            scores[name].append((result.value - exact.value) / np.hypot(result.se, 1e-4))
    for name, z in (scores | {"all": np.concatenate(list(scores.values()))}).items():
        taken = seconds.get(name, sum(seconds.values())) / len(z)
        covered, worst = np.mean(np.abs(z) < 1.96), np.abs(z).max()
        print(f"{name:24} {len(z):4} problems, {covered:.1%} covered, largest |z| {worst:.1f}, {taken:.2f} s each")
    print(dict(statuses))


def ranks(rng, indices, p=200, n=300):
    found, statuses = defaultdict(list), defaultdict(int)
    for index in indices:
        x = columns(rng, n, p)
        truth = {INCLUSION: (2 * p) ** -rng.random(), EXPLAINED: rng.random()}
        g = truth[EXPLAINED] / ((1 - truth[EXPLAINED]) * truth[INCLUSION] * p)
        beta = (rng.random(p) < truth[INCLUSION]) * rng.standard_normal(p) * g**0.5
        result = vireg.solve(vireg.problem(x, x @ beta + rng.standard_normal(n)), "auto", seed=index, se=0.1)
        statuses[result.status] += 1
        for key, value in truth.items() if result.draws else ():
            found[key].append(result.draws.weights @ (result.draws.unknowns[key] < value))
    for key, shares in found.items():
        counts = np.histogram(shares, 5, (0, 1))[0]
        print(f"{key:16} fifths {counts}, Kolmogorov–Smirnov p = {stats.kstest(shares, 'uniform').pvalue:.2f}")
    print(dict(statuses))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("check", choices=["coverage", "ranks"])
    parser.add_argument("--count", type=int)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seconds", type=float, default=np.inf, help="of CPU time, after which no problem is begun")
    given = parser.parse_args()
    check, usual = {"coverage": (coverage, 500), "ranks": (ranks, 200)}[given.check]
    indices = itertools.takewhile(lambda _: time.process_time() < given.seconds, range(given.count or usual))
    check(np.random.default_rng(given.seed), indices)
