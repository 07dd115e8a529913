"""Named arrays of any shape, kept in one flat run of numbers.

What stands for them is a short JSON text, {name: [start, *shape]}. Equal arrays are kept once: the truth, which every
method of a run shares, and the limit's optimiser, which every replicate does.
"""

import hashlib
import json
import math
from collections.abc import Callable
from dataclasses import fields
from typing import Any

import numpy as np

from vireg.methods.result import Draws
from vireg.model.arrays import Array

UNKNOWN = "unknown:"


class Packer:
    """Hands each new array to `append`, to follow the `size` numbers that are there already."""

    def __init__(self, append: Callable[[Array], None], size: int = 0) -> None:
        self.append, self.size = append, size
        self.starts: dict[bytes, int] = {}

    def pack(self, arrays: dict[str, Array]) -> str:
        return json.dumps({name: [self._start(array), *np.shape(array)] for name, array in arrays.items()})

    def _start(self, array: Array) -> int:
        flat = np.asarray(array, "<f8").ravel()
        digest = hashlib.sha256(flat.data).digest()
        if digest not in self.starts:
            self.starts[digest] = self.size
            self.append(flat)
            self.size += len(flat)
        return self.starts[digest]


def unpack(places: str, numbers: Any) -> dict[str, Array]:
    return {
        name: numbers[start : start + math.prod(shape)].reshape(shape)
        for name, (start, *shape) in json.loads(places).items()
    }


def flatten_draws(draws: Draws | None) -> dict[str, Array]:
    if draws is None:
        return {}
    arrays = {"weights": draws.weights, "batches": draws.batches, "normal": np.array(draws.normal)}
    arrays |= {UNKNOWN + name: values for name, values in draws.unknowns.items()}
    if isinstance(states := draws.states, np.ndarray):
        return arrays | {"states": states}
    return arrays | {"values": states.data, "columns": states.indices, "starts": states.indptr}


def restore_draws(arrays: dict[str, Array], p: int) -> Draws | None:
    if not arrays:
        return None
    if (states := arrays.get("states")) is None:
        from scipy.sparse import csr_array

        places = (arrays[name].astype(np.int64) for name in ("columns", "starts"))
        states = csr_array((arrays["values"], *places), shape=(len(arrays["weights"]), p))
    unknowns = {name.removeprefix(UNKNOWN): values for name, values in arrays.items() if name.startswith(UNKNOWN)}
    return Draws(states, arrays["weights"], arrays["batches"].astype(np.int64), unknowns, bool(arrays["normal"]))


def flatten_fields(value: Any) -> tuple[str, dict[str, Array]]:
    """A dataclass, or None, as the JSON of its plain fields and its arrays."""
    if value is None:
        return "null", {}
    named = {field.name: getattr(value, field.name) for field in fields(value)}
    arrays = {name: each for name, each in named.items() if isinstance(each, np.ndarray)}
    return json.dumps({name: each for name, each in named.items() if name not in arrays}), arrays
