"""The nonlinear MPC as a controller on batches."""

import bisect
from collections.abc import Callable
from pathlib import Path

import numpy as np

from feasym.codegen.standalone import Standalone
from feasym.solvers.control import controller
from feasym.solvers.control.controller import Action, Controller, Memory, Obstacle, Status
from feasym.solvers.control.mpc.sqp.program import LIMITS, Program, compile_program
from feasym.solvers.control.mpc.sqp.space import FREE, qp_space, workspace
from feasym.solvers.core import tolerance
from feasym.solvers.core.arrays import Floats, Ints
from feasym.solvers.core.model import Model
from feasym.solvers.core.tolerance import TOLERANCE
from feasym.symbolic.mpc import MPC
from feasym.symbolic.rows import VirtualRows, virtual_rows

_STATES_A_CALL = 256  # compiled code does not see Ctrl-C
_SOLVE_BATCH = Standalone(
    "feasym.solvers.control.mpc.sqp.sqp:solve_batch",
    [*Path(__file__).parent.glob("*.py"), Path(controller.__file__), Path(tolerance.__file__)],
)


class NonlinearMPC(Controller):
    """Its memory is each run's last scaled plan, and whether it has one. A run's inputs depend on that run alone."""

    memoryless = False
    solves_each_state = True

    def __init__(self, model: Model, mpc: MPC, tuned: tuple[Floats, Floats] | None = None) -> None:
        super().__init__(model, mpc)
        self.mpc, self.bounds, virtual = mpc, model.bounds, virtual_rows(model.plant, model.problem.constraints, mpc)
        self._virtual, self.compiled = virtual, compile_program(model, virtual)
        self.program = program = self.compiled.program
        self.work = workspace(program, LIMITS + len(virtual.limits))
        self.qp = qp_space(len(program.low), len(virtual.rows))
        self.solve_batch = _SOLVE_BATCH.bind(program, self.work, self.qp)
        if tuned:
            self.retune(*tuned)

    @property
    def virtual(self) -> VirtualRows:
        return self._virtual

    def start(self, count: int) -> Memory:
        return np.zeros((len(self.program.low) + 1, count))

    def act(self, states: Floats, memory: Memory) -> Action:
        status, plans = self._solve(self.program, states, memory, optimal=True)
        return Action(self._inputs(plans[:, : len(self.model.bounds)]).T, status, plans.T)

    def input_bounds(self, low: Floats, high: Floats, memory: Memory) -> tuple[Floats, Floats]:
        """A plan that is one input throughout, and is the cheapest at every state, is kept."""
        plans = memory[:-1].reshape(self.virtual.horizon, -1, memory.shape[1])
        held = np.where((memory[-1] == FREE) & (plans == plans[0]).all((0, 1)), self._inputs(plans[0].T).T, np.nan)
        return held, held

    def preview(self, ahead: Callable[[int], Floats]) -> None:
        self.program.signals[:] = ahead(len(self.program.signals)).T

    def retune(self, parameters: Floats, bounds: Floats) -> bool:
        """The scales and the sampling stay."""
        self.arguments = self.model, self.mpc, (parameters, bounds)
        scales, first = self.model.scales, len(self.model.nominal)
        self.program.constants[first : first + len(parameters)], self.bounds = parameters, bounds
        self.program.low[:], self.program.high[:] = np.tile(
            (bounds.T - scales.input_origin) / scales.input, self.virtual.horizon
        )
        np.clip(self.program.guesses, self.program.low, self.program.high, out=self.program.guesses)
        return True

    def first_status(self, states: Floats) -> Ints:
        """Without the work of making the plan optimal."""
        return self._solve(self.program, states, self.start(states.shape[1]), optimal=False)[0]

    def plan(self, state: Floats, memory: Memory) -> Floats:
        return self._inputs(memory[:-1, 0].reshape(self.virtual.horizon, -1))

    def obstacle(self, state: Floats) -> Obstacle | None:
        rows, x = self.virtual.rows, state[:, None]

        def fails(last: int) -> bool:
            penalties = np.where(np.arange(len(rows)) <= last, self.program.row_weight, 0.0)
            return bool(
                self._solve(self.program._replace(row_weight=penalties), x, self.start(1), optimal=False)[0][0]
                != Status.SOLVED
            )

        last = bisect.bisect_left(range(len(rows)), True, key=fails)
        if last == len(rows):
            return None
        # The plan that meets the earlier rows and misses this one by least: it alone is soft, at a high penalty weight.
        penalties = np.select(
            [np.arange(len(rows)) < last, np.arange(len(rows)) == last], [self.program.row_weight, 1e6]
        )
        misses = []
        for guess in self.program.guesses[:: len(self.program.guesses) // 4 + 1]:
            self._solve(self.program._replace(row_weight=penalties), x, np.append(guess, 1.0)[:, None], optimal=True)
            misses.append(self.work.rows[last])
        excess, row = max(min(misses), TOLERANCE) * self.compiled.row_scale[last], rows[last]
        return Obstacle(self.virtual.limits[row.limit], row.step, float(excess), barrier=row.decay > 0)

    def _solve(self, program: Program, states: Floats, memory: Memory, *, optimal: bool) -> tuple[Ints, Floats]:
        points, plans, status = states.T.copy(), memory.T.copy(), np.empty(states.shape[1], np.int8)
        solve_batch = self.solve_batch if program is self.program else _SOLVE_BATCH.bind(program, self.work, self.qp)
        for start in range(0, len(points), _STATES_A_CALL):
            part = slice(start, start + _STATES_A_CALL)
            solve_batch(points[part], plans[part], status[part], optimal)
        return status, plans

    def _inputs(self, scaled: Floats) -> Floats:
        scales, bounds = self.model.scales, self.bounds
        return np.minimum(np.maximum(scales.input_origin + scales.input * scaled, bounds[:, 0]), bounds[:, 1])
