"""The closed loop of a plant with memory, whose state alone does not decide its next step."""

import math

import casadi as ca
import numpy as np

from feasym.codegen.jit import call, jit
from feasym.codegen.targets.native import point_function
from feasym.solvers.control.controller import Status
from feasym.solvers.core.arrays import Floats
from feasym.solvers.core.caputo import WORK_AT_ONCE, Rule, Stepper, advance, escape_size, order_of
from feasym.solvers.core.goal import steps_in
from feasym.solvers.core.model import Model
from feasym.solvers.core.tolerance import TOLERANCE
from feasym.solvers.loop.closed_loop import ClosedLoop
from feasym.solvers.loop.trajectory import Record


@jit
def _run(stepper: Stepper, rule: Rule, policy: int, first: int, last: int, x: Floats, u: Floats) -> None:
    """Record the steps from `first` to `last`. With no policy's address, the inputs are those already held."""
    now, held = stepper.x, stepper.held
    state, inputs = np.empty(x.shape[2]), np.empty(u.shape[2])
    for step in range(first, last):
        for run in range(len(x)):
            if policy:
                for j in range(len(state)):
                    state[j] = now[run, j]
                call(policy, state, inputs)
            for j in range(len(inputs)):
                if policy:
                    held[run, j] = inputs[j]
                u[run, step, j] = held[run, j]
        advance(stepper, rule, step)
        for run in range(len(x)):
            for j in range(len(state)):
                x[run, step + 1, j] = now[run, j]


def run_caputo(loop: ClosedLoop, starts: Floats, duration: float) -> Record:
    """Inputs are held over each step, and the stage cost is paid once a step."""
    model, count, m = loop.model, starts.shape[1], len(loop.model.bounds)
    steps = steps_in(duration, model.dt)
    record = Record.blank(model, starts, steps, model.dt)
    if not count:
        return record
    rule = Rule.of(order_of(model), model.dt, steps)
    stepper, graph = Stepper.of(model, rule, record.x[:, 0]), loop.controller.graph
    if graph is None or callable(loop.disturbance):
        w = _run_stepwise(loop, stepper, rule, record)
    else:
        w = np.broadcast_to(loop.disturbance, (count, steps + 1, len(model.nominal)))
        stepper.held[:, m:] = loop.disturbance
        _run_compiled(model, graph, stepper, rule, record)
    with np.errstate(all="ignore"):
        _account(loop, record, w)
    return record


def _run_compiled(model: Model, graph: ca.Function, stepper: Stepper, rule: Rule, record: Record) -> None:
    policy, steps, chunk = None, record.u.shape[1], max(1, WORK_AT_ONCE // stepper.x.size)
    if len(model.bounds):
        u, (low, high) = ca.substitute(graph(model.x), model.x, model.wrap(model.x)), model.bounds.T
        # An input that is not finite must not pass for one at a bound.
        cut = ca.fmin(ca.fmax(u, low), high) + ca.if_else(ca.fabs(u) < math.inf, 0, math.nan)
        policy = point_function(ca.Function("policy", [model.x], [ca.densify(cut)]))
    for first in range(0, steps, chunk):
        _run(stepper, rule, policy.address if policy else 0, first, min(first + chunk, steps), record.x, record.u)


def _run_stepwise(loop: ClosedLoop, stepper: Stepper, rule: Rule, record: Record) -> Floats:
    """For controllers and disturbances that are Python code. Returns the disturbances (run, time, variable)."""
    model, (count, steps, m) = loop.model, record.u.shape
    alive, memory = np.arange(count), loop.controller.start(count)
    w, largest = np.zeros((count, steps + 1, len(model.nominal))), escape_size(model, stepper.x)
    for step in range(steps + 1):
        x = model.wrapped(stepper.x[alive].T)
        w[alive, step] = loop.disturbances(x, record.t[step]).T
        if step == steps:
            break
        action = loop.act(x, memory)
        record.status[alive], going = action.status, action.status == Status.SOLVED
        record.clipped[alive] |= going & action.clipped
        stepper.held[alive, :m], stepper.held[:, m:] = action.inputs.T, w[:, step]
        _run(stepper, rule, 0, step, step + 1, record.x, record.u)
        record.x[alive[~going], step + 1] = np.nan
        going &= (np.abs(stepper.x[alive]) <= largest).all(1)
        alive, memory = alive[going], action.memory[:, going]
        if not len(alive):
            break
    return w


def _account(loop: ClosedLoop, record: Record, w: Floats) -> None:
    """Cut each run off where it stopped, and find its cost and its first broken constraint."""
    model, steps, largest = loop.model, record.u.shape[1], escape_size(loop.model, record.x[:, 0])
    for run, (x, u) in enumerate(zip(record.x, record.u, strict=True)):
        sound = (np.abs(x[1:]) <= largest).all(1) & np.isfinite(u).all(1)
        end = steps if sound.all() else int(np.argmin(sound))
        if end < steps:
            record.stopped_at[run], record.status[run] = end, record.status[run] or Status.NOT_FINITE
            x[end + 1 :], u[end:] = np.nan, np.nan
        x[:] = model.wrapped(x.T).T
        acting = x[:end].T, u[:end].T, w[run, :end].T, record.t[:end]
        record.cost[run] = model.stage(*acting).sum()
        if loop.controller.graph is not None and np.isfinite(model.bounds).any():
            record.clipped[run] = np.any(loop.act(x[:end].T, loop.controller.start(end)).clipped)
        if model.limits:
            excess = model.excess(x[: end + 1].T, w=w[run, : end + 1].T, t=record.t[: end + 1])
            broken = (excess[model.on_state] > TOLERANCE).any(0)
            broken[:end] |= (model.excess(*acting) > TOLERANCE).any(0)
            record.violated_at[run] = np.argmax(broken) if broken.any() else -1
