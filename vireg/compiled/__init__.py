"""The inner loops, compiled by numba, and the folder that keeps them between runs.

numba notices a change only in a cached function's own file, and would run stale code after a change to a callee. The
folder is therefore named by a hash of this whole package.
"""

import contextlib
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


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls. It releases the GIL, and is cached if the folder can be written."""
    import numba

    with contextlib.suppress(OSError):
        cache_folder().mkdir(parents=True, exist_ok=True)
    config: Any = numba.config
    users_folder, config.CACHE_DIR = config.CACHE_DIR, str(cache_folder())
    try:
        return numba.njit(nogil=True, cache=os.access(cache_folder(), os.W_OK), **_OPTIONS)(function)
    finally:
        config.CACHE_DIR = users_folder


def routine(function: Callable[..., Any], inline: bool = False) -> Any:
    """Compile a function that only kernels call. It must not allocate, so it can skip reference counting."""
    import numba

    options: dict[str, Any] = _OPTIONS | {"no_cpython_wrapper": True, "_nrt": False, "forceinline": inline}
    return numba.njit(**options)(function)


def inlined(function: Callable[..., Any]) -> Any:
    return routine(function, inline=True)
