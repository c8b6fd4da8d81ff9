"""Single steps of a closed loop, taken from points around its runs."""

from dataclasses import dataclass

import numpy as np

from feasym.solvers.control.controller import Memory, Status
from feasym.solvers.core.arrays import Floats, Mask
from feasym.solvers.core.tolerance import TOLERANCE
from feasym.solvers.loop.closed_loop import ClosedLoop

_AHEAD = 128


@dataclass(frozen=True)
class Probes:
    """The loop near some runs. Offsets and motions are scaled, and shaped (run, probe, state)."""

    loop: ClosedLoop
    states: Floats
    memory: Memory

    def only(self, runs: Mask) -> "Probes":
        return Probes(self.loop, self.states[:, runs], self.memory[:, runs])

    def points(self, offsets: Floats) -> Floats:
        return (self.states.T[:, None] + offsets * self.loop.model.scales.state).reshape(-1, len(self.states)).T.copy()

    def motion(self, offsets: Floats) -> Floats:
        """One step's motion, NaN where the loop fails."""
        return self.step(self.points(offsets), np.repeat(self.memory, offsets.shape[1], 1))[0].T.reshape(offsets.shape)

    def step(self, points: Floats, memory: Memory) -> tuple[Floats, Memory, Floats]:
        """The motion, the memory and the inputs, a column a point.

        A probe may lie past a constraint that the controller keeps: no run gets there, and one that rides it is close.
        """
        loop, x = self.loop, self.loop.model.wrapped(points)
        action, (w, t) = loop.act(x, memory), loop.surroundings(x, 0)
        holds = loop.model.excess(x, action.inputs, w, t) <= TOLERANCE
        fine = (action.status == Status.SOLVED) & np.delete(holds, loop.kept, 0).all(0)
        motion = (loop.step(x, action.inputs, w, t) - x) / loop.model.scales.state[:, None]
        return np.where(fine, motion, np.nan), action.memory, action.inputs

    def drift_steadily(self) -> Mask:
        """Whether each run's motion is the same all along its line, until that has left the window far behind."""
        model, (n, count) = self.loop.model, self.states.shape
        here, noise = self.motion(np.zeros((count, 1, n))), model.scales.noise
        (start, end), x, speed = model.window.T, self.states.T[:, None], np.nan_to_num(np.abs(here))
        approach = np.maximum(np.where(here > 0, start - x, x - end), 0.0)
        widths = (approach + 1.5 * (end - start)) / model.scales.state
        steps = np.divide(widths, speed, out=np.zeros_like(speed), where=speed > noise)
        line = np.where(speed > noise, here, 0.0) * np.linspace(0, 1, _AHEAD)[:, None]
        steady = np.asarray(np.isfinite(here).all((1, 2)))
        # Each state crosses its window in its own time: the slowest one's strides would step over the others'.
        for crossing in steps.transpose(2, 0, 1):
            if (runs := steady & (crossing[:, 0] > 0)).any():
                ahead = self.only(runs).motion(line[runs] * crossing[runs, None])
                steady[runs] = (np.abs(ahead - here[runs]) <= 1e-3 * speed[runs] + noise).all((1, 2))
        return steady
