"""`vireg.fit`: one regression on data in memory, for notebooks. It is `vireg run` without the files."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vireg.api import account
from vireg.errors import InputError
from vireg.model.arrays import Array
from vireg.report.analysis import Analysis
from vireg.report.describe import describe
from vireg.report.tables import as_frame
from vireg.report.verdict import verdict
from vireg.study import config as configs
from vireg.study.compute.run import compute
from vireg.study.data import DataSource, Observed, prepare
from vireg.study.data.keys import Roles
from vireg.study.store.stored import Stored
from vireg.study.syntax import fields

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from numpy.typing import ArrayLike
    from pandas import DataFrame

NOT_FOR_ONE_FIT = ("data", "sweep", "replicates")


class Fit:
    """The answers of one regression. It prints as `vireg run` does."""

    def __init__(self, stored: Stored, account: list[str]) -> None:
        self._analysis = Analysis.of(stored)
        self._columns = self._analysis.columns
        self.account = account  # what was dropped, imputed and projected out, a sentence a line

    def __repr__(self) -> str:
        return "\n".join([*self.account, describe(self._columns.stored, self.account)])

    @property
    def log_evidence(self) -> float:
        """NaN unless the status is `ok` or `imprecise`."""
        return float(self._columns["log_evidence"][0])

    @property
    def se(self) -> float:
        return float(self._columns["log_z_se"][0])

    @property
    def gap(self) -> float:
        return float(self._columns.sound("gap")[0])

    @property
    def status(self) -> str:
        """That of the method which gave the evidence; if none did, that of the one which came nearest."""
        judgement = self._columns.judgement
        names = [name] if (name := self._columns["reference"][0]) else judgement.candidates
        statuses = {judgement.methods[name].status[0] for name in names}
        return next(
            (each for each in ("ok", "imprecise", "unreliable", "not_converged", "failed") if each in statuses),
            "skipped",
        )

    @property
    def verdict(self) -> str:
        return "\n\n".join(verdict(self._columns, 0))

    @cached_property
    def coefficients(self) -> "DataFrame":
        return as_frame(self._analysis.coefficients)

    @cached_property
    def sets(self) -> "DataFrame":
        return as_frame(self._analysis.sets)

    def draws(self, count: int = 1000, seed: int = 0) -> Array:
        """count × p, in the table's own units and in the order of `coefficients`."""
        return self._analysis.draws(fields.whole(count), fields.whole(seed, 0, fields.MAX_SEED)).states

    def predict(self, x: "ArrayLike | DataFrame | str | Path") -> "DataFrame":
        """`id`, `mean`, `low` and `high` for each new row. A DataFrame's columns are matched by name."""
        import pandas as pd

        table = as_frame(self._analysis.predict(x))
        return table.set_axis(x.index) if isinstance(x, pd.DataFrame) and len(x) == len(table) else table

    def plot(self) -> "Figure":
        """The figure of `vireg plot`. It belongs to pyplot, so a notebook shows it."""
        import matplotlib.pyplot as plt

        from vireg.report import variables
        from vireg.report.style import STYLE

        with plt.rc_context(STYLE):
            variables.draw(page := plt.figure(layout="constrained"), self._analysis)
        return page


def fit(x: "ArrayLike | DataFrame", y: "ArrayLike | str", *, names: Sequence[str] | None = None, **keys: Any) -> Fit:
    """`y` may name a column of the DataFrame `x`. `keys` are those of a config, and those of its `data:` section."""
    for key in keys.keys() & NOT_FOR_ONE_FIT:
        raise InputError(f"{key}: is not for one fit of x and y. `vireg.run` and `vireg.sweep` take it.", key)
    keys = {key: value for key, value in keys.items() if value is not None}
    weights = keys.pop("inclusion_weights", None)
    roles = {key: keys.pop(key) for key in Roles.model_fields if key in keys}

    def read(source: DataSource, folder: Path) -> Observed:
        """With the keys as the config resolved them, since a prior may imply `standardize`."""
        resolved = source.model_dump(include=set(Roles.model_fields), exclude_defaults=True)
        return prepare(x, y, names=names, inclusion_weights=weights, **resolved)

    try:
        (run,) = configs.parse(keys | {"data": roles | {"file": "x and y"}}).runs(sweep=False, read=read)
    except InputError as error:
        message = str(error).removeprefix("config: ").removeprefix("data.file: ").removeprefix("data: ")
        raise InputError(message.removeprefix("data."), error.key and error.key.removeprefix("data.")) from None
    return Fit(Stored.from_outcomes([(run, compute(run))]), account([run]))
