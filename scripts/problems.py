"""Five benchmark problems, and five posteriors that fool samplers, with their known values.

    case = draw("tall-atoms")      # the fixed problem, whose values are in BENCHMARKS
    case = draw("twins", seed=7)   # another of its kind
    case.problem()                 # ready for vireg's methods

The known values were computed independently of vireg, and hold for the default seeds only. If a problem's yᵀy
differs from the one listed, NumPy's random stream has changed, and so have its other values.

As a command, `python scripts/problems.py FOLDER` writes all ten as NAME.npz and NAME.yaml, for `vireg run`.
"""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from vireg.inference.table import solve
from vireg.model.arrays import Array
from vireg.model.families import PRIORS
from vireg.model.problem import Data, Problem, Setting

UNIFORM = {"kind": "uniform"}
ATOMS = {"kind": "discrete", "values": [-1, 0, 1], "weights": [0.25, 0.5, 0.25]}
SPARSE = {"kind": "discrete", "values": [-1, 0, 1], "weights": [0.05, 0.9, 0.05]}


def _built(config: dict[str, Any]) -> Any:
    keys = {key: _built(value) if key == "slab" else value for key, value in config.items() if key != "kind"}
    return PRIORS[config["kind"]](**keys)


class Case(NamedTuple):
    arrays: dict[str, Any]  # x and y; or xtx, xty, yty and n
    prior: dict[str, Any]  # as in a config
    sigma2: float
    truth: Array  # the coefficients that made y

    def problem(self) -> Problem:
        """The case as observed data: the methods are not told the truth."""
        data = Data.from_arrays(**self.arrays) if "x" in self.arrays else Data.from_statistics(**self.arrays)
        return Problem(Setting(_built(self.prior), self.sigma2, len(self.truth), data.n), data)

    def write(self, config: Path) -> None:
        """Write a config, and the arrays beside it."""
        arrays = config.with_suffix(".npz")
        np.savez(arrays, **self.arrays)
        config.write_text(f"data: {{file: {arrays.name}}}\nprior: {json.dumps(self.prior)}\nsigma2: {self.sigma2}\n")


class Benchmark(NamedTuple):
    """Gaussian rows: "tall" has n = p^1.5 and a spike, "proportional" has n = 2p and none."""

    p: int
    n: int
    sigma2: float
    spike: float
    prior: dict[str, Any]
    seed: int
    yty: float
    nmf: float
    log_z: float
    log_z_error: float
    log_integral: float  # L = log ∫ exp(hᵀβ − βᵀJβ/2) dπ(β), which is what the peers estimate

    def make(self, rng: np.random.Generator) -> Case:
        x = rng.standard_normal((self.n, self.p))
        if self.spike:
            x += rng.standard_normal((self.n, 1)) * self.spike / np.sqrt(self.p)
        x /= np.sqrt(self.n)
        if self.prior == UNIFORM:
            truth = rng.uniform(-1, 1, self.p)
        else:
            truth = rng.choice(np.array(self.prior["values"], float), self.p, p=self.prior["weights"])
        y = x @ truth + np.sqrt(self.sigma2) * rng.standard_normal(self.n)
        return Case({"xtx": x.T @ x, "xty": x.T @ y, "yty": y @ y, "n": self.n}, self.prior, self.sigma2, truth)


BENCHMARKS = {
    "small-uniform": Benchmark(100, 1000, 1.0, 1.0, UNIFORM, 1, 1068.3421, 16.825179, 17.0047785, 3e-7, 1.3465798),
    "tall-uniform": Benchmark(1000, 31623, 1.0, 1.0, UNIFORM, 2, 32103.5008, 168.339873, 168.8506087, 5e-7, 12.8179369),
    "tall-atoms": Benchmark(1000, 31623, 1.0, 1.0, ATOMS, 3, 32028.8472, 260.641907, 261.5365169, 7e-7, 42.2970046),
    "proportional-uniform": Benchmark(500, 1000, 0.1, 0.0, UNIFORM, 4, 272.9131, 959.590668, 992.7221, 1e-4, 529.92735),
    "proportional-atoms": Benchmark(500, 1000, 0.25, 0.0, ATOMS, 5, 518.0710, 519.748214, 545.8777, 1e-4, 263.13405),
}


def observe(x: Array, truth: Array, sigma2: float, prior: dict[str, Any], rng: np.random.Generator) -> Case:
    return Case({"x": x, "y": x @ truth + np.sqrt(sigma2) * rng.standard_normal(len(x))}, prior, sigma2, truth)


def twins(rng: np.random.Generator) -> Case:
    """Equal columns under a sparse prior: four modes, and no single move joins them."""
    x = rng.standard_normal((200, 12)) / np.sqrt(200)
    x[:, 1], x[:, 3] = x[:, 0], x[:, 2]
    return observe(x, np.eye(12)[0] - np.eye(12)[2], 0.01, SPARSE, rng)


def chain(rng: np.random.Generator) -> Case:
    """AR(1) columns with correlation 0.95 under a sparse prior."""
    correlation = 0.95 ** np.abs(np.subtract.outer(range(14), range(14)))
    x = rng.standard_normal((100, 14)) @ np.linalg.cholesky(correlation).T / 10
    return observe(x, np.eye(14)[3] + np.eye(14)[9], 0.02, SPARSE, rng)


def wide(rng: np.random.Generator) -> Case:
    """The ±1 prior with n = 10 and p = 22: the log weights vary hugely, yet the estimate can be right."""
    x = rng.standard_normal((10, 22)) / np.sqrt(10)
    return observe(x, rng.choice([-1.0, 1.0], 22), 0.02, {"kind": "rademacher"}, rng)


def collinear(rng: np.random.Generator) -> Case:
    """Two columns with correlation 0.999 under a normal prior: one mode, but weights with no variance."""
    x = rng.standard_normal((100, 1)) + 0.032 * rng.standard_normal((100, 2))
    return observe(x, np.array([0.5, 0.5]), 0.01, {"kind": "normal"}, rng)


def hidden(rng: np.random.Generator) -> Case:
    """The ±1 prior with n = 80 and p = 200: the truth holds nearly all the mass, and no sampler finds it."""
    x = rng.standard_normal((80, 200)) / np.sqrt(80)
    return observe(x, rng.choice([-1.0, 1.0], 200), 0.01, {"kind": "rademacher"}, rng)


class Trap(NamedTuple):
    make: Callable[[np.random.Generator], Case]
    seed: int
    log_evidence: float


TRAPS = {
    "twins": Trap(twins, 1, 183.059868),
    "chain": Trap(chain, 1, 40.290894),
    "wide": Trap(wide, 3, -8.587603),
    "collinear": Trap(collinear, 4, 80.927150),
    "hidden": Trap(hidden, 5, -72.518),  # the truth's term alone: a lower bound
}


def draw(name: str, seed: int | None = None) -> Case:
    """A benchmark problem or a trap: by default the one whose values are known."""
    entry = BENCHMARKS[name] if name in BENCHMARKS else TRAPS[name]
    return entry.make(np.random.default_rng(entry.seed if seed is None else seed))


def warm_up() -> None:
    """Compile or load the kernels, so that no timing includes that."""
    sparse = draw("chain")._replace(prior={"kind": "spike_slab", "inclusion": 0.1, "slab": {"kind": "normal"}})
    for case, route in (draw("collinear"), "sis"), (sparse, "ais"), (sparse, "capped"), (sparse, "beam"):
        for se in 0.1, 1e-9:  # in single and in double precision
            solve("auto", case.problem(), route=route, se=se, budget=50_000)


if __name__ == "__main__":
    if len(sys.argv) != 2 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for name in [*BENCHMARKS, *TRAPS]:
        draw(name).write(folder / f"{name}.yaml")
