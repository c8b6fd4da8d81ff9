"""Plants with memory, D^α x = f(x, u, w, t), stepped at a cost that does not grow with the past.

The state is x(0) plus the convolution of f with t^(α-1)/Γ(α). Beyond the latest step that kernel is a sum of a
few dozen exponentials, each of which sums up the whole past in one number. Within a step the input is held, and
f is taken as linear in time, by a predictor and a corrector. The error is of order 1 + α; at α = 1 this is
Heun's method.
"""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import casadi as ca
import numpy as np

from feasym.codegen.jit import call, jit
from feasym.codegen.targets.native import point_function
from feasym.solvers.core.arrays import Floats
from feasym.solvers.core.controller import Status
from feasym.solvers.core.goal import steps_in
from feasym.solvers.core.loop import ClosedLoop
from feasym.solvers.core.model import Model
from feasym.solvers.core.tolerance import TOLERANCE
from feasym.solvers.core.trajectory import MAX_RECORDED, Record
from feasym.symbolic.errors import ModelError

DIVERGED = 1e9  # in windows
WORK_AT_ONCE = 2_000_000  # steps times states between returns to Python, which is where an interrupt is noticed
_SPACING = 0.6  # of the logarithms of the decay rates; it leaves a relative error of about 1e-7 in the kernel


class Rule(NamedTuple):
    """Each mode steps as z ← decay z + early f(t) + late f(t + h), and the modes add up to the past's share of x."""

    h: float
    order: float
    whole: float  # the integral of the kernel over one step
    decay: Floats
    early: Floats
    late: Floats

    @classmethod
    def of(cls, order: float, h: float, steps: int) -> "Rule":
        rates, weights = np.zeros(1), np.ones(1)
        if order < 1:
            # The trapezoidal rule in log s on t^(α-1)/Γ(α) = sin(πα)/π ∫ s^(-α) exp(-st) ds.
            slowest, scale = 1e-6 / (h * max(steps, 1)), _SPACING * math.sin(math.pi * min(order, 1 - order)) / math.pi
            rates = slowest * np.exp(_SPACING * np.arange(math.ceil(math.log(30 / (h * slowest)) / _SPACING) + 1))
            slower = slowest ** (1 - order) / math.expm1((1 - order) * _SPACING)
            rates, weights = np.append(rates, 0.0), scale * np.append(rates ** (1 - order), slower)
        q = rates * h
        large, decay = np.maximum(q, 1e-3), np.exp(-q)
        mean = np.where(q < 1e-3, 1 - q / 2 + q**2 / 6, -np.expm1(-large) / large)
        ramp = np.where(q < 1e-3, 1 / 2 - q / 6 + q**2 / 24, (large + np.expm1(-large)) / large**2)
        gain = h * weights * decay
        return cls(h, order, h**order / math.gamma(order + 1), decay, gain * (mean - ramp), gain * ramp)


class Stepper(NamedTuple):
    """Agents of one plant, a row each. Set `held`, their inputs and disturbances, before each `advance`."""

    f: int
    point: Floats  # the arguments (x, u, w, p, t) of f
    value: Floats
    origin: Floats
    x: Floats
    held: Floats
    used: Floats  # what was held when `slope` was found
    slope: Floats
    past: Floats
    modes: Floats

    @classmethod
    def of(cls, model: Model, rule: Rule, starts: Floats) -> "Stepper":
        x = np.array(starts, dtype=float, order="C")
        held = np.tile(np.append(np.zeros(len(model.bounds)), model.nominal), (len(x), 1))
        point = np.concatenate([x[0], held[0], model.values, [0.0]])
        slope, past, modes = np.zeros(x.shape), np.zeros(x.shape), np.zeros((*x.shape, len(rule.decay)))
        return cls(_dynamics(model).address, point, x[0].copy(), x.copy(), x, held, held.copy(), slope, past, modes)


def order_of(model: Model) -> float:
    return 1.0 if model.plant.order is None else model.plant.number(model.plant.order)


def escape_size(model: Model, starts: Floats) -> float:
    """How large a state may grow before its run counts as diverging."""
    return DIVERGED * float(max(np.abs(model.window).max(), np.abs(starts).max(initial=0.0)))


def wrapped(model: Model, graph: ca.SX) -> ca.SX:
    """The graph with each periodic state brought into its window. The stepper's own states must stay unbroken."""
    x = [
        x - (high - low) * ca.floor((x - low) / (high - low)) if state.periodic else x
        for x, state, (low, high) in zip(model.x.elements(), model.plant.states, model.window.tolist(), strict=True)
    ]
    return ca.substitute(graph, model.x, ca.vertcat(*x))


@lru_cache(maxsize=16)
def _dynamics(model: Model) -> Any:
    return point_function(model.function(wrapped(model, model.f)))


@jit
def advance(stepper: Stepper, rule: Rule, step: int) -> None:
    """Take every agent from t = step h to the next step."""
    f, point, value, origin, x, held, used, slope, past, modes = stepper
    h, order, whole, decay, early, late = rule
    n = x.shape[1]
    for agent in range(len(x)):
        jumped = step == 0
        for j in range(held.shape[1]):
            jumped |= held[agent, j] != used[agent, j]
            point[n + j] = used[agent, j] = held[agent, j]
        if jumped:
            for j in range(n):
                point[j] = x[agent, j]
            point[-1] = step * h
            call(f, point, value)
            for j in range(n):
                slope[agent, j] = value[j]
        point[-1] = (step + 1) * h
        for j in range(n):
            point[j] = origin[agent, j] + past[agent, j] + whole * slope[agent, j]
        call(f, point, value)
        for j in range(n):
            point[j] += whole / (order + 1) * (value[j] - slope[agent, j])
            x[agent, j] = point[j]
        call(f, point, value)
        for j in range(n):
            before, after, total = slope[agent, j], value[j], 0.0
            for k in range(len(decay)):
                mode = decay[k] * modes[agent, j, k] + early[k] * before + late[k] * after
                modes[agent, j, k] = mode
                total += mode
            past[agent, j], slope[agent, j] = total, after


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
    model, (n, count), m = loop.model, starts.shape, len(loop.model.bounds)
    steps = steps_in(duration, model.dt)
    if (steps + 1) * count * (n + m) > MAX_RECORDED:
        raise ModelError(f"duration: {steps:,} steps of {count:,} runs are too many to keep; shorten it.")
    record = Record.blank(np.arange(steps + 1, dtype=float) * model.dt, model.wrapped(starts), (steps, m))
    if not count:
        return record
    rule = Rule.of(order_of(model), model.dt, steps)
    stepper, graph = Stepper.of(model, rule, record.x[:, 0]), getattr(loop.controller, "graph", None)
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
        u, (low, high) = wrapped(model, graph(model.x)), model.bounds.T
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
        w[alive, step] = loop.disturbances(x, np.full(len(alive), record.t[step])).T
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
    law = getattr(loop.controller, "law", None) if getattr(loop.controller, "graph", None) is not None else None
    for run, (x, u) in enumerate(zip(record.x, record.u, strict=True)):
        sound = (np.abs(x[1:]) <= largest).all(1) & np.isfinite(u).all(1)
        end = steps if sound.all() else int(np.argmin(sound))
        if end < steps:
            record.stopped_at[run], record.status[run] = end, record.status[run] or Status.NOT_FINITE
            x[end + 1 :], u[end:] = np.nan, np.nan
        x[:] = model.wrapped(x.T).T
        acting = x[:end].T, u[:end].T, w[run, :end].T, record.t[:end]
        record.cost[run] = model.stage(*acting).sum()
        if law is not None and np.isfinite(model.bounds).any():
            wanted, (low, high) = law(x[:end].T), model.bounds.T[:, :, None]
            record.clipped[run] = ((wanted < low) | (wanted > high)).any()
        if model.limits:
            excess = model.excess(x[: end + 1].T, w=w[run, : end + 1].T, t=record.t[: end + 1])
            broken = (excess[model.on_state] > TOLERANCE).any(0)
            broken[:end] |= (model.excess(*acting) > TOLERANCE).any(0)
            record.violated_at[run] = np.argmax(broken) if broken.any() else -1
