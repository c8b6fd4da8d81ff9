"""The filter for a polytope or a barrier, which Python and the exported C both run.

    minimise |(u - goal) / scale|   subject to   row(x, u, w) <= -margin   for each sampled w

Where that has no solution, each kind of row in turn goes as low as it can. Only the rows' own values make an input
safe, never a program's status.
"""

import math
from typing import NamedTuple

import numpy as np

from feasym.codegen.jit import call, kernel, part
from feasym.solvers.core.arrays import Floats, Ints
from feasym.solvers.core.tolerance import TOLERANCE
from feasym.solvers.viability.filter.projection import Projection, dot, project
from feasym.solvers.viability.filter.request import REFUSED, SAFE, UNSAFE, Ranges, admit, clip
from feasym.solvers.viability.filter.worst_case import WorstCase, holds

# The kinds of rows, the most urgent first: constraints with an input; the next state's; those that only slow the
# approach to the boundary; and those that no input moves, among them the present state's.
MIXED, NEXT, SLOWING, FIXED = range(4)

EXCHANGES = 8  # the worst disturbances that may join the samples
_ALLOWED = TOLERANCE / 10
_LINEARISATIONS = 24
_SETTLED = 1e-11
_HALVINGS = 60
_MOSTLY = 0.999  # of a margin, since programs on curved rows only converge to it


class Rows(NamedTuple):
    """The graph at `address` maps [w, x, u] to each row's gradient by the scaled input and then its value.

    A polytope has instead a `matrix` on [(x, u) - origin, 1], and one empty sample.
    `tried` are inputs to start from.
    """

    ranges: Ranges
    address: int
    matrix: Floats
    origin: Floats
    kinds: Ints
    samples: Floats
    tried: Floats
    margin: float
    round_off: float


class Work(NamedTuple):
    """rows, levels: the rows at each of the `samples` for the last input, and the highest of each kind.

    targets, allowed: the level that each kind should reach, and the one that it must.
    """

    x: Floats
    goal: Floats
    point: Floats
    samples: Floats
    rows: Floats
    levels: Floats
    targets: Floats
    allowed: Floats
    trial: Floats
    step: Floats
    beyond: Floats
    program: Projection

    @classmethod
    def of(cls, f: Rows, case: WorstCase | None) -> Work:
        n, m, (count, q) = len(f.ranges.turns), len(f.ranges.scale), f.samples.shape
        count += 0 if case is None else EXCHANGES
        shapes = n, m, q + n + m, (count, q), (count, len(f.kinds), m + 1), 4, 4, 4, m, m, m
        return cls(*map(np.zeros, shapes), Projection.of(count * len(f.kinds) + 2 * m, m))  # type: ignore[call-arg,arg-type]


@part
def _meets(f: Rows, work: Work, u: Floats) -> bool:
    """Linearise at this input, and tell whether its levels are allowed."""
    n, m, q, point, rows = len(work.x), len(u), f.samples.shape[1], work.point, work.rows
    for i in range(n + m):
        point[q + i] = work.x[i] if i < n else u[i - n]
    for r in range(len(f.matrix)):
        value = f.matrix[r, n + m]
        for i in range(n + m):
            value += f.matrix[r, i] * (point[i] - f.origin[i])
        for j in range(m):
            rows[0, r, j] = f.matrix[r, n + j] * f.ranges.scale[j]
        rows[0, r, m] = value
    for kind in range(FIXED + 1):
        work.levels[kind] = -np.inf
    for k in range(len(rows)):
        if not len(f.origin):
            for j in range(q):
                point[j] = work.samples[k, j]
            call(f.address, point, rows[k])
        for r in range(len(f.kinds)):
            value = np.inf if math.isnan(rows[k, r, m]) else rows[k, r, m]
            work.levels[f.kinds[r]] = max(work.levels[f.kinds[r]], value)
    for kind in range(FIXED):
        if work.levels[kind] > max(work.allowed[kind], _MOSTLY * work.allowed[kind]) + f.round_off:
            return False
    return True


@part
def _copy(source: Floats, target: Floats) -> None:
    for j in range(len(target)):
        target[j] = source[j]


@part
def _move(f: Rows, work: Work, goal: Floats, u: Floats) -> bool:
    """Move u to the allowed input nearest to the goal, by quadratic programs in turn. If they fail, it stays.

    The goal pulls with the inverse of a secant estimate of the Hessian, or steps along a curved row would swing.
    """
    m, at, p, bounds, scale = len(u), work.trial, work.program, f.ranges.bounds, f.ranges.scale
    _copy(u, at)
    met, pull, last = _meets(f, work, at), 1.0, work.step
    for turn in range(_LINEARISATIONS):
        for j in range(m):
            p.rows[2 * j, j], p.rows[2 * j, m] = -1.0, (bounds[j, 0] - at[j]) / scale[j]
            p.rows[2 * j + 1, j], p.rows[2 * j + 1, m] = 1.0, (at[j] - bounds[j, 1]) / scale[j]
            p.v[j] = pull * (goal[j] - at[j]) / scale[j]
        for k in range(len(work.rows)):
            for r in range(len(f.kinds)):
                row, unit = work.rows[k, r], p.rows[2 * m + k * len(f.kinds) + r]
                size = math.sqrt(dot(row, row, m))
                for j in range(m):
                    unit[j] = row[j] / size if size > 0 else 0.0
                unit[m] = (row[m] - work.allowed[f.kinds[r]]) / size
        if not project(p):
            return False
        if turn > 0:
            pull /= 1 - min(dot(p.v, last, m) / dot(last, last, m), 0.0)
        _copy(p.v, last)
        for j in range(m):
            at[j] += scale[j] * p.v[j]
            if not at[j] > bounds[j, 0] + f.round_off * scale[j]:
                at[j] = bounds[j, 0]
            elif at[j] >= bounds[j, 1] - f.round_off * scale[j]:
                at[j] = bounds[j, 1]
        met = _meets(f, work, at)
        if dot(p.v, p.v, m) <= _SETTLED**2:
            break
    if met:
        _copy(at, u)
    return met


@part
def _start(f: Rows, work: Work, u: Floats) -> None:
    """Take the tried input whose levels miss their targets least, kind by kind, and of those the nearest."""
    best = np.inf, np.inf, np.inf, np.inf
    for k in range(len(f.tried)):
        _meets(f, work, f.tried[k])
        distance, levels, targets = 0.0, work.levels, work.targets
        for j in range(len(u)):
            distance += ((f.tried[k, j] - work.goal[j]) / f.ranges.scale[j]) ** 2
        key = max(levels[0], targets[0]), max(levels[1], targets[1]), max(levels[2], targets[2]), distance
        if _before(key, best, f.round_off):
            best = key
            _copy(f.tried[k], u)


@part
def _before(a: tuple[float, float, float, float], b: tuple[float, float, float, float], tie: float) -> bool:
    if abs(a[0] - b[0]) > tie:
        return a[0] < b[0]
    if abs(a[1] - b[1]) > tie:
        return a[1] < b[1]
    return a[2] < b[2] if abs(a[2] - b[2]) > tie else a[3] < b[3]


@part
def _deepen(f: Rows, work: Work, u: Floats) -> None:
    """Bisect on each kind's level, down to its target at most, and leave in `allowed` what u then reaches."""
    for kind in range(FIXED):
        work.allowed[kind] = np.inf
    for kind in range(FIXED):
        _meets(f, work, u)
        low, high = work.targets[kind], work.levels[kind]
        work.allowed[kind] = low
        for _ in range(_HALVINGS):
            if not f.round_off < high - low < np.inf:
                break
            if _move(f, work, u, u):
                high = work.allowed[kind]
            else:
                low = work.allowed[kind]
            work.allowed[kind] = (low + high) / 2
        _meets(f, work, u)
        work.allowed[kind] = max(work.levels[kind], work.targets[kind])


@part
def _nearest(f: Rows, work: Work, u: Floats) -> None:
    """The input for the present samples. From a state that is outside, the target is a whole scale deep."""
    clip(f.ranges, work.goal, u)
    _meets(f, work, u)
    depth = f.margin if work.levels[FIXED] <= _ALLOWED else 1.0
    work.targets[MIXED], work.targets[NEXT], work.targets[SLOWING], work.targets[FIXED] = 0.0, -depth, -depth, np.inf
    _copy(work.targets, work.allowed)
    if work.levels[MIXED] <= 0 and max(work.levels[NEXT], work.levels[SLOWING]) <= -depth:
        return
    if _move(f, work, work.goal, u):
        return
    _start(f, work, u)
    _deepen(f, work, u)
    if _move(f, work, work.goal, u):
        return
    clip(f.ranges, work.goal, work.beyond)
    for _ in range(_HALVINGS // 2):  # the linearisations mislead, so bisect towards the goal
        for j in range(len(u)):
            work.trial[j] = (u[j] + work.beyond[j]) / 2
        if _meets(f, work, work.trial):
            _copy(work.trial, u)
        else:
            _copy(work.trial, work.beyond)


@part
def _safe(f: Rows, work: Work, u: Floats) -> bool:
    _meets(f, work, u)
    return bool(max(work.levels[MIXED], work.levels[NEXT], work.levels[FIXED]) <= _ALLOWED)


@part
def apply(f: Rows, case: WorstCase | None, work: Work, x: Floats, wanted: Floats, u: Floats) -> int:
    """`case` has the rows for which the samples may miss the worst disturbance. Its finds are added to them."""
    if not admit(f.ranges, x, wanted, work.x, work.goal, u):
        return REFUSED
    for k in range(len(work.samples)):
        _copy(f.samples[k if k < len(f.samples) else 0], work.samples[k])
    _nearest(f, work, u)
    if case is not None:
        k, deepest = len(f.samples), False
        while _safe(f, work, u):
            if holds(case, work.point, _ALLOWED):
                return SAFE
            if k < len(work.samples) and case.worst[-1] > _ALLOWED:
                _copy(case.worst, work.samples[k])
                _nearest(f, work, u)
                k += 1
            elif deepest:
                break
            else:  # the bounds are too wide for the margin, but may pass the deepest input
                work.targets[NEXT], deepest = -1.0, True
                _deepen(f, work, u)
        return UNSAFE
    return SAFE if _safe(f, work, u) else UNSAFE


@kernel
def apply_each(
    f: Rows, case: WorstCase | None, work: Work, states: Floats, wanted: Floats, inputs: Floats, returned: Ints
) -> None:
    for index in range(len(states)):
        returned[index] = apply(f, case, work, states[index], wanted[index], inputs[index])
