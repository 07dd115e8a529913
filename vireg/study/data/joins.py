"""Which row of the response's table goes with which row of X's. Labels that speak against a pairing stop it."""

from itertools import product
from typing import TYPE_CHECKING

import numpy as np

from vireg.errors import InputError
from vireg.model.arrays import Array
from vireg.study.phrases import plural, some

if TYPE_CHECKING:  # pandas is not imported for arrays
    from vireg.study.data.regression import Roles
    from vireg.study.data.tables import Table

DROP_ROWS = "`incomplete: drop` leaves such rows out."
ROW_NAMES = "row names"


def join(table: "Table", responses: "Table", roles: "Roles", account: list[str]) -> tuple[Array, Array]:
    """The positions of matching rows in the two tables: by `id`, else by row names if they share any, else in order."""
    order = np.arange(len(table.frame))
    if responses is table:
        return order, order
    left, right = (home.texts(home.find(roles.id, "id")) if roles.id else home.labels for home in (table, responses))
    if left is None or right is None or not (roles.id or (set(left) & set(right) and not np.array_equal(left, right))):
        if len(responses.frame) != len(order):
            raise InputError(
                f"{table.source} has {plural(len(order), 'row')} and {responses.source} has {len(responses.frame):,}. "
                "Make them match, or join them by a column with `id`.",
                "id",
            )
        _check_order(table, responses)
        account.append("Rows are paired in order.")
        return order, order
    here, there = _places(table, left), _places(responses, right)
    unmatched = [
        f"{plural(len(alone), 'id')} only in {home.source} ({some(alone)})"
        for home, own, other in [(table, here, there), (responses, there, here)]
        if (alone := [label for label in own if label not in other])
    ]
    shared = [label for label in here if label in there]
    if unmatched and (roles.incomplete == "refuse" or not shared):
        raise InputError(f"the rows do not match: {' and '.join(unmatched)}. {DROP_ROWS * bool(shared)}".strip(), "id")
    left_out = f"; left out {' and '.join(unmatched)}" * bool(unmatched)
    account.append(f"Joined {plural(len(shared), 'row')} by {roles.id or 'their names'}{left_out}.")
    return np.array([here[label] for label in shared]), np.array([there[label] for label in shared])


def _places(table: "Table", labels: Array) -> dict[str, int]:
    places: dict[str, int] = {}
    numbers = table.frame.index
    for i, label in enumerate(labels):
        if not label:
            raise InputError(f"{table.source}, row {numbers[i]} has no id. Give it one.", "id")
        if (first := places.setdefault(label, i)) != i:
            raise InputError(f"{table.source}, rows {numbers[first]} and {numbers[i]} share the id `{label}`.", "id")
    return places


def _check_order(table: "Table", responses: "Table") -> None:
    """Refuse to pair rows in order if their names, or columns that could be ids, show another order."""
    remedy = "Give both tables the same ids and join them with `id`; or, if the order is right, remove the ids."
    for (name, left), (other, right) in product(_ids(table).items(), _ids(responses).items()):
        differ = np.flatnonzero(left != right)
        if len(differ) and (name == other or (set(left) == set(right) and not _counts(left))):
            at = differ[0]
            raise InputError(
                f"the rows would be paired in order, but {table.source} has `{left[at]}` ({name}) "
                f"where {responses.source} has `{right[at]}` ({other}). {remedy}",
                "id",
            )
    for home, other_home in ((table, responses), (responses, table)):
        labels = _ids(home).get(ROW_NAMES)
        # In Python an array beside a shuffled DataFrame is usual, and was taken from it.
        if home.skip_key and other_home.labels is None and labels is not None and _counts(labels):
            raise InputError(
                f"the rows of {home.source} are numbered out of order ({some(labels, 3)}), "
                f"and {other_home.source} has no row names to match them by. {remedy}",
                "id",
            )


def _ids(table: "Table") -> dict[str, Array]:
    """Row names other than a count in order, and the named columns of distinct words or whole numbers."""
    frame, labels = table.frame, table.labels
    candidates = [name for name, dtype in frame.dtypes.items() if table.named and dtype.kind != "f"]
    ids = {f"column {name}": table.texts(name) for name in candidates if frame[name].is_unique}
    if labels is not None and not (_counts(labels) and (np.diff(labels.astype(int)) == 1).all()):
        ids[ROW_NAMES] = labels
    return ids


def _counts(labels: Array) -> bool:
    """Whether they are the rows' numbers, from 0 or 1, in any order."""
    return any(set(labels) == set(map(str, range(start, start + len(labels)))) for start in (0, 1))
