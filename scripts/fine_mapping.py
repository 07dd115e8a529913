"""vireg beside susieR and varbvs, on real genotypes.

    python scripts/fine_mapping.py loci FOLDER     credible sets and inclusion probabilities on simulated traits
    python scripts/fine_mapping.py times FOLDER    CPU seconds on three data sets

FOLDER holds n3finemapping/ (see scripts/hard.py) and, for `times`, prostate/prostate.data (Stamey et al., 1989).
R needs jsonlite, susieR and, for `times`, varbvs. Set OPENBLAS_NUM_THREADS=1 to give every program one core.

A locus has 1 to 5 normal effects that together explain 5, 10, 20 or 40% of the trait's variance, as in Wang et al.
(2020). With every ten of them come a null trait and a polygenic one, whose 300 effects explain 5%.
"""

import argparse
import itertools
import os
import sys
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import hard
import numpy as np
from peers import Interpreters, Peer
from tabulate import tabulate

import vireg
from vireg.model.arrays import Array

SUSIE, VARBVS = (Peer(package, "selection.R", package, {}) for package in ("susieR", "varbvs"))
SCENARIOS = list(itertools.product((0.05, 0.1, 0.2, 0.4), range(1, 6)))  # the share explained, and the effects
POLYGENIC = 0.05, 300
# For a trait of variance 1. `fixed` is about right for the average locus, and quicker than the default.
MODELS: dict[str, dict[str, Any]] = {"default": {}, "fixed": {"prior": hard.slab(0.003, 0.25), "sigma2": 0.85}}
BINS = (0, 0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 1)


class Trait(NamedTuple):
    kind: str
    y: Array
    causal: Array  # a mask


class Found(NamedTuple):
    """One program's answer on one trait."""

    inclusion: Array
    sets: list[list[int]]
    seconds: float
    status: str = "ok"


def simulate(rng: np.random.Generator, x: Array, kind: str, explained: float, effects: int) -> Trait:
    beta = np.zeros(x.shape[1])
    beta[rng.choice(len(beta), effects, replace=False)] = rng.standard_normal(effects)
    signal = x @ beta
    scale = np.sqrt(explained / (1 - explained) / signal.var()) if effects else 0.0
    return Trait(kind, hard.scaled(scale * signal + rng.standard_normal(len(x))), beta != 0)


def batches(x: Array, seed: int) -> Iterator[list[Trait]]:
    """Each has every scenario once, so the study is balanced wherever it stops."""
    for batch in itertools.count():
        rng = np.random.default_rng([seed, batch])
        controls = [("null", 0.0, 0), ("polygenic", *POLYGENIC)] * (len(SCENARIOS) // 10)
        yield [simulate(rng, x, *each) for each in [*(("sparse", *scenario) for scenario in SCENARIOS), *controls]]


def by_vireg(x: Array, y: Array, **keys: Any) -> Found:
    start = time.process_time()
    fit = vireg.fit(x, y, **keys)
    places = {name: j for j, name in enumerate(fit.coefficients["name"])}
    sets = [[places[name] for name in members] for members in fit.sets["members"]]
    return Found(fit.coefficients["post_inclusion"].to_numpy(), sets, time.process_time() - start, fit.status)


def by_peer(r: Interpreters, peer: Peer, x: Array, ys: list[Array]) -> list[Found]:
    rows = r.rows(peer, {"x": x, "y": np.transpose(ys)}, {"package": peer.package}, range(len(ys)))
    return [Found(np.array(row["inclusion"]), row["sets"], row["seconds"]) for row in rows]


def cpu_minutes() -> float:
    return sum(os.times()[:4]) / 60


def share(hits: Array, counts: Array) -> str:
    """A ratio of sums over traits, with its standard error."""
    if not counts.sum():
        return ""
    ratio = hits.sum() / counts.sum()
    return f"{ratio:.3f} ± {np.linalg.norm(hits - ratio * counts) / counts.sum():.3f}"


def caught(trait: Trait, found: Found) -> int:
    """The true effects that lie in some set."""
    return int(trait.causal[list({j for members in found.sets for j in members})].sum())


def set_figures(traits: list[Trait], answers: list[Found]) -> dict[str, Any]:
    pairs = list(zip(traits, answers, strict=True))
    loci = [(trait, found) for trait, found in pairs if trait.kind == "sparse"]
    counts = np.array([len(found.sets) for _, found in loci])
    covered = np.array([sum(trait.causal[members].any() for members in found.sets) for trait, found in loci])
    figures = {
        "sets": counts.sum(),
        "coverage": share(covered, counts),
        "power": share(np.array([caught(*pair) for pair in loci]), np.array([trait.causal.sum() for trait, _ in loci])),
        "median size": np.median([len(members) for _, found in loci for members in found.sets]),
    }
    for kind in ("null", "polygenic"):
        figures[f"sets on {kind} traits"] = sum(len(found.sets) for trait, found in pairs if trait.kind == kind)
    seconds = [found.seconds for _, found in loci]
    statuses = ", ".join(f"{count} {status}" for status, count in Counter(found.status for found in answers).items())
    return figures | {"CPU s, median": f"{np.median(seconds):.2f}", "most": f"{max(seconds):.1f}", "status": statuses}


def calibration(traits: list[Trait], answers: list[Found]) -> list[str]:
    """In each bin: the mean inclusion probability, the share that is truly causal, and the count."""
    loci = [(trait, found) for trait, found in zip(traits, answers, strict=True) if trait.kind == "sparse"]
    causal, inclusion = np.array([trait.causal for trait, _ in loci]), np.array([found.inclusion for _, found in loci])
    bins = np.where(np.isnan(inclusion), -1, np.digitize(inclusion, BINS[1:-1]))
    cells = []
    for inside in (bins == k for k in range(len(BINS) - 1)):
        mean = inclusion[inside].sum() / max(inside.sum(), 1)
        cells.append(f"{mean:.4f} | {share((causal & inside).sum(1), inside.sum(1))} | {inside.sum():,}")
    return cells


def loci(r: Interpreters, options: argparse.Namespace) -> None:
    x, model = hard.n3(options.folder).arrays["x"], MODELS[options.model]
    traits: list[Trait] = []
    answers: dict[str, list[Found]] = {"vireg": [], "susieR": []}
    for batch in itertools.islice(batches(x, options.seed), -(-options.loci // len(SCENARIOS))):
        traits += batch
        answers["susieR"] += by_peer(r, SUSIE, x, [trait.y for trait in batch])
        for trait in batch:
            answers["vireg"].append(found := by_vireg(x, trait.y, methods=["auto"], auto={"se": 0.05}, **model))
            print(f"{trait.kind}: {found.status} in {found.seconds:.1f} s", file=sys.stderr)
        compare(traits, answers)
        if cpu_minutes() > options.minutes:
            break


def compare(traits: list[Trait], answers: dict[str, list[Found]]) -> None:
    """On all the traits so far."""
    print("\nTraits:", ", ".join(f"{count} {kind}" for kind, count in Counter(t.kind for t in traits).items()), "\n")
    print(tabulate([{"": name} | set_figures(traits, own) for name, own in answers.items()], "keys"))
    sparse = [i for i, trait in enumerate(traits) if trait.kind == "sparse"]
    gain = np.array([caught(traits[i], answers["vireg"][i]) - caught(traits[i], answers["susieR"][i]) for i in sparse])
    print("\nvireg's power less susieR's:", share(gain, np.array([traits[i].causal.sum() for i in sparse])))
    print("\nMean inclusion probability | share truly causal | variables\n")
    columns = {name: calibration(traits, own) for name, own in answers.items()}
    print(
        tabulate({"bin": [f"{low} to {high}" for low, high in itertools.pairwise(BINS)]} | columns, "keys"), flush=True
    )


def times(r: Interpreters, options: argparse.Namespace) -> None:
    prostate = hard.scaled(np.loadtxt(options.folder / "prostate/prostate.data", skiprows=1, usecols=range(1, 10)))
    cases = {"prostate": {"x": prostate[:, :-1], "y": prostate[:, -1]}}
    cases |= {name: hard.draw(name, data=options.folder).arrays for name in ("n3", "locus")}
    for name in ("prostate", "n3"):  # loads the kernels
        by_vireg(**cases[name])
    rows = []
    for name, arrays in cases.items():
        x, y, seeds = arrays["x"], arrays["y"], range(options.repeats)
        answers = {peer.title: by_peer(r, peer, x, [y] * options.repeats) for peer in (SUSIE, VARBVS)}
        answers["vireg"] = [by_vireg(x, y, seed=seed) for seed in seeds]
        medians = {title: f"{np.median([found.seconds for found in own]):.2f}" for title, own in answers.items()}
        rows.append({"": name, "n × p": f"{len(x):,} × {x.shape[1]:,}"} | medians)
        print(rows[-1], file=sys.stderr)
    print(f"CPU seconds from X and y in memory, the median of {options.repeats}\n\n{tabulate(rows, 'keys')}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("study", choices=["loci", "times"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--loci", type=int, default=300, help="rounded up to a multiple of 20 (default: 300)")
    parser.add_argument("--minutes", type=float, default=np.inf, help="of CPU time, after which no 20 more are begun")
    parser.add_argument("--model", choices=list(MODELS), default="default", help="vireg's, for `loci`")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--repeats", type=int, default=3, help="for `times` (default: 3)")
    parser.add_argument("--rscript", default="Rscript", help="the Rscript that has the peers")
    options = parser.parse_args()
    r = Interpreters("", options.rscript)
    for peer in (SUSIE,) if options.study == "loci" else (SUSIE, VARBVS):
        if not r.has(peer):
            parser.error(f"{options.rscript} is missing, or lacks {peer.package}")
    {"loci": loci, "times": times}[options.study](r, options)


if __name__ == "__main__":
    main()
