"""The figure of an analysis: inclusion along the columns with the sets in colour, and the leading effects."""

from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from vireg.errors import InputError, visible
from vireg.model.arrays import Array
from vireg.report.analysis import Analysis
from vireg.report.columns import in_own_units
from vireg.report.style import COLOURS, PANEL_HEIGHT, WIDTH, literal

LISTED = 12  # effects
KEYED = 12  # sets in the legend
NAMED = 30  # columns that can each have a tick
SET_MARKERS = "sD^v"  # with five colours, twenty sets differ
FAINT = 0.01  # mean field's crosses under this would only hide the posterior's dots
MEAN_FIELD: dict[str, Any] = {"marker": "x", "color": COLOURS[0], "linestyle": "", "markeredgewidth": 0.6}
GREY = "0.55"


def draw(page: Figure, analysis: Analysis) -> list[str]:
    """Two columns of a paper wide. Returns remarks on it."""
    known = [source for source in ("post", "nmf") if np.isfinite(analysis.coefficients[f"{source}_mean"]).any()]
    if not known:
        raise InputError("no sound method gave coefficients to draw. `vireg report` says what each method gave.")
    rows = analysis.leading(LISTED)
    heights = [0.5 + 0.15 * len(rows)]
    if analysis.sparse or len(analysis.coefficients["name"]) > len(rows):
        heights.insert(0, PANEL_HEIGHT)
    page.set_size_inches(2 * WIDTH, sum(heights) + 0.7)
    axes = page.subplots(len(heights), height_ratios=heights, squeeze=False)[:, 0]
    if len(axes) > 1:
        _along_columns(axes[0], analysis, "inclusion" if analysis.sparse else "mean")
    _effects(axes[-1], analysis, rows)
    entries = {label: handle for ax in axes for handle, label in zip(*ax.get_legend_handles_labels(), strict=True)}
    page.legend(entries.values(), entries.keys(), loc="outside upper center", ncols=7, handlelength=1)
    return [] if "post" in known else [f"No sound method gave the posterior. {analysis.columns.remedy()}".strip()]


def _look(number: float) -> dict[str, Any]:
    """A set's marker and colour, or those of no set."""
    if not number > 0:
        return {"marker": "o", "color": GREY, "linestyle": ""}
    index = int(number) - 1
    return {"marker": SET_MARKERS[index % 4], "color": COLOURS[1 + index % 5], "linestyle": ""}


def _along_columns(ax: Axes, analysis: Analysis, kind: str) -> None:
    table, sets = analysis.coefficients, analysis.sets
    posterior, naive, p = table[f"post_{kind}"], table[f"nmf_{kind}"], len(table["name"])
    place, outside = np.arange(1, p + 1), ~(table["set"] > 0)
    size = 4 if p <= 100 else 2.5
    dots: dict[str, Any] = {"markersize": size, "markeredgewidth": 0, "rasterized": p > 5000}
    ax.plot(place[outside], posterior[outside], **_look(0), **dots, label="posterior")
    for number in sets["set"]:
        own, label = table["set"] == number, f"set {number}" if number <= KEYED else None
        ax.plot(place[own], posterior[own], **_look(number), markersize=5, markeredgewidth=0, label=label)
    shown = np.fmax(naive, posterior) >= FAINT if kind == "inclusion" and p > NAMED else np.isfinite(naive)
    if np.isfinite(naive).any():
        crosses = {"markersize": size + 1, "rasterized": shown.sum() > 5000}
        ax.plot(place[shown], naive[shown], **MEAN_FIELD, **crosses, label="mean field")
    ax.set(
        xlim=(0.5 - p / 100, 0.5 + p * 1.01), ylabel="inclusion probability" if kind == "inclusion" else _unit(analysis)
    )
    if kind == "inclusion":
        ax.set(ylim=(-0.04, 1.14), yticks=np.linspace(0, 1, 5))
    if p <= NAMED:
        ax.set_xticks(place, map(_short, table["name"]), rotation=90 if p > 8 else 0)
    else:
        ax.set_xlabel("column")
        ax.xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:,.0f}"))
        _name_leads(ax, table["name"], np.flatnonzero(np.isin(table["name"], sets["lead"])), posterior)


def _name_leads(ax: Axes, names: Array, leads: Array, heights: Array) -> None:
    """As far as the names stay clear of each other."""
    taken: list[tuple[float, float, float]] = []
    for lead in leads[np.argsort(-heights[leads], kind="stable")]:
        text = _short(names[lead])
        x, y, half = lead / len(names), heights[lead], 0.005 * (len(text) + 1)
        if all(
            abs(x - other_x) > half + other_half or abs(y - other_y) > 0.09 for other_x, other_y, other_half in taken
        ):
            taken.append((x, y, half))
            ax.annotate(text, (lead + 1, y), (0, 4), textcoords="offset points", fontsize=6, ha="center")


def _effects(ax: Axes, analysis: Analysis, rows: Array) -> None:
    table = analysis.coefficients
    for height, row in enumerate(rows):
        look = _look(table["set"][row])
        ax.hlines(height, table["post_low"][row], table["post_high"][row], look["color"])
        label = None if table["set"][row] > 0 else "posterior"
        ax.plot(table["post_mean"][row], height, **look, label=label)
    if np.isfinite(table["nmf_mean"]).any():
        ax.plot(table["nmf_mean"][rows], np.arange(len(rows)), **MEAN_FIELD, markersize=4.5, label="mean field")
    ax.axvline(0, color="0.8", linewidth=0.6, zorder=0)
    ax.set_yticks(range(len(rows)), map(_short, table["name"][rows]))
    ax.set(ylim=(len(rows) - 0.4, -0.6), xlabel=f"{_unit(analysis)}, with its 95% interval")


def _unit(analysis: Analysis) -> str:
    """Effects are drawn on the model's scale, on which columns in different units can share an axis."""
    if analysis.from_scores:
        return "sds of y per variant's sd"
    effect = "log odds" if analysis.columns.binomial[analysis.row] else "effect"
    return effect if in_own_units(analysis.coefficients) else f"{effect} per standard deviation"


def _short(name: str) -> str:
    text = visible(name)
    return literal(text if len(text) <= 22 else text[:21] + "…")
