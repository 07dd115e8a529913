"""The table of methods. Each is the function of that name in the module of that name, imported when first used."""

from typing import NamedTuple


class Method(NamedTuple):
    module: str
    revision: int  # rises whenever a change alters the method's numbers
    needs_data: bool = True  # if not, it takes a Setting in place of a Problem
    random: bool = False  # if so, it takes `rng`
    options: tuple[str, ...] = ()
    matrices: int = 0  # the dense p × p arrays that it cannot do without


METHODS = {
    "nmf": Method("approximate.nmf", 1, options=("checks",)),
    "tap": Method("approximate.tap", 1),
    "ep": Method("approximate.ep", 1, matrices=4),
    "exact": Method("exact.routes", 1),
    "ais": Method("sampling.ais", 1, random=True, options=("se", "budget", "start")),
    "sis": Method("sampling.sis", 1, random=True, options=("se", "budget"), matrices=5),
    "limit": Method("asymptotic.limit", 1, needs_data=False),
    "replica": Method("asymptotic.replica", 1, needs_data=False),
}
