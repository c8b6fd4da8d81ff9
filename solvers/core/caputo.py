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
from feasym.solvers.core.model import Model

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
    def of(cls, order: float, h: float, steps: int) -> Rule:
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
    def of(cls, model: Model, rule: Rule, starts: Floats) -> Stepper:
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


@lru_cache(maxsize=16)
def _dynamics(model: Model) -> Any:
    return point_function(model.function(ca.substitute(model.f, model.x, model.wrap(model.x))))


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
