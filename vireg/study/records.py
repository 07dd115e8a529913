"""What passes between the config, the workers, the results file and the reports."""

from dataclasses import dataclass, field
from typing import Any

from vireg.methods.result import Result
from vireg.model.arrays import Array
from vireg.model.scales import Scales


@dataclass(frozen=True)
class Task:
    """One method, as a config asks for it."""

    key: str  # a hash of the method, its revision, its options and the config's `statistics`
    method: str
    options: dict[str, Any]
    role: str = ""  # the method's, kept so that its results can be read without it
    files: dict[str, Any] = field(default_factory=dict)  # what those options hold that name a file; never stored


@dataclass(frozen=True)
class Plugin:
    """A user's method or design on its way to a worker. It is never stored."""

    kind: str  # "method" or "design"
    name: str
    fingerprint: str  # of its code
    packed: bytes


@dataclass(frozen=True)
class Run:
    """One setting and one replicate, with the methods to apply. Plain data, so that it can travel to a worker."""

    key: str  # a hash of the setting, the contents of its files and the replicate; never of the methods
    # The full config of this one setting, as JSON types with defaults filled in. `p` and `n` are numbers.
    config: dict[str, Any]
    replicate: int
    tasks: tuple[Task, ...]
    swept: dict[str, Any]  # this run's value of each dotted key under `sweep:`, as typed (`n` may be a formula)
    inputs: dict[str, Any]  # what its files held, read once and shared by all runs; empty without files
    response: str  # a hash that is equal for runs with the same y, whose `log_evidence` can be ranked
    memory: int  # peak bytes, roughly
    work: float  # relative cost, roughly
    plugins: tuple[Plugin, ...] = ()


@dataclass(frozen=True)
class Outcome:
    """What computing some of a run's tasks gave."""

    results: dict[str, Result]  # by task key
    scales: Scales | None = None  # None where no data were drawn
    truth: Array | None = None
    names: tuple[str, ...] | None = None
    training: Any = None  # of observed data: what prediction needs of their table
