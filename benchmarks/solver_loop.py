"""The baselines for maps: CasADi called once a state and a step, as a careful user scripts it, and do-mpc."""

import warnings

import casadi as ca
import numpy as np

from feasym.solvers.core.model import lowered
from feasym.symbolic.rows import virtual_rows

warnings.filterwarnings("ignore", category=FutureWarning)  # do-mpc calls NumPy on CasADi values
BATCH, SLACK = 256, 1e-7
QUIET = {"print_time": False, "error_on_fail": False, "show_eval_warnings": False}
IPOPT = {"ipopt.print_level": 0, "ipopt.sb": "yes", "ipopt.max_iter": 200}
SQP = {
    "qpsol": "daqp",
    "qpsol_options": {"error_on_fail": False},
    "max_iter": 10,
    **dict.fromkeys(["print_header", "print_iteration", "print_status"], False),
}


def graphs(problem, *expressions):
    """The step map, the two costs and each list of expressions, as a function of x and u."""
    model = lowered(problem)
    costs = model.lower([problem.cost.stage, problem.cost.terminal])
    whole = model.function(model.next_state, costs, *map(model.lower, expressions))
    return ca.Function("stage", [model.x, model.u], whole(model.x, model.u, model.nominal, model.values, 0))


class SolverLoop:
    """Single shooting, batched with `Function.map` and warm-started. `solver` is "daqp", "sqp" or "ipopt"."""

    def __init__(self, problem, solver):
        model, virtual = lowered(problem), virtual_rows(problem.plant, problem.constraints, problem.mpc)
        self.width, horizon = model.u.numel(), virtual.horizon
        stage = graphs(problem, [limit.h for limit in virtual.limits])
        self.step = ca.Function("step", [model.x, model.u], [stage(model.x, model.u)[0]])
        self.limits = model.kernel(model.h[np.flatnonzero(model.on_state).tolist(), 0])
        start, plan = ca.SX.sym("start", model.x.numel()), ca.SX.sym("plan", self.width, horizon)
        x, cost, h = start, 0, []
        for i in range(horizon + 1):
            x, costs, limits = stage(x, plan[:, min(i, horizon - 1)])
            cost, h = cost + costs[int(i == horizon)], [*h, limits]
        rows = [h[row.step][row.limit] - row.decay * h[row.earlier][row.limit] for row in virtual.rows]
        slack = ca.SX.sym("slack", len(soft := [index for index, row in enumerate(virtual.rows) if row.weight]))
        for index, amount in zip(soft, slack.elements(), strict=True):
            rows[index], cost = rows[index] - amount, cost + virtual.rows[index].weight * amount
        self.planned, plan = plan.numel(), ca.vertcat(ca.vec(plan), slack)
        steered = ca.vertcat(ca.SX(0, 1), *(row for row in rows if ca.depends_on(row, ca.vec(plan))))
        program = {"x": ca.vec(plan), "p": start, "f": cost, "g": steered}
        if solver == "daqp":
            core = ca.qpsol("core", "daqp", program, {"error_on_fail": False, "daqp": {"primal_tol": 1e-10}})
        else:
            core = ca.nlpsol(
                "core",
                "sqpmethod" if solver == "sqp" else "ipopt",
                program,
                QUIET | (SQP if solver == "sqp" else IPOPT),
            )
        self.low, self.high = np.hstack([np.tile(model.bounds.T, horizon), np.tile([[0], [np.inf]], len(soft))])
        guess, state = ca.MX.sym("guess", plan.numel()), ca.MX.sym("state", start.numel())
        found = ca.fmin(ca.fmax(core(x0=guess, p=state, lbx=self.low, ubx=self.high, ubg=0)["x"], self.low), self.high)
        replay = ca.Function("replay", [ca.vec(plan), start], [ca.mmax(ca.vertcat(-1, *rows))])
        self.one = ca.Function("one", [guess, state], [found, replay(found, state)])
        self.many = self.one.map(BATCH)

    def solve(self, x, plans):
        parts = [slice(start, start + BATCH) for start in range(0, x.shape[1], BATCH)]
        found = [self._batch(x[:, k], plans[:, k]) for k in parts]
        return np.hstack([plan for plan, _ in found]), np.hstack([worst for _, worst in found]) <= SLACK

    def _batch(self, x, plans):
        try:
            plans, worst = (self.many if x.shape[1] == BATCH else self.one)(plans, x)
        except RuntimeError:  # sqpmethod gives up on the whole call at one value that is not a number
            if x.shape[1] == 1:
                return plans, [np.inf]
            return [
                np.hstack(part)
                for part in zip(*(self._batch(x[:, [k]], plans[:, [k]]) for k in range(x.shape[1])), strict=True)
            ]
        return plans.full(), worst.full()[0]

    def regions(self, states, steps=200):
        """Which states are in the IFR, and which last `steps` steps or come to rest."""
        ifr, efr = np.zeros((2, len(states)), bool)
        alive, x = np.arange(len(states)), states.T
        plans = np.tile(np.clip(0.0, self.low, self.high)[:, None], len(states))
        for step in range(steps + 1):
            keep = (self.limits(x) <= SLACK).all(0)
            if not keep.any():
                return ifr, efr
            plans, solved = self.solve(x[:, keep], plans[:, keep])
            alive, x, plans = alive[keep][solved], x[:, keep][:, solved], plans[:, solved]
            ifr[alive] = True
            if step == steps or not len(alive):
                break
            after = self.step(x, plans[: self.width]).full()
            moving = np.abs(after - x).max(0) > 1e-9
            efr[alive[~moving]] = True
            alive, x = alive[moving], after[:, moving]
            plans = np.vstack([plans[self.width : self.planned], plans[self.planned - self.width :]])[:, moving]
        efr[alive] = True
        return ifr, efr


def do_mpc_controller(problem):
    """The problem's MPC in do-mpc, with pointwise constraints on the next state."""
    with warnings.catch_warnings(action="ignore"):
        import do_mpc

    bounds, stage = problem.plant.bounds, graphs(problem, [limit.h for limit in lowered(problem).limits])
    model = do_mpc.model.Model("discrete")
    x, u = model.set_variable("_x", "x", (len(problem.plant.x), 1)), model.set_variable("_u", "u", (len(bounds), 1))
    model.set_rhs("x", stage(x, u)[0])
    model.setup()
    mpc, x, u = do_mpc.controller.MPC(model), model.x["x"], model.u["u"]
    mpc.settings.n_horizon, mpc.settings.t_step = problem.mpc.horizon, problem.plant.dt
    mpc.settings.supress_ipopt_output()
    after, costs, _ = stage(x, u)
    mpc.set_objective(lterm=costs[0], mterm=costs[1])
    mpc.set_rterm(u=0)
    for index, limit in enumerate(lowered(problem).limits):
        weight = limit.form and limit.form.weight
        soft = {"soft_constraint": True, "penalty_term_cons": weight} if weight else {}
        mpc.set_nl_cons(f"limit{index}", stage(after, u)[2][index], ub=0, **soft)
    mpc.scaling["_u", "u"] = np.abs(bounds).max(1)
    mpc.bounds["lower", "_u", "u"], mpc.bounds["upper", "_u", "u"] = bounds.T
    mpc.setup()
    mpc.set_initial_guess()
    return mpc
