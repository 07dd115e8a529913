"""What every method returns."""

import math
from dataclasses import dataclass, field
from typing import Literal

from vireg.model.arrays import Array

Status = Literal["ok", "imprecise", "unreliable", "not_converged", "skipped", "failed"]
SOUND = ("ok", "imprecise")


@dataclass(frozen=True)
class Result:
    """One method's answer on one problem. A number that was not computed is NaN, or absent from its mapping."""

    status: Status
    value: float = math.nan  # log_z; for `limit`, lim log_z/p; for `replica`, lim free_energy
    se: float = math.nan  # a sampler's standard error
    note: str = ""  # why the status is what it is, and what to do about it
    # Further columns under their public names, such as `certified` or `ais_upper`.
    columns: dict[str, float] = field(default_factory=dict)
    # distance, mse, zeros, coverage and the user's statistics, without a prefix; NAME_se where sampled.
    statistics: dict[str, float] = field(default_factory=dict)
    # mean, sd and inclusion, each of length p; a sampler adds mean_se and inclusion_se.
    coefficients: dict[str, Array] = field(default_factory=dict)
    # Arrays of any other shape, such as the limit's optimiser.
    arrays: dict[str, Array] = field(default_factory=dict)
    seconds: float = 0.0
