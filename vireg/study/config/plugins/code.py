"""A user's code as data: a fingerprint that changes when the code does, and bytes from which a worker rebuilds it."""

import hashlib
import inspect
import linecache
import pickle
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from types import CellType, CodeType, FunctionType
from typing import Any

import numpy as np

from vireg.errors import InputError
from vireg.methods.method import Method


def snapshot(part: Any) -> str:
    """A hash of the part's source and of the values that it refers to.

    For a method the source is each whole file or notebook cell that defines some of it. For a design it is only its
    functions, since a change to a method beside it should not cost every run.
    """
    linecache.checkcache()
    sources = []
    for function in _functions(part):
        lines = linecache.getlines(function.__code__.co_filename)
        own = lines if isinstance(part, Method) else inspect.getblock(lines[function.__code__.co_firstlineno - 1 :])
        sources.append("".join(own))
    return _hash([*sources, *map(_spelled, _reachable(part))])


def fingerprint(part: Any, registered: str) -> str:
    """Its snapshot when registered, and what was redefined since. Lists and dicts may be its own scratch space."""
    return _hash([registered, *map(_spelled, _reachable(part, stop_at=(list, dict)))])


def pack(part: Any, name: str) -> bytes:
    """The modules that define the part go by value, so a worker needs only the libraries that they import."""
    import cloudpickle

    with ExitStack() as stack:
        modules = {function.__module__ for function in _functions(part)} & set(sys.modules)
        for module in modules - cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(sys.modules[module])
            stack.callback(cloudpickle.unregister_pickle_by_value, sys.modules[module])
        try:
            return cloudpickle.dumps(part)
        except Exception as error:
            advice = "Make what cannot be pickled inside the function that uses it."
            raise InputError(f"`{name}` cannot be sent to a worker ({error}). {advice}") from None


def unpack(packed: bytes) -> Any:
    return pickle.loads(packed)


def _functions(part: Any) -> list[FunctionType]:
    return [item for item in _reachable(part) if isinstance(item, FunctionType)]


def _reachable(part: Any, stop_at: tuple[type, ...] = ()) -> Iterator[Any]:
    """The part and all that it refers to, short of libraries' code."""
    home = _package(part.run if isinstance(part, Method) else part)
    waiting = _referents(part) if isinstance(part, Method) else [part]
    seen = {}  # it holds what it has seen, so that no id comes round again
    while waiting:
        item = waiting.pop()
        if callable(item) or isinstance(item, list | dict):  # only these can lead back to themselves
            if id(item) in seen or isinstance(item, stop_at):
                continue
            seen[id(item)] = item
        if isinstance(item, FunctionType | type) and _is_library(_package(item), home):
            continue
        yield item
        waiting += _referents(item)
        if not isinstance(item, FunctionType | type) and not _is_library(_package(type(item)), home):
            waiting += [type(item), getattr(item, "__dict__", None)]


def _referents(item: Any) -> list[Any]:
    if isinstance(item, Method):
        return [item.run, item.applies, item.role, *item.options.values(), *item.variants.values()]
    if isinstance(item, FunctionType):
        cells = [_contents(cell) for cell in item.__closure__ or ()]
        named = [item.__globals__[name] for name in _names(item.__code__) if name in item.__globals__]
        return [*cells, *named, item.__defaults__, item.__kwdefaults__]
    if isinstance(item, type):
        own = [value for name, value in vars(item).items() if callable(value) or not name.startswith("_")]
        return [*item.__bases__, *own]
    if isinstance(item, partial):
        return [item.func, item.args, item.keywords]
    if isinstance(item, dict):
        return [part for pair in item.items() for part in pair]
    if isinstance(item, list | tuple):
        return list(item)
    if inspect.ismethod(item):
        return [item.__func__, item.__self__]
    if isinstance(item, property):
        return [item.fget]
    if callable(item) and hasattr(item, "__wrapped__"):  # cached, compiled or static
        return [item.__wrapped__]
    return []


def _package(item: Any) -> str:
    return _package(item.func) if isinstance(item, partial) else str(item.__module__).partition(".")[0]


def _is_library(package: str, home: str) -> bool:
    """Python's own code, vireg's, or an installed package other than the part's own."""
    if package in sys.stdlib_module_names or package == "vireg":
        return True
    return package != home and "-packages" in str(getattr(sys.modules.get(package), "__file__", ""))


def _contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # the variable is not yet assigned
        return None


def _names(code: CodeType) -> list[str]:
    inner = [name for constant in code.co_consts if isinstance(constant, CodeType) for name in _names(constant)]
    return [*code.co_names, *inner]


def _spelled(item: Any) -> Any:
    if isinstance(item, FunctionType):
        return _spelled(item.__code__)
    if isinstance(item, CodeType):
        return item.co_code, item.co_names, [_spelled(constant) for constant in item.co_consts]
    if isinstance(item, tuple):
        return [_spelled(each) for each in item]
    if isinstance(item, np.ndarray) and item.dtype != object:
        return item.shape, hashlib.sha256(item.tobytes()).hexdigest()
    return item if isinstance(item, str | int | float | np.number) else None


def _hash(parts: list[Any]) -> str:
    return hashlib.sha256(repr(parts).encode(errors="replace")).hexdigest()[:16]
