"""Type names shared by the numerical code."""

from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
# G(x), G(t, x), φ(x), V(b) or ζ(b, b0, x): arrays in, floats of their broadcast shape out.
Formula = Callable[..., Array]
