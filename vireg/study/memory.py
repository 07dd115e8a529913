"""How much memory this process may use: the machine's, or less in a container or a batch job."""

from functools import cache

import psutil

from vireg.errors import InputError
from vireg.model.couplings import LARGEST_DENSE, LowRank
from vireg.model.data import Data
from vireg.study import cgroups


@cache
def total_memory() -> int:
    return min([psutil.virtual_memory().total, *cgroups.memory_limits()])


def available_memory() -> int:
    """What is free for runs. A group's own count of its use is no guide, since that includes cached files."""
    return min(psutil.virtual_memory().available, total_memory() - psutil.Process().memory_info().rss)


def require_memory(size: float, purpose: str, key: str | None = None, remedy: str = "") -> None:
    if size > (total := total_memory()):
        owner = "machine has" if total == psutil.virtual_memory().total else "job or container may use"
        shortage = f"{purpose} needs about {size / 1e9:,.1f} GB of memory, and this {owner} {total / 1e9:,.1f} GB."
        raise InputError(f"{shortage} {remedy}".strip(), key)


def footprint(data: Data) -> tuple[int, int]:
    """The peak bytes of holding observed data in the forms that methods use, and the multiply-adds in one product."""
    gram, square = data.gram, data.gram.p**2
    if not isinstance(gram, LowRank):
        return 24 * int(gram.cost), int(gram.cost)  # XᵀX, J, and a sampler's copy
    formed = square if square <= gram.cost and gram.p <= LARGEST_DENSE else 0
    return 24 * gram.left.size + 16 * formed, formed or 2 * gram.left.size  # X, and a sampler's or a solver's copies
