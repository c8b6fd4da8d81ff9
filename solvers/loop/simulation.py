"""A whole simulation of any controller."""

import math
from typing import Any

import numpy as np

from feasym.solvers.core.arrays import describe
from feasym.solvers.core.memories import completed
from feasym.solvers.loop.continuous import run_continuous
from feasym.solvers.loop.failures import why_stopped
from feasym.solvers.loop.runs import Fate
from feasym.solvers.loop.setup import Setup
from feasym.solvers.loop.trajectory import Trajectory, run_sampled
from feasym.symbolic.errors import ModelError, SolverError, choice, located
from feasym.symbolic.problem import Problem


def simulate(
    problem: Problem,
    controller: Any,
    x0: Any,
    duration: float | str,
    *,
    plant: Any = None,
    disturbance: Any = None,
    signals: Any = None,
    on_failure: str = "raise",
) -> Trajectory:
    """Run the closed loop from one state or a batch. `controller=None` is the model's MPC.

    `signals` maps each to a number, one value a step, an expression of t, or a function of time. An MPC previews them.
    A run stops where the controller has no input. That raises a `SolverError` whose `diagnostics` is the trajectory
    so far; with `on_failure="stop"` that trajectory is returned.
    """
    setup = Setup.of(problem, controller, plant=plant, disturbance=disturbance)
    starts = completed(x0, problem, "x0")
    with located("on_failure"):
        on_failure = choice(on_failure, ("raise", "stop"))
    with located("duration"):
        if not 0 <= (duration := problem.plant.number(duration)) < math.inf:
            raise ModelError(f"got {duration:g}, but it must be a time of 0 or more.")
    loop, batch = setup.close(signals), starts.shape[:-1]
    run = run_continuous if loop.model.plant.dt is None else run_sampled
    if loop.model.plant.kind == "caputo":
        from feasym.solvers.loop.caputo import run_caputo  # it imports Numba, which is slow

        if signals:
            raise ModelError(
                "signals: a Caputo plant holds them at their nominal values; use the time t in its dynamics."
            )
        run = run_caputo
    record = run(loop, starts.reshape(-1, starts.shape[-1]).T, duration)

    reason = ""
    if len(stopped := np.flatnonzero(record.stopped_at >= 0)):
        step = int(record.stopped_at[stopped[0]])
        state, time = record.x[stopped[0], step], record.t[step]
        why = why_stopped(loop, state, Fate(record.status[stopped[0]]), time)
        reason = f"stopped at step {step} (t = {time:g}, {describe(problem.plant.x, state)}): {why}"
    trajectory = record.trajectory(setup.true or problem, loop.model, batch, reason)
    if reason and on_failure == "raise":
        raise SolverError(f"{f'{len(stopped)} runs stopped; the first' if batch else 'The run'} {reason}.", trajectory)
    return trajectory
