"""Log Z by closed form, enumeration or quadrature."""

from vireg.methods.method import WARM_UP, Late, Method, cost_of, fits_dense, on_sphere

# Every method for the sphere works in the basis of J's eigenvectors.
SPHERE = {"applies": fits_dense, "cost": cost_of(matrices=5), "warm_up": None}

EXACT = Method(
    "exact",
    Late("vireg.methods.exact.routes:exact"),
    role="exact",
    revision=2,
    suits="says at once if it does not apply",
    warm_up=WARM_UP,
    variants={on_sphere: SPHERE | {"run": Late("vireg.methods.exact.sphere:exact")}},
)
