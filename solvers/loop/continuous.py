"""A recorded run of a plant with no sampling time. Optimal loops are often stiff, so LSODA takes its steps."""

from dataclasses import replace

import numpy as np

from feasym.solvers.control.controller import Action, Memory, Status
from feasym.solvers.core.arrays import Floats
from feasym.solvers.loop.closed_loop import ClosedLoop
from feasym.solvers.loop.failures import DIVERGED
from feasym.solvers.loop.steps import Steps
from feasym.solvers.loop.trajectory import Record, fill

_STEPS = 1000
_LAYER = 1e-4  # of a step: the time in which friction brings a run that it holds to rest
_MOST_EVALUATIONS = 20_000  # in one step


class _Stopped(Exception):
    """`args` holds the controller's status, or None if the integration fails."""


def run_continuous(loop: ClosedLoop, starts: Floats, duration: float) -> Record:
    """The feedback acts at every instant, and the stage cost is integrated."""
    loop, record = replace(loop, held=False), Record.blank(loop.model, starts, _STEPS, duration / _STEPS, held=False)
    fill(record, loop, lambda _, x, *__: _take_all(loop, x, record.t))
    last = np.where(record.stopped_at < 0, _STEPS, record.stopped_at)
    for run, step in enumerate(last):
        action = _actions(loop, record.x[run, step, :, None], record.t[step, None])
        record.u[run, step] = np.where(action.status == Status.SOLVED, action.inputs[:, 0], np.nan)
    return record


def _take_all(loop: ClosedLoop, starts: Floats, times: Floats) -> Steps:
    model, (n, count) = loop.model, starts.shape
    y, u = np.full((n + 1, len(times), count), np.nan), np.full((len(model.bounds), _STEPS, count), np.nan)
    status, (clipped, inaccurate) = np.zeros((_STEPS, count), np.int8), np.zeros((2, _STEPS, count), bool)
    for run, start in enumerate(starts.T):
        path, failure = _integrate(loop, np.append(start, 0.0), times)
        reached = min(path.shape[1], _STEPS)
        action = _actions(loop, model.wrapped(path[:-1, :reached]), times[:reached])
        y[:, : path.shape[1], run], u[:, :reached, run] = path, action.inputs
        status[:reached, run], clipped[:reached, run] = action.status, action.clipped
        if path.shape[1] <= _STEPS:
            status[reached - 1, run], inaccurate[reached - 1, run] = failure or 0, failure is None
            y[:, reached, run] = path[:, -1]
    x = model.wrapped(y[:-1].reshape(n, -1)).reshape(y[:-1].shape)
    known = np.where(np.isfinite(x), x, starts[:, None])
    w = loop.disturbances(starts, 0.0)
    if w.ndim == 2:
        w = np.stack([loop.disturbances(known[:, step], time) for step, time in enumerate(times[:-1])], 1)
    memories: list[Memory] = [loop.controller.start(count)]
    return Steps(
        loop, times, x, u, w, y[:-1, 1:], memories, status, clipped, inaccurate, clipped & False, np.diff(y[-1], axis=0)
    )


def _integrate(loop: ClosedLoop, start: Floats, times: Floats) -> tuple[Floats, int | None]:
    """The state and the cost so far, at the times that are reached; and what `_Stopped` held if not all are."""
    from scipy.integrate import LSODA  # slow to import, and sampled plants never need it

    model, samples, dt, spent = loop.model, [start], times[1], 0
    tolerances, failure = 1e-12 * np.append(model.scales.state, 1.0), None

    def rates(t: float, y: Floats) -> Floats:
        nonlocal spent
        x, spent = model.wrapped(y[:-1, None]), spent + 1
        loop.look_ahead(t)
        found, action = loop.feedback_rates(x, w := loop.disturbances(x, t), t, _LAYER * dt)
        found = np.append(found, model.stage(x, action.inputs, w, t))
        far = np.abs((x.T - model.scales.centre) / np.ptp(model.window, axis=1)).max() > DIVERGED
        if far or spent > _MOST_EVALUATIONS or not np.isfinite(found).all():
            raise _Stopped(None if spent > _MOST_EVALUATIONS else int(action.status[0]) or Status.NOT_FINITE)
        return found

    # A long trial step may ask the controller about a state that the run never gets to, so a failure is tried again.
    longest = np.inf
    while dt and len(samples) < len(times):
        before, spent = len(samples), 0
        try:
            end = times[-1 if longest == np.inf else before]
            solver = LSODA(rates, times[before - 1], samples[-1], end, max_step=longest, rtol=1e-9, atol=tolerances)
            while solver.status == "running":
                solver.step()
                if len(passed := times[len(samples) : np.searchsorted(times, solver.t, "right")]):
                    samples, spent = [*samples, *solver.dense_output()(passed).T], 0
            failure = None
        except _Stopped as stop:
            (failure,) = stop.args
        if len(samples) == before and longest < np.inf:
            break
        longest = dt / 64 if longest == np.inf else np.inf
    return np.array(samples if dt else samples * len(times)).T, failure


def _actions(loop: ClosedLoop, states: Floats, times: Floats) -> Action:
    if loop.signals is None:
        return loop.act(states, loop.controller.start(len(times)))
    actions = []
    for time, state in zip(times, states.T, strict=True):
        loop.look_ahead(time)
        actions.append(loop.act(state[:, None], loop.controller.start(1)))
    return Action(*map(np.hstack, zip(*(vars(action).values() for action in actions), strict=True)))
