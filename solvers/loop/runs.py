"""A batch of runs as it shrinks, and how each one ended."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from feasym.solvers.control.controller import Entered, Memory
from feasym.solvers.core.arrays import Floats, Ints, Mask


class Fate(IntEnum):
    """Why a run ended. A controller's failures have the numbers of its `Status`."""

    OPEN = 0
    PROVEN_INFEASIBLE = 1
    INFEASIBLE = 2
    UNDECIDED = 3  # the controller could not decide
    NOT_FINITE = 4
    INACCURATE = 5  # no integration of the step can be believed
    VIOLATED = 6
    CROSSED = 7  # it went through a forbidden region between two samples
    ROUND_OFF = 8  # lost from an unstable boundary
    PROVEN_SET = 9
    CHECKED_SET = 10
    LASTING = 11
    NOT_FOLLOWED = 12
    REACHED = 13
    LASTED = 14  # for the goal's whole duration
    NOT_REACHED = 15
    UNCONVERGED = 16  # the solver has a feasible plan, and could not make it optimal


LOST = (Fate.PROVEN_INFEASIBLE, Fate.INFEASIBLE, Fate.VIOLATED, Fate.CROSSED)


@dataclass
class Ends:
    """Each run's fate, and the step and state at which that was known.

    The flags say whether it had a first input, and a clipped input. `between_limit` is the row that it broke most
    between two samples, or -1. `last_set` names the set that was last entered, for a batch of one run.
    """

    fate: Ints
    step: Ints
    state: Floats
    started: Mask
    clipped: Mask
    between_limit: Ints
    between_depth: Floats
    last_set: str = ""

    def among(self, *fates: Fate) -> Mask:
        return np.array([fate in fates for fate in Fate])[self.fate]


class OpenRuns:
    """The runs that are still open. Ended ones are recorded, and dropped by `compress`.

    before, inputs: the state and the input a step ago. leapt: the steps that were skipped as sure to be safe.
    """

    def __init__(self, starts: Floats, memory: Memory) -> None:
        count = starts.shape[1]
        flags = np.zeros(count, bool), np.zeros(count, bool)
        grazes = np.full(count, -1, np.int16), np.zeros(count)
        self.ends = Ends(np.zeros(count, np.int8), np.zeros(count, np.int64), starts.copy(), *flags, *grazes)
        self.index, self.open, self.leapt = np.arange(count), np.ones(count, bool), np.zeros(count, np.int64)
        self.x, self.memory, self.before, self.inputs, self.tick = starts, memory, starts, starts[:0], 0

    def end(self, which: Mask, fate: Fate) -> None:
        columns = np.flatnonzero(which & self.open)
        self.record(columns, fate, self.tick, self.x.take(columns, 1))

    def enter(self, entered: Entered | None) -> None:
        if entered is not None and (inside := entered.inside & self.open).any():
            if len(self.ends.fate) == 1:
                self.ends.last_set = entered.name(0)
            self.end(inside & entered.proven, Fate.PROVEN_SET)
            self.end(inside, Fate.CHECKED_SET)

    def record(self, columns: Ints, fate: Fate | Ints, tick: int | Ints, states: Floats) -> None:
        index = self.index[columns]
        self.ends.fate[index], self.ends.step[index] = fate, tick + self.leapt[columns]
        self.ends.state[:, index], self.open[columns] = states, False

    def compress(self) -> int:
        if not self.open.all():
            keep = np.flatnonzero(self.open)
            self.index, self.open, self.leapt = self.index[keep], self.open[keep], self.leapt[keep]
            parts = self.x, self.memory, self.before, self.inputs
            self.x, self.memory, self.before, self.inputs = (part.take(keep, 1) for part in parts)
        return len(self.index)
