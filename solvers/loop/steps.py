"""The one rollout: a block of closed-loop steps for a batch of runs, and the verdict on each step.

Judging costs as many calls for a block as for a step, so few runs take long blocks. No result depends on their length.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import casadi as ca
import numpy as np

from feasym.solvers.control.controller import Memory, Status
from feasym.solvers.core.arrays import Floats, Ints, Mask
from feasym.solvers.core.tolerance import TOLERANCE
from feasym.solvers.loop.between import Breaches
from feasym.solvers.loop.closed_loop import ClosedLoop
from feasym.solvers.loop.runs import Fate

_STEPS_A_BLOCK = 8192


@dataclass(frozen=True)
class Steps:
    """Arrays are (variable, step, run) or (step, run). `t` and `x` have one entry more than there are steps.

    w: the disturbances and signals; just (variable,) if they are constant.
    after: each next state before it is wrapped. memories: the controller's, after each step.
    status, unconverged: the controller's. inaccurate: no integration of the step can be believed.
    integral: the cost of each step, where that is an integral.
    """

    loop: ClosedLoop
    t: Floats
    x: Floats
    u: Floats
    w: Floats
    after: Floats
    memories: list[Memory]
    status: Ints
    clipped: Mask
    inaccurate: Mask
    unconverged: Mask
    integral: Floats | None = None

    @cached_property
    def stops(self) -> Ints:
        """The `Fate` that keeps each step from being taken, or 0."""
        failed = np.where(
            np.isfinite(self.after).all(0), self.inaccurate * np.int8(Fate.INACCURATE), np.int8(Fate.NOT_FINITE)
        )
        return np.where(self.status != Status.SOLVED, self.status, failed)

    @cached_property
    def with_inputs(self) -> Floats:
        """The highest scaled row with an input in it, at each step."""
        model = self.loop.model
        if model.on_state.all():
            return np.full(self.status.shape, -np.inf)
        return model.excess(*self._flat)[~model.on_state].max(0).reshape(self.status.shape)

    @cached_property
    def on_states(self) -> Floats:
        """The highest scaled row of the state alone, after each step."""
        return self._rows_after.max(0, initial=-np.inf).reshape(self.status.shape)

    @cached_property
    def breaches(self) -> Breaches | None:
        """Between the samples of steps that keep the constraints at both. They count through (step, run)."""
        if self.loop.between is None:
            return None
        usable = (self.stops == 0) & (self.on_states <= TOLERANCE)
        parts = (*self._flat, _flat(self.after), self._rows_after)
        if usable.all():
            return self.loop.between.breaches(*parts)
        steps = np.flatnonzero(usable)
        found = self.loop.between.breaches(
            *(part[..., steps] if np.shape(part)[-1:] and part is not self.w else part for part in parts)
        )
        return Breaches(steps[found.steps], found.limit, found.depth, found.through)

    @cached_property
    def crossed(self) -> Mask:
        crossed = np.zeros(self.status.shape, bool)
        if self.breaches is not None:
            crossed.flat[self.breaches.steps[self.breaches.through]] = True
        return crossed

    @property
    def costs(self) -> Floats:
        """The stage cost, once a step; or its integral, where the feedback acts at every instant."""
        return self.loop.model.stage(*self._flat).reshape(self.status.shape) if self.integral is None else self.integral

    @cached_property
    def _flat(self) -> tuple[Floats, Floats, Floats, Any]:
        """(x, u, w, t) as kernels take them."""
        return _flat(self.x[:, :-1]), _flat(self.u), _flat(self.w), self._times(self.t[:-1])

    @cached_property
    def _rows_after(self) -> Floats:
        loop, model, x, w = self.loop, self.loop.model, self.x[:, 1:], self.w
        if (
            w.ndim > 1
            and model.limits
            and ca.depends_on(model.h, ca.vertcat(model.w, *model.p.elements()[len(model.plant.parameters) :]))
        ):
            last = loop.disturbances(np.where(np.isfinite(x[:, -1]), x[:, -1], self.x[:, 0]), self.t[-1])
            w = np.concatenate([w[:, 1:], last[:, None]], 1)
        rows = model.excess(_flat(x), w=_flat(w), t=self._times(self.t[1:]))
        return rows if model.on_state.all() else rows[model.on_state]

    def _times(self, times: Floats) -> Any:
        return 0.0 if self.loop.model.timeless else times.repeat(self.status.shape[1])


def _flat(array: Floats) -> Floats:
    return array.reshape(len(array), array.shape[1] * array.shape[2]) if array.ndim == 3 else array


def take_steps(loop: ClosedLoop, x: Floats, memory: Memory, first: int, most: int) -> Steps:
    """From step number `first`. The block ends early at a step that some run cannot take."""
    model, count, dt = loop.model, x.shape[1], loop.model.dt
    most = max(1, min(most, _STEPS_A_BLOCK // count))
    states, (inputs, acting, ahead, memories) = [x], (list[Floats]() for _ in range(4))
    status, flags = np.zeros((most, count), np.int8), np.zeros((3, most, count), bool)
    for k in range(most):
        w = loop.disturbances(x, t := (first + k) * dt)
        loop.look_ahead(t)
        action = loop.act(x, memory)
        after, inaccurate = loop.step(x, action.inputs, w, t)
        x, memory = model.wrapped(after), action.memory
        for kept, value in zip(
            (states, inputs, acting, ahead, memories), (x, action.inputs, w, after, memory), strict=True
        ):
            kept.append(value)
        flags[0, k], flags[2, k] = action.clipped, action.unconverged
        if action.status.any() or np.any(inaccurate) or not np.isfinite(after).all():
            status[k], flags[1, k] = action.status, inaccurate
            break
    times, path = dt * (first + np.arange(k + 2.0)), np.stack(states, 1)
    w, after = np.stack(acting, 1) if w.ndim == 2 else w, np.stack(ahead, 1) if model.periodic else path[:, 1:]
    return Steps(loop, times, path, np.stack(inputs, 1), w, after, memories, status[: k + 1], *flags[:, : k + 1])


def first_true(events: Mask) -> Ints:
    """For each run, the first step that has the event; the number of steps if none has."""
    return np.where(events.any(0), events.argmax(0), len(events)) if len(events) > 1 else 1 - events[0]
