"""Sharing a results file with other commands, other users and viewers.

Every lock here is the operating system's, so it dies with its holder.
"""

import os
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from filelock import BaseFileLock

PATIENCE = 1.0  # seconds for which another program's hold on a file is taken to be a passing one
CLAIM = ".running"


def beside(results: Path, ending: str) -> Path:
    return results.with_name(f".{results.name}.{ending}")


@contextmanager
def turn(results: Path, on_wait: Callable[[str], object]) -> Iterator[None]:
    """The sole right to replace the file. `on_wait` is told of a long wait, and may raise to end it."""
    from filelock import Timeout

    lock = _lock(results, beside(results, "lock"))
    try:
        held = lock.acquire(timeout=PATIENCE)
    except Timeout:
        on_wait(f"Waiting for another command to finish writing {results.name}: it holds the lock {lock.lock_file}.")
        held = lock.acquire()
    with held:
        inherit(results, Path(lock.lock_file))
        yield


@contextmanager
def claim(results: Path, asked: float) -> Iterator[None]:
    """Show, for as long as the block lasts, that the command which began at `asked` is still at work."""
    results = results.resolve()
    path = beside(results, f"{asked!r}-{os.getpid()}{CLAIM}")
    try:
        with _lock(results, path):
            inherit(results, path)
            yield
    finally:
        with suppress(OSError):
            path.unlink()


def at_work(results: Path) -> set[float]:
    """When each command that holds a claim began. The claims of killed commands are cleared away."""
    prefix, began = beside(results, "").name, set()
    for path in results.parent.iterdir():
        if path.name.startswith(prefix) and path.suffix == CLAIM:
            with suppress(ValueError):  # a claim on a file with a longer name
                asked = float(path.stem.removeprefix(prefix).partition("-")[0])
                try:
                    with _lock(results, path).acquire(blocking=False):
                        pass
                    path.unlink(missing_ok=True)
                except OSError:
                    began.add(asked)
    return began


def inherit(results: Path, new: Path) -> None:
    """Give a new file or folder the group and the permissions of the results file, as far as this user may."""
    if results.exists():
        status = results.stat()
        if hasattr(os, "chown"):
            with suppress(OSError):
                os.chown(new, -1, status.st_gid)
                os.chown(new, status.st_uid, -1)  # only root may, and must not take a user's file from them
        mode = stat.S_IMODE(status.st_mode)
        with suppress(OSError):
            new.chmod(mode | (mode & 0o444) >> 2 if new.is_dir() else mode)  # who may read a folder may enter it


def replace(draft: Path, path: Path) -> None:
    """Rename a file over another. Windows refuses while any program, even a virus scanner, has either one open."""
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        with suppress(PermissionError):
            return os.replace(draft, path)
        time.sleep(0.02)
    os.replace(draft, path)


def _lock(results: Path, path: Path) -> "BaseFileLock":
    from filelock import FileLock

    return FileLock(path, mode=stat.S_IMODE(results.stat().st_mode)) if results.exists() else FileLock(path)
