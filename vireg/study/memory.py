"""How much memory this process may use: the machine's, or less in a container or a batch job.

Docker, Kubernetes and Slurm all set their limit on a Linux control group, and kill the process that passes it.
"""

from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

from vireg.errors import InputError


@cache
def total_memory() -> int:
    return min([psutil.virtual_memory().total, *cgroup_limits(Path("/"))])


def available_memory() -> int:
    """What is free for runs. A group's own count of its use is no guide, since that includes cached files."""
    return min(psutil.virtual_memory().available, total_memory() - psutil.Process().memory_info().rss)


def require_memory(size: float, purpose: str, key: str | None = None, remedy: str = "") -> None:
    if size > (total := total_memory()):
        owner = "machine has" if total == psutil.virtual_memory().total else "job or container may use"
        shortage = f"{purpose} needs about {size / 1e9:,.1f} GB of memory, and this {owner} {total / 1e9:,.1f} GB."
        raise InputError(f"{shortage} {remedy}".strip(), key)


def cgroup_limits(root: Path) -> list[int]:
    """The limits on this process's group and on those above it, under either version of control groups."""
    limits = []
    with suppress(OSError):  # not Linux
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers in ("", "memory"):
                name = "memory.limit_in_bytes" if controllers else "memory.max"
                for folder in (own := Path(group.lstrip("/")), *own.parents):
                    with suppress(OSError, ValueError):  # a container sees only the top; no limit is spelled `max`
                        limits.append(int((root / "sys/fs/cgroup" / controllers / folder / name).read_text()))
    return limits
