"""A file for HDF5 to write through, which never tells it of a failure.

After a failed write, as on a full disk, HDF5 cannot close its file, and the process later crashes. So from the first
failure the draft goes on in memory, and the error is raised once HDF5 has let go.
"""

import io
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any


class Draft:
    def __init__(self, path: Path) -> None:
        self.disk = path.open("w+b", buffering=0)
        self.stream: io.FileIO | io.BytesIO = self.disk
        self.error: OSError | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)

    def write(self, data: Any) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[self._attempt(lambda stream, rest=rest: stream.write(rest)) :]

    def truncate(self, size: int) -> None:
        self._attempt(lambda stream: stream.truncate(size))

    def commit(self) -> None:
        """Wait until the draft is on the disk, or raise what kept it from there."""
        if self.error:
            raise self.error
        os.fsync(self.disk.fileno())
        if sys.platform == "darwin":  # there, `fsync` reaches only the drive's own cache
            import fcntl

            with suppress(OSError):  # a network drive
                fcntl.fcntl(self.disk, fcntl.F_FULLFSYNC)

    def close(self) -> None:
        self.disk.close()

    def _attempt(self, action: Callable[..., int]) -> int:
        try:
            return action(self.stream)
        except OSError as error:
            position = self.disk.tell()
            self.disk.seek(0)
            self.error, self.stream = error, io.BytesIO(self.disk.readall())
            self.stream.seek(position)
            return action(self.stream)
