"""The Python API. Nothing here prints or touches a global random state, and bad input raises InputError.

Priors, options and configs are written as in a YAML config, with dicts and lists, and pass the same checks. The command
line is a thin layer over `study`, `execute` and `read`, as `run`, `sweep` and `load` are.
"""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from vireg.errors import InputError
from vireg.inference.table import METHODS
from vireg.inference.table import solve as solve_by_name
from vireg.inference.together import judged
from vireg.methods.result import Result
from vireg.model.arrays import Array
from vireg.model.outcomes import BINOMIAL
from vireg.model.problem import Problem
from vireg.study import config as configs
from vireg.study import store
from vireg.study.compute.run import compute, draw
from vireg.study.config import binomial, building, plugins, schema
from vireg.study.config.fits import fit_paths, read_fit
from vireg.study.data import Observed, prepare
from vireg.study.records import Run
from vireg.study.store.stored import Stored
from vireg.study.sweep import dry_run, execute
from vireg.study.syntax import fields

if TYPE_CHECKING:
    from numpy.typing import ArrayLike
    from pandas import DataFrame

__all__ = [
    "Problem",
    "Result",
    "account",
    "dry_run",
    "execute",
    "load",
    "plan",
    "problem",
    "problem_from_config",
    "read",
    "run",
    "solve",
    "sweep",
]

PathLike = str | os.PathLike[str]
Config = PathLike | Mapping[str, Any]
CONFIG_SUFFIXES = (".yaml", ".yml", ".json")
TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".data", ".dat", ".gz", ".xlsx", ".xls", ".ods", ".parquet", ".bed", ".npz")
TWO_VALUES = "Warning: the response takes only two values, which normal noise cannot describe. `family: binomial` can."


@dataclass(frozen=True, eq=False)
class AccountedProblem(Problem):
    account: list[str] = field(default_factory=list)  # what was dropped, imputed and projected out, a sentence a line
    units: Array | float = 1.0  # coefficients over these are in the table's own units


def problem(
    x: "ArrayLike | DataFrame",
    y: "ArrayLike | str",
    *,
    prior: str | Mapping[str, Any] | None = None,
    sigma2: float | str | Mapping[str, Any] | None = None,
    family: str | None = None,
    statistics: Mapping[str, str] | None = None,
    truth: "ArrayLike | None" = None,
    **keys: Any,
) -> AccountedProblem:
    """A regression on your own data. `y` may name a column of the DataFrame `x`; `keys` are those of `data:`.

    `truth` has the coefficients that gave y, in the units of x's own columns.
    """
    with _naming_the_key():
        given = {"prior": prior, "sigma2": sigma2, "family": family, "statistics": statistics}
        given = {key: value for key, value in given.items() if value is not None}
        config = fields.validate(schema.Config, schema.with_defaults(configs.plain(given)))
        standardize = keys.pop("standardize", prior is None or schema.is_sparse(prior))
        observed = prepare(x, y, standardize=standardize, **keys)
        chosen, config = config.family == schema.BY_RESPONSE, config.given(observed.binary is not None)
        observed = binomial.as_binomial(observed, chosen) if config.family == BINOMIAL else observed
        setting = building.observed_setting(config, observed, bool(standardize), has_truth=truth is not None)
    known = None if truth is None else _truth(truth, observed)
    return AccountedProblem(setting, observed.data, known, account=_account(observed), units=observed.training.scales)


def _truth(given: Any, observed: Observed) -> Array:
    """On the model's scale. A Series is matched to the columns by name."""
    p, names = len(observed.data.xty), observed.data.names
    if names and hasattr(given, "reindex") and set(names) & set(map(str, given.index)):
        given = given.rename(str).reindex(list(names))
    values = np.asarray(given)
    if values.shape != (p,) or values.dtype.kind not in "biuf" or not np.isfinite(values).all():
        raise InputError(f"truth: must be {p} finite numbers, one for each of the model's columns.", "truth")
    return values * np.nan_to_num(observed.training.scales)


def problem_from_config(config: Config, replicate: int = 0, overrides: Sequence[str] = ()) -> AccountedProblem:
    """The very problem that `run` solves for this config and replicate, drawn or read from its files."""
    with _naming_the_key("replicate"):
        replicate = fields.whole(replicate, low=0)
    first = plan(config, [*overrides, "methods=nmf", "replicates=1"])[0]
    drawn = draw(building.build_setting(first.config, first.inputs), first, replicate)
    units = first.inputs["data"].training.scales if "data" in first.inputs else 1.0
    return AccountedProblem(drawn.setting, drawn.data, drawn.truth, account=account([first]), units=units)


def account(runs: Iterable[Run]) -> list[str]:
    """What was read from data files, dropped and imputed."""
    return list(dict.fromkeys(line for run in runs if "data" in run.inputs for line in _account(run.inputs["data"])))


def _account(observed: Observed) -> list[str]:
    return [*observed.account, TWO_VALUES] if observed.binary else observed.account


@overload
def solve(problem: Problem, method: str, *, seed: int = 0, threads: int = 1, **options: Any) -> Result: ...


@overload
def solve(
    problem: Problem, method: list[str], *, seed: int = 0, threads: int = 1, **options: Any
) -> dict[str, Result]: ...


def solve(
    problem: Problem, method: str | list[str], *, seed: int = 0, threads: int = 1, **options: Any
) -> Result | dict[str, Result]:
    """Apply one method; or a list of them, which check each other, each with its options under its name.

    A method that fails or does not apply says so in the result's `status` and `notes`.
    """
    plugins.load_installed()
    several = isinstance(method, list | tuple)
    with _naming_the_key("method"):
        names = [fields.choice(name, METHODS) for name in (method if several else [method])]
    with _naming_the_key("seed"):
        seed = fields.whole(seed, 0, fields.MAX_SEED)
    with _naming_the_key("threads"):
        threads = fields.whole(threads)
    sections = options if several else {names[0]: options}
    if strays := [key for key in sections if key not in names]:
        raise InputError(
            f"{strays[0]}: is not among the methods. Give options by method: ais={{'se': 0.1}}.", strays[0]
        )
    checked = {name: _options(name, sections.get(name, {})) for name in names}
    checked = {name: own | _fits(problem, name, own) for name, own in checked.items()}
    # Methods that check each other must not share their random numbers.
    seeds = {name: [seed, *name.encode()] if several else [seed] for name in names}
    results = {
        name: solve_by_name(name, problem, np.random.default_rng(seeds[name]), threads, **checked[name])
        for name in names
    }
    results = judged(problem, results)
    return results if several else results[names[0]]


def _options(method: str, given: Any) -> dict[str, Any]:
    with _naming_the_key(method):
        if METHODS[method].options:
            return fields.validate(schema.options_model(method), configs.plain(given)).model_dump(exclude_defaults=True)
        if given:
            raise InputError(f"takes no options. Remove {', '.join(given)}.")
    return {}


def _fits(problem: Problem, method: str, options: dict[str, Any]) -> dict[str, Any]:
    units = np.broadcast_to(problem.units if isinstance(problem, AccountedProblem) else 1.0, problem.p)
    with _naming_the_key(method):
        return {key: read_fit(Path(path), problem.data, units) for key, path in fit_paths(method, options).items()}


def run(
    config: Config, out: PathLike | None = None, *, overrides: Sequence[str] = (), coefficients: bool = False
) -> "DataFrame":
    """The replicates of the config's one setting: a row a run, or a row a coefficient.

    With `out`, results are kept in that file, those already there are reused, and every core is put to work.
    """
    return _frame(_results(plan(config, overrides), out), coefficients)


def sweep(
    config: Config, out: PathLike | None = None, *, overrides: Sequence[str] = (), coefficients: bool = False
) -> "DataFrame":
    """As `run`, over the grid under `sweep:`."""
    return _frame(_results(plan(config, overrides, sweep=True), out), coefficients)


def load(*files: PathLike, coefficients: bool = False) -> "DataFrame":
    """Results files, or configs that stand for their runs, with the columns of `vireg report --runs`."""
    return _frame(read(files), coefficients)


def study(
    config: Config, overrides: Sequence[str] = (), p: str | None = None, data: Mapping[str, Any] | None = None
) -> configs.Study:
    """`data` has keys of that section. A table stands for the config that has nothing else."""
    plugins.load_installed()
    if isinstance(config, Mapping):
        return configs.parse(config, overrides)
    suffix = Path(config).suffix.lower()
    if suffix in TABLE_SUFFIXES or (data and suffix not in CONFIG_SUFFIXES):
        return configs.of_table(config, data or {}, overrides)
    return configs.load(config, overrides, p, data)


def plan(config: Config, overrides: Sequence[str] = (), sweep: bool = False) -> list[Run]:
    return study(config, overrides).runs(sweep)


def default_results(config: PathLike) -> Path:
    return Path(Path(config).stem + ".h5")


def read(files: Iterable[PathLike], runs: Sequence[Run] = ()) -> Stored:
    """Configs among the files narrow the results to their grids. Alone, they bring their default results files."""
    paths = [Path(file) for file in files]
    if not paths:
        raise InputError("name a results file or a config.")
    described = [path for path in paths if path.suffix.lower() in CONFIG_SUFFIXES]
    results = [path for path in paths if path not in described] or [default_results(path) for path in described]
    runs = [*runs, *(run for path in described for run in study(path).runs(sweep=True, here=False))]
    return store.read(results, runs or None)


def _results(runs: list[Run], out: PathLike | None) -> Stored:
    if out is None:
        return Stored.from_outcomes((run, compute(run)) for run in runs)
    execute(runs, Path(out))
    return store.read([Path(out)], runs)


def _frame(stored: Stored, coefficients: bool) -> "DataFrame":
    from vireg.report.tables import frame

    return frame(stored, coefficients)


@contextmanager
def _naming_the_key(*section: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        key = ".".join((*section, *(error.path if isinstance(error, fields.Refusal) else ())))
        raise InputError(f"{key}: {error}" if key else str(error), key or error.key) from None
