"""States from which every sequence of inputs breaks a constraint, by interval reachability."""

import casadi as ca
import numpy as np

from feasym.solvers.core.arrays import Floats, Mask
from feasym.solvers.core.model import Model
from feasym.solvers.loop.clearance import enclosure
from feasym.solvers.viability.safe_set import MARGIN


class Losses:
    """A box holds every state that a run can reach without breaking a bound on a single state."""

    def __init__(self, model: Model) -> None:
        self.model, z = model, ca.vertcat(model.x, model.u)
        rows = model.bound(model.h) / ca.DM(model.limit_scales) - MARGIN
        self._step, self._rows = enclosure(z, model.bound(model.next_state)), enclosure(z, rows)
        self._fences = np.tile([[-np.inf], [np.inf]], len(model.window))
        values, slopes = model.at(model.scales.state_origin, model.idle, rows, ca.jacobian(rows, model.x))
        for row in np.flatnonzero(model.flat & model.on_state & (np.count_nonzero(slopes, axis=1) == 1)):
            (index,) = np.flatnonzero(slopes[row])
            limit = model.scales.state_origin[index] - values[row, 0] / slopes[row, index]
            side, tighter = (1, min) if slopes[row, index] > 0 else (0, max)
            self._fences[side, index] = tighter(self._fences[side, index], limit)

    def within(self, states: Floats, steps: int) -> Mask:
        model, low, high, lost = self.model, states, states, np.zeros(states.shape[1], bool)
        least, most = model.bounds.T[:, :, None].repeat(len(lost), 2)
        for _ in range(steps):
            lost |= (self._rows.plain(np.vstack([low, least]), np.vstack([high, most]))[0] > 0).any(0)
            low, high = (np.clip(end, *self._fences[:, :, None]) for end in (low, high))
            low, high = self._step.plain(np.vstack([low, least]), np.vstack([high, most]))
            low, high = np.where(np.isnan(low), -np.inf, low), np.where(np.isnan(high), np.inf, high)
            for index in model.periodic:
                start, end = model.window[index]
                turning = (low[index] < start) | (high[index] >= end)
                low[index, turning], high[index, turning] = start, end
        return lost
