"""Log Z by closed form, enumeration or quadrature."""

import math

from vireg.methods.method import Cost, Late, Method, cost_of, fits_dense, on_sphere
from vireg.model.couplings import LARGEST_DENSE
from vireg.model.priors import Prior
from vireg.model.problem import Setting


def is_gaussian_mixture(prior: Prior) -> bool:
    """Whether it is made of atoms and normals alone."""
    whole = all(piece.low == -math.inf and piece.high == math.inf and piece.curvature > 0 for piece in prior.pieces)
    return whole and not prior.curves


def _cost(setting: Setting) -> Cost:
    """Only the normal prior's route holds a dense factor, and only where XᵀX has no much smaller one."""
    p, n, design = setting.p, setting.n, setting.design
    low_rank = 2 * n < p or (design is not None and design.entries(p, n) <= 2 * p)
    return cost_of(matrices=int(setting.prior.is_normal and not low_rank and p <= LARGEST_DENSE))(setting)


# Every method for the sphere works in the basis of J's eigenvectors.
SPHERE = {"applies": fits_dense, "cost": cost_of(matrices=5)}

EXACT = Method(
    "exact",
    Late("vireg.methods.exact.routes:exact"),
    role="exact",
    standard_units=True,
    revision=2,
    weighted=True,
    cost=_cost,
    suits="says at once if it does not apply",
    variants={on_sphere: SPHERE | {"run": Late("vireg.methods.exact.sphere:exact")}},
)
