"""The peers, their best known settings, and how the benchmark calls their drivers. vireg depends on none of them."""

import json
import shutil
import subprocess
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np


class Peer(NamedTuple):
    title: str
    driver: str
    package: str
    settings: dict[str, dict[str, Any]]  # by problem; the peer cannot do the others


def _smc(particles: int, leapfrogs: int = 5, ess: float = 0.9, diagonal: bool = True) -> dict[str, Any]:
    return {"particles": particles, "leapfrogs": leapfrogs, "ess": ess, "diagonal": diagonal}


def _ais(chains: int, steps: int, leapfrogs: int, step_size: float, diagonal: bool = True) -> dict[str, Any]:
    return {"chains": chains, "steps": steps, "leapfrogs": leapfrogs, "step_size": step_size, "diagonal": diagonal}


def _uniform(*settings: dict[str, Any]) -> dict[str, dict[str, Any]]:
    return dict(zip(["small-uniform", "tall-uniform", "proportional-uniform"], settings, strict=True))


PEERS = {
    "truncatednormal": Peer(
        "TruncatedNormal",
        "truncated_normal.R",
        "TruncatedNormal",
        _uniform({"points": 98_304}, {"points": 6_144}, {"points": 6_144}),
    ),
    "scipy": Peer("SciPy box probability", "scipy_box.py", "scipy", _uniform(*[{"points": 50_000}] * 3)),
    "tfp": Peer(
        "TensorFlow Probability AIS",
        "tfp_ais.py",
        "tensorflow_probability",
        _uniform(_ais(256, 400, 4, 0.45), _ais(128, 100, 4, 0.3), _ais(16, 2000, 10, 0.14, diagonal=False)),
    ),
    "blackjax": Peer(
        "BlackJAX tempered SMC",
        "blackjax_smc.py",
        "blackjax",
        _uniform(_smc(20_000, 4), _smc(2_000), _smc(100, 10, 0.99, diagonal=False))
        | {"tall-atoms": _smc(3_000), "proportional-atoms": _smc(1_200)},
    ),
    "varbvs": Peer("varbvs", "varbvs.R", "varbvs", {}),  # a bound, not an estimate: it has a table of its own
}


class Answer(NamedTuple):
    version: str
    estimate: Any  # None after an underflow
    seconds: float


class DriverError(Exception):
    pass


class Interpreters(NamedTuple):
    python: str
    rscript: str

    def _program(self, peer: Peer) -> str | None:
        found = shutil.which(self.rscript if peer.driver.endswith(".R") else self.python)
        return found and str(Path(found).absolute())  # not resolved: a venv's python is a link

    def has(self, peer: Peer) -> bool:
        if peer.driver.endswith(".R"):
            probe = ["-e", f"quit(status = !nzchar(system.file(package = '{peer.package}')))"]
        else:
            probe = ["-c", f"import importlib.util as u; raise SystemExit(not u.find_spec('{peer.package}'))"]
        program = self._program(peer)
        return program is not None and not subprocess.run([program, *probe], capture_output=True).returncode

    def call(self, peer: Peer, arrays: dict[str, Any], settings: dict[str, Any], seeds: Iterable[int]) -> list[Answer]:
        return [Answer(**row) for row in self.rows(peer, arrays, settings, seeds)]

    def rows(self, peer: Peer, arrays: dict[str, Any], settings: dict[str, Any], seeds: Iterable[int]) -> list[Any]:
        with tempfile.TemporaryDirectory() as folder:
            for name, array in arrays.items():
                np.asarray(array, float).T.tofile(Path(folder, name))
            job = settings | {"seeds": list(seeds), "shapes": {name: array.shape for name, array in arrays.items()}}
            Path(folder, "job.json").write_text(json.dumps(job))
            command = [str(self._program(peer)), peer.driver, folder]
            done = subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, text=True)
        if done.returncode:
            raise DriverError(f"{peer.title} failed:\n{done.stderr[-2000:]}")
        return [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]
