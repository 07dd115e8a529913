"""A config as a study: its overrides and its grid, expanded into runs that are all checked before any work."""

import json
import math
import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

from vireg.errors import InputError
from vireg.inference.table import METHODS
from vireg.study.config.schema import Config, config_model
from vireg.study.config.settings import Planner, Reader
from vireg.study.data import DataSource, read_data
from vireg.study.records import Run
from vireg.study.syntax.document import Document, Key, parse_document, read_document
from vireg.study.syntax.fields import DECIMAL, DIGITS, MAX_COUNT, Refusal, show, validate

MAX_RUNS = 1_000_000
OPTIONS = ("response", "response_file", "id", "drop", "covariates", "factors", "impute")  # of `vireg run`, for `data`
NOT_SWEPT = {
    "methods": "List them all under `methods:`; they share each run's data.",
    "statistics": "List them all under `statistics:`; they share each run's data.",
    "replicates": "Give the largest number under `replicates:`.",
}


@dataclass(frozen=True)
class Edit:
    """The values that one dotted key takes: one for an override, several for an axis of the grid."""

    key: Key
    values: list[Any]
    option: str = ""  # the command-line option that gave it, if the file did not
    source: Key = ()  # otherwise, where it stands in the file


@dataclass(frozen=True)
class Study:
    document: Document
    folder: Path  # paths in the config are relative to this
    overrides: list[Edit]
    axes: list[Edit]
    typed: bool = True  # whether the user wrote the config

    def runs(self, sweep: bool, here: bool = True, read: Reader = read_data) -> list[Run]:
        """The runs of the grid, or of the one setting outside `sweep:`.

        If they are to be computed `here`, a run that needs more memory than this process may use is refused.
        """
        axes = self.axes if sweep else []
        size = math.prod(len(axis.values) for axis in axes)
        planner = Planner(self.folder, here, read)
        runs: dict[Any, Run] = {}
        for point in product(*(range(len(axis.values)) for axis in axes)):
            swept = {".".join(axis.key): _typed(axis.values[i]) for axis, i in zip(axes, point, strict=True)}
            edits = [*zip(axes, point, strict=True), *((edit, 0) for edit in self.overrides)]
            edits.sort(key=lambda pair: len(pair[0].key))  # a section before the keys inside it
            try:
                setting = self._base()
                for edit, i in edits:
                    setting = _put(setting, edit.key, edit.values[i])
                config = validate(config_model(), setting)
            except Refusal as refusal:  # of one section, so that only its own axes matter
                related = {key: value for key, value in swept.items() if key.split(".")[0] in refusal.path[:1]}
                raise self._locate(refusal, edits, related) from None
            try:
                for run in planner.runs(config, swept, max_replicates=MAX_RUNS // size):
                    runs.setdefault((run.key, *(task.key for task in run.tasks)), run)
            except Refusal as refusal:
                raise self._locate(refusal, edits, swept) from None
        return list(runs.values())

    def _base(self) -> dict[str, Any]:
        empty = [key for key in (*METHODS, "statistics") if self.document.value.get(key) is None]
        return {key: value for key, value in self.document.value.items() if key not in ("sweep", *empty)}

    def _locate(self, refusal: Refusal, edits: list[tuple[Edit, int]], swept: dict[str, Any]) -> InputError:
        """The message with the place where the faulty value was typed, and the point of the grid."""
        path, message = refusal.path, str(refusal)
        place = self.document.place(path)
        for edit, i in edits:
            inside = path[: len(edit.key)] == edit.key
            created = path and edit.key[: len(path)] == path and path not in self.document.lines
            if inside or created:
                place = edit.option or self.document.place((*edit.source, str(i), *path[len(edit.key) :]))
        only_swept = {axis.key for axis in self.axes}
        if swept:
            point = ", ".join(f"{key} = {str(value)[:60]}" for key, value in swept.items())
            message += f" (In the setting {point}.)"
        elif path not in self.document.lines and place == self.document.place(path) and path in only_swept:
            message = "is given only under `sweep:`. Use `vireg sweep`, or choose one value with --set KEY=VALUE."
        if self.typed:
            return _error(place, path, message)
        # With no config the place is the table, which most messages about it name already.
        return _as_options(_error("" if place == self.document.name and place in message else place, path, message))


def load(
    path: str | os.PathLike[str],
    overrides: Sequence[str] = (),
    p: str | None = None,
    data: Mapping[str, Any] | None = None,
) -> Study:
    """Read a config. `overrides` are KEY=VALUE, as --set takes them, and `p` is a list with commas, as --p does.

    `data` has keys of that section, from the options of the same names.
    """
    edits = [Edit(("data", key), [plain(value)], _option(key)) for key, value in (data or {}).items()]
    edits += map(_override, overrides)
    if p is not None:
        edits.append(Edit(("sweep", "p"), [p.strip("[]").split(",")], f"--p {p}"))
    return _study(read_document(Path(path)), Path(path).parent, edits)


def of_table(path: str | os.PathLike[str], data: Mapping[str, Any], overrides: Sequence[str] = ()) -> Study:
    """The config that names a table and says how to read it, and no more."""
    document = Document(Path(path).name, plain({"data": {"file": path, **data}}), {})
    return replace(_study(document, Path(), [_override(text) for text in overrides]), typed=False)


def _option(key: str) -> str:
    return f"--{key.replace('_', '-')}"


def _as_options(error: InputError) -> InputError:
    """With no config, a remedy such as `impute: mean` must be given on the command line."""

    def option(found: re.Match[str]) -> str:
        key, value = found[1], found[2]
        if key in OPTIONS:
            return f"`{_option(key)} {(value or '').strip('[]').replace(', ', ',')}".rstrip() + "`"
        if value and (key in DataSource.model_fields or key in Config.model_fields):
            return f"`--set {shlex.quote(('data.' if key in DataSource.model_fields else '') + f'{key}={value}')}`"
        return found[0]

    return InputError(re.sub(r"`([a-z_0-9]+)(?:: ([^`]+))?`", option, str(error)), error.key)


def parse(mapping: Mapping[str, Any], overrides: Sequence[str] = ()) -> Study:
    """A config that is given as Python values. Its paths are relative to the current folder."""
    return _study(Document("config", plain(mapping), {}), Path(), [_override(text) for text in overrides])


def plain(value: Any) -> Any:
    """Python values as JSON types, so that tuples, ranges, arrays and paths serve as lists and text."""

    def convert(item: Any) -> Any:
        if isinstance(item, Mapping):
            return dict(item)
        if isinstance(item, range):
            return list(item)
        return item.tolist() if hasattr(item, "tolist") else os.fspath(item)

    try:
        return json.loads(json.dumps(value, default=convert))
    except (TypeError, ValueError, RecursionError):
        raise InputError(
            "a config holds only numbers, text, paths, lists and mappings. Write formulas as text."
        ) from None


def _override(text: str) -> Edit:
    key, equals, value = text.partition("=")
    option, path = f"--set {text[:80]}", tuple(key.strip().split("."))
    if not equals or not all(path):
        raise InputError(f"{option}: write KEY=VALUE, as in --set prior.sd=2.")
    if not value.strip():
        raise InputError(f"{option}: has no value. Give one, or `null` to remove the key.")
    return Edit(path, [parse_document(value, option).value], option)


def _study(document: Document, folder: Path, edits: list[Edit]) -> Study:
    if not isinstance(document.value, dict):
        raise InputError(f"{document.name}: a config is lines of `key: value`. `vireg example spiked` prints one.")
    axes: dict[Key, Edit] = {}
    for axis in _axes(document, document.value.get("sweep") or {}, (), ("sweep",)):
        if axes.setdefault(axis.key, axis) is not axis:
            raise _error(document.place(axis.source), axis.source, "is swept twice. Remove one.")
    for edit in edits:  # the command line wins: what it sets or sweeps anew, the file no longer sweeps
        (value,), key = edit.values, edit.key
        if key[0] != "sweep":
            axes.pop(key, None)
        elif value is None:
            axes = {name: axis for name, axis in axes.items() if name[: len(key) - 1] != key[1:]}
        else:
            given = {axis.key: axis for axis in _axes(document, value, key[1:], key, edit.option)}
            axes = given if key == ("sweep",) else axes | given
    if (size := math.prod(len(axis.values) for axis in axes.values())) > MAX_RUNS:
        message = f"has {size:,} settings, and a study can have at most {MAX_RUNS:,} runs. Split it."
        raise _error(document.place(("sweep",)), ("sweep",), message)
    overrides = [edit for edit in edits if edit.key[0] != "sweep" and edit.key not in axes]
    return Study(document, folder, overrides, list(axes.values()))


def _axes(document: Document, value: Any, key: Key, source: Key, option: str = "") -> Iterator[Edit]:
    """The axes under `sweep:`, whose keys may be dotted or nested."""
    place = option or document.place(source)
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _axes(document, inner, (*key, *name.split(".")), (*source, name), option)
    elif not key:
        raise _error(place, source, f"must be a mapping such as {{p: [100, 200]}}, not {show(value)}.")
    elif key[0] in NOT_SWEPT:
        raise _error(place, source, f"cannot be swept. {NOT_SWEPT[key[0]]}")
    elif not isinstance(value, list) or not value:
        raise _error(place, source, "must be a list of at least one value, such as [1, 2].")
    else:
        yield Edit(key, value, option, source)


def _put(section: Any, key: Key, value: Any, depth: int = 0) -> Any:
    """A copy of `section` with a dotted key set, or removed if the value is None."""
    if depth == len(key):
        return value
    name = key[depth]
    if isinstance(section, list):
        if name not in map(str, range(len(section))):
            raise Refusal(f"is a list, whose positions run from 0 to {len(section) - 1}.", key[:depth])
        return [_put(item, key, value, depth + 1) if str(i) == name else item for i, item in enumerate(section)]
    if not isinstance(section, dict):
        if section is not None and key[depth - 1] not in ("design", "prior", "signal", "slab") and depth < 3:
            raise Refusal(f"is not a key, since `{'.'.join(key[:depth])}` is a single value.", key)
        section = {} if section is None else {"kind": section}  # a bare name
    edited = section | {name: _put(section.get(name), key, value, depth + 1)}
    if edited[name] is None:
        del edited[name]
    return edited


def _typed(value: Any) -> Any:
    """A swept value as a label: numbers become numbers, and the rest stays as it was typed."""
    if isinstance(value, dict):
        return {key: _typed(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_typed(item) for item in value]
    if isinstance(value, str) and DECIMAL.fullmatch(value.strip()):
        if DIGITS.fullmatch(value.strip()):
            return int(value)
        return int(real) if (real := float(value)).is_integer() and abs(real) <= MAX_COUNT else real
    return value


def _error(place: str, path: Key, message: str) -> InputError:
    key = ".".join(path)
    return InputError(": ".join(filter(None, [place, key[:100], message])), key or None)
