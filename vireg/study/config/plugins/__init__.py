"""A user's own methods and designs: how they come in, and how they reach the workers.

Code comes in only by `register`, which a `--plugin` file or an installed package may call. A config names parts and a
results file records their numbers, but neither holds any code.
"""

import re
import runpy
import traceback
import warnings
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from vireg.errors import InputError
from vireg.inference.table import METHODS
from vireg.methods.method import Method
from vireg.model.designs import Design
from vireg.study.config.designs import DESIGN_KINDS, section_for
from vireg.study.config.plugins import code
from vireg.study.config.plugins.guard import check_method, guarded
from vireg.study.config.schema import Config
from vireg.study.records import Plugin

ENTRY_POINTS = "vireg.plugins"
# A method's name heads a section of the config and begins its columns, so it must be neither already.
TAKEN = "sweep|digest|gap|log|free|reference|replicate|post|truth|name|runs?|rank|failed|unreliable|not|certified|tr|a"
TAKEN += "|conditional|set|rate"

Part = TypeVar("Part", Method, type[Design])


class Registered(NamedTuple):
    part: Any
    snapshot: str


_registered: dict[tuple[str, str], Registered] = {}  # by ("method" or "design", name)
_installed: dict[tuple[str, str], str] = {}  # the fingerprints of the parts that are in the tables


def register(part: Part) -> Part:
    """Add a `Method`, or a subclass of `Design` under its name in lower case. It replaces any namesake."""
    if isinstance(part, Method):
        key = "method", part.name
        _check_name(key, METHODS)
        _check_method_name(part.name)
        check_method(part)
    elif isinstance(part, type) and issubclass(part, Design):
        key = "design", part.__name__.lower()
        _check_name(key, DESIGN_KINDS)
    else:
        raise InputError(f"register takes a vireg.Method or a subclass of vireg.Design, not {part!r:.60}.")
    _install(key, part, "")
    _registered[key] = Registered(part, code.snapshot(part))
    return part


def load_file(path: Path) -> None:
    """Run a file for the parts that it registers."""
    before = dict(_registered)
    if not path.is_file():
        raise InputError(f"--plugin {path}: there is no such file.")
    try:
        runpy.run_path(str(path), run_name="vireg_plugin")
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        cause = error if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        raise InputError(f"--plugin {path}{f', line {lines[-1]}' if lines else ''}: {cause}") from None
    if all(entry is before.get(key) for key, entry in _registered.items()):
        raise InputError(f"--plugin {path}: it registers nothing. Call vireg.register on each method or design.")


@cache
def load_installed() -> None:
    """An entry point names a part, or a module that registers some. A broken one must not stop other work."""
    from importlib.metadata import entry_points

    for entry in entry_points(group=ENTRY_POINTS):
        try:
            if isinstance(part := entry.load(), Method | type):
                register(part)  # type: ignore[type-var]
        except Exception as error:
            warnings.warn(f"the vireg plug-in {entry.name} did not load: {error!r}", stacklevel=1)


def packed(methods: Iterable[str], design: str) -> tuple[Plugin, ...]:
    """The registered parts that a run needs, as they are now. Each method's revision comes to hold its fingerprint."""
    plugins = []
    for key in [*(("method", name) for name in _with_used(methods)), ("design", design)]:
        if entry := _registered.get(key):
            fingerprint = code.fingerprint(entry.part, entry.snapshot)
            _install(key, entry.part, fingerprint)
            plugins.append(Plugin(*key, fingerprint, code.pack(entry.part, key[1])))
    return tuple(plugins)


def unpack(plugins: Iterable[Plugin]) -> None:
    """Make a run's parts known in this process."""
    for plugin in plugins:
        if _installed.get(key := (plugin.kind, plugin.name)) != plugin.fingerprint:
            _install(key, code.unpack(plugin.packed), plugin.fingerprint)


def built_in_methods() -> list[Method]:
    return [method for name, method in METHODS.items() if ("method", name) not in _installed]


def _install(key: tuple[str, str], part: Any, fingerprint: str) -> None:
    kind, name = key
    if kind == "method":
        METHODS[name] = replace(guarded(part), revision=f"{part.revision} {fingerprint}")
    else:
        DESIGN_KINDS[name] = section_for(part)
    _installed[key] = fingerprint


def _with_used(methods: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(each for name in methods for each in [*_with_used(METHODS[name].uses), name]))


def _check_name(key: tuple[str, str], table: dict[str, Any]) -> None:
    kind, name = key
    if not isinstance(name, str) or not re.fullmatch("[a-z][a-z0-9_]{0,39}", name):
        raise InputError(f"a {kind}'s name is up to 40 small letters, digits and underscores, not {name!r:.60}.")
    if name in table and key not in _installed:
        raise InputError(f"`{name}` is one of vireg's own {kind}s. Choose another name.")


def _check_method_name(name: str) -> None:
    others = [other for other in METHODS if other != name]
    if name in Config.model_fields or re.fullmatch(f"({'|'.join([TAKEN, 'n', *others])})(_.*)?", name):
        raise InputError(f"a method named `{name}` would share a config's key or a report's columns. Choose another.")
    if longer := [other for other in others if other.startswith(f"{name}_")]:
        raise InputError(f"a method named `{name}` could share its columns with `{longer[0]}`. Choose another.")
