"""The loops over states. Each state is a row here, and the model comes as addresses of compiled CasADi graphs."""

import math
from typing import Any, NamedTuple

import numpy as np

from feasym.codegen.jit import call, kernel, part
from feasym.solvers.core.arrays import Floats, Ints
from feasym.solvers.core.interpolation import Mesh, find_corners
from feasym.solvers.core.state_kernels import wrap
from feasym.solvers.core.tolerance import TOLERANCE
from feasym.solvers.loop.runs import Fate

INSIDE = 1e-11  # how far within a row the guard aims
NUDGE = 1e-6
UNMOVED = 1e-14  # the squared slope below which no input moves a row
PROJECTIONS = 8
FINEST = 2e-4
_OPEN, _VIOLATED, _CHECKED_SET = Fate.OPEN.value, Fate.VIOLATED.value, Fate.CHECKED_SET.value


class Machine(NamedTuple):
    """step: [x, u] to [x', cost, the `limits` constraints now, the guard's rows].

    formula: x to a formula's inputs.
    The guard has one more row, `fence` at x'. The policy before the guard is the formula plus `table`.
    """

    step: int
    formula: int
    limits: int
    bounds: Floats
    scale: Floats
    mesh: Mesh
    table: Floats
    fence_mesh: Mesh
    fence: Floats
    guarded: bool


class LawWork(NamedTuple):
    point: Floats
    out: Floats
    sensed: Floats
    rows: Floats
    slopes: Floats
    corners: Ints
    weights: Floats

    @classmethod
    def of(cls, n: int, m: int, limits: int, rows: int) -> LawWork:
        corners = 1 << min(n, 8)
        sizes: list[Any] = [n + m, n + 1 + limits + rows + 1, max(m, 2), rows + 1, (rows + 1, m)]
        point, out, sensed, held, slopes = (np.zeros(size) for size in sizes)
        cell = np.zeros(corners, np.int64), np.zeros(corners)
        return cls(point, out, sensed, held, slopes, *cell)


@kernel
def _cell(mesh: Mesh, x: Floats, corners: Ints, weights: Floats) -> int:
    """The corners around x; none if it is not finite."""
    for axis in range(len(mesh.counts)):
        if not math.isfinite(x[axis]):
            return 0
    return find_corners(mesh, x, corners, weights)[0]


@kernel
def _look_up(mesh: Mesh, table: Floats, x: Floats, corners: Ints, weights: Floats) -> float:
    size = _cell(mesh, x, corners, weights)
    total = 0.0 if size else math.inf
    for corner in range(size):
        total += weights[corner] * table[corners[corner]]
    return total


@kernel
def _guard(machine: Machine, work: LawWork, projections: int) -> float:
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
    work: LawWork,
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


@part
def _act(machine: Machine, work: LawWork) -> None:
    """Put the policy's input after the state in `work.point`, and the step in `work.out`."""
    point, m = work.point, len(machine.bounds)
    call(machine.formula, point, work.sensed)
    size = _cell(machine.mesh, point, work.corners, work.weights) if len(machine.table) > 1 else 0
    for j in range(m):
        total = work.sensed[j]
        for corner in range(size):
            total += work.weights[corner] * machine.table[work.corners[corner], j]
        point[len(point) - m + j] = total
    _guard(machine, work, PROJECTIONS if machine.guarded else 0)


@part
def _run(machine: Machine, work: LawWork, certain: int, most: int) -> int:
    """The fate of a run of up to `most` plain steps, the first of which `_act` has taken.

    `certain` maps [x, u] to a margin that is at most 0 in an invariant set, and to the step's `ClosedLoop.doubt`.
    """
    point, out, n = work.point, work.out, len(work.point) - len(machine.bounds)
    for _ in range(most):
        call(certain, point, work.sensed)
        broken, resting = False, work.sensed[1] == 0
        for row in range(machine.limits):
            broken |= not out[n + 1 + row] <= TOLERANCE
        for i in range(n):
            broken |= not math.isfinite(point[i])
            resting &= out[i] == point[i]
            point[i] = out[i]
        if broken or resting or work.sensed[0] <= 0:
            return _VIOLATED if broken else _CHECKED_SET
        if work.sensed[1] != 0:
            break
        _act(machine, work)
    return _OPEN


@kernel
def follow(
    machine: Machine, work: LawWork, certain: int, most: int, states: Floats, inputs: Floats, fates: Ints
) -> None:
    """The policy's input at each state, and the fate of its `_run`, as a short cut."""
    n = states.shape[1]
    for index in range(len(states)):
        for i in range(n):
            work.point[i] = states[index, i]
        _act(machine, work)
        for j in range(inputs.shape[1]):
            inputs[index, j] = work.point[n + j]
        fates[index] = _run(machine, work, certain, most)


@kernel
def policy_input(turns: Floats, machine: Machine, work: LawWork, x: Floats, u: Floats) -> bool:
    if not wrap(turns, x, work.point):
        return False
    _act(machine, work)
    for j in range(len(u)):
        u[j] = work.point[len(x) + j]
    return True


@kernel
def in_region(turns: Floats, machine: Machine, work: LawWork, certain: int, most: int, x: Floats) -> bool:
    if not wrap(turns, x, work.point):
        return False
    _act(machine, work)
    return _run(machine, work, certain, most) == _CHECKED_SET


@kernel
def spread(mesh: Mesh, points: Floats, corners: Ints, weights: Floats) -> None:
    """The interpolation's corners and weights at each point."""
    for index in range(len(points)):
        _cell(mesh, points[index], corners[index], weights[index])
