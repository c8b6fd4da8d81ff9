"""A batch of runs as it shrinks, and how each one ended."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from feasym.solvers.control.controller import Memory
from feasym.solvers.core.arrays import Floats, Ints, Mask


class Fate(IntEnum):
    """Why a run ended."""

    VIOLATED = 0
    PROVEN_INFEASIBLE = 1
    INFEASIBLE = 2
    UNDECIDED = 3  # the controller could not decide
    NOT_FINITE = 4
    STILL_CLOSING = 5
    ROUND_OFF = 6  # lost from an unstable boundary
    FIXED_POINT = 7
    INVARIANT = 8
    ATTRACTED = 9
    SURVIVED = 10
    NOT_FOLLOWED = 11
    REACHED = 12
    LASTED = 13
    NOT_REACHED = 14
    STILL_ROAMING = 15


@dataclass(frozen=True)
class Ends:
    """Each run's fate, the step and state at which that was known.

    The flags say whether it had a first input, a clipped input, and a constraint broken between samples.
    """

    fate: Ints
    step: Ints
    state: Floats
    started: Mask
    clipped: Mask
    between: Mask


class Runs:
    """The runs that are still open. Ended ones are recorded, and dropped by `compress`."""

    def __init__(self, starts: Floats, memory: Memory) -> None:
        count = starts.shape[1]
        self.ends = Ends(
            np.empty(count, np.int8), np.zeros(count, np.int64), starts.copy(), *np.zeros((3, count), bool)
        )
        self.piece, self.changed_piece = np.full(count, -1), np.zeros(count, bool)
        self.index, self.step, self.open = np.arange(count), np.zeros(count, np.int64), np.ones(count, bool)
        self.motion, self.probed = np.zeros(count), np.full(count, np.inf)
        self.x, self.memory = starts, memory
        self.trend: Floats | None = None
        self.ground: Floats | None = None

    def end(self, which: Mask, fate: Fate) -> None:
        columns = np.flatnonzero(which & self.open)
        if not len(columns):
            return
        index = self.index[columns]
        self.ends.fate[index] = fate
        self.ends.step[index] = self.step[columns]
        self.ends.state[:, index] = self.x.take(columns, 1)
        self.open[columns] = False

    def compress(self) -> int:
        if not self.open.all():
            keep = np.flatnonzero(self.open)
            self.index, self.step, self.open = self.index[keep], self.step[keep], self.open[keep]
            self.x, self.memory = self.x.take(keep, 1), self.memory.take(keep, 1)
            if self.trend is not None and self.ground is not None:
                self.trend, self.ground = self.trend.take(keep, -1), self.ground.take(keep, -1)
        return len(self.index)
