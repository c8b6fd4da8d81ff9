"""The graphs by which a run comes to rest, for the states that the core of a grid does not serve."""

from functools import lru_cache

import casadi as ca

from feasym.codegen.targets.native import point_function
from feasym.solvers.core.model import Model
from feasym.solvers.viability.game import relevant_states, sampled, step_and_rows
from feasym.solvers.viability.predictive.terminal import terminal_sets


@lru_cache(maxsize=16)
def stopping(model: Model, step: float | None) -> int:
    """The address of a step whose one row, where the constraints hold, falls with the idle plant's next motion."""
    held, graph, n = sampled(model, step), step_and_rows(model, step), len(model.window)
    after, highest = graph[:n], ca.mmax(graph[n:]) + 0 * ca.sum1(graph[n:])
    motion = held.function(held.next_state - held.x)(after, held.idle, held.w, held.values, 0.0)
    size = ca.norm_1(motion * ca.DM(relevant_states(model) / model.scales.state))
    row = ca.if_else(highest <= 0, ca.fmin(ca.log(size + 1e-300), 99) / 1000 - 0.1, highest)
    return point_function(ca.Function("stopping", [held.x, held.u, held.w], [ca.vertcat(after, row)]), True).address


@lru_cache(maxsize=16)
def regulating(model: Model, step: float | None) -> int:
    """The address of a map from a state to an LQR's input, and a margin that is at most 0 in its invariant set.

    It is 0 if no such set is verified.
    """
    held = sampled(model, step)
    if model.plant.disturbances or (sets := terminal_sets(held)) is None or (cell := sets.first) is None:
        return 0
    x, n = held.x, len(model.window)
    u, level = cell.rest[n:] - ca.DM(cell.K) @ (x - cell.rest[:n]), ca.norm_2(ca.DM(cell.W) @ (x - cell.rest[:n]))
    rows = [level - 1, *(ca.fmax(cell.low - x, x - cell.high) + cell.reach[:n] * level).elements()]
    if model.limits:
        h = held.function(held.h / ca.DM(held.limit_scales))(x, u, held.w, held.values, 0.0)
        rows += (h + cell.rise * level).elements()
    outside = ca.sum1(ca.logic_not(ca.vertcat(*rows) <= 0))
    clipped = ca.fmin(ca.fmax(u, held.bounds[:, 0]), held.bounds[:, 1])
    return point_function(ca.Function("regulating", [x], [ca.densify(ca.vertcat(clipped, outside))]), True).address
