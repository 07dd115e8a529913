"""Monte Carlo estimates of log Z and of the posterior."""

from functools import partial

from vireg.methods.method import Cost, Late, Method, Option, all_of, fits_dense, product_prior
from vireg.model.problem import Setting

OPTIONS = {
    "se": Option(float, positive=True),
    "budget": Option(int, positive=True),
    "summary_se": Option(float, positive=True),  # its default differs with unknowns
}


def sampling_cost(setting: Setting, matrices: int = 0) -> Cost:
    """Beside any dense matrices, the chains and the kept states, whose number is capped."""
    p = setting.p
    return Cost(8 * matrices * p**2 + 300 * p + min(300_000 * p, 300_000_000 + 1000 * p), 1000)


AIS = Method(
    "ais",
    Late("vireg.methods.sampling.ais:ais"),
    role="estimate",
    standard_units=True,
    label="AIS",
    weighted=True,
    revision=2,
    uses=("nmf",),
    options=OPTIONS | {"start": Option(("auto", "nmf", "prior"), "auto")},
    columns=("ais_upper",),
    cost=sampling_cost,
    suits="suits many modes",
)
SIS = Method(
    "sis",
    Late("vireg.methods.sampling.sis:sis"),
    role="estimate",
    standard_units=True,
    label="SIS",
    weighted=True,
    revision=2,
    uses=("nmf", "ep", "ais"),
    options=OPTIONS,
    applies=all_of(product_prior, fits_dense),
    cost=partial(sampling_cost, matrices=5),
    suits="suits correlated columns",
)
