"""An MPC as one CasADi function. No solver's status is believed: a plan is feasible if it replays."""

from typing import Any

import casadi as ca
import numpy as np
import sympy as sp

from feasym.solvers.control.mpc.regions.program import Program
from feasym.solvers.core.model import Model
from feasym.solvers.core.tolerance import TOLERANCE
from feasym.symbolic.rows import VirtualRows

_OUTPUTS = ["u", "feasible", "plan"]
_QUIET = {"error_on_fail": False, "print_time": False, "show_eval_warnings": False, "calc_lam_p": False}
_IPOPT = {"print_level": 0, "sb": "yes", "tol": 1e-10, "bound_relax_factor": 0.0, "max_iter": 300}
_RESTARTS = 4


def quadratic_function(model: Model, program: Program) -> ca.Function:
    """x -> (u, feasible, plan) by DAQP, for a program whose rows are all hard."""
    x, scales, (horizon, m, _) = ca.MX.sym("x", model.x.numel()), model.scales, program.plan.shape
    xi = ca.vertcat((model.wrap(x) - scales.state_origin) / scales.state, 1)
    G, limits, z = ca.DM(program.G), ca.mtimes(ca.DM(program.W), xi), ca.MX(ca.DM(-program.c))
    if len(program.G):
        norms, h = np.linalg.norm(program.G, axis=1), ca.DM.eye(len(program.c))
        options = {"error_on_fail": False, "daqp": {"primal_tol": 1e-12, "iter_limit": 1000 + 10 * len(program.c)}}
        solver = ca.conic("qp", "daqp", {"h": h.sparsity(), "a": G.sparsity()}, options)
        # A little room keeps a state on the boundary, or an equality, from failing by round-off.
        upper = ca.if_else(_finite(x), (limits + TOLERANCE / 1000) / norms, 1.0)
        z = solver(h=h, g=program.c, a=ca.DM(program.G / norms[:, None]), lba=-ca.inf, uba=upper)["x"]
    rows = ca.vertcat(ca.mtimes(G, z) - limits, ca.mtimes(ca.DM(program.conditions), xi))
    scaled = ca.mtimes(ca.DM(program.plan.reshape(horizon * m, -1)), ca.vertcat(z, xi))
    plan = _inputs(model, ca.reshape(scaled, m, horizon))
    return ca.Function("mpc", [x], _answers(plan, ca.logic_and(_finite(x), _hold(rows))), ["x"], _OUTPUTS)


def nonlinear_function(model: Model, virtual: VirtualRows) -> ca.Function:
    """(x, guess[, signals]) -> (u, feasible, plan) by IPOPT with multiple shooting.

    Where the guess leads to no plan, it starts again from some inputs held on their bounds.
    """
    scales, horizon, plant = model.scales, virtual.horizon, model.plant
    x, guess = ca.MX.sym("x", model.x.numel()), ca.MX.sym("guess", horizon, model.u.numel())
    signals = ca.MX.sym("signals", horizon + 1, len(plant.signals))
    attempt, given = _attempt(model, virtual), [x, guess, signals]
    ends = model.searched_bounds
    corners = np.unique(
        [np.where([k >> (i % 2) & 1 for i in range(len(ends))], *ends.T) for k in range(_RESTARTS)], axis=0
    )
    search = ca.Function("search", given, attempt(x, guess, signals))
    for corner in corners:
        plan, feasible = search(*given)
        restart = ca.Function("restart", given, attempt(x, ca.DM(np.tile(corner, (horizon, 1))), signals))
        keep = ca.Function("keep", given, [guess, ca.MX(1)])
        search = ca.Function("search", given, ca.Function.if_else("either", keep, restart)(feasible, x, plan, signals))

    # CasADi passes an input's default as one number, so NaN stands for "not given".
    usual = ca.DM(np.tile(model.values[len(plant.parameters) :], (horizon + 1, 1)))
    idle = ca.DM(np.tile(scales.input_origin, (horizon, 1)))
    start = model.wrap(ca.if_else(_finite(x), x, scales.centre))
    known = ca.if_else(ca.fabs(signals) < ca.inf, signals, usual) if plant.signals else signals
    plan, feasible = search(start, ca.if_else(_finite(guess), guess, idle), known)
    count, answers = 2 + bool(plant.signals), _answers(plan, ca.logic_and(feasible, _finite(x)))
    names, defaults = ["x", "guess", "signals"][:count], {"default_in": [np.nan] * count}
    return ca.Function("mpc", given[:count], answers, names, _OUTPUTS, defaults)


def _attempt(model: Model, virtual: VirtualRows) -> ca.Function:
    """(x, guess, signals) -> (plan, feasible), by one local solve."""
    scales, horizon, cost = model.scales, virtual.horizon, model.problem.cost
    n, m, fixed = model.x.numel(), model.u.numel(), len(model.plant.parameters)
    costs, limits = model.lower([cost.stage, cost.terminal]), model.lower_limits(virtual.limits)
    unit, sizes = model.row_scales(costs)[0], model.row_scales(limits)
    s = ca.SX.sym("s", len(model.values) - fixed)
    graphs = model.function(model.next_state, costs / unit, limits / ca.DM(sizes))
    after, *terms = graphs(model.x, model.u, model.nominal, ca.vertcat(model.values[:fixed], s), 0.0)
    step, stage = (ca.Function("stage", [model.x, model.u, s], out, {"cse": True}) for out in ([after], terms))
    x, signals = ca.MX.sym("x", n), ca.MX.sym("signals", horizon + 1, s.numel())

    def along(states: ca.MX, inputs: ca.MX) -> tuple[ca.MX, ca.MX]:
        """The cost and the rows, given the states after each step."""
        spent, h = stage.map(horizon + 1)(ca.horzcat(x, states), ca.horzcat(inputs, inputs[:, -1]), signals.T)
        rows = (
            h[r.limit, r.step] - r.decay * h[r.limit, r.earlier] if r.decay else h[r.limit, r.step]
            for r in virtual.rows
        )
        return ca.sum2(spent[0, :horizon]) + spent[1, horizon], ca.vertcat(ca.MX(0, 1), *rows)

    guess = ca.MX.sym("guess", horizon, m)
    path = step.mapaccum(horizon)(x, guess.T, signals[:horizon, :].T)
    replay = ca.Function("replay", [x, guess, signals], [path, along(path, guess.T)[1]])

    moved = set(replay.jac_sparsity(1, 1).row())
    soft = [j for j, row in enumerate(virtual.rows) if row.weight]
    hard = [j for j, row in enumerate(virtual.rows) if not row.weight]
    pairs = _equalities(virtual)
    posed = [j for j in hard if j in moved and j not in pairs.values()]
    xi, v, slack = ca.MX.sym("xi", n, horizon), ca.MX.sym("v", m, horizon), ca.MX.sym("slack", len(soft))
    origin, size = (ca.repmat(ca.DM(array), 1, horizon) for array in (scales.state_origin, scales.state))
    states, inputs = (
        origin + size * xi,
        ca.mtimes(ca.diag(scales.input), v) + ca.repmat(scales.input_origin, 1, horizon),
    )
    total, rows = along(states, inputs)
    penalties = ca.DM([(virtual.rows[j].weight or 0.0) * sizes[virtual.rows[j].limit] / unit for j in soft])
    defects = (step.map(horizon)(ca.horzcat(x, states)[:, :horizon], inputs, signals[:horizon, :].T) - states) / size
    program = {
        "x": ca.veccat(v, xi, slack),
        "p": ca.veccat(x, signals),
        "f": total + (ca.dot(penalties, slack) if soft else 0),
        "g": ca.veccat(defects, _picked(rows, posed), _picked(rows, soft) - slack),
    }
    low, high = np.tile((model.bounds.T - scales.input_origin) / scales.input, horizon)
    free, first = np.full(n * horizon, np.inf), _inputs(model, _scaled(model, guess))
    ahead = (replay(x, first, signals)[0] - origin) / size
    found = ca.nlpsol("nlp", "ipopt", program, _QUIET | {"ipopt": _IPOPT})(
        x0=ca.veccat(_scaled(model, first), ca.fmin(ca.fmax(ahead, -1e4), 1e4), ca.DM.zeros(len(soft))),
        p=program["p"],
        lbx=np.concatenate([low, -free, np.zeros(len(soft))]),
        ubx=np.concatenate([high, free, np.full(len(soft), np.inf)]),
        lbg=[0.0] * len(free) + [0.0 if j in pairs else -np.inf for j in posed] + [-np.inf] * len(soft),
        ubg=[0.0] * len(free) + [0.0 if j in pairs else TOLERANCE / 100 for j in posed] + [0.0] * len(soft),
    )
    plan = _inputs(model, ca.reshape(found["x"][: m * horizon], m, horizon))
    path, rows = replay(x, plan, signals)
    feasible = ca.logic_and(_finite(ca.veccat(path, plan, rows)), _hold(_picked(rows, hard)))
    return ca.Function("attempt", [x, guess, signals], [plan, feasible])


def _equalities(virtual: VirtualRows) -> dict[int, int]:
    """The pairs of hard rows that are each other's opposite. An interior-point method needs them as one."""
    seen: dict[Any, int] = {}
    pairs = {}
    for j, row in enumerate(virtual.rows):
        limit = virtual.limits[row.limit]
        if not row.weight:
            when = row.step, row.earlier, row.decay, limit.instant
            if (other := seen.pop((sp.Mul(-1, limit.h), when), None)) is None:
                seen[limit.h, when] = j
            else:
                pairs[other] = j
    return pairs


def _picked(rows: ca.MX, indices: list[int]) -> ca.MX:
    return rows[indices] if indices else ca.MX(0, 1)


def _scaled(model: Model, plan: ca.MX) -> ca.MX:
    return ca.vertcat(
        *(
            (u.T - o) / s
            for u, o, s in zip(ca.horzsplit(plan), model.scales.input_origin, model.scales.input, strict=True)
        )
    )


def _inputs(model: Model, scaled: ca.MX) -> ca.MX:
    """The plan (step, input) in the user's units and within the bounds, from the scaled (input, step)."""
    parts = zip(ca.vertsplit(scaled), model.scales.input_origin, model.scales.input, model.bounds, strict=True)
    return ca.horzcat(*(ca.fmin(ca.fmax(float(o) + float(s) * v.T, low), high) for v, o, s, (low, high) in parts))


def _finite(array: ca.MX) -> ca.MX:
    return ca.sum1(ca.fabs(ca.vec(array)) < ca.inf) == array.numel()


def _hold(rows: ca.MX) -> ca.MX:
    return ca.sum1(ca.vertcat(rows, 0) <= TOLERANCE) == rows.numel() + 1


def _answers(plan: ca.MX, feasible: ca.MX) -> list[ca.MX]:
    plan = ca.if_else(feasible, plan, np.nan)
    return [plan[0, :].T, feasible, plan]
