"""Time each method, prior, design, command and API call on a small and a large input, beside its floor.

    python scripts/timings.py [--seed N] [sweeps | methods | designs | commands | scale]...

The floor is the double-precision linear algebra that the job cannot do without, timed in the same run. The seed picks
the draws and jiggles the shapes, and is fresh unless given. Run it on an idle machine. Prints Markdown.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import scipy.linalg
from problems import warm_up
from tabulate import tabulate
from threadpoolctl import threadpool_limits

import vireg
from vireg.inference.table import solve
from vireg.methods.sampling import paths
from vireg.methods.sampling.job import Job
from vireg.methods.sampling.sampler import Sampler
from vireg.model import designs as d
from vireg.model import families as f
from vireg.model.problem import Problem, Setting

PRIORS = {
    "three atoms": f.discrete([-1, 0, 1], [0.25, 0.5, 0.25]),
    "uniform": f.uniform(),
    "normal": f.normal(),
    "laplace": f.laplace(0.5),
    "beta": f.beta(2, 3),
    "potential": f.potential(lambda b: 2 * b**4),
    "spike, normal slab": f.spike_slab(0.3, f.normal()),
    "mixture": f.mixture([0.5, 0.5], [f.normal(0, 0.3), f.uniform()]),
}
Rows = Iterator[list[str]]


def seconds(function: Callable[[], object], repeats: int = 3) -> float:
    """The least wall time of a few calls."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def beside(spent: float, floor: float | None) -> str:
    return f"{1e3 * spent:,.{0 if spent > 0.1 else 1}f} ms" + (f" ({spent / floor:.2g}×)" if floor else "")


def draw(prior, p: int, n: int, rng: np.random.Generator, sigma2: float = 1.0) -> Problem:
    return Setting(prior, sigma2, p, n, d.Gaussian()).draw(np.random.SeedSequence(int(rng.integers(2**32))))


def sweeps(rng: np.random.Generator) -> Rows:
    yield ["one sweep, p = 1000", "single precision", "double precision", "two threads over one"]
    matrix, state, times = rng.random((1000, 1000)), rng.random((1000, 1024)), np.linspace(0, 1, 11)
    floor = seconds(lambda: matrix @ state, 10)
    for name, prior in PRIORS.items():
        problem = draw(prior, 1000, 4000, rng, 0.25)
        one, two = (Sampler(Job(problem, rng, threads), paths.from_mean_field(problem)) for threads in (1, 2))
        single, double, both = (
            seconds(lambda s=sampler, t=tolerance: s.run(times, 32, tolerance=t)) / 9.5  # the first is half a sweep
            for sampler, tolerance in ((one, 0.01), (one, 0.0), (two, 0.01))
        )
        yield [name, beside(single, floor), beside(double, floor), f"{single / both:.2f}"]


def methods(rng: np.random.Generator) -> Rows:
    sizes = int(rng.integers(80, 120)), int(rng.integers(1400, 1600))
    yield ["n = 20p, default settings", "floor", *(f"p = {p}" for p in sizes)]
    floors = {}
    for p in sizes:
        matrix, state = draw(f.normal(), p, 20 * p, rng).precision(), rng.random((p, 1024))
        floors[p] = {
            "a Cholesky factor": seconds(lambda a=matrix: scipy.linalg.cholesky(a, check_finite=False)),
            "an inverse": seconds(lambda a=matrix: np.linalg.inv(a)),
            "an eigendecomposition": seconds(lambda a=matrix: np.linalg.eigh(a)),
            "1,024 products": seconds(lambda a=matrix, b=state: a @ b),
        }
    floor_of = {"nmf": "a Cholesky factor", "tap": "a Cholesky factor", "ep": "an inverse"}
    jobs = [(m, name, floor_of.get(m, "1,024 products")) for m in ("nmf", "tap", "ep", "ais", "sis") for name in PRIORS]
    jobs += [
        ("exact", "normal", "an inverse"),
        *((m, "sphere", "an eigendecomposition") for m in ("nmf", "tap", "exact")),
    ]
    for method, name, floor in jobs:
        cells = []
        for p in sizes:
            results = [solve(method, draw(PRIORS.get(name, f.sphere()), p, 20 * p, rng)) for _ in range(2)]
            best = min(results, key=lambda result: result.seconds)
            cells.append(beside(best.seconds, floors[p][floor]) + f" {best.status}" * (best.status != "ok"))
        yield [f"`{method}`, {name}", floor, *cells]
    for method in "limit", "replica":
        times = [solve(method, draw(f.uniform(), p, 20 * p, rng, rng.uniform(0.5, 2)).setting).seconds for p in sizes]
        yield [f"`{method}`, uniform", "none", *(beside(spent, None) for spent in times)]


def designs(rng: np.random.Generator) -> Rows:
    sizes = 2 * int(rng.integers(40, 60)), 2 * int(rng.integers(700, 800))
    yield ["drawing, n = 20p; floor: one p × p Gram matrix", *(f"p = {p}" for p in sizes)]
    floors = [seconds(lambda a=rng.random((p, p)): a.T @ a) for p in sizes]  # noqa: B008
    for name, design in {
        "gaussian": d.Gaussian(),
        "correlated": d.Gaussian(0.5),
        "spiked": d.Spiked([lambda x: 1 + x]),
        "bernoulli": d.Bernoulli(lambda t, x: 1 + t * x),
        "anova": d.Anova(),
    }.items():
        settings = [Setting(f.uniform(), 1.0, p, p * p // 4 if name == "anova" else 20 * p, design) for p in sizes]
        times = [
            seconds(lambda s=setting: s.draw(np.random.SeedSequence(int(rng.integers(2**32))))) for setting in settings
        ]
        yield [name, *map(beside, times, floors)]


def command(folder: Path, *arguments: str, **environment: str) -> tuple[float, float, str]:
    """Wall seconds, peak gigabytes and standard output."""
    start = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, *arguments], cwd=folder, env=os.environ | environment, stdout=-1, stderr=-3, text=True
    ) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(arguments)} failed")
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9, output


def commands(rng: np.random.Generator) -> Rows:
    yield ["wall time; floor: importing its libraries", "p = 20", "p = 1000"]
    config = {"design": "spiked", "prior": "uniform", "n": "p^1.5", "seed": int(rng.integers(2**32))}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "c.yaml").write_text(str(config), encoding="utf-8")

        def importing(modules: str) -> float:
            return min(command(folder, "-c", f"import {modules}")[0] for _ in range(3))

        numerical = "click, h5py, numba, pydantic, scipy.linalg, yaml"
        for title, words, modules in [
            ("--help", "--help", "click"),
            ("example", "example spiked", "click"),
            ("run", "run c.yaml --set p={p} -o {p}-{k}.h5", numerical),
            ("sweep, 5 replicates", "sweep c.yaml --p {p} --set replicates=5 -o {p}-{k}.h5", numerical),
            ("report", "report {p}-{k}.h5", "click, h5py"),
            ("plot", "plot {p}-{k}.h5 -o figure.pdf", "click, h5py, matplotlib.figure"),
        ]:
            times = [
                min(command(folder, "-m", "vireg", *words.format(p=p, k=k).split())[0] for k in range(3))
                for p in (20, 1000)
            ]
            yield [f"`vireg {title}`", *(beside(spent, importing(modules)) for spent in times)]
        first = command(folder, "-m", "vireg", "run", "c.yaml", "--set", "p=20", NUMBA_CACHE_DIR=str(folder / "empty"))
        yield ["the first `vireg run` ever", beside(first[0], None), ""]
        arrays = {p: rng.standard_normal((5 * p, p + 1)) for p in (20, 1000)}
        problem = lambda p: vireg.problem(arrays[p][:, 1:], arrays[p][:, 0], prior="uniform", sigma2=5.0 * p)  # noqa: E731
        for title, call in {
            "problem": problem,
            "problem, solve(sis)": lambda p: vireg.solve(problem(p), "sis"),
            "problem_from_config": lambda p: vireg.problem_from_config(config | {"p": p}),
            "run": lambda p: vireg.run(config | {"p": p}),
            "load": lambda p: vireg.load(folder / f"{p}-0.h5"),
        }.items():
            yield [f"Python: `{title}`", *(beside(seconds(lambda p=p, c=call: c(p)), None) for p in (20, 1000))]


def scale(rng: np.random.Generator) -> Rows:
    yield ["`vireg run`, uniform prior", "`auto`", "wall time", "peak memory"]
    for setting in [
        "design: spiked, p: 1000, n: p^1.5",
        *(f"design: anova, p: {p}" for p in (10**5, 10**6)),
        *(f"design: bernoulli, p: {p}, n: {100 * p}, auto: {{se: 0.5}}" for p in (10**4, 10**5)),
        *(f"design: gaussian, p: {p}, n: 1e12" for p in (200, 2000)),
    ]:
        with tempfile.TemporaryDirectory() as name:
            Path(name, "c.yaml").write_text(f"{{{setting}, prior: uniform, seed: {rng.integers(2**32)}}}", "utf-8")
            spent, gigabytes, _ = command(Path(name), "-m", "vireg", "run", "c.yaml")
            status = "{auto_status}, by {auto_route}".format(**vireg.load(Path(name, "c.h5")).iloc[0])
            yield [f"`{setting}`", status, f"{spent:.1f} s", f"{gigabytes:.2f} GB"]


def main() -> None:
    tables = {table.__name__: table for table in (sweeps, methods, designs, commands, scale)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tables", nargs="*", default=list(tables))
    parser.add_argument("--seed", type=int, default=int(time.time()))
    arguments = parser.parse_args()
    print(f"Seed {arguments.seed}. In brackets: the time over its floor.\n")
    warm_up()
    for name in arguments.tables:
        with threadpool_limits(1):
            headers, *rows = tables[name](np.random.default_rng(arguments.seed))
        print(tabulate(rows, headers, "github", disable_numparse=True), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
