"""What log Z per coordinate tends to as p grows. These need no data."""

from vireg.methods.method import Late, Method, all_of, product_prior
from vireg.model.problem import Setting


def _has_limit(setting: Setting) -> bool | str:
    known = setting.design is not None and (setting.design.iid or setting.design.has_limit)
    return known or "the limit is known for the spiked, bernoulli, anova and iid gaussian designs"


def _iid(setting: Setting) -> bool | str:
    iid = setting.design is not None and setting.design.iid
    return iid or "the replica formula is for the iid design: use `design: gaussian`"


def _well_specified(setting: Setting) -> bool | str:
    return setting.well_specified or "the replica formula needs `signal: prior` and `true_sigma2` equal to `sigma2`"


LIMIT = Method(
    "limit",
    Late("vireg.methods.asymptotic.limit:limit"),
    role="limit",
    standard_units=True,
    revision=2,
    applies=all_of(_has_limit, product_prior),
)
REPLICA = Method(
    "replica",
    Late("vireg.methods.asymptotic.replica:replica"),
    role="limit",
    standard_units=True,
    revision=2,
    columns=("replica_mse", "replica_amp_mse"),
    summaries=False,
    applies=all_of(_iid, _well_specified),
)
