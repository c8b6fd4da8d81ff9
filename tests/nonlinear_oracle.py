"""An MPC's program written out in CasADi, and IPOPT on it from many starts."""

import casadi as ca
import numpy as np

from feasym.solvers.core.model import lowered
from feasym.symbolic.expressions import constraints
from feasym.symbolic.rows import limits


class ManyStarts:
    def __init__(self, problem):
        model, mpc = lowered(problem), problem.mpc
        ending = limits(problem.plant, constraints(mpc.terminal, problem.plant.scope, "", "end"))
        graphs = model.next_state, model.h, model.lower([problem.cost.stage, problem.cost.terminal])
        stage = model.function(*graphs, model.lower(limit.h for limit in ending))
        start, plan = ca.SX.sym("start", model.x.numel()), ca.SX.sym("plan", model.u.numel(), mpc.horizon)
        x, cost, h = start, 0, []
        for i in range(mpc.horizon + 1):
            x, rows, costs, last = stage(x, plan[:, min(i, mpc.horizon - 1)], model.nominal, model.values, 0)
            cost, h = cost + costs[int(i == mpc.horizon)], [*h, rows]
        rows = ca.vertcat(*(h[i + 1] - (1 - (mpc.rate or 1)) * h[i] for i in range(mpc.horizon)))
        slack = ca.SX.sym("slack", rows.numel() if mpc.weight else 0)
        # IPOPT needs an equality as one row: two opposite ones leave it no interior.
        equalities = [index for index, limit in enumerate(ending) if limit.relation.is_Equality]
        last = last[equalities[::2]] if equalities else last
        rows = ca.vertcat(rows - slack if mpc.weight else rows, last)
        self.floor = np.append(np.full(rows.numel() - len(equalities) // 2, -np.inf), np.zeros(len(equalities) // 2))
        z, cost = ca.vertcat(ca.vec(plan), slack), cost + (mpc.weight or 0) * ca.sum1(slack)
        self.low, self.high = np.hstack([np.tile(model.bounds.T, mpc.horizon), np.tile([[0], [np.inf]], slack.numel())])
        self.rows = ca.Function("rows", [z, start], [ca.fmax(rows, self.floor - rows)])
        quiet = {"print_level": 0, "sb": "yes", "max_iter": 60, "tol": 1e-11, "bound_relax_factor": 0}
        program = {"x": z, "p": start, "f": cost, "g": rows}
        self.solver = ca.nlpsol(
            "nlp", "ipopt", program, {"print_time": False, "show_eval_warnings": False, "ipopt": quiet}
        )

    def solve(self, state, guess):
        guess = np.append(guess, np.zeros(len(self.low) - np.size(guess)))
        found = self.solver(x0=guess, p=state, lbx=self.low, ubx=self.high, lbg=self.floor, ubg=0)["x"].full()[:, 0]
        return found.clip(self.low, self.high)

    def has_plan(self, state, starts=3):
        plans = np.random.default_rng(0).uniform(
            1.5 * self.low - 0.5 * self.high, 1.5 * self.high - 0.5 * self.low, (300, len(self.low))
        )
        plans = plans.clip(self.low, self.high)
        worst = self.rows(plans.T, state).full().max(0)
        guesses = [*plans[np.argsort(worst)[:starts]], *plans[:starts], self.low, self.high]
        return any(self.rows(self.solve(state, guess), state).full().max() <= 1e-10 for guess in guesses)
