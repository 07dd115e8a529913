"""An analysis in tables for people: the variables that matter, the credible sets, and predictions."""

import math

import numpy as np

from vireg.model.arrays import Array
from vireg.report import formats
from vireg.report.analysis import Analysis
from vireg.report.columns import in_own_units
from vireg.report.formats import Column, Table
from vireg.report.numbers import MISSING, Number, set_numbers
from vireg.study.phrases import a_few, plural

LISTED, LISTED_SETS = 10, 8  # on the one screen
NOTABLE = 0.1  # an inclusion probability that earns a line even if there is room to spare
FEWEST = 3
FLOOR, MANY = 0.01, 50  # a median inclusion that shows in two decimals; the columns that it takes to be a floor
NO_SIGNAL = "no_signal"  # the code of a note
NOTHING_FOUND = "The data show no signal: the model with no effect at all has as high an evidence."
NO_SET = "No credible set: no group of correlated variables stands out as holding an effect."


def answer(analysis: Analysis) -> list[str]:
    """Paragraphs for the summary; no table if no method gave coefficients."""
    table, opening = analysis.coefficients, [NOTHING_FOUND] if analysis.has_note(NO_SIGNAL) else []
    if not np.isfinite(np.fmax(table["post_mean"], table["nmf_mean"])).any():
        return opening
    rows = analysis.leading(LISTED)
    notable = np.fmax(table["post_inclusion"], table["nmf_inclusion"])[rows] >= NOTABLE
    leads = np.isin(table["name"][rows], analysis.sets["lead"])
    rows = rows[notable | leads | np.isin(rows, analysis.worst) | (np.arange(len(rows)) < FEWEST)]
    title, first, *rest = formats.text(_variables(analysis, rows))
    blocks = [*opening, f"{title}\n{first}", *filter(None, rest)]
    blocks[-1] += _floor(analysis)
    return [block for block in (*blocks, _sets(analysis)) if block]


def _floor(analysis: Analysis) -> str:
    """A line under the table, since a small inclusion that every variable has could be read as evidence."""
    stored, inclusion = analysis.columns.stored, analysis.coefficients["post_inclusion"]
    prior = stored.settings[stored.setting[analysis.row]].config["prior"]
    if prior["kind"] == "sparse" and len(inclusion) >= MANY and (median := np.median(inclusion)) >= FLOOR:
        return (
            f"\nThe median inclusion is {median:.2f}. Dense models give that to any variable, so it singles out none."
        )
    return ""


def _variables(analysis: Analysis, rows: Array) -> Table:
    table = {name: values[rows] for name, values in analysis.coefficients.items()}
    spread = np.fmax(table["post_effect_sd"], table["nmf_effect_sd"])
    size = np.fmax(np.abs(table["post_effect"]), np.abs(table["nmf_effect"]))
    spread = np.where(spread > 1e-6 * size, spread, size / 100)

    def effects(name: str) -> list[Number]:
        return [to_precision(value, unit) for value, unit in zip(table[name], spread, strict=True)]

    shown = []
    for source, title in (("post", ""), ("nmf", "NMF: ")):
        if not np.isfinite(table[f"{source}_mean"]).any():
            continue
        own = [Column("effect", effects(f"{source}_effect"))]
        if analysis.sparse:
            own.insert(0, Column("inclusion", [Number(f"{x:.2f}") for x in table[f"{source}_inclusion"]]))
        own.append(
            Column(
                "sd",
                [to_precision(sd, sd, unit) for sd, unit in zip(table[f"{source}_effect_sd"], spread, strict=True)],
            )
        )
        if source == "post" and np.isfinite(table["post_low"]).any():
            ends = zip(effects("post_effect_low"), effects("post_effect_high"), strict=True)
            own.append(Column("95% interval", [Number(f"{low} to {high}") for low, high in ends]))
        shown += [own[0]._replace(header=title + own[0].header), *own[1:]]
    keys = [Column("variable", table["name"].tolist())]
    if (table["set"] > 0).any():
        keys.append(Column("set", set_numbers(table["set"])))
    p = len(analysis.coefficients["name"])
    subject = "The variables" if len(rows) == p else f"The leading {len(rows)} of {p:,} variables"
    scale = "as log odds " if analysis.columns.binomial[analysis.row] else ""
    unscaled = analysis.from_scores and in_own_units(analysis.coefficients)
    units = "in sds of y per variant's sd" if unscaled else "in the table's own units"
    return Table(f"{subject}, {scale}{units}, and under naive mean field (NMF):", keys, shown)


def to_precision(value: float, spread: float, floor: float = 0.0) -> Number:
    """To the decimal place of the spread's second digit. A spread far under `floor` counts as a thousandth of it."""
    if not math.isfinite(value):
        return MISSING
    if value == 0 or not (unit := max(spread, floor / 1000)) > 0:
        return Number(f"{value:z.3g}")
    places = 1 - math.floor(math.log10(unit))
    if -6 < places < 7:
        return Number(f"{round(value, places):z.{max(places, 0)}f}")
    digits = math.floor(math.log10(abs(value))) + places
    return Number(f"{value:.{min(digits, 15)}e}" if digits >= 0 else "0")


def _sets(analysis: Analysis) -> str:
    sets = analysis.sets
    if not (analysis.sparse and analysis.sets_were_sought):
        return ""
    if not (count := len(sets["set"])):
        return NO_SET
    lines = [f"{plural(count, 'credible set')}, each holding an effect with probability 0.95 or more:"]
    for number, members, coverage, purity, _ in list(zip(*sets.values(), strict=True))[:LISTED_SETS]:
        quality = f"coverage {coverage:.2f}" + (f", purity {purity:.2f}" if len(members) > 1 else "")
        named = a_few(members, width=48, limit=16)  # what the rest leaves of a line
        lines.append(formats.wrap(f"{named} ({quality})", f"  {number:>2}  ", " " * 6))
    if count > LISTED_SETS:
        lines.append(f"      and {count - LISTED_SETS:,} more, which `vireg report --sets` lists.")
    return "\n".join(lines)


def set_columns(sets: dict[str, Array]) -> dict[str, Column]:
    cells = {
        "set": [Number(str(number)) for number in sets["set"]],
        "lead": sets["lead"].tolist(),
        "coverage": [Number(f"{x:.3f}") for x in sets["coverage"]],
        "purity": [Number(f"{x:.3f}") for x in sets["purity"]],
        "members": [", ".join(members) for members in sets["members"]],
    }
    return {name: Column(name, values) for name, values in cells.items()}


def prediction_table(found: dict[str, Array], binomial: bool) -> Table:
    sds = (found["high"] - found["low"]) / 4
    shown = [
        Column(name, [to_precision(value, sd / 10) for value, sd in zip(found[name], sds, strict=True)])
        for name in ("mean", "low", "high")
    ]
    subject = "probability of the event and its" if binomial else "predictive mean and"
    return Table(f"The posterior {subject} central 95% interval", [Column("id", found["id"].tolist())], shown)
