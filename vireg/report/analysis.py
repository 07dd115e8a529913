"""One run on observed data, as an analyst reads it: coefficients, credible sets, draws and predictions."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from vireg.errors import InputError
from vireg.inference import prediction
from vireg.inference.draws import dense, effective_size, resampled
from vireg.inference.verdict import judge
from vireg.methods.result import Draws
from vireg.model.arrays import Array
from vireg.report.columns import Columns
from vireg.report.groups import Groups
from vireg.study.data import new_rows
from vireg.study.store.stored import Details, Stored

WORST = 3  # of mean field's faults, those that are named and shown
FEW_DRAWS = 1000  # fewer leave an error of over 2% in a predictive sd
MOST_NUMBERS = 10**8  # in the draws that are asked for: 0.8 GB
WHENCE_DRAWS = (
    "Draws come from a sound exact method or sampler, under any prior but the sphere; `vireg report` says what each "
    "method gave. A file of vireg 0.1.0 has none until its config is run again."
)


class Analysis:
    def __init__(self, columns: Columns, row: int) -> None:
        self.columns, self.row = columns, row
        self.remarks: list[str] = []  # what the user should be told of the answers given so far

    @staticmethod
    def of(stored: Stored) -> "Analysis":
        """Of the runs on data that were last asked for, the setting with the highest evidence."""
        if not len(stored) or not (columns := Columns(stored)).observed.any():
            raise InputError("there is no run on observed data here. Make one with a config that has `data`.")
        rows = np.flatnonzero(columns.observed)
        rows = rows[stored.asked[rows] == stored.asked[rows].max()]
        if len(set(stored.response[rows])) > 1:
            raise InputError("these runs have different responses. Give a config that describes one of them.")
        if len(kinds := set(columns.kind[rows])) > 1:
            raise InputError(
                f"these runs have kinds of evidence that cannot be ranked together ({'; '.join(sorted(kinds))}). "
                "Give a config that describes one of them."
            )
        groups = Groups(columns)
        evidence = groups.means("log_evidence").mean[groups.of[rows]]
        analysis = Analysis(columns, int(rows[np.lexsort([columns["log_z_se"][rows], -evidence])[0]]))
        if len(groups) > 1:
            reason = "with the highest evidence" if len(set(groups.of[rows])) > 1 else "that was last asked for"
            setting = groups.label(groups.of[analysis.row], groups.keys)
            analysis.remarks.append(f"Using the setting {reason}: {setting}.")
        return analysis

    @cached_property
    def coefficients(self) -> dict[str, Array]:
        return self.columns.coefficients(self.row)

    @cached_property
    def sets(self) -> dict[str, Array]:
        """A row a credible set. Its members come likeliest first."""
        table, arrays = self.coefficients, self._details.arrays.get(self._method, {})
        likeliest = np.argsort(-table["post_inclusion"], kind="stable")
        numbers = np.arange(1, len(arrays.get("set_coverage", ())) + 1)
        members = [table["name"][likeliest[table["set"][likeliest] == number]].tolist() for number in numbers]
        return {
            "set": numbers,
            "members": np.fromiter(members, object, len(members)),
            "coverage": arrays.get("set_coverage", np.empty(0)),
            "purity": arrays.get("set_purity", np.empty(0)),
            "lead": np.array([names[0] for names in members], object),
        }

    @property
    def sets_were_sought(self) -> bool:
        return "set_coverage" in self._details.arrays.get(self._method, {})

    @property
    def sparse(self) -> bool:
        """Whether a coefficient can be 0."""
        return bool((np.fmin(self.coefficients["post_inclusion"], self.coefficients["nmf_inclusion"]) < 1).any())

    @property
    def from_scores(self) -> bool:
        """Whether the data were z-scores, on whose model's scale y has variance 1 too."""
        return (training := self._details.training) is not None and not training.inputs

    def has_note(self, code: str) -> bool:
        """Whether the method that gave log Z said this. Mean field's word on the evidence would not do."""
        method = self.columns["reference"][self.row]
        return bool(method) and any(note.code == code for note in self.columns.methods[method].notes[self.row])

    @cached_property
    def worst(self) -> Array:
        """The columns that mean field gets most wrong."""
        if (
            "nmf" in self.columns.methods
            and (found := judge(self.columns.judgement, self.row, self.coefficients)).faults
        ):
            return found.wrong[:WORST]
        return np.empty(0, int)

    def leading(self, count: int) -> Array:
        """The columns that matter most to the posterior or to mean field, with the sets' leads and the worst faults."""
        table = self.coefficients
        source = "post" if np.isfinite(table["post_mean"]).any() else "nmf"
        strength = np.abs(table[f"{source}_mean"]) / np.maximum(table[f"{source}_sd"], 1e-300)
        inclusion = np.fmax(table["post_inclusion"], table["nmf_inclusion"]).round(3)
        is_lead = np.isin(table["name"], self.sets["lead"])
        is_worst = np.isin(np.arange(len(is_lead)), self.worst)
        chosen = np.lexsort([-strength, -inclusion, ~is_lead, ~is_worst])[:count]
        return chosen[np.lexsort([-strength[chosen], -table[f"{source}_inclusion"][chosen].round(3)])]

    def draws(self, count: int, seed: int = 0) -> Draws:
        """Equally weighted, dense, and in the table's own units."""
        kept, p = self._kept, len(self.coefficients["name"])
        if not 1 <= count <= MOST_NUMBERS // p:
            raise InputError(f"count must be from 1 to {MOST_NUMBERS // p:,} for {p:,} coefficients.", "count")
        if count > (worth := round(effective_size(kept))):
            self.remarks.append(f"Some draws are repeats: those that were kept are worth {worth:,} at most.")
        draws = resampled(kept, count, np.random.default_rng(seed))
        return replace(draws, states=dense(draws.states) / self.columns.scales(self.row))

    def predict(self, source: Any) -> dict[str, Array]:
        """The posterior predictive mean and central 95% interval for each row of a file, DataFrame or array."""
        draws, training = self._kept, self._details.training
        assert training is not None, "it is stored with the draws"
        rows = new_rows(training, source)
        self.remarks += rows.account
        exact = draws.normal and len(draws.weights) > draws.states.shape[1] + 1
        if not exact and (worth := effective_size(draws)) < FEW_DRAWS:
            error = f"{1 / np.sqrt(2 * worth):.0%}"
            self.remarks.append(
                f"The intervals rest on {worth:.0f} draws, so their widths may be off by about {error}."
            )
        mean, sigma2 = self.coefficients["post_mean"], self.columns.stored.scales.sigma2[self.row]
        if self.columns.binomial[self.row]:
            found = prediction.predict_chance(draws, rows.x, rows.z)
        else:
            found = prediction.predict(draws, mean, sigma2, rows.x, rows.offset, rows.leverage)
        return {"id": np.array(rows.ids, object)} | found._asdict()

    @cached_property
    def _details(self) -> Details:
        return self.columns.stored.details[self.row]

    @cached_property
    def _method(self) -> str:
        return self.columns.judgement.posterior_method(self.row, self._details.coefficients)

    @cached_property
    def _kept(self) -> Draws:
        if not self._method or (draws := self.columns.stored.draws(self.row, self._method)) is None:
            raise InputError(f"this run has no posterior draws. {WHENCE_DRAWS}")
        return draws
