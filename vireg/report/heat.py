"""Heat maps: a column's mean in each cell of a grid over two keys, with a panel for each value of any other key."""

from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps, colors, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from vireg.errors import InputError
from vireg.model.arrays import Array
from vireg.report.groups import Groups
from vireg.report.headings import Labels
from vireg.report.legends import categories, left_out, positions, series_name
from vireg.report.settings import N_FORMULA, codes
from vireg.report.style import SLANTED, WIDTH, titled

MOST_PANELS = 4
MOST_TICKS = 8
PANEL_HEIGHT = 2.5  # inches
WIDE_RANGE = 30  # the ratio of positive values beyond which colour goes by their logarithm


class Side(NamedTuple):
    """Cells are equally wide, however the key's values are spaced."""

    cell: Array  # of each group
    names: list[str]  # of each cell
    numeric: bool


def draw(page: Figure, groups: Groups, x: str, y: str, names: Sequence[str], labels: Labels) -> list[str]:
    across, up = _side(groups, x), _side(groups, y)
    keys = _other_keys(groups, across, up)
    panel = codes(0 * across.cell, *map(groups.key, keys))
    if (count := len(names) * (panel.max() + 1)) > MOST_PANELS:
        raise InputError(
            f"this makes {count} heat maps, one for each {' and '.join(['--color', *keys])}, and a figure holds "
            f"{MOST_PANELS}. Give a config that describes fewer of the runs."
        )
    left_out(page, groups, names)
    axes = page.subplots(count, sharex=True, squeeze=False)[:, 0]
    for ax, (name, index) in zip(axes, product(names, range(panel.max() + 1)), strict=True):
        mean, members = groups.means(name).mean, np.flatnonzero(panel == index)
        grid = np.full((len(up.names), len(across.names)), np.nan)
        grid[up.cell[members], across.cell[members]] = mean[members]
        _panel(page, ax, grid, _colouring(mean), titled(name, labels), across.numeric and up.numeric)
        ax.set(ylabel=titled(y, labels), title=series_name(groups, members[0], keys, labels))
        ax.set_yticks(*_ticks(up))
    axes[-1].set_xticks(*_ticks(across), **({} if across.numeric or len(across.names) <= 4 else SLANTED))
    axes[-1].set_xlabel(titled(x, labels))
    page.set_size_inches(WIDTH, PANEL_HEIGHT * count + 0.2)
    return groups.troubles() + groups.glossary()


def _side(groups: Groups, key: str) -> Side:
    values, places = positions(groups, key)
    if not np.isfinite(places).all():
        raise InputError(f"`{key}` has no value at some settings, so it cannot be an axis of a heat map.")
    distinct, cell = np.unique(places, return_inverse=True)
    if names := categories(groups, values):
        return Side(cell, names, False)
    spellings = (
        [f"{value:.{digits}g}" if value % 1 else f"{value:.15g}" for value in distinct] for digits in range(3, 18)
    )
    return Side(cell, next(names for names in spellings if len(set(names)) == len(names)), True)


def _other_keys(groups: Groups, across: Side, up: Side) -> list[str]:
    """The keys that are still needed to give each cell one setting. n is the first to go, since it often follows p."""
    keys = list(groups.keys)
    for key in sorted(keys, key=lambda key: key not in ("n", N_FORMULA)):
        rest = [other for other in keys if other != key]
        if codes(across.cell, up.cell, *map(groups.key, rest)).max() == len(groups) - 1:
            keys = rest
    return keys


def _colouring(mean: Array) -> dict[str, Any]:
    """One scale for all of a column's panels. Both maps suit colour-blind readers."""
    low, high = np.nanmin(mean), np.nanmax(mean)
    if low < 0 < high:
        return {"cmap": colormaps["RdBu_r"], "norm": colors.CenteredNorm(halfrange=max(-low, high))}
    norm = colors.LogNorm(low, high) if 0 < WIDE_RANGE * low < high else colors.Normalize(low, high)
    return {"cmap": colormaps["viridis"], "norm": norm}


def _panel(page: Figure, ax: Axes, grid: Array, colouring: dict[str, Any], title: str, continuous: bool) -> None:
    """A cell with no sound value shows the hatching behind it. On a log scale, contours mark the powers of ten."""
    ax.patch.set(hatch="////", edgecolor="0.6")
    mesh = ax.pcolormesh(*map(np.arange, grid.shape[::-1]), np.ma.masked_invalid(grid), shading="nearest", **colouring)
    mesh.set(edgecolor="face", linewidth=0.1)  # or viewers show seams between the cells
    page.colorbar(mesh, ax=ax, label=title).outline.set_linewidth(0.6)
    if continuous and isinstance(colouring["norm"], colors.LogNorm) and min(grid.shape) > 2:
        decades = np.log10(grid)
        levels = np.arange(np.ceil(np.nanmin(decades, initial=400)), np.nanmax(decades, initial=-400))
        lines = ax.contour(decades, levels, colors="white", linewidths=0.7, linestyles="solid")
        ax.clabel(lines, fmt=ticker.FuncFormatter(lambda power, _: f"$10^{{{power:.0f}}}$"), fontsize=7)


def _ticks(side: Side) -> tuple[Array, list[str]]:
    room = min(MOST_TICKS, 40 // (max(map(len, side.names)) + 1))
    stride = -(-len(side.names) // room) if side.numeric else 1
    return np.arange(0, len(side.names), stride), side.names[::stride]
