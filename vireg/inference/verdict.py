"""Can mean field be trusted on these data, and which coefficients does it get wrong? `report.verdict` has the words."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from vireg.inference.reference import Judgement
from vireg.model.arrays import Array

# How far mean field may be off before it counts as wrong.
GAP = 1.0  # nats of evidence: a Bayes factor of e
SHIFT = 0.25  # of a mean, in standard deviations
SPREAD = 0.2  # of a standard deviation, as a share of the larger one
INCLUSION = 0.1
EXCLUDED = 0.05  # a coefficient that both sides include less often than this is left out by both, whatever its spread
NEGLIGIBLE_GAP = 0.01  # the gap is KL(mean field ‖ posterior): below this, marginals differ only in rare events

Finding = Literal[
    "no_gap", "lost_in_rounding", "wrong_evidence", "wrong_coefficients", "borderline", "unsearched", "trusted"
]


@dataclass(frozen=True)
class Verdict:
    finding: Finding
    gap: float = np.nan
    se: float = np.nan
    compared: bool = False  # whether both sides gave coefficients
    grounds: str = ""  # why no mode can have been overlooked, if anything shows that
    faults: Mapping[str, Array] = field(default_factory=dict)  # each coefficient's errors, where over 1 is wrong

    @property
    def wrong(self) -> Array:
        """The coefficients with a fault, the worst first."""
        sizes = np.array(list(self.faults.values()))
        order = np.argsort(-sizes.sum(0), kind="stable")
        return order[sizes.max(0)[order] > 1]


def judge(judgement: Judgement, run: int, table: Mapping[str, Array], method: str = "nmf") -> Verdict:
    """`table` has the run's coefficients, as `post_mean`, `nmf_sd` and so on. A fit with no value is judged by them."""
    own = judgement.methods[method]
    gap, se = (float(column[run]) for column in judgement.error_of(own.value, own.se))
    compared = bool(np.isfinite(table["post_inclusion"] + table[f"{method}_inclusion"]).all())
    if not judgement.sound[method][run] or np.isnan(judgement.log_z.value[run]) or (np.isnan(gap) and not compared):
        return Verdict("no_gap")
    if judgement.rounding[run] > NEGLIGIBLE_GAP:
        return Verdict("lost_in_rounding")
    faults = _faults(table, method)
    if gap + 2 * se <= NEGLIGIBLE_GAP:
        faults = {kind: 0 * size for kind, size in faults.items()}
    grounds = _grounds(judgement, run)
    finding: Finding = "trusted"
    if gap - 2 * se > GAP:
        finding = "wrong_evidence"
    elif any((size > 1).any() for size in faults.values()):
        finding = "wrong_coefficients"
    elif gap + 2 * se > GAP:
        finding = "borderline"
    elif not grounds:
        finding = "unsearched"
    return Verdict(finding, gap, se, compared, grounds, faults)


def mistakes(found: Verdict, table: Mapping[str, Array], method: str) -> dict[str, Array]:
    """The coefficients with each kind of fault, the worst first. Each is under the first kind that fits it."""
    more_likely, narrower = (
        table[f"{method}_inclusion"] > table["post_inclusion"],
        table[f"{method}_sd"] < table["post_sd"],
    )
    inclusion, mean, spread = (found.faults[kind] for kind in ("inclusion probability", "mean", "spread"))
    sizes = {
        "overrated": np.where(more_likely, inclusion, 0.0),
        "underrated": inclusion,
        "misplaced": mean,
        "too_narrow": np.where(narrower, spread, 0.0),
        "too_wide": spread,
    }
    kinds, left = {}, np.ones(len(mean), bool)
    for kind, size in sizes.items():
        if len(rows := np.flatnonzero(left & (size > 1))):
            kinds[kind], left[rows] = rows[np.argsort(-size[rows], kind="stable")], False
    return kinds


def _grounds(judgement: Judgement, run: int) -> str:
    """A sampler that misses the same mode as mean field agrees with it, so agreement alone is no evidence."""
    reference = judgement.methods[judgement.log_z.method[run]]
    if reference.is_exact[run]:
        return "log Z is exact, so no mode is overlooked"
    columns = judgement.methods["nmf"].columns if "nmf" in judgement.methods else {}
    if "certified" in columns and columns["certified"][run] == 1:
        return "mean field's optimum is certified unique, so there was no other mode to search for"
    return next((note.text for note in reference.notes[run] if note.code == "searched"), "")


def contradicts_model(free_energy: float, n: int, p: int) -> bool:
    """Whether the model could hardly have given this y.

    −2p·free_energy is the posterior mean of ‖y − Xβ‖²/σ², which should be near n, plus twice the posterior's divergence
    from the prior, which passes 40 a coefficient only if the data narrow the prior 10⁸-fold.
    """
    return bool(-2 * p * free_energy > 2 * n + 40 * (min(n, p) + 1))


@np.errstate(invalid="ignore")  # an empty column may keep a prior of infinite variance
def _faults(table: Mapping[str, Array], method: str) -> dict[str, Array]:
    """Each coefficient's errors, in units of what is tolerated. Monte Carlo noise is not held against mean field."""
    mean, sd, inclusion = (table[f"{method}_{kind}"] for kind in ("mean", "sd", "inclusion"))
    wider = np.maximum(table["post_sd"], sd)
    shift = np.abs(mean - table["post_mean"]) - 3 * np.nan_to_num(table["post_mean_se"])
    # Where a discrete prior leaves no doubt, both spreads are rounding, and their ratio means nothing.
    matters = (wider > 1e-7 * np.abs(table["post_mean"])) | (shift > 1e-7 * np.abs(table["post_mean"]))
    matters &= ~(np.maximum(table["post_inclusion"], inclusion) < EXCLUDED)
    wider = np.maximum(wider, 1e-300)
    slip = np.abs(inclusion - table["post_inclusion"]) - 3 * np.nan_to_num(table["post_inclusion_se"])
    faults = {
        "mean": matters * np.clip(shift, 0, 100 * wider) / wider / SHIFT,
        "spread": matters * np.abs(sd - table["post_sd"]) / wider / SPREAD,
        "inclusion probability": np.maximum(slip, 0) / INCLUSION,
    }
    return {kind: np.nan_to_num(size) for kind, size in faults.items()}
