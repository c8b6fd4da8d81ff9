"""The margins of a goal on a grid, by dynamic programming backwards from the last step."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from feasym.solvers.core.arrays import Floats, Ints
from feasym.solvers.core.goal import Goal, steps_in
from feasym.solvers.core.grid import Grid
from feasym.solvers.core.grid_function import GridFunction
from feasym.solvers.core.model import Model
from feasym.solvers.viability.domain import MAX_STATES, cell_sizes, limit_table, padded_axes
from feasym.solvers.viability.game import game_of, input_counts, relevant_states, sampled, window_samples
from feasym.solvers.viability.goal_grid import GoalGrid, overstated, target_row
from feasym.solvers.viability.goal_kernels import back_up
from feasym.solvers.viability.grid_set import around
from feasym.solvers.viability.kernels import Game, Scratch
from feasym.solvers.viability.margin import holding_time, margin_floor
from feasym.symbolic.errors import ModelError

_MOST_STEPS = 2000
_MOST_SEARCHED = 500  # steps to a target with no duration
_MOST_ENTRIES = 2**28
_SETTLED = 1e-3  # of the floor
_FAR = 1e3


@dataclass(frozen=True)
class _Recursion:
    """`table` holds h, and `distance` the target's highest row at each flat node."""

    table: GridFunction
    distance: Floats
    rounds: int

    def margins(self, game: Game, last: Floats, beyond: float, settled: float) -> Iterator[Floats]:
        """From `last`, with one more step left each time, until none that matters changes by over `settled`."""
        h, V, scratch = self.table.values.reshape(-1), last.astype(np.float32), Scratch.of(game)
        nodes = np.flatnonzero((h <= 2 * game.floor) & (self.distance > h))
        found = np.empty(len(nodes))
        while True:
            yield V  # type: ignore[misc]
            back_up(game, self.table.mesh, V, scratch, beyond, self.rounds, nodes, found)
            before, V = V, V.copy()
            V[nodes] = np.maximum(h[nodes], np.minimum(self.distance[nodes], np.minimum(found, _FAR)))
            if np.abs(V - before)[np.maximum(V, before) > -game.floor].max(initial=0.0) <= settled:
                return


def solve_goal(model: Model, counts: Ints, goal: Goal) -> GoalGrid:
    relevant = relevant_states(model, goal.distance(model))
    if relevant.sum() > MAX_STATES:
        raise ModelError(f"target: a grid serves {MAX_STATES} states at most, and with it {relevant.sum()} matter.")
    cell, axes = cell_sizes(model, counts, relevant), padded_axes(model, counts, 1, relevant)
    step = None if model.plant.dt is not None else holding_time(model, cell)
    if step and goal.duration:
        step = goal.duration / steps_in(goal.duration, step)
    steps = goal.steps(step or model.dt)
    most = _most_steps(math.prod(map(len, axes)), steps, step or model.dt)

    floor, (tried, rounds) = margin_floor(model, cell, counts), input_counts(sampled(model, step), cell)
    periods = np.ptp(model.window, axis=1) * [state.periodic for state in model.plant.states]
    table = GridFunction(axes, periods, _finite(limit_table(model, axes)))
    h: Any = table.values.reshape(-1)
    game = game_of(model, step, tried, floor, rounds or 2 * bool(goal.target))
    distance: Any = _distances(model, goal, axes) if goal.target else np.full(len(h), np.inf, np.float32)
    recursion = _Recursion(table, distance, rounds or 2 * bool(goal.target))
    last, settled = np.maximum(h, distance) if goal.target else h, 0.0 if steps else _SETTLED * floor

    # Leaving the grid does not bring a target nearer, but it does not show that a state is lost either.
    beyond = float(np.quantile(last, 0.99)) + floor if goal.target else -floor
    guides = np.array(list(islice(recursion.margins(overstated(game), last, beyond, settled), most + 1)))
    optimistic = guides[-1]
    if goal.target or len(game.disturbances) > 1:
        # With no duration, a run that is still safe at the end may yet arrive.
        for each in islice(recursion.margins(game, last if steps else h, -floor, settled), most + 1):
            optimistic = each
    table = replace(table, values=optimistic.reshape(table.values.shape))
    found = GoalGrid(model.problem, goal, guides, table, floor / 4, floor, tried, steps or 2 * len(guides), step)

    # A run that meets the goal from where the table says lost shows how far the table is off.
    states = window_samples(model)
    levels = around(table, states).min(0)
    error = float(levels[levels > 0][found.margin(states[:, levels > 0]) <= 0].max(initial=0.0))
    return replace(found, lost_level=max(found.lost_level, 2 * error))


def _most_steps(nodes: int, steps: int | None, dt: float) -> int:
    most = min(_MOST_ENTRIES // nodes - 1, _MOST_STEPS)
    if most < 10:
        raise ModelError(f"grid: a goal needs a table of its {nodes:,} nodes for each step; use a lower resolution.")
    if steps and steps > most:
        raise ModelError(f"duration: this grid serves {most * dt:g} at most; shorten it, or use a lower resolution.")
    return steps or min(most, _MOST_SEARCHED)


def _distances(model: Model, goal: Goal, axes: tuple[Floats, ...]) -> Any:
    grid, row = Grid(axes, tuple(range(len(axes)))), model.kernel(target_row(model, goal))
    parts = np.array_split(np.arange(grid.size), 1 + grid.size // 2**16)
    return _finite(np.concatenate([row(grid.states(part))[0] for part in parts]))


def _finite(values: Floats) -> Any:
    return np.clip(np.nan_to_num(values, nan=_FAR), -_FAR, _FAR).astype(np.float32)
