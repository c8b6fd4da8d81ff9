"""Whether a continuous plant breaks a constraint between two samples."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache

import casadi as ca
import numpy as np

from feasym.solvers.core.arrays import Floats, Mask
from feasym.solvers.core.model import Model
from feasym.solvers.core.substeps import ACCURACY

INSTANTS = 15
REACH = 4  # a scaled row is taken to change by at most this many times the scaled state


@lru_cache(maxsize=16)
def can_break_between(model: Model) -> bool:
    """False where the samples tell all."""
    if model.plant.kind != "continuous" or not model.on_state.any():
        return False
    return not (model.sampling == ("euler", 1) and model.flat[model.on_state].all())


@lru_cache(maxsize=16)
def between_check(model: Model) -> Callable[[Floats, Floats, Floats], Mask]:
    """A test of steps from (x, u, w), at evenly spaced instants."""
    on_state = [limit for limit in model.limits if not limit.has_input]
    instants = [replace(limit, instant=j / (INSTANTS + 1)) for j in range(1, INSTANTS + 1) for limit in on_state]
    rows = model.lower_limits(instants) / ca.DM(np.tile(model.limit_scales[model.on_state], INSTANTS))
    if not (model.flat[model.on_state].all() and model.plant.is_linear):
        kernel = model.kernel(rows, compiled=True)
        return lambda x, u, w: np.asarray((kernel(x, u, w) > ACCURACY).any(0))

    origin = model.scales.state_origin, model.scales.input_origin
    value, *slopes = model.at(*origin, rows, *(ca.jacobian(rows, symbols) for symbols in (model.x, model.u, model.w)))

    def check(*point: Floats) -> Mask:
        offsets = (part.T - zero for part, zero in zip(point, (*origin, model.nominal), strict=True))
        moved = sum(offset @ slope.T for offset, slope in zip(offsets, slopes, strict=True))
        return np.asarray((moved > ACCURACY - value.T).any(1))

    return check
