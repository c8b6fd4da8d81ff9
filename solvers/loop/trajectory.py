"""Closed-loop runs, recorded step by step."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from feasym.solvers.control.controller import Memory
from feasym.solvers.core.arrays import Floats, Ints, Mask
from feasym.solvers.core.goal import steps_in
from feasym.solvers.core.model import Kernel, Model
from feasym.solvers.core.tolerance import TOLERANCE
from feasym.solvers.loop.closed_loop import ClosedLoop
from feasym.solvers.loop.steps import Steps, first_true, take_steps
from feasym.symbolic.errors import ModelError
from feasym.symbolic.problem import Problem

MAX_RECORDED = 200_000_000


@dataclass(frozen=True, eq=False, repr=False)
class Trajectory:
    """`x` is (time, state) and `u` is (time, input), after any batch axes. A held input has no last sample.

    stopped_at: the step at which the controller had no input, or the step could not be integrated; else -1.
        One run ends there. In a batch it is NaN from there on.
    violated_at: the first step at which a constraint is broken, or has been gone right through; else -1.
    clipped: whether an input beyond its bounds was cut to them.
    reason: why the first stopped run stopped.
    between_at: the first step inside which a constraint is broken, though at neither end; else -1.
    between_constraint, between_depth: the constraint that is broken most in that way, and by how much.
    unconverged: at how many steps an MPC applied a plan that is feasible and not shown to be optimal.
    """

    problem: Problem
    t: Floats
    x: Floats
    u: Floats
    cost: Any
    stopped_at: Any = -1
    violated_at: Any = -1
    clipped: Any = False
    reason: str = ""
    between_at: Any = field(default=-1, kw_only=True)
    between_constraint: Any = field(default="", kw_only=True)
    between_depth: Any = field(default=0.0, kw_only=True)
    unconverged: Any = field(default=0, kw_only=True)

    def __repr__(self) -> str:
        ending = f", {self.reason}" if self.reason else ""
        ending += f", {count} plans not optimal" if (count := np.sum(self.unconverged)) else ""
        return f"Trajectory({self.problem.name!r}, x of shape {self.x.shape}, to t = {self.t[-1]:g}{ending})"


@dataclass(frozen=True)
class Record:
    """A batch of runs as (run, time, variable), and for each run the `Fate` that stopped it, as `status`."""

    t: Floats
    x: Floats
    u: Floats
    cost: Floats
    stopped_at: Ints
    violated_at: Ints
    clipped: Mask
    status: Ints
    between_at: Ints
    between_limit: Ints
    between_depth: Floats
    unconverged: Ints

    @classmethod
    def blank(cls, model: Model, starts: Floats, steps: int, dt: float, held: bool = True) -> Record:
        (n, count), m = starts.shape, len(model.bounds)
        if (steps + 1) * count * (n + m) > MAX_RECORDED:
            raise ModelError(f"duration: {steps:,} steps of {count:,} runs are too many to keep; shorten it.")
        x, u = np.full((count, steps + 1, n), np.nan), np.full((count, steps + (not held), m), np.nan)
        x[:, 0] = model.wrapped(starts).T
        (stopped, violated, between, limit), (cost, depth) = np.full((4, count), -1), np.zeros((2, count))
        clipped, status, times = np.zeros(count, bool), np.zeros(count, int), dt * np.arange(steps + 1.0)
        return cls(times, x, u, cost, stopped, violated, clipped, status, between, limit, depth, status.copy())

    def at_each_step(self, kernel: Kernel) -> Floats:
        """A function of the state and the held input, as (run, step)."""
        count, steps, _ = self.u.shape
        return kernel(*(part[:, :steps].reshape(count * steps, -1).T for part in (self.x, self.u))).reshape(
            count, steps
        )

    def trajectory(self, problem: Problem, model: Model, batch: tuple[int, ...], reason: str = "") -> Trajectory:
        """With these batch axes. A single run ends where it stopped."""
        samples = len(self.t) if batch or self.stopped_at[0] < 0 else self.stopped_at[0] + 1
        names = np.array([*(limit.name for limit in model.limits), ""])[self.between_limit]

        def shaped(array: Any) -> Any:
            return array.reshape(*batch, *array.shape[1:]) if batch or array.ndim > 1 else array.item()

        x, u = self.x[:, :samples], self.u[:, : samples - len(self.t) + self.u.shape[1]]
        arrays = vars(self) | {"x": x, "u": u, "between_constraint": names}
        own = {key: shaped(arrays[key]) for key in arrays.keys() - {"t", "status", "between_limit"}}
        return Trajectory(problem, self.t[:samples], reason=reason, **own)


def run_sampled(loop: ClosedLoop, starts: Floats, duration: float) -> Record:
    dt = loop.model.dt
    return fill(Record.blank(loop.model, starts, steps_in(duration, dt), dt), loop, take_steps)


def fill(record: Record, loop: ClosedLoop, take: Callable[[ClosedLoop, Floats, Memory, int, int], Steps]) -> Record:
    """Run from the record's first states. A broken constraint does not stop a run, and a failure always does."""
    model, x, tick = loop.model, record.x[:, 0].T, 0
    alive, memory = np.arange(x.shape[1]), loop.controller.start(x.shape[1])
    if len(alive):
        record.violated_at[(model.excess(x, w=loop.disturbances(x, 0.0))[model.on_state] > TOLERANCE).any(0)] = 0
    while tick < len(record.t) - 1 and len(alive):
        steps = take(loop, x, memory, tick, len(record.t) - 1 - tick)
        length, stop = len(steps.status), first_true(steps.stops != 0)
        taken, going = np.arange(length)[:, None] < stop, stop == length
        record.x[alive, tick + 1 : tick + 1 + length] = np.where(taken, steps.x[:, 1:], np.nan).T
        record.u[alive, tick : tick + length] = np.where(taken, steps.u, np.nan).T
        record.cost[alive] += np.where(taken, steps.costs, 0.0).sum(0)
        record.clipped[alive] |= (taken & steps.clipped).any(0)
        record.unconverged[alive] += (taken & steps.unconverged).sum(0)
        record.stopped_at[alive[~going]], record.status[alive[~going]] = (
            tick + stop[~going],
            steps.stops[stop[~going], ~going],
        )
        broken = np.zeros((length + 1, len(alive)), bool)
        broken[:-1] = (steps.with_inputs > TOLERANCE) & (steps.status == 0)
        broken[1:] |= ((steps.on_states > TOLERANCE) | steps.crossed) & taken
        _note_first(record.violated_at, alive, tick, broken)
        if (breaches := steps.breaches) is not None:
            breaches.keep_deepest(model, alive, stop, record.between_limit, record.between_depth)
            _note_first(
                record.between_at, alive, tick, np.isin(np.arange(taken.size), breaches.steps).reshape(taken.shape)
            )
        alive, x, memory, tick = alive[going], steps.x[:, -1, going], steps.memories[-1][:, going], tick + length
    return record


def _note_first(noted: Ints, runs: Ints, tick: int, events: Mask) -> None:
    new = events.any(0) & (noted[runs] < 0)
    noted[runs[new]] = tick + events.argmax(0)[new]
