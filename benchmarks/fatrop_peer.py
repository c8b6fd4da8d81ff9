"""fatrop on multiple shooting, with each stage's derivatives compiled by the C compiler, and warm starts.

It takes the plants whose constraints are bounds on states.
"""

import subprocess
import tempfile
from functools import cache
from pathlib import Path

import casadi as ca
import numpy as np

from feasym.solvers.core.model import lowered


@cache
def compiled_stage(problem):
    model, cost = lowered(problem), problem.cost
    z, y, weight = ca.vertcat(model.x, model.u), ca.SX.sym("y", model.x.numel()), ca.SX.sym("weight")
    after, stage = model.bound(model.next_state), model.bound(model.lower([cost.stage]))
    hessian, gradient = ca.hessian(weight * stage - ca.dot(y, after), z)
    graphs = {
        "step": ([z], [after]),
        "jacobian": ([z], [after, ca.densify(ca.jacobian(after, z))]),
        "hessian": ([z, y, weight], [ca.densify(gradient), ca.densify(hessian)]),
    }
    with tempfile.TemporaryDirectory() as folder:
        code, library = ca.CodeGenerator("stage.c"), str(Path(folder, "stage.so"))
        for name, (given, found) in graphs.items():
            code.add(ca.Function(name, given, found, {"cse": True}))
        level = "-O2" if model.x.numel() < 15 else "-O1"  # beyond that, -O2 takes many minutes
        flags = [level, "-march=native", "-fno-math-errno", "-fPIC", "-shared"]
        subprocess.run(["cc", *flags, code.generate(f"{folder}/"), "-o", library, "-lm"], check=True)
        return [ca.external(name, library) for name in graphs]


def state_bounds(model):
    A, b = (part.full() for part in map(ca.evalf, ca.linear_coeff(model.bound(model.h), model.x)))
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(A < 0, -b / A, -np.inf).max(0), np.where(A > 0, -b / A, np.inf).min(0)


class Fatrop:
    def __init__(self, problem, horizon):
        model = lowered(problem)
        self.n, self.width, self.idle = n, width, _ = model.x.numel(), model.x.numel() + model.u.numel(), model.idle
        step, jacobian, hessian = (function.map(horizon) for function in compiled_stage(problem))
        w, y, weight, none = (
            ca.MX.sym("w", horizon * width + n),
            ca.MX.sym("y", horizon * n),
            ca.MX.sym("weight"),
            ca.MX.sym("p", 0),
        )
        costs = model.bound(model.lower([problem.cost.stage, problem.cost.terminal]))
        stage = ca.Function("stage", [ca.vertcat(model.x, model.u)], [costs[0]]).map(horizon)
        last = ca.Function("last", [model.x], [costs[1], *ca.hessian(costs[1], model.x)])(w[-n:])
        Z, pick = (
            ca.reshape(w[:-n], width, horizon),
            ca.DM.eye(w.numel())[[k * width + i for k in range(1, horizon + 1) for i in range(n)], :],
        )
        cost = ca.sum2(stage(Z)) + last[0]
        flat = ca.Function("cost", [w], [cost, ca.densify(ca.gradient(cost, w))]).expand()
        after, blocks = jacobian(Z)
        gradients, curvatures = hessian(Z, ca.reshape(y, n, horizon), weight)
        rows, ends = pick @ w - ca.vec(step(Z)), ca.MX(horizon * n, n)
        supplied = {
            "nlp_grad_f": ([], [flat(w)[1]]),
            "nlp_jac_g": (
                [],
                [pick @ w - ca.vec(after), pick - ca.horzcat(ca.diagcat(*ca.horzsplit(blocks, width)), ends)],
            ),
            "nlp_hess_l": (
                [weight, y],
                [
                    ca.vertcat(ca.vec(gradients), weight * last[2]) + pick.T @ y,
                    ca.diagcat(*ca.horzsplit(curvatures, width), weight * last[1]),
                ],
            ),
            "nlp_grad": (
                [weight, y],
                [flat(w)[0], rows, ca.MX(w.numel(), 1), ca.MX(0, 1)],
            ),  # called once, for a report
        }
        functions = {name: ca.Function(name, [w, none, *given], found) for name, (given, found) in supplied.items()}
        options = {"structure_detection": "auto", "equality": [True] * y.numel(), "cache": functions}
        options |= {"print_time": False, "calc_lam_p": False, "error_on_fail": False}
        ranges = zip(state_bounds(model), model.bounds.T, strict=True)
        self.low, self.high = (np.r_[np.tile(np.r_[states, inputs], horizon), states] for states, inputs in ranges)
        self.guess, self.found, self.zero = np.zeros(w.numel()), np.zeros(w.numel()), np.zeros(y.numel())
        self.solvers = []
        for barrier in (
            {"mu_init": 0.1},
            dict.fromkeys(["mu_init", "bound_push", "bound_frac"], 1e-4),
        ):  # cold, and warm
            settings = {"fatrop": {"print_level": 0, "tol": 1e-6, "max_iter": 500} | barrier}
            solver = ca.nlpsol("peer", "fatrop", {"x": w, "p": none, "f": flat(w)[0], "g": rows}, options | settings)
            buffer, solve = solver.buffer()
            for name, array in {
                "x0": self.guess,
                "lbx": self.low,
                "ubx": self.high,
                "lbg": self.zero,
                "ubg": self.zero,
            }.items():
                buffer.set_arg(solver.index_in(name), memoryview(array))
            buffer.set_res(0, memoryview(self.found))
            self.solvers.append((solve, buffer, solver))
        self.reset()

    def reset(self):
        self.warm = False

    def __call__(self, x):
        if not self.warm:
            self.guess[:] = np.resize(np.r_[x, self.idle], len(self.guess))
        self.guess[: self.n] = self.low[: self.n] = self.high[: self.n] = x
        self.solvers[self.warm][0]()
        self.guess[:], self.warm = np.r_[self.found[self.width :], self.found[-self.width :]], True
        return self.found[self.n : self.width].copy()
