"""A method as one value. The config's schema, the columns, the memory check and the records' keys derive from it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pkgutil import resolve_name
from typing import Any, Literal, NamedTuple

from vireg.methods.result import Result
from vireg.model.couplings import LARGEST_DENSE
from vireg.model.outcomes import BINOMIAL, GAUSSIAN, Family
from vireg.model.priors import Sphere
from vireg.model.problem import Setting

# What the value is to log Z. A `bound` lies below it. An `estimate` is unbiased for Z and has a standard error.
# A `limit` is for p → ∞, and its `run` takes a Setting in place of a Problem.
Role = Literal["bound", "approximation", "estimate", "exact", "limit"]


class Option(NamedTuple):
    """A key of the method's section in a config, which `run` takes as a keyword."""

    kind: type | tuple[str, ...]  # bool, int, float, the words that it may be, or OutsideFit for the path of one
    default: Any = None
    positive: bool = False


class Cost(NamedTuple):
    """Rough needs, beyond those of the data."""

    memory: int  # peak bytes
    products: float  # the time, as a number of products with XᵀX


def cost_of(matrices: int = 0) -> Callable[[Setting], Cost]:
    """The cost of an optimiser that holds so many dense p × p arrays."""
    return lambda setting: Cost(8 * matrices * setting.p**2 + 300 * setting.p, 50)


def product_prior(setting: Setting) -> bool | str:
    return not on_sphere(setting) or "it needs a product prior"


def on_sphere(setting: Setting) -> bool:
    return isinstance(setting.prior, Sphere)


def is_binomial(setting: Setting) -> bool:
    return setting.family == BINOMIAL


def fits_dense(setting: Setting) -> bool | str:
    return setting.p <= LARGEST_DENSE or f"it needs a dense p × p factor, so p may be at most {LARGEST_DENSE}"


def all_of(*conditions: Callable[[Setting], bool | str]) -> Callable[[Setting], bool | str]:
    """An `applies` that gives the reason of the first condition to fail."""
    return lambda setting: next((why for holds in conditions if (why := holds(setting)) is not True), True)


@dataclass(frozen=True)
class Late:
    """The function at "module:name", imported when it is first needed, since numba and SciPy are slow to load."""

    path: str

    def load(self) -> Callable[..., Any]:
        return resolve_name(self.path)

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        return self.load()(*args, **keywords)


@dataclass(frozen=True)
class Method:
    """`run(problem, **options)` gives the Result. If it has parameters `rng` or `threads`, it is given those too."""

    name: str
    run: Callable[..., Result]
    role: Role = "approximation"
    label: str = ""  # in tables and figures; by default the name
    revision: int | str = 1  # changes whenever the method's numbers do, so that its records are computed again
    uses: Sequence[str] = ()  # the methods whose work it builds on; their revisions count as its own
    options: Mapping[str, Option] = field(default_factory=dict)
    columns: Sequence[str] = ()  # of `Result.columns`: those that tables have even where it did not run
    summaries: bool = True  # whether it gives `statistics` and `coefficients`
    routes: Sequence[str] = ()  # if it chooses among several, it names its choice by a note with the code route_NAME
    applies: Callable[[Setting], bool | str] = product_prior  # True, or the reason why not
    family: Family = GAUSSIAN  # the likelihood that `run` is for; under another, the method is skipped
    weighted: bool = False  # whether it honours `Setting.shifts`; if not, it is skipped where there are some
    cost: Callable[[Setting], Cost] = field(default_factory=cost_of)
    suits: str = ""  # completes "NAME …" in the advice to try it
    standard_units: bool = False  # whether `run` gets the problem rescaled so that its coefficients are of order 1
    # For each kind of model that needs other code: the test for it, and the fields that differ there.
    variants: Mapping[Callable[[Setting], bool], Mapping[str, Any]] = field(default_factory=dict)

    @property
    def needs_data(self) -> bool:
        return self.role != "limit"

    def variant(self, setting: Setting) -> "Method":
        """This method as it is for that model."""
        own = next((replace(self, **changes) for when, changes in self.variants.items() if when(setting)), self)
        if own.family != setting.family:
            return replace(own, applies=lambda _: f"it is for `family: {own.family}`")
        return own
