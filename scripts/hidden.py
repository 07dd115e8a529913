"""Problems whose main mode no single-coordinate move can enter, with exact answers at p in the hundreds.

X has small blocks of correlated columns, and is otherwise orthogonal. So the posterior is a product over the blocks,
which `blocks` enumerates.

    named("pair", seed=3)     # one of six fixed kinds
    random(seed=3)            # groups of 2 to 5, several groups, rivals, proxies, other slabs and atoms
    wide(seed=3)              # dense, with n < p; its answer is only a lower bound
"""

import math
from typing import Any, NamedTuple

import numpy as np
from blocks import Mixture, Parts, Product

import vireg
from vireg.model.arrays import Array


class Hidden(NamedTuple):
    kind: str
    x: Array
    y: Array
    prior: dict[str, Any]
    log_evidence: float  # with σ² = 1
    posterior: Product | None = None  # None if the evidence is only a lower bound

    def problem(self) -> vireg.Problem:
        return vireg.problem(self.x, self.y, prior=self.prior, sigma2=1)


def group(size: int, correlation: float) -> Array:
    """Correlations of columns of which the last is nearly the normalised sum of the others."""
    matrix = np.eye(size)
    matrix[-1, :-1] = matrix[:-1, -1] = correlation / math.sqrt(size - 1)
    return matrix


def sparse(inclusion: float, sd: float = 1.0) -> Parts:
    return [(1 - inclusion, 0.0, 0.0), (inclusion, 0.0, sd)]


def as_config(parts: Parts) -> dict[str, Any]:
    laws = [{"kind": "normal", "mean": m, "sd": s} if s else {"kind": "discrete", "values": [m]} for _, m, s in parts]
    return {"kind": "mixture", "weights": [part[0] for part in parts], "components": laws}


def in_blocks(kind: str, rng: np.random.Generator, n: int, p: int, blocks: list, beta: Any, parts: Parts) -> Hidden:
    """`blocks` are the correlations of the first columns, and `beta` the first coefficients."""
    x = np.linalg.qr(rng.standard_normal((n, p)))[0] * math.sqrt(n)
    blocks = blocks + [np.eye(1)] * (p - sum(map(len, blocks)))
    places = np.split(np.arange(p), np.cumsum([len(block) for block in blocks])[:-1])
    for place, block in zip(places, blocks, strict=True):
        x[:, place] = x[:, place] @ np.linalg.cholesky(block).T
    y = x[:, : len(beta)] @ beta + rng.standard_normal(n)
    posterior = Product.of(x.T @ x, y @ x, places, parts)
    evidence = posterior.log_integral - y @ y / 2 - n / 2 * math.log(2 * math.pi)
    return Hidden(kind, x, y, as_config(parts), evidence, posterior)


NAMED = {  # the first seed, p, the blocks, the first true coefficients and the prior
    "pair": (1, 300, [group(2, 0.99)], [1.3, -1.3], sparse(1 / 300)),
    "triple": (0, 300, [group(3, 0.99)], [1.2, 1.2, -1.7], sparse(1 / 300)),
    "rare": (0, 300, [group(2, 0.99)], [1.4, -1.4], sparse(1e-4)),
    "mild": (0, 1000, [group(2, 0.9)], [0.4, -0.4], sparse(0.001)),
    "heavy": (1, 200, [group(2, 0.995)], [2, -2], [(0.999, 0, 0.02), (0.001, 0, 2)]),
    "masked": (0, 300, [group(2, 0.99)] + [group(2, 0.9)] * 100, [1.2, -1.2], [(0.999, 0, 0.03), (0.001, 0, 8)]),
}


def named(name: str, seed: int = 0) -> Hidden:
    first, *shape = NAMED[name]
    return in_blocks(name, np.random.default_rng(first + seed), 2000, *shape)


def twins(seed: int = 0) -> Hidden:
    """Ten effects, each on either of two all but equal columns: 1,024 modes."""
    blocks, beta = [group(2, 0.99999)] * 10, np.tile([1.0, 0.0], 10)
    return in_blocks("twins", np.random.default_rng(seed), 1000, 200, blocks, beta, sparse(0.05))


def _prior(rng: np.random.Generator, inclusion: float) -> tuple[str, Parts]:
    rest = 1 - inclusion
    kinds = {
        "normal slab": sparse(inclusion, rng.choice([0.5, 1, 3])),
        "two scales": [(rest, 0, 0.02), (inclusion, 0, 2)],
        "two slabs": [(rest, 0, 0), (0.7 * inclusion, 0, 0.2), (0.3 * inclusion, 0, 2)],
        "shifted slabs": [(rest, 0, 0), (inclusion / 2, 1, 0.4), (inclusion / 2, -1, 0.4)],
        "atoms": [(rest, 0, 0), (inclusion / 2, 1, 0), (inclusion / 2, -1, 0)],
    }
    name = str(rng.choice(list(kinds), p=[0.4, 0.15, 0.15, 0.15, 0.15]))
    return name, kinds[name]


def _hidden_block(rng: np.random.Generator, n: int, inclusion: float, atoms: bool) -> tuple[Array, Array]:
    """A group whose effects nearly cancel, with odds from far against it to far in its favour."""
    size = int(rng.choice([2, 2, 2, 5] if atoms else [2, 2, 3, 4, 5]))
    beta = np.append(np.ones(size - 1), -math.sqrt(size - 1))
    fit = 2 * max(size * (3 - math.log(inclusion)) + rng.choice([-4, -2, 0, 2, 10, 40]), 4)  # its expected χ²
    correlation = 1 - fit / (2 * n * (size - 1)) if atoms else rng.choice([0.9, 0.97, 0.99, 0.997])
    matrix = group(size, max(correlation, 0.5))
    if not atoms:
        beta *= math.sqrt(fit / (n * beta @ matrix @ beta))
    match rng.integers(5):
        case 0:  # the parts act, and their total is their rival
            beta[-1] = 0.0
        case 1:  # the first column has a proxy
            matrix = matrix[np.ix_(*[[*range(size), 0]] * 2)]
            matrix[-1, :-1] = matrix[:-1, -1] = 0.9995 * matrix[-1, :-1]
            beta = np.append(beta, 0.0)
    signs = rng.choice([-1, 1], len(beta))
    return matrix * np.outer(signs, signs), beta * signs


def random(seed: int) -> Hidden:
    rng = np.random.default_rng([seed, 1])
    p = int(math.exp(rng.uniform(math.log(50), math.log(400))))
    n, inclusion = p + 600, float(rng.choice([1e-4, 1 / p, 5 / p]))
    name, parts = _prior(rng, inclusion)
    chosen = [_hidden_block(rng, n, inclusion, name == "atoms") for _ in range(rng.choice([1, 1, 2, 3]))]
    for _ in range(rng.integers(4)):  # plain signals besides, alone or with a twin
        chosen.append((group(2, rng.choice([0, 0.999])), np.array([rng.choice([-1, 1, 0.2]), 0])))
    blocks, betas = zip(*chosen, strict=True)
    case = in_blocks(name, rng, n, p, list(blocks), np.concatenate(betas), parts)
    order = np.append(0, 1 + rng.permutation(p - 1))
    places = [np.argsort(order)[own] for own in case.posterior.places]
    return case._replace(x=case.x[:, order], posterior=case.posterior._replace(places=places))


def wide(seed: int) -> Hidden:
    """The evidence is the planted support's own term."""
    rng = np.random.default_rng([seed, 2])
    n = int(rng.choice([100, 200]))
    p, size, signals = n * int(rng.choice([2, 3])), int(rng.integers(2, 6)), int(rng.integers(4))
    inclusion, sd, matrix = 2 / p, 3.0, group(size, rng.choice([0.9, 0.97, 0.99]))
    x = rng.standard_normal((n, p))
    x[:, :size] = x[:, :size] @ np.linalg.cholesky(matrix).T
    beta = np.append(np.ones(size - 1), -math.sqrt(size - 1))
    beta *= math.sqrt(2 * (size * (4 - math.log(inclusion)) + 20) / (n * beta @ matrix @ beta))
    planted = x[:, : size + signals]
    y = planted @ np.append(beta, rng.choice([-1, 1], signals)) + rng.standard_normal(n)
    term = Mixture.of(planted.T @ planted, y @ planted, [(inclusion, 0, sd)]).log_integral
    evidence = term + (p - planted.shape[1]) * math.log1p(-inclusion) - y @ y / 2 - n / 2 * math.log(2 * math.pi)
    return Hidden("n < p", x, y, as_config(sparse(inclusion, sd)), evidence)
