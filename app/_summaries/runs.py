"""The summary of a simulation."""

import numpy as np

from feasym.solvers.core.arrays import describe
from feasym.solvers.loop.trajectory import Trajectory


def run_lines(run: Trajectory) -> list[str]:
    name, x = run.problem.name or "Run", run.problem.plant.x
    if run.x.ndim > 2:
        broken, stopped = (np.count_nonzero(steps >= 0) for steps in (run.violated_at, run.stopped_at))
        line = f"{name}: {run.cost.size} runs to t = {run.t[-1]:g}; {broken} break a constraint, and {stopped} stop."
        return [line, *_between(run), *_unconverged(run)]
    return [
        f"{name}: from {describe(x, run.x[0])}",
        f"At t = {run.t[-1]:g}: {describe(x, run.x[-1])}, with a cost of {run.cost:.6g}.",
        f"A constraint is broken at t = {run.t[run.violated_at]:g}."
        if run.violated_at >= 0
        else "No constraint is broken at a sample.",
        *_between(run),
        *_unconverged(run),
        *(["Inputs beyond the bounds were cut to them."] if run.clipped else []),
    ]


def _unconverged(run: Trajectory) -> list[str]:
    count = np.sum(run.unconverged)
    return [f"At {count} steps the MPC's plan was feasible, but not shown to be optimal."] if count else []


def _between(run: Trajectory) -> list[str]:
    """Of a batch, the deepest."""
    steps, names, depths = map(np.ravel, np.broadcast_arrays(run.between_at, run.between_constraint, run.between_depth))
    if not (steps >= 0).any():
        return []
    k = np.where(steps >= 0, depths, -1).argmax()
    which = f"The constraint {names[k]} is broken by {depths[k]:.3g}" if names[k] else "One is broken"
    return [f"{which} between samples, first just after t = {run.t[steps[k]]:g}."]
