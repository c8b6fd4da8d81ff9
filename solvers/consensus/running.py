"""A policy run on a network, under its schedule and its trigger."""

import math
from collections.abc import Callable

import numpy as np

from feasym.solvers.consensus import kernels
from feasym.solvers.consensus.kernels import EVENT, HOLDING, Live, PolicyArrays, Recording, Watch
from feasym.solvers.consensus.network_run import NetworkRun
from feasym.solvers.consensus.policy import NetworkPolicy
from feasym.solvers.consensus.system import LoweredNetwork
from feasym.solvers.core.arrays import Floats, Ints
from feasym.solvers.core.caputo import WORK_AT_ONCE, Rule, Stepper, escape_size
from feasym.symbolic.network_keys import Trigger

DEFAULT_FLOOR = 1e-3  # in tolerances
_PUNCTUALITY = 0.995  # training aims at this share of a deadline, so that a more exact simulation agrees too
_STEPS_AT_ONCE = 32_768


class Course:
    """The network's duration in `steps` steps. With `triggered` off, every working step is an event."""

    def __init__(
        self, system: LoweredNetwork, steps: int | None = None, *, triggered: bool = True, aim: float = 1.0
    ) -> None:
        network = system.network
        self.system, self.steps = system, steps or system.steps
        self.h = system.model.dt * (system.steps / self.steps)
        self.rule = Rule.of(system.order, self.h, self.steps)
        self.triggered = triggered and network.trigger is not None
        self.target = math.inf if network.deadline is None else _PUNCTUALITY * network.deadline
        trigger = network.trigger or Trigger(floor=0.0)
        floor = DEFAULT_FLOOR * network.tolerance if trigger.floor is None else trigger.floor
        # With no deadline, lateness counts over the run's last tenth.
        due = math.floor((0.9 * network.duration if network.deadline is None else self.target) / self.h)
        escape = escape_size(system.model, system.start)
        self.watch = Watch(
            trigger.relative, trigger.amplitude, trigger.decay, floor, network.tolerance, aim, due, escape
        )

    def phases(self, first: int, last: int) -> Ints:
        """What each step does unless the trigger fires. Work starts and ends at the nearest step, with an event."""
        network, steps = self.system.network, np.arange(first - 1, last)
        working = (steps >= 0) & (steps < self.steps)
        if network.rest:
            working &= (steps + 0.5) * (self.h / network.period) % 1 < 1 - network.rest
        forced = ~working[:-1] if self.triggered else True
        return (working[1:] * np.where(forced, EVENT, HOLDING)).astype(np.int8)


class Episode:
    """One run, of which every `stride`-th step is kept; by default only the ends.

    `at_event(live)` is called before each event, and may change the policy's arrays in place.
    """

    def __init__(
        self,
        course: Course,
        policy: NetworkPolicy,
        start: Floats,
        stride: int | None = None,
        at_event: Callable[[Live], None] | None = None,
    ) -> None:
        self.course, self.policy, self.start = course, policy, start
        system, stride = course.system, stride or course.steps
        size, n, m, kept = system.size, system.n, system.m, -(-course.steps // stride) + 1
        push = (policy.lead @ (start[1:] - start[0])[..., None])[..., 0]
        arrays = (np.ascontiguousarray(array) for array in (policy.gain, policy.outer, policy.inner, push))
        self.law = PolicyArrays._make([*arrays, float(policy.delay)])
        shapes = (size + 1, n), (size, m), (size, n), (), ()
        self.recording = Recording(course.steps, stride, *(np.zeros((kept, *shape)) for shape in shapes))
        self.live = Live._make([*(np.zeros((size, width)) for width in (n, n, m, 2)), np.array([-1.0, 0.0, 0.0])])
        self.reached, self.changes = self._go(at_event)

        last_far, self.lateness, diverged = self.live.tally.tolist()
        self.cost = float(self.live.paid[:, 0].sum() + system.shares @ self.live.paid[:, 1])
        self.diverged = bool(diverged) or not math.isfinite(self.cost)
        self.cost = math.inf if self.diverged else self.cost
        agrees = not self.diverged and last_far < course.steps
        self.consensus_time = float(f"{(last_far + 1) * course.h:.14g}") if agrees else None

    def agrees_by(self, time: float | None) -> bool:
        return self.consensus_time is not None and (time is None or self.consensus_time <= time)

    def _go(self, at_event: Callable[[Live], None] | None) -> tuple[int, Ints]:
        """The step reached, and the steps at which a burst of events begins or ends."""
        course, system = self.course, self.course.system
        watch = course.watch._replace(escape=max(course.watch.escape, escape_size(system.model, self.start)))
        stepper, wiring = Stepper.of(system.model, course.rule, self.start), system.wiring
        fixed = stepper, course.rule, wiring, system.cost.address, self.law, watch, self.live, self.recording
        chunk = min(_STEPS_AT_ONCE, max(1, WORK_AT_ONCE // (self.start.size + len(wiring.speaker))))
        step, end, firing, changes = 0, course.steps + 1, False, [np.zeros(0, np.int64)]
        pause_from = 0 if at_event else end
        while step < end and not self.live.tally[2]:
            first, phase = step, course.phases(step, min(step + chunk, end))
            while (step := kernels.forward(*fixed, phase[step - first :], step, pause_from)) < first + len(phase):
                if self.live.tally[2] or at_event is None:
                    break
                at_event(self.live)
                pause_from = step + 1
            fired = np.append(firing, phase[: step - first] == EVENT)
            if len(found := np.flatnonzero(fired[1:] != fired[:-1])):
                changes.append(first + found)
            firing = bool(fired[-1])
        return step, np.concatenate([*changes, np.full(int(firing), step)])

    def phases(self) -> Ints:
        """What each step did."""
        marks = np.zeros(self.course.steps + 1, np.int8)
        marks[self.changes[::2]], marks[self.changes[1::2]] = EVENT, -EVENT
        return np.maximum(self.course.phases(0, self.course.steps), np.cumsum(marks[:-1], dtype=np.int8))

    def input_gradients(self, phases: Ints, price: float) -> Floats:
        """See `kernels.backward`. The episode must have kept every step."""
        course, system = self.course, self.course.system
        arguments = course.rule, system.wiring, system.gradients.address, self.law, course.watch, self.recording
        return np.nan_to_num(kernels.backward(*arguments, phases, float(price)), posinf=0.0, neginf=0.0)

    def result(self) -> NetworkRun:
        course, recording = self.course, self.recording
        steps = np.minimum(np.arange(len(recording.x)) * recording.stride, course.steps)
        kept = max(1, int(np.searchsorted(steps, self.reached)))
        return NetworkRun(
            course.system.problem,
            course.h,
            steps[:kept] * course.h,
            recording.x[:kept],
            recording.u[: kept - 1],
            recording.error[:kept],
            recording.drift[:kept],
            recording.threshold[:kept],
            self.changes.reshape(-1, 2),
            course.system.costs(self.live.paid),
            self.consensus_time,
            min(self.reached, course.steps) * course.h if self.diverged else None,
        )
