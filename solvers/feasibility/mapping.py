"""The IFR/EFR map."""

import warnings
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any

import numpy as np

from feasym.solvers.core.arrays import Floats
from feasym.solvers.core.grid import MAX_NODES, Grid, fixed_states
from feasym.solvers.core.memories import completed, resting, sliced
from feasym.solvers.core.threads import one_blas_thread
from feasym.solvers.feasibility.chunks import MapJob, Store
from feasym.solvers.feasibility.result import FeasibilityMap
from feasym.solvers.loop.setup import Setup
from feasym.symbolic.errors import ModelError, located, whole_number
from feasym.symbolic.plant import Plant
from feasym.symbolic.problem import Problem, require_problem


def chosen_states(
    problem: Problem, grid: Any, at: Any, points: Any, samples: Any = None
) -> tuple[Problem, Grid | Floats]:
    """The problem with the signals that `at` sets, and a grid or an array with one state a row."""
    problem, fixed = sliced(require_problem(problem), at, grid)
    if points is None:
        plant = problem.plant
        return problem, Grid.over(plant, grid, fixed) if samples is None else _quasi_random(plant, samples, fixed)
    if samples is not None or fixed_states(problem.plant, fixed) != resting(problem):
        raise ModelError(
            f"{'at' if samples is None else 'samples'}: points give every state already; leave one of the two out."
        )
    return problem, completed(points, problem, "points").reshape(-1, len(problem.plant.states)).copy()


def solve_map(
    setup: Setup,
    states: Grid | Floats,
    *,
    closed_loop: bool = True,
    executor: Executor | None = None,
    store: Store | None = None,
    advance: Callable[[int], None] = lambda _: None,
) -> FeasibilityMap:
    """`advance` is called, from any thread, with each number of states newly decided."""
    job = MapJob(setup.in_steps(), states, closed_loop)
    if not job.loop.model.timeless:
        raise ModelError("the model uses the time t, so a state has no one label; make t a state.")
    if closed_loop and setup.goal.duration is None:
        job.setup = replace(job.setup, max_steps=setup.budget(job.loop))
    setup, whole = job.setup, one_blas_thread(job.labelled)(executor, store, advance)
    if isinstance(states, Grid):
        return FeasibilityMap(
            setup, closed_loop, states, None, **{k: v.reshape(states.shape) for k, v in vars(whole).items()}
        )
    return FeasibilityMap(setup, closed_loop, None, states, **vars(whole))


def _quasi_random(plant: Plant, count: Any, at: Mapping[Any, Any] | None) -> Floats:
    """Scrambled Sobol points of the window, or of a slice. They are the same every time."""
    from scipy.stats import qmc  # slow to import

    with located("samples"):
        count = whole_number(count, 1, MAX_NODES // len(plant.states))
    ranges = plant.window
    for index, value in fixed_states(plant, at).items():
        ranges[index] = value
    with warnings.catch_warnings(action="ignore"):  # that the count is not a power of two
        shares = qmc.Sobol(len(ranges), rng=0).random(count)
    return np.asarray(ranges[:, 0] + shares * (ranges[:, 1] - ranges[:, 0]))
