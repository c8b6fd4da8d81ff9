"""The margin of a nonlinear plant on a grid, and the core that is safe by it."""

from dataclasses import replace

import casadi as ca
import numpy as np

from feasym.solvers.core.arrays import Floats, Ints
from feasym.solvers.core.grid_function import GridFunction
from feasym.solvers.core.model import Model
from feasym.solvers.core.rollout import MINIMUM_STEPS
from feasym.solvers.feasibility.largest import kernels
from feasym.solvers.feasibility.largest.domain import limit_table, padded_axes
from feasym.solvers.feasibility.largest.game import cells_moved, input_counts, relevant_states, sampled, worst_limit
from feasym.solvers.feasibility.largest.grid_set import GridSet

_CELLS_TO_FLOOR = 4
_RESOLUTION = 0.005  # of the floor: a smaller rise is ignored
_MOST_SWEEPS = 600
_CORE_DEPTHS = (0.75, 0.9, 0.98)  # of the deepest margin. Where the margin jumps at the boundary, that lies at half.
_AUDITS = ((4096, 8), (128, 400))  # runs, and the steps before which each may not end


def solve_margin(model: Model, counts: Ints, widening: int) -> GridSet:
    """Iterate V upward from h, undiscounted: first as if nothing off the grid could fail, then as if all did."""
    periodic = np.array([state.periodic for state in model.plant.states])
    widths = np.ptp(model.window, axis=1)
    cell = np.where(relevant_states(model), widths / (counts - ~periodic), np.inf)
    step = None if model.plant.dt is not None else _holding_time(model, cell)
    held, axes = sampled(model, step), padded_axes(model, counts, widening)
    h = limit_table(model, axes)
    floor = _floor(model, cell, counts)
    V = np.clip(np.nan_to_num(h, nan=100 * floor, copy=False), -floor, 100 * floor, out=h)
    table = GridFunction(axes, widths * periodic, V)
    tried, gaps = input_counts(held, cell)
    crossing = counts.max() / max(float(np.median(cells_moved(held, held.next_state - held.x, cell))), 1e-9)
    patience = 4 * int(np.clip(10 * crossing, MINIMUM_STEPS, 100 * MINIMUM_STEPS) / 4)
    found = GridSet(model.problem, table, table, -np.inf, floor, tried, 4 * gaps, patience, step)

    sweeper = _Sweeper(found)
    sweeper.converge(beyond=-floor)
    found = replace(found, hopeful=replace(table, values=V.copy()))
    sweeper.converge(beyond=floor)
    del sweeper
    return _with_core(found, model)


class _Sweeper:
    """Sweeps in place, in alternating directions, over the nodes that may have changed."""

    def __init__(self, found: GridSet) -> None:
        self.found, self.game, self.V = found, found.game, found.fenced.values.reshape(-1)
        size, self.clock = len(self.V), 1
        cells = np.full((size, len(self.game.disturbances)), size, np.uint32)
        seen = np.where(self.V > 2 * found.floor, np.uint32(2**32 - 1), np.uint32(0))  # far outside, h will do
        self.ledger = kernels.Ledger(cells, np.zeros(size, np.uint8), seen, np.zeros(size + 1, np.uint32))

    def converge(self, beyond: float) -> None:
        mesh, scratch = self.found.fenced.mesh, kernels.Scratch.of(self.game)
        n, tolerance = len(mesh.counts), _RESOLUTION * self.found.floor
        self.ledger.changed[-1] = self.clock
        for count in range(_MOST_SWEEPS):
            backwards = (count // 2 % 2 ** (n - 1)) ^ (count % 2 * (2**n - 1))
            arrays = self.game, mesh, self.V, scratch, self.ledger, np.zeros(n, np.int64)
            raised = kernels.sweep(*arrays, backwards, self.clock + 1, beyond, tolerance, self.found.rounds)
            self.clock += len(self.V) // int(mesh.counts[-1]) + 1
            if not raised:
                break


def _holding_time(model: Model, cell: Floats) -> float:
    """For a plant with no step: a time in which a typical state moves a cell or two, and RK4 is accurate."""
    speed = float(np.quantile(cells_moved(model, model.f, cell), 0.75))
    n, states = len(cell), model.scales.samples()
    slopes = model.kernel(ca.vec(ca.jacobian(model.f, model.x)))(*states).T.reshape(-1, n, n)
    fastest = float(np.abs(np.linalg.eigvals(slopes[np.isfinite(slopes).all((1, 2))])).max(initial=0.0))
    return float(f"{1 / (max(speed / 2, 4 * fastest) or 1.0):.3g}")


def _floor(model: Model, cell: Floats, counts: Ints) -> float:
    """What the constraints change by over a few cells, where they are nearest to binding."""
    unit = np.random.default_rng(0).uniform(0, 1, (len(cell), 4096))
    states = model.window[:, :1] + np.diff(model.window) * unit
    h = worst_limit(model, states)
    near = np.argsort(np.abs(h))[:256]
    with np.errstate(invalid="ignore"):
        moves = np.diag(np.where(np.isfinite(cell), cell, 0.0))
        change = np.max([np.abs(worst_limit(model, states[:, near] + move[:, None]) - h[near]) for move in moves], 0)
    change = change[np.isfinite(change) & (change > 0)]
    return _CELLS_TO_FLOOR * float(np.median(change) if len(change) else 2 / counts.max())


def _with_core(found: GridSet, model: Model) -> GridSet:
    """The widest core from whose rim the safest policy always comes back to it, on the true plant."""
    deepest = float(found.fenced.values.min())
    if deepest > -10 * _RESOLUTION * found.floor:
        return found
    for depth in _CORE_DEPTHS:
        candidate = replace(found, core_level=depth * deepest)
        starts = _core_samples(candidate, model)
        if all(_returns(candidate, starts[:, :count], steps) for count, steps in _AUDITS):
            return candidate
    return found


def _returns(found: GridSet, starts: Floats, steps: int) -> bool:
    fates = found.follow(starts, True, steps * found.patience // MINIMUM_STEPS).fates
    return bool(len(fates) and ((fates == kernels.IN_CORE) | (fates == kernels.AT_REST)).all())


def _core_samples(found: GridSet, model: Model) -> Floats:
    """States of the core between nodes: three in four on its very rim, where it is least safe."""
    table, random, count = found.fenced, np.random.default_rng(0), _AUDITS[0][0]
    nodes = np.unravel_index(random.choice(np.flatnonzero(table.values <= found.core_level), count), table.values.shape)
    inner = np.array([axis[index] for axis, index in zip(table.axes, nodes, strict=True)])
    others = np.array([random.choice(axis, count) for axis in table.axes])
    outer = others + random.uniform(-2, 2, others.shape) / table.mesh.densities[:, None]
    outer[:, ::4] = inner[:, ::4] + (outer - others)[:, ::4] / 2
    for halving in range(16):
        middle = (inner + outer) / 2 if halving else outer
        within = table(middle) <= found.core_level
        inner, outer = np.where(within, middle, inner), np.where(within, outer, middle)
    return inner[:, worst_limit(model, inner) <= 0]
