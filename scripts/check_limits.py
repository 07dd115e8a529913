"""Set simulations beside the limiting formula, the replica prediction and the rates at which the gap falls.

Usage: python scripts/check_limits.py [limit] [rates] [replica]      (default: all three)
"""

import sys

import numpy as np

import vireg

THREE = {"kind": "discrete", "values": [-1, 0, 1], "weights": [0.25, 0.5, 0.25]}
SLAB = {"kind": "spike_slab", "inclusion": 0.3, "slab": "uniform"}
SETTINGS = {
    "spiked": {"design": {"kind": "spiked", "spike": "1 + x"}, "prior": "uniform", "sigma2": 0.25, "n": "p^2"},
    "bernoulli": {"design": {"kind": "bernoulli", "intensity": "1 + 2*t*x"}, "prior": THREE, "sigma2": 2, "n": "p^2"},
    "anova": {"design": "anova", "prior": SLAB, "sigma2": 0.6},
}


def against(values, expected) -> str:
    mean, se = values.mean(skipna=False), values.sem()
    return f"{mean:.4f} ± {se:.4f} against {expected.iloc[0]:.4f} (z = {(mean - expected.iloc[0]) / se:+.1f})"


def limit() -> None:
    for name, setting in SETTINGS.items():
        for p, replicates in (10, 1000), (40, 400), (160, 100), (640, 50):
            more = {"signal": "0.3 + 0.5*sin(2*pi*x)", "p": p, "replicates": replicates, "methods": ["ais", "limit"]}
            runs = vireg.run(setting | more)
            log_z, distance = against(runs.log_z / p, runs.limit), against(runs.post_distance, runs.limit_distance)
            print(f"{name:9} p = {p:3}  log Z/p {log_z}  distance {distance}", flush=True)


def rates() -> None:
    for n in "2*p", "p^1.5", "p^2":
        config = {"design": "gaussian", "prior": "normal", "sigma2": 1, "n": n, "replicates": 20}
        runs = vireg.sweep(config | {"methods": ["nmf", "exact"], "sweep": {"p": [16, 32, 64, 128]}})
        gaps = runs.groupby("p").gap.mean()
        slope = np.polyfit(np.log(gaps.index), np.log(gaps / gaps.index), 1)[0]
        print(f"n = {n:5}  gaps {gaps.to_numpy().round(3)}  slope of log(gap/p) {slope:+.3f}", flush=True)


def replica() -> None:
    for prior, alpha, sigma2, p, method in (
        ("sphere", 2, 0.5, 400, "exact"),
        ("sphere", 0.5, 1, 400, "exact"),
        ("sphere", 2, 0.05, 400, "exact"),
        (THREE, 2, 0.25, 200, "sis"),
        (THREE, 0.5, 0.5, 200, "sis"),
    ):
        config = {"design": "gaussian", "prior": prior, "sigma2": sigma2, "p": p, "n": f"{alpha}*p", "replicates": 100}
        runs = vireg.run(config | {"methods": [method, "replica"], "sis": {"se": 0.1}})
        energy, error = against(runs.free_energy, runs.replica), against(runs.post_mse, runs.replica_mse)
        name = "three atoms" if prior is THREE else prior
        print(f"{name:11} α = {alpha:3} σ² = {sigma2:4}  free energy {energy}  mse {error}", flush=True)


if __name__ == "__main__":
    checks = {check.__name__: check for check in (limit, rates, replica)}
    if not set(sys.argv[1:]) <= set(checks):
        sys.exit(__doc__)
    for name in sys.argv[1:] or checks:
        checks[name]()
