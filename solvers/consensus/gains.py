"""Fixed gains: the user's, and the best one common to all followers."""

import math
from dataclasses import replace
from typing import Any

import casadi as ca
import numpy as np

from feasym.solvers.consensus.policy import NetworkPolicy
from feasym.solvers.consensus.running import Course
from feasym.solvers.consensus.system import LoweredNetwork
from feasym.solvers.consensus.trials import PolicyScore, Training
from feasym.solvers.core.arrays import Floats
from feasym.solvers.core.riccati import optimal_gain
from feasym.symbolic.errors import ModelError, shorten

_COARSEST = 1500
_AGREEMENT = 0.03  # how far a coarse run's cost may lie from that of a run with four times the steps
_HEADROOM = 3  # learning raises some gains, and coarse steps must stay stable under them
_OCTAVES = 8


def fixed(system: LoweredNetwork, gain: Any) -> NetworkPolicy:
    """u_i = -K_i δ_i, from a number or a matrix, for all followers or for each."""
    size, m, n = system.size, system.m, system.n
    try:
        values = np.asarray(system.problem.plant.number(gain) if isinstance(gain, str) else gain, dtype=float)
    except TypeError, ValueError:
        values = np.array(math.nan)
    if not np.isfinite(values).all():
        raise ModelError(f"gain: got {shorten(repr(gain))}, but it must be finite numbers.")
    if m == n and values.shape in ((), (1,), (size,)):
        values = values.reshape(-1, 1, 1) * np.eye(n)
    elif values.shape == (m * n,) and m != n:
        values = values.reshape(m, n)
    elif values.shape not in ((m, n), (size, m, n)):
        forms = "a number, or a matrix" if m == n else "a matrix"
        raise ModelError(
            f"gain: got the shape {values.shape}; give {forms} of shape {(m, n)}, once or for each of {size} followers."
        )
    return NetworkPolicy.linear(np.broadcast_to(values, (size, m, n)).copy())


def with_feedforward(system: LoweredNetwork, policy: NetworkPolicy, delay: float) -> NetworkPolicy:
    """Add the input that supplies -(x_i(0) - x_0(0)) (t + delay)^(-α) / Γ(1 - α), which vanishes at α = 1."""
    size = delay**-system.order * (1 - system.order) / math.gamma(2 - system.order)
    lead = np.tile(size * np.linalg.pinv(_linearised(system)[1]), (system.size, 1, 1))
    return replace(policy, lead=lead, delay=delay)


def direction(system: LoweredNetwork) -> Floats:
    """The matrix that common gains are multiples of.

    It is the identity where each input pushes its own state, and else the LQR gain at the leader's start.
    """
    a, b = _linearised(system)
    if system.m == system.n and np.linalg.eigvalsh(b + b.T)[0] >= 0:
        return np.eye(system.n)
    weights = np.zeros((system.n + system.m,) * 2)
    weights[: system.n, : system.n], weights[system.n :, system.n :] = (
        system.curvature(of_inputs).mean(0) for of_inputs in (False, True)
    )
    gain = optimal_gain(a, b, weights, np.ptp(system.model.window, axis=1), discrete=False)
    return np.linalg.pinv(b).astype(float) if gain is None else gain.K


def best_common(system: LoweredNetwork, starts: Floats) -> tuple[PolicyScore, int]:
    """The cheapest common gain, and the fewest steps found to give its cost faithfully."""
    unit, steps = direction(system), _COARSEST
    while 2 * steps <= system.steps:
        coarse, finer = (Training(Course(system, min(count, system.steps)), starts) for count in (steps, 4 * steps))
        best = _cheapest(coarse, unit)
        cost, higher = finer.score(best.policy).cost, replace(best.policy, gain=_HEADROOM * best.policy.gain)
        faithful = math.isfinite(cost) and abs(best.cost - cost) <= _AGREEMENT * abs(cost)
        if faithful and coarse.score(higher).cost <= 2 * abs(finer.score(higher).cost):
            return best, steps
        steps *= 4
    return _cheapest(Training(Course(system), starts), unit), system.steps


def _linearised(system: LoweredNetwork) -> list[Floats]:
    """∂f/∂x and ∂f/∂u at the leader's start."""
    model = system.model
    jacobians = model.at(system.start[0], np.zeros(system.m), *(ca.jacobian(model.f, v) for v in (model.x, model.u)))
    return [np.nan_to_num(jacobian, posinf=0.0, neginf=0.0) for jacobian in jacobians]


def _cheapest(training: Training, unit: Floats) -> PolicyScore:
    """Scan the octaves of the gain, further out while the cost falls, and then narrow in on the best."""
    tried: dict[float, PolicyScore] = {}

    def cost(octave: float) -> float:
        if octave not in tried:
            tried[octave] = training.score(fixed(training.course.system, 2.0**octave * unit))
        return tried[octave].cost

    best: float = min(range(-_OCTAVES, _OCTAVES + 1), key=cost)
    if math.isinf(cost(best)):  # weak inputs on an unstable plant
        best = min(range(_OCTAVES, 5 * _OCTAVES), key=cost)
    while abs(best) < 5 * _OCTAVES and (further := min(best, best - 1, best + 1, key=cost)) != best:
        best = further
    for halving in range(1, 6):
        best = min(best, best - 0.5**halving, best + 0.5**halving, key=cost)
    return tried[min(-math.inf, best, key=cost)]
