"""The rules of an episode, with its whole step as one graph."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import casadi as ca
import numpy as np

from feasym._bridges.starts import starts_in
from feasym.codegen.targets import native
from feasym.solvers.control.policies import FunctionPolicy
from feasym.solvers.core.arrays import Floats
from feasym.solvers.core.goal import steps_in
from feasym.solvers.core.model import lowered
from feasym.solvers.core.signals import checked_signals
from feasym.solvers.core.tolerance import TOLERANCE
from feasym.solvers.loop.closed_loop import ClosedLoop
from feasym.solvers.loop.surroundings import checked_disturbance
from feasym.solvers.viability.filter.api import SafetyFilter
from feasym.symbolic.errors import ModelError, choice, located, shorten
from feasym.symbolic.problem import Problem, require_problem

USUAL_STEPS = 200
_FAR = 1e9  # in windows; a run that goes further has diverged
_WORST_REWARD = -float(np.finfo(np.float32).max)


class Episodes:
    """What `to_gymnasium` was given, checked. Batches have one column an episode."""

    def __init__(
        self,
        problem: Problem,
        start: Any,
        duration: float | str | None,
        terminate: bool,
        normalize: bool,
        action_range: Any,
        disturbance: Any,
        signals: Any,
        safety_filter: Any,
    ) -> None:
        self._given = (
            problem,
            start,
            duration,
            terminate,
            normalize,
            action_range,
            disturbance,
            signals,
            safety_filter,
        )
        self.model = model = lowered(require_problem(problem))
        plant = model.plant
        if not plant.inputs:
            raise ModelError("[inputs]: an environment needs at least one; add it with its bounds.")
        self.terminate, self.normalize, self.dt = bool(terminate), bool(normalize), model.dt
        with located("duration"):
            if duration is not None and not (duration := plant.number(duration)) > 0:
                raise ModelError(f"got {duration:g}, but it must be a positive time.")
        self.steps = USUAL_STEPS if duration is None else steps_in(float(duration), self.dt)
        self.ranges = self._action_ranges(action_range)
        self._middle, self._reach = self.ranges.mean(1), np.diff(self.ranges)[:, 0] / 2
        with located("disturbance"):
            random = isinstance(disturbance, str) and choice(disturbance, ("random", "nominal")) == "random"
        low, high = plant.ranges(plant.disturbances).T[:, :, None]
        self._random = (low, high - low) if random and plant.disturbances else None
        self._loop = ClosedLoop(
            model, FunctionPolicy(model, np.copy), checked_disturbance(None if random else disturbance, plant)
        )
        self.signals = None if signals is None else checked_signals(signals, model)
        self.filter = _checked_filter(safety_filter, problem)
        self.names = tuple(dict.fromkeys(limit.name for limit in model.limits))
        self.state_box = self._state_box()
        self.graph = self._graph()
        now = self.signals(np.zeros(1))[:, 0] if self.signals else ()
        self.starts = starts_in(start, model, np.append(model.nominal, now), self.filter)

    def __reduce__(self) -> tuple[Any, ...]:
        """Compiled code lives in one process."""
        return Episodes, self._given

    @cached_property
    def _one(self) -> native.PointFunction:
        return native.point_function(self.graph)

    @cached_property
    def _many(self) -> Any:
        return native.column_kernel(self.graph)

    def inputs(self, actions: Any) -> Floats:
        """The inputs that actions stand for, on the last axis."""
        return self._middle + self._reach * actions if self.normalize else np.asarray(actions, float)

    def actions(self, inputs: Any) -> Floats:
        if not self.normalize:
            return np.asarray(inputs, float)
        return (np.asarray(inputs, float) - self._middle) / np.where(self._reach > 0, self._reach, 1.0)

    def wanted(self, actions: Any, shape: tuple[int, ...]) -> Floats:
        try:
            values = np.asarray(actions, float).reshape(shape)
            if math.isfinite(values.sum()):
                return self.inputs(values)
        except TypeError, ValueError:
            pass
        raise ModelError(f"action: got {shorten(repr(actions))}, but it must be finite numbers of shape {shape}.")

    def disturbances(self, rng: np.random.Generator, states: Floats, times: Floats) -> Floats:
        if self._random is not None:
            low, width = self._random
            return low + width * rng.random((len(low), len(times)))
        if not callable(self._loop.disturbance):
            return self._loop.disturbance[:, None].repeat(len(times), 1)
        values = np.empty((len(self.model.nominal), len(times)))
        for time in np.unique(times):
            values[:, times == time] = self._loop.disturbances(states[:, times == time], time)
        return values

    def outcomes(self, given: Floats) -> Floats:
        """The graph's results, without the doubt, for the columns (x, u, t, w, signals now and next).

        The graph holds the closed loop's plain step. The few steps that it doubts are taken by the loop itself.
        """
        n, m, count = len(self.model.window), len(self.ranges), given.shape[1]
        arguments = np.concatenate([given, np.zeros((n + 2, count))])
        out = self._one(arguments[:, 0])[:, None] if count == 1 else self._many(arguments)
        if out[-1].any():
            own = np.flatnonzero(out[-1])
            x, u, t = given[:n, own], out[n : n + m, own], given[n + m, own]
            w = given[n + m + 1 : len(given) - len(self.model.plant.signals) * bool(self.signals), own]
            after, inaccurate = self._loop.step(x, u, w, t)
            depth = np.zeros(len(own))
            if (between := self._loop.between) is not None:
                found = between.breaches(
                    x, u, w, t, after, self.model.excess(self.model.wrapped(after), u, w, t)[self.model.on_state]
                )
                depth[found.steps] = found.depth * found.through
            arguments[-n - 2 :, own] = np.vstack([np.where(inaccurate, np.nan, after), depth, np.ones(len(own))])
            out[:, own] = self._many(arguments[:, own])
        return out[:-1]

    def surroundings(self, rng: np.random.Generator, states: Floats, times: Floats) -> Floats:
        """The graph's arguments after the states and the inputs."""
        rows = [times[None], self.disturbances(rng, states, times)]
        if self.signals:
            rows += [self.signals(times), self.signals(times + self.dt)]
            if self.filter is not None:
                self.filter.require_held(self.model.plant.signals, np.hstack(rows[2:]))
        return np.concatenate(rows)

    def observed(self, states: Floats, times: Floats) -> Floats:
        """A new array, with one row an episode."""
        return (np.concatenate([states, self.signals(times)]) if self.signals else states).T.copy()

    def _action_ranges(self, given: Any) -> Floats:
        """An infinite bound gives way to the input that moves a state by half its window in one step."""
        plant, bounds, scales = self.model.plant, self.model.bounds, self.model.scales
        usual = scales.input_origin[:, None] + scales.input[:, None] * [-1.0, 1.0]
        ranges = np.where(np.isfinite(bounds), bounds, usual)
        with located("action_range"):
            if not isinstance(given, Mapping | None):
                raise ModelError(f'got {shorten(given)}, but it must map inputs to ranges, such as {{"u": (-1, 1)}}.')
            for key, ends in (given or {}).items():
                index = plant.index(key, plant.inputs, "input")
                low, high = map(plant.number, ends) if np.shape(ends) == (2,) else (math.nan, math.nan)
                if not (bounds[index, 0] <= low < high <= bounds[index, 1] and math.isfinite(high - low)):
                    raise ModelError(f"got {shorten(ends)} for {key}, but it must be a finite range within its bounds.")
                ranges[index] = low, high
        return ranges

    def _state_box(self) -> Floats:
        """The window is no constraint, so only periodic states keep to it."""
        window = self.model.window
        periodic = np.array([[state.periodic] for state in self.model.plant.states])
        return np.where(periodic, window, window + _FAR * np.diff(window) * [-1.0, 1.0])

    def _graph(self) -> ca.Function:
        """(x, u, t, w, signals now and next, known) → (x', applied u, reward, cost, diverged, each constraint, doubt).

        `known` is a next state, the depth of an obstacle that it went through, and 1 if those are to be used.
        """
        model, plant = self.model, self.model.plant
        x, wanted, w, t = model.x, ca.SX.sym("wanted", len(plant.inputs)), model.w, model.t
        varying = len(plant.signals) if self.signals else 0
        now, later = ca.SX.sym("now", varying), ca.SX.sym("later", varying)
        fixed = ca.DM(model.values[: len(model.values) - varying])
        p, next_p = ca.vertcat(fixed, now), ca.vertcat(fixed, later)

        u = ca.SX(wanted)
        for state, index in plant.held.items():
            if rate := plant.inputs[index].rate:
                u[index] = ca.fmin(
                    ca.fmax(u[index], x[state] + plant.number(rate[0])), x[state] + plant.number(rate[1])
                )
        u = ca.fmin(ca.fmax(u, model.bounds[:, 0]), model.bounds[:, 1])

        loop, known = self._loop, ca.SX.sym("known", x.numel() + 2)
        after, stage, doubt = model.function(loop.next_state, model.lower([model.problem.cost.stage]), loop.doubt)(
            x, u, w, p, t
        )
        after = model.wrap(ca.if_else(known[-1], known[:-2], after))
        sound = ca.logic_all(
            ca.vertcat(after >= self.state_box[:, 0], after <= self.state_box[:, 1], ca.fabs(stage) <= -_WORST_REWARD)
        )

        h = model.function(model.h)
        before, behind = h(x, u, w, p, t), h(after, u, w, next_p, t + self.dt)
        rows = [(behind if on_state else before)[index] for index, on_state in enumerate(model.on_state)]
        cost, values = known[-2], []
        for name in self.names:
            own = [index for index, limit in enumerate(model.limits) if limit.name == name]
            kept = ca.logic_all(ca.vertcat(*(rows[index] <= TOLERANCE * model.limit_scales[index] for index in own)))
            # A row with no value, such as the root of a negative number, is not kept.
            worst = ca.mmax(ca.vertcat(*(ca.if_else(rows[i] < math.inf, rows[i], 1.0) for i in own)))
            cost += ca.if_else(kept, 0.0, worst)
            values.append(worst)

        reward = ca.if_else(ca.fabs(stage) <= -_WORST_REWARD, -stage, _WORST_REWARD)
        outcome = [ca.if_else(sound, after, x), u, reward, ca.if_else(sound, cost, ca.fmax(cost, 1.0)), 1 - sound]
        return ca.Function(
            "episode",
            [ca.vertcat(x, wanted, t, w, now, later, known)],
            [ca.cse(ca.densify(ca.vertcat(*outcome, *values, doubt)))],
        )


def _checked_filter(given: Any, problem: Problem) -> Any:
    if given is None:
        return None
    if not isinstance(given, SafetyFilter):
        raise ModelError(f"safety_filter: got {shorten(repr(given))}; give what feasym.safety_filter(...) returns.")
    if (given.problem.plant.x, given.problem.plant.u) != (problem.plant.x, problem.plant.u):
        raise ModelError("safety_filter: it has other states or inputs than the problem; make one for this problem.")
    return given
