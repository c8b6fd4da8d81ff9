"""How many steps a run needs to show what it will do. That goes by the plant's own time, whatever the sampling time."""

import math

import numpy as np

from feasym.solvers.core.arrays import Mask, fixed_uniform
from feasym.solvers.core.model import Model
from feasym.solvers.loop.trend import MINIMUM_STEPS

_CROSSINGS = 10  # of half its window, by the slowest state
_SAMPLES = 64
_MOST_DOUBLINGS = 30


def telling_steps(model: Model, watched: Mask) -> int:
    """`MINIMUM_STEPS`, doubled until each `watched` state that moves at all can cross its window several times."""
    n, scales = len(model.window), model.scales
    reach = scales.input_origin[:, None] + scales.input[:, None] * [-2.0, 2.0]
    ranges = np.vstack([model.window, np.clip(reach, model.bounds[:, :1], model.bounds[:, 1:])])
    x, u = np.split(ranges[:, :1] + np.diff(ranges) * fixed_uniform(len(ranges), _SAMPLES), [n])
    with np.errstate(all="ignore"):
        moves = np.abs(model.kernel(model.substep - model.x)(x, u)) * model.sampling[1] / (np.diff(model.window) / 2)
    speeds = [float(row[moving].mean()) for row in moves[watched] if (moving := np.isfinite(row) & (row > 0)).any()]
    doublings = math.log2(_CROSSINGS / MINIMUM_STEPS) - math.log2(min(speeds, default=1.0))
    return MINIMUM_STEPS << min(max(math.ceil(doublings), 0), _MOST_DOUBLINGS)
