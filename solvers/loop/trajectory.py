"""Closed-loop runs, recorded step by step."""

from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from feasym.solvers.control.controller import Action, Status
from feasym.solvers.core.arrays import Floats, Ints
from feasym.solvers.core.goal import steps_in
from feasym.solvers.core.tolerance import TOLERANCE
from feasym.solvers.loop.closed_loop import ClosedLoop
from feasym.symbolic.errors import ModelError, SolverError
from feasym.symbolic.problem import Problem

MAX_RECORDED = 200_000_000
_CONTINUOUS_SAMPLES = 1001
_JUDGED_AT_ONCE = 4096
DIVERGED = 1e9  # in windows


@dataclass(frozen=True, eq=False, repr=False)
class Trajectory:
    """`x` is (time, state) and `u` is (time, input), after any batch axes. A held input has no last sample.

    stopped_at: the step at which the controller had no input or the state was not finite; else -1.
        One run ends there. In a batch it is NaN from there on.
    violated_at: the first step at which a constraint is broken; else -1.
    clipped: whether an input beyond its bounds was cut to them.
    reason: why the first stopped run stopped.
    between_at: the first step inside which a constraint is broken, though at neither end; else -1. Runs with
        signals, the time or a varying disturbance are not looked into.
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

    def __repr__(self) -> str:
        ending = f", {self.reason}" if self.reason else ""
        return f"Trajectory({self.problem.name!r}, x of shape {self.x.shape}, to t = {self.t[-1]:g}{ending})"


@dataclass(frozen=True)
class Record:
    """A batch of runs as (run, time, variable), and for each run the status that stopped it."""

    t: Floats
    x: Floats
    u: Floats
    cost: Floats
    stopped_at: Any
    violated_at: Any
    clipped: Any
    status: Any

    @classmethod
    def blank(cls, times: Floats, starts: Floats, inputs: tuple[int, int]) -> "Record":
        states, count = starts.shape
        x, u = np.full((count, len(times), states), np.nan), np.full((count, *inputs), np.nan)
        x[:, 0] = starts.T
        return cls(
            times,
            x,
            u,
            np.zeros(count),
            np.full(count, -1),
            np.full(count, -1),
            np.zeros(count, bool),
            np.zeros(count, int),
        )


def run_sampled(loop: ClosedLoop, starts: Floats, duration: float) -> Record:
    """Inputs are held over each step, and the stage cost is paid once a step."""
    model = loop.model
    steps = steps_in(duration, model.dt)
    if (steps + 1) * starts.shape[1] * (len(starts) + len(model.bounds)) > MAX_RECORDED:
        raise ModelError(f"duration: {steps:,} steps of {starts.shape[1]:,} runs are too many to keep; shorten it.")
    x = model.wrapped(starts)
    record = Record.blank(np.arange(steps + 1, dtype=float) * model.dt, x, (steps, len(model.bounds)))
    alive, memory = np.arange(x.shape[1]), loop.controller.start(x.shape[1])
    taken: list[_Step] = []
    for step in range(steps):
        w, t = loop.surroundings(x, step)
        loop.look_ahead(record.t[step])
        action = loop.act(x, memory)
        after, memory = loop.advance(x, action.inputs, w, t), action.memory
        taken.append(_Step(step, alive, x, action, w, after))
        if action.status.any() or not np.isfinite(after).all():
            going = (action.status == Status.SOLVED) & np.isfinite(after).all(0)
            alive, after, memory = alive[going], after[:, going], memory[:, going]
        x = after
        if not len(alive):
            break
        if len(taken) * len(alive) >= _JUDGED_AT_ONCE:
            _enter(loop, record, taken)
            taken = []
    _enter(loop, record, taken)
    broken = (model.excess(x, model.idle, *loop.surroundings(x, steps))[model.on_state] > TOLERANCE).any(0)
    record.violated_at[alive[broken & (record.violated_at[alive] < 0)]] = steps
    return record


class _Step(NamedTuple):
    number: int
    runs: Ints
    x: Floats
    action: Action
    w: Floats
    after: Floats


def _enter(loop: ClosedLoop, record: Record, taken: list[_Step]) -> None:
    """Judge and record many steps at once: for one run, that costs as much as the controller does."""
    if not taken:
        return
    model, counts = loop.model, [len(each.runs) for each in taken]
    step = np.repeat([each.number for each in taken], counts)
    runs, x, u, status, after = (
        np.concatenate([part(each) for each in taken], -1)
        for part in map(attrgetter, ("runs", "x", "action.inputs", "action.status", "after"))
    )
    w = taken[0].w if taken[0].w.ndim == 1 else np.hstack([each.w for each in taken])
    clipped = np.concatenate([each.action.clipped | np.zeros(len(each.runs), bool) for each in taken])
    solved, t = status == Status.SOLVED, step * model.dt
    going = solved & np.isfinite(after).all(0)
    broken = ((model.excess(x, u, w, t) > TOLERANCE) & (model.on_state[:, None] | solved)).any(0)
    broken &= record.violated_at[runs] < 0
    first_broken, first = np.unique(runs[broken], return_index=True)
    record.violated_at[first_broken] = step[broken][first]
    record.status[runs[~going]] = np.where(solved, Status.NOT_FINITE, status)[~going]
    record.stopped_at[runs[~going]] = step[~going]
    record.clipped[runs[going & clipped]] = True
    np.add.at(record.cost, runs[going], model.stage(x, u, w, t)[0, going])
    record.x[runs[going], step[going] + 1], record.u[runs[going], step[going]] = after.T[going], u.T[going]


def first_between(loop: ClosedLoop, record: Record) -> Ints:
    """Each run's first step that keeps the constraints at both ends and breaks one on the way; else -1."""
    model, (count, steps, _) = loop.model, record.u.shape
    broken = np.zeros(count * steps, bool)
    if steps < len(record.t) and loop.autonomous and model.timeless:
        x, u, after = (a.reshape(count * steps, a.shape[2]).T for a in (record.x[:, :-1], record.u, record.x[:, 1:]))
        w = np.asarray(loop.disturbance)
        before, excess = (model.excess(states, u, w)[model.on_state] for states in (x, after))
        kept = np.asarray((np.maximum(before, excess) <= TOLERANCE).all(0))
        broken[loop.broken_between((x, u, w), after, excess, kept)] = True
    first = np.column_stack([broken.reshape(count, steps), np.ones(count, bool)]).argmax(1)
    return np.where(first < steps, first, -1)


def _actions(loop: ClosedLoop, states: Floats, times: Floats) -> Action:
    if loop.signals is None:
        return loop.act(states, loop.controller.start(len(times)))
    actions = []
    for time, state in zip(times, states.T, strict=True):
        loop.look_ahead(time)
        actions.append(loop.act(state[:, None], loop.controller.start(1)))
    return Action(*(np.hstack([getattr(action, key) for action in actions]) for key in vars(actions[0])))


def run_continuous(loop: ClosedLoop, starts: Floats, duration: float) -> Record:
    """For a plant with no sampling time: the feedback acts at every instant, and the stage cost is integrated."""
    from scipy.integrate import solve_ivp  # slow to import, and sampled plants never need it

    model, memory = loop.model, loop.controller.start(1)
    f, times = model.rates, np.linspace(0.0, duration, _CONTINUOUS_SAMPLES)
    record = Record.blank(times, starts, (len(times), len(model.bounds)))

    def rates(t: float, y: Floats) -> Floats:
        x = model.wrapped(y[:-1, None])
        loop.look_ahead(t)
        u, w = loop.act(x, memory).inputs, loop.disturbances(x, np.array([t]))
        slope = np.vstack([f(x, u, w, t), model.stage(x, u, w, t)])[:, 0]
        if (
            not np.isfinite(slope).all()
            or np.abs((x.T - model.scales.centre) / np.ptp(model.window, axis=1)).max() > DIVERGED
        ):
            raise SolverError("diverged", t)
        return slope

    for run, start in enumerate(starts.T):
        end, y = duration, np.append(start, 0.0)[:, None]
        while end > 0:
            try:
                tolerances = 1e-12 * np.append(model.scales.state, 1.0)
                found = solve_ivp(rates, (0.0, end), y[:, 0], "LSODA", times[times <= end], rtol=1e-9, atol=tolerances)
                y = found.y if len(found.t) else y
                break
            except SolverError as error:  # run again up to the last sample before that
                end = float(times[times < min(error.diagnostics, end)].max(initial=0.0))
        x, reached = model.wrapped(y[:-1]), times[: y.shape[1]]
        action = _actions(loop, x, reached)
        broken = (model.excess(x, action.inputs, loop.disturbances(x, reached), reached) > TOLERANCE).any(0)
        record.x[run, : len(reached)], record.u[run, : len(reached)], record.cost[run] = x.T, action.inputs.T, y[-1, -1]
        record.violated_at[run], record.clipped[run] = np.argmax(broken) if broken.any() else -1, np.any(action.clipped)
        if duration and len(reached) < len(times):
            record.stopped_at[run], record.status[run] = len(reached) - 1, Status.NOT_FINITE
    return record
