"""From tables to X and y: join, give each column its role, deal with missing cells, project and scale.

The intercept and the covariates Z are nuisance terms. With Q an orthonormal basis of what is orthogonal to Z,
Qᵀy = QᵀXβ + noise is a regression on n − rank Z rows. It needs only XᵀQQᵀX and so on, and QQᵀX is X's residual on Z.
"""

from typing import TYPE_CHECKING, Annotated, Literal, NamedTuple

import numpy as np
from pydantic import BeforeValidator

from vireg.errors import InputError
from vireg.model.arrays import Array
from vireg.study.data import joins
from vireg.study.phrases import plural, some
from vireg.study.statistics import ROUNDING
from vireg.study.syntax.fields import Section

if TYPE_CHECKING:  # pandas is not imported for arrays
    from vireg.study.data.tables import Table

SINGLE_ROUNDING = 2.0**-22  # two steps of a number in single precision, relative to its size

Name = Annotated[str, BeforeValidator(lambda name: str(name) if type(name) is int else name)]
Names = Annotated[tuple[Name, ...], BeforeValidator(lambda names: [names] if isinstance(names, str | int) else names)]
Word = BeforeValidator(lambda word: word.lower() if isinstance(word, str) else word)


class Roles(Section):
    """What to make of the columns."""

    response: Name | None = None
    id: Name | Names = ()
    drop: Names = ()
    covariates: Names = ()
    intercept: bool | None = None  # by default, all have one but arrays that are neither scaled nor adjusted
    standardize: bool = False
    impute: Annotated[Literal["mean"], Word] | None = None
    incomplete: Annotated[Literal["refuse", "drop"], Word] = "refuse"

    @property
    def ids(self) -> tuple[str, ...]:
        return (self.id,) if isinstance(self.id, str) else self.id


class Columns(NamedTuple):
    x: Array  # column by column in memory, and ours to overwrite
    y: Array
    covariates: Array
    names: tuple[str, ...]


class Part(NamedTuple):
    """A column in a role."""

    table: "Table"
    name: str
    key: str


def choose(table: "Table", responses: "Table", roles: Roles, account: list[str]) -> Columns:
    """The complete rows of the columns in use. `responses` is `table` itself unless y comes from a second one."""
    response, covariates, predictors = _assign(table, responses, roles, account)
    parts = [response, *covariates, *predictors]
    rows = matches = np.arange(len(table.frame))
    if responses is not table and (roles.ids or joins.share_labels(table, responses)):
        rows, matches = joins.by_labels(table, responses, roles.incomplete == "drop", account)
    elif responses is not table:
        joins.check_order(table, responses, {part.name for part in parts})
        account.append("Rows are paired in order.")
    values = np.empty((len(rows), len(parts)), order="F")
    for j, part in enumerate(parts):
        remedy = f", or add {part.name} to `drop` or, if it names the rows, to `id`." if part.key == "drop" else "."
        column = part.table.numbers(part.name, part.key, f"Code it as numbers{remedy}")
        values[:, j] = column[rows if part.table is table else matches]
    _refuse_totals(values, table, rows[-1])

    holes = [j for j in range(len(parts)) if np.isnan(values[:, j]).any()]
    incomplete = np.zeros(len(rows), dtype=bool)
    for j in holes:
        part, missing = parts[j], np.isnan(values[:, j])
        if missing.all():
            raise InputError(f"{part.table.source}: `{part.name}` has no values. Use another, or `drop` it.", part.key)
        if j == 0 or not roles.impute:
            if roles.incomplete == "refuse" and not (j == 0 and responses.pedigree):  # as PLINK leaves them out
                raise _missing(part, (rows if part.table is table else matches)[missing], len(holes))
            incomplete |= missing
    if incomplete.any():
        numbers = table.frame.index[rows[incomplete]]
        account.append(f"Left out {plural(len(numbers), 'row')} of {table.source} with missing cells: {some(numbers)}.")
        values = np.asfortranarray(values[~incomplete])
    if not len(values):
        raise InputError(f"{table.source} has no complete row. Set `impute: mean`, or `drop` some columns.", "impute")
    if roles.impute:
        _impute(values, parts, holes, account)
    split = 1 + len(covariates)
    columns = Columns(values[:, split:], values[:, 0], values[:, 1:split], tuple(part.name for part in predictors))
    refuse_copy_of_y(columns)
    if len(values) > 4 and columns.x[0, 0] in (0, 1) and np.all(np.diff(columns.x[:, 0]) == 1):
        account.append(f"Note: {columns.names[0]} counts the rows, yet is a predictor. `drop` sets it aside.")
    return columns


def refuse_copy_of_y(columns: Columns) -> None:
    """Unless y is so short and has so few values that a column could equal it by chance."""
    x, y, _, names = columns
    if len(y) * np.log(len(np.unique(y))) > np.log(1e6 * x.shape[1]):
        for j in np.flatnonzero((x[:20] == y[:20, None]).all(axis=0)):
            if np.array_equal(x[:, j], y):
                name = names[j] if names else f"x{j + 1}"
                raise InputError(f"the predictor `{name}` is the response itself. Set it aside with `drop`.", "drop")


def _assign(
    table: "Table", responses: "Table", roles: Roles, account: list[str]
) -> tuple[Part, list[Part], list[Part]]:
    def locate(name: str, key: str) -> Part:
        home = responses if table.lookup(name) is None and responses.lookup(name) is not None else table
        return Part(home, home.find(name, key), key)

    homes = (table,) if responses is table else (table, responses)
    ids = [Part(home, home.find(name, "id"), "id") for home in homes for name in roles.ids]
    for home in homes if ids else ():
        home.label([part.name for part in ids if part.table is home])
    covariates = [locate(name, "covariates") for name in roles.covariates]
    dropped = [locate(name, "drop") for name in roles.drop]
    keys: dict[tuple[bool, str], str] = {}

    def free(home: "Table") -> list[str]:
        return [name for name in home.frame.columns if (home is table, name) not in keys and name not in home.pedigree]

    def take(part: Part) -> Part:
        if (other := keys.setdefault((part.table is table, part.name), part.key)) != part.key:
            raise InputError(f"`{part.name}` is under both `{other}` and `{part.key}`. Choose one.", part.key)
        return part

    for part in ids + covariates + [part for part in dropped if part.name not in roles.ids]:
        take(part)
    if roles.response is None and (responses is table or len(free(responses)) != 1):
        raise InputError(f"say which column is y with `response`: one of {some(free(responses), 10)}.", "response")
    response = take(Part(responses, responses.find(roles.response or free(responses)[0], "response"), "response"))
    predictors = [Part(table, name, "drop") for name in free(table)]
    if not predictors:
        raise InputError(f"{table.source} has no column left to be a predictor.", "drop")
    if responses is not table and table.named and responses.named:
        for name in (part.name for part in predictors if part.name in responses.frame.columns):
            both = f"`{name}` is in both {table.source} and {responses.source}."
            raise InputError(f"{both} Add it to `id` to join the rows by it, or else to `drop`.", "id")
    remarks = [f"Response {response.name}", f"{plural(len(predictors), 'predictor')} ({some(free(table), 3)})"]
    if unused := [part.name for part in dropped] + [name for name in table.pedigree if (True, name) not in keys]:
        remarks.append(f"dropped {some(unused)}")
    if responses is not table and free(responses):
        remarks.append(f"not used from {responses.source}: {some(free(responses))}")
    account.append("; ".join(remarks) + ".")
    return response, covariates, predictors


def _missing(part: Part, positions: Array, columns: int) -> InputError:
    place = f"{part.table.place(positions[0], part.name)} is missing{' or −9' if part.table.pedigree else ''}"
    place += f", as in {plural(len(positions) - 1, 'more row')}" if len(positions) > 1 else ""
    if part.key == "response":
        return InputError(f"{place}. A response is never imputed: {joins.DROP_ROWS}", "incomplete")
    place += f"; {columns:,} columns have such cells" if columns > 1 else ""
    return InputError(f"{place}. `impute: mean` fills in the column's mean, and {joins.DROP_ROWS}", "impute")


def _impute(values: Array, parts: list[Part], holes: list[int], account: list[str]) -> None:
    filled = {}
    for j in holes:
        if (missing := np.isnan(values[:, j])).all():
            raise InputError(f"`{parts[j].name}` has no value in the rows that are left. `drop` it.", "drop")
        if missing.any():
            values[missing, j] = values[~missing, j].mean()
            filled[parts[j].name] = int(missing.sum())
    if filled:
        cells, columns = plural(sum(filled.values()), "missing cell"), plural(len(filled), "column")
        account.append(f"Imputed {cells} by the mean, in {columns} ({some(list(filled), 3)}).")


def _refuse_totals(values: Array, table: "Table", last: int) -> None:
    """Refuse a last row that sums those above, in y and in half of the columns. Sums of 0s and one 1 show nothing."""

    def is_total(column: Array) -> bool:
        return bool(np.count_nonzero(column) > 4 and abs(column[-1] - np.nansum(column[:-1])) < 1e-4 * abs(column[-1]))

    if is_total(values[:, 0]) and 2 * sum(map(is_total, values.T)) > values.shape[1]:
        row = f"{table.source}, row {table.frame.index[last]}"
        raise InputError(f"{row} holds the totals of the rows above. Remove it.{table.leaving_out(last)}", "file")


def adjust(columns: Columns, roles: Roles, intercept: bool, account: list[str]) -> int:
    """Project and scale x and y in place, and return what is left of n."""
    x, y, covariates, names = columns
    basis = np.empty((len(y), 0))
    for covariate in covariates.T:
        if size := _project(covariate, basis, intercept):
            basis = np.column_stack([basis, covariate / size])
    n = len(y) - basis.shape[1] - intercept
    terms = ["the intercept" if intercept else "", some(roles.covariates)]
    nuisance = " and ".join(filter(None, terms))
    if n < 1:
        raise InputError(f"{plural(len(y), 'row')} leave nothing once {nuisance} is fitted.", "covariates")
    if not _project(y, basis, intercept) and nuisance:
        account.append(f"Note: the response is fitted exactly by {nuisance}.")
    flat = []
    for name, column in zip(names, x.T, strict=True):
        if not (size := _project(column, basis, intercept)):
            flat.append(name)
        elif roles.standardize and (sd := size / np.sqrt(len(y)) if intercept else _spread(column)):
            column /= sd
    fitted = f"Projected out {nuisance}, so n = {n:,}" if nuisance else "There is no intercept"
    account.append(f"{fitted}; scaled X to variance 1." if roles.standardize else f"{fitted}.")
    if flat:
        account.append(f"Nothing is left of {plural(len(flat), 'column')}, so the prior stays as it is: {some(flat)}.")
    return n


def _spread(column: Array) -> float:
    return _project(column.copy(), np.empty((len(column), 0)), True) / np.sqrt(len(column))


def _project(column: Array, basis: Array, intercept: bool) -> float:
    """Replace a column by its residual, or by zero if that is only rounding, and return the residual's length."""
    given = column.copy()
    for _ in range(2):  # the second pass removes what rounding left in the first
        if intercept:
            column -= column.mean()
        if basis.size:
            column -= basis @ (basis.T @ column)
    before, after = np.linalg.norm(given), float(np.linalg.norm(column))
    if after <= ROUNDING * before or (after <= SINGLE_ROUNDING * before and _were_single(given)):
        column[:] = after = 0.0
    return after


def _were_single(values: Array) -> bool:
    """Whether they are fractions in single precision, widened or printed. Whole numbers are taken to be exact."""
    if np.array_equal(values, values.round()):
        return False
    single = values.astype(np.float32)
    return np.array_equal(values, single) or np.array_equal(values, single.astype(str).astype(float))
