"""Numbers as people read them: no more digits than the error bar supports."""

import math
from typing import NamedTuple

import numpy as np

from vireg.inference.table import METHODS
from vireg.model.arrays import Array

# Only differences of these and of the methods' values matter, so they keep four decimals, if a double has them.
LOGARITHMS = {"ais_upper", "log_z", "log_evidence", "nmf_log_evidence"}
COUNTS = {"certified": bool, "nmf_optima": int, "tap_optima": int}  # stored as floats


class Number(NamedTuple):
    """A number's printed parts. `error` is "" where there is none; both are to be multiplied by 10^`exponent`."""

    value: str
    error: str = ""
    exponent: int = 0
    mark: str = ""  # what qualifies it, such as the count of runs behind a mean

    def parts(self) -> tuple[str, str]:
        """The value and what follows it, so that a column can be aligned between them."""
        power = f"e{self.exponent:+03d}" if self.exponent else ""
        return self.value + power, (f" ± {self.error}{power}" if self.error else "") + self.mark

    def __str__(self) -> str:
        return "".join(self.parts())


MISSING = Number("–")


def number(value: float, se: float = 0.0, name: str = "", small: float = 1e-3) -> Number:
    """`value` ± `se`, to the error's first digit, or its second where the first is 1 or 2.

    Without an error (or with one at the level of rounding) it has five digits, unless the column `name` calls for
    others. Sizes under `small` get a power of ten.
    """
    if not math.isfinite(value):
        return MISSING
    least, large = 1e-9 * abs(value), 1e9
    logarithm = name in LOGARITHMS or (name in METHODS and METHODS[name].role != "limit")
    if logarithm:
        least, large = max(min(least, 1e-9), 1e-16 * abs(value)), 1e15
    has_error = math.isfinite(se) and se > least
    size = max(abs(value), se if has_error else 0.0)
    if size < 1e-300 or (name in COUNTS and not has_error):
        return Number(f"{value:z.0f}")
    magnitude = math.floor(math.log10(size) + 1e-6)
    exponent = 0 if small <= size < large else magnitude
    if has_error:
        places = -math.floor(math.log10(se / 2.95))
    else:
        places = max(4 - magnitude, -exponent)
        if logarithm:
            places = max(places, min(4, 14 - magnitude) if not exponent else 4 - exponent)

    if exponent and round(size / 10.0**exponent, places + exponent) >= 10:  # 9.7 ± 6 rounds to 10
        exponent += 1

    def shown(x: float) -> str:
        return f"{round(x / 10.0**exponent, places + exponent):z.{max(places + exponent, 0)}f}"

    return Number(shown(value), shown(se) if has_error else "", exponent)


def nats(value: float, se: float) -> str:
    """In a sentence: two decimals, and the error if it shows in them."""
    return f"{value:,.2f}{f' ± {se:.2f}' if se >= 0.005 else ''} nats"


def set_numbers(sets: Array) -> list[Number]:
    """Each variable's credible set, or a blank."""
    return [Number(f"{each:.0f}" if each > 0 else "") for each in sets]


def numbers(values: Array, errors: Array | None = None, name: str = "") -> list[Number]:
    """A column, with powers of ten throughout if most of it is small."""
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    small = 0.1 if len(sizes) and np.median(sizes) < 0.01 else 1e-4
    pairs = zip(values.tolist(), [0.0] * len(values) if errors is None else errors.tolist(), strict=True)
    return [number(value, se, name, small) for value, se in pairs]
