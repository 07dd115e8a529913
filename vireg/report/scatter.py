"""The figure of one run's coefficients: mean field against the posterior, and against its limit F* (Theorem 20)."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from vireg.errors import InputError, visible
from vireg.model.arrays import Array
from vireg.report.groups import Groups
from vireg.report.headings import Labels, source, typeset
from vireg.report.style import COLOURS, PANEL_HEIGHT, WIDTH, literal

TITLES = {"mean": "mean", "sd": "standard deviation", "inclusion": "inclusion probability"}
LOOKS: dict[str, Any] = {
    "nmf": {"marker": "o", "color": COLOURS[0]},
    "tap": {"marker": "+", "color": COLOURS[1]},
}


def draw(page: Figure, groups: Groups, labels: Labels) -> list[str]:
    """Draw the run with the most coefficients, preferring those with a sound mean field and a sound log Z."""
    columns = groups.columns
    row = int(np.lexsort([-columns["p"], np.isnan(columns["log_z"]), np.isnan(columns.sound("nmf"))])[0])
    table = columns.coefficients(row)
    table |= {name: np.where(np.isinf(sd), np.nan, sd) for name, sd in table.items() if name.endswith("_sd")}
    kinds = [kind for kind in TITLES if np.isfinite(table[f"post_{kind}"] + table[f"nmf_{kind}"]).any()]
    if "inclusion" in kinds and np.allclose([table["post_inclusion"], table["nmf_inclusion"]], 1):
        kinds.remove("inclusion")
    limit = (
        columns.stored.details[row].arrays.get("limit", {})
        if np.isfinite(table["limit_mean"] + table["nmf_mean"]).any()
        else {}
    )
    if not kinds and not limit:
        raise InputError(
            "a figure of coefficients needs `nmf`, and beside it `limit` or a sound `exact`, `sis` or `ais`. "
            + f"{columns.remedy() if columns.has('nmf') else ''} `vireg report` says what each method gave, ".lstrip()
            + "and --y draws any other column."
        )
    axes = page.subplots(len(kinds) + bool(limit), squeeze=False)[:, 0]
    for ax, kind in zip(axes, kinds, strict=False):
        _against_posterior(ax, table, kind, labels)
    if limit:
        _against_limit(axes[-1], table["nmf_mean"], limit)
    page.set_size_inches(WIDTH, (PANEL_HEIGHT + 0.1) * len(axes))
    if len(columns) == 1:
        return []
    where = groups.label(groups.of[row], groups.keys)
    return [f"The figure shows one run: {where}{', ' * bool(where)}replicate {columns['replicate'][row]}."]


def _dots(count: int) -> dict[str, Any]:
    """Smaller for more of them, and as an image where a vector file would grow large."""
    return {
        "linestyle": "",
        "markersize": 3.5 if count <= 100 else 1.6,
        "markeredgewidth": 0.5,
        "rasterized": count > 5000,
    }


def _against_posterior(ax: Axes, table: dict[str, Array], kind: str, labels: Labels) -> None:
    true = table[f"post_{kind}"]
    sources = [source for source in LOOKS if np.isfinite(table[f"{source}_{kind}"]).any()]
    for method in sources:
        look = LOOKS[method] | {"label": typeset(source(method, labels), literal)}
        ax.plot(true, table[f"{method}_{kind}"], markerfacecolor="none", **look, **_dots(len(true)))
    everything = np.concatenate([true, *(table[f"{source}_{kind}"] for source in sources)])
    ends = [np.nanmin(everything), np.nanmax(everything)]
    ax.plot(ends, ends, color="0.55", linewidth=0.7, zorder=0, label="no error")
    if kind == "sd" and 0 < 100 * ends[0] < ends[1] < 1e6 * ends[0]:
        ax.set(xscale="log", yscale="log")
    ax.set_xlabel(typeset(labels.get(f"post_{kind}", f"posterior {TITLES[kind]}"), literal))
    upright = "under mean field" if sources == ["nmf"] else "approximation"
    ax.set_ylabel(typeset(labels.get(f"nmf_{kind}", upright), literal))
    _name_outliers(ax, table["name"], true, table[f"nmf_{kind}"])
    if kind == "mean":
        ax.legend(loc="upper left", handlelength=1.2, markerscale=1.5)


def _name_outliers(ax: Axes, names: Array, x: Array, y: Array) -> None:
    """Name the few points that are furthest from the diagonal, as far as their names stay clear of each other."""
    ax.autoscale_view()
    on_page = (ax.transScale + ax.transLimits).transform
    points = on_page(np.c_[x, y])
    distance = np.abs(points[:, 1] - on_page(np.c_[x, x])[:, 1])
    named: list[int] = []
    for i in np.argsort(-distance)[:5]:
        stands_out = distance[i] > 0.1 and (len(names) <= 20 or distance[i] > 3 * np.median(distance))
        if stands_out and all((np.abs(points[i] - points[j]) > (0.25, 0.1)).any() for j in named):
            named.append(i)
            side = "right" if points[i, 0] > 0.5 else "left"
            text = literal(visible(names[i])[:16])
            ax.annotate(text, (x[i], y[i]), (0, 3), textcoords="offset points", fontsize=6, ha=side)


def _against_limit(ax: Axes, means: Array, limit: dict[str, Array]) -> None:
    """Coordinate i's mean is about F*(i/p, Z) for a standard normal Z: 68% lie within the dashes, 95% the dots."""
    p = len(means)
    ax.plot(np.arange(1, p + 1) / p, means, marker="o", color="0.65", **_dots(p))
    for z, line in ((0, "-"), (1, "--"), (2, ":")):
        curves = ax.plot(limit["x"], limit["optimiser"][:, np.abs(limit["z"]) == z], line, color="black")
        curves[0].set_label(f"F*(x, {'±' * bool(z)}{z})")
    ax.set(xlabel="x = i/p", ylabel="mean under mean field")
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, borderaxespad=0.1, handlelength=1.8)
