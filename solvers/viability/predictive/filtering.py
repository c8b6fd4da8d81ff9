"""One step of the predictive filter, and the backup plans that it leaves for the next."""

from collections.abc import Callable

import numpy as np

from feasym.codegen.jit import kernel
from feasym.solvers.core.arrays import Floats, Mask
from feasym.solvers.core.tolerance import TOLERANCE
from feasym.solvers.viability.predictive.check import Plan
from feasym.solvers.viability.predictive.plan_set import ROOM, PlanSet
from feasym.solvers.viability.predictive.planner import Planner

_REMEMBERED = 4096


class PredictiveCorrector:
    """A backup is what is left of a run's plan after one step. It is only a hint, and is checked again before use.

    It is one row of numbers: whether there is one, how many inputs it has, the key of its cell, the inputs, and the
    solver's last solution.
    """

    def __init__(self, plans: PlanSet, margin: float) -> None:
        self.plans, self.checker, self.margin = plans, plans.checker, max(margin, ROOM)
        self.model, self.sets = plans.checker.model, plans.checker.sets
        self.planner = Planner(self.sets, plans.horizon, self.margin, soft=True)
        assert self.sets.first is not None
        self._inputs = 2 + len(self.sets.first.key)
        self._solution = self._inputs + plans.horizon * len(self.model.idle)
        self.size = self._solution + len(self.planner.mpc.start(0))
        self._low, self._high = np.ascontiguousarray(self.model.bounds.T)
        self._states, self._backups, self._count = np.empty((0, self.sets.n)), np.empty((0, self.size)), 0

    def __call__(self, states: Floats, wanted: Floats) -> tuple[Floats, Mask]:
        """For a caller who keeps no backups. Each state gets the one that was left for the nearest state."""
        if (missing := max(_REMEMBERED, 2 * states.shape[1]) - len(self._states)) > 0:
            self._make_room(missing)
        inputs, found, backups, after = self._steps(states, wanted, self._recalled)
        for run in np.flatnonzero(found):
            place, self._count = self._count % len(self._states), self._count + 1
            self._states[place], self._backups[place] = after[run], backups[run]
        return inputs, found

    def with_backups(self, states: Floats, wanted: Floats, backups: Floats) -> tuple[Floats, Mask, Floats]:
        """For runs that carry their own, one a column. A run starts with zeros."""
        inputs, found, left, _ = self._steps(states, wanted, lambda run, _: backups[:, run])
        return inputs, found, left.T

    def _steps(
        self, states: Floats, wanted: Floats, recall: Callable[[int, Floats], Floats]
    ) -> tuple[Floats, Mask, Floats, Floats]:
        states, count = self.model.wrapped(states), states.shape[1]
        found, inputs = self.plans.violation(states) <= 0, np.empty(wanted.shape)
        backups, after = np.zeros((count, self.size)), np.empty(states.shape[::-1])
        for run, backup in enumerate(backups):
            x = states[:, run]
            if (plan := self._step(x, wanted[:, run], recall(run, x), backup[self._solution :])) is None:
                inputs[:, run], found[run] = self.plans.least_violating(x), False
                continue
            inputs[:, run], after[run], left = plan.first, plan.after, plan.inputs[1:]
            backup[0], backup[1], backup[2 : self._inputs] = 1, len(left), plan.cell.key
            backup[self._inputs :][: left.size] = left.ravel()
        return inputs, found, backups, after

    def _step(self, x: Floats, wanted: Floats, hint: Floats, solution: Floats) -> Plan | None:
        """The plan to follow. If it is the solver's, that fills in the `solution`."""
        check, horizon = self.checker.plan, self.plans.horizon
        allowed = np.minimum(np.maximum(wanted, self._low), self._high)
        cell = self.sets.cell(*map(int, hint[2 : self._inputs].tolist())) if hint[0] else self.sets.near(x)
        if plan := check(x, allowed[None], cell, -self.margin):
            return plan

        # The backup is settled first, so nothing that the solver does can leave the state without an input.
        inputs, start = hint[self._inputs : self._solution].reshape(horizon, -1)[: int(hint[1])], hint[self._solution :]
        if (backup := check(x, inputs, cell, 0.0, horizon)) is None:
            if (backup := next(self.plans.search(x[:, None]))) is None:
                return None
            check(x, backup.inputs, backup.cell, 0.0, horizon)
            start = np.zeros(len(start))
        if not start.any():
            start = self.planner.mpc.start_from(self.checker.path[: horizon + 1])

        solved = self.planner.nearest(x, wanted, start)
        inputs, cell = self.planner.inputs(solved), self.sets.near(self.planner.end(solved))
        if plan := check(x, np.vstack([allowed, inputs[1:]]), cell, -self.margin) or check(x, inputs, cell, -ROOM):
            solution[:] = solved
        return plan or backup

    def _recalled(self, _: int, state: Floats) -> Floats:
        return self._backups[_nearest(self._states, self._count, np.array(state), self.model.scales.state)]

    def _make_room(self, more: int) -> None:
        """The oldest comes first."""
        kept = min(self._count, len(self._states))
        order = np.arange(self._count - kept, self._count) % max(kept, 1)
        old, self._count = (self._states[order], self._backups[order]), kept
        self._states, self._backups = (np.zeros((len(self._states) + more, part.shape[1])) for part in old)
        self._states[:kept], self._backups[:kept] = old


@kernel
def _nearest(ring: Floats, count: int, state: Floats, scales: Floats) -> int:
    """The place of the nearest of the last states that were put in the ring; or of the latest that is the same."""
    best, least = 0, np.inf
    for age in range(min(count, len(ring))):
        place, gap = (count - 1 - age) % len(ring), 0.0
        for j in range(len(state)):
            gap += abs(ring[place, j] - state[j]) / scales[j]
        if gap < least:
            best, least = place, gap
        if gap <= TOLERANCE / 1000:
            break
    return best
