"""`vireg plot`: figures one column of a paper wide, in which shape and line say all that colour says."""

import io
from collections.abc import Sequence
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.mathtext import MathTextParser

from vireg.errors import InputError
from vireg.model.arrays import Array
from vireg.report import heat, scatter, variables
from vireg.report.analysis import Analysis
from vireg.report.columns import Columns
from vireg.report.formats import save
from vireg.report.groups import Groups, is_numeric
from vireg.report.headings import NO_LABELS, Labels, check_labels, heading, typeset
from vireg.report.legends import categories, left_out, positions, printed_length, series_name
from vireg.report.settings import N_FORMULA, label
from vireg.report.style import COLOURS, MARKERS, PANEL_HEIGHT, SLANTED, STYLE, WIDTH, literal, titled
from vireg.report.tables import progress
from vireg.study.phrases import plural
from vireg.study.store.stored import Stored

SUFFIXES = (".pdf", ".svg", ".png")
LINES = ("-", "--", ":", "-.")
THEORY = ("limit", "replica")  # columns that start so are drawn as lines without markers


class Panel(NamedTuple):
    names: list[str]
    sizes: bool = False  # sizes of errors, which go on a logarithmic axis


def figure(
    stored: Stored,
    out: Path,
    x: str | None = None,
    y: Sequence[str] = (),
    coefficients: bool = False,
    color: Sequence[str] = (),
    labels: Labels = NO_LABELS,
) -> list[str]:
    """Write a figure of the columns `y` against the key `x`, or of one run's coefficients. Returns remarks on it.

    With `color`, it is a heat map of those columns over the keys `x` and `y`.
    """
    out = Path(out)
    if out.suffix.lower() not in SUFFIXES:
        raise InputError(f"{out}: a figure's name must end in {', '.join(SUFFIXES)}.", "out")
    if coefficients and (x or y or color):
        raise InputError("--coefficients has its own axes, so it cannot go with --x, --y or --color.")
    y = list(dict.fromkeys(y))
    if color and not (x and len(y) == 1 and x != y[0]):
        raise InputError("a heat map needs one key for --x and another for --y.")
    panels = _chosen_panels(y)
    if not len(stored):
        raise InputError(f"there are no runs to plot. {progress(stored)}".strip())
    groups = Groups(Columns(stored))
    check_labels(labels, [*groups.columns.values, *(groups.columns.coefficients(0) if coefficients else ())])
    _check_mathematics(labels)
    alone = not (x or y or len(groups) > 1)
    with matplotlib.rc_context(STYLE):
        page = Figure(layout="constrained")
        if color:
            remarks = heat.draw(page, groups, str(x), y[0], color, labels)
        elif alone and groups.columns.observed.all() and not coefficients:
            remarks = variables.draw(page, Analysis.of(stored))
        elif coefficients or alone:
            remarks = scatter.draw(page, groups, labels)
        else:
            remarks = _curves(page, groups, x or _default_x(groups), panels or _default_panels(groups.columns), labels)
        image = io.BytesIO()
        page.savefig(image, format=out.suffix.lower()[1:])
    save(image.getvalue(), out)
    return [remark for remark in (progress(stored), *remarks) if remark]


def _check_mathematics(labels: Labels) -> None:
    for name, text in labels.items():
        try:
            if "$" in text:
                MathTextParser("path").parse(typeset(text, literal))
        except ValueError:
            raise InputError(f"the label of `{name}`, {text}, is not mathematics that Matplotlib can set.") from None


def _chosen_panels(names: list[str]) -> list[Panel]:
    """One panel, or one for each quantity if the columns are too many for that."""
    if len(names) <= len(LINES):
        return [Panel(names)] if names else []
    quantities: dict[str, list[str]] = {}
    for name in names:
        quantities.setdefault(heading(name, NO_LABELS).quantity, []).append(name)
    if max(len(quantities), *map(len, quantities.values())) > len(LINES):
        limit = f"at most {len(LINES)} columns in each of {len(LINES)} panels, a panel for each quantity"
        raise InputError(f"one figure can tell apart {limit}.", "y")
    return [Panel(own) for own in quantities.values()]


def _default_x(groups: Groups) -> str:
    varying = [key for key in groups.keys if key != N_FORMULA and len(set(groups.key(key))) > 1]
    numeric = [key for key in varying if is_numeric(groups.key(key))]
    return "p" if "p" in varying or not varying else (numeric or varying)[0]


def _default_panels(columns: Columns) -> list[Panel]:
    def present(*names: str) -> list[str]:
        return [name for name in names if columns.has(name)]

    if columns.observed.all():
        panels = [Panel(present("log_evidence", "nmf_log_evidence") or present("gap"))]
    else:
        panels = [Panel(present("gap_per_p", "tap_abs_error_per_p"), sizes=True)]
        if columns.has("limit"):
            panels.append(Panel(present("log_z_per_p" if columns.has("log_z") else "nmf_per_p", "limit")))
        if columns.has("replica"):
            with_data = columns.has("free_energy")
            panels.append(Panel(present("free_energy", "replica") if with_data else ["replica_mse", "replica_amp_mse"]))
    if not (panels := [panel for panel in panels if panel.names]):
        raise InputError("these runs have no sound gap, limit or replica value to plot. Name a column with --y.")
    return panels


def _curves(page: Figure, groups: Groups, x: str, panels: list[Panel], labels: Labels) -> list[str]:
    """A panel above another, each with a curve for every column and series."""
    values, position = positions(groups, x)
    keys, series = groups.series(x)
    if len(series) > len(MARKERS):
        raise InputError(
            f"these runs make {len(series)} curves, one for each {' and '.join(keys)}, and a figure can tell apart "
            f"{len(MARKERS)}. Choose another --x, or give a config that describes fewer of the runs."
        )
    left_out(page, groups, [name for panel in panels for name in panel.names])
    axes = page.subplots(len(panels), sharex=True, squeeze=False)[:, 0]
    remarks = groups.troubles() + groups.glossary()
    for ax, panel in zip(axes, panels, strict=True):
        remarks += _panel(ax, groups, panel, position, series, labels)
        for bars in ax.containers if not is_numeric(values) else ():  # nothing lies between two categories
            bars[0].set_linestyle("")
        if (legend := ax.get_legend()) and ax is not axes[0] and _entries(panel, labels) == _entries(panels[0], labels):
            legend.remove()
    axes[-1].set_xlabel(titled(x, labels))
    _x_axis(axes[-1], x, position, categories(groups, values))

    names = [series_name(groups, members[0], keys, labels) for members in series] if len(series) > 1 else []
    if names:
        handles = [Line2D([], [], linestyle="", **look) for look in _looks(len(series))]
        across = max(1, min(len(names), 3, 52 // (max(map(printed_length, names)) + 5)))
        page.legend(handles, names, loc="outside lower center", ncols=across)
    legend_lines = sum(name.count("\n") + 1 for name in names) / across if names else 0
    slanted = len(categories(groups, values)) > 4
    page.set_size_inches(WIDTH, PANEL_HEIGHT * len(panels) + (0.85 if slanted else 0.35) + 0.15 * legend_lines)
    return remarks


def _looks(count: int) -> list[dict[str, Any]]:
    return [{"marker": marker, "color": colour} for marker, colour in zip(MARKERS[:count], cycle(COLOURS))]


def _panel(ax: Axes, groups: Groups, panel: Panel, position: Array, series: list[Array], labels: Labels) -> list[str]:
    """A series has its marker and colour. A column has its line and fill, and also a marker if there is one series."""
    remarks, handles, drawn = [], [], []
    for index, name in enumerate(panel.names):
        mean, se, _ = groups.means(name)
        if panel.sizes and (mean > 0).any() and (lost := int((mean <= 0).sum())):
            remarks.append(f"{label(name)} is not above 0 at {plural(lost, 'point')}, which log axes leave out.")
            mean = np.where(mean > 0, mean, np.nan)
        drawn.append(mean[np.isfinite(mean)])
        line: dict[str, Any] = {"linestyle": LINES[index], "markerfacecolor": "white" if index else None}
        looks = _looks(len(series)) if len(series) > 1 else _looks(index + 1)[index:]
        if name.startswith(THEORY) and len(series) == 1 and len(drawn[-1]) > 1:
            looks[0]["marker"] = ""
        for members, look in zip(series, looks, strict=True):
            members = members[np.isfinite(mean[members] + position[members])]
            members = members[np.argsort(position[members], kind="stable")]
            errors = se[members] if (se[members] > 1e-9 * np.abs(mean[members])).any() else None
            ax.errorbar(position[members], mean[members], errors, **look, **line)
        handles.append(Line2D([], [], label=_entries(panel, labels)[index], **looks[0], **line))
    if len(handles) > 1:
        across = 3 if len(handles) == 3 and max(map(printed_length, _entries(panel, labels))) <= 10 else 2
        ax.legend(handles=handles, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=across, borderaxespad=0.1)
    ax.set_ylabel(_quantity(panel, labels))
    _y_axis(ax, panel, np.concatenate(drawn))
    return remarks


def _entries(panel: Panel, labels: Labels) -> list[str]:
    """Each column's name in the legend, without what the axis says already."""
    shared = len({heading(name, NO_LABELS).quantity for name in panel.names}) == 1
    headings = [heading(name, labels) for name in panel.names]
    return [typeset(own.source if shared and own.source else str(own), literal) for own in headings]


def _quantity(panel: Panel, labels: Labels) -> str:
    """Several columns are named for what they have in common, as MSE for post_mse and nmf_mse, or for the first."""
    quantities = {heading(name, NO_LABELS).quantity for name in panel.names}
    endings = {name.rsplit("_", 1)[-1] for name in panel.names}
    if len(panel.names) > 1 and len(quantities) == 1:
        return typeset(quantities.pop(), literal)
    if len(panel.names) > 1 and len(endings) == 1:
        ending = endings.pop()
        return {"p": "nats per coordinate", "evidence": "log evidence"}.get(ending) or titled(ending, NO_LABELS)
    return titled(panel.names[0], labels)


def _y_axis(ax: Axes, panel: Panel, values: Array) -> None:
    if len(values) and values.min() > 0 and (panel.sizes or values.max() > 30 * values.min()):
        ax.set_yscale("log")
        _log_ticks(ax.yaxis, values.max() / values.min())


def _log_ticks(axis: Axis, ratio: float) -> None:
    """A few round numbers, where there are too few decades to read the scale from."""
    if ratio < 50:
        axis.set_major_locator(
            ticker.LogLocator(subs=(1, 2, 5)) if ratio > 6 else ticker.MaxNLocator(4, steps=[1, 2, 5])
        )
        axis.set_major_formatter("{x:.8g}")
    axis.set_minor_formatter(ticker.NullFormatter())


def _x_axis(ax: Axes, name: str, position: Array, names: list[str]) -> None:
    ticks = np.unique(position[np.isfinite(position)])
    if names:
        ax.set_xticks(ticks, names, fontsize=6, **(SLANTED if len(ticks) > 4 else {}))
        ax.set_xlim(-0.5, len(ticks) - 0.5)
    elif len(ticks) and ticks[0] > 0 and (name == "p" or ticks[-1] >= 16 * ticks[0]):
        ax.set_xscale("log")
        steps = np.diff(np.log(ticks))
        if len(ticks) <= 7 and (steps > steps.sum() / 9).all():  # few enough, and far enough apart, to name each
            ax.set_xticks(ticks, [f"{tick:.6g}" for tick in ticks])
            ax.xaxis.set_minor_locator(ticker.NullLocator())
        else:
            _log_ticks(ax.xaxis, ticks[-1] / ticks[0])
