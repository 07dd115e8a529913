"""The HDF5 results file. No other module knows its layout, which docs/results-file.md describes.

Every dataset is a column at the root, with a dimension scale on each axis, so that xarray and R read the file as
netCDF. A file is written once and never changed: `store` replaces it whole.
"""

import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from vireg.errors import InputError
from vireg.model.arrays import Array
from vireg.study.store.draft import Draft
from vireg.study.store.ledger import ADDED, JSON, SUMMARIES, TEXT, TYPES, Ledger
from vireg.study.store.packing import unpack

FORMAT, VERSION = "vireg results", 2
MATRICES = ("column", "statistic")
CHUNK = 4096
BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable."  # netCDF's own mark


@contextmanager
def opened(path: Path) -> Iterator[h5py.File]:
    """A results file that this release can read. Going through a Python file ignores the locks of viewers."""
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise InputError(f"{path} is not a regular file. Name a results file.")
        with path.open("rb") as stream, h5py.File(stream) as file:
            if str(file.attrs.get("format")) != FORMAT:
                raise InputError(f"{path} is an HDF5 file, but not a vireg results file. Name another file.")
            if str(version := file.attrs["format_version"]) not in map(str, range(1, VERSION + 1)):
                raise InputError(
                    f"{path} has format version {version}; this vireg reads up to {VERSION}. Upgrade vireg."
                )
            yield file
    except InputError:
        raise
    except (OSError, KeyError, IndexError, ValueError, RuntimeError) as error:
        if isinstance(error, OSError) and error.errno:
            raise InputError(f"cannot read {path}: {error.strerror}") from error
        raise InputError(f"{path} is not a vireg results file, or is damaged. Name another file.") from error


def read(path: Path, arrays_of: set[str] | frozenset[str] = frozenset(), kinds: Sequence[str] = SUMMARIES) -> Ledger:
    """The file's records, with these kinds of arrays for the named runs."""
    with opened(path) as file:
        lacking = ADDED if file.attrs["format_version"] == 1 else {}
        ledger = {name: _values(file[name]) for name in TYPES if name not in lacking}
        for name in ledger.keys() & JSON:
            ledger[name] = _values(file[f"{name}_json"])[ledger[name]]
        ledger |= {name: np.full(len(ledger["run"]), value, object) for name, value in lacking.items()}
        for name in MATRICES:
            columns = zip(_values(file[name]), _values(file[f"{name}_values"]).T, strict=True)
            ledger |= {f"{name}:{label}": column for label, column in columns}
        numbers = file["numbers"]
        for row, run in enumerate(ledger["run"]):
            if run in arrays_of:
                for name in kinds:
                    ledger[name][row] = unpack(ledger[name][row], numbers)
        return ledger


class Writer:
    """A new file that begins with the numbers of the file that it will replace, so that places in them stay true."""

    def __init__(self, file: h5py.File, previous: Path) -> None:
        self.file = file
        if previous.exists():
            with previous.open("rb") as stream, h5py.File(stream) as old:
                file.copy(old["numbers"], "numbers", without_attrs=True)
        else:
            file.create_dataset("numbers", (0,), float, maxshape=(None,), chunks=(CHUNK,), fletcher32=True)
        self.numbers = file["numbers"]
        self.size = self.written = len(self.numbers)
        self.buffer: list[Array] = []

    def append(self, values: Array) -> None:
        self.buffer.append(values)
        self.size += len(values)
        if self.size - self.written > 64 * CHUNK:
            self._flush()

    def finish(self, ledger: Ledger) -> None:
        self._flush()
        self.file.attrs.update(format=FORMAT, format_version=VERSION)
        self.numbers.dims[0].attach_scale(self._dimension("number", self.size))
        record = self._dimension("record", len(ledger["run"]))
        for name in TYPES:
            column = ledger[name]
            if name in JSON:
                texts = {text: index for index, text in enumerate(dict.fromkeys(column))}
                self._add(f"{name}_json", _text(texts), self._dimension(f"{name}_index", len(texts)))
                column = np.array([texts[text] for text in column], np.int64)
            self._add(name, _text(column) if name in TEXT else column, record)
        for name in MATRICES:
            held = [column for column in ledger if column.startswith(f"{name}:")]
            labels = self._add(name, _text(column.removeprefix(f"{name}:") for column in held))
            labels.make_scale(name)
            matrix = np.array([ledger[column] for column in held]).reshape(len(held), len(record))
            self._add(f"{name}_values", matrix.T, record, labels)

    def _flush(self) -> None:
        self.numbers.resize((self.size,))
        self.numbers[self.written :] = np.concatenate([[], *self.buffer])
        self.written, self.buffer = self.size, []

    def _dimension(self, name: str, size: int) -> h5py.Dataset:
        scale = self.file.create_dataset(name, (size,), "f4")  # never written, so it takes no room
        scale.make_scale(BARE_DIMENSION)
        return scale

    def _add(self, name: str, values: Array, *scales: h5py.Dataset) -> h5py.Dataset:
        options: dict[str, Any] = {"compression": 1} if values.size > CHUNK else {}
        dtype = h5py.string_dtype() if values.dtype == object else values.dtype
        dataset = self.file.create_dataset(name, data=values, dtype=dtype, **options)
        for axis, scale in enumerate(scales):
            dataset.dims[axis].attach_scale(scale)
        return dataset


@contextmanager
def writing(path: Path, previous: Path) -> Iterator[Writer]:
    """A new file at `path`, which is on the disk when the block ends."""
    with closing(Draft(path)) as draft:
        with h5py.File(draft, "w") as file:
            yield Writer(file, previous)
        draft.commit()


def _values(dataset: h5py.Dataset) -> Array:
    return dataset.asstr()[:] if dataset.dtype == object else dataset[:]


def _text(texts: Iterable[str]) -> Array:
    """HDF5 text holds neither NUL nor lone surrogates, and an exception's message may have both."""
    return np.array([text.replace("\0", r"\x00").encode(errors="backslashreplace") for text in texts], object)
