"""The model that `prior` and `sigma2` describe, once p and n are known: one prior and σ², or a family of them."""

import itertools
import math
from collections.abc import Mapping
from functools import lru_cache, partial
from typing import Any, NamedTuple

from vireg.errors import InputError
from vireg.model.data import Data
from vireg.model.families import FEWEST_DF, MOST_DF
from vireg.model.hyperpriors import HYPERPRIORS, Hyperprior, Law, Location, Positive, Probability, Reciprocal, Weight
from vireg.model.outcomes import BINOMIAL
from vireg.model.sparse import LogisticSparse, Sparse
from vireg.model.unknowns import MOST_HYPERPRIORS, Units, Unknown, Unknowns, Values
from vireg.study.config.priors import FIT, SPARSE, Integrated, PriorSection, open_numbers, prior_at
from vireg.study.syntax.document import Key
from vireg.study.syntax.fields import Refusal
from vireg.study.syntax.formulas import LARGEST, Expression

UNKNOWN = "unknown"
MOST_FITTED = 60  # numbers, each of which costs an evaluation in every step of the ascent

# Where `fit` looks for each key's number, and in which of the data's units.
_SCALE, _SHAPE = Positive(1e-6, 1e6, likely=(0.05, 30.0)), Positive(0.02, 500.0, likely=(0.5, 8.0))
RANGES: dict[str, tuple[Law, str]] = {
    "sigma2": (Positive(1e-9, 1e6, likely=(0.02, 1.0)), "variance"),
    "inclusion": (Probability(), "number"),
    "weights": (Weight(), "number"),
    "df": (Positive(FEWEST_DF, MOST_DF, likely=(1.0, 20.0)), "number"),
    **dict.fromkeys(["sd", "scale"], (_SCALE, "coefficient")),
    **dict.fromkeys(["a", "b"], (_SHAPE, "number")),
    **dict.fromkeys(["mean", "low", "high", "values"], (Location(), "coefficient")),
}


class Model(NamedTuple):
    """With unknowns, the prior and σ² are a typical member of the family."""

    prior: Any
    sigma2: float
    unknowns: Unknowns | None = None


@lru_cache(maxsize=256)
def build_model(
    section: PriorSection, sigma2: Any, p: int, n: int, standardized: bool = False, family: str | None = None
) -> Model:
    """`sigma2` is a number, `fit`, `unknown` or a hyperprior."""
    if section.kind == SPARSE:
        return _typical((LogisticSparse if family == BINOMIAL else Sparse).of(p, standardized))
    places = dict(open_numbers(section, ("prior",))) | {("sigma2",): sigma2}
    each = tuple(
        _unknown(path, value, p, n) for path, value in places.items() if not isinstance(value, float | Expression)
    )
    member = partial(_member, section, places, p, n)
    if not each:
        return Model(*member({}, None))
    if section.kind == "sphere":
        raise Refusal("must be a number under the sphere, since only product priors can have unknowns.", ("sigma2",))
    unknowns = Unknowns(each, member)
    _check_counts(unknowns)
    _check_supports(unknowns)
    return _typical(unknowns)


@lru_cache(maxsize=256)
def build_signal(section: PriorSection, true_sigma2: float, p: int, n: int) -> Any:
    numbers = {}
    for path, value in open_numbers(section, ("signal",)):
        if not isinstance(value, Expression):
            raise Refusal("must be known, since the true coefficients are drawn with it. Give a number.", path)
        numbers[path] = evaluate(value, path, p, n, true_sigma2)
    return prior_at(section, numbers, "signal")


def evaluate(value: float | Expression, path: Key, *variables: float) -> float:
    number = float(value(*variables)) if isinstance(value, Expression) else value
    if not abs(number) <= LARGEST:
        raise Refusal(f"`{value}` is over 1e100 or not finite here.", path)
    return number


def _member(
    section: PriorSection, places: Mapping[Key, Any], p: int, n: int, values: Values, data: Data | None
) -> tuple[Any, float]:
    sigma2 = values.get("sigma2", places["sigma2",])
    if not 1 / LARGEST <= sigma2 <= LARGEST:
        raise Refusal(f"a variance must be positive, and between 1e-100 and 1e100, not {sigma2:g}.", ("sigma2",))
    numbers = {
        path: evaluate(value, path, p, n, sigma2) if isinstance(value, Expression) else values[".".join(path)]
        for path, value in places.items()
        if path != ("sigma2",)
    }
    return prior_at(section, numbers, "prior"), sigma2


def _unknown(path: Key, value: Integrated | str, p: int, n: int) -> Unknown:
    key = ".".join(path)
    if value == UNKNOWN:
        return Unknown(key, Reciprocal(), "variance")
    if value == FIT:
        return Unknown(key, *RANGES[path[-2] if path[-1].isdigit() else path[-1]])
    assert isinstance(value, Integrated)
    parameters = [evaluate(each, path, p, n) for each in value.parameters]
    try:
        return Unknown(key, HYPERPRIORS[value.kind](*parameters))
    except InputError as error:
        raise Refusal(f"in `{value.kind}`, {error}", path) from None


def _check_counts(unknowns: Unknowns) -> None:
    integrated = [key for key, law, _ in unknowns.each if not law.fitted]
    if len(integrated) > MOST_HYPERPRIORS:
        message = f"at most {MOST_HYPERPRIORS} numbers can be integrated out, and here are {len(integrated)}"
        raise Refusal(f"{message}: {', '.join(integrated)}. Fix one, or `fit` it.", ("prior",))
    if (fitted := len(unknowns.each) - len(integrated)) > MOST_FITTED:
        raise Refusal(f"at most {MOST_FITTED} numbers can be fitted, and here are {fitted}.", ("prior",))


def _check_supports(unknowns: Unknowns) -> None:
    """Every corner of the hyperpriors' support must make a prior."""
    ends = [
        [max(law.limits[0], -200.0), min(law.limits[1], 200.0)] if isinstance(law, Hyperprior) else [z]
        for (_, law, _), z in zip(unknowns.each, unknowns.starts(1)[0], strict=True)
    ]
    for corner in itertools.product(*ends):
        try:
            unknowns.member(unknowns.values(corner, Units()), None)
        except Refusal as refusal:
            laws = {key: law for key, law, _ in unknowns.each if isinstance(law, Hyperprior)}
            key = refusal.key if refusal.key in laws else next(iter(laws))
            low, high = laws[key].support
            span = f"from {low:g} to {high:g}" if math.isfinite(high) else "over all positive numbers"
            message = f"its hyperprior ranges {span}, which is more than it can be: {str(refusal).rstrip('.')}."
            raise Refusal(message, tuple(key.split("."))) from None


def _typical(unknowns: Unknowns) -> Model:
    return Model(*unknowns.member(unknowns.values(unknowns.starts(1)[0], Units()), None), unknowns)
