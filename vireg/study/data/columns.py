"""From tables to columns of numbers: join the rows, leave out incomplete ones, code factors, and impute."""

from typing import NamedTuple

import numpy as np

from vireg.errors import InputError
from vireg.model.arrays import Array
from vireg.study.data import coding, joins
from vireg.study.data.files.tables import Table
from vireg.study.data.keys import Roles
from vireg.study.data.regression import Columns
from vireg.study.data.roles import Part, assign
from vireg.study.data.training import Origin
from vireg.study.phrases import a_few, plural, some


class Pairing(NamedTuple):
    """The positions of the rows in use, in X's table and in the response's."""

    table: Table
    rows: Array
    matches: Array

    def of(self, part: Part) -> Array:
        return self.rows if part.table is self.table else self.matches


def choose(table: Table, responses: Table, roles: Roles, intercept: bool, account: list[str]) -> Columns:
    """The complete rows of the columns in use. `responses` is `table` itself unless y comes from a second one."""
    response, covariates, predictors = assign(table, responses, roles, account)
    parts = [response, *covariates, *predictors]
    pairing = _pair(table, responses, roles, parts, account)
    values, levels = _gather(parts, pairing, roles, account)
    _refuse_totals(values, table, pairing.rows[-1])
    complete = _complete(values, parts, pairing, roles, account)
    values = values if complete.all() else np.asfortranarray(values[complete])

    for j, part in enumerate(parts):
        if part.factor:
            values[:, j], levels[part.name] = coding.levels_in_use(part, values[:, j], levels[part.name])
    names = ["", *(part.name for part in parts[1:])]  # y may have the name of a column of another table
    values, coded = coding.indicators(values, names, levels, intercept), coding.coded_names(names, levels, intercept)
    if len(set(coded)) < len(coded):
        raise InputError("a factor's indicator, NAME=LEVEL, has the name of another column. Rename one.", "factors")
    if levels:
        shown = [f"{name} ({plural(len(own), 'level')}, from {own[0]})" for name, own in levels.items()]
        account.append(f"Coded as indicators{', against the first level' if intercept else ''}: {some(shown)}.")
    fills = _impute(values, coded, account) if roles.impute else np.empty(0)

    split = 1 + len(coding.coded_names(names[1 : 1 + len(covariates)], levels, intercept))
    x, y = values[:, split:], values[:, 0]
    if len(y) > 4 and x[0, 0] in (0, 1) and np.all(np.diff(x[:, 0]) == 1):
        account.append(f"Note: {coded[split]} counts the rows, yet is a predictor. `drop` sets it aside.")
    origin = Origin(
        response=response.name,
        ids=list(roles.ids),
        inputs=names[1:],
        covariates=len(covariates),
        levels=levels,
        table_columns=[*table.frame.columns.tolist(), *(part.name for part in covariates if part.table is not table)],
        named=table.named,
        fills=fills,
    )
    return Columns(x, y, values[:, 1:split], tuple(coded[split:]), origin, _event(response, pairing, complete, y))


def _pair(table: Table, responses: Table, roles: Roles, parts: list[Part], account: list[str]) -> Pairing:
    if responses is not table:
        if roles.ids or joins.share_labels(table, responses):
            return Pairing(table, *joins.by_labels(table, responses, roles.incomplete == "drop", account))
        joins.check_order(table, responses, {part.name for part in parts})
        account.append("Rows are paired in order.")
    return Pairing(table, rows := np.arange(len(table.frame)), rows)


def _gather(parts: list[Part], pairing: Pairing, roles: Roles, account: list[str]) -> tuple[Array, dict[str, list]]:
    """A column for each part, with NaN for missing cells; and the levels for which each factor's codes stand."""
    values, levels = np.empty((len(pairing.rows), len(parts)), order="F"), {}
    values[:, 0] = coding.response(parts[0], roles.event, account)[pairing.matches]
    for j, part in enumerate(parts[1:], 1):
        if part.factor:
            column, levels[part.name] = part.table.categories(part.name)
        else:
            others = ", to `id` if it names the rows, or else to `drop`" if part.key == "drop" else ""
            remedy = f"Add {part.name} to `factors` if it holds categories{others}."
            column = part.table.numbers(part.name, part.key, remedy)
        values[:, j] = column[pairing.of(part)]
    return values, levels


def _refuse_totals(values: Array, table: Table, last: int) -> None:
    """Refuse a last row that sums those above, in y and in half of the columns. Sums of 0s and one 1 show nothing."""

    def is_total(column: Array) -> bool:
        return bool(np.count_nonzero(column) > 4 and abs(column[-1] - np.nansum(column[:-1])) < 1e-4 * abs(column[-1]))

    if is_total(values[:, 0]) and 2 * sum(map(is_total, values.T)) > values.shape[1]:
        row = f"{table.source}, row {table.frame.index[last]}"
        raise InputError(f"{row} holds the totals of the rows above. Remove it.{table.leaving_out(last)}", "file")


def _complete(values: Array, parts: list[Part], pairing: Pairing, roles: Roles, account: list[str]) -> Array:
    """Which rows have every cell that will not be imputed."""
    table, holes = pairing.table, np.flatnonzero(np.isnan(values.sum(axis=0)))
    complete, homes = np.ones(len(values), dtype=bool), set()
    for j in holes:
        part, missing = parts[j], np.isnan(values[:, j])
        if missing.all():
            remedy = "Name another as `response`." if j == 0 else "`drop` it, and give it no other role."
            raise InputError(f"{part.table.source}: `{part.name}` has no values. {remedy}", part.key)
        if j == 0 or not roles.impute:
            if roles.incomplete == "refuse" and not (j == 0 and part.table.pedigree):  # as PLINK leaves them out
                raise _missing(part, pairing.of(part)[missing], len(holes))
            complete &= ~missing
            homes.add(part.table.source)
    if not complete.any():
        raise InputError(f"{table.source} has no complete row. Set `impute: mean`, or `drop` some columns.", "impute")
    if len(numbers := table.frame.index[pairing.rows[~complete]]):
        cause = "missing cells" if homes == {table.source} else f"missing cells in {' or '.join(sorted(homes))}"
        account.append(f"Left out {plural(len(numbers), 'row')} of {table.source} with {cause}: {some(numbers)}.")
    return complete


def _missing(part: Part, positions: Array, columns: int) -> InputError:
    place = f"{part.table.place(positions[0], part.name)} is missing{' or −9' if part.table.pedigree else ''}"
    place += f", as in {plural(len(positions) - 1, 'more row')}" if len(positions) > 1 else ""
    if part.key == "response":
        return InputError(f"{place}. A response is never imputed: {joins.DROP_ROWS}", "incomplete")
    place += f"; {columns:,} columns have such cells" if columns > 1 else ""
    return InputError(f"{place}. `impute: mean` fills in the column's mean, and {joins.DROP_ROWS}", "impute")


def _impute(values: Array, names: list[str], account: list[str]) -> Array:
    """Fill in each column's mean, and return the means of all but y."""
    means, filled = values.mean(axis=0), {}
    for j in np.flatnonzero(np.isnan(means)):
        if (missing := np.isnan(values[:, j])).all():
            raise InputError(f"`{names[j]}` has no value in the rows that are left. `drop` it.", "drop")
        values[missing, j] = means[j] = values[~missing, j].mean()
        filled[names[j]] = int(missing.sum())
    if filled:
        cells, columns = plural(sum(filled.values()), "missing cell"), plural(len(filled), "column")
        account.append(f"Imputed {cells} by the mean, in {columns} ({a_few(list(filled))}).")
    return means[1:]


def _event(response: Part, pairing: Pairing, complete: Array, y: Array) -> str:
    """How the table spells y's largest value."""
    return response.table.texts(response.name)[pairing.matches[complete][y.argmax()]]
