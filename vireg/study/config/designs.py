"""The `design` section of a config, and the design that it stands for. Any of its numbers may depend on p and n."""

import inspect
import re
from functools import lru_cache
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import PlainSerializer, PlainValidator, create_model

from vireg.errors import InputError
from vireg.model import designs
from vireg.model.designs import entries
from vireg.study.syntax import fields
from vireg.study.syntax.fields import SPELLED, Refusal, Section, choice, formula
from vireg.study.syntax.formulas import Expression, expression

MAX_SPIKES = 100
# Where formulas are tried before any work. These grids hold the fractions at which people put jumps and poles.
LINE = np.arange(42_001) / 42_000
SIDE = np.arange(601) / 600
NAMED_ENTRIES = {"normal": None, "rademacher": entries.Rademacher(), "uniform": entries.Uniform()}


class Size(NamedTuple):
    """What a config says of p and n."""

    p: int | None
    n: int | None = None

    def put_in(self, parsed: Expression) -> Expression:
        """The formula in its other variables."""
        text = parsed.text
        for name, value in self._asdict().items():
            if name in parsed.used and value is None:
                raise Refusal(f"is missing, and `{parsed}` needs it. Add it.", (name,))
            text = re.sub(rf"\b{name}\b", str(value), text)
        return expression(text, tuple(name for name in parsed.variables if name not in self._fields))

    def number(self, parsed: Expression) -> float:
        return float(self.put_in(parsed)())

    def function(self, parsed: Expression, key: str) -> Expression:
        bound = self.put_in(parsed)
        try:
            return finite(bound)
        except InputError as error:
            raise InputError(str(error), key) from None


@lru_cache(maxsize=1024)
def finite(parsed: Expression) -> Expression:
    parsed.check_finite(*([LINE] if len(parsed.variables) == 1 else [SIDE, SIDE]))
    return parsed


def _sized(*variables: str) -> PlainValidator:
    return PlainValidator(lambda value: formula(value, *variables, *Size._fields))


InSize = Annotated[Expression, _sized(), SPELLED]
Curve = Annotated[Expression, _sized("x"), SPELLED]
Surface = Annotated[Expression, _sized("t", "x"), SPELLED]


class DesignSection(Section):
    """`file_key` names the key that holds a path; `build` gets that file's matrix and column names."""

    kind: str

    @property
    def file_key(self) -> str | None:
        return None

    @property
    def depends_on_n(self) -> bool:
        return any(isinstance(value, Expression) and "n" in value.used for _, value in self)

    def build(self, size: Size, matrix: Any = None, names: Any = None) -> Any:
        raise NotImplementedError


def _entries(value: Any) -> str | Expression | None:
    """A name, or Student's degrees of freedom. Normal entries are the same run as none named."""
    if isinstance(value, dict) and list(value) == ["student_t"]:
        return formula(value["student_t"], *Size._fields)
    if not isinstance(value, str) or value.lower().startswith("student"):
        raise fields.wrong(value, f"{', '.join(NAMED_ENTRIES)} or {{student_t: DF}}")
    name = choice(value, NAMED_ENTRIES)
    return name if NAMED_ENTRIES[name] else None


def _spell_entries(value: str | Expression | None) -> Any:
    return {"student_t": fields.spelling(value)} if isinstance(value, Expression) else value


class Gaussian(DesignSection):
    correlation: InSize | None = None
    covariance: str | None = None
    entries: Annotated[Any, PlainValidator(_entries), PlainSerializer(_spell_entries)] = None

    @property
    def file_key(self) -> str | None:
        return "covariance" if self.covariance is not None else None

    def build(self, size: Size, matrix: Any = None, names: Any = None) -> Any:
        law: entries.Entries | None = NAMED_ENTRIES.get(self.entries)
        if isinstance(self.entries, Expression):
            law = entries.StudentT(size.number(self.entries))
        return designs.Gaussian(size.number(self.correlation) if self.correlation else None, matrix, law)


def _spikes(value: Any) -> tuple[Expression, ...]:
    spikes = value if isinstance(value, list) else [value]
    if not 1 <= len(spikes) <= MAX_SPIKES:
        raise InputError(f"takes from 1 to {MAX_SPIKES} formulas, not {len(spikes)}.")
    return tuple(formula(spike, "x", *Size._fields) for spike in spikes)


def _spell_spikes(spikes: tuple[Expression, ...]) -> Any:
    return [fields.spelling(spike) for spike in spikes] if len(spikes) > 1 else fields.spelling(spikes[0])


class Spiked(DesignSection):
    spike: Annotated[tuple[Expression, ...], PlainValidator(_spikes), PlainSerializer(_spell_spikes)] = _spikes(1)

    def build(self, size: Size, matrix: Any = None, names: Any = None) -> Any:
        return designs.Spiked([size.function(spike, "spike") for spike in self.spike])


class Bernoulli(DesignSection):
    intensity: Surface = formula(1, "t", "x", *Size._fields)

    def build(self, size: Size, matrix: Any = None, names: Any = None) -> Any:
        return designs.Bernoulli(size.function(self.intensity, "intensity"))


class Spectrum(DesignSection):
    eigenvalues: Curve

    def build(self, size: Size, matrix: Any = None, names: Any = None) -> Any:
        return designs.Spectrum(size.put_in(self.eigenvalues))  # only its values at i/p count, so 1/x is allowed


class Anova(DesignSection):
    def build(self, size: Size, matrix: Any = None, names: Any = None) -> Any:
        return designs.Anova()


class File(DesignSection):
    path: str

    @property
    def file_key(self) -> str:
        return "path"

    def build(self, size: Size, matrix: Any = None, names: Any = None) -> Any:
        return designs.Fixed(matrix, names)


DESIGN_KINDS: dict[str, type[DesignSection]] = {
    kind.__name__.lower(): kind for kind in (Gaussian, Spiked, Bernoulli, Spectrum, Anova, File)
}


def section_for(design: type[designs.Design]) -> type[DesignSection]:
    """The keys of a user's design are its constructor's parameters: numbers, unless they are bool or str."""
    keys: dict[str, Any] = {}
    wholes = set()
    for key, parameter in inspect.signature(design).parameters.items():
        if key.startswith(("_", "model_")) or hasattr(DesignSection, key) or key in ("kind", "path", "covariance"):
            raise InputError(f"a design cannot have a parameter called `{key}`.")
        default = ... if parameter.default is parameter.empty else parameter.default
        stated = type(default) if parameter.annotation is parameter.empty else parameter.annotation
        kind = getattr(stated, "__name__", stated)  # an annotation may be text
        if kind == "int":
            wholes.add(key)
        if kind in ("bool", "str"):
            keys[key] = (bool if kind == "bool" else str), default
        else:
            keys[key] = InSize | None, default if default in (..., None) else formula(default, *Size._fields)

    class Own(DesignSection):
        def build(self, size: Size, matrix: Any = None, names: Any = None) -> Any:
            given = {key: getattr(self, key) for key in keys}
            numbers = {key: size.number(value) for key, value in given.items() if isinstance(value, Expression)}
            counts = {key: int(value) for key, value in numbers.items() if key in wholes and value.is_integer()}
            try:
                return design(**given | numbers | counts)
            except Exception as error:
                raise InputError(f"{design.__name__} raised {error!r}.") from error

    return create_model(design.__name__.lower(), __base__=Own, **keys)
