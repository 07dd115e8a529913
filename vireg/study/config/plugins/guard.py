"""A user's method is held to the contract of `Method`: a breach is refused at once, or becomes the status `failed`."""

import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import wraps
from typing import Any, get_args

import numpy as np

from vireg.errors import InputError
from vireg.inference.table import METHODS
from vireg.methods.method import Method, Option, Role
from vireg.methods.result import SEVERITIES, SOUND, Draws, Note, Result, Status, failed
from vireg.methods.summaries import summarise
from vireg.model.arrays import Array
from vireg.model.problem import Problem, Setting
from vireg.study.config.schema import TAKEN


class Malformed(Exception):
    """A method returned something that is no Result, or has the wrong shape."""


def check_method(method: Method) -> None:
    def refuse(reason: str) -> None:
        raise InputError(f"the method `{method.name}`: {reason}.")

    if method.role not in get_args(Role):
        refuse(f"`role` must be one of {', '.join(get_args(Role))}, not {method.role!r}")
    if not callable(method.run):
        refuse("`run` must be a function of the problem")
    if isinstance(method.uses, str) or not all(
        name in METHODS and not _uses(name, method.name) for name in method.uses
    ):
        refuse("`uses` must be a list of other methods that are already known, and that do not use this one")
    if not all(_is_own(column, method.name) for column in method.columns):
        refuse(f"each of its `columns` must be a new name that starts with {method.name}_")
    for key, option in method.options.items():
        if not isinstance(option, Option) or not (option.kind in (bool, int, float) or isinstance(option.kind, tuple)):
            refuse(
                f"the option `{key}` must be vireg.Option(kind, default), of kind bool, int, float or a tuple of words"
            )
        if key in ("rng", "threads", "seed"):
            refuse(f"an option cannot be called `{key}`")
    try:
        inspect.signature(method.run).bind_partial("problem", **dict.fromkeys(method.options))
    except TypeError as error:
        refuse(f"`run` must take the problem, and each option by its name ({error})")


def guarded(method: Method) -> Method:
    def changes(fields: Mapping[str, Any]) -> dict[str, Any]:
        run = _guarded_run(fields.get("run", method.run), method)
        return {**fields, "run": run, "applies": _guarded_applies(fields.get("applies", method.applies))}

    return replace(method, **changes({}), variants={when: changes(fields) for when, fields in method.variants.items()})


def _uses(name: str, other: str) -> bool:
    return name == other or any(_uses(used, other) for used in METHODS[name].uses)


def _is_own(column: str, method: str) -> bool:
    """NAME_status, NAME_gap, NAME_mse and the like are vireg's to fill. A column's own `_se` is the method's."""
    prefix, _, rest = str(column).partition(f"{method}_")
    return not prefix and bool(rest) and not re.fullmatch(TAKEN, rest.removesuffix("_se"))


def _guarded_applies(applies: Callable[[Setting], Any]) -> Callable[[Setting], bool | str]:
    def checked(setting: Setting) -> bool | str:
        try:
            answer = applies(setting)
            return answer if isinstance(answer, str) else bool(answer)
        except Exception as error:
            return f"its `applies` raised {error!r}"

    return checked


def _guarded_run(run: Callable[..., Any], method: Method) -> Callable[..., Result]:
    defaults = {key: option.default for key, option in method.options.items()}

    @wraps(run)
    def checked(subject: Problem | Setting, **options: Any) -> Result:
        try:
            result = _well_formed(run(_own_copy(subject), **defaults | options), method, subject.p)
        except SystemExit:
            return failed("exception", "it called exit")
        except Malformed as error:
            return failed("malformed", str(error))
        return _with_statistics(result, subject) if isinstance(subject, Problem) else result

    return checked


def _own_copy(subject: Problem | Setting) -> Problem | Setting:
    """With vectors of its own, so that a method that writes to them harms no other."""
    if isinstance(subject, Setting):
        return subject
    data = replace(subject.data, xty=subject.data.xty.copy(), diagonal=subject.data.diagonal.copy())
    truth = None if subject.truth is None else subject.truth.copy()
    copy = replace(subject, data=data, truth=truth, origin=subject.origin or subject)
    copy.cache.update(subject.cache)
    return copy


def _well_formed(result: Any, method: Method, p: int) -> Result:
    if not isinstance(result, Result):
        raise Malformed(f"it returned a {type(result).__name__}, and not a vireg.Result")
    if not isinstance(result.status, str) or result.status not in get_args(Status):
        raise Malformed(f"its status must be one of {', '.join(get_args(Status))}, not {result.status!r:.40}")
    if not isinstance(result.notes, list | tuple) or not all(map(_is_note, result.notes)):
        raise Malformed("its `notes` must be a list of vireg.Note(code, text, severity)")
    value, se = (float(_numbers(getattr(result, name), name, ())) for name in ("value", "se"))
    if result.status not in ("skipped", "failed") and not np.isfinite(value):
        raise Malformed(f"its `value` is {value}")
    if result.status in SOUND and method.role == "estimate" and not 0 <= se < np.inf:
        raise Malformed("an estimate needs a standard error, `se`")
    if strays := [name for name in result.columns if not _is_own(name, method.name)]:
        raise Malformed(f"its column `{strays[0]}` must have a new name that starts with {method.name}_")

    def parts(field: str, shape: tuple[int, ...] | None) -> dict[str, Any]:
        named = {
            str(name): _numbers(part, f"{field}[{name!r}]", shape) for name, part in getattr(result, field).items()
        }
        return {name: float(part) if shape == () else part for name, part in named.items()}

    if "truth" in result.coefficients:
        raise Malformed("its `coefficients` cannot have the name `truth`")
    shapes = {"columns": (), "statistics": (), "coefficients": (p,), "arrays": None}
    further: dict[str, Any] = {field: parts(field, shape) for field, shape in shapes.items()}
    return replace(result, value=value, se=se, draws=result.draws and _draws(result.draws, p), **further)


def _is_note(note: Any) -> bool:
    return isinstance(note, Note) and all(isinstance(part, str) for part in note) and note.severity in SEVERITIES


def _numbers(values: Any, name: str, shape: tuple[int, ...] | None) -> Array:
    array = np.asarray(values)
    if array.dtype.kind not in "biuf":
        raise Malformed(f"its `{name}` must hold real numbers")
    if shape is not None and array.shape != shape:
        raise Malformed(f"its `{name}` has the shape {array.shape}, and not {shape or 'that of one number'}")
    return array.astype(float)


def _draws(draws: Any, p: int) -> Draws:
    if not isinstance(draws, Draws) or np.shape(draws.states)[1:] != (p,):
        raise Malformed(f"its `draws` must be vireg.Draws, with states of {p} columns")
    weights, batches = (
        _numbers(getattr(draws, name), name, np.shape(draws.states)[:1]) for name in ("weights", "batches")
    )
    if not (weights >= 0).all() or not np.isclose(weights.sum(), 1):
        raise Malformed("the weights of its `draws` must sum to 1, with none negative")
    return replace(draws, weights=weights, batches=batches.astype(int))


def _with_statistics(result: Result, problem: Problem) -> Result:
    """Those that its coefficients' moments settle."""
    given = result.coefficients
    if "mean" not in given:
        return result
    sd, inclusion = (given.get(name, np.full(problem.p, np.nan)) for name in ("sd", "inclusion"))
    statistics, _ = summarise(given["mean"], sd**2, 1 - inclusion, problem.truth, {})
    unsettled = () if "inclusion" in given else ("fdr", "power")
    settled = {name: value for name, value in statistics.items() if np.isfinite(value) and name not in unsettled}
    return replace(result, statistics=settled | result.statistics)
