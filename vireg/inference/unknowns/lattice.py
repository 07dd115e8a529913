"""The integral over up to three hyperparameters, by the trapezoid rule on a lattice that follows the mass.

For a smooth function the rule's error falls exponentially with the step: for a normal density it is 2·exp(−2π²/κ),
where κ is the second difference of its logarithm. So a step of over one standard deviation will do, and the mean of
that expression over the nodes estimates the error for other shapes too. `settle` finds a peak and the steps that suit
it. `integrate` then adds nodes, the most promising first, until what lies beyond them is negligible.
"""

import heapq
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from vireg import progress
from vireg.inference.unknowns.surface import Height, Surface
from vireg.model.arrays import Array

ROUNDS = 12  # of `settle`
FASTEST_CHANGE = 3.0  # of a step's length, in one round
SLOWEST_DECAY = 0.01  # nats a step that are assumed of a tail which shows none
# By the number of axes, a factor on the foretold tails, which may level off. More axes foretell a node more often.
CAUTION = (8.0, 2.5, 1.0)
MOST_FAULTS = 12  # unsound nodes that matter, after which the rest are not worth their time

Node = tuple[int, ...]


class Accuracy(NamedTuple):
    step: float  # in standard deviations
    tolerance: float  # nats, for the truncation and for the step each
    most: int  # nodes
    patience: float = 1.0  # the multiple of the tolerance at which a step is halved, which doubles the nodes


class Frame(NamedTuple):
    centre: Array  # all the coordinates
    steps: Array  # a row for each of the lattice's axes

    def point(self, node: Sequence[float] | Array) -> Array:
        return self.centre + np.asarray(node) @ self.steps


@dataclass(frozen=True)
class Integral:
    """The sound nodes, heaviest first. With nothing to integrate there is one."""

    value: float
    points: Array
    weights: Array  # they sum to 1
    noise: float  # the standard error that the nodes' own errors give
    error: float = 0.0  # of the rule
    doubtful: float = 0.0  # the share of the mass where the method failed, or beyond the coordinates' limits
    fault: Array | None = None  # the worst such point

    @property
    def se(self) -> float:
        return math.hypot(self.noise, self.error, self.doubtful)


def settle(surface: Surface, start: Array, step: float, steps: Array | None = None) -> Frame:
    """Newton's method on differences over the lattice's own steps, which are long enough to bear noise."""
    count, resolution = len(surface.integrated), [unknown.law.resolution for unknown in surface.unknowns.each]
    frame = Frame(start, np.eye(len(start))[surface.integrated] / 2 if steps is None else steps)
    for _ in range(ROUNDS if count else 0):
        gradient, hessian = _differences(surface, frame)
        if not np.isfinite(hessian).all():
            frame = frame._replace(steps=frame.steps / FASTEST_CHANGE)
            continue
        bends, axes = np.linalg.eigh(-hessian)
        stretch = step / np.sqrt(np.maximum(bends, (step / FASTEST_CHANGE) ** 2))
        stretch = np.minimum(stretch, 1 / np.linalg.norm(axes.T @ frame.steps / resolution, axis=1))
        move = axes @ (gradient @ axes / np.maximum(bends, 0.1 * step**2))
        if np.abs(move).max() < 0.75 and stretch.min() > 0.93 and stretch.max() < 1.2:
            break
        frame = Frame(_moved(surface, frame, move), (axes * stretch) @ axes.T @ frame.steps)
    return frame


def _differences(surface: Surface, frame: Frame) -> tuple[Array, Array]:
    units = np.eye(len(frame.steps))
    centre = surface(frame.centre, 0.0).value

    def rise(node: Array) -> float:
        return surface(frame.point(node), 0.0).value - centre

    up, down = (np.array([rise(sign * unit) for unit in units]) for sign in (1, -1))
    with np.errstate(invalid="ignore"):
        hessian = np.diag(up + down)
        for i, j in itertools.combinations(range(len(units)), 2):
            hessian[i, j] = hessian[j, i] = rise(units[i] + units[j]) - up[i] - up[j]
        return (up - down) / 2, hessian


def _moved(surface: Surface, frame: Frame, move: Array) -> Array:
    here, move = surface(frame.centre, 0.0), move / max(1.0, np.abs(move).max() / 4)
    while np.abs(move).max() > 0.3:
        there = surface(frame.point(move), 0.0)
        if there.sound and there.value > here.value:
            return frame.point(move)
        move = move / 3
    return frame.centre


def _share(dimensions: int) -> float:
    """Of the integral, that its heaviest node holds."""
    return 0.55**dimensions


def integrate(surface: Surface, frame: Frame, accuracy: Accuracy, seeds: Sequence[Array] = ()) -> Integral:
    """`seeds` are further peaks. A step that proves too long is halved, which keeps the nodes that are done."""
    if not len(frame.steps):
        height = surface(frame.centre)
        alone = Integral(height.value, frame.centre[None], np.ones(1), height.se)
        return alone if height.sound else replace(alone, doubtful=1.0, fault=frame.centre)
    while True:
        flood = _Flood(surface, frame)
        flood.fill(accuracy, seeds)
        integral, errors = flood.integral()
        fine = errors.max() <= accuracy.patience * accuracy.tolerance
        if fine or 2 * len(flood.heights) > accuracy.most or integral.doubtful > 0.1:
            return integral
        steps = frame.steps.copy()
        steps[errors.argmax()] /= 2
        frame = frame._replace(steps=steps)


class _Flood:
    def __init__(self, surface: Surface, frame: Frame) -> None:
        self.surface, self.frame, self.axes = surface, frame, range(len(frame.steps))
        self.heights: dict[Node, Height] = {}
        self.expected: dict[Node, float] = {}  # the log mass at and beyond a node, as its neighbours foretold it
        self.queue: list[tuple[float, Node]] = []
        self.total = self.top = -math.inf

    def fill(self, accuracy: Accuracy, seeds: Sequence[Array]) -> None:
        nearest = [np.rint((seed - self.frame.centre) @ np.linalg.pinv(self.frame.steps)) for seed in seeds]
        for node in dict.fromkeys([(0,) * len(self.axes), *(tuple(map(int, node)) for node in nearest)]):
            self._visit(node, _share(len(self.axes)))
        faults = 0
        while self.queue and len(self.heights) < accuracy.most and faults < MOST_FAULTS:
            _, node = heapq.heappop(self.queue)
            if node in self.heights:
                continue
            share = math.exp(min(self.expected[node] - self.total, 0.0))
            if share < accuracy.tolerance and len(self.heights) % 4 == 0 and self._beyond() < accuracy.tolerance:
                break
            height = self._visit(node, self._likely_share(node))
            faults += not height.sound and share > accuracy.tolerance

    def _likely_share(self, node: Node) -> float:
        """The foretold height overstates it by about a nat."""
        return _share(len(self.axes)) * math.exp(min(self.expected[node] - 1 - self.top, 0.0))

    def _visit(self, node: Node, share: float) -> Height:
        progress.report(f"point {len(self.heights) + 1} of the integral over the hyperparameters")
        height = self.heights[node] = self.surface(self.frame.point(node), share)
        if height.sound:
            self.total = float(np.logaddexp(self.total, height.value))
            self.top = max(self.top, height.value)
        for axis, sign in itertools.product(self.axes, (1, -1)):
            self._foretell(node, axis, sign)
            self._foretell(_next(node, axis, sign), axis, sign)  # its slope is now known
        return height

    def _foretell(self, node: Node, axis: int, sign: int) -> None:
        """A straight line overstates a log-concave tail, which is the safe side."""
        here, ahead = self.heights.get(node), _next(node, axis, sign)
        if here is None or not here.sound or ahead in self.heights:
            return
        self.expected[ahead] = max(self._lines(ahead))
        heapq.heappush(self.queue, (-self.expected[ahead], ahead))

    def _lines(self, node: Node) -> Iterator[float]:
        for axis, sign in itertools.product(self.axes, (1, -1)):
            near, far = (self.heights.get(_next(node, axis, sign * distance)) for distance in (1, 2))
            if near and near.sound:
                fall = far.value - near.value if far and far.sound else -1.0
                yield near.value - max(fall, -1.0) - math.log(-math.expm1(-max(fall, SLOWEST_DECAY)) if fall > 0 else 1)

    def _beyond(self) -> float:
        logs = [expected for node, expected in self.expected.items() if node not in self.heights]
        return CAUTION[len(self.axes) - 1] * float(np.exp(np.minimum(np.subtract(logs, self.total), 0.0)).sum())

    def integral(self) -> tuple[Integral, Array]:
        """With the error that the step along each axis gives."""
        nodes = sorted((node for node, at in self.heights.items() if at.sound), key=lambda k: -self.heights[k].value)
        if not nodes:
            centre = self.frame.centre
            return Integral(-math.inf, centre[None], np.ones(1), 0.0, doubtful=1.0, fault=centre), np.zeros(1)
        weights = np.exp([self.heights[node].value - self.total for node in nodes])
        points = self.frame.point(np.array(nodes))
        errors = np.array([self._step_error(nodes, weights, axis) for axis in self.axes])
        faults = {
            node: math.exp(min(max([height.value, *self._lines(node)]) - self.total, 0.0))
            for node, height in self.heights.items()
            if not height.sound
        }
        volume = np.linalg.slogdet(self.frame.steps[:, self.surface.integrated])[1]
        return Integral(
            self.total + volume,
            points,
            weights,
            noise=self.surface.noise(points, weights),
            error=errors.sum() + self._beyond() / 2,
            doubtful=sum(faults.values()),
            fault=self.frame.point(max(faults, key=faults.__getitem__)) if faults else None,
        ), errors

    def _step_error(self, nodes: list[Node], weights: Array, axis: int) -> float:
        """The largest of three estimates: by the curvature, by the rules of twice the step, and by the roughness.

        A ripple of amplitude r from node to node has a fourth difference of 16r, and suggests one of about r² that is
        too fine for the nodes to show.
        """
        lines = np.array([[self._value(_next(node, axis, distance)) for distance in range(-2, 3)] for node in nodes])
        bends, fourth = -lines[:, 1:4] @ [1, -2, 1], lines @ [1, -4, 6, -4, 1]
        concave = bends > 0
        by_curvature = 2 * weights[concave] @ np.exp(-2 * math.pi**2 / bends[concave])
        by_doubling = abs(weights @ [(-1.0) ** node[axis] for node in nodes]) ** 3 / 4
        ripple = weights @ np.minimum(np.abs(np.nan_to_num(fourth)) / 16, 0.25)
        return float(max(by_curvature, by_doubling, 2 * ripple**2))

    def _value(self, node: Node) -> float:
        return self.heights[node].value if node in self.heights and self.heights[node].sound else math.nan


def _next(node: Node, axis: int, distance: int) -> Node:
    return (*node[:axis], node[axis] + distance, *node[axis + 1 :])
