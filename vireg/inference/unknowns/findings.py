"""What a user should know of the hyperparameters: a maximum on the boundary, an improper posterior, pure noise."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from vireg.inference.unknowns.climb import Summit
from vireg.inference.unknowns.lattice import Integral
from vireg.inference.unknowns.surface import Surface, place
from vireg.methods.result import NO_VALUE, Note, Result
from vireg.model.arrays import Array
from vireg.model.hyperpriors import Positive, Probability, Uniform, Weight
from vireg.model.sparse import Sparse

FAR = math.log(100)  # a scale is on its boundary if the evidence is no lower this far out
PINNED = 4  # standard deviations from a boundary, beyond which it need not be tried
LEVEL = 1e-4  # nats by which two exact values count as equal
STEEP = 0.25  # nats for each factor of e in σ²: at a perfect fit it is at least ½
PRESSED = 3.0  # the mean probit at which a posterior lies in the last 0.1% of its hyperprior
PERFECT_FIT = Note(
    "perfect_fit",
    "the model can fit the response exactly, and the evidence grows or stays level as σ² → 0, so there is no proper "
    "answer; drop any column that was computed from the response, or give `prior` and `sigma2` as numbers",
    "error",
)
NO_SIGNAL = Note("no_signal", "the data show no signal: the model with no effect at all has as high an evidence")


def boundaries(surface: Surface, summit: Summit, z: Array) -> Iterator[Note]:
    """Of the fitted coordinates. `z` has all the coordinates of the summit."""
    values, unused = surface.values(z), []
    for index, axis in enumerate(surface.fitted):
        key, law, _ = surface.unknowns.each[axis]
        if key == "sigma2" and z[axis] < law.limits[0] + FAR and summit.gradient[index] < -STEEP:
            yield PERFECT_FIT
        elif isinstance(law, Weight):
            if values[key] * surface.problem.p < 0.01:
                unused.append(key)
        elif ends := [name for name, end in _ends(law, z[axis]) if _no_lower(surface, z, axis, end, summit, index)]:
            yield _on_boundary(key, ends, surface.noisy)
    if unused:
        yield Note("unused_weights", f"the fitted weights {', '.join(unused)} are about 0", "info")


def _ends(law: object, z: float) -> list[tuple[str, float]]:
    if isinstance(law, Probability):
        return [("0", math.pi * round(z / math.pi)), ("1", math.pi * (math.floor(z / math.pi) + 0.5))]
    if isinstance(law, Positive):
        names = ("0", "∞") if law.least < 1e-3 else (f"{law.least:g}", f"{law.most:g}")
        ends = np.clip([min(z - FAR, law.usual[0]), max(z + FAR, law.usual[1])], *law.limits)
        return list(zip(names, ends, strict=True))
    return []


def _no_lower(surface: Surface, z: Array, axis: int, end: float, summit: Summit, index: int) -> bool:
    if surface.noisy and min(abs(end - z[axis]), 1.5) > PINNED * summit.spread[index]:
        return False
    here, there = surface(z), surface(np.where(np.arange(len(z)) == axis, end, z))
    return there.sound and there.value > here.value - 2 * math.hypot(here.se, there.se) - LEVEL


def _on_boundary(key: str, ends: list[str], noisy: bool) -> Note:
    if len(ends) > 1:
        return Note("unidentified", f"the evidence does not depend on {key} here, so its value means nothing")
    where = "on the boundary, or too near it to tell" if noisy else "on the boundary"
    remark = ", where the model fits y with no noise" if key == "sigma2" else ""
    return Note("boundary", f"the maximum lies {where}: {key} → {ends[0]}{remark}")


def pressed(surface: Surface, integral: Integral) -> Iterator[Note]:
    """A hyperprior of the user's that stops short of where the data would go."""
    for (key, law, _), z in zip(surface.unknowns.each, integral.weights @ integral.points, strict=True):
        if isinstance(law, Uniform) and abs(z) > PRESSED and not isinstance(surface.unknowns, Sparse):
            end = law.b if z > 0 else law.a
            yield Note("pressed", f"the posterior of {key} is pressed against {end:g}, the end of its hyperprior")


def unsound(surface: Surface, z: Array, value: float = math.nan) -> Result:
    """The result where a point that matters has no sound value. `value` is that of the rest, if they were summed."""
    notes = [_fault(surface, z)]
    if math.isfinite(value):
        return Result("unreliable", value, notes=notes)
    if (there := surface.results.get(place(z))) and there.status in ("skipped", "failed"):
        return replace(there, notes=notes)
    return Result("unreliable", notes=[*notes, Note(NO_VALUE, "so it gives no value", "info")])


def _fault(surface: Surface, z: Array) -> Note:
    where = ", ".join(f"{key} = {value:.3g}" for key, value in surface.values(z).items())
    outside = (z < surface.limits[0]) | (z > surface.limits[1])
    noise = surface.values(z).get("sigma2", math.inf)
    if noise < 1e-8 * surface.units.variance:
        return PERFECT_FIT
    if outside.any():
        key = surface.unknowns.keys[int(outside.argmax())]
        return Note("improper", f"the posterior of {key} does not fall off within reach ({where})", "error")
    result = surface.result(z)
    return Note(next(iter(result.codes), "unsound"), f"at {where}: {result.note or result.status}", "error")
