"""The public map: the solver's, with a progress bar and checkpoints."""

from collections.abc import Mapping
from concurrent.futures import Executor
from contextlib import ExitStack
from os import PathLike
from pathlib import Path
from typing import Any

from feasym._progress import progress
from feasym._storage.checkpoints import Checkpoints
from feasym.solvers.core.goal import Goal
from feasym.solvers.core.grid import Grid
from feasym.solvers.feasibility.mapping import chosen_states, solve_map
from feasym.solvers.feasibility.result import FeasibilityMap
from feasym.solvers.loop.setup import Setup
from feasym.symbolic.errors import ModelError, shorten
from feasym.symbolic.problem import Problem


def feasibility_map(
    problem: Problem,
    controller: Any = None,
    *,
    grid: Any = 101,
    at: Mapping[Any, Any] | None = None,
    points: Any = None,
    samples: int | None = None,
    closed_loop: bool = True,
    plant: Any = None,
    disturbance: Any = None,
    target: Any = None,
    duration: Any = None,
    max_steps: int | None = None,
    executor: Executor | None = None,
    checkpoint: str | PathLike[str] | Checkpoints | None = None,
) -> FeasibilityMap:
    """Label each state: does the controller have a solution now (IFR), and for ever (EFR)?

    controller: an MPC (the model's by default), formulas, or a function from a batch of states to inputs.
    grid, at: a count of nodes for each free state, and the states and signals that a slice fixes.
    points, samples: in place of the grid, states of shape (k, n), or a count of quasi-random ones.
    plant, disturbance: the true plant, and "nominal", values, or a function of the time and a batch of states.
    target, duration: in place of safe for ever, reaching these relations safely, or safe for this long.
    max_steps: after so many steps, a run that is neither lost nor shown to be endless is `LASTING`.
    executor: any `concurrent.futures` executor. By default, this machine's cores.
    checkpoint: a folder in which a long map saves as it goes, so that the same call finishes the rest.
    """
    problem, states = chosen_states(problem, grid, at, points, samples)
    goal = Goal.of(problem.plant, target, duration)
    if goal and not closed_loop:
        raise ModelError("closed_loop: a target or a duration is about the closed loop; leave one of the two out.")
    setup = Setup.of(problem, controller, plant=plant, disturbance=disturbance, goal=goal, max_steps=max_steps)
    if disturbance is None and (setup.true or problem).plant.disturbances:
        raise ModelError(
            'disturbance: the plant has [disturbances], so say which to map: "nominal", values or a function.'
        )
    if executor is not None and not isinstance(executor, Executor):
        raise ModelError(
            f"executor: got {shorten(repr(executor))}; give an Executor, such as Dask's client.get_executor()."
        )
    with ExitStack() as stack:
        if isinstance(checkpoint, str | PathLike):
            checkpoint = stack.enter_context(Checkpoints(Path(checkpoint)))
        advance = stack.enter_context(progress("Mapping", states.size if isinstance(states, Grid) else len(states)))
        return solve_map(setup, states, closed_loop=closed_loop, executor=executor, store=checkpoint, advance=advance)
