"""The limits that Docker, Kubernetes and Slurm set on a Linux control group, in either version of these."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

ROOT = Path("/")


def memory_limits() -> list[int]:
    """In bytes. The process that passes one is killed."""
    return [size for (size,) in _limits("memory", ["memory.max"], ["memory.limit_in_bytes"])]


def core_limits() -> list[int]:
    """CPU quotas, rounded up to whole cores. More threads than that only wait for each other."""
    quotas = _limits("cpu", ["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"])
    return [math.ceil(quota / period) for quota, period in quotas if quota > 0]


def _limits(controller: str, version2: list[str], version1: list[str]) -> Iterator[list[int]]:
    """The numbers in these files, for this process's group and for each above it."""
    with suppress(OSError):  # not Linux
        for line in (ROOT / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                mount, names = (controller, version1) if controllers else ("", version2)
                for folder in (own := Path(group.lstrip("/")), *own.parents):
                    files = (ROOT / "sys/fs/cgroup" / mount / folder / name for name in names)
                    with suppress(OSError, ValueError):  # a container sees only the top; no limit is spelled `max`
                        yield [int(word) for file in files for word in file.read_text().split()]
