"""Level sets about an equilibrium, a line or surface of them, or one that is carried along a ray.

Let J be the loop's Jacobian without the states that drift or stand still, and N its projection on the modes with the
eigenvalue 1. With P = Σ (Jᵏ)ᵀ Jᵏ over the other modes and e = x - centre, a run enters the tube where

    eᵀ P e <= ρ²,   |N e| <= R / 2,   and each dropped state is in its range.

It cannot leave if each step lowers √(eᵀ P e), and moves N e by so little that the sum of all moves, a geometric
series, is at most R / 2. This module proposes tubes. Nothing rests on the proposal: `contraction` verifies each.
"""

from dataclasses import dataclass, fields, replace
from typing import Any

import casadi as ca
import numpy as np

from feasym.solvers.control.controller import Memory, Status
from feasym.solvers.core.arrays import Floats, Mask, describe
from feasym.solvers.core.model import Model
from feasym.solvers.loop.closed_loop import ClosedLoop
from feasym.solvers.loop.invariant.rays import heading, onward

CONTRACTING = 1 - 1e-7
_NUDGE = 1e-7


@dataclass(frozen=True)
class Tubes:
    """The first axis counts the tubes. Matrices act on states divided by their scales.

    level: |level e| <= 1 is the ellipsoid, and `axes` its half-axes. neutral, flat_axes: the same for N e and R.
    dropped, signs: the states that are left out, and which way each goes from `start`.
    to_limit: from a step's motion to the equilibrium that it leads to.
    """

    centre: Floats
    level: Floats
    axes: Floats
    neutral: Floats
    flat_axes: Floats
    dropped: Mask
    signs: Floats
    start: Floats
    to_limit: Floats

    def __len__(self) -> int:
        return len(self.centre)

    def __getitem__(self, which: Any) -> Tubes:
        return Tubes(*(vars(self)[field.name][which] for field in fields(self)))

    @property
    def isolated(self) -> Mask:
        return np.asarray(~self.neutral.any((1, 2)))

    @property
    def reach(self) -> Floats:
        """The furthest that the ellipsoid extends along any scaled state."""
        return np.asarray(np.linalg.norm(self.axes, axis=2).max(1))

    def times(self, factor: Any) -> Tubes:
        f = np.reshape(factor, (-1, 1, 1))
        return replace(
            self, level=self.level / f, axes=self.axes * f, neutral=self.neutral / f, flat_axes=self.flat_axes * f
        )

    def box(self, model: Model) -> tuple[Floats, Floats]:
        """Around all that a run can reach from each tube; one a column."""
        reach = (np.linalg.norm(self.axes, axis=2) + np.linalg.norm(self.flat_axes, axis=2)) * model.scales.state
        low, high = onward(model, self.apex, self.signs.T)
        return low - reach.T, high + reach.T

    @property
    def apex(self) -> Floats:
        return np.where(self.dropped, self.start, self.centre).T

    def margin(self, model: Model) -> ca.SX:
        """Of the first tube, if it is isolated: the graph of a column that is at most 0 inside."""
        offset = (model.wrap(model.x, self.centre[0]) - self.centre[0]) / model.scales.state
        rows = [ca.sumsqr(ca.mtimes(ca.DM(self.level[0]), offset)) - 1]
        for x, low, high, dropped in zip(
            model.x.elements(), *(end[:, 0] for end in self.box(model)), self.dropped[0], strict=True
        ):
            rows += [low - x] * bool(dropped and low > -np.inf) + [x - high] * bool(dropped and high < np.inf)
        return ca.vertcat(*rows)

    def name(self, model: Model, index: int) -> str:
        kept, way = self.signs[index] == 0, heading(model, self.signs[index])
        centre = model.wrapped(self.centre[index, :, None])[:, 0]
        centre = np.where(np.abs(centre) < 1e-3 * self.reach[index] * model.scales.state, 0.0, centre)
        where = describe(np.array(model.plant.x, object)[kept], centre[kept])
        about = "the equilibrium" if self.isolated[index] else "the equilibria through"
        return f"a level set about {about} {where}" + f", along which {way} for ever" * bool(way)


def probe(loop: ClosedLoop, points: Floats, memory: Memory) -> tuple[Floats, Floats, Memory]:
    """One step from each row of `points`: the scaled motion, NaN where the loop fails; the input; and the memory."""
    x = loop.model.wrapped(points.T.copy())
    action = loop.act(x, memory)
    after, inaccurate = loop.step(x, action.inputs, np.asarray(loop.disturbance))
    with np.errstate(invalid="ignore", over="ignore"):
        motion = (after - x) / loop.model.scales.state[:, None]
    fine = (action.status == Status.SOLVED) & np.logical_not(inaccurate) & np.isfinite(motion).all(0)
    return np.where(fine, motion, np.nan).T, action.inputs.T, action.memory


def propose(loop: ClosedLoop, states: Floats, memory: Memory, may_drift: Mask) -> tuple[Tubes, Floats, Floats]:
    """For these runs: tubes with ρ = 1, each run's √(eᵀ P e), and the spectral radius of its J, or NaN."""
    scale, noise = loop.model.scales.state, loop.model.scales.noise
    motion, change = _linearised(loop, states.T, memory)
    usable = np.asarray(np.isfinite(motion).all(1))
    motion[~usable], change[~usable] = 0.0, 0.0
    still, drifting = (motion == 0) & ~change.any(2), may_drift.T & usable[:, None]
    if drifting.any():  # a state drifts if it still moves once the others have come to rest
        to_rest = _applied(_modes(change, motion, still | drifting)[3], motion)
        lasting = np.abs(motion + _applied(change, to_rest))
        drifting &= lasting > np.maximum(np.abs(motion) / 2, noise)
    J, stable, neutral, to_limit = _modes(change, motion, still | drifting)
    radius = np.abs(np.linalg.eigvals(J)).max(1)
    rate, usable = np.where(usable, radius, np.nan), usable & (radius < CONTRACTING)

    # Dividing by a rate a little above the slowest mode's makes every direction contract at least that fast.
    J = np.where(usable[:, None, None], J, 0.0) / np.maximum(1 - (1 - radius * usable) / 4, 0.9)[:, None, None]
    P = stable.mT @ stable
    for _ in range(30):
        P, J = P + J.mT @ P @ J, J @ J
        if np.abs(J).max() < 1e-4:
            break
    sizes, directions = np.linalg.eigh(P)
    roots = np.sqrt(np.where(sizes > 0.5, sizes, 0.0))[:, None]
    level, axes = (directions * roots).mT @ stable, stable @ (directions * (roots > 0) / np.maximum(roots, 0.5))
    flat, spans, _ = np.linalg.svd(neutral)
    width = np.maximum(np.linalg.norm(axes, axis=2).max(1), ~axes.any((1, 2)))[:, None, None]
    offset = _applied(to_limit, motion)
    parts = neutral / width, flat * (spans > 0.5)[:, None] * width, still | drifting, np.sign(motion) * drifting
    tubes = Tubes(states.T + offset * scale, level, axes, *parts, states.T.copy(), to_limit)
    return tubes, np.linalg.norm(_applied(level, offset), axis=1), rate


def _applied(matrices: Floats, vectors: Floats) -> Floats:
    return np.einsum("rab,rb->ra", matrices, vectors)


def _linearised(loop: ClosedLoop, points: Floats, memory: Memory) -> tuple[Floats, Floats]:
    """The motion at each point and J - I, by differences. A run on a constraint leaves one side to probe."""
    count, n = points.shape
    nudges = _NUDGE * np.vstack([np.zeros(n), np.eye(n)]) * loop.model.scales.state
    moves = probe(loop, (points[:, None] + nudges).reshape(-1, n), memory.repeat(n + 1, 1))[0].reshape(count, n + 1, n)
    motion, change = moves[:, 0].copy(), (moves[:, 1:] - moves[:, :1]) / _NUDGE
    run, state = np.nonzero(np.isnan(change).any(2) & np.isfinite(motion).all(1, keepdims=True))
    if len(run):
        change[run, state] = (motion[run] - probe(loop, points[run] - nudges[1 + state], memory[:, run])[0]) / _NUDGE
    blocked = np.isnan(change).any(2, keepdims=True)  # on both sides, so that no run can move that way
    return motion, np.where(blocked, -np.eye(n), change).mT.copy()


def _modes(change: Floats, motion: Floats, dropped: Mask) -> tuple[Floats, Floats, Floats, Floats]:
    """J on its contracting modes; the projections on those and on the neutral ones; and the sum of J's powers.

    Off a curved surface of equilibria, a neutral mode changes by about the motion.
    """
    unit, kept = np.eye(change.shape[1]), ~dropped[:, :, None] & ~dropped[:, None]
    left, singular, right = np.linalg.svd(np.where(kept, change, 0.0) - unit * dropped[:, None])
    fastest = np.abs(change * kept).max((1, 2))[:, None]
    still = (
        singular
        < np.minimum(10 * np.abs(motion * ~dropped).max(1, keepdims=True) + 1e-5 * fastest, fastest / 100) + 1e-9
    )
    left, right = (left * still[:, None]).mT, (right * still[..., None]).mT
    overlap = left @ right + unit * ~still[:, None]
    apart = np.linalg.svd(overlap, compute_uv=False)[:, -1] > 1e-4  # else one neutral mode drives another
    overlap[~apart] = unit
    neutral = right @ np.linalg.solve(overlap, left) * apart[:, None, None] * kept
    stable = unit * kept - neutral
    J = (unit + change * kept) @ stable
    return J, stable, neutral, np.linalg.pinv(unit - J, 1e-12) @ stable
