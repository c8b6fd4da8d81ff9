"""The margin of a nonlinear plant on a grid, and the core that is safe by it."""

from collections.abc import Iterator
from dataclasses import replace

import casadi as ca
import numpy as np

from feasym.solvers.core.arrays import Floats, Ints, Mask
from feasym.solvers.core.grid_function import GridFunction
from feasym.solvers.core.model import Model
from feasym.solvers.viability import kernels
from feasym.solvers.viability.domain import cell_sizes, fits, limit_table, padded_axes
from feasym.solvers.viability.equilibria import safe_equilibria
from feasym.solvers.viability.game import (
    cells_moved,
    input_counts,
    relevant_states,
    sampled,
    window_samples,
    worst_limit,
)
from feasym.solvers.viability.grid_set import GridSet
from feasym.solvers.viability.obstacles import thin_obstacles, widened

_CELLS_TO_FLOOR = 4
_FEWEST_STEPS = 1000  # in a run's budget, which is otherwise ten crossings of the grid
_RESOLUTIONS = (0.005, 0.03, 0.1)  # of the floor: a smaller rise is ignored
_LEAK = 1 / 8  # times floor²: interpolation errs by a cell squared, also where no sampled run shows it
_MOST_SWEEPS = 600
_HIGHEST_FLOOR = 1e20  # the tables are of single precision
_THIN = 4  # floors: the margin at a thin obstacle, high enough that interpolation does not wear its wake away
_PROBES_AT_ONCE = 128
_RIM_HALVINGS = 32
_NODES_A_TIP = 4
_CORE_DEPTHS = (0.75, 0.9, 0.98)  # of the deepest margin. Where the margin jumps at the boundary, that lies at half.
_AUDITS = ((4096, 8), (128, 400))  # runs, and the steps before which each may not end


def solve_margin(model: Model, counts: Ints) -> GridSet:
    """Where only leaving the grid fails, more padding may decide."""
    found = _solve_padded(model, counts, 1)
    if fits(model, counts, 2) and found.cramped_share() > 0.002:
        found = _solve_padded(model, counts, 2)
    return found


def _solve_padded(model: Model, counts: Ints, widening: int) -> GridSet:
    """Iterate V upward from h, undiscounted: first as if nothing off the grid could fail, then as if all did."""
    periodic = np.array([state.periodic for state in model.plant.states])
    widths, cell = np.ptp(model.window, axis=1), cell_sizes(model, counts, relevant_states(model))
    step = None if model.plant.dt is not None else holding_time(model, cell)
    held, axes = sampled(model, step), padded_axes(model, counts, widening)
    h = limit_table(model, axes)
    floor = margin_floor(model, cell, counts)
    np.clip(np.nan_to_num(h, nan=100 * floor, copy=False), -floor, 100 * floor, out=h)
    table = GridFunction(axes, widths * periodic, h)
    tried, gaps = input_counts(held, cell)
    crossing = counts.max() / max(float(np.median(cells_moved(held, held.next_state - held.x, cell))), 1e-9)
    max_steps = 4 * int(np.clip(10 * crossing, _FEWEST_STEPS, 100 * _FEWEST_STEPS) / 4) if model.limits else 4
    start = GridSet(model.problem, table, table, table, -np.inf, floor / 200, floor, tried, 4 * gaps, max_steps, step)

    # Interpolation leaks a little of the lost side into every cell, and on a coarse grid that adds up until nothing
    # is deep. Ignoring larger rises stops the leak, and it is still the runs that decide.
    thin = thin_obstacles(model, axes)
    if step and thin.any():  # in continuous time no run may step across one
        thin = widened(thin, periodic, 1, 1)
    finest = _with_core(_swept(start, _RESOLUTIONS[0], thin), model, thin)
    for resolution in () if finest.pessimistic.values.min() < -floor / 2 else _RESOLUTIONS[1:]:
        if (found := _with_core(_swept(start, resolution, thin), model, thin)).has_core:
            return _with_lost_level(found, model)
    return _with_lost_level(finest, model)


def _swept(start: GridSet, resolution: float, thin: Mask) -> GridSet:
    found = replace(start, pessimistic=replace(start.pessimistic, values=start.pessimistic.values.copy()))
    sweeper = _Sweeper(found, resolution * found.floor)
    sweeper.converge(found.game, beyond=-found.floor)
    optimistic = replace(found.pessimistic, values=found.pessimistic.values.copy())
    if thin.any():
        sweeper.lift(np.flatnonzero(thin), _THIN * found.floor)
    sweeper.converge(found.overstated, beyond=found.floor)
    return replace(found, optimistic=optimistic)


class _Sweeper:
    """Sweeps in place, in alternating directions, over the nodes that may have changed."""

    def __init__(self, found: GridSet, tolerance: float) -> None:
        self.found, self.tolerance, self.V = found, tolerance, found.pessimistic.values.reshape(-1)
        size, self.clock = len(self.V), 1
        cells = np.full((size, len(found.game.disturbances)), size, np.uint32)
        seen = np.where(2 * found.floor < self.V, np.uint32(2**32 - 1), np.uint32(0))  # far outside, h will do
        self.ledger = kernels.Ledger(cells, np.zeros(size, np.uint8), seen, np.zeros(size + 1, np.uint32))

    def lift(self, nodes: Ints, level: float) -> None:
        self.V[nodes] = np.maximum(self.V[nodes], level)
        self.ledger.changed[:] = self.clock

    def converge(self, game: kernels.Game, beyond: float) -> None:
        mesh, scratch = self.found.pessimistic.mesh, kernels.Scratch.of(game)
        n = len(mesh.counts)
        self.ledger.changed[-1 if len(game.disturbances) == 1 else 0 :] = self.clock
        for count in range(_MOST_SWEEPS):
            backwards = (count // 2 % 2 ** (n - 1)) ^ (count % 2 * (2**n - 1))
            arrays = game, mesh, self.V, scratch, self.ledger, np.zeros(n, np.int64)
            raised = kernels.sweep(*arrays, backwards, self.clock + 1, beyond, self.tolerance, self.found.rounds)
            self.clock += len(self.V) // int(mesh.counts[-1]) + 1
            if not raised:
                break


def holding_time(model: Model, cell: Floats) -> float:
    """For a plant with no step: a time in which a typical state moves a cell or two, and RK4 is accurate."""
    speed = float(np.quantile(cells_moved(model, model.f, cell), 0.75))
    n, states = len(cell), model.scales.samples()
    slopes = model.kernel(ca.vec(ca.jacobian(model.f, model.x)))(*states).T.reshape(-1, n, n)
    fastest = float(np.abs(np.linalg.eigvals(slopes[np.isfinite(slopes).all((1, 2))])).max(initial=0.0))
    return float(f"{1 / (max(speed / 2, 4 * fastest) or 1.0):.3g}")


def margin_floor(model: Model, cell: Floats, counts: Ints) -> float:
    """What the constraints change by over a few cells, where they are nearest to binding."""
    states = window_samples(model)
    h = worst_limit(model, states)
    near = np.argsort(np.abs(h))[:256]
    with np.errstate(invalid="ignore"):
        moves = np.diag(np.where(np.isfinite(cell), cell, 0.0))
        change = np.max([np.abs(worst_limit(model, states[:, near] + move[:, None]) - h[near]) for move in moves], 0)
    change = change[np.isfinite(change) & (change > 0)]
    return min(_CELLS_TO_FLOOR * float(np.median(change) if len(change) else 2 / counts.max()), _HIGHEST_FLOOR)


def _with_core(found: GridSet, model: Model, thin: Mask) -> GridSet:
    """The widest core from whose rim the safest policy always comes back to it, or to another invariant set."""
    found = replace(found, core=_worst_nearby(found.pessimistic))
    if found.step and thin.any():
        found.core.values[widened(thin, found.core.periods > 0, 1, 1)] = kernels.CLOSED
    deepest = float(found.core.values.min())
    if deepest > -found.floor / 20:
        return found
    for depth in _CORE_DEPTHS:
        candidate = replace(found, core_level=depth * deepest)
        starts = _core_samples(candidate, model)
        if all(_returns(candidate, starts[:, :count], steps) for count, steps in _AUDITS):
            return candidate
    return found


def _with_lost_level(found: GridSet, model: Model) -> GridSet:
    """A safe run from where the table says lost shows how far the table is off. Believe it only well above that."""
    states = window_samples(model)
    levels = found.least_nearby(states)
    least = found.lost_level if found.has_core else found.floor / 2  # with no core to steer for, runs fail needlessly
    least, undecided = max(least, _LEAK * found.floor**2), 0
    if not (found.has_core and model.plant.disturbances):  # no sampled run finds a set that is thinner than a cell
        least = max(least, 2 * float(np.nanmax(found.least_nearby(safe_equilibria(model)), initial=0.0)))
    doomed = np.flatnonzero((2 * levels > least) & (worst_limit(model, states) <= 0))
    doomed = doomed[np.argsort(-levels[doomed])]
    for start in range(0, len(doomed), _PROBES_AT_ONCE):
        probes = doomed[start : start + _PROBES_AT_ONCE]
        runs = found.settle(states[:, probes])
        if runs.safe.any():
            return replace(found, lost_level=2 * float(levels[probes[runs.safe][0]]))
        undecided += int((runs.fates != kernels.BROKE).sum())
        if undecided >= _PROBES_AT_ONCE:  # such runs are long and show nothing, so the rest are taken to be safe
            return replace(found, lost_level=2 * float(levels[probes[-1]]))
    return replace(found, lost_level=least)


def _worst_nearby(table: GridFunction) -> GridFunction:
    """The margin may jump anywhere inside a cell, so the core keeps a whole cell from every node that is not deep."""
    worst = table.values.copy()
    for axis, period in enumerate(table.periods):
        into, V = np.moveaxis(worst, axis, 0), np.moveaxis(table.values, axis, 0)
        np.maximum(into[1:], V[:-1], out=into[1:])
        np.maximum(into[:-1], V[1:], out=into[:-1])
        if period:
            into[[0, -1]] = np.maximum(into[[0, -1]], V[[-1, 0]])
    return replace(table, values=worst)


def _returns(found: GridSet, starts: Floats, steps: int) -> bool:
    """A few runs go first, since those that fail can be long."""
    parts, least_steps = np.split(starts, [32, 512], axis=1), steps * found.max_steps // _FEWEST_STEPS
    return starts.size > 0 and all(found.follow(part, True, least_steps).safe.all() for part in parts)


def _tips(table: GridFunction, level: float) -> Iterator[tuple[Floats, Floats]]:
    """The core's furthest nodes along each state, and a point beyond each. From there the slowest drift leaves it."""
    deep = table.values <= level
    for axis, nodes in enumerate(table.axes):
        slabs = np.flatnonzero(deep.any(tuple(other for other in range(deep.ndim) if other != axis)))
        for slab, side in ((slabs[0], -1), (slabs[-1], 1)) if len(nodes) > 1 else ():
            own = np.flatnonzero(deep.take([slab], axis))
            beyond = table.values.take([slab + side], axis, mode="wrap").reshape(-1)[own]
            shape = (*deep.shape[:axis], 1, *deep.shape[axis + 1 :])
            place = np.unravel_index(own[np.argsort(beyond)[:_NODES_A_TIP]], shape)
            inner = np.array([each[index] for each, index in zip(table.axes, place, strict=True)])
            outer = inner.copy()
            inner[axis], outer[axis] = nodes[slab], nodes[slab] + side * np.diff(nodes).max()
            yield inner, outer


def _core_samples(found: GridSet, model: Model) -> Floats:
    """States of the core between nodes: three in four on its very rim, where it is least safe."""
    table, random, count = found.core, np.random.default_rng(0), _AUDITS[0][0]
    nodes = np.unravel_index(random.choice(np.flatnonzero(table.values <= found.core_level), count), table.values.shape)
    inner = np.array([axis[index] for axis, index in zip(table.axes, nodes, strict=True)])
    others = np.array([random.choice(axis, count) for axis in table.axes])
    outer = others + random.uniform(-2, 2, others.shape) / table.mesh.densities[:, None]
    outer[:, ::4] = inner[:, ::4] + (outer - others)[:, ::4] / 2
    inner, outer = (np.hstack(parts) for parts in zip(*_tips(table, found.core_level), (inner, outer), strict=True))
    for halving in range(_RIM_HALVINGS):
        middle = (inner + outer) / 2 if halving else outer
        within = table(middle) <= found.core_level
        inner, outer = np.where(within, middle, inner), np.where(within, outer, middle)
    # With few states the samples crowd together, and runs that never return to the core are long.
    distinct = np.unique(np.round(inner * table.mesh.densities[:, None] * 64), axis=1, return_index=True)[1]
    inner = inner[:, np.sort(distinct)]
    return inner[:, worst_limit(model, inner) <= 0]
