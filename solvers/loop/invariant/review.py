"""When open runs are tested against which kind of set. The schedule goes by a run's own steps, never by its batch."""

from functools import cached_property
from typing import Any, Protocol

import numpy as np

from feasym.solvers.control.controller import Entered
from feasym.solvers.core.arrays import Mask
from feasym.solvers.loop.closed_loop import ClosedLoop
from feasym.solvers.loop.invariant.affine import AffinePieces
from feasym.solvers.loop.invariant.boxes import BoxUnion
from feasym.solvers.loop.invariant.conditions import Conditions
from feasym.solvers.loop.invariant.equilibria import Equilibria, SharedTube
from feasym.solvers.loop.invariant.rays import Rays
from feasym.solvers.loop.invariant.tubes import Tubes
from feasym.solvers.loop.runs import Fate, OpenRuns
from feasym.solvers.loop.steps import Steps

_SLOW = 3e-3  # the scaled motion in a step below which a run is worth a tube of its own
_SOON, _PAUSE, _LATE = 8, 16, 256  # steps


class Shared(Protocol):
    """The sets that serve all runs of a loop. They are found once, from starts that depend on the loop alone."""

    def tubes(self, sets: KnownSets) -> list[Tubes]: ...

    def boxes(self, sets: KnownSets) -> list[BoxUnion]: ...


class KnownSets:
    """Every kind of set for one loop, with what has been built for it. It belongs to one thread."""

    def __init__(self, loop: ClosedLoop, shared: Shared | None = None) -> None:
        self.loop, self.shared, self.conditions = loop, shared, Conditions(loop)
        self.pieces, self.rays = AffinePieces(self.conditions), Rays(self.conditions)
        self.equilibria = Equilibria(self.conditions)

    @cached_property
    def tubes(self) -> list[SharedTube]:
        found = self.shared.tubes(self) if self.shared and self.loop.autonomous else []
        return [SharedTube(self.equilibria, tube) for tube in found]

    @cached_property
    def boxes(self) -> list[BoxUnion]:
        return self.shared.boxes(self) if self.shared and self.loop.law is not None else []


class Review:
    """Call it at `next_tick`, to end the runs that have entered a set."""

    def __init__(self, sets: KnownSets, runs: OpenRuns) -> None:
        self.sets, self.loop, self.runs, self.next_tick = sets, sets.loop, runs, 1
        count = len(runs.index)
        self.anchor, self.anchor_memory = runs.x.copy(), runs.memory.copy()
        self.tried_motion, self.tried_tick = np.full(count, np.inf), np.zeros(count, np.int64)
        self.in_range, self.rest_tick, self.thorough_tick = np.ones(count, bool), np.full(count, np.nan), 4

    def repeats(self, steps: Steps) -> Mask:
        """The steps that end where the run stood at its last review, to the bit. It then goes round for ever."""
        index = self.runs.index
        if not self.loop.autonomous:
            low, high = self.sets.conditions.disturbances[:, :, None, None]
            self.in_range[index] &= ((low <= steps.w) & (steps.w <= high)).all((0, 1))
            return np.zeros(steps.status.shape, bool)
        again = steps.x[0, 1:] == self.anchor[0, index]
        if again.any():
            again &= (steps.x[:, 1:] == self.anchor[:, None, index]).all(0)
            for step in np.flatnonzero(again.any(1)) if not self.loop.controller.memoryless else ():
                again[step] &= (steps.memories[step] == self.anchor_memory[:, index]).all(0)
        return again

    def __call__(self, final: bool) -> None:
        loop, runs, sets, tick = self.loop, self.runs, self.sets, self.runs.tick
        self.next_tick = tick + (1 if tick < 4 else 2 if tick < 8 else max(4, tick // 8))
        if thorough := tick >= self.thorough_tick or final:
            self.thorough_tick = 2 * tick
        # Sets that cost more wait for those that cost less. With a duration, the run is the cheapest proof at its end.
        wait = 0 if final else _LATE if sets.pieces.apply else _SOON
        if not len(runs.index) or (final and loop.goal.duration is not None):
            return
        if loop.autonomous:
            if loop.as_predicted and not loop.goal.target and thorough | (tick == 1):
                runs.enter(loop.controller.keeps(runs.before))
            if sets.pieces.apply and runs.compress():
                runs.enter(sets.pieces.entered(runs, thorough))
        elif not final:  # a disturbance function could yet leave its range, so only its whole course is vouched for
            return
        if tick >= wait:
            self._other_sets(final, thorough)
        self.anchor[:, runs.index] = runs.x
        if not loop.controller.memoryless:
            self.anchor_memory[:, runs.index] = runs.memory

    def _other_sets(self, final: bool, thorough: bool) -> None:
        loop, runs, sets = self.loop, self.runs, self.sets
        costly = loop.controller.solves_each_state
        if (costly or thorough) and runs.compress():
            self._enter(sets.rays.entered(runs.x, runs.inputs, runs.memory))
        for tube in sets.tubes if runs.compress() else ():
            runs.enter(tube.entered(runs.x, runs.before))
        if loop.autonomous and (costly or final or runs.tick >= _LATE // 2) and runs.compress():
            self._own_tubes(final)
        for union in sets.boxes if (final or runs.tick >= _LATE) and runs.compress() else ():
            self._enter(union.entered(runs.x))

    def _enter(self, entered: Entered | None) -> None:
        if entered is not None:
            self.runs.enter(Entered(entered.inside & self.in_range[self.runs.index], entered.proven, entered.name))

    def _own_tubes(self, final: bool) -> None:
        """A tube costs many steps, so a run tries again only once it has stopped, slowed down or doubled its age."""
        runs, equilibria, scales = self.runs, self.sets.equilibria, self.loop.model.scales
        may_drift, index, tick = equilibria.may_drift(runs.x, runs.inputs), runs.index, runs.tick
        with np.errstate(invalid="ignore", over="ignore"):
            moves = np.abs(runs.x - runs.before) / scales.state[:, None]
        self.rest_tick[index] = np.where(moves.max(0) <= scales.noise, np.fmin(self.rest_tick[index], tick), np.nan)
        motion = np.where(may_drift & ~may_drift.all(0), 0.0, moves).max(0)
        slow, stopped = motion < _SLOW, self.rest_tick[index] == tick
        last = self.tried_tick[index]
        due = (tick >= last + _PAUSE) & ((4 * motion < self.tried_motion[index]) | (tick >= 2 * last))
        if len(own := np.flatnonzero(slow & (due | stopped | final))):
            self.tried_motion[index[own]], self.tried_tick[index[own]] = motion[own], tick
            parts: list[Any] = [runs.x, runs.inputs, runs.memory, may_drift, tick - self.rest_tick[index]]
            found, fragile = equilibria.entered(*(part.take(own, -1) for part in parts))
            masks = np.zeros((3, len(motion)), bool)
            masks[:, own] = found.inside, found.proven, fragile
            runs.enter(Entered(masks[0], masks[1], found.name))
            runs.end(masks[2], Fate.ROUND_OFF)
