"""Whether whole boxes keep the constraints. Corners show that for a flat one, but may straddle an obstacle."""

from functools import lru_cache
from typing import TYPE_CHECKING

import casadi as ca
import numpy as np

from feasym.solvers.core.arrays import Floats, Mask
from feasym.solvers.core.model import Model
from feasym.solvers.core.tolerance import TOLERANCE
from feasym.solvers.loop.closed_loop import ClosedLoop

if TYPE_CHECKING:
    from feasym.codegen.intervals.enclosure import Enclosure


def clear_of_curved_limits(loop: ClosedLoop, low: Floats, high: Floats) -> Mask:
    """Each column is a box of states and inputs. One that crosses an angle's seam counts as the whole turn."""
    model = loop.model
    if (bounds := _curved_limits(model)) is None:
        return np.ones(low.shape[1], bool)
    low, high = low.copy(), high.copy()
    for index in model.periodic:
        start, end = model.window[index]
        crossing = (low[index] < start) | (high[index] >= end)
        low[index, crossing], high[index, crossing] = start, end
    fixed = np.tile(np.concatenate([np.asarray(loop.disturbance), model.values, [0.0]])[:, None], low.shape[1])
    return np.asarray((bounds(np.vstack([low, fixed]), np.vstack([high, fixed]))[1] <= TOLERANCE).all(0))


@lru_cache(maxsize=16)
def _curved_limits(model: Model) -> "Enclosure | None":
    if not len(curved := np.flatnonzero(~model.flat).tolist()):
        return None
    from feasym.codegen.intervals.enclosure import Enclosure  # it imports Numba, which is slow

    rows = (model.h / ca.DM(model.limit_scales))[curved, 0]
    return Enclosure(model.function(rows), model.x.numel() + model.u.numel())
