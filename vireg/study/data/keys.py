"""The keys of the `data:` section."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator

from vireg.errors import InputError
from vireg.study.data.files.delimited import Skip, TextKeys
from vireg.study.syntax.fields import Section, whole, wrong

Name = Annotated[str, BeforeValidator(lambda name: str(name) if isinstance(name, int) else name)]
Names = Annotated[tuple[Name, ...], BeforeValidator(lambda names: [names] if isinstance(names, str | int) else names)]
Word = BeforeValidator(lambda word: word.lower() if isinstance(word, str) else word)


class File(TextKeys):
    file: str

    def path(self, folder: Path) -> Path:
        return folder / Path(self.file).expanduser()


def _further_file(value: Any) -> str | File:
    return value if isinstance(value, str) else File.model_validate(value)


def _panel_size(value: Any) -> str | int:
    if str(value).strip().lower() == "same":
        return "same"
    try:
        return whole(value, 3)
    except InputError:
        raise wrong(value, "`same`, or the number of people in the reference panel") from None


FurtherFile = Annotated[Any, AfterValidator(_further_file)]  # a path, or a File with a layout of its own


def as_file(value: str | File) -> File:
    return File(file=value) if isinstance(value, str) else value


class Roles(Section):
    """What to make of the columns."""

    response: Name | None = None
    event: Name | None = None
    id: Name | Names = ()
    drop: Names = ()
    covariates: Names = ()
    factors: Names = ()
    intercept: bool | None = None  # by default, all have one but arrays that are neither scaled nor adjusted
    standardize: bool = False
    impute: Annotated[Literal["mean"], Word] | None = None
    incomplete: Annotated[Literal["refuse", "drop"], Word] = "refuse"

    @property
    def ids(self) -> tuple[str, ...]:
        return (self.id,) if isinstance(self.id, str) else self.id


class Scores(Section):
    """A table with a row for each variable, and their correlations."""

    z: Name | None = None
    beta: Name | None = None
    se: Name | None = None
    ld: FurtherFile = None
    n: Annotated[int, BeforeValidator(lambda value: whole(value, 3))] | None = None
    ld_n: Annotated[Any, AfterValidator(_panel_size)] = None


class DataSource(Scores, Roles, File):
    """The `data:` section."""

    response_file: FurtherFile = None
    response_skip: Skip = 0
    inclusion_weights: FurtherFile = None  # or a column of a table of z-scores


def given(section: Section, keys: Iterable[str]) -> list[str]:
    """Those of the keys that ask for something."""
    return [key for key in keys if getattr(section, key) not in (type(section).model_fields[key].default, False)]


def refuse(section: Section, keys: Iterable[str], reason: str) -> None:
    for key in given(section, keys):
        raise InputError(f"{reason}, to which `{key}` does not apply. Remove it.", key)
