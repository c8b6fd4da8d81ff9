"""Whether a continuous plant breaks a constraint between two samples."""

from collections.abc import Callable
from dataclasses import replace

import casadi as ca
import numpy as np

from feasym.solvers.core.arrays import Floats, Mask
from feasym.solvers.core.model import Model
from feasym.solvers.core.substeps import ACCURACY

INSTANTS = 15
REACH = 4  # a scaled row is taken to change by at most this many times the scaled state


def between_check(model: Model) -> Callable[[Floats, Floats, Floats], Mask] | None:
    """A test of steps from (x, u, w), at evenly spaced instants. None where the samples tell all."""
    plant, on_state = model.plant, [limit for limit in model.limits if not limit.has_input]
    straight = plant.degree(*(limit.h for limit in on_state)) <= 1
    if plant.kind != "continuous" or not on_state or (straight and model.sampling == ("euler", 1)):
        return None
    instants = [replace(limit, instant=j / (INSTANTS + 1)) for j in range(1, INSTANTS + 1) for limit in on_state]
    rows = model.lower_limits(instants) / ca.DM(np.tile(model.limit_scales[model.on_state], INSTANTS))
    if not (straight and plant.is_linear):
        kernel = model.kernel(rows, compiled=True)
        return lambda x, u, w: np.asarray((kernel(x, u, w) > ACCURACY).any(0))

    origin = model.scales.state_origin, model.scales.input_origin
    value, *slopes = model.at(*origin, rows, *(ca.jacobian(rows, symbols) for symbols in (model.x, model.u, model.w)))

    def check(*point: Floats) -> Mask:
        offsets = (part.T - zero for part, zero in zip(point, (*origin, model.nominal), strict=True))
        moved = sum(offset @ slope.T for offset, slope in zip(offsets, slopes, strict=True))
        return np.asarray((moved > ACCURACY - value.T).any(1))

    return check
