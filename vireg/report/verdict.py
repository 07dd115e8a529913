"""The verdict on mean field in plain words, with the coefficients that it gets most wrong."""

import math

from vireg.inference.verdict import NEGLIGIBLE_GAP, Verdict, contradicts_model, judge
from vireg.methods.logistic import SLACK
from vireg.model.arrays import Array
from vireg.report import formats, hyperparameters, outside
from vireg.report.analysis import WORST
from vireg.report.columns import Columns
from vireg.study.phrases import plural, some

QUOTED = ("searched", "misfit")  # the codes of the notes that a verdict takes in
OPENINGS = {
    "no_gap": "none, since it takes both a sound log Z and a converged mean field",
    "lost_in_rounding": "none, since log Z is so large that the gap is lost in rounding",
    "wrong_evidence": "under this prior, mean field cannot be trusted on these data",
    "wrong_coefficients": "under this prior, mean field is not to be trusted for every coefficient",
    "borderline": "under this prior, mean field is borderline on these data",
    "unsearched": "under this prior, no fault was found in mean field, but nothing searched for modes that it and the "
    "sampler could both have missed",
    "trusted": "under this prior, mean field can be trusted on these data",
}
MISFIT = (
    "Warning: the data contradict this prior or σ², for they are fitted far worse than the model allows. "
    "Check that the prior's scale suits the units of y and X, and compare other scales by their log evidence."
)


def verdict(columns: Columns, row: int) -> list[str]:
    """Paragraphs on one run of observed data."""
    return [*_on_mean_field(columns, row), *outside.verdict(columns, row)]


def _on_mean_field(columns: Columns, row: int) -> list[str]:
    if "nmf" not in columns.methods:
        return []
    table = columns.coefficients(row)
    found = judge(columns.judgement, row, table)
    opening = f"Verdict: {OPENINGS[found.finding]}"
    if math.isnan(found.gap):
        return [formats.wrap(f"{opening}.")]
    if found.finding == "trusted" and not found.compared:
        opening += ", as far as the evidence goes"
    sentences = [f"{opening}.", _evidence(found.gap, found.se), _coefficients(found, table["name"])]
    if columns.binomial[row]:
        sentences[1] += _slack(columns, row, found)
    if found.grounds and not found.finding.startswith("wrong"):  # they are grounds for finding no fault
        sentences.insert(2, f"{found.grounds[0].upper()}{found.grounds[1:]}.")
    paragraphs = [*_misfit(columns, row), " ".join([*sentences, *hyperparameters.choice(columns, row)])]
    return list(map(formats.wrap, paragraphs))


def _slack(columns: Columns, row: int, found: Verdict) -> str:
    """The plain ELBO of the same law parts the gap in two."""
    if not columns.has(SLACK) or math.isnan(slack := columns[SLACK][row]) or found.gap < NEGLIGIBLE_GAP:
        return ""
    slack, where = min(slack, found.gap), " at mean field's hyperparameters" if columns.unknowns else ""
    digits = 1 if found.gap > 1 else 2
    return (
        f" Of that, {slack:,.{digits}f} is the slack of Jaakkola and Jordan's bound on the likelihood{where}, and at "
        f"most {found.gap - slack:,.{digits}f} is the price of factorising."
    )


def _misfit(columns: Columns, row: int) -> list[str]:
    notes = columns.methods[columns["reference"][row]].notes[row]
    if found := [f"Warning: {note.text}." for note in notes if note.code == "misfit"]:
        return found
    return [MISFIT] if contradicts_model(columns["free_energy"][row], columns["n"][row], columns["p"][row]) else []


def _coefficients(found: Verdict, names: Array) -> str:
    if not found.compared:
        return "No sound method gave the posterior's coefficients, so they were not compared."
    counts = [f"the {kind} of {(size > 1).sum():,}" for kind, size in found.faults.items() if (size > 1).any()]
    if not counts:
        return "Every coefficient's mean, spread and inclusion probability is close to the posterior's."
    listed = f"{', '.join(counts[:-1])} and {counts[-1]}" if len(counts) > 1 else counts[0]
    worst = some(names[found.wrong[:WORST]])
    return f"Of {plural(len(names), 'coefficient')}, it gets wrong {listed}. The worst: {worst}."


def _evidence(gap: float, se: float) -> str:
    if gap + 2 * se < NEGLIGIBLE_GAP:
        return f"Its evidence is right to {NEGLIGIBLE_GAP} nats."
    if gap < 2 * se:
        return f"Its evidence is at most about {max(gap, 0) + 2 * se:.2g} nats too low."
    digits = gap / math.log(10)
    factor = f"10^{digits:.0f}" if digits > 6 else f"{float(f'{math.exp(gap):.3g}'):,g}"
    return f"Its evidence is {gap:,.{1 if gap > 1 else 2}f} nats too low, a factor of {factor}."
