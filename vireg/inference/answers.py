"""One method's results over many runs, as columns. A single result is the case of one run."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from vireg.methods.result import SEVERITIES, SOUND, Note, Result, as_text, gravest_first
from vireg.model.arrays import Array

ROUTE = "route_"  # begins the code of a note that names a route


class Answers(NamedTuple):
    """Runs without the method have the status "", no notes, and NaN for each number."""

    role: str
    status: Array
    notes: Array  # a tuple of Notes a run
    value: Array
    se: Array
    seconds: Array
    traceback: Array
    columns: dict[str, Array]  # only those that some run has
    statistics: dict[str, Array]

    @staticmethod
    def of(role: str, result: Result) -> "Answers":
        def columns(numbers: dict[str, float]) -> dict[str, Array]:
            return {name: np.array([number], float) for name, number in numbers.items()}

        return Answers(
            role,
            status=objects([result.status]),
            notes=objects([tuple(result.notes)]),
            traceback=objects([result.traceback]),
            columns=columns(result.columns),
            statistics=columns(result.statistics),
            **columns({"value": result.value, "se": result.se, "seconds": result.seconds}),
        )

    @property
    def note(self) -> Array:
        return objects(as_text(notes) if notes else "" for notes in self.notes)

    @property
    def sound(self) -> Array:
        return np.isin(self.status, SOUND)

    @property
    def gives_log_z(self) -> bool:
        return self.role in ("exact", "estimate")

    @property
    def is_exact(self) -> Array:
        """A method that chooses its route shows an exact one by a standard error of 0."""
        return (self.role == "exact") | ((self.role == "estimate") & (self.se == 0))

    @property
    def route(self) -> Array:
        """Of a method that chooses one."""
        codes = ([note.code for note in notes if note.code.startswith(ROUTE)] for notes in self.notes)
        return objects(found[0].removeprefix(ROUTE) if found else "" for found in codes)

    def has(self, *codes: str) -> Array:
        return np.array([any(note.code in codes for note in notes) for notes in self.notes], bool)


def objects(items: Iterable[object]) -> Array:
    """A column that holds these items as they are, even tuples."""
    return np.fromiter(items, object)


def gravest(runs: Iterable[Sequence[Note]]) -> Sequence[Note]:
    """The notes of one of the runs: one that has the gravest note, and of equally grave ones the commonest."""
    leading = [(gravest_first(notes)[0], notes) for notes in runs if notes]
    counts = Counter(note.code or note.text for note, _ in leading)  # version 1 files have no codes

    def order(pair: tuple[Note, Sequence[Note]]) -> tuple[int, int]:
        return SEVERITIES.index(pair[0].severity), -counts[pair[0].code or pair[0].text]

    return min(leading, key=order)[1] if leading else ()
