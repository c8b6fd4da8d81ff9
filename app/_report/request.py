"""What a report is asked for, checked before any job starts."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from feasym.solvers.core.grid import Grid, default_view
from feasym.solvers.core.memories import sliced
from feasym.solvers.loop.setup import Setup
from feasym.solvers.loop.surroundings import checked_disturbance
from feasym.symbolic.errors import ModelError, located
from feasym.symbolic.problem import Problem, require_problem

MOST_NODES = 1_100_000
MOST_SLICES = 12
_COUNTS = (21, 51, 101)


@dataclass(frozen=True)
class Request:
    """`grids` run from coarse to fine, and `at` fixes the other states. `setup` is None if there is no controller."""

    problem: Problem
    setup: Setup | None
    grids: tuple[Grid, ...]
    at: Mapping[Any, Any]

    @classmethod
    def of(cls, problem: Problem, controller: Any, grid: Any, at: Any, disturbance: Any) -> Request:
        problem, fixed = sliced(require_problem(problem), at, grid)
        listed = np.ndim(grid) > 0
        usual, fixed = default_view(problem, grid if listed else None, fixed)
        # One count is for the states that are drawn. A third free state keeps its few slices.
        sizes = [grid] if grid is not None else _COUNTS
        counts = [usual] if listed else [[size, size, usual[2]] if np.ndim(usual) else size for size in sizes]
        grids = tuple(Grid.over(problem.plant, each, fixed) for each in counts)
        grids = grids if len(grids[0].free) > 1 else grids[-1:]  # a strip has few nodes anyway
        with located("grid"):
            _require_drawable(grids[-1].shape)
        checked_disturbance(disturbance, problem.plant)
        runs = controller is not None or problem.mpc is not None or not problem.plant.inputs
        return cls(problem, Setup.of(problem, controller, disturbance=disturbance) if runs else None, grids, fixed)


def _require_drawable(shape: tuple[int, ...]) -> None:
    if len(shape) > 3 or math.prod(shape[2:]) > MOST_SLICES:
        raise ModelError(
            f"a report draws two states, in at most {MOST_SLICES} slices of a third; "
            "give that one fewer nodes, and fix the others with at."
        )
    if math.prod(shape) > MOST_NODES:
        raise ModelError(f"{math.prod(shape):,} nodes are more than the {MOST_NODES:,} that a page holds; use fewer.")
