"""The share of the window that a map's regions fill."""

import math
from statistics import NormalDist
from typing import NamedTuple

from feasym.solvers.feasibility.result import FeasibilityMap
from feasym.symbolic.errors import ModelError


class Share(NamedTuple):
    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.1%} ({self.low:.1%} to {self.high:.1%})"


def shares(region: FeasibilityMap, confidence: float = 0.95) -> dict[str, Share]:
    """The shares "ifr" and "efr" of the states, each with Wilson's confidence interval.

    The interval takes the states for a random sample, which is cautious for quasi-random ones. An unknown state
    counts against the lower end and for the upper end.
    """
    if not 0 < confidence < 1 or not region.labels.size:
        raise ModelError(
            f"confidence: got {confidence} for {region.labels.size} states; give some, and a value such as 0.95."
        )
    total, z = region.labels.size, NormalDist().inv_cdf((1 + confidence) / 2)

    def end(count: int, side: int) -> float:
        spread = z * math.sqrt(count * (total - count) / total + z**2 / 4)
        return min(max((count + z**2 / 2 + side * spread) / (total + z**2), 0.0), 1.0)

    regions = {"ifr": region.ifr} | ({"efr": region.efr} if region.closed_loop else {})
    return {
        name: Share(float(inside.mean()), end(int(inside.sum()), -1), end(int((inside | region.unknown).sum()), 1))
        for name, inside in regions.items()
    }
