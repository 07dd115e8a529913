"""What curves and heat maps share: where each setting lies along an axis, its name, and what was left out."""

import re
import textwrap
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from vireg.errors import InputError, visible
from vireg.model.arrays import Array
from vireg.report.groups import UNSOUND, Groups, is_numeric
from vireg.report.headings import Labels, prose
from vireg.report.settings import N_FORMULA, codes
from vireg.report.style import literal, titled
from vireg.study.phrases import plural


def positions(groups: Groups, name: str) -> tuple[Array, Array]:
    """Each group's value of a key, or its mean of a column, and its place: that number, or 0, 1, 2… for text."""
    is_key = name in (*groups.keys, "p", "n", "sigma2", "seed", "n_per_p")
    values = groups.key(name) if is_key else groups.means(name).mean
    return values, (values if is_numeric(values) else codes(values)).astype(float)


def categories(groups: Groups, values: Array) -> list[str]:
    """The names along an axis of text, or none along one of numbers."""
    distinct = [] if is_numeric(values) else list(dict.fromkeys(values))
    return [_folded(groups.word(value), 60 // len(distinct) - 2 if len(distinct) <= 4 else 28) for value in distinct]


def series_name(groups: Groups, group: int, keys: Sequence[str], labels: Labels) -> str:
    names = [
        f"{titled('n' if key == N_FORMULA else key, labels)} = {_folded(groups.word(groups.key(key)[group]), 52)}"
        for key in keys
    ]
    return (", " if sum(map(printed_length, names)) <= 50 else ",\n").join(names)


def printed_length(text: str) -> int:
    """About how many characters the longest line takes, once its mathematics is set."""
    return max(len(re.sub(r"\\[a-zA-Z]+|[\\${}_^]", "", line)) for line in text.split("\n"))


def left_out(page: Figure, groups: Groups, names: Sequence[str]) -> None:
    """Say on the page how many runs have no sound value of these columns, and refuse a column that has none."""
    missing = [np.isnan(groups.columns.sound(name)) for name in names]
    for name in (name for name, own in zip(names, missing, strict=True) if own.all()):
        raise InputError(f"no run has a sound value of `{name}`. `vireg report --runs` shows each method's status.")
    short = np.logical_or.reduce(missing) & groups.columns.with_status(UNSOUND)
    if short.any():
        page.suptitle(f"{short.sum():,} of {plural(len(short), 'run')} not sound, and left out", fontsize=7)


def _folded(text: str, width: int) -> str:
    lines = textwrap.wrap(visible(text), width, max_lines=4, placeholder=" …")
    return "\n".join(prose(line, literal) for line in lines)
