"""Approximations that optimise: mean field, TAP and expectation propagation; and one that is given."""

from vireg.methods.exact import SPHERE
from vireg.methods.method import Late, Method, Option, all_of, cost_of, fits_dense, on_sphere, product_prior
from vireg.model.outside import OutsideFit

NMF = Method(
    "nmf",
    Late("vireg.methods.approximate.nmf:nmf"),
    role="bound",
    standard_units=True,
    label="NMF",
    weighted=True,
    revision=2,
    options={"checks": Option(bool, True), "oracle": Option(bool, False)},
    columns=("tr_a2_per_p", "a_norm", "a_row_sum", "certified", "nmf_optima", "gap_bound"),
    variants={on_sphere: SPHERE | {"run": Late("vireg.methods.approximate.sphere:naive")}},
)
TAP = Method(
    "tap",
    Late("vireg.methods.approximate.tap:tap"),
    standard_units=True,
    label="TAP",
    revision=2,
    uses=("nmf",),
    options={"oracle": Option(bool, False)},
    columns=("tap_optima",),
    variants={on_sphere: SPHERE | {"run": Late("vireg.methods.approximate.sphere:tap")}},
)
EP = Method(
    "ep",
    Late("vireg.methods.approximate.ep:ep"),
    standard_units=True,
    label="EP",
    weighted=True,
    revision=2,
    uses=("nmf",),
    applies=all_of(product_prior, fits_dense),
    cost=cost_of(matrices=4),
)
OUTSIDE = Method(
    "outside",
    Late("vireg.methods.approximate.outside:outside"),
    role="bound",
    label="outside fit",
    options={"file": Option(OutsideFit)},
    weighted=True,
)
