"""Which column is the response, which are covariates and which are predictors."""

from typing import NamedTuple

from vireg.errors import InputError
from vireg.study.data.files.tables import Table
from vireg.study.data.keys import Roles
from vireg.study.phrases import a_few, plural, some


class Part(NamedTuple):
    """A column in a role."""

    table: Table
    name: str
    key: str  # the key that gave it the role, or that would take it away
    factor: bool = False


def assign(table: Table, responses: Table, roles: Roles, account: list[str]) -> tuple[Part, list[Part], list[Part]]:
    """The response, the covariates and the predictors. `responses` is `table` itself unless y comes from a second."""
    keys: dict[tuple[bool, str], str] = {}

    def locate(name: str, key: str) -> Part:
        home = responses if table.lookup(name) is None and responses.lookup(name) is not None else table
        return Part(home, home.find(name, key, None if responses is table else responses), key)

    def free(home: Table) -> list[str]:
        names = home.frame.columns.tolist()
        return [name for name in names if (home is table, name) not in keys and name not in home.pedigree]

    def take(part: Part) -> Part:
        if (other := keys.setdefault((part.table is table, part.name), part.key)) != part.key:
            raise InputError(f"`{part.name}` is under both `{other}` and `{part.key}`. Choose one.", part.key)
        return part

    for home in (table, responses) if roles.ids else ():
        home.label([take(Part(home, home.find(name, "id"), "id")).name for name in roles.ids])
    covariates = [take(locate(name, "covariates")) for name in dict.fromkeys(roles.covariates)]
    dropped = [take(locate(name, "drop")).name for name in roles.drop if name not in roles.ids]
    response = take(Part(responses, _response(responses, roles, free(responses), responses is table), "response"))
    predictors = [Part(table, name, "drop") for name in free(table)]
    if not predictors:
        raise InputError(f"{table.source} has no column left to be a predictor.", "drop")
    if responses is not table and table.named and responses.named:
        for name in (part.name for part in predictors if part.name in responses.frame.columns):
            both = f"`{name}` is in both {table.source} and {responses.source}."
            raise InputError(f"{both} Add it to `id` if it names the rows, or else to `drop`; or rename one.", "id")

    remarks = [f"Response {response.name}", f"{plural(len(predictors), 'predictor')} ({a_few(free(table))})"]
    if unused := dropped + [name for name in table.pedigree if (True, name) not in keys]:
        remarks.append(f"dropped {some(unused)}")
    if responses is not table and free(responses):
        remarks.append(f"not used from {responses.source}: {some(free(responses))}")
    account.append("; ".join(remarks) + ".")

    factors = {locate(name, "factors").name for name in roles.factors} | table.categorical | responses.categorical
    covariates, predictors = (
        [part._replace(factor=True) if part.name in factors else part for part in parts]
        for parts in (covariates, predictors)
    )
    return response, covariates, predictors


def _response(responses: Table, roles: Roles, free: list[str], alone: bool) -> str:
    if roles.response is not None:
        return responses.find(roles.response, "response")
    if not alone and len(free) == 1:
        return free[0]
    if phenotype := responses.phenotype:
        return phenotype
    ids = "" if responses.named or roles.ids else " If it begins with ids, name them in `id` first."
    raise InputError(f"say which column is y with `response`: one of {some(free, 10)}.{ids}", "response")
