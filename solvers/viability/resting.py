"""The graphs by which a run comes to rest, for the states that the core of a grid does not serve."""

from functools import lru_cache

import casadi as ca
import numpy as np

from feasym.codegen.targets.native import point_function
from feasym.solvers.core.model import Model
from feasym.solvers.viability.game import input_samples, relevant_states, sampled, step_and_rows, window_samples
from feasym.solvers.viability.predictive.terminal import Cell, terminal_sets

_CELLS = 24


@lru_cache(maxsize=16)
def stopping(model: Model, step: float | None) -> int:
    """The address of a step whose one row, where the constraints hold, falls with the least motion that can follow."""
    held, graph, n = sampled(model, step), step_and_rows(model, step), len(model.window)
    after, highest = graph[:n], ca.mmax(graph[n:]) + 0 * ca.sum1(graph[n:])
    motion = held.function(ca.norm_1(held.drift * ca.DM(relevant_states(model) / model.scales.state)))
    tried = input_samples(held, np.full(len(held.bounds), 2))
    size = ca.mmin(ca.vertcat(*(motion(after, u, held.w, held.values, 0.0) for u in tried)))
    row = ca.if_else(highest <= 0, ca.fmin(ca.log(size + 1e-300), 99) / 1000 - 0.1, highest)
    return point_function(ca.Function("stopping", [held.x, held.u, held.w], [ca.vertcat(after, row)]), True).address


@lru_cache(maxsize=16)
def regulating(model: Model, step: float | None) -> int:
    """The address of a map from a state to an LQR's input, and a flag that is 0 in its invariant set; or 0 if none.

    Along a line of equilibria there is a set for each stretch. The first that holds the state gives the input.
    """
    held = sampled(model, step)
    if (sets := terminal_sets(held)) is None or sets.first is None:
        return 0
    near = (sets.first, *map(sets.near, window_samples(model).T[: 2 * _CELLS]))
    laws = [_law(held, cell) for cell in {tuple(cell.key): cell for cell in near if cell is not None}.values()]
    chosen = laws[0]
    for law in laws[1:_CELLS]:
        chosen = ca.if_else(ca.logic_and(chosen[-1] > 0, law[-1] == 0), law, chosen)
    return point_function(ca.Function("regulating", [held.x], [ca.densify(chosen)]), libm=True).address


def _law(model: Model, cell: Cell) -> ca.SX:
    """The input, and how many of the cell's conditions the state breaks."""
    x, n = model.x, len(model.window)
    u, level = cell.rest[n:] - ca.DM(cell.K) @ (x - cell.rest[:n]), ca.norm_2(ca.DM(cell.W) @ (x - cell.rest[:n]))
    rows = ca.vertcat(level - 1, ca.fmax(cell.low - x, x - cell.high) + cell.reach[:n] * level)
    if model.limits:
        h = model.function(model.h / ca.DM(model.limit_scales))(x, u, model.w, model.values, 0.0)
        rows = ca.vertcat(rows, h + cell.rise * level)
    return ca.vertcat(ca.fmin(ca.fmax(u, model.bounds[:, 0]), model.bounds[:, 1]), ca.sum1(ca.logic_not(rows <= 0)))
