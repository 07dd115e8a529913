"""The `prior` section of a config. Its keys and defaults are those of the constructors in PRIORS.

Any number in it may be a formula in p, n and sigma2, `fit`, or a hyperprior. So may `sigma2` itself.
"""

import inspect
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated, Any

from pydantic import BeforeValidator, PlainSerializer, PlainValidator, create_model, model_validator

from vireg.errors import InputError
from vireg.model.families import PRIORS
from vireg.model.hyperpriors import HYPERPRIORS
from vireg.study.syntax import fields
from vireg.study.syntax.document import Key
from vireg.study.syntax.fields import SPELLED, Refusal, Section, choice, dump, formula, listed, of_kind, path_of
from vireg.study.syntax.formulas import LARGEST, Expression

FIT, SPARSE = "fit", "sparse"
SIZES = ("p", "n")
VARIABLES = (*SIZES, "sigma2")


@dataclass(frozen=True)
class Integrated:
    """A hyperprior as it was written."""

    kind: str
    parameters: tuple[float | Expression, ...]


class PriorSection(Section):
    kind: str


class SparseSection(PriorSection):
    @model_validator(mode="before")
    @classmethod
    def _no_keys(cls, value: Any) -> Any:
        for key in value.keys() - {"kind"}:
            raise Refusal("`sparse` has nothing to choose. To set numbers yourself, use `spike_slab`.", (key,))
        return value


def known(value: Any, variables: tuple[str, ...] = VARIABLES) -> float | Expression:
    """A number, or a formula that uses some of the variables."""
    if isinstance(value, float) and abs(value) <= LARGEST:
        return fields.number(value)
    parsed = formula(value, *variables)
    return parsed if parsed.used else fields.number(value)


def hyperparameter(value: Any, variables: tuple[str, ...] = VARIABLES) -> float | Expression | Integrated | str:
    if isinstance(value, dict):
        return _hyperprior(value)
    word = value.strip().lower() if isinstance(value, str) else ""
    if word == FIT:
        return FIT
    if re.fullmatch("[a-z_]{3,}", word) and word not in ("nan", "inf", "infinity", "true", "false", "yes", "off"):
        raise fields.wrong(value, "a number, a formula, `fit`, or a hyperprior such as {log_uniform: [0.01, 1]}")
    return known(value, variables)


def _hyperprior(value: dict[str, Any]) -> Integrated:
    if len(value) != 1:
        raise fields.wrong(value, f"a number, or one hyperprior such as {{beta: [1, 8]}} ({', '.join(HYPERPRIORS)})")
    ((name, given),) = value.items()
    kind = choice(name, HYPERPRIORS)
    if not isinstance(given, list) or len(given) != 2:
        raise Refusal(f"takes two numbers. Write {{{kind}: [a, b]}}.", (name,))
    return Integrated(kind, tuple(known(each, SIZES) for each in given))


def spell(value: Any) -> Any:
    """As JSON types."""
    if isinstance(value, Integrated):
        return {value.kind: spell(value.parameters)}
    if isinstance(value, tuple):
        return [spell(item) for item in value]
    return value.text if isinstance(value, Expression) else value


def open_numbers(value: Any, path: Key = ()) -> Iterator[tuple[Key, Any]]:
    """Each formula, `fit` and hyperprior in a section, with its place. `weights: fit` is one `fit` for each weight."""
    if isinstance(value, PriorSection):
        for key, item in _arguments(value).items():
            yield from open_numbers(item, (*path, key))
    elif isinstance(value, tuple):
        for index, item in enumerate(value):
            yield from open_numbers(item, (*path, str(index)))
    elif isinstance(value, Integrated) or value == FIT or (isinstance(value, Expression) and path[-1] != "v"):
        yield path, value


def _arguments(section: PriorSection) -> dict[str, Any]:
    given = {key: value for key, value in section if key != "kind" and value is not None}
    if given.get("weights") == FIT:
        given["weights"] = (FIT,) * len(given["components" if "components" in given else "values"])
    return given


def build_prior(section: PriorSection, numbers: Mapping[Key, float], path: Key = ()) -> Any:
    """`numbers` has a value for each of the `open_numbers`."""

    def live(value: Any, place: Key) -> Any:
        if isinstance(value, tuple):
            return [live(item, (*place, str(index))) for index, item in enumerate(value)]
        if isinstance(value, PriorSection):
            return _constant_prior(value) if _is_constant(value) else build_prior(value, numbers, place)
        return numbers.get(place, value)

    given = {key: live(value, (*path, key)) for key, value in _arguments(section).items()}
    try:
        return PRIORS[section.kind](**given)
    except InputError as error:
        raise Refusal(str(error), (*path, *path_of(error))) from None


@lru_cache(maxsize=256)
def _is_constant(section: PriorSection) -> bool:
    return not any(open_numbers(section))


@lru_cache(maxsize=256)
def _constant_prior(section: PriorSection) -> Any:
    return build_prior(section, {})


def prior_at(section: PriorSection, numbers: Mapping[Key, float], name: str) -> Any:
    """The prior of the config's key `name`."""
    return build_prior(section, numbers, (name,)) if numbers else _constant_prior(section)


def part(value: Any) -> PriorSection:
    """A law of one coefficient, or the sphere."""
    section = model(value)
    if section.kind == SPARSE:
        raise InputError("`sparse` is a whole model, so it can only be the `prior`. Use `spike_slab` here.")
    return section


def model(value: Any) -> PriorSection:
    section = of_kind(value, PRIOR_KINDS)
    if section.kind != SPARSE and _is_constant(section):
        _constant_prior(section)  # the constructor has the last word
    return section


def _weights(value: Any) -> tuple[float | Expression, ...] | str:
    if isinstance(value, str) and value.strip().lower() == FIT:
        return FIT
    weights = []
    for index, item in enumerate(listed(value)):
        try:
            if isinstance(item, dict) or str(item).strip().lower() == FIT:
                raise InputError("cannot be unknown alone, since the weights sum to 1. Write `weights: fit`.")
            weights.append(known(item))
        except InputError as error:
            raise Refusal(str(error), (str(index),)) from None
    return tuple(weights)


def _bound(default: float) -> Any:
    return lambda value: hyperparameter(fields.finite_bound(value, default))


SPELL = PlainSerializer(spell)
Prior = Annotated[PriorSection, PlainValidator(model), PlainSerializer(dump)]
Part = Annotated[PriorSection, PlainValidator(part), PlainSerializer(dump)]
Number = Annotated[Any, PlainValidator(lambda value: hyperparameter(value)), SPELL]
NOT_A_NUMBER: dict[str, Any] = {
    "values": Annotated[tuple[Number, ...], BeforeValidator(listed)],
    "weights": Annotated[Any, PlainValidator(_weights), SPELL],
    "slab": Part,
    "components": Annotated[tuple[Part, ...], BeforeValidator(listed)],
    "v": Annotated[Expression, PlainValidator(lambda value: formula(value, "b")), SPELLED],
}


def _section(kind: str) -> type[PriorSection]:
    keys: dict[str, Any] = {}
    for key, parameter in inspect.signature(PRIORS[kind]).parameters.items():
        default = ... if parameter.default is parameter.empty else parameter.default
        annotation = NOT_A_NUMBER.get(key, Number)
        if key in ("low", "high"):
            annotation = Annotated[Any, PlainValidator(_bound(parameter.default)), SPELL]
        if isinstance(default, int | float):
            default = float(default) if math.isfinite(default) else None
        keys[key] = (annotation, default)
    return create_model(kind, __base__=PriorSection, **keys)


PRIOR_KINDS = {kind: _section(kind) for kind in PRIORS} | {SPARSE: SparseSection}


def uses_noise(prior: PriorSection) -> bool:
    return any(isinstance(value, Expression) and "sigma2" in value.used for _, value in open_numbers(prior))
