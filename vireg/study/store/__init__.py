"""Reading results, and adding to them so that a kill at any moment loses nothing.

A method's result goes at once into a part. `merge` writes the results file's records and the parts into a new file,
renames that over the old one, and only then deletes the parts that it took. Merges take turns through a lock, which
dies with its holder. Readers need none: they read the parts first and the file last, so a run that is merged in
between is met at least once, and `ledger.combine` counts it once.
"""

import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from vireg.errors import InputError
from vireg.study.records import Run
from vireg.study.store import hdf5, ledger, parts, sharing
from vireg.study.store.ledger import ARRAYS, SUMMARIES, Ledger
from vireg.study.store.packing import Packer, unpack
from vireg.study.store.stored import Stored


def read(paths: Iterable[str | Path], runs: Iterable[Run] | None = None) -> Stored:
    """The runs of the results files, merged or not, each counted once; or only what `runs` ask for."""
    files = [Path(path) for path in paths]
    records = load(files)
    return Stored.from_ledger(
        records if runs is None else ledger.narrow(records, runs), partial(load, [file.absolute() for file in files])
    )


def load(
    paths: Sequence[Path], arrays_of: set[str] | frozenset[str] = frozenset(), kinds: Sequence[str] = SUMMARIES
) -> Ledger:
    """The records of the results files and their parts, with these kinds of arrays for the named runs."""
    ledgers = []
    for path in paths:
        unmerged = ledger.from_records(
            record | {name: unpack(record[name], numbers) for name in kinds if record["run"] in arrays_of}
            for record, numbers in parts.load(parts.listed(parts.folder(path)))
        )
        ledgers += [hdf5.read(path, arrays_of, kinds), unmerged]
    return ledger.combine(ledgers)


def find(folder: Path) -> tuple[list[Path], list[str]]:
    """The results files in a folder, and why each other .h5 file cannot be read."""
    found, faults = [], []
    for path in sorted(folder.glob("*.h5")):
        try:
            with hdf5.opened(path):
                found.append(path)
        except InputError as error:
            faults.append(str(error))
    return found, faults


def check_writable(path: Path) -> None:
    """Refuse, touching nothing, a path that results cannot be added to."""
    real = path.resolve()
    if not os.path.isdir(real.parent):
        raise InputError(f"cannot write {path}: there is no folder {real.parent}. Make it, or name another file.")
    if os.path.exists(real):
        with hdf5.opened(path):
            pass
    for needed in (real.parent, real, parts.folder(real)):
        if os.path.exists(needed) and not os.access(needed, os.W_OK):
            raise InputError(f"cannot write {path}: {needed} is read-only. Name another file.")


def merge(
    path: Path,
    requests: Ledger | None = None,
    wanted: Iterable[Run] | None = None,
    say: Callable[[str], object] = lambda text: None,
) -> Ledger:
    """Move the parts, and any new requests, into the results file. Returns all its records.

    Given the runs that are now `wanted`, it forgets the others that stopped commands asked for and never did.
    """
    real = path.resolve()
    draft = sharing.beside(real, "draft")
    with sharing.turn(real, say):
        taken = parts.listed(parts.folder(real))
        held = hdf5.read(real) if real.exists() else ledger.from_records([])
        if wanted is not None:
            keys = {(run.key, task.key) for run in wanted for task in run.tasks}
            held = ledger.without_abandoned(held, sharing.at_work(real), keys)
        try:
            with ThreadPoolExecutor(1) as aside:  # Ctrl-C reaches only the main thread, and would fail a write in HDF5
                records = aside.submit(_write, draft, real, held, requests, taken).result()
            try:
                sharing.replace(draft, real)
            except PermissionError:
                say(f"{path} is held by another program, so new results stay in {parts.folder(real).name} for now.")
                return records
        finally:
            draft.unlink(missing_ok=True)
        parts.discard(parts.folder(real), taken)
    return records


def _write(draft: Path, path: Path, held: Ledger, requests: Ledger | None, taken: list[Path]) -> Ledger:
    draft.unlink(missing_ok=True)  # a killed command's, perhaps another user's
    draft.touch()
    sharing.inherit(path, draft)
    with hdf5.writing(draft, previous=path) as writer:
        new = _pack(taken, ledger.settled(held), Packer(writer.append, writer.size))
        records = ledger.combine([held, *([requests] if requests else []), new])
        writer.finish(records)
    return records


def _pack(taken: list[Path], settled: set[tuple[str, str]], packer: Packer) -> Ledger:
    """The parts' records, with their arrays moved into the new file, one part in memory at a time."""
    records = []
    for record, numbers in parts.load(taken):
        if (record["run"], record["task"]) not in settled:
            records.append(record | {name: packer.pack(unpack(record[name], numbers)) for name in ARRAYS})
    return ledger.from_records(records)
