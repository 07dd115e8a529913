"""How a long computation says what it is doing. It calls `report`, and whoever is `listening` decides what to show."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial

Listener = Callable[[str], None]

_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


def report(text: str) -> None:
    """Say how far the work is, as in "standard error 0.02, target 0.01"."""
    if listener := _listener.get():
        listener(text)


def handed_on() -> Callable[[], object]:
    """An initializer for threads, without which they are not heard."""
    return partial(_listener.set, _listener.get())


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


@contextmanager
def doing(name: str) -> Iterator[None]:
    """Report a stage of the work, and put its name before all that is reported within it."""
    outer = _listener.get() or (lambda text: None)
    outer(name)
    with listening(lambda text: outer(f"{name}: {text}")):
        yield
