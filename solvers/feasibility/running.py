"""Controllers run for the user: one state at a time, or through a whole simulation."""

import math
from typing import Any

import numpy as np

from feasym.solvers.core.arrays import Floats, as_state, as_states, describe
from feasym.solvers.core.controller import Status
from feasym.solvers.core.trajectory import Trajectory, run_continuous, run_sampled
from feasym.solvers.feasibility.obstacle import why_no_input
from feasym.solvers.feasibility.setup import Setup
from feasym.symbolic.errors import ModelError, SolverError, choice, located
from feasym.symbolic.mpc import MPC
from feasym.symbolic.problem import Problem


class RunningController:
    """Call it on a state to get the input. It is the controller that `feasibility_map` describes."""

    def __init__(self, setup: Setup) -> None:
        self.setup, self._loop = setup, setup.close()
        self.reset()

    def reset(self) -> None:
        """Forget the last plan, so that the next call starts cold, as each run of a map does."""
        self._memory = self._loop.controller.start(1)
        self._solved_at: Floats | None = None

    def __call__(self, state: Any) -> Floats:
        plant = self.setup.problem.plant
        x = self._loop.model.wrapped(as_state(state, plant, "state")[:, None])
        action = self._loop.act(x, self._memory)
        if action.status[0] != Status.SOLVED:
            self.reset()
            reason = why_no_input(self._loop.controller, x[:, 0], Status(action.status[0]))
            raise SolverError(f"At {describe(plant.x, x[:, 0])}, {reason}.", Status(action.status[0]))
        self._memory, self._solved_at = action.memory, x[:, 0]
        return action.inputs[:, 0].reshape((1,) * (np.ndim(state) - 1) + (-1,))

    @property
    def plan(self) -> Floats | None:
        """The inputs (step, input) that the last call planned, if it planned any."""
        plan = getattr(self._loop.controller, "plan", None)
        return None if self._solved_at is None or plan is None else plan(self._solved_at, self._memory)

    def __repr__(self) -> str:
        return f"<controller for {self.setup.problem.name!r}, {self.setup}>"


def controller(problem: Problem, mpc: MPC | None = None, fallback: Any = None) -> RunningController:
    """An MPC ready to run. Where it has no solution it raises `SolverError`, or applies `fallback`."""
    return RunningController(Setup.of(problem, mpc, fallback=fallback))


def simulate(
    problem: Problem,
    controller: Any,
    x0: Any,
    duration: float | str,
    *,
    plant: Any = None,
    disturbance: Any = None,
    on_failure: str = "raise",
) -> Trajectory:
    """Run the closed loop from one state or a batch. `controller=None` is the model's MPC.

    A run stops where the controller has no input. That raises a `SolverError` whose `diagnostics` is the trajectory
    so far; with `on_failure="stop"` that trajectory is returned.
    """
    setup = Setup.of(problem, controller, plant=plant, disturbance=disturbance)
    starts = as_states(x0, problem.plant, "x0")
    with located("on_failure"):
        on_failure = choice(on_failure, ("raise", "stop"))
    with located("duration"):
        if not 0 <= (duration := problem.plant.number(duration)) < math.inf:
            raise ModelError(f"got {duration:g}, but it must be a time of 0 or more.")
    loop, batch = setup.close(), starts.shape[:-1]
    run = run_continuous if loop.model.plant.dt is None else run_sampled
    if loop.model.plant.kind == "caputo":
        from feasym.solvers.core.caputo import run_caputo as run  # it imports Numba, which is slow
    record = run(loop, starts.reshape(-1, starts.shape[-1]).T, duration)

    reason, samples = "", len(record.t)
    if len(stopped := np.flatnonzero(record.stopped_at >= 0)):
        step, status = record.stopped_at[stopped[0]], Status(record.status[stopped[0]])
        state, samples = record.x[stopped[0], step], samples if batch else step + 1
        reason = (
            f"stopped at step {step} (t = {record.t[step]:g}, {describe(problem.plant.x, state)}): "
            + why_no_input(loop.controller, state, status)
        )

    def shaped(array: Any) -> Any:
        return array.reshape(*batch, *array.shape[1:]) if batch or array.ndim > 1 else array.item()

    held = len(record.t) - record.u.shape[1]
    # A controller that minimises an integral is charged for the time that each step takes.
    cost = record.cost * (loop.model.dt if held and getattr(controller, "integrates_cost", False) else 1.0)
    summary = shaped(cost), shaped(record.stopped_at), shaped(record.violated_at), shaped(record.clipped)
    x, u = shaped(record.x[:, :samples]), shaped(record.u[:, : samples - held])
    trajectory = Trajectory(setup.true or problem, record.t[:samples], x, u, *summary, reason)
    if reason and on_failure == "raise":
        raise SolverError(f"{f'{len(stopped)} runs stopped; the first' if batch else 'The run'} {reason}.", trajectory)
    return trajectory
