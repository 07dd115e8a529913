"""Finding how a table is laid out, from its first rows. `tables` then holds every other row to that layout.

Each separator gives a reading, in which a column is numeric if most of its cells are numbers. The best reading has a
header as wide as its rows, and leaves the least unexplained. The header is the row above the numbers that has words
where they have numbers; rows above it are titles. Where two answers are equally good the user must choose, because a
wrong guess would give a wrong regression and no sign of it.
"""

import csv
import re
from collections import Counter
from collections.abc import Collection
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from vireg.errors import InputError
from vireg.study.data.files import delimited
from vireg.study.data.files.cells import decimal_mark, is_number, is_text
from vireg.study.data.files.delimited import SEPARATORS, Row, TextKeys
from vireg.study.phrases import some

# The sample ends with this many lines that hold something, or with this many characters once it has a few lines.
SAMPLE_LINES, SAMPLE_CHARACTERS, FEWEST_LINES = 200, 300_000, 12
MAX_COLUMNS = 1_000_000
WHOLE = re.compile(r"\d{1,15}")


class Layout(NamedTuple):
    separator: str
    decimal: str
    width: int
    header: list[str] | None  # as wide as the rows, with "" for a column that has no name
    above: int  # rows before the data
    titles: list[int]  # those of them that hold something, other than the header
    row_length: float  # characters, on average


class Reading:
    """The sample under one separator."""

    def __init__(self, sample: list[str], separator: str, skipped: Collection[int]) -> None:
        self.separator = separator
        self.rows: list[Row] = []
        try:
            for number, raw in delimited.rows(iter(sample), separator):
                cells = [cell.strip() for cell in raw[separator == " " and raw[:1] == ["#"] :]]  # NumPy's header mark
                if any(cells) and number not in skipped:
                    self.rows.append((number, cells))
        except csv.Error:
            self.rows = []
        numbers: Counter[int] = Counter()
        for _, cells in self.rows:
            numbers[len(cells)] += sum(map(is_number, cells))
        self.width = max(reversed(numbers), key=numbers.__getitem__, default=0)
        self.numeric = self._numeric_columns()
        # The first row that is certainly not a title.
        self.first = next((i for i, (_, cells) in enumerate(self.rows) if self._is_data(cells)), len(self.rows))

    def _numeric_columns(self) -> list[int]:
        full = [cells for _, cells in self.rows if len(cells) == self.width and any(map(is_number, cells))]
        columns = zip(*full, strict=True)
        return [j for j, cells in enumerate(columns) if sum(map(is_number, cells)) >= max(1, sum(map(is_text, cells)))]

    def _is_data(self, cells: list[str]) -> bool:
        if len(cells) != self.width or self.words(cells):
            return False
        return 2 * sum(is_number(cells[j]) for j in self.numeric) > len(self.numeric)

    def words(self, cells: list[str]) -> int:
        """How many numeric columns have text in this row."""
        return sum(is_text(cells[j]) for j in self.numeric if j < len(cells))

    def column(self, j: int, start: int) -> list[str]:
        return [cells[j] for _, cells in self.rows[start:] if len(cells) == self.width]

    def faults(self) -> tuple[bool, bool, int]:
        """Less is better. Words are innocent, but `5;2` is what a wrong separator leaves."""
        headed = self.first > 0 and _as_header(self, self.first - 1) is not None
        exact = headed and len(self.rows[self.first - 1][1]) == self.width > 1
        body = [cells for _, cells in self.rows[self.first :]]
        scraps = sum(len(cell) for cells in body for cell in cells if is_text(cell) and not cell[0].isalpha())
        return not exact, not headed, scraps + sum(len(cells) != self.width for cells in body)

    def contents(self) -> list[list[str]]:
        return [[cell for cell in cells if cell] for _, cells in self.rows[self.first :]]


def find_layout(path: Path, keys: TextKeys, wanted: Collection[str]) -> Layout:
    """`wanted` are names that the config mentions: a row that has one is the header."""
    source, sample = path.name, _sample(path, keys)
    separators = [keys.separator] if keys.separator else SEPARATORS.values()
    readings = [Reading(sample, separator, keys.skipped) for separator in separators]
    if not any(reading.numeric for reading in readings):
        return _layout_of_words(readings, sample, keys, wanted, source)
    reading = _best_reading(readings, source)
    if reading.width > MAX_COLUMNS:
        raise InputError(f"{source} has over {MAX_COLUMNS:,} columns. Save it as .npz.", "file")
    at = None if keys.header is False else _find_header(reading, keys.header, wanted, source)
    start = _find_data(reading) if at is None else at + 1
    if start == len(reading.rows):
        raise InputError(f"{source} has a header but no rows. Save it again.", "file")
    above = reading.rows[start][0] - 1
    return Layout(
        reading.separator,
        keys.decimal or _find_decimal(path, keys, reading.separator, above),
        reading.width,
        None if at is None else _as_header(reading, at),
        above,
        [number for number, _ in reading.rows[: start if at is None else at]],
        sum(map(len, sample)) / len(reading.rows),
    )


def _find_decimal(path: Path, keys: TextKeys, separator: str, above: int) -> str:
    """From the whole file, since its first rows may all be whole numbers."""
    comma = re.compile(r'"[^",]*\d,\d' if separator == "," else r",\d")
    point = re.compile(r"\.\d")
    rows = delimited.picked_rows(path, keys, separator, lambda _, line: point.search(line) or comma.search(line))
    return decimal_mark(islice(rows, above, None), separator, path.name)


def _sample(path: Path, keys: TextKeys) -> list[str]:
    sample, count, size, skipped = [], 0, 0, keys.skipped
    with delimited.open_text(path, keys.encoding) as file:
        for number, line in enumerate(delimited.lines(file, path.name), 1):
            sample.append(line)
            if line.strip() and number not in skipped:
                count, size = count + 1, size + len(line)
            if count == SAMPLE_LINES or (count >= FEWEST_LINES and size > SAMPLE_CHARACTERS):
                break
            if number > 2 * delimited.MAX_SKIP:
                break
    if not count:
        raise InputError(f"{path.name} is empty{' below the rows in `skip`' if skipped else ''}.", "file")
    return sample


def _layout_of_words(
    readings: list[Reading], sample: list[str], keys: TextKeys, wanted: Collection[str], source: str
) -> Layout:
    """With no numbers to go by, as in ids beside `case` and `control`, rows must be even and the header known."""
    names = {name.casefold() for name in wanted}
    for reading in sorted(readings, key=lambda reading: -reading.width):
        if len(reading.rows) > 1 and all(len(cells) == reading.width for _, cells in reading.rows):
            number, first = reading.rows[0]
            if keys.header is False:
                return Layout(reading.separator, ".", reading.width, None, number - 1, [], max(map(len, sample)))
            if keys.header or names & {name.casefold() for name in first}:
                return Layout(reading.separator, ".", reading.width, first, number, [], max(map(len, sample)))
    tried = ", ".join(delimited.describe(reading.separator) for reading in readings)
    raise InputError(
        f"{source} has no rows of numbers under any separator tried ({tried}); it begins "
        f"{''.join(sample[:3]).strip()[:60]!r}. Set `separator`, or `skip` for a long preamble, or `header` for a "
        "table of words alone.",
        "separator",
    )


def _best_reading(readings: list[Reading], source: str) -> Reading:
    ranked = [(reading.faults(), reading) for reading in readings if reading.numeric]
    least = min(faults for faults, _ in ranked)
    best, *rivals = [reading for faults, reading in ranked if faults == least]
    for rival in rivals:
        if rival.contents() != best.contents() and (rival.separator, rival.width) != (" ", best.width):
            choices = [f"{r.width} with `separator: {delimited.describe(r.separator)}`" for r in (best, rival)]
            raise InputError(f"{source} has two readings: its columns number {' and '.join(choices)}.", "separator")
    return best


def _as_header(reading: Reading, at: int) -> list[str] | None:
    """A row's cells as the columns' names, if they fit."""
    names, width = reading.rows[at][1], reading.width
    names = [names[0].removeprefix("# "), *names[1:]]
    if len(names) >= width:
        return None if any(names[width:]) else names[:width]
    if len(names) == width - 1 and not any(reading.column(-1, at + 1)):
        return [*names, ""]
    labels = reading.column(0, max(at + 1, reading.first))
    if len(names) == width - 1 and len(set(labels)) == len(labels) and are_labels(labels):
        return ["", *names]  # R gives its row names no heading
    return None


def are_labels(cells: list[str]) -> bool:
    return all(map(WHOLE.fullmatch, cells)) or any(map(is_text, cells))


def _find_header(reading: Reading, told: bool | None, wanted: Collection[str], source: str) -> int | None:
    """The header's place among the reading's rows."""
    top = range(min(reading.first + 1, len(reading.rows)))
    fitting = {i: names for i in top if (names := _as_header(reading, i)) and 2 * sum(map(bool, names)) >= len(names)}
    wanted = {name.casefold() for name in wanted if not is_number(name)}
    hits = {i: len(wanted & {name.casefold() for name in names}) for i, names in fitting.items()}
    words = {i: reading.words(names) for i, names in fitting.items()}
    at = max(reversed(fitting), key=lambda i: (hits[i], words[i]), default=None)
    if at is None or hits[at]:
        return at
    if not words[at]:  # nothing but numbers
        if reading.first not in fitting:
            return None
        if not told and _numbers_are_names(reading, reading.first):
            raise _doubt(reading, reading.first, source)
        return reading.first if told else None
    if not told and sum(map(is_number, fitting[at])) >= words[at] and not _numbers_are_names(reading, at):
        raise _doubt(reading, at, source)
    for other, names in fitting.items():
        adjacent = abs(reading.rows[at][0] - reading.rows[other][0]) == 1
        if adjacent and words[other] and all(names[j] and not is_number(names[j]) for j in reading.numeric):
            upper, lower = _show(reading, min(at, other)), _show(reading, max(at, other))
            raise InputError(
                f"{source}: {upper} or {lower} could be the header. Leave out the other with `skip: [ROW]`.", "skip"
            )
    return at


def _numbers_are_names(reading: Reading, at: int) -> bool:
    """Whether a row's numbers are unlike those below: pandas' 0, 1, 2, …, or distinct codes above measurements."""
    codes = [cell for cell in reading.rows[at][1] if is_number(cell)]
    if not all(map(WHOLE.fullmatch, codes)) or len(set(codes)) < max(len(codes), 2) or at + 1 == len(reading.rows):
        return False
    fractional = sum(not any(map(WHOLE.fullmatch, reading.column(j, at + 1))) for j in reading.numeric)
    return codes == [str(j) for j in range(len(codes))] or 2 * fractional > len(reading.numeric)


def _show(reading: Reading, at: int) -> str:
    number, cells = reading.rows[at]
    return f"row {number} ({some(cells, 4)})"


def _doubt(reading: Reading, at: int, source: str) -> InputError:
    remedy = "Set `header: true` or `header: false`."
    return InputError(f"{source}, {_show(reading, at)} could be names or data. {remedy}", "header")


def _find_data(reading: Reading) -> int:
    """Where a table with no header begins. A damaged first row is kept, to be refused like any other."""
    for i, (_, cells) in enumerate(reading.rows[: reading.first]):
        if sum(map(is_number, cells)) >= max(1, reading.words(cells)):
            return i
    return reading.first if reading.first < len(reading.rows) else 0
