"""What exported code does first with one state: `Model.wrapped` and `Polytope.contains`, which take batches."""

import math

import numpy as np

from feasym.codegen.jit import kernel
from feasym.solvers.core.arrays import Floats
from feasym.solvers.core.model import Model
from feasym.solvers.core.tolerance import EPSILON


def turns_of(model: Model) -> Floats:
    """The window of each periodic state, and the whole line for the others."""
    periodic = np.array([[state.periodic] for state in model.plant.states])
    return np.ascontiguousarray(np.where(periodic, model.window, [-np.inf, np.inf]))


@kernel
def wrap(turns: Floats, given: Floats, x: Floats) -> bool:
    """Copy a state with its angles brought into their windows. False if it is not finite."""
    for i in range(len(turns)):
        if not math.isfinite(given[i]):
            return False
        low, high = turns[i, 0], turns[i, 1]
        x[i] = given[i] if low <= given[i] < high else low + (given[i] - low) % (high - low)
    return True


@kernel
def in_polytope(turns: Floats, A: Floats, b: Floats, round_off: float, x: Floats, given: Floats) -> bool:
    """Whether A x - b <= round_off, in whatever order the sums are taken."""
    if not wrap(turns, given, x):
        return False
    for row in range(len(b)):
        total, size = 0.0, 0.0
        for i in range(len(x)):
            total, size = total + A[row, i] * x[i], size + abs(A[row, i] * x[i])
        if not total - b[row] + len(x) * EPSILON * size <= round_off:
            return False
    return True
