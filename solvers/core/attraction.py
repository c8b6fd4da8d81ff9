"""Whether a slow run is falling into an attracting fixed point, judged by probing the closed loop around it."""

from typing import Any

import numpy as np

from feasym.solvers.core.arrays import Floats, Mask
from feasym.solvers.core.controller import Memory, Status
from feasym.solvers.core.loop import ClosedLoop
from feasym.solvers.core.tolerance import TOLERANCE

SLOW = 3e-3  # scaled motion in one step, below which a run is probed
_NUDGE = 1e-6
_WIDEST = 0.15  # the probes' scaled distance from the fixed point


def attracted(loop: ClosedLoop, states: Floats, memory: Memory) -> tuple[Mask, Mask]:
    """Which runs have arrived at an attracting fixed point, and which are held in a neighbourhood of one.

    Differences give the loop's Jacobian J, and so the limit and a Lyapunov function. A run is held if the corners
    of a polytope around its level set, and the limit itself, all keep the constraints and move inwards.
    """
    scale, (n, count) = loop.model.scales.state, states.shape

    def motion(runs: Mask, offsets: Floats) -> Floats:
        """One step's scaled motion from (run, probe, state) offsets, NaN where the loop fails."""
        probes = offsets.shape[1]
        x = loop.model.wrapped((states.T[runs, None] + offsets * scale).reshape(-1, n).T.copy())
        action, (w, t) = loop.act(x, np.repeat(memory[:, runs], probes, 1)), loop.surroundings(x, 0)
        fine = (action.status == Status.SOLVED) & (loop.model.excess(x, action.inputs, w, t) <= TOLERANCE).all(0)
        return np.where(fine, (loop.step(x, action.inputs, w, t) - x) / scale[:, None], np.nan).T.reshape(-1, probes, n)

    every, nudges = np.ones(count, bool), _NUDGE * np.vstack([np.zeros(n), np.eye(n)])
    moves = motion(every, np.tile(nudges, (count, 1, 1)))
    here, slopes = moves[:, 0], (moves[:, 1:] - moves[:, :1]) / _NUDGE
    # A run may ride a constraint, which leaves one side to probe.
    if (blocked := np.asarray(np.isnan(slopes).any((1, 2)))).any():
        backward = (here[blocked, None] - motion(blocked, np.tile(-nudges[1:], (blocked.sum(), 1, 1)))) / _NUDGE
        slopes[blocked] = np.where(np.isnan(slopes[blocked]), backward, slopes[blocked])
    J = np.eye(n) + np.nan_to_num(slopes, nan=1.0, posinf=1.0, neginf=1.0).transpose(0, 2, 1)
    stable = np.isfinite(slopes).all((1, 2)) & (np.abs(np.linalg.eigvals(J)).max(1) < 1 - 1e-4)
    J[~stable] = 0.0
    limit = np.linalg.solve(np.eye(n) - J, np.nan_to_num(here)[..., None])[..., 0]
    arrived = stable & (np.abs(limit).max(1) <= TOLERANCE)

    P = np.tile(np.eye(n), (count, 1, 1))
    for _ in range(18):
        P, J = P + J.transpose(0, 2, 1) @ P @ J, J @ J

    def level(runs: Mask, offsets: Any) -> Floats:
        return np.einsum("rpa,rab,rpb->rp", offsets, P[runs], offsets)

    sizes, directions = np.linalg.eigh(P)
    reach = 1.5 * np.sqrt(n * level(every, limit[:, None]) / np.maximum(sizes, 1.0))
    axes = (directions * reach[:, None, :]).transpose(0, 2, 1)
    corners = np.concatenate([axes, -axes, np.zeros((count, 1, n))], 1)
    held = stable & ~arrived & ~blocked & (reach.max(1) <= _WIDEST)
    if held.any():
        around = corners[held]
        before, after = level(held, around), level(held, around + motion(held, limit[held, None] + around))
        held[held] = (after[:, :-1] < before[:, :-1]).all(1) & (after[:, -1] < 1e-3 * before[:, 0])
    return arrived, held
