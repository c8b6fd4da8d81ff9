"""The labels, and how they follow from the way that runs ended."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from feasym.solvers.core.arrays import Floats, Ints, Mask
from feasym.solvers.loop.runs import LOST, Ends, Fate

_ENDLESS = (Fate.PROVEN_SET, Fate.CHECKED_SET, Fate.REACHED, Fate.LASTED)
_PROVEN = (
    Fate.VIOLATED,
    Fate.CROSSED,
    Fate.PROVEN_INFEASIBLE,
    Fate.PROVEN_SET,
    Fate.NOT_FOLLOWED,
    Fate.REACHED,
    Fate.LASTED,
)


class Label(IntEnum):
    VIOLATING = 0
    """The state itself breaks a constraint."""
    INFEASIBLE = 1
    """The controller has no solution here."""
    INITIAL = 2
    """It has one now, and the closed loop is lost later (or was not followed)."""
    ENDLESS = 3
    """The run has entered a set that the loop cannot leave, and in which the constraints hold."""
    UNKNOWN = 4
    """It could not be decided."""
    LASTING = 5
    """The run kept the constraints for its whole budget of steps, with nothing to show that it always will."""


@dataclass(frozen=True)
class Labelled:
    labels: Ints
    ifr: Mask
    proven: Mask
    lost_at: Ints
    clipped: Mask
    between: Mask
    between_limit: Ints
    between_depth: Floats

    @classmethod
    def blank(cls, size: int) -> Labelled:
        kinds = np.int8, bool, bool, np.int64, bool, bool, np.int16, float
        return cls(*(np.zeros(size, kind) for kind in kinds))

    def put(self, where: slice, part: Labelled) -> None:
        for array, values in zip(vars(self).values(), vars(part).values(), strict=True):
            array[where] = values


def label(ends: Ends) -> Labelled:
    lost, initial = ends.among(*LOST), ends.started & ends.among(*LOST, Fate.NOT_FOLLOWED, Fate.NOT_REACHED)
    labels = np.select(
        [ends.among(*_ENDLESS), ends.among(Fate.LASTING), initial, ends.among(Fate.VIOLATED), lost],
        [Label.ENDLESS, Label.LASTING, Label.INITIAL, Label.VIOLATING, Label.INFEASIBLE],
        Label.UNKNOWN,
    ).astype(np.int8)
    between = ends.between_limit >= 0, ends.between_limit, ends.between_depth
    return Labelled(labels, ends.started, ends.among(*_PROVEN), np.where(lost, ends.step, -1), ends.clipped, *between)
