"""Obstacles that are too thin for a grid's nodes to show, found by interval bounds on its cells."""

import casadi as ca
import numpy as np

from feasym.codegen.intervals.enclosure import Enclosure
from feasym.solvers.core.arrays import Floats, Ints, Mask
from feasym.solvers.core.grid import Grid
from feasym.solvers.core.model import Model
from feasym.solvers.core.tolerance import TOLERANCE

_CHUNK = 2**15
_HALVINGS = 4  # of each side of a cell, before it counts as holding an obstacle
_MOST_BOXES = 2**18


def thin_obstacles(model: Model, axes: tuple[Floats, ...]) -> Mask:
    """The corners of the cells in which a constraint may break, though no obstacle three nodes thick is near."""
    periodic = np.array([state.periodic for state in model.plant.states])
    thin = np.zeros([1] * len(axes), bool)
    for index, limit in enumerate(model.limits):
        if model.plant.degree(limit.h) > 1:
            row = model.h[index] / model.limit_scales[index]
            read = ca.which_depends(row, model.x, 1, False)
            own = tuple(nodes if used else nodes[:1] for nodes, used in zip(axes, read, strict=True))
            thin = thin | _thin_in_row(model, row, own, periodic)
    return np.broadcast_to(thin, [len(nodes) for nodes in axes]) if thin.any() else thin


def widened(marked: Mask, periodic: Mask, before: int, after: int) -> Mask:
    """With the nodes that lie up to `before` below a marked one, or `after` above it, along all axes at once."""
    for axis, count in enumerate(marked.shape):
        mode = "wrap" if periodic[axis] else "clip"
        shifted = (marked.take(np.arange(count) + shift, axis, mode=mode) for shift in range(-after, before + 1))  # type: ignore[call-overload]
        marked = np.logical_or.reduce(list(shifted))
    return marked


def _thin_in_row(model: Model, row: ca.SX, axes: tuple[Floats, ...], periodic: Mask) -> Mask:
    """A cell goes by its lowest corner. An axis of one node is a state that the row does not read."""
    given = ca.vertcat(model.x, model.u, model.w)
    value = model.function(row)(model.x, model.u, model.w, model.values, 0.0)
    bounds = Enclosure(ca.Function("row", [given], [value]))
    tops = np.where(periodic, model.window[:, 1], [nodes[-1] for nodes in axes])
    ends = tuple(np.append(nodes[1:], top) if len(nodes) > 1 else nodes for nodes, top in zip(axes, tops, strict=True))
    lows, highs = (Grid(each, tuple(range(len(axes)))) for each in (axes, ends))
    acting = np.vstack([model.searched_bounds, model.plant.ranges(model.plant.disturbances)])
    acting[~np.array(ca.which_depends(value, given, 1, False), bool)[len(axes) :]] = 0.0

    def corners(grid: Grid, flat: Ints, shared: Floats) -> Floats:
        return np.vstack([grid.states(flat), np.repeat(shared[:, None], len(flat), 1)])

    kept = np.empty(lows.size, bool)
    for flat in _parts(np.arange(lows.size)):
        kept[flat] = bounds.plain(corners(lows, flat, acting[:, 0]), corners(lows, flat, acting[:, 1]))[1][0] <= 0
    thick = ~widened(kept.reshape(lows.shape), periodic, 1, 1)
    doubted = np.zeros(lows.size, bool)
    for flat in _parts(np.flatnonzero(~widened(thick, periodic, 4, 3))):
        doubted[flat] = _may_break(bounds, corners(lows, flat, acting[:, 0]), corners(highs, flat, acting[:, 1]))
    return widened(doubted.reshape(lows.shape), periodic, 0, 1)


def _may_break(bounds: Enclosure, low: Floats, high: Floats) -> Mask:
    """Bounds are loose on a whole cell, so those in doubt are halved."""
    count, sides = low.shape[1], np.flatnonzero((high > low).any(1)).tolist()
    owner = np.flatnonzero(~(bounds.plain(low, high)[1][0] <= TOLERANCE))
    low, high = low[:, owner], high[:, owner]
    for axis in sides * _HALVINGS:
        if not 0 < len(owner) <= _MOST_BOXES:
            break
        middle = (low[axis] + high[axis]) / 2
        low, high = np.tile(low, 2), np.tile(high, 2)
        high[axis, : len(owner)] = low[axis, len(owner) :] = middle
        left = ~(bounds(low, high)[1][0] <= TOLERANCE)
        low, high, owner = low[:, left], high[:, left], np.tile(owner, 2)[left]
    return np.bincount(owner, minlength=count) > 0


def _parts(flat: Ints) -> list[Ints]:
    return [flat[start : start + _CHUNK] for start in range(0, len(flat), _CHUNK)]
