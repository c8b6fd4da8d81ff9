"""The MPC of the Riccati solver, as a controller on batches."""

import bisect
from collections.abc import Callable
from functools import cached_property, lru_cache

import numpy as np

from feasym.solvers.control.controller import Action, Memory, Obstacle, Status
from feasym.solvers.control.mpc.ocp import OCP
from feasym.solvers.control.mpc.smoothing import Smoothed
from feasym.solvers.control.mpc.sqp import fields as f
from feasym.solvers.control.mpc.sqp.code import Code
from feasym.solvers.control.mpc.sqp.continuation import Continuation
from feasym.solvers.control.mpc.sqp.workspace import Workspace
from feasym.solvers.control.mpc.staged import StagedMPC
from feasym.solvers.core.arrays import Floats, Ints
from feasym.solvers.core.model import Model
from feasym.solvers.core.tolerance import TOLERANCE
from feasym.symbolic.mpc import MPC
from feasym.symbolic.rows import VirtualRows, virtual_rows

_STAGES_A_CALL = 50_000  # compiled code does not see Ctrl-C
_FEW = 2  # runs, which are quicker one after the other than in lanes
_NO_LIMIT = 2**62


@lru_cache(maxsize=8)
def _code(model: Model, virtual: VirtualRows) -> Code:
    return Code(OCP(model, virtual))


@lru_cache(maxsize=8)
def _smoothed_code(model: Model, virtual: VirtualRows) -> Code:
    return Code(OCP(Smoothed(model), virtual))


class NonlinearMPC(StagedMPC):
    """Its memory is each run's last solution. A run's inputs depend on that run alone."""

    def __init__(self, model: Model, mpc: MPC, tuned: tuple[Floats, Floats] | None = None) -> None:
        self.code = _code(model, virtual_rows(model.plant, model.problem.constraints, mpc))
        super().__init__(self.code.ocp, mpc, tuned)
        self.most_iterations = mpc.bound(model.plant).iterations or _NO_LIMIT
        self._runs_a_call, first = _STAGES_A_CALL // len(self.ocp.stages) + 1, self.code.inputs[0, 0]
        self._first_input, self._spaces = slice(first, first + len(model.bounds)), dict[bool, Workspace]()

    def start(self, count: int) -> Memory:
        return np.zeros((count, self.code.starts[-1])).T

    def start_from(self, path: Floats) -> Floats:
        """The memory of one run whose next solve starts from [x, u] at each stage, as they are. It has no barriers."""
        memory, starts, size = np.zeros(self.code.starts[-1]), self.code.starts, path.shape[1]
        memory[f.OUTCOME], memory[starts[:-2, None] + np.arange(size)] = f.FEASIBLE, path[:-1]
        memory[starts[-2] :][: len(self.model.window)] = path[-1, : len(self.model.window)]
        return memory

    def act(self, states: Floats, memory: Memory) -> Action:
        status, after = self._solve(states, memory, self.most_iterations)
        return Action(after[self._first_input].copy(), status, after, False, after[f.OUTCOME] == f.FEASIBLE)

    def input_bounds(self, low: Floats, high: Floats, memory: Memory) -> tuple[Floats, Floats]:
        """A plan that is one input throughout, and is the cheapest at every state, is kept."""
        plans = memory[self.code.inputs]
        held = np.where((memory[f.OUTCOME] == f.FREE) & (plans == plans[0]).all((0, 1)), plans[0], np.nan)
        return held, held

    def preview(self, ahead: Callable[[int], Floats]) -> None:
        super().preview(ahead)
        for space in self._spaces.values():
            space.know(self.known)

    def retune(self, parameters: Floats, bounds: Floats) -> bool:
        if done := super().retune(parameters, bounds):
            for space in self._spaces.values():
                space.tune(self.constants, bounds)
        return done

    def first_status(self, states: Floats) -> Ints:
        """Without the work of making the plan optimal."""
        return self._solve(states, self.start(states.shape[1]), 0)[0]

    def plan(self, state: Floats, memory: Memory) -> Floats:
        return np.asarray(memory[self.code.inputs, 0])

    def iterations(self, memory: Memory) -> Ints:
        return memory[f.ITERATIONS].astype(int)

    def obstacle(self, state: Floats) -> Obstacle | None:
        stages, rows, space, x = self.ocp.stages, self.virtual.rows, self._space(many=False), state[:, None]

        def solved(last: int, weight: float, iterations: int) -> Floats | None:
            """With the rows before `last`, and that one at a weight."""
            space.weigh(
                [
                    np.where(s.virtual == last, np.minimum(s.weight, weight), np.where(s.virtual < last, s.weight, 0.0))
                    for s in stages
                ]
            )
            try:
                status, after = self._solve(x, self.start(1), iterations)
            finally:
                space.weigh([stage.weight for stage in stages])
            return after[:, 0] if status[0] == Status.SOLVED else None

        last = bisect.bisect_left(range(len(rows)), True, key=lambda row: solved(row, np.inf, 0) is None)
        if last == len(rows):
            return None
        # The plan that meets the earlier rows and misses this one by least: it alone is soft, at a high penalty weight.
        row = rows[last]
        stage, after = (
            stages[row.step],
            solved(last, 0.0 if stages[row.step].fixed[stages[row.step].virtual == last].any() else 1e5, 1000),
        )
        point = (
            np.zeros(0)
            if after is None
            else after[self.code.starts[row.step] :][: self.ocp.x.numel() + stage.kind.u.numel()]
        )
        values = (
            self.ocp.rows_at(stage.kind, point, self.known[row.step], self.constants)
            if len(point)
            else stage.weight * 0
        )
        excess = (
            max(*np.where(stage.kind.equal, np.abs(values), values)[stage.virtual == last], TOLERANCE)
            * self.ocp.limit_scales[row.limit]
        )
        return Obstacle(self.virtual.limits[row.limit], row.step, float(excess), barrier=row.decay > 0)

    def _space(self, *, many: bool) -> Workspace:
        if many not in self._spaces:
            space = self._spaces[many] = Workspace(self.code, many=many)
            space.know(self.known)
            space.tune(self.constants, self._bounds)
        return self._spaces[many]

    def _solve(self, states: Floats, memory: Memory, iterations: int) -> tuple[Ints, Floats]:
        count, states = states.shape[1], self.ocp.lifted(states, self.known[0], self.constants)
        points, before = states.T.astype(float, "C"), np.ascontiguousarray(memory.T)
        after, status, size = np.empty(before.shape), np.empty(count, np.int8), self._runs_a_call
        space = self._space(many=count > _FEW)
        if 0 < count <= size:
            space.solve(points, before, after, status, iterations)
        else:
            for part in (slice(start, start + size) for start in range(0, count, size)):
                space.solve(points[part], before[part], after[part], status[part], iterations)
        if iterations == _NO_LIMIT and self.ocp.has_kinks and (stalled := after[:, f.OUTCOME] == f.FEASIBLE).any():
            own = after[stalled]
            self._continuation.finish(points[stalled], own, self.known, self.constants, self._bounds)
            after[stalled] = own
        return status, after.T

    @cached_property
    def _continuation(self) -> Continuation:
        return Continuation(self.ocp, _smoothed_code(self.model, self.virtual))

    @property
    def _bounds(self) -> Floats:
        return self.tuned[1] if self.tuned else self.model.bounds
