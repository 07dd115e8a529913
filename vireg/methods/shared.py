"""Work that several methods need is done once, and each of them is charged its time.

So a method's `seconds` is what it would take alone, whichever methods ran before it.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, TypeVar

from vireg import compiled
from vireg.model.problem import Data, Problem

Subject = TypeVar("Subject", Problem, Data)
T = TypeVar("T")


@dataclass(eq=False)
class Work:
    """A timed piece of work."""

    own: float = 0.0  # seconds, less those of the pieces that were done inside it
    inner: float = 0.0  # which are these
    needs: set["Work"] = field(default_factory=set)

    @property
    def seconds(self) -> float:
        return self.own + sum(piece.own for piece in self.needs)


_current: ContextVar[Work | None] = ContextVar("work", default=None)


@contextmanager
def timed() -> Iterator[Work]:
    work, outer, start = Work(), _current.get(), _clock()
    token = _current.set(work)
    try:
        yield work
    finally:
        _current.reset(token)
        elapsed = _clock() - start
        work.own = elapsed - work.inner
        if outer:
            outer.inner += elapsed
        _charge(work)


def shared(function: Callable[[Subject], T]) -> Callable[[Subject], T]:
    """Compute a function of a Problem once for it; or of its Data, once for every prior and σ²."""

    @wraps(function)
    def once(subject: Any) -> T:
        if function not in subject.cache:
            with timed() as work:
                subject.cache[function] = function(subject), work
        value, work = subject.cache[function]
        _charge(work)
        return value

    return once


def _clock() -> float:
    """It stands still while kernels are compiled or loaded."""
    return time.perf_counter() - compiled.PREPARING.seconds


def _charge(work: Work) -> None:
    if outer := _current.get():
        outer.needs |= {work, *work.needs}
