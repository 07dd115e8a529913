"""Results that wait to be merged: a small file each, in the folder NAME.h5.parts.

A part is written under another name and renamed, so that it is whole or absent, and it is never changed. It holds a
checksum, a line of JSON and its arrays' bytes, since even the smallest HDF5 file costs more than a tiny run does. The
checksum exposes a part that a power cut left short; its result then counts as not done.
"""

import json
import uuid
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from sys import intern

import numpy as np

from vireg.errors import InputError
from vireg.model.arrays import Array
from vireg.study.store import sharing
from vireg.study.store.ledger import ADDED, ARRAYS, JSON, Record
from vireg.study.store.packing import Packer


def folder(results: Path) -> Path:
    results = results.resolve() if results.is_symlink() else results.absolute()
    return results.with_name(f"{results.name}.parts")


def save(results: Path, records: list[Record]) -> None:
    numbers: list[Array] = []
    packer = Packer(numbers.append)
    header = json.dumps([record | {name: packer.pack(record[name]) for name in ARRAYS} for record in records])
    body = b"".join([header.encode(), b"\n", *(array.data for array in numbers)])
    results_parts = folder(results)
    while True:
        draft = results_parts / f"{uuid.uuid4().hex}.draft"
        try:
            draft.write_bytes(_checksum(body) + body)
            sharing.inherit(results, draft)
            return sharing.replace(draft, draft.with_suffix(".part"))
        except FileNotFoundError:  # this is the first part, or another command's merge tidied it away
            results_parts.mkdir(exist_ok=True)
            sharing.inherit(results, results_parts)


def listed(results_parts: Path) -> list[Path]:
    try:
        return [path for path in results_parts.iterdir() if path.suffix in (".part", ".draft")]
    except FileNotFoundError:
        return []
    except OSError as error:
        raise InputError(f"cannot read {results_parts}: {error.strerror}") from error


def load(paths: list[Path]) -> Iterator[tuple[Record, Array]]:
    """Each record of the whole parts, with the numbers that its places refer to."""
    for path in (path for path in paths if path.suffix == ".part"):
        with suppress(FileNotFoundError):  # merged since it was listed
            content = path.read_bytes()
            if content[:8] == _checksum(body := content[8:]):
                header, _, numbers = body.partition(b"\n")
                for record in (ADDED | each for each in json.loads(header)):
                    yield record | {name: intern(record[name]) for name in JSON}, np.frombuffer(numbers, "<f8")


def discard(results_parts: Path, paths: list[Path]) -> None:
    for path in paths:
        with suppress(FileNotFoundError, PermissionError):  # on Windows, a reader has it open: the next merge takes it
            path.unlink()
    with suppress(OSError):  # absent, or another command is filling it
        results_parts.rmdir()


def _checksum(body: bytes) -> bytes:
    return b"%08x" % zlib.crc32(body)
