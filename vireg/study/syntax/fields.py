"""The kinds of value that a config holds, as pydantic types, and pydantic's errors in plain words.

Values arrive as text from YAML or as numbers from Python, and leave in one spelling, so that `1e-3` and `0.001` give
the same run.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, PlainSerializer, PlainValidator, ValidationError, model_validator

from vireg.errors import InputError
from vireg.study.phrases import suggest
from vireg.study.syntax.document import Key
from vireg.study.syntax.formulas import LARGEST, Expression, expression

MAX_COUNT = 10**15  # below 2^53, so that float64 holds every count exactly
MAX_SEED = 2**128 - 1
DIGITS = re.compile(r"[-+]?[0-9]{1,100}")
DECIMAL = re.compile(r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")

Model = TypeVar("Model", bound=BaseModel)


class Refusal(InputError):
    """Bad input at a dotted key, whose file and line are still to be added."""

    def __init__(self, message: str, path: Key) -> None:
        super().__init__(message, ".".join(path) or None)
        self.path = path


class Section(BaseModel):
    """A mapping with a fixed set of keys. It is hashable, so that what it builds can be cached."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, value: Any) -> Any:
        keys = cls.model_fields
        if not isinstance(value, dict):
            needed = [key for key, field in keys.items() if field.is_required()] or list(keys)
            raise wrong(value, f"a mapping such as {{{needed[0]}: …}}")
        for key, item in value.items():
            if key not in keys:
                split = "" if item is not None else " Put a space after a colon, and quote a value that has a comma."
                raise Refusal(f"unknown key. {suggest(key, keys)}{split}", (key,))
            if item is None:
                raise Refusal("has no value. Give one, or remove the key.", (key,))
        return value


def validate(model: type[Model], value: Any) -> Model:
    """The model, or a Refusal of the first fault."""
    try:
        return model.model_validate(value)
    except ValidationError as failure:
        error = failure.errors()[0]
    path = tuple(str(part) for part in error["loc"] if part != "[key]")
    cause = error.get("ctx", {}).get("error")
    if isinstance(cause, InputError):
        raise Refusal(str(cause), path + path_of(cause))
    if error["type"] == "missing":
        raise Refusal("is missing. Add it.", path)
    raise Refusal(str(cause or f"{error['msg'].removeprefix('Input ')}, not {show(error['input'])}."), path)


def dump(section: Section) -> dict[str, Any]:
    """A section as JSON types, which validate to the same section."""
    return section.model_dump(mode="json", exclude_none=True)


def path_of(error: InputError) -> Key:
    if isinstance(error, Refusal):
        return error.path
    return tuple(error.key.split(".")) if error.key else ()


@contextmanager
def blame(*section: str) -> Iterator[None]:
    """Give a lower layer's InputError its place in the config."""
    try:
        yield
    except Refusal:
        raise
    except InputError as error:
        key: Key = path_of(error)
        outside = key[:1] in (("p",), ("n",), ("sigma2",), section[:1])
        raise Refusal(str(error), key if outside else (*section, *key)[:2]) from None


def show(value: Any) -> str:
    return {dict: "a mapping", list: "a list", type(None): "nothing"}.get(type(value)) or f"`{str(value)[:60]}`"


def wrong(value: Any, wanted: str, remedy: str = "") -> InputError:
    return InputError(f"must be {wanted}, not {show(value)}. {remedy}".strip())


def choice(value: Any, choices: Any) -> str:
    """One of some names, in any case."""
    if not isinstance(value, str):
        raise wrong(value, f"one of {', '.join(choices)}")
    name = value.strip().lower().replace("-", "_")
    if name not in choices:
        raise InputError(f"{show(value)} is not known. {suggest(name, choices)}")
    return name


def listed(value: Any) -> Any:
    if not isinstance(value, list):
        raise wrong(value, "a list", "Write it as [a, b].")
    return value


def of_kind(value: Any, kinds: Mapping[str, type[Model]]) -> Model:
    """The section that `kind` names. A bare name stands for a mapping with defaults."""
    if not isinstance(value, dict):
        value = {"kind": choice(value, kinds)}
    if "kind" not in value:
        if joined := [key for key in value if ":" in key]:
            raise InputError(f"`{joined[0]}` needs a space after its colon.")
        raise Refusal(f"is missing. Choose from: {', '.join(kinds)}.", ("kind",))
    try:
        kind = choice(value["kind"], kinds)
    except InputError as error:
        raise Refusal(str(error), ("kind",)) from None
    return kinds[kind].model_validate(value | {"kind": kind})


def formula(value: Any, *variables: str) -> Expression:
    if isinstance(value, dict | list):
        raise wrong(value, "a number or a formula", "Put several values to compare under `sweep:`.")
    text = str(value).strip()
    if re.fullmatch(r"[-+]?[0-9][0-9.]*( ?, ?[0-9.]+)+", text):
        raise wrong(value, "one number", "Write a decimal point, and no separator between thousands.")
    if text.lower().strip("+-.") in ("nan", "inf", "infinity"):
        raise wrong(value, "finite")
    if text.lower() in ("", "true", "false", "yes", "no", "on", "off"):
        raise wrong(value, "a number", "Write it in digits.")
    if DECIMAL.fullmatch(text):
        text = re.sub(r"^([-+]?)0+(?=[0-9])", r"\1", text)  # Python refuses leading zeros
    parsed = expression(text, variables)
    if not parsed.used and not abs(constant(parsed)) <= LARGEST:
        raise InputError(f"{show(value)} is over 1e100 or not finite. Rescale the problem.")
    return parsed


@lru_cache(maxsize=1024)
def constant(parsed: Expression) -> float:
    return float(parsed(*[0.0] * len(parsed.variables)))


def spelling(parsed: Expression) -> float | str:
    return parsed.text if parsed.used else constant(parsed)


def number(value: Any) -> float:
    """A finite number, which may be written as arithmetic: 1/3, sqrt(0.1)."""
    plain = type(value) is float or (isinstance(value, str) and DECIMAL.fullmatch(value))
    return float(value) + 0.0 if plain and abs(float(value)) <= LARGEST else constant(formula(value))  # + 0.0: no -0.0


def finite_bound(value: Any, default: float) -> Any:
    """An end of an interval. Leaving the key out stands for infinity only where that is the default."""
    spelled = re.fullmatch(r"([-+]?)\.?inf(inity)?", str(value).strip().lower())
    if spelled is None:
        return value
    if float(f"{spelled[1]}inf") == default:
        raise wrong(value, "finite", "For no bound, leave the key out.")
    raise wrong(value, "finite", "Give a number beyond which the prior has no mass that matters.")


def positive(value: Any) -> float:
    if (result := number(value)) < 1 / LARGEST:
        raise wrong(value, "positive, and at least 1e-100")
    return result


def whole(value: Any, low: int = 1, high: int = MAX_COUNT) -> int:
    if DIGITS.fullmatch(str(value)):
        result = int(value)
    elif (real := number(value)).is_integer() and abs(real) <= MAX_COUNT:
        result = int(real)
    else:
        raise wrong(value, "a whole number", "Above 1e15, write out every digit." * (high > MAX_COUNT))
    if not low <= result <= high:
        raise wrong(value, f"from {low} to {high:,}")
    return result


SPELLED = PlainSerializer(spelling)
Number = Annotated[float, PlainValidator(number)]
Positive = Annotated[float, PlainValidator(positive)]
Count = Annotated[int, PlainValidator(lambda value: whole(value))]
Seed = Annotated[int, PlainValidator(lambda value: whole(value, 0, MAX_SEED))]
