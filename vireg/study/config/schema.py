"""Every key of a config. Priors are in `priors`, and designs in `designs`.

The checks here concern one section at a time. Those that join sections are in `settings`.
"""

import re
from functools import lru_cache
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    PlainValidator,
    create_model,
    model_validator,
)

from vireg.errors import InputError
from vireg.inference.table import METHODS
from vireg.methods.method import Option
from vireg.model.families import PRIORS
from vireg.model.outcomes import BINOMIAL, GAUSSIAN
from vireg.model.outside import OutsideFit
from vireg.study.config import priors
from vireg.study.config.designs import DESIGN_KINDS, DesignSection, finite
from vireg.study.config.models import UNKNOWN
from vireg.study.config.priors import FIT, PRIOR_KINDS, SIZES, SPARSE, SPELL, Prior, PriorSection
from vireg.study.data import DataSource
from vireg.study.phrases import suggest
from vireg.study.syntax import fields
from vireg.study.syntax.fields import SPELLED, Count, Number, Positive, Section, Seed, choice, dump, formula, of_kind
from vireg.study.syntax.formulas import Expression

# A statistic NAME becomes the columns post_NAME, nmf_NAME and so on, which must not be taken.
TAKEN = "distance|mse|zeros|coverage|mean|sd|inclusion|status|note|seconds|optima|start|error|se|.*_se|.*_per_p"
TAKEN += "|fdr|power|coverage_nonzero|sigma2|choice_cost|slack|log_evidence|per_p|gap|rank|codes|runs|.*_runs"


BY_RESPONSE = "auto"  # as a `family`: binomial if the response has two values


def _signal(value: Any) -> PriorSection | Expression | str:
    word = value.strip().lower().replace("-", "_") if isinstance(value, str) else ""
    if word == "prior":
        return word
    if isinstance(value, dict) or word in PRIOR_KINDS:
        return priors.part(value)
    if re.fullmatch("[a-z_]{3,}", word):
        raise InputError(f"must be a formula in x, `prior`, or another prior. {suggest(word, ['prior', *PRIORS])}")
    return finite(formula(value, "x"))


def _spell_signal(signal: PriorSection | Expression | str) -> Any:
    if isinstance(signal, Expression):
        return fields.spelling(signal)
    return dump(signal) if isinstance(signal, PriorSection) else signal


def _sigma2(value: Any) -> Any:
    if isinstance(value, str) and value.strip().lower().startswith(("res", "unk")):
        return choice(value, ["residual", UNKNOWN])
    given = priors.hyperparameter(value, SIZES)
    return fields.positive(given) if isinstance(given, float) else given


def with_defaults(keys: dict[str, Any]) -> dict[str, Any]:
    """The model for observed data, where the keys leave it open."""
    if "prior" not in keys:
        keys = {"prior": SPARSE, "family": BY_RESPONSE} | keys
    if str(keys.get("family")).strip().lower() == BINOMIAL:
        return keys
    return {"sigma2": UNKNOWN if is_sparse(keys["prior"]) else FIT} | keys


def is_sparse(prior: Any) -> bool:
    """Whether a `prior`, as it was typed, is `sparse`."""
    return str(prior.get("kind") if isinstance(prior, dict) else prior).strip().lower() == SPARSE


def _methods(value: Any) -> tuple[str, ...]:
    names = value.split(",") if isinstance(value, str) else fields.listed(value)
    if not names:
        raise InputError(f"is empty. Choose from: {', '.join(METHODS)}.")
    return tuple(dict.fromkeys(choice(name, METHODS) for name in names))


def _statistic_name(name: str) -> str:
    if not re.fullmatch("[A-Za-z][A-Za-z0-9_]{0,39}", name):
        raise InputError("a statistic's name is up to 40 letters, digits and underscores, with a letter first.")
    if re.fullmatch(TAKEN, name):
        raise InputError("vireg's own columns use this name. Choose another.")
    return name


InP = Annotated[Expression, PlainValidator(lambda value: formula(value, "p")), SPELLED]
StatisticName = Annotated[str, AfterValidator(_statistic_name)]
Statistic = Annotated[Expression, PlainValidator(lambda value: formula(value, "b", "b0", "x")), SPELLED]
Design = Annotated[DesignSection, PlainValidator(lambda value: of_kind(value, DESIGN_KINDS)), PlainSerializer(dump)]
Signal = Annotated[Any, PlainValidator(_signal), PlainSerializer(_spell_signal)]


class Config(Section):
    """One setting: a config, less `sweep:`, with one point of the grid put in."""

    design: Design | None = None
    data: DataSource | None = None
    family: Annotated[str, PlainValidator(lambda value: choice(value, [GAUSSIAN, BINOMIAL, BY_RESPONSE]))] | None = None
    prior: Prior
    signal: Signal = None
    p: Count | None = None
    n: InP | None = None
    sigma2: Annotated[Any, PlainValidator(_sigma2), SPELL] = None
    true_sigma2: Positive | None = None
    true_intercept: Number | None = None
    seed: Seed = 0
    replicates: Count = 1
    methods: Annotated[tuple[str, ...], BeforeValidator(_methods)] | None = None
    statistics: dict[StatisticName, Statistic] = Field(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _implied(cls, keys: Any) -> Any:
        if "data" in keys or is_sparse(keys.get("prior")):
            keys = with_defaults(keys)
        if is_sparse(keys.get("prior")) and isinstance(keys.get("data"), dict):
            keys["data"] = {"standardize": True} | keys["data"]
        return keys

    @model_validator(mode="after")
    def _whole(self) -> "Config":
        if self.family == BINOMIAL:
            return self._logistic()
        if self.true_intercept is not None:
            raise fields.Refusal("is for simulated data under `family: binomial`. Remove it.", ("true_intercept",))
        if self.prior.kind == SPARSE and self.sigma2 != UNKNOWN:
            raise fields.Refusal(
                "is integrated out under `prior: sparse`, the default for data. Remove it, or give a `prior` too.",
                ("sigma2",),
            )
        return self

    def _logistic(self) -> "Config":
        for key in ("sigma2", "true_sigma2"):
            if getattr(self, key) is not None:
                raise fields.Refusal("has no meaning under `family: binomial`, which has no σ². Remove it.", (key,))
        for key in ("prior", "signal"):
            if isinstance(section := getattr(self, key), PriorSection) and priors.uses_noise(section):
                raise fields.Refusal("uses sigma2, and `family: binomial` has none.", (key,))
        if self.prior.kind == "sphere":
            raise fields.Refusal("must be a product prior under `family: binomial`.", ("prior",))
        return self

    def given(self, two_values: bool) -> "Config":
        """With the family settled, now that the response is known."""
        if self.family != BY_RESPONSE:
            return self
        if two_values and (self.prior.kind == SPARSE or self.sigma2 in (None, FIT)):
            return self.model_copy(update={"family": BINOMIAL, "sigma2": None})._logistic()
        return self.model_copy(update={"family": None})


def config_model() -> type[Config]:
    """`Config` with a section for each method that has options."""
    return _with_sections(tuple((name, options_model(name)) for name, method in METHODS.items() if method.options))


def options_model(method: str) -> type[Section]:
    return _options_model(method, tuple(METHODS[method].options.items()))


@lru_cache(maxsize=8)
def _with_sections(sections: tuple[tuple[str, type[Section]], ...]) -> type[Config]:
    keys: dict[str, Any] = {name: (section, section()) for name, section in sections}
    return create_model("Config", __base__=Config, **keys)


@lru_cache(maxsize=256)
def _options_model(method: str, options: tuple[tuple[str, Option], ...]) -> type[Section]:
    keys: dict[str, Any] = {name: (_option_type(option) | None, option.default) for name, option in options}
    return create_model(method, __base__=Section, **keys)


def _option_type(option: Option) -> Any:
    if isinstance(option.kind, tuple):
        return Annotated[str, PlainValidator(lambda value: choice(value, option.kind))]
    if option.positive:
        return Count if option.kind is int else Positive
    whole = Annotated[int, PlainValidator(lambda value: fields.whole(value, -fields.MAX_COUNT))]
    return {int: whole, float: Number, OutsideFit: str}.get(option.kind, option.kind)
