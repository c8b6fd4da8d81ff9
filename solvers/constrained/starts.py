"""The largest EFR of a task, and starting states drawn from it."""

from functools import lru_cache

import numpy as np

from feasym.solvers.constrained.task import Task
from feasym.solvers.core.affine import is_polyhedral
from feasym.solvers.core.arrays import Floats
from feasym.solvers.viability.api import largest_efr, usual_resolution
from feasym.solvers.viability.domain import MAX_STATES
from feasym.solvers.viability.game import relevant_states, worst_limit
from feasym.solvers.viability.safe_set import SafeSet
from feasym.symbolic.errors import SolverError

_DRAWS = 200


@lru_cache(maxsize=4)
def largest_set(task: Task) -> SafeSet | None:
    """None if nothing is constrained, or if the plant is nonlinear and has too many states for a grid."""
    model = task.model
    if not model.limits or not (is_polyhedral(model) or relevant_states(model).sum() <= MAX_STATES):
        return None
    return largest_efr(task.problem, points=model.window.mean(1), resolution=usual_resolution(task.problem)).safe_set


def sample(task: Task, count: int, seed: int, depth: float) -> Floats:
    """Uniform states of the window, `depth` inside the largest EFR or, failing that, inside the constraints."""
    model, largest, random = task.model, largest_set(task), np.random.default_rng(seed)
    found, (low, high) = np.empty((len(model.window), 0)), model.window.T
    for _ in range(_DRAWS):
        states = random.uniform(low, high, (max(count, 256), len(low))).T
        margin = largest.margin(states) if largest else worst_limit(model, states)
        found = np.hstack([found, states[:, margin <= -depth]])
        if found.shape[1] >= count:
            break
    if found.shape[1]:
        return np.ascontiguousarray(found[:, :count])
    if depth:
        return sample(task, count, seed, 0.0)
    raise SolverError("No sampled state of the window can keep the constraints; narrow the window, or loosen them.")
