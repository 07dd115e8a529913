"""Eight problems on which mean field has no certificate, as on most real data.

    case = draw("banded", seed=1)
    case = draw("n3", data=Path("datasets"))

`n3` and `eye` are real, and ignore the seed. They are read from a folder that holds n3finemapping/genotypes.tsv and
phenotypes.tsv (susieR's N3finemapping), and eyedata/eyedata.csv (Scheetz et al., 2006; R package flare).
"""

import math
from pathlib import Path
from typing import Any

import numpy as np
from problems import ATOMS, Case

from vireg.model.arrays import Array

REAL = ("n3", "eye")


def slab(inclusion: float, sd: float) -> dict[str, Any]:
    return {"kind": "spike_slab", "inclusion": inclusion, "slab": {"kind": "normal", "sd": sd}}


def scaled(x: Array) -> Array:
    x = np.where(np.isnan(x), np.nanmean(x, 0), x)
    return (x - x.mean(0)) / np.where(x.std(0) > 0, x.std(0), 1)


def read(path: Path) -> Array:
    return scaled(np.genfromtxt(path, delimiter="\t" if path.suffix == ".tsv" else ",", skip_header=1)[:, 1:])


def planted(rng: np.random.Generator, x: Array, count: int, sd: float, sigma2: float, inclusion: float) -> Case:
    beta = np.zeros(x.shape[1])
    beta[rng.choice(len(beta), count, replace=False)] = rng.normal(0, sd, count)
    y = x @ beta + math.sqrt(sigma2) * rng.standard_normal(len(x))
    return Case({"x": x, "y": y}, slab(inclusion, sd), sigma2, beta)


def genotypes(rng: np.random.Generator, n: int, p: int, founders: int = 30) -> Array:
    """Mosaics of the founders' haplotypes, which gives blocks of nearly equal columns."""
    latent = np.empty((founders, p))
    latent[:, 0] = rng.standard_normal(founders)
    for j in range(1, p):
        latent[:, j] = 0.99 * latent[:, j - 1] + 0.141 * rng.standard_normal(founders)
    alleles = latent > rng.uniform(0, 1, p)
    segment = np.cumsum(rng.random((2 * n, p)) < 0.002, axis=1)
    source = np.take_along_axis(rng.integers(founders, size=(2 * n, segment.max() + 1)), segment, axis=1)
    return scaled(alleles[source, np.arange(p)].reshape(n, 2, p).sum(1).astype(float))


def autoregressive(rng: np.random.Generator, n: int, p: int, correlation: float = 0.9) -> Array:
    x = rng.standard_normal((n, p))
    for j in range(1, p):
        x[:, j] = correlation * x[:, j - 1] + math.sqrt(1 - correlation**2) * x[:, j]
    return x


def n3(data: Path) -> Case:
    """Real genotypes, some of them identical."""
    x, y = read(data / "n3finemapping/genotypes.tsv"), read(data / "n3finemapping/phenotypes.tsv")[:, 0]
    return Case({"x": x, "y": y}, slab(0.003, math.sqrt(0.05)), 0.8, np.full(x.shape[1], np.nan))


def eye(data: Path) -> Case:
    """Real gene expression: 200 correlated columns, 120 rows, and no clear winner among the supports."""
    table = read(data / "eyedata/eyedata.csv")
    return Case({"x": table[:, 1:], "y": table[:, 0]}, slab(0.05, 0.2), 0.25, np.full(table.shape[1] - 1, np.nan))


def locus(rng: np.random.Generator) -> Case:
    return planted(rng, genotypes(rng, 2000, 3000), 5, 0.2, 1.0, 0.001)


def growth(rng: np.random.Generator) -> Case:
    """The shape of a cross-country growth regression: few rows, and columns driven by a few factors."""
    x = scaled(rng.standard_normal((72, 5)) @ rng.standard_normal((5, 41)) + 1.5 * rng.standard_normal((72, 41)))
    return planted(rng, x, 12, 0.3, 0.1, 0.25)


def sensing(rng: np.random.Generator) -> Case:
    """Compressed sensing with little noise."""
    return planted(rng, rng.standard_normal((100, 400)) / 10, 16, 1.0, 0.001, 0.04)


def banded(rng: np.random.Generator) -> Case:
    """Twice as many columns as rows, each of correlation 0.9 with the next, and 20 effects."""
    return planted(rng, autoregressive(rng, 500, 1000), 20, 0.3, 1.0, 0.02)


def quiet(rng: np.random.Generator) -> Case:
    """n = 2p, three atoms and little noise: one mode, but no proof of it."""
    x = rng.standard_normal((800, 400)) / math.sqrt(800)
    beta = rng.choice([-1.0, 0, 0, 1], 400)
    return Case({"x": x, "y": x @ beta + math.sqrt(0.1) * rng.standard_normal(800)}, ATOMS, 0.1, beta)


def polygenic(rng: np.random.Generator) -> Case:
    """n = 2p and 200 effects: too many to work among supports."""
    return planted(rng, rng.standard_normal((2000, 1000)) / math.sqrt(2000), 200, 1.0, 0.25, 0.2)


HARD: dict[str, Any] = {make.__name__: make for make in (n3, eye, locus, growth, sensing, banded, quiet, polygenic)}


def draw(name: str, seed: int = 0, data: Path = Path()) -> Case:
    return HARD[name](data if name in REAL else np.random.default_rng([seed, list(HARD).index(name)]))
