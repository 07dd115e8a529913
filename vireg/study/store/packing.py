"""Named arrays of any shape, kept in one flat run of numbers.

What stands for them is a short JSON text, {name: [start, *shape]}. Equal arrays are kept once: the truth, which every
method of a run shares, and the limit's optimiser, which every replicate does.
"""

import hashlib
import json
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from vireg.model.arrays import Array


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
