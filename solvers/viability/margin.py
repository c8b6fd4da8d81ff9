"""The margin of a nonlinear plant on a grid, and how far it can be believed."""

from dataclasses import replace

import casadi as ca
import numpy as np

from feasym.solvers.core.arrays import Floats, Ints
from feasym.solvers.core.grid_function import GridFunction
from feasym.solvers.core.model import Model
from feasym.solvers.viability.domain import cell_sizes, fits, limit_table, padded_axes
from feasym.solvers.viability.equilibria import safe_equilibria
from feasym.solvers.viability.game import (
    cells_moved,
    game_of,
    input_counts,
    relevant_states,
    sampled,
    samples_of,
    window_samples,
    worst_limit,
)
from feasym.solvers.viability.grid_set import GridSet
from feasym.solvers.viability.membership import BROKE, INSIDE, UNDECIDED
from feasym.solvers.viability.sweeps import Sweeper
from feasym.symbolic.sampling import advance

_CELLS_TO_FLOOR = 4
_FEWEST_STEPS = 1000  # in a run's budget, which is otherwise ten crossings of the grid
_LEAK = 1 / 8  # times floor²: interpolation errs by a cell squared, also where no sampled run shows it
_HIGHEST_FLOOR = 1e20  # the tables are of single precision
_PROBES_AT_ONCE = 128
_ENOUGH, _ENOUGH_FOR_RUNS = 0.97, 0.85  # of the optimistic set
_CRAMPED, _THIN = 0.002, 0.1  # of the window
_HALVINGS, _STEP_HALVINGS = 2, 6
_LONG = 60  # nodes
_FEW, _MOST_REFINED = 10_000, 200_000  # nodes in the window


def solve_margin(model: Model, counts: Ints) -> GridSet:
    """With disturbances no run can vouch for what the core misses, so its cells are halved while that repays."""
    found, states = _verified(model, counts, 1), window_samples(model)
    widening = 2 if fits(model, counts, 2) and _cramped(found, states) else 1
    found = _verified(model, counts, 2) if widening == 2 else found
    for _ in range(_HALVINGS if model.plant.disturbances else 0):
        counts, share = 2 * counts - [not state.periodic for state in model.plant.states], _share(found, states)
        short = share < _ENOUGH if share else (found.optimistic(states) <= 0).mean() < _THIN
        if counts[relevant_states(model)].prod(dtype=float) > (_MOST_REFINED if short else _FEW):
            break
        finer = _verified(model, counts, widening)
        before, after = ((each.table(states, None) <= 0).sum() for each in (found, finer))
        found = finer if after >= before else found
        if after and after - before < ((found.optimistic(states) <= 0).sum() - after) / 4:
            break
    return _with_lost_level(_with_run_steps(found, model), model)


def _verified(model: Model, counts: Ints, widening: int) -> GridSet:
    """Iterate V upward from h, undiscounted, as if nothing off the grid could fail. The core is made from that."""
    periodic = np.array([state.periodic for state in model.plant.states])
    widths, cell = np.ptp(model.window, axis=1), cell_sizes(model, counts, relevant_states(model))
    step = None if model.plant.dt is not None else holding_time(model, cell)
    held, axes = sampled(model, step), padded_axes(model, counts, widening)
    h = limit_table(model, axes)
    floor = margin_floor(model, cell, counts)
    np.clip(np.nan_to_num(h, nan=100 * floor, copy=False), -floor, 100 * floor, out=h)
    table = GridFunction(axes, widths * periodic, h)
    tried, rounds = input_counts(held, cell)
    Sweeper(game_of(model, step, tried, floor, rounds), table, -floor, 100 * floor).converge()
    crossing = counts.max() / max(float(np.median(cells_moved(held, held.next_state - held.x, cell))), 1e-9)
    max_steps = int(np.clip(10 * crossing, _FEWEST_STEPS, 100 * _FEWEST_STEPS))
    coarse = _thinned(table)
    found = GridSet(model.problem, _in_slabs(coarse, model), table, floor / 200, floor, tried, rounds, max_steps, step)
    enough = _ENOUGH if model.plant.disturbances else _ENOUGH_FOR_RUNS
    if coarse is not table and _share(found, window_samples(model)) < enough:
        found = replace(found, pessimistic=_in_slabs(table, model))
    return replace(found, verified=found.core)


def _thinned(table: GridFunction) -> GridFunction:
    """Every other node of the long axes of a large table, on which a core is far cheaper."""
    kept = [np.arange(len(axis)) for axis in table.axes]
    kept = [np.union1d(own[::2], own[-1:]) if len(own) > _LONG else own for own in kept]
    if table.values.size <= _MOST_REFINED or max(table.values.shape) <= _LONG or len(kept) < 3:
        return table
    axes = tuple(axis[own] for axis, own in zip(table.axes, kept, strict=True))
    return GridFunction(axes, table.periods, table.values[np.ix_(*kept)])


def _in_slabs(table: GridFunction, model: Model) -> GridFunction:
    """Along a state that never moves, each cell gets two nodes of its own, the second a bit short of the next cell.

    The set may then end at any cell. A continuous table would have a rim there that no step leads away from.
    """
    axes, values = list(table.axes), table.values
    for axis, nodes in enumerate(table.axes):
        if model.drift[axis].is_zero() and len(nodes) > 1 and not table.periods[axis]:
            own = np.arange(len(nodes)).repeat(2)[1:-1]
            axes[axis], values = nodes[own], values.take(own, axis)
            axes[axis][1:-1:2] = np.nextafter(nodes[1:-1], -np.inf)
    return GridFunction(tuple(axes), table.periods, values)


def _share(found: GridSet, states: Floats) -> float:
    """The part of the optimistic set that is core."""
    return float((found.table(states, None) <= 0).sum() / max(int((found.optimistic(states) <= 0).sum()), 1))


def _cramped(found: GridSet, states: Floats) -> bool:
    """Whether more padding may decide: the core misses many states that are deep if leaving the grid is free."""
    edges = (found.optimistic.values.take([0, -1], axis) for axis in np.flatnonzero(found.optimistic.periods == 0))
    if not any(edge.size < 2 * found.optimistic.values.size and edge.min() < 0 for edge in edges):
        return False
    missed = states[:, (found.optimistic(states) < -found.floor / 2) & (found.table(states, None) > 0)]
    failing = (found.margin(missed[:, :64]) > 0).mean() if missed.size else 0.0
    return bool(failing * missed.shape[1] > _CRAMPED * states.shape[1])


def _with_run_steps(found: GridSet, model: Model) -> GridSet:
    """Twice the longest run that a sample of the window needs. It bounds the cost of a call."""
    states, longest = window_samples(model), 0
    if not model.plant.disturbances:
        outside = (found.table(states, None) > 0) & (worst_limit(model, states) <= 0)
        for probes in np.split(states[:, outside & (found.least_nearby(states) <= found.floor / 2)], [32, 512], 1)[:2]:
            steps, fates = found.runs(probes)
            longest = max(longest, int(steps[fates == INSIDE].max(initial=0)))
            if (fates == UNDECIDED).sum() > 3 * (fates == INSIDE).sum() + 16:  # such runs are long, and show nothing
                break
    return replace(found, run_steps=max(2 * longest, 32))


def holding_time(model: Model, cell: Floats) -> float:
    """For a plant with no step: a time in which a typical state moves a cell or two, and RK4 is accurate."""
    speed = float(np.quantile(cells_moved(model, model.f, cell), 0.75))
    n, states = len(cell), model.scales.samples()
    slopes = model.kernel(ca.vec(ca.jacobian(model.f, model.x)))(*states).T.reshape(-1, n, n)
    fastest = float(np.abs(np.linalg.eigvals(slopes[np.isfinite(slopes).all((1, 2))])).max(initial=0.0))
    step, gusts = 1 / (max(speed / 2, 4 * fastest) or 1.0), model.plant.ranges(model.plant.disturbances).reshape(-1, 2)
    points = samples_of(np.vstack([model.window, model.searched_bounds, gusts]))
    x, u, w = np.split(points[:, worst_limit(model, points[:n]) <= 0], [n, n + len(model.bounds)])
    for _ in range(_STEP_HALVINGS):  # its stages could step over a narrow feature of the rates
        with np.errstate(all="ignore"):
            one, many = (advance("rk4", count, lambda _, at: model.rates(at, u, w), 0.0, x, step) for count in (1, 64))
            errors = np.abs(one - many) / cell[:, None]
        if errors[np.isfinite(errors)].max(initial=0.0) <= 0.25:
            break
        step /= 2
    return float(f"{step:.3g}")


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


def _with_lost_level(found: GridSet, model: Model) -> GridSet:
    """A safe run from where the table says lost shows how far the table is off. Believe it only well above that."""
    states = window_samples(model)
    levels, has_core = found.least_nearby(states), found.table.values.min() <= 0 or found.tables.regulated
    least = found.lost_level if has_core else found.floor / 2  # with no core to steer for, runs fail needlessly
    least, undecided = max(least, _LEAK * found.floor**2), 0
    if not (has_core and model.plant.disturbances):  # no sampled run finds a set that is thinner than a cell
        least = max(least, 2 * float(np.nanmax(found.least_nearby(safe_equilibria(model)), initial=0.0)))
    doomed = np.flatnonzero((2 * levels > least) & (worst_limit(model, states) <= 0))
    doomed = doomed[np.argsort(-levels[doomed])]
    for start in range(0, len(doomed), _PROBES_AT_ONCE):
        probes = doomed[start : start + _PROBES_AT_ONCE]
        fates = found.runs(states[:, probes])[1]
        if (safe := fates == INSIDE).any():
            return replace(found, lost_level=2 * float(levels[probes[safe][0]]))
        undecided += int((fates != BROKE).sum())
        if undecided >= _PROBES_AT_ONCE:  # such runs are long and show nothing, so the rest are taken to be safe
            return replace(found, lost_level=2 * float(levels[probes[-1]]))
    return replace(found, lost_level=least)
