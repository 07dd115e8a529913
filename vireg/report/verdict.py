"""In plain words: can mean field be trusted on these data, and which coefficients does it get most wrong?

Where that cannot be told, `advice` says what would help.
"""

import math

import numpy as np

from vireg.model.arrays import Array
from vireg.model.couplings import LARGEST_DENSE
from vireg.report import formats
from vireg.report.columns import Columns
from vireg.report.formats import Column, Table
from vireg.report.numbers import Number, number
from vireg.report.reference import SAMPLERS
from vireg.study.phrases import plural

# How far mean field may be off before it counts as wrong.
GAP = 1.0  # nats of evidence: a Bayes factor of e
SHIFT = 0.25  # of a mean, in standard deviations
SPREAD = 0.2  # of a standard deviation, as a share of the larger one
INCLUSION = 0.1
EXCLUDED = 0.05  # a coefficient that both sides include less often than this is left out by both, whatever its spread
NEGLIGIBLE_GAP = 0.01  # the gap is KL(mean field ‖ posterior): below this, marginals differ only in rare events
LISTED = 5
USES = {"exact": "says at once if it does not apply", "sis": "suits correlated columns", "ais": "suits many modes"}


def verdict(columns: Columns, row: int) -> list[str]:
    """Paragraphs on one run of observed data."""
    gap, se = columns.sound("gap")[row], columns.errors["gap"][row]
    if "nmf" not in columns.methods:
        return []
    if math.isnan(gap):
        return [formats.wrap("Verdict: none, since it takes both a sound log Z and a converged mean field.")]
    if columns.rounding[row] > NEGLIGIBLE_GAP:
        return [formats.wrap("Verdict: none, since log Z is so large that the gap is lost in rounding.")]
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
    sentences = [f"Verdict: under this prior, {opening}", _evidence(gap, se)]
    if not compared:
        sentences.append("No sound method gave the posterior's coefficients, so they were not compared.")
    elif not len(wrong):
        sentences.append("Every coefficient's mean, spread and inclusion probability is close to the posterior's.")
    else:
        counts = [f"the {kind} of {(size > 1).sum():,}" for kind, size in faults.items() if (size > 1).any()]
        listed = f"{', '.join(counts[:-1])} and {counts[-1]}" if len(counts) > 1 else counts[0]
        sentences.append(f"Of {plural(len(table['name']), 'coefficient')}, it gets wrong {listed}. The worst:")
    paragraphs = [formats.wrap(text) for text in (_misfit(columns, row), " ".join(sentences)) if text]
    if not len(wrong):
        return paragraphs
    worst = wrong[np.argsort(-sum(faults.values(), np.zeros(1))[wrong], kind="stable")[:LISTED]]
    return [*paragraphs, *filter(None, formats.text(_listing({name: table[name][worst] for name in table})))]


def advice(columns: Columns) -> str:
    """What could give a log Z where there is none: a method that was not tried, or more time for one that was."""
    asked, remedies = columns.methods, []
    if any(all("rounding may cost" in note for note in answers.note) for answers in asked.values()):
        return ""  # every method would lose as much, and the note has the remedy
    possible = (
        ["exact"] if columns.sphere.all() else [m for m in USES if m != "sis" or columns["p"].min() <= LARGEST_DENSE]
    )
    if untried := [method for method in possible if method not in asked]:
        useful = [method for method in asked if columns.has(method)]
        reasons = "; ".join(f"{method} {USES[method]}" for method in untried)
        remedies.append(f"run with --set methods={','.join(useful + untried)} ({reasons})")
    if short := [m for m in SAMPLERS if m in asked and (asked[m].status == "unreliable").any()]:
        remedies.append(f"try a larger {' or '.join(f'{method}.budget' for method in short)}")
    return f"To settle log Z, {', or '.join(remedies)}." if remedies else ""


def _misfit(columns: Columns, row: int) -> str:
    """A warning if the model could hardly have given this y.

    −2p·free_energy is the posterior mean of ‖y − Xβ‖²/σ², which should be near n, plus twice the posterior's divergence
    from the prior, which passes 40 a coefficient only if the data narrow the prior 10⁸-fold.
    """
    p, n = columns["p"][row], columns["n"][row]
    if not -2 * p * columns["free_energy"][row] > 2 * n + 40 * (min(n, p) + 1):
        return ""
    return (
        "Warning: the data contradict this prior or σ², for they are fitted far worse than the model allows. "
        "Check that the prior's scale suits the units of y and X, and compare other scales by their log evidence."
    )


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
    slip = np.abs(table["nmf_inclusion"] - table["post_inclusion"]) - 3 * np.nan_to_num(table["post_inclusion_se"])
    faults = {
        "mean": matters * np.clip(shift, 0, 100 * wider) / wider / SHIFT,
        "spread": matters * np.abs(table["nmf_sd"] - table["post_sd"]) / wider / SPREAD,
        "inclusion probability": np.maximum(slip, 0) / INCLUSION,
    }
    return {kind: np.nan_to_num(size) for kind, size in faults.items()}


def _listing(table: dict[str, Array]) -> Table:
    shown = []
    sparse = (np.minimum(table["post_inclusion"], table["nmf_inclusion"]) < 1).any()
    scale = np.maximum(table["post_sd"], table["nmf_sd"])
    for source, title in (("post", "posterior"), ("nmf", "mean field")):
        # Both means to the decimal place that the wider side sets; each sd to two digits of its own.
        for kind, sds in (("mean", scale), ("sd", table[f"{source}_sd"])):
            places = [max(0, 1 - math.floor(math.log10(max(sd, 1e-6)))) for sd in sds]
            cells = [
                Number(f"{x:z.{k}f}") if k < 7 else number(x)
                for x, k in zip(table[f"{source}_{kind}"], places, strict=True)
            ]
            shown.append(Column(f"{title}: mean" if kind == "mean" else "sd", cells))
        if sparse:
            shown.append(Column("inclusion", [Number(f"{x:.2f}") for x in table[f"{source}_inclusion"]]))
    return Table("", [Column("coefficient", table["name"].tolist())], shown)
