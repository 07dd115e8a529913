"""The verdict on someone else's fit in plain words, with the variables about which it is wrong."""

import math
from collections.abc import Iterator
from pathlib import PurePath

import numpy as np

from vireg.inference.verdict import NEGLIGIBLE_GAP, Verdict, judge, mistakes
from vireg.model.arrays import Array
from vireg.report.answer import to_precision
from vireg.report.columns import Columns
from vireg.report.formats import wrap
from vireg.report.numbers import nats
from vireg.study.phrases import plural

OUTSIDE = "outside"
NAMED = 5  # variables for each kind of mistake
FINDINGS = {
    "no_gap": "none, since it takes a sound posterior to compare it with",
    "lost_in_rounding": "none, since log Z is so large that the gap is lost in rounding",
    "wrong_evidence": "it is far from the posterior under this prior",
    "wrong_coefficients": "under this prior, it is not to be trusted for every variable",
    "borderline": "under this prior, it is borderline",
    "unsearched": "no fault was found in it, but nothing searched for modes that it and the sampler could both have "
    "missed",
    "trusted": "it agrees with the posterior under this prior",
}
# Each kind of mistake: its words, and the column that shows it.
MISTAKES = {
    "overrated": ("is too sure of", "inclusion"),
    "underrated": ("underrates", "inclusion"),
    "misplaced": ("misplaces the effect of", "mean"),
    "too_narrow": ("is too narrow for", "sd"),
    "too_wide": ("is too wide for", "sd"),
}


def verdict(columns: Columns, row: int) -> list[str]:
    """A paragraph on one run, if it has such a fit."""
    if OUTSIDE not in columns.methods or not columns.judgement.sound[OUTSIDE][row]:
        return []
    config = columns.stored.settings[columns.stored.setting[row]].config
    table = columns.coefficients(row)
    found = judge(columns.judgement, row, table, OUTSIDE)
    sentences = [f"Verdict on {PurePath(config[OUTSIDE]['file']).name}: {FINDINGS[found.finding]}."]
    if not math.isnan(found.gap):
        sentences.append(_divergence(found, float(columns.sound("gap")[row])))
    lines = [wrap(line, "  ", "    ") for line in _mistakes(found, table, columns.scales(row))] if found.faults else []
    return ["\n".join([wrap(" ".join(sentences)), *lines])]


def _divergence(found: Verdict, naive: float) -> str:
    if found.gap + 2 * found.se < NEGLIGIBLE_GAP:
        return f"Its KL divergence from the posterior is under {NEGLIGIBLE_GAP} nats."
    own = "" if math.isnan(naive) else f"; that of vireg's own mean field is {max(naive, 0):,.2f}"
    return f"Its KL divergence from the posterior is {nats(max(found.gap, 0), found.se)}{own}."


def _mistakes(found: Verdict, table: dict[str, Array], scales: Array | float) -> Iterator[str]:
    """Effects are in the table's own units."""
    for kind, rows in mistakes(found, table, OUTSIDE).items():
        words, column = MISTAKES[kind]
        pairs = np.transpose([table[f"{source}_{column}"] for source in (OUTSIDE, "post")])
        units = np.broadcast_to(scales, len(pairs))
        shown = [_digits(column, pairs[j], table["post_sd"][j], units[j]) for j in rows[:NAMED]]
        cases = [f"{table['name'][j]} ({own} for {true})" for j, (own, true) in zip(rows, shown, strict=False)]
        cases[0] = f"{table['name'][rows[0]]} ({column} {shown[0][0]}, where the posterior has {shown[0][1]})"
        more = f", and {plural(len(rows) - NAMED, 'other')}" if len(rows) > NAMED else ""
        yield f"It {words} {', '.join(cases)}{more}."


def _digits(column: str, pair: Array, sd: float, unit: float) -> list[str]:
    if column == "inclusion":
        return [f"{value:.2f}" for value in pair]
    spread = min(abs(pair[0] - pair[1]), sd) or abs(pair[0] - pair[1])
    return [str(to_precision(value / unit, (value if column == "sd" else spread) / unit)) for value in pair]
