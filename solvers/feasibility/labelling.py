"""From how runs ended to the labels of their starts."""

from dataclasses import dataclass

import numpy as np

from feasym.solvers.core.arrays import Ints, Mask
from feasym.solvers.feasibility.result import Label
from feasym.solvers.loop.runs import Ends, Fate

_LOST = (Fate.VIOLATED, Fate.PROVEN_INFEASIBLE, Fate.INFEASIBLE)
_ENDLESS = (Fate.FIXED_POINT, Fate.INVARIANT, Fate.ATTRACTED, Fate.SURVIVED, Fate.REACHED, Fate.LASTED)
_PROVEN = (
    Fate.VIOLATED,
    Fate.PROVEN_INFEASIBLE,
    Fate.FIXED_POINT,
    Fate.INVARIANT,
    Fate.NOT_FOLLOWED,
    Fate.REACHED,
    Fate.LASTED,
)


@dataclass(frozen=True)
class Labelled:
    labels: Ints
    ifr: Mask
    proven: Mask
    lost_at: Ints
    clipped: Mask
    between: Mask

    @classmethod
    def blank(cls, size: int) -> "Labelled":
        unknown, never = np.full(size, Label.UNKNOWN, np.int8), np.full(size, -1)
        return cls(
            unknown, np.zeros(size, bool), np.zeros(size, bool), never, np.zeros(size, bool), np.zeros(size, bool)
        )

    def put(self, where: slice, part: "Labelled") -> None:
        for name, array in vars(self).items():
            array[where] = getattr(part, name)


def label(ends: Ends) -> Labelled:
    def among(*fates: Fate) -> Mask:
        return np.array([fate in fates for fate in Fate])[ends.fate]

    lost = among(*_LOST)
    labels = np.select(
        [
            among(*_ENDLESS),
            ends.started & (lost | among(Fate.NOT_FOLLOWED, Fate.NOT_REACHED)),
            among(Fate.VIOLATED),
            lost,
        ],
        [Label.ENDLESS, Label.INITIAL, Label.VIOLATING, Label.INFEASIBLE],
        Label.UNKNOWN,
    )
    return Labelled(
        labels.astype(np.int8), ends.started, among(*_PROVEN), np.where(lost, ends.step, -1), ends.clipped, ends.between
    )
