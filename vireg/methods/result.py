"""What every method returns."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from vireg.model.arrays import Array

Status = Literal["ok", "imprecise", "unreliable", "not_converged", "skipped", "failed"]
SOUND = ("ok", "imprecise")  # the statuses of a value that can be used
NO_VALUE = "no_value"  # the code of a sound result that has only summaries

# error: why there is no usable value. warning: a limit on the value. info: how it was found.
Severity = Literal["error", "warning", "info"]
SEVERITIES = ("error", "warning", "info")


class Note(NamedTuple):
    """A remark on a result. Programs go by `code`, and people by `text`, a clause with no full stop."""

    code: str
    text: str
    severity: Severity = "warning"


def gravest_first(notes: Iterable[Note]) -> list[Note]:
    return sorted(notes, key=lambda note: SEVERITIES.index(note.severity))


def as_text(notes: Iterable[Note]) -> str:
    return "; ".join(note.text for note in gravest_first(notes))


@dataclass(frozen=True, eq=False)
class Draws:
    """Weighted joint draws from the posterior."""

    states: Any  # count × p: an ndarray or a SciPy CSR array
    weights: Array  # they sum to 1
    batches: Array  # integer labels; draws of different batches are independent, which gives standard errors
    unknowns: Mapping[str, Array] = field(default_factory=dict)  # each hyperparameter's value in each draw
    normal: bool = False  # whether the posterior is exactly normal, so that two moments give its quantiles


def mixture(parts: Sequence[tuple[float, Draws]]) -> Draws:
    """Of draws with these shares, which may have any sum. It is sparse unless all of them are dense."""
    from scipy.sparse import csr_array, vstack

    states = [draws.states for _, draws in parts]
    is_dense = all(isinstance(each, np.ndarray) for each in states)
    return Draws(
        np.vstack(states) if is_dense else vstack(list(map(csr_array, states)), format="csr"),
        np.concatenate([share * draws.weights for share, draws in parts]) / sum(share for share, _ in parts),
        np.concatenate([draws.batches for _, draws in parts]),
        {key: np.concatenate([draws.unknowns[key] for _, draws in parts]) for key in parts[0][1].unknowns},
    )


@dataclass(frozen=True)
class Result:
    """One method's answer on one problem. A number that was not computed is NaN, or absent from its mapping."""

    status: Status
    value: float = math.nan  # log_z; for `limit`, lim log_z/p; for `replica`, lim free_energy
    se: float = math.nan  # a sampler's standard error
    notes: Sequence[Note] = ()  # why the status is what it is
    # Further columns under their public names, such as `certified` or `ais_upper`.
    columns: dict[str, float] = field(default_factory=dict)
    # distance, mse, zeros, coverage and the user's statistics, without a prefix; NAME_se where sampled.
    statistics: dict[str, float] = field(default_factory=dict)
    # mean, sd and inclusion, each of length p; a sampler adds mean_se and inclusion_se.
    coefficients: dict[str, Array] = field(default_factory=dict)
    # Arrays of any other shape, such as the limit's optimiser.
    arrays: dict[str, Array] = field(default_factory=dict)
    seconds: float = 0.0
    draws: Draws | None = None
    tilts: tuple[Array, Array] | None = None  # θ and d, if its law is the product of the priors so tilted; not stored
    traceback: str = ""  # of the exception, if one made it fail

    @property
    def note(self) -> str:
        """The notes as one text, the gravest first."""
        return as_text(self.notes)

    @property
    def codes(self) -> list[str]:
        return [note.code for note in gravest_first(self.notes)]


def skipped(code: str, reason: str) -> Result:
    return Result("skipped", notes=[Note(code, reason, "error")])


def failed(code: str, reason: str, traceback: str = "") -> Result:
    return Result("failed", notes=[Note(code, reason, "error")], traceback=traceback)
