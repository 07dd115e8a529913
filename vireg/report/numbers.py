"""Numbers as people read them: no more digits than the error bar supports."""

import math
from typing import NamedTuple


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


def number(value: float, se: float = 0.0, mark: str = "") -> Number:
    """`value` ± `se`, to the error's first digit, or its second where the first is 1 or 2.

    Without an error (or with one at the level of rounding) it has five digits, and at least four decimals.
    """
    if not math.isfinite(value):
        return MISSING
    has_error = math.isfinite(se) and se > 1e-9 * abs(value)
    size = max(abs(value), se if has_error else 0.0)
    if size < 1e-300:
        return Number("0", mark=mark)
    magnitude = math.floor(math.log10(size) + 1e-6)
    exponent = magnitude if not -2 <= magnitude < 9 else 0
    if has_error:
        places = -math.floor(math.log10(se / 2.95))
    else:
        places = max(4 - magnitude, 4 - exponent)

    def shown(x: float) -> str:
        return f"{x / 10.0**exponent:z.{max(places + exponent, 0)}f}"

    return Number(shown(value), shown(se) if has_error else "", exponent, mark)


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
