"""An MPC as one CasADi function. No solver's status is believed: a plan is feasible if it replays."""

import casadi as ca
import numpy as np

from feasym.solvers.control.mpc.ocp import OCP
from feasym.solvers.control.mpc.regions.program import CondensedQP
from feasym.solvers.control.mpc.transcription import Transcription, all_finite
from feasym.solvers.core.model import Model
from feasym.solvers.core.tolerance import TOLERANCE
from feasym.symbolic.rows import VirtualRows

_OUTPUTS = ["u", "feasible", "plan"]


def quadratic_function(model: Model, program: CondensedQP) -> ca.Function:
    """x -> (u, feasible, plan) by DAQP, for a program whose rows are all hard."""
    x, scales, (horizon, m, _) = ca.MX.sym("x", model.x.numel()), model.scales, program.plan.shape
    xi = ca.vertcat((model.wrap(x) - scales.state_origin) / scales.state, 1)
    G, limits, z = ca.DM(program.G), ca.mtimes(ca.DM(program.W), xi), ca.MX(ca.DM(-program.c))
    if len(program.G):
        norms, h = np.linalg.norm(program.G, axis=1), ca.DM.eye(len(program.c))
        options = {"error_on_fail": False, "daqp": {"primal_tol": 1e-12, "iter_limit": 1000 + 10 * len(program.c)}}
        solver = ca.conic("qp", "daqp", {"h": h.sparsity(), "a": G.sparsity()}, options)
        # A little room keeps a state on the boundary, or an equality, from failing by round-off.
        upper = ca.if_else(all_finite(x), (limits + TOLERANCE / 1000) / norms, 1.0)
        z = solver(h=h, g=program.c, a=ca.DM(program.G / norms[:, None]), lba=-ca.inf, uba=upper)["x"]
    rows = ca.vertcat(ca.mtimes(G, z) - limits, ca.mtimes(ca.DM(program.conditions), xi))
    scaled = ca.mtimes(ca.DM(program.plan.reshape(horizon * m, -1)), ca.vertcat(z, xi))
    plan = _inputs(model, ca.reshape(scaled, m, horizon))
    return ca.Function("mpc", [x], _answers(plan, ca.logic_and(all_finite(x), _hold(rows))), ["x"], _OUTPUTS)


def nonlinear_function(model: Model, virtual: VirtualRows, solver: str, iterations: int | None) -> ca.Function:
    """(x, guess[, signals]) -> (u, feasible, plan), by the transcription that `solver=` maps."""
    ocp, horizon, plant = OCP(model, virtual), virtual.horizon, model.plant
    nlp, constants = Transcription(ocp, solver, iterations), ocp.values()
    x, guess = ca.MX.sym("x", model.x.numel()), ca.MX.sym("guess", horizon, model.u.numel())
    signals = ca.MX.sym("signals", horizon + 1, len(plant.signals))

    # CasADi passes an input's default as one number, so NaN stands for "not given".
    known, count = ca.MX(ca.DM(np.tile(ocp.usual[:, None], horizon + 1))), len(model.nominal)
    if plant.signals:
        known[count:, :] = ca.if_else(ca.fabs(signals.T) < ca.inf, signals.T, known[count:, :])
    start = model.wrap(ca.if_else(all_finite(x), x, model.scales.centre))
    start = ca.vertcat(start, ocp.first_memories(start, known[:, 0], constants))
    first = ca.if_else(all_finite(guess), guess.T, ca.repmat(model.idle, 1, horizon))
    path = nlp.replay(start, first, known, constants)[0]
    path = ca.if_else(ca.logic_and(all_finite(guess), all_finite(path)), path, ca.repmat(start, 1, horizon))
    plan, _, feasible, _ = nlp.search(start, first, path, known, constants)
    count, answers = 2 + bool(plant.signals), _answers(plan.T, ca.logic_and(feasible, all_finite(x)))
    names, defaults = ["x", "guess", "signals"][:count], {"default_in": [np.nan] * count}
    return ca.Function("mpc", [x, guess, signals][:count], answers, names, _OUTPUTS, defaults)


def _inputs(model: Model, scaled: ca.MX) -> ca.MX:
    """The plan (step, input) in the user's units and within the bounds, from the scaled (input, step)."""
    parts = zip(ca.vertsplit(scaled), model.scales.input_origin, model.scales.input, model.bounds, strict=True)
    return ca.horzcat(*(ca.fmin(ca.fmax(float(o) + float(s) * v.T, low), high) for v, o, s, (low, high) in parts))


def _hold(rows: ca.MX) -> ca.MX:
    return ca.sum1(ca.vertcat(rows, 0) <= TOLERANCE) == rows.numel() + 1


def _answers(plan: ca.MX, feasible: ca.MX) -> list[ca.MX]:
    plan = ca.if_else(feasible, plan, np.nan)
    return [plan[0, :].T, feasible, plan]
