"""Whether a slow run is falling into an attracting fixed point, judged by probing the closed loop around it."""

import numpy as np

from feasym.solvers.control.controller import Memory
from feasym.solvers.core.arrays import Floats, Mask
from feasym.solvers.core.tolerance import TOLERANCE
from feasym.solvers.loop.clearance import clear_of_curved_limits
from feasym.solvers.loop.closed_loop import ClosedLoop
from feasym.solvers.loop.probes import Probes

SLOW = 3e-3  # scaled motion in one step, below which a run is probed
_NUDGE = 1e-6
_WIDEST = 0.15  # the probes' scaled distance from the fixed point
_NEUTRAL = 1e-4  # a mode that changes by less than this share in a step neither decays nor grows
_SETTLING = 8


def attracted(loop: ClosedLoop, states: Floats, memory: Memory) -> tuple[Mask, Mask]:
    """Which runs have arrived at an attracting fixed point, and which are held in a neighbourhood of one.

    Differences give the loop's Jacobian J, and so the limit and a Lyapunov function. A run is held if the corners
    of a polytope around its level set, and the limit itself, all keep the constraints and move inwards. Where the
    fixed points form a line or a surface, J is neutral along it, and the loop must come to rest on both sides.
    """
    probes, (n, count) = Probes(loop, states, memory), states.shape
    here, J, blocked = _linearised(probes)
    neutral = _neutral_part(J)
    J = J - J @ neutral
    stable = np.abs(np.linalg.eigvals(J)).max(1) < 1 - _NEUTRAL
    J[~stable] = 0.0
    to_limit = np.linalg.solve(np.eye(n) - J, np.eye(n) - neutral)
    limit, isolated = np.einsum("rab,rb->ra", to_limit, here), ~neutral.any((1, 2))
    arrived = stable & isolated & (np.abs(limit).max(1) <= TOLERANCE)

    P = np.tile(np.eye(n), (count, 1, 1))
    for _ in range(18):
        P, J = P + J.transpose(0, 2, 1) @ P @ J, J @ J
    sizes, directions = np.linalg.eigh(P)
    reach = 1.5 * np.sqrt(n * np.einsum("ra,rab,rb->r", limit, P, limit)[:, None] / np.maximum(sizes, 1.0))
    axes = (directions * reach[:, None, :]).transpose(0, 2, 1)
    corners = np.concatenate([axes, -axes, np.zeros((count, 1, n))], 1)

    held = stable & ~arrived & ~blocked & (reach.max(1) <= _WIDEST)
    if held.any():
        held[held] = _moves_inwards(probes.only(held), limit[held], corners[held], P[held], neutral[held])
    if (sliding := held & ~isolated).any():
        along = neutral[sliding] @ np.linspace(1, 2, n)
        along *= (np.maximum(reach[sliding].max(1), 100 * _NUDGE) / np.abs(along).max(1))[:, None]
        for side in (along, -along):
            held[sliding] &= _comes_to_rest(probes.only(sliding), limit[sliding] + side, to_limit[sliding])
    return arrived, held


def _linearised(probes: Probes) -> tuple[Floats, Floats, Mask]:
    """The motion at each run, the Jacobian, and whether a side was blocked. Where probes fail, J is unstable."""
    n, count = probes.states.shape
    nudges = _NUDGE * np.vstack([np.zeros(n), np.eye(n)])
    moves = probes.motion(np.tile(nudges, (count, 1, 1)))
    here, slopes = moves[:, 0], (moves[:, 1:] - moves[:, :1]) / _NUDGE
    # A run may ride a constraint, which leaves one side to probe.
    if (blocked := np.asarray(np.isnan(slopes).any((1, 2)))).any():
        backward = here[blocked, None] - probes.only(blocked).motion(np.tile(-nudges[1:], (int(blocked.sum()), 1, 1)))
        slopes[blocked] = np.where(np.isnan(slopes[blocked]), backward / _NUDGE, slopes[blocked])
    slopes[~np.isfinite(slopes).all((1, 2))] = np.eye(n)
    return np.nan_to_num(here), np.eye(n) + slopes.transpose(0, 2, 1), blocked


def _neutral_part(J: Floats) -> Floats:
    """The projection on the directions that J leaves as they are, along the others. Zero where one drives another."""
    left, singular, right = np.linalg.svd(J - np.eye(J.shape[1]))
    still = singular < _NEUTRAL
    left, right = (left * still[:, None]).transpose(0, 2, 1), (right * still[..., None]).transpose(0, 2, 1)
    overlap = left @ right + np.eye(J.shape[1]) * ~still[:, None]
    apart = np.linalg.svd(overlap, compute_uv=False)[:, -1] > 1e-2
    overlap[~apart] = np.eye(J.shape[1])
    return right @ np.linalg.solve(overlap, left) * apart[:, None, None]


def _moves_inwards(probes: Probes, limit: Floats, corners: Floats, P: Floats, neutral: Floats) -> Mask:
    """The last corner is the limit itself, which must all but stay."""
    points, shape = probes.points(limit[:, None] + corners), (*corners.shape[:2], -1)
    motion, _, inputs = probes.step(points, np.repeat(probes.memory, corners.shape[1], 1))
    motion = motion.T.reshape(shape)

    def level(offsets: Floats) -> Floats:
        return np.einsum("rpa,rab,rpb->rp", offsets, P, offsets)

    # The neutral part of an offset is to stay, so it counts as gone.
    before, after = level(corners), level(corners - corners @ neutral.transpose(0, 2, 1) + motion)
    held = (after[:, :-1] < before[:, :-1]).all(1) & (after[:, -1] < 1e-3 * before[:, 0])
    if held.any():
        around = np.concatenate([points, inputs]).T.reshape(shape)[held]
        held[held] = clear_of_curved_limits(probes.loop, around.min(1).T, around.max(1).T)
    return held


def _comes_to_rest(probes: Probes, offset: Floats, to_limit: Floats) -> Mask:
    """Whether removing the decaying modes leaves no motion at all. A slow drift would remain."""
    model, points, memory = probes.loop.model, probes.points(offset[:, None]), probes.memory
    resting, going = np.zeros(len(offset), bool), np.arange(len(offset))
    for _ in range(_SETTLING):
        motion, memory, _ = probes.step(points, memory)
        resting[going] = model.scales.at_rest(np.abs(motion).max(0), points)
        points = points + np.einsum("rab,br->ar", to_limit[going], motion) * model.scales.state[:, None]
        if not (moving := ~resting[going] & np.isfinite(points).all(0)).any():
            break
        going, points, memory = going[moving], points[:, moving], memory[:, moving]
    return resting
