"""Closed-loop test runs. CVODES takes them, since optimal loops are often stiff."""

import casadi as ca
import numpy as np

from feasym.solvers.core.arrays import Floats, Mask
from feasym.solvers.hjb.flow import Flow
from feasym.solvers.hjb.result import ValidationRuns

TEST_RUNS = 32
_TIME_CONSTANTS = 9.0
_STAGES = 12  # each four times as long as the one before, since a loop with no linear part creeps in
_SETTLED = 1e-3  # as a share of the starting distance
_LOST = 100  # in domains
_SAMPLES = np.linspace(0.0, 1.0, 49) ** 2


def closed_loop_runs(
    flow: Flow, inputs: ca.SX, starts: Floats, discount: float, tolerance: float, needed: Mask | None = None
) -> ValidationRuns:
    """Run from each start until the goal is reached; the cost of any other run is infinite.

    After the first failure among the `needed` runs the rest are not taken.
    """
    regulator, goal, reach = flow.regulator, flow.goal.x, flow.reach
    horizon = _TIME_CONSTANTS / flow.rates[0]
    unit = float(regulator.state_cost(starts).mean() / flow.rates[1]) or 1.0
    loop = ca.Function("loop", [regulator.x], [flow.rate(inputs) / reach, regulator.stage.casadi(regulator.x, inputs)])
    z, paid, tau, span = ca.SX.sym("z", len(goal)), ca.SX.sym("J"), ca.SX.sym("tau"), ca.SX.sym("span", 2)
    rate, cost = loop(goal + reach * z)
    derivative = span[1] * ca.vertcat(rate, cost / unit * ca.exp(-discount * (span[0] + span[1] * tau)))
    swings = 50 if flow.lqr is None else min(np.abs(flow.lqr.poles.imag).max() / flow.rates[0], 1e4)
    quiet = {"disable_internal_warnings": True, "show_eval_warnings": False}
    options = {"reltol": tolerance, "abstol": tolerance / 100, "max_num_steps": int(500 + 30 * swings), **quiet}
    system = {"x": ca.vertcat(z, paid), "t": tau, "p": span, "ode": ca.cse(derivative)}
    integrate = ca.integrator("runs", "cvodes", system, 0.0, _SAMPLES, options)

    paths, costs = np.full((starts.shape[1], len(_SAMPLES), len(goal)), np.nan), np.full(starts.shape[1], np.inf)
    for run, start in enumerate(flow.scaled(starts).T):
        state, elapsed = np.append(start, 0.0), 0.0
        for stage in range(_STAGES):
            try:
                path = integrate(x0=state, p=[elapsed, horizon * 4**stage])["xf"].full()
            except RuntimeError:  # it escaped, or it circles for ever
                break
            if not stage:
                paths[run] = goal + reach * path[:-1].T
            before, state, elapsed = np.linalg.norm(state[:-1]), path[:, -1], elapsed + horizon * 4**stage
            distance = np.linalg.norm(state[:-1])
            if distance <= _SETTLED * np.linalg.norm(start):
                costs[run] = unit * state[-1]
                break
            if not distance < _LOST or (stage and distance > 0.9 * before):
                break
        if needed is not None and needed[run] and np.isinf(costs[run]):
            break
    return ValidationRuns(starts.T, costs, horizon * _SAMPLES, paths)
