"""The program solved at given states. No solver's status is believed: each answer is checked by its evidence."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from feasym.solvers.control.controller import Status
from feasym.solvers.control.mpc.regions.daqp import Daqp
from feasym.solvers.control.mpc.regions.program import CondensedQP
from feasym.solvers.core.arrays import Floats, Ints, Mask
from feasym.solvers.core.tolerance import EPSILON, TOLERANCE

EXACT = TOLERANCE / 100  # a plan within this of every limit counts as solved with exact limits


@dataclass
class Solutions:
    """One column a state. `multipliers` hold the Farkas ray where there is no plan.

    `broken` marks the soft rows that the plan pays to break; their multipliers are of the reversed row.
    """

    z: Floats
    multipliers: Floats
    broken: Mask
    status: Ints

    def put(self, columns: Ints, other: Solutions) -> None:
        for name, array in vars(self).items():
            array[..., columns] = getattr(other, name)


def on_active_rows(G: Floats, limits: Floats, c: Floats) -> tuple[Floats, Floats]:
    """The minimiser of ½|z|² + c·z with G z = limits, and its multipliers. G has independent rows."""
    q, r = np.linalg.qr(G.T, mode="complete")
    span, free, r = q[:, : len(G)], q[:, len(G) :], r[: len(G)]
    z = span @ np.linalg.solve(r.T, limits) - free @ (free.T @ c)
    return z, -np.linalg.solve(r, span.T @ (z + c))


class Solver:
    def __init__(self, program: CondensedQP) -> None:
        self.program = program
        self.norms = np.linalg.norm(program.G, axis=1)[:, None]
        self.soft = np.isfinite(program.penalty)[:, None]
        self.penalty = np.where(self.soft, program.penalty[:, None], 0.0)

    @cached_property
    def daqp(self) -> Daqp:
        return Daqp(self.program.G / self.norms, ~self.soft[:, 0])

    def linear_term(self, broken: Mask) -> Floats:
        c = self.program.c[:, None]
        return c + self.program.G.T @ (self.penalty * broken) if broken.any() else np.repeat(c, broken.shape[1], 1)

    def solve(self, xi: Floats, guessed: Mask | None = None) -> Solutions:
        """`guessed` has a likely active set for each state."""
        limits = self.program.W @ xi
        if guessed is not None and not self.soft.any() and guessed.any():
            found = self._on_guesses(limits, guessed)
            missed = np.flatnonzero(found.status != Status.SOLVED)
            found.put(missed, self.solve(xi[:, missed]))
            return found
        found = self._on_cell(limits, np.zeros(limits.shape, bool))
        if self.soft.any():
            self._soften(limits, found)
        return found

    def _on_guesses(self, limits: Floats, guessed: Mask) -> Solutions:
        """By the normal equations of each set, with a step of refinement. DAQP would build it up a row at a time."""
        G, c, size = self.program.G / self.norms, self.program.c, min(int(guessed.sum(0).max()), len(self.program.c))
        rows = np.argsort(~guessed, 0, stable=True)[:size].T
        used, runs = np.take_along_axis(guessed.T, rows, 1), np.arange(len(rows))[:, None]
        A, b = G[rows] * used[:, :, None], (limits / self.norms).T[runs, rows] * used
        gram, z, y = A @ A.mT + np.eye(size) * np.where(used, 1e-15, 1.0)[:, None], np.tile(-c, (len(rows), 1)), 0 * b
        with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):
            for _ in range(2):
                more = np.linalg.solve(gram, A @ z[:, :, None] - b[:, :, None])
                z, y = z - (A.mT @ more)[:, :, 0], y + more[:, :, 0]
        multipliers = np.zeros(limits.shape)
        multipliers[rows, runs] = np.maximum(y, 0.0) / self.norms[rows, 0]
        status = self._verdict(limits, np.ones((1, len(rows))), c[:, None], z.T, multipliers, EXACT)
        return Solutions(z.T.copy(), multipliers, np.zeros(limits.shape, bool), status)

    def _soften(self, limits: Floats, found: Solutions) -> None:
        """Descend from cell to cell, where a cell fixes which soft rows are broken.

        A plan is optimal once no soft row's multiplier exceeds its penalty weight.
        """
        stuck = np.flatnonzero(found.status != Status.SOLVED)
        free = self._on_cell(np.where(self.soft, np.inf, limits[:, stuck]), found.broken[:, stuck])
        found.put(stuck, free)
        stuck, z = stuck[free.status == Status.SOLVED], free.z[:, free.status == Status.SOLVED]
        found.put(stuck, self._on_cell(limits[:, stuck], self.soft & (self.program.G @ z > limits[:, stuck])))
        moved = stuck
        for _ in range(20 + 4 * len(limits)):
            # A cell always holds the last plan, so a failure in one says nothing of the program.
            found.status[moved[found.status[moved] != Status.SOLVED]] = Status.UNDECIDED
            flips = self.soft & (found.multipliers > self.penalty * (1 + 1e-9)) & (found.status == Status.SOLVED)
            moved = np.flatnonzero(flips.any(0))
            if not len(moved):
                return
            found.put(moved, self._on_cell(limits[:, moved], (found.broken ^ flips)[:, moved]))
        found.status[moved] = Status.UNDECIDED

    def _on_cell(self, limits: Floats, broken: Mask) -> Solutions:
        c, unit = self.linear_term(broken), limits / self.norms
        status: Ints = np.full(limits.shape[1], Status.SOLVED, np.int8)
        if not limits.size:
            return Solutions(-c, np.zeros(limits.shape), broken, status)
        z, multipliers = self.daqp.solve(c, np.where(broken, unit, -np.inf), np.where(broken, np.inf, unit))
        sign = np.where(broken, -1.0, 1.0) if broken.any() else np.ones((1, limits.shape[1]))
        multipliers = np.maximum(sign * multipliers, 0.0) / self.norms
        status = self._verdict(limits, sign, c, z, multipliers, EXACT)
        for k in np.flatnonzero(status == Status.UNDECIDED):
            given = limits[:, [k]], sign[:, [k]], c[:, [k]]
            z[:, k], multipliers[:, k], status[k] = self._polished(*given, multipliers[:, k] > 0) or self._carefully(
                *given
            )
        return Solutions(z, multipliers, broken, status)

    def _verdict(self, limits: Floats, sign: Floats, c: Floats, z: Floats, y: Floats, allowed: float) -> Ints:
        """`SOLVED` if (z, y) replays within `allowed` and is optimal; infeasible if y is a ray past the tolerance."""
        G = self.program.G
        with np.errstate(all="ignore"):
            excess, pull, size = sign * (G @ z - limits), G.T @ (sign * y), (self.norms * y).sum(0)
            # Far outside the window, the round-off of the limits themselves is the larger term.
            slack = allowed + 64 * EPSILON * np.abs(np.where(np.isfinite(limits), limits, 0.0))
            replays = (excess <= slack).all(0) & ((y == 0) | (excess >= -100 * slack)).all(0)
            optimal = np.abs(z + c + pull).max(0) <= 1e-11 * (1 + size + np.abs(c).max(0))
            gap = -np.where(y > 0, sign * y * limits, 0.0).sum(0)
            ray = (np.abs(pull).max(0) <= 1e-12 * size) & (gap > (y * (slack - allowed + TOLERANCE)).sum(0))
        return np.select([replays & optimal, ray], [Status.SOLVED, Status.PROVEN_INFEASIBLE], Status.UNDECIDED).astype(
            np.int8
        )

    def _polished(self, limits: Floats, sign: Floats, c: Floats, active: Mask) -> tuple[Floats, Floats, int] | None:
        """DAQP's active set is often right where its normal equations have lost some digits."""
        norms, y = self.norms[active], np.zeros_like(limits)
        with suppress(np.linalg.LinAlgError):
            z, own = on_active_rows((sign * self.program.G)[active] / norms, (sign * limits)[active] / norms, c)
            y[active] = np.maximum(own, 0.0) / norms
            if self._verdict(limits, sign, c, z, y, EXACT)[0] == Status.SOLVED:
                return z[:, 0], y[:, 0], Status.SOLVED
        return None

    def _carefully(self, limits: Floats, sign: Floats, c: Floats) -> tuple[Floats, Floats, int]:
        """One hard state, by least-distance programming (Lawson and Hanson).

        A state within the tolerance of having a plan gets the least relaxation that gives it one. Any more would
        be used up by the optimum, and the next step would need more again.
        """
        from scipy.optimize import nnls  # slow to import, and most maps never get here

        used = np.isfinite(limits[:, 0])
        norms = self.norms[used]
        G, exact = (sign * self.program.G)[used] / norms, (sign * limits)[used] / norms
        z, y, relaxed = np.zeros_like(c), np.zeros_like(limits), 0.0
        for attempt in range(12 if np.isfinite(exact).all() and used.any() else 0):
            b = exact + relaxed / norms
            distance = (b + G @ c) / max(1.0, -(b + G @ c).min())
            stacked = -np.vstack([G.T, distance.T])
            try:
                weights, _ = nnls(stacked, np.eye(len(stacked))[-1], maxiter=30 * len(G))
            except RuntimeError:
                break
            active = np.flatnonzero(weights > 0)
            singular = np.linalg.svd(G[active].T, full_matrices=True)
            dependent = len(active) > len(c) or (len(active) and singular.S[-1] < 1e-12)
            candidate = np.zeros((len(G), 1))
            if dependent:
                candidate[active, 0] = np.abs(singular.Vh[-1])
            else:
                z, candidate[active] = on_active_rows(G[active], b[active], c)
            y[used] = np.maximum(candidate, 0.0) / norms
            (status,) = self._verdict(limits, sign, c, z, y, min(relaxed + EXACT, TOLERANCE))
            if status != Status.UNDECIDED:
                return z[:, 0], y[:, 0], status
            needed = -float((candidate * exact).sum() / (candidate / norms).sum()) if dependent else 0.0
            relaxed = min(max(relaxed, needed) + 1e-15 * 3**attempt, TOLERANCE)
        return z[:, 0], y[:, 0], Status.UNDECIDED
