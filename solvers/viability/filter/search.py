"""The filter for a linear plant whose set goes beyond its inner polytope, where each state is decided by a plan."""

import numpy as np

from feasym.solvers.core.arrays import Floats, Mask
from feasym.solvers.core.model import lowered
from feasym.solvers.core.tolerance import TOLERANCE
from feasym.solvers.viability.input_program import InputProgram
from feasym.solvers.viability.polytope_set import PolytopeSet

_HALVINGS = 12
_CUTS = 3
_NUDGE = 1e-3


class SearchFilter:
    """A `Corrector`. The safe inputs are convex, so it bisects towards the wanted one. There are no disturbances."""

    def __init__(self, safe_set: PolytopeSet, margin: float) -> None:
        self.safe_set, self.margin, self.model = safe_set, margin, lowered(safe_set.problem)
        self.program = InputProgram(self.model)

    def __call__(self, states: Floats, wanted: Floats) -> tuple[Floats, Mask]:
        inputs = np.clip(wanted, *self.program.bounds)
        found = (self.model.excess(states)[self.model.on_state] <= TOLERANCE).all(0)
        found[found] = self._clear(states[:, found], inputs[:, found])
        if len(left := np.flatnonzero(~found)):
            x, goal = states[:, left], inputs[:, left]
            safest, found[left] = self.safe_set.safest(x), self.safe_set.holds(x)
            if (clear := found[left] & self._clear(x, safest)).any():
                safest[:, clear] = self._search(x[:, clear], goal[:, clear], safest[:, clear])
            inputs[:, left] = safest
        return inputs, found

    def _next(self, states: Floats, inputs: Floats) -> Floats:
        return self.safe_set.margin(self.model.step(states, inputs))

    def _clear(self, states: Floats, inputs: Floats) -> Mask:
        kept = (self.model.excess(states, inputs)[~self.model.on_state] <= TOLERANCE / 10).all(0)
        return np.asarray(kept & (self._next(states, inputs) <= -self.margin))

    def _bisect(self, states: Floats, clear: Floats, far: Floats) -> Floats:
        for _ in range(_HALVINGS):
            middle = (clear + far) / 2
            passed = self._clear(states, middle)
            clear, far = np.where(passed, middle, clear), np.where(passed, far, middle)
        return clear

    def _search(self, x: Floats, goal: Floats, anchor: Floats) -> Floats:
        best = self._bisect(x, anchor, goal)
        for _ in range(_CUTS if len(goal) > 1 else 0):
            slid = self._slide(x, goal, best)
            other = self._bisect(x, np.where(self._clear(x, slid), slid, anchor), slid)
            distances = [np.linalg.norm((u - goal) / self.program.scale, axis=0) for u in (other, best)]
            best = np.where(distances[0] < distances[1], other, best)
        return best

    def _slide(self, states: Floats, wanted: Floats, inputs: Floats) -> Floats:
        """The input nearest to `wanted` on the tangent of the boundary at `inputs`."""
        steps, v = _NUDGE * np.diag(self.program.scale[:, 0])[:, :, None], self.program.scaled(inputs)
        with np.errstate(invalid="ignore"):
            rises = [self._next(states, inputs + d) - self._next(states, inputs - d) for d in steps]
            gradient = np.nan_to_num(np.array(rises), posinf=0.0, neginf=0.0) / (2 * _NUDGE)
        offsets = -(gradient * v).sum(0, keepdims=True)
        return self.program.inputs(self.program.nearest(self.program.scaled(wanted), offsets, gradient.T[:, None]))
