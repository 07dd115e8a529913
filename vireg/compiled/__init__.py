"""The inner loops, compiled by numba, and the folder that keeps them between runs.

numba notices a change only in a cached function's own file, and would run stale code after a change to a callee. The
folder is therefore named by a hash of this whole package.
"""

import hashlib
import os
import sys
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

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


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls. It releases the GIL, and is cached if the folder can be written."""
    import numba

    from vireg.compiled.keeping import MendingCache

    compiled: Any = numba.njit(nogil=True, **_OPTIONS)(function)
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
    return numba.njit(**options)(function)


def inlined(function: Callable[..., Any]) -> Any:
    return routine(function, inline=True)
