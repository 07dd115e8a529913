"""The inner loops, compiled by numba, and the folder that keeps them between runs.

numba notices a change only in a cached function's own file, and would run stale code after a change to a callee. The
folder is therefore named by a hash of this whole package.
"""

import hashlib
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import nullcontext
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from vireg import progress

BLOCK = 64  # coordinates whose fields come from one matrix product
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}


@cache
def cache_folder() -> Path:
    digest = hashlib.sha256(f"{sys.version} {__file__} {getattr(find_spec('numba'), 'origin', '')}".encode())
    for source in sorted(Path(__file__).parent.glob("*.py")):
        digest.update(source.read_bytes() + str(source.stat().st_mtime).encode())
    base = os.environ.get("NUMBA_CACHE_DIR") or os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(base, "vireg", digest.hexdigest()[:16])


def can_keep() -> bool:
    """Whether kernels can be saved. Only trying tells, since on Windows `os.access` passes every folder."""
    try:
        cache_folder().mkdir(parents=True, exist_ok=True)
        (cache_folder() / "writable").write_bytes(b"")
    except OSError:
        return False
    return True


def is_compiled() -> bool:
    """Whether any kernel has been kept."""
    return any(cache_folder().glob("*/*.nbi"))


class _Preparing:
    """Compiles or loads each kernel when it is first called, so that a run pays only for those that it needs.

    Processes take turns, since numba's cache is not safe for two writers. The second then finds the kernel there.
    """

    def __init__(self) -> None:
        self.seconds, self._lock, self._depth = 0.0, threading.RLock(), 0

    def __call__(self, compile_for: Callable[[Any], Any], signature: Any) -> Any:
        from filelock import FileLock

        with self._lock:
            if self._depth:  # one kernel calls another
                return compile_for(signature)
            progress.report("preparing the compiled code")
            start, self._depth = time.perf_counter(), 1
            try:
                with FileLock(cache_folder() / "lock") if can_keep() else nullcontext():
                    return compile_for(signature)
            finally:
                self.seconds, self._depth = self.seconds + time.perf_counter() - start, 0


PREPARING = _Preparing()


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls. It releases the GIL, and is cached if the folder can be written."""
    import numba

    from vireg.compiled.keeping import MendingCache

    compiled: Any = numba.njit(nogil=True, **_OPTIONS)(function)
    compiled.compile = partial(PREPARING, compiled.compile)
    if can_keep():
        config: Any = numba.config
        users_folder, config.CACHE_DIR = config.CACHE_DIR, str(cache_folder())
        try:
            compiled._cache = MendingCache(function)  # as `cache=True` does with numba's own class
        finally:
            config.CACHE_DIR = users_folder
    return compiled


def routine(function: Callable[..., Any], inline: bool = False) -> Any:
    """Compile a function that only kernels call. It must not allocate, so it can skip reference counting."""
    import numba

    options: dict[str, Any] = _OPTIONS | {"no_cpython_wrapper": True, "_nrt": False, "forceinline": inline}
    compiled: Any = numba.njit(**options)(function)
    typed = compiled.get_call_template  # numba would compile it anew for every constant that it is called with
    compiled.get_call_template = lambda kinds, keywords: typed(tuple(map(numba.types.unliteral, kinds)), keywords)
    return compiled


def inlined(function: Callable[..., Any]) -> Any:
    return routine(function, inline=True)
