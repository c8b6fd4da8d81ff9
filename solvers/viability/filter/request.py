"""The state and the wanted input as every filter takes them, and what a filter returns."""

import math
from typing import NamedTuple

import numpy as np

from feasym.codegen.jit import kernel
from feasym.solvers.core.arrays import Floats
from feasym.solvers.core.model import Model
from feasym.solvers.core.state_kernels import turns_of, wrap

SAFE, UNSAFE, REFUSED = range(3)

_FAR = 1e3  # in scales; an input further beyond its bounds than this would only cost precision
_HUGE = 1e150  # its square is finite


class Ranges(NamedTuple):
    turns: Floats
    bounds: Floats
    scale: Floats

    @classmethod
    def of(cls, model: Model) -> Ranges:
        return cls(turns_of(model), np.array(model.bounds, float, order="C"), np.array(model.scales.input, float))


@kernel
def clip(ranges: Ranges, given: Floats, u: Floats) -> None:
    for j in range(len(u)):
        u[j] = min(max(given[j], ranges.bounds[j, 0]), ranges.bounds[j, 1])


@kernel
def admit(ranges: Ranges, given: Floats, wanted: Floats, x: Floats, goal: Floats, u: Floats) -> bool:
    """Fill in the wrapped state, the input to stay near, and that within its bounds. `u` may be `wanted`.

    False, with `u` as it was, if the state is not finite or the wanted input is NaN.
    """
    for j in range(len(goal)):
        if math.isnan(wanted[j]):
            return False
        far = _FAR * ranges.scale[j]
        goal[j] = min(max(wanted[j], ranges.bounds[j, 0] - far, -_HUGE), ranges.bounds[j, 1] + far, _HUGE)
    if not wrap(ranges.turns, given, x):
        return False
    clip(ranges, goal, u)
    return True
