"""Solves that stall on a kink, finished on the smoothed model as its width falls."""

import casadi as ca
import numpy as np

from feasym.codegen.targets.native import column_kernel
from feasym.solvers.control.controller import Status
from feasym.solvers.control.mpc.ocp import OCP, StageKind
from feasym.solvers.control.mpc.smoothing import NARROWEST
from feasym.solvers.control.mpc.sqp import fields as f
from feasym.solvers.control.mpc.sqp.code import Code
from feasym.solvers.control.mpc.sqp.workspace import Workspace
from feasym.solvers.core.arrays import Floats, Mask
from feasym.solvers.core.model import Kernel
from feasym.solvers.core.tolerance import TOLERANCE

_WIDTHS = np.geomspace(0.03, NARROWEST, 15)
_ITERATIONS = 200


class Continuation:
    """`smoothed` has the memory layout of the `true` OCP's code. Arrays have a row a run."""

    def __init__(self, true: OCP, smoothed: Code) -> None:
        self.code, self.ocp, self._spaces = smoothed, smoothed.ocp, dict[bool, Workspace]()
        self._outputs = [[_outputs(ocp, kind) for kind in (ocp.path, ocp.leaf)] for ocp in (true, self.ocp)]

    def finish(self, states: Floats, memory: Floats, known: Floats, constants: Floats, bounds: Floats) -> None:
        """Replace each run's memory if it leads to an optimum at which the two models agree."""
        many, runs, before = len(states) > 2, np.arange(len(states)), memory.copy()
        space = self._spaces[many] = self._spaces.get(many) or Workspace(self.code, many=many)
        space.tune(constants, bounds)
        for width in _WIDTHS:
            space.know(with_width := np.column_stack([known, np.full(len(known), width)]))
            before[:, f.OUTCOME], before[:, f.HINGE] = f.FEASIBLE, 0
            after, status = np.empty(before.shape), np.empty(len(runs), np.int8)
            space.solve(states[runs], before, after, status, _ITERATIONS)
            after[:, f.ITERATIONS] += before[:, f.ITERATIONS]
            done = (status == Status.SOLVED) & (after[:, f.OUTCOME] >= f.OPTIMAL)
            done[done] = self._agree(after[done], with_width, constants)
            after[:, f.OUTCOME] = f.OPTIMAL
            memory[runs[done]], going = after[done], (status == Status.SOLVED) & ~done
            if not going.any():
                return
            runs, before = runs[going], after[going]

    def _agree(self, memory: Floats, known: Floats, constants: Floats) -> Mask:
        """Whether the step, the cost and the posed rows are the true ones all along each plan."""
        code, agree = self.code, np.ones(len(memory), bool)
        parts = range(code.paths), range(code.paths, len(code.of_stage))
        for true, smoothed, stages in zip(*self._outputs, parts, strict=True) if len(memory) else ():
            places = code.starts[stages, None] + np.arange(code.of_stage[stages[0]].point.numel())
            points, given = memory[:, places].reshape(-1, places.shape[1]).T, np.tile(known[stages], (len(memory), 1)).T
            exact = true(points, given[:-1], constants)
            close = np.abs(exact - smoothed(points, given, constants)) <= TOLERANCE * (1 + np.abs(exact) / 1000)
            agree &= close.all(0).reshape(len(memory), -1).all(1)
        return agree


def _outputs(ocp: OCP, kind: StageKind) -> Kernel:
    """Rows that are far inside may differ."""
    after = ocp.model.next_state * ocp.per_state[: ocp.model.x.numel()] if kind is ocp.path else ca.SX(0, 1)
    graph = ca.substitute(ca.vertcat(after, kind.cost / 100, ca.fmax(kind.rows, -1e-3)), kind.slacks, kind.slack_values)
    given = [ca.vertcat(ocp.x, kind.u), ocp.known, ocp.constants]
    return column_kernel(ca.Function("outputs", given, [ca.densify(ca.substitute(graph, ocp.model.t, 0))]))
