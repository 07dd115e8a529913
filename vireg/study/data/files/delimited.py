"""A delimited text file as numbered rows of cells, and the keys that say how it is written.

Rows count from 1 at the top of the file, empty ones included, as a spreadsheet shows them.
"""

import csv
import gzip
import io
import re
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, TextIO

from pydantic import AfterValidator, BeforeValidator

from vireg.errors import InputError
from vireg.study.syntax.fields import Section, whole, wrong

SEPARATORS = {"tab": "\t", "semicolon": ";", "comma": ",", "bar": "|", "space": " "}  # a space stands for any run
DECIMALS = {"point": ".", "comma": ","}
MAX_LINE = 50_000_000  # characters
MAX_SKIP = 1_000_000
PACKED = {b"BZh9": "bzip2", b"\xfd7zXZ": "xz", b"\x28\xb5": "zstd"}

Row = tuple[int, list[str]]


def _mark(names: dict[str, str], others: bool = False) -> AfterValidator:
    def character(value: str) -> str:
        mark = names.get(value.lower().removesuffix("s"), value.replace(r"\t", "\t"))
        if mark in names.values() or (others and re.fullmatch(r"[!#-*/:<-@\[-`{-~]", mark)):
            return mark
        raise wrong(value, f"one of {', '.join(names)}{', or a punctuation mark in quotes' if others else ''}")

    return AfterValidator(character)


def _encoding(name: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), name)
    except LookupError:
        raise wrong(name, "a text encoding such as cp1252, latin-1 or utf-16") from None
    return name


def _skip(value: Any) -> int | tuple[int, ...]:
    return tuple(map(whole, value)) if isinstance(value, list | tuple) else whole(value, 0, MAX_SKIP)


Skip = Annotated[int | tuple[int, ...], BeforeValidator(_skip)]  # how many rows at the top, or which rows


class TextKeys(Section):
    """A table's layout. What is None is found from the file."""

    separator: Annotated[str, _mark(SEPARATORS, others=True)] | None = None
    decimal: Annotated[str, _mark(DECIMALS)] | None = None
    skip: Skip = 0
    header: bool | None = None
    encoding: Annotated[str, AfterValidator(_encoding)] = "utf-8"
    sheet: Annotated[str, BeforeValidator(str)] | None = None  # of a workbook

    @property
    def skipped(self) -> Collection[int]:
        return range(1, self.skip + 1) if isinstance(self.skip, int) else frozenset(self.skip)

    def skipping(self, row: int) -> str:
        """The key that leaves out one more row."""
        return f"`skip: {sorted({*self.skipped, row})}`"


def first_bytes(path: Path) -> bytes:
    """Enough to tell each format from the others, whatever the file is called."""
    try:
        with path.open("rb") as file:
            return file.read(6)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. Check the path.", "file") from None


@contextmanager
def open_text(path: Path, encoding: str) -> Iterator[TextIO]:
    start = first_bytes(path)
    for name in (name for mark, name in PACKED.items() if start.startswith(mark)):
        raise InputError(f"{path.name} is in the {name} format. Save it as CSV.", "file")
    opener: Any = gzip.open if start.startswith(b"\x1f\x8b") else open
    try:
        with opener(path, "rt", encoding=encoding) as file:
            yield file
    except UnicodeError:
        raise _undecodable(path.name, encoding) from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path.name} is damaged or cut short ({error}). Copy or save it again.", "file") from None


def _undecodable(source: str, encoding: str) -> InputError:
    return InputError(
        f"{source} is not {encoding} text. Save it as CSV in UTF-8, or name its encoding: "
        "Windows programs write `encoding: cp1252` or `encoding: utf-16`.",
        "encoding",
    )


def lines(file: TextIO, source: str) -> Iterator[str]:
    """The lines, without a byte-order mark. The file is read no further than the last line taken."""
    while line := file.readline(MAX_LINE):
        if "\0" in line:
            raise _undecodable(source, file.encoding)
        if len(line) == MAX_LINE:
            raise InputError(f"{source} has a line of over {MAX_LINE:,} characters. Save it as .npz.", "file")
        yield line.removeprefix("\ufeff")


def rows(text: Iterator[str], separator: str, only: Callable[[int, str], Any] | None = None) -> Iterator[Row]:
    """Split as pandas does, which is slow: `only` picks rows by number and first line, and others may have no cells."""
    for number, line in enumerate(text, 1):
        if only and not only(number, line) and ('"' not in line or line.count('"') % 2 == 0):
            yield number, []
        elif '"' in line or separator == " ":  # a quoted cell may take further lines; csv.Error if it never ends
            first = line.replace("\t", " ").strip(" \n") + "\n" if separator == " " else line
            yield number, next(csv.reader(chain([first], text), delimiter=separator, skipinitialspace=True))
        else:
            yield number, line.split(separator)


def picked_rows(path: Path, keys: TextKeys, separator: str, only: Callable[[int, str], Any]) -> Iterator[Row]:
    """`rows` of a whole file, with no cells in those that are skipped."""
    number, skipped = 0, keys.skipped
    with open_text(path, keys.encoding) as file:
        try:
            for number, cells in rows(lines(file, path.name), separator, only):
                yield number, [] if number in skipped else cells
        except csv.Error:
            raise InputError(f"{path.name}, row {number + 1}: a quote is left open. Close it.", "file") from None


def describe(mark: str) -> str:
    return next((name for name, known in SEPARATORS.items() if known == mark), f'"{mark}"')
