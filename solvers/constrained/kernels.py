"""The loops over states. Each state is a row here, and the model comes as addresses of compiled CasADi graphs."""

import math
from typing import Any, NamedTuple

import numpy as np

from feasym.codegen.jit import call, inner, kernel
from feasym.solvers.core.arrays import Floats, Ints
from feasym.solvers.core.interpolation import Mesh, find_corners
from feasym.solvers.core.tolerance import TOLERANCE
from feasym.solvers.loop.runs import Fate
from feasym.solvers.loop.trend import FAINT, MINIMUM_STEPS, STEADY

INSIDE = 1e-11  # how far within a row the guard aims
NUDGE = 1e-6
UNMOVED = 1e-14  # the squared slope below which no input moves a row
PROJECTIONS = 8
PATIENCE = 16 * MINIMUM_STEPS
FINEST = 2e-4


class Machine(NamedTuple):
    """step: [x, u] to [x', cost, the `limits` constraints now, the guard's rows].

    sense: x to [a formula's inputs, the distance from where safety is certain].
    The guard has one more row, `fence` at x'. The policy before the guard is the formula plus `table`.
    """

    step: int
    sense: int
    limits: int
    bounds: Floats
    scale: Floats
    mesh: Mesh
    table: Floats
    fence_mesh: Mesh
    fence: Floats
    guarded: bool
    extents: Floats  # a row a state: the ends of its window, and its scale


class Work(NamedTuple):
    point: Floats
    out: Floats
    sensed: Floats
    rows: Floats
    slopes: Floats
    peaks: Floats
    ground: Floats
    corners: Ints
    weights: Floats

    @classmethod
    def of(cls, n: int, m: int, limits: int, rows: int) -> "Work":
        corners = 1 << min(n, 8)
        sizes: list[Any] = [n + m, n + 1 + limits + rows + 1, m + 1, rows + 1, (rows + 1, m), (2, limits)]
        point, out, sensed, held, slopes, peaks = (np.zeros(size) for size in sizes)
        cell = np.zeros(corners, np.int64), np.zeros(corners)
        return cls(point, out, sensed, held, slopes, peaks, np.zeros((n, 7)), *cell)


@inner
def _cell(mesh: Mesh, x: Floats, corners: Ints, weights: Floats) -> int:
    """The corners around x; none if it is not finite."""
    for axis in range(len(mesh.counts)):
        if not math.isfinite(x[axis]):
            return 0
    return find_corners(mesh, x, corners, weights)[0]


@inner
def _look_up(mesh: Mesh, table: Floats, x: Floats, corners: Ints, weights: Floats) -> float:
    size = _cell(mesh, x, corners, weights)
    total = 0.0 if size else math.inf
    for corner in range(size):
        total += weights[corner] * table[corners[corner]]
    return total


@inner
def _guard(machine: Machine, work: Work, projections: int) -> float:
    """Move the input in `work.point` until the guard's rows hold, by Newton steps on the row that is farthest off.

    Gives what is left of the violation, and leaves the step from there in `work.out`.
    """
    point, out, rows, slopes, bounds = work.point, work.out, work.rows, work.slopes, machine.bounds
    m, first = len(bounds), len(out) - len(rows)
    n, violation = len(point) - m, 0.0
    for attempt in range(projections + 1):
        for j in range(m):
            point[n + j] = min(max(point[n + j], bounds[j, 0]), bounds[j, 1])
        for j in range(-1, m):  # the step itself, and then its slope along each input
            held = point[n + j]
            if j >= 0:
                point[n + j] += NUDGE * machine.scale[j]
            call(machine.step, point, out)
            point[n + j] = held
            out[-1] = machine.fence[0]
            if len(machine.fence) > 1:
                out[-1] = _look_up(machine.fence_mesh, machine.fence, out, work.corners, work.weights)
            if j < 0:
                violation = 0.0
                for row in range(len(rows)):
                    rows[row] = out[first + row]
                    if not rows[row] <= 0:
                        violation += rows[row]
                if not violation > 0 or attempt == projections:
                    return violation
            else:
                for row in range(len(rows)):
                    slopes[row, j] = (out[first + row] - rows[row]) / NUDGE
        chosen, farthest, length = -1, 0.0, 0.0
        for row in range(len(rows)):
            size = 0.0
            for j in range(m):
                if point[n + j] <= bounds[j, 0] if slopes[row, j] > 0 else point[n + j] >= bounds[j, 1]:
                    slopes[row, j] = 0.0
                size += slopes[row, j] * slopes[row, j]
            if rows[row] > 0 and size > UNMOVED and rows[row] * rows[row] > farthest * size:
                chosen, farthest, length = row, rows[row] * rows[row] / size, (rows[row] + INSIDE) / size
        if chosen < 0:
            call(machine.step, point, out)
            return violation
        for j in range(m):
            point[n + j] -= length * slopes[chosen, j] * machine.scale[j]
    return violation


@kernel
def improve(
    machine: Machine,
    work: Work,
    later: Floats,
    discount: float,
    safest: bool,
    reach: float,
    states: Floats,
    inputs: Floats,
    found: Floats,
) -> None:
    """Minimise cost + discount * later(x') under the guard, by a pattern search from `inputs` with steps from `reach`.

    With `safest`, minimise the guard's highest row. An input is kept unless another is strictly better.
    A row of `found` is x', the cost, the violation and the minimum.
    """
    n, m = states.shape[1], inputs.shape[1]
    point, out = work.point, work.out
    for index in range(len(states)):
        for i in range(n):
            point[i] = states[index, i]
        least, lowest, size, failures = math.inf, math.inf, reach, 0
        found[index, n + 1] = math.inf
        for trial in range(-1, 200 * m):
            for j in range(m):
                point[n + j] = inputs[index, j]
            if trial >= 0:
                j = (trial >> 1) % m
                point[n + j] += (size if trial & 1 else -size) * machine.scale[j]
            violation = _guard(machine, work, 0 if safest else PROJECTIONS)
            if safest:
                violation, total = 0.0, -math.inf
                for row in range(len(work.rows)):
                    total = max(total, work.rows[row])
            else:
                violation = 0.0 if violation <= TOLERANCE / 10 else violation
                total = discount * _look_up(machine.mesh, later, out, work.corners, work.weights)
                total += float(out[n])
            failures += 1
            if violation < least - TOLERANCE or (violation <= least and total + 1e-12 * abs(total) < lowest):
                least, lowest, failures = violation, total, 0
                for j in range(m):
                    inputs[index, j] = point[n + j]
                for i in range(n + 1):
                    found[index, i] = out[i]
                found[index, n + 1], found[index, n + 2] = violation, total
            if failures == 2 * m:
                size, failures = size / 3, 0
            if size < FINEST:
                break


@inner
def _roams(ground: Floats, extents: Floats, last: bool) -> bool:
    """Whether a state still takes new values, or has a swing that dies away and so may hide a drift.

    A row of `ground` is its lowest and highest value in this span and in all, and at the end of the last span its
    range, its gain in that, and its swing. A state that leaves the window far behind, and does not slow, is no threat.
    """
    roams = False
    for i in range(len(ground)):
        low, high = min(ground[i, 0], ground[i, 2]), max(ground[i, 1], ground[i, 3])
        covered, earlier, swing = ground[i, 4], ground[i, 5], ground[i, 1] - ground[i, 0]
        gain, half, faint = high - low - covered, (extents[i, 1] - extents[i, 0]) / 2, swing <= FAINT * extents[i, 2]
        allowed = 1.5 if last else 0.4 if faint else 0.0
        quiet = gain <= max(allowed * earlier, 0.01 * covered + TOLERANCE * extents[i, 2])
        quiet &= faint or (swing <= 1.8 * ground[i, 6] and (last or ground[i, 6] <= 1.05 * swing))
        far = low < extents[i, 0] - half or high > extents[i, 1] + half
        roams |= not (quiet or (far and gain >= STEADY * earlier))
        ground[i, 0], ground[i, 1], ground[i, 2], ground[i, 3] = math.inf, -math.inf, low, high
        ground[i, 4], ground[i, 5], ground[i, 6] = high - low, gain, swing
    return roams


@kernel
def follow(
    machine: Machine, work: Work, arrival: float, least: int, most: int, states: Floats, inputs: Floats, ends: Ints
) -> None:
    """The policy's input at each state, and as a row of `ends` the fate and last step of a run of up to `most` steps.

    A run is safe once it is within `arrival` of certainty, is at rest, or has lasted `least` steps, closes on no
    constraint and no longer roams. Rest is exact, since a drift of one rounding error may be the start of an escape.
    """
    n, m = states.shape[1], inputs.shape[1]
    point, out, peaks, ground = work.point, work.out, work.peaks, work.ground
    for index in range(len(states)):
        for i in range(n):
            point[i] = states[index, i]
        fate, span = Fate.STILL_CLOSING, least // 4
        for step in range(most + 1):
            call(machine.sense, point, work.sensed)
            size = _cell(machine.mesh, point, work.corners, work.weights) if len(machine.table) > 1 else 0
            for j in range(m):
                point[n + j] = work.sensed[j]
                for corner in range(size):
                    point[n + j] += work.weights[corner] * machine.table[work.corners[corner], j]
            _guard(machine, work, PROJECTIONS if machine.guarded else 0)
            if step == 0:
                for j in range(m):
                    inputs[index, j] = point[n + j]
            finite, broken, resting, closing = True, False, True, step < least
            for i in range(n):
                finite &= math.isfinite(out[i])
                resting &= out[i] == point[i]
                point[i] = out[i]
                if step <= least // 4:
                    for column in range(7):
                        ground[i, column] = out[i] if column < 4 else 0.0
                ground[i, 0], ground[i, 1] = min(ground[i, 0], out[i]), max(ground[i, 1], out[i])
            if step == span and machine.limits:
                closing |= _roams(ground, machine.extents, step == most)
            for row in range(machine.limits):
                h = out[n + 1 + row]
                finite &= not math.isnan(h)
                broken |= h > TOLERANCE
                peaks[1, row] = max(peaks[1, row], h) if step else h
                if step == span:
                    closing |= peaks[1, row] > peaks[0, row] + TOLERANCE / 100
                    peaks[0, row], peaks[1, row] = peaks[1, row], h
            if broken or not finite:
                fate = Fate.VIOLATED if broken else Fate.NOT_FINITE
            elif work.sensed[m] <= arrival:
                fate = Fate.ATTRACTED
            elif resting or (step == span and not closing):
                fate = Fate.FIXED_POINT if resting else Fate.SURVIVED
            ends[index, 0], ends[index, 1] = fate.value, step
            if fate != Fate.STILL_CLOSING:
                break
            if step == span:
                span *= 2


@kernel
def spread(mesh: Mesh, points: Floats, corners: Ints, weights: Floats) -> None:
    """The interpolation's corners and weights at each point."""
    for index in range(len(points)):
        _cell(mesh, points[index], corners[index], weights[index])
