"""An OCP by multiple shooting, for CasADi's solvers. No status is believed: a plan is feasible if it replays."""

from functools import cached_property
from typing import Any

import casadi as ca
import numpy as np

from feasym.solvers.control.mpc.ocp import OCP, Stage
from feasym.solvers.core.arrays import Floats
from feasym.solvers.core.tolerance import TOLERANCE

_QUIET = {"error_on_fail": False, "print_time": False, "show_eval_warnings": False, "calc_lam_p": False}
_RESTARTS = 4
_STATIONARY = 1e-5
_FATROP_RELAXES = 1e-8  # its bounds by this, and has no option against it


def _options(solver: str, iterations: int | None) -> dict[str, Any]:
    limit = {"max_iter": iterations or 300}
    if solver == "ipopt":
        return {"ipopt": {"print_level": 0, "sb": "yes", "tol": 1e-10, "bound_relax_factor": 0.0} | limit}
    if solver == "fatrop":
        return {"structure_detection": "auto", "fatrop": {"print_level": 0, "tol": 1e-10, "mu_init": 1e-2} | limit}
    silent = dict.fromkeys(["print_header", "print_iteration", "print_status"], False)
    qp = {"error_on_fail": False, "daqp": {"primal_tol": 1e-12}}
    convex = {"convexify_strategy": "eigen-reflect", "convexify_margin": 1e-4, "max_iter_eig": 10_000}
    return silent | limit | convex | {"qpsol": "daqp", "qpsol_options": qp, "tol_pr": 1e-11, "tol_du": 1e-8}


class Transcription:
    """Its functions take (x, plan, path, known, constants), with a column a step in the user's units.

    attempt gives (plan, path, feasible, optimal) by one local solve from that plan and path.
    search gives the same, and where that finds no plan it starts again from some inputs held on their bounds.
    """

    def __init__(self, ocp: OCP, solver: str, iterations: int | None = None) -> None:
        self.ocp, self.solver, self.iterations, self.horizon = ocp, solver, iterations, ocp.virtual.horizon
        self.n, self.m = ocp.x.numel(), ocp.model.u.numel()
        self.origin = np.append(ocp.model.scales.state_origin, np.zeros(self.n - ocp.model.x.numel()))
        self.shapes = {
            "x": (self.n, 1),
            "plan": (self.m, self.horizon),
            "path": (self.n, self.horizon),
            "known": (ocp.known.numel(), self.horizon + 1),
            "constants": (ocp.constants.numel(), 1),
        }
        self._stages = {kind is ocp.path: self._stage(kind) for kind in (ocp.path, ocp.leaf)}

    def symbols(self) -> list[ca.MX]:
        return [ca.MX.sym(name, *shape) for name, shape in self.shapes.items()]

    @cached_property
    def held_inputs(self) -> list[Floats]:
        """To start from: the idle input, and some corners of the bounds."""
        ends = self.ocp.model.searched_bounds.T
        corners = [np.where([k >> (i % 2) & 1 for i in range(self.m)], *ends) for k in range(_RESTARTS)]
        return [self.ocp.model.idle, *np.unique(corners, axis=0)]

    @cached_property
    def search(self) -> ca.Function:
        x, _, _, known, constants = given = self.symbols()
        search, found = self.attempt, [ca.MX.sym("found", self.attempt.sparsity_out(i)) for i in range(4)]
        for corner in self.held_inputs:
            held = self.attempt(x, ca.repmat(corner, 1, self.horizon), ca.repmat(x, 1, self.horizon), known, constants)
            either = ca.Function.if_else(
                "either", *(ca.Function("way", given + found, list(way)) for way in (found, held))
            )
            earlier = search(*given)
            search = ca.Function("search", given, either(earlier[2], *given, *earlier))
        return search

    @cached_property
    def replay(self) -> ca.Function:
        """(x, plan, known, constants) -> (path, whether it keeps every hard row)."""
        ocp, (x, plan, _, known, constants) = self.ocp, self.symbols()
        states, rows = [x], []
        for k, stage in enumerate(ocp.stages):
            u = plan[:, k] if k < self.horizon else ca.MX(0, 1)
            after, h = self._stages[k < self.horizon][1](states[k], u, known[:, k], constants)
            hard = np.isinf(stage.weight) & ~stage.kind.seam
            states += [after] if k < self.horizon else []
            rows += [h[np.flatnonzero(hard).tolist(), 0], -h[np.flatnonzero(hard & stage.kind.equal).tolist(), 0]]
        path, rows = ca.horzcat(*states[1:]), ca.vertcat(0, *rows)
        feasible = ca.logic_and(all_finite(ca.veccat(path, plan)), ca.sum1(rows <= TOLERANCE) == rows.numel())
        return ca.Function("replay", [x, plan, known, constants], [path, feasible])

    @cached_property
    def attempt(self) -> ca.Function:
        return ca.Function("attempt", given := self.symbols(), self.solved(*given))

    def solved(self, *given: Any) -> list[Any]:
        """`attempt` on symbols or on numbers. After numbers, the `solver_function` has its statistics."""
        pose, solve, judge = self._steps
        found = solve(**pose(**dict(zip(self.shapes, given, strict=True))))
        return list(judge(*given, found["x"], found["lam_g"]))

    @property
    def solver_function(self) -> ca.Function:
        return self._steps[1]

    @cached_property
    def _steps(self) -> tuple[ca.Function, ca.Function, ca.Function]:
        """The solver's arguments, the solver, and the verdict on its answer."""
        ocp, scales, (x, plan, path, known, constants) = self.ocp, self.ocp.model.scales, (given := self.symbols())
        size = np.append(scales.state, np.ones(self.n - len(scales.state)))
        low, high = ca.Function("bounds", [ocp.constants], [ocp.low, ocp.high])(constants)
        states = [ca.MX.sym("state", self.n) for _ in ocp.stages]
        variables, rows, cost = list[tuple[Any, ...]](), list[tuple[Any, Any]](), ca.MX(0)
        for k, stage in enumerate(ocp.stages):
            m, soft, slacks = stage.kind.u.numel(), np.isfinite(stage.weight) & (stage.weight > 0), stage.kind.slacks
            v, t, room = (ca.MX.sym("v", count) for count in (m, slacks.numel(), int(soft.sum())))
            ends = [
                ((end - scales.input_origin) / scales.input)[:m, 0]
                for end in (plan[:, min(k, self.horizon - 1)], low, high)
            ]
            start = ((path[:, k - 1] if k else x) - self.origin) / size
            variables += [
                (states[k], start, -np.inf, np.inf),
                (v, *ends),
                (t, 1.0, -np.inf, np.inf),
                (room, 0.0, 0.0, np.inf),
            ]
            u = (scales.input_origin + scales.input * v) if m else v
            after, spent, h, pieces = self._stages[k < self.horizon][0](
                self.origin + size * states[k], u, t, known[:, k], constants
            )
            cost += spent + (ca.dot(stage.weight[soft], room) if soft.any() else 0)
            rows += [(states[k + 1] - (after - self.origin) / size, 0.0)] if k < self.horizon else []
            rows += [(states[0] - start, 0.0)] if not k else []
            rows += [(pieces, -np.inf), *_posed(stage, h, room, self.solver)]

        def column(parts: list[tuple[Any, ...]], index: int) -> Any:
            return ca.vertcat(*(part[index] * ca.DM.ones(part[0].shape) for part in parts if part[0].numel()))

        z, g, least = (
            ca.vertcat(*(part[0] for part in variables)),
            ca.vertcat(*(part[0] for part in rows)),
            column(rows, 1),
        )
        program = {"x": z, "p": ca.veccat(x, known, constants), "f": cost, "g": g}
        options = _QUIET | _options(self.solver, self.iterations) | {"equality": (least.full()[:, 0] == 0).tolist()}
        bounds = {"lbx": column(variables, 2), "ubx": column(variables, 3), "lbg": least, "ubg": 0.0}
        arguments = {"x0": column(variables, 1), "p": program["p"], **bounds}
        pose = ca.Function("pose", given, list(map(ca.MX, arguments.values())), list(self.shapes), list(arguments))

        y = ca.MX.sym("y", g.numel())
        scaled = ca.horzcat(*(part[0] for part in variables[1 : 4 * self.horizon : 4]))
        projected = z - ca.fmin(ca.fmax(z - ca.gradient(cost + ca.dot(y, g), z), bounds["lbx"]), bounds["ubx"])
        residual = ca.norm_inf(ca.vertcat(projected, y * g, ca.fmax(g, 0)))
        inputs = ca.repmat(scales.input_origin, 1, self.horizon) + ca.repmat(scales.input, 1, self.horizon) * scaled
        inputs = ca.fmin(ca.fmax(inputs, ca.repmat(low, 1, self.horizon)), ca.repmat(high, 1, self.horizon))
        verdict = [inputs, *self.replay(x, inputs, known, constants), residual <= _STATIONARY * (1 + ca.fabs(cost))]
        return pose, ca.nlpsol("nlp", self.solver, program, options), ca.Function("judge", [*given, z, y], verdict)

    def _stage(self, kind: Any) -> tuple[ca.Function, ca.Function]:
        """For the solver, and for a replay. A periodic state is read within its window, and does not jump."""
        ocp, model = self.ocp, self.ocp.model
        after = ca.vertcat(model.next_state, ocp.next_memories) - ocp.x if kind is ocp.path else ca.SX(0, 1)
        graphs = [
            after,
            kind.cost,
            ca.fmax(kind.rows, -1e3),  # a row that is far inside would upset an interior-point method's scaling
            kind.slack_rows,
            ca.substitute(kind.rows, kind.slacks, kind.slack_values),
        ]
        change, *graphs, true = ca.substitute(graphs, [ocp.x, model.t], [ocp.wrap(ocp.x), ca.SX(0)])
        after, rest = change + ocp.x[: change.numel(), 0], [ocp.known, ocp.constants]
        return (
            ca.Function("stage", [ocp.x, kind.u, kind.slacks, *rest], [after, *graphs], {"cse": True}),
            ca.Function("replayed", [ocp.x, kind.u, *rest], [after, true], {"cse": True}),
        )


def _posed(stage: Stage, h: ca.MX, room: ca.MX, solver: str) -> list[tuple[ca.MX, float]]:
    """Each row that is at most 0, with its lower bound."""
    rows, rooms = [], iter(ca.vertsplit(room))
    margin = _FATROP_RELAXES if solver == "fatrop" else -TOLERANCE / 100
    for j in np.flatnonzero((stage.weight > 0) & ~stage.fixed).tolist():
        if np.isfinite(stage.weight[j]):
            given = next(rooms)
            rows += [(side * h[j] - given, -np.inf) for side in (1, -1)[: 1 + int(stage.kind.equal[j])]]
        else:
            rows.append((h[j], 0.0) if stage.kind.equal[j] else (h[j] + margin, -np.inf))
    return rows


def all_finite(array: ca.MX) -> ca.MX:
    return ca.sum1(ca.fabs(ca.vec(array)) < ca.inf) == array.numel()
