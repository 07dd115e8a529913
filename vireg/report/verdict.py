"""In plain words: can mean field be trusted on these data, and which coefficients does it get most wrong?"""

import math

import numpy as np

from vireg.model.arrays import Array
from vireg.report import formats
from vireg.report.columns import Columns
from vireg.report.formats import Column, Table
from vireg.report.numbers import Number, number
from vireg.study.phrases import plural

# How far mean field may be off before it counts as wrong.
GAP = 1.0  # nats of evidence: a Bayes factor of e
SHIFT = 0.25  # of a mean, in standard deviations
SPREAD = 0.2  # of a standard deviation, as a share of the larger one
INCLUSION = 0.1
EXCLUDED = 0.05  # a coefficient that both sides include less often than this is left out by both, whatever its spread
NEGLIGIBLE_GAP = 0.01  # the gap is KL(mean field ‖ posterior): below this, marginals differ only in rare events
LISTED = 5


def verdict(columns: Columns, row: int) -> list[str]:
    """Paragraphs on one run of observed data."""
    gap, se = columns.sound("gap")[row], columns.errors["gap"][row]
    if "nmf" not in columns.methods:
        return []
    if math.isnan(gap):
        return [formats.wrap("Verdict: none, since it takes both a sound log Z and a converged mean field.")]
    table = columns.coefficients(row)
    faults = {kind: size * (gap + 2 * se > NEGLIGIBLE_GAP) for kind, size in _faults(table).items()}
    wrong = np.flatnonzero(np.maximum.reduce(list(faults.values())) > 1)
    compared = np.isfinite(table["post_mean"] + table["nmf_mean"]).all()

    if gap - 2 * se > GAP:
        opening = "mean field cannot be trusted on these data."
    elif len(wrong):
        opening = "mean field is not to be trusted for every coefficient."
    elif gap + 2 * se > GAP:
        opening = "mean field is borderline on these data."
    else:
        opening = "mean field can be trusted on these data" + ("." if compared else ", as far as the evidence goes.")
    sentences = [f"Verdict: {opening}", _evidence(gap, se)]
    if not compared:
        sentences.append("No sound method gave the posterior's coefficients, so they were not compared.")
    elif not len(wrong):
        sentences.append("Every coefficient's mean, spread and inclusion probability is close to the posterior's.")
    else:
        counts = [f"the {kind} of {(size > 1).sum():,}" for kind, size in faults.items() if (size > 1).any()]
        listed = f"{', '.join(counts[:-1])} and {counts[-1]}" if len(counts) > 1 else counts[0]
        sentences.append(f"Of {plural(len(table['name']), 'coefficient')}, it gets wrong {listed}. The worst:")
    paragraph = formats.wrap(" ".join(sentences))
    if not len(wrong):
        return [paragraph]
    worst = wrong[np.argsort(-sum(faults.values(), np.zeros(1))[wrong], kind="stable")[:LISTED]]
    return [paragraph, *filter(None, formats.text(_listing({name: table[name][worst] for name in table})))]


def _evidence(gap: float, se: float) -> str:
    if gap + 2 * se < NEGLIGIBLE_GAP:
        return f"Its evidence is right to {NEGLIGIBLE_GAP} nats."
    if gap < 2 * se:
        return f"Its evidence is at most about {max(gap, 0) + 2 * se:.2g} nats too low."
    digits = gap / math.log(10)
    factor = f"10^{digits:.0f}" if digits > 6 else f"{float(f'{math.exp(gap):.3g}'):,g}"
    return f"Its evidence is {gap:,.{1 if gap > 1 else 2}f} nats too low, a factor of {factor}."


def _faults(table: dict[str, Array]) -> dict[str, Array]:
    """Each coefficient's errors, in units of what is tolerated. Monte Carlo noise is not held against mean field."""
    wider = np.maximum(table["post_sd"], table["nmf_sd"])
    shift = np.abs(table["nmf_mean"] - table["post_mean"]) - 3 * np.nan_to_num(table["post_mean_se"])
    # Where a discrete prior leaves no doubt, both spreads are rounding, and their ratio means nothing.
    matters = (wider > 1e-7 * np.abs(table["post_mean"])) | (shift > 1e-7 * np.abs(table["post_mean"]))
    matters &= ~(np.maximum(table["post_inclusion"], table["nmf_inclusion"]) < EXCLUDED)
    wider = np.maximum(wider, 1e-300)
    faults = {
        "mean": matters * np.clip(shift, 0, 100 * wider) / wider / SHIFT,
        "spread": matters * np.abs(table["nmf_sd"] - table["post_sd"]) / wider / SPREAD,
        "inclusion probability": np.abs(table["nmf_inclusion"] - table["post_inclusion"]) / INCLUSION,
    }
    return {kind: np.nan_to_num(size) for kind, size in faults.items()}


def _listing(table: dict[str, Array]) -> Table:
    shown = []
    sparse = (np.minimum(table["post_inclusion"], table["nmf_inclusion"]) < 1).any()
    scale = np.maximum(table["post_sd"], table["nmf_sd"])
    for source, title in (("post", "posterior"), ("nmf", "mean field")):
        # Both sides to the same decimal place, which the wider of them sets.
        places = [max(0, 1 - math.floor(math.log10(max(sd, 1e-6)))) for sd in scale]
        for kind in ("mean", "sd"):
            cells = [
                Number(f"{x:z.{k}f}") if k < 7 else number(x)
                for x, k in zip(table[f"{source}_{kind}"], places, strict=True)
            ]
            shown.append(Column(f"{title}: mean" if kind == "mean" else "sd", cells))
        if sparse:
            shown.append(Column("inclusion", [Number(f"{x:.2f}") for x in table[f"{source}_inclusion"]]))
    return Table("", [Column("coefficient", table["name"].tolist())], shown)
