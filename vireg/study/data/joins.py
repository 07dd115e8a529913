"""Which row of the response's table goes with which row of X's. Order decides only where no id could."""

from collections.abc import Collection, Iterable
from itertools import product

import numpy as np

from vireg.errors import InputError
from vireg.model.arrays import Array
from vireg.study.data.files.tables import Table
from vireg.study.phrases import plural, some

DROP_ROWS = "`incomplete: drop` leaves such rows out."
ROW_NAMES = "row names"
JOIN = (
    "Name the ids that both tables have, as in `id: IID` or `id: [FID, IID]`; or, if the order is right, "
    "remove the ids."
)


def by_labels(table: Table, responses: Table, partly: bool, account: list[str]) -> tuple[Array, Array]:
    """The positions of the rows that the two tables share, which must be all of them unless `partly`."""
    here, there = table.places(), responses.places()
    unmatched = " and ".join(
        f"{plural(len(alone), 'id')} only in {home.source} ({some(alone)})"
        for home, own, other in [(table, here, there), (responses, there, here)]
        if (alone := [label for label in own if label not in other])
    )
    if not (shared := [label for label in here if label in there]):
        raise InputError(f"the rows do not match: {unmatched}. Spell the ids alike in both.", "id")
    if unmatched and not partly:
        raise InputError(f"the rows do not match: {unmatched}. Correct any that are misspelt; {DROP_ROWS}", "id")
    account.append(f"Joined {plural(len(shared), 'row')} by their ids{unmatched and '; left out '}{unmatched}.")
    return np.array([here[label] for label in shared]), np.array([there[label] for label in shared])


def share_labels(table: Table, responses: Table) -> bool:
    """Whether their row names overlap, yet are not the same row for row."""
    left, right = table.labels, responses.labels
    if left is None or right is None or set(left).isdisjoint(right):
        return False
    if len(left) == len(right) and set(left) != set(right) and _counts(left) and _counts(right):
        raise InputError(
            f"{table.source} and {responses.source} number their rows one from 0 and one from 1, as pandas and R do, "
            f"so a join would be one row out. {JOIN}",
            "id",
        )
    return not np.array_equal(left, right)


def check_order(table: Table, responses: Table, used: Collection[str]) -> None:
    """Refuse to pair rows in order, unless whatever could be an id in both tables agrees row for row."""
    if len(responses.frame) != len(table.frame):
        counts = f"{table.source} has {plural(len(table.frame), 'row')} and {responses.source} has"
        raise InputError(f"{counts} {len(responses.frame):,}. Join them by a column with `id`.", "id")
    ours, theirs = _possible_ids(table, used), _possible_ids(responses, used)
    agreed = []
    for (name, left), (other, right) in product(ours.items(), theirs.items()):
        if not len(differ := np.flatnonzero(left != right)):
            agreed.append(left)
        elif name == other or sorted(left) == sorted(right):
            raise InputError(
                f"the rows would be paired in order, but {table.source} has `{left[differ[0]]}` ({name}) "
                f"where {responses.source} has `{right[differ[0]]}` ({other}). {JOIN}",
                "id",
            )
    ours, theirs = ({name: ids[name] for name in ids if name not in used} for ids in (ours, theirs))
    if _tell_rows_apart(ours.values()) and _tell_rows_apart(theirs.values()) and not _tell_rows_apart(agreed):
        raise InputError(
            f"the rows would be paired in order, but {table.source} ({some(list(ours))}) and {responses.source} "
            f"({some(list(theirs))}) have what could be ids, and these differ. {JOIN}",
            "id",
        )
    for home, ids, other_home in ((table, ours, responses), (responses, theirs, table)):
        # In Python an array beside a shuffled DataFrame is usual, and was taken from it.
        if home.keys and other_home.labels is None and ROW_NAMES in ids and _counts(ids[ROW_NAMES]):
            raise InputError(
                f"the rows of {home.source} are numbered out of order ({some(ids[ROW_NAMES], 3)}), "
                f"and {other_home.source} has no row names to match them by. {JOIN}",
                "id",
            )


def _possible_ids(table: Table, used: Collection[str]) -> dict[str, Array]:
    """Columns of words or whole numbers that are unused or never repeat, and row names other than a count in order."""
    frame, labels = table.frame, table.labels
    discrete = [name for name, dtype in frame.dtypes.items() if dtype.kind != "f"]
    ids = {name: table.texts(name) for name in discrete if name not in used or frame[name].is_unique}
    if labels is not None and not (_counts(labels) and (np.diff(labels.astype(int)) == 1).all()):
        ids[ROW_NAMES] = labels
    return ids


def _tell_rows_apart(columns: Iterable[Array]) -> bool:
    rows = list(zip(*columns, strict=True))
    return 0 < len(rows) == len(set(rows))


def _counts(labels: Array) -> bool:
    """Whether they are the rows' numbers, from 0 or 1, in any order."""
    return any(set(labels) == set(map(str, range(start, start + len(labels)))) for start in (0, 1))
