"""The filter for a set given by rows: one quadratic program for a polytope, a few in turn for a barrier."""

from dataclasses import dataclass

import numpy as np

from feasym.solvers.core.arrays import Floats, Mask
from feasym.solvers.core.model import lowered
from feasym.solvers.core.tolerance import TOLERANCE
from feasym.solvers.viability.filter.barrier import Barrier
from feasym.solvers.viability.filter.guard import last_safe
from feasym.solvers.viability.game import input_samples
from feasym.solvers.viability.input_program import UNMOVED, InputProgram
from feasym.solvers.viability.polytope_set import PolytopeSet

_LINEARISATIONS = 12
_SETTLED = 1e-11
_TRIED_INPUTS = 81


@dataclass(frozen=True)
class _PolytopeRows:
    """A polytope with the methods of a `Barrier`."""

    safe_set: PolytopeSet
    program: InputProgram

    def values(self, states: Floats, inputs: Floats) -> Floats:
        offsets, slopes = self.safe_set.rows_at(states)
        return offsets + slopes[0] @ self.program.scaled(inputs)

    def slopes(self, states: Floats, inputs: Floats) -> Floats:
        return self.safe_set.rows_at(states[:, :0])[1]


class ProgramGuard:
    """Every answer of a program is put through the rows themselves before it is used."""

    def __init__(self, safe_set: PolytopeSet | Barrier, margin: float) -> None:
        self.safe_set, self.margin, self.model = safe_set, margin, lowered(safe_set.problem)
        self.program = InputProgram(self.model)
        self.rows = safe_set if isinstance(safe_set, Barrier) else _PolytopeRows(safe_set, self.program)
        count = len(self.rows.values(self.model.window[:, :1], self.program.origin))
        self.required = safe_set.required if isinstance(safe_set, Barrier) else np.ones(count, bool)
        self.has_margin = (np.arange(count) < count - safe_set.input_rows)[:, None]
        self.round_off = 1e-13 + 4 * self.model.scales.noise

    def passes(self, states: Floats, inputs: Floats) -> Mask:
        return np.asarray((self.rows.values(states, inputs) <= -self.margin * self.has_margin).all(0))

    def inside(self, states: Floats) -> Mask:
        return np.asarray(self.safe_set.margin(states) <= TOLERANCE / 10)

    def nearest(self, states: Floats, wanted: Floats) -> tuple[Floats, Mask]:
        start = np.clip(wanted, *self.program.bounds)
        inputs = self._project(states, wanted, start, np.full(states.shape[1], -self.margin))
        found = self._reaches(states, inputs, -self.margin)
        if found.all():
            return inputs, found

        # The margin is out of reach, or the programs missed it. Aim as deep as the safest input gets.
        x, wanted = states[:, ~found], wanted[:, ~found]
        safest = self.safest(x)
        level = np.clip(self._depth(x, safest), -self.margin, 0.0)
        nearer = self._project(x, wanted, safest, level)
        if (missed := ~self._reaches(x, nearer, level)).any():
            nearer[:, missed] = safest[:, missed]
            if isinstance(self.safe_set, Barrier):
                y, depth = x[:, missed], level[missed]
                ends = safest[:, missed], np.clip(wanted[:, missed], *self.program.bounds)
                nearer[:, missed] = last_safe(lambda u: self._reaches(y, u, depth), *ends, 30)
        inputs[:, ~found] = nearer
        found[~found] = (self.rows.values(x, nearer)[self.required] <= TOLERANCE / 10).all(0)
        return inputs, found

    def safest(self, states: Floats) -> Floats:
        if not isinstance(self.safe_set, Barrier):
            return self.safe_set.safest(states)
        m, count = len(self.program.scale), states.shape[1]
        each = min(int(_TRIED_INPUTS ** (1 / m) + 1e-9), 17)
        tried = input_samples(self.model, np.full(m, each)) if each > 1 else self.program.origin.T
        best, least = np.tile(self.program.origin, count), np.full(count, np.inf)
        for trial in range(len(tried) + _LINEARISATIONS):
            if trial < len(tried):
                inputs = np.tile(tried[trial, :, None], count)
            else:
                aim = self.program.inputs(self.program.deepest(*self._linear(states, best), self.safe_set.input_rows))
                inputs = best + (aim - best) * 0.5 ** ((trial - len(tried)) % 6)
                inputs = np.clip(inputs, *self.program.bounds)
            rows = self.rows.values(states, inputs)
            broken = np.maximum(rows[self.required].max(0) - self.round_off, 0.0)
            broken += 1e3 * np.maximum(np.where(self.has_margin, 0.0, rows).max(0) - self.round_off, 0.0)
            score = np.where(self.has_margin, rows, -np.inf).max(0) + 1e3 * broken
            best, least = np.where(score < least, inputs, best), np.fmin(score, least)
        return best

    def _depth(self, states: Floats, inputs: Floats) -> Floats:
        """The highest row with a margin among those that an input moves."""
        moved = np.linalg.norm(self.rows.slopes(states, inputs), axis=2).T > UNMOVED
        return np.asarray(np.where(moved & self.has_margin, self.rows.values(states, inputs), -1.0).max(0, initial=-1))

    def _reaches(self, states: Floats, inputs: Floats, level: Floats | float) -> Mask:
        safe = (self.rows.values(states, inputs) <= self.round_off).all(0)
        return np.asarray(safe & (self._depth(states, inputs) <= 0.999 * level + self.round_off))

    def _linear(self, states: Floats, inputs: Floats) -> tuple[Floats, Floats]:
        slopes, v = self.rows.slopes(states, inputs), self.program.scaled(inputs)
        return self.rows.values(states, inputs) - (slopes @ v.T[:, :, None])[:, :, 0].T, slopes

    def _project(self, states: Floats, wanted: Floats, start: Floats, level: Floats) -> Floats:
        inputs, moving = start.copy(), np.arange(states.shape[1])
        for _ in range(_LINEARISATIONS if isinstance(self.safe_set, Barrier) else 1):
            offsets, slopes = self._linear(states[:, moving], inputs[:, moving])
            offsets -= level[moving] * self.has_margin
            nearer = self.program.inputs(self.program.nearest(self.program.scaled(wanted[:, moving]), offsets, slopes))
            change = np.abs((nearer - inputs[:, moving]) / self.program.scale).max(0)
            inputs[:, moving] = nearer
            if not len(moving := moving[change > _SETTLED]):
                break
        return inputs
