"""The filter for a set whose states are decided one by one, by a run or a plan.

A search on the tabulated margin proposes an input, and the set's own test of the next state decides.
"""

from collections.abc import Callable

import numpy as np

from feasym.solvers.core.arrays import Floats, Mask
from feasym.solvers.core.model import lowered
from feasym.solvers.core.tolerance import TOLERANCE
from feasym.solvers.viability.filter.guard import last_safe
from feasym.solvers.viability.game import disturbance_samples, input_samples, worst_limit
from feasym.solvers.viability.input_program import InputProgram
from feasym.solvers.viability.safe_set import SafeSet

_HALVINGS = 12
_CUTS = 3
_BACK_OFF = 1e-3  # of the way back to a clear input, where no margin keeps the next state off the boundary

Measure = Callable[[Floats], Floats]


class SearchGuard:
    def __init__(self, safe_set: SafeSet, margin: float) -> None:
        self.safe_set, self.margin, self.model = safe_set, margin, lowered(safe_set.problem)
        self.program, self.disturbances = InputProgram(self.model), disturbance_samples(self.model)
        self.table: Measure | None = safe_set.table if margin else None
        m = len(self.model.bounds)
        self.tried = input_samples(self.model, np.full(m, 9 if m == 1 else 3 if m < 4 else 2))

    def passes(self, states: Floats, inputs: Floats) -> Mask:
        # The margin is never below the table, so the table rules inputs out without a run.
        passed = np.ones(states.shape[1], bool) if self.table is None else self._clear(self.table, states, inputs)
        passed[passed] = self._clear(self.safe_set.margin, states[:, passed], inputs[:, passed])
        return passed

    def inside(self, states: Floats) -> Mask:
        """Only the constraints: a safe next state vouches for this one, and `nearest` looks into the others."""
        return np.asarray(worst_limit(self.model, states) <= TOLERANCE)

    def safest(self, states: Floats) -> Floats:
        return self.safe_set.safest(states)

    def nearest(self, states: Floats, wanted: Floats) -> tuple[Floats, Mask]:
        """Where no input is safe by the margin, the safest one is still safe: it is the first of the state's run."""
        wanted = np.clip(wanted, *self.program.bounds)
        measure = self.table or self.safe_set.margin
        inputs, anchored = self._anchors(measure, states, wanted)
        found = self._improve(measure, states, wanted, inputs, anchored)
        if len(left := np.flatnonzero(~found)):
            x, goal = states[:, left], wanted[:, left]
            safest, found[left] = self.safe_set.rescue(x)
            better = self._improve(measure, x, goal, safest, ~anchored[left] & self._clear(measure, x, safest))
            if self.table is not None:
                better |= self._improve(
                    self.safe_set.wary, x, goal, safest, ~better & self._clear(self.safe_set.wary, x, safest)
                )
            inputs[:, left], found[left[better]] = safest, True
        return inputs, found

    def _improve(self, measure: Measure, states: Floats, wanted: Floats, inputs: Floats, clear: Mask) -> Mask:
        """Move the `clear` inputs towards `wanted`, in place, and tell where. The set's own test must pass each."""
        moved = clear.copy()
        if clear.any():
            nearer = self._search(measure, states[:, clear], wanted[:, clear], inputs[:, clear])
            test = self.safe_set.margin if self.table is None else self.safe_set.quick_margin
            moved[clear] = self._clear(test, states[:, clear], nearer)
            inputs[:, moved] = nearer[:, moved[clear]]
        return moved

    def _next(self, measure: Measure, states: Floats, inputs: Floats) -> Floats:
        """The measure at the worst next state."""
        after = (self.model.wrapped(self.model.step(states, inputs, w)) for w in self.disturbances)
        return np.asarray(np.max([measure(x) for x in after], 0))

    def _clear(self, measure: Measure, states: Floats, inputs: Floats) -> Mask:
        clear = self._next(measure, states, inputs) <= -self.margin
        for w in self.disturbances if not self.model.on_state.all() else ():
            clear &= (self.model.excess(states, inputs, w)[~self.model.on_state] <= TOLERANCE / 10).all(0)
        return clear

    def _anchors(self, measure: Measure, states: Floats, wanted: Floats) -> tuple[Floats, Mask]:
        """The nearest of some inputs that is clear, and whether any is; the safe inputs need not form one interval."""
        order = np.argsort(np.linalg.norm((self.tried[:, :, None] - wanted) / self.program.scale, axis=1), axis=0)
        anchors, left = wanted.copy(), np.arange(states.shape[1])
        for ranked in order:
            option = self.tried[ranked[left]].T
            clear = self._clear(measure, states[:, left], option)
            anchors[:, left[clear]] = option[:, clear]
            if not len(left := left[~clear]):
                break
        return anchors, ~np.isin(np.arange(states.shape[1]), left)

    def _search(self, measure: Measure, x: Floats, goal: Floats, anchor: Floats) -> Floats:
        best = last_safe(lambda u: self._clear(measure, x, u), anchor, goal, _HALVINGS)
        for _ in range(_CUTS if len(goal) > 1 else 0):
            slid = self._slide(measure, x, goal, best)
            ends = np.where(self._clear(measure, x, slid), slid, anchor), slid
            other = last_safe(lambda u: self._clear(measure, x, u), *ends, _HALVINGS)
            distances = [np.linalg.norm((u - goal) / self.program.scale, axis=0) for u in (other, best)]
            best = np.where(distances[0] < distances[1], other, best)
        return best if self.margin else best + _BACK_OFF * (anchor - best)

    def _slide(self, measure: Measure, states: Floats, wanted: Floats, inputs: Floats) -> Floats:
        """The input nearest to `wanted` on the tangent of the boundary at `inputs`."""
        steps, v = 1e-3 * np.diag(self.program.scale[:, 0])[:, :, None], self.program.scaled(inputs)
        with np.errstate(invalid="ignore"):
            rises = [self._next(measure, states, inputs + d) - self._next(measure, states, inputs - d) for d in steps]
            slopes = np.nan_to_num(np.array(rises), posinf=0.0, neginf=0.0) / 2e-3
        offsets = -(slopes * v).sum(0, keepdims=True)
        return self.program.inputs(self.program.nearest(self.program.scaled(wanted), offsets, slopes.T[:, None]))
