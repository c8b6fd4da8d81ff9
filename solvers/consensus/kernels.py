"""The compiled loops of a network: forward in time for the states, and backward for the costates.

Agent 0 is the leader, so follower i of an array of followers is row i + 1 of an array of agents.
"""

import math
from typing import NamedTuple

import numpy as np

from feasym.codegen.jit import call, jit
from feasym.solvers.core.arrays import Floats, Ints
from feasym.solvers.core.caputo import Rule, Stepper, advance

RESTING, HOLDING, EVENT = 0, 1, 2


class Wiring(NamedTuple):
    """Follower i hears the agents `speaker[first[i]:first[i + 1]]`. `own` holds its arguments of the cost."""

    first: Ints
    speaker: Ints
    weight: Floats
    own: Floats
    bounds: Floats


class PolicyArrays(NamedTuple):
    """u_i = -gain_i δ_i - outer_i tanh(inner_i δ_i), held between events, and - push_i (1 + t/delay)^(-α)."""

    gain: Floats
    outer: Floats
    inner: Floats
    push: Floats
    delay: float


class Watch(NamedTuple):
    """The trigger's numbers, and those that a run is judged by.

    From the step `due` on, each follower adds to the lateness by how far it is beyond `aim` tolerances: by the
    square of that near, and in proportion far away.
    """

    relative: float
    amplitude: float
    decay: float
    floor: float
    tolerance: float
    aim: float
    due: int
    escape: float


class Live(NamedTuple):
    """What a run carries from step to step, beside the stepper."""

    error: Floats
    sampled: Floats
    command: Floats
    paid: Floats  # for each follower, the integrals of its stage cost and of the part that its listeners share
    tally: Floats  # the last step with a follower beyond the tolerance, the lateness, and 1 if the run has diverged


class Recording(NamedTuple):
    """Every `stride`-th of the `steps` steps, and the end."""

    steps: int
    stride: int
    x: Floats
    u: Floats
    error: Floats
    drift: Floats
    threshold: Floats


@jit
def forward(
    stepper: Stepper,
    rule: Rule,
    wiring: Wiring,
    cost: int,
    law: PolicyArrays,
    watch: Watch,
    live: Live,
    recording: Recording,
    phase: Ints,
    start: int,
    pause_from: int,
) -> int:
    """Take a step for each entry of `phase`, marking the events in it, and return the step reached.

    The run pauses before any event at or after the step `pause_from`.
    """
    first, speaker, weight, own, bounds = wiring
    gain, outer, inner, push, delay = law
    error, sampled, command, paid, tally = live
    steps, stride, kept_x, kept_u, kept_error, kept_drift, kept_threshold = recording
    x, held, h = stepper.x, stepper.held, rule.h
    followers, m, n = gain.shape
    point, value = np.empty(n + m + 1 + own.shape[1]), np.empty(2)
    for step in range(start, start + len(phase)):
        t, size, drift, farthest, lateness = step * h, 0.0, 0.0, 0.0, 0.0
        for i in range(followers):
            distance = 0.0
            for j in range(n):
                local = 0.0
                for edge in range(first[i], first[i + 1]):
                    local += weight[edge] * (x[i + 1, j] - x[speaker[edge], j])
                error[i, j] = local
                size += local * local
                drift += (sampled[i, j] - local) * (sampled[i, j] - local)
                distance += (x[i + 1, j] - x[0, j]) * (x[i + 1, j] - x[0, j])
                if not (abs(x[i + 1, j]) <= watch.escape and abs(x[0, j]) <= watch.escape):
                    tally[2] = 1.0
            distance = math.sqrt(distance)
            farthest = max(farthest, distance)
            beyond = distance / watch.tolerance - watch.aim
            if beyond > 0 and step >= watch.due:
                lateness += math.sqrt(1 + beyond * beyond) - 1
        if tally[2]:
            return step
        drift = math.sqrt(drift)
        threshold = max(watch.relative * math.sqrt(size) + watch.amplitude * math.exp(-watch.decay * t), watch.floor)
        now = phase[step - start]
        if now == HOLDING and drift > threshold:
            now = phase[step - start] = EVENT
        if now == EVENT and step >= pause_from:
            return step

        if farthest > watch.tolerance:
            tally[0] = step
        tally[1] += h * lateness
        slot, keep = (step + stride - 1) // stride, step % stride == 0 or step == steps
        if keep:
            kept_drift[slot], kept_threshold[slot] = drift, threshold
            for j in range(n):
                kept_x[slot, 0, j] = x[0, j]
                for i in range(followers):
                    kept_x[slot, i + 1, j], kept_error[slot, i, j] = x[i + 1, j], error[i, j]
        if step == steps:
            break

        fading = (1 + t / delay) ** -rule.order if delay else 0.0
        for i in range(followers):
            if now == EVENT:
                for j in range(n):
                    sampled[i, j] = error[i, j]
                for a in range(m):
                    command[i, a] = 0.0
                    for j in range(n):
                        command[i, a] -= gain[i, a, j] * error[i, j]
                for k in range(inner.shape[1]):
                    unit = 0.0
                    for j in range(n):
                        unit += inner[i, k, j] * error[i, j]
                    unit = math.tanh(unit)
                    for a in range(m):
                        command[i, a] -= outer[i, a, k] * unit
            for a in range(m):
                u = 0.0 if now == RESTING else min(max(command[i, a] - push[i, a] * fading, bounds[a, 0]), bounds[a, 1])
                point[n + a] = held[i + 1, a] = u
                if keep:
                    kept_u[slot, i, a] = u
            for j in range(n):
                point[j] = error[i, j]
            point[n + m] = t
            for j in range(own.shape[1]):
                point[n + m + 1 + j] = own[i, j]
            call(cost, point, value)
            paid[i, 0] += h * value[0]
            paid[i, 1] += h * value[1]
        advance(stepper, rule, step)
    return start + len(phase)


@jit
def backward(
    rule: Rule,
    wiring: Wiring,
    gradients: int,
    law: PolicyArrays,
    watch: Watch,
    recording: Recording,
    phase: Ints,
    price: float,
) -> Floats:
    """∂(J + price · lateness)/∂u divided by h, as (step, follower, input), with the events' times held fixed.

    The costate p is the convolution, backward in time, of the stepper's kernel with
    y = Hᵀ (∂r/∂δ + (∂u/∂δ)ᵀ g) + (∂f/∂x)ᵀ p, where g sums ∂r/∂u + (∂f/∂u)ᵀ p over the steps that an event holds.
    """
    first, speaker, weight, own, bounds = wiring
    gain, outer, inner, _, _ = law
    h, _, whole, decay, early, late = rule
    x, u, error = recording.x, recording.u, recording.error
    followers, m, n = gain.shape
    point, value = np.empty(3 * n + m + 1 + own.shape[1]), np.empty(2 * n + m)
    costate, y, g = np.zeros((followers, n)), np.zeros((followers + 1, n)), np.zeros((followers, m))
    modes, found = np.zeros((followers, n, len(decay))), np.zeros((recording.steps, followers, m))
    for step in range(recording.steps - 1, -1, -1):
        for i in range(followers):
            distance = 0.0
            for j in range(n):
                point[j], point[n + j], point[2 * n + j] = x[step, i + 1, j], costate[i, j], error[step, i, j]
                distance += (x[step, i + 1, j] - x[step, 0, j]) * (x[step, i + 1, j] - x[step, 0, j])
            for a in range(m):
                point[3 * n + a] = u[step, i, a]
            point[3 * n + m] = step * h
            for j in range(own.shape[1]):
                point[3 * n + m + 1 + j] = own[i, j]
            call(gradients, point, value)
            for a in range(m):
                if phase[step] != RESTING and bounds[a, 0] < u[step, i, a] < bounds[a, 1]:
                    found[step, i, a] = value[2 * n + a]
                    g[i, a] += value[2 * n + a]
            if phase[step] == EVENT:
                for k in range(inner.shape[1]):
                    unit, pull = 0.0, 0.0
                    for j in range(n):
                        unit += inner[i, k, j] * error[step, i, j]
                    for a in range(m):
                        pull += g[i, a] * outer[i, a, k]
                    unit = math.tanh(unit)
                    for j in range(n):
                        value[j] -= pull * (1 - unit * unit) * inner[i, k, j]
                for a in range(m):
                    for j in range(n):
                        value[j] -= g[i, a] * gain[i, a, j]
                    g[i, a] = 0.0
            distance = math.sqrt(distance)
            beyond, urge = distance / watch.tolerance - watch.aim, 0.0
            if beyond > 0 and step >= watch.due:
                urge = price * beyond / (math.sqrt(1 + beyond * beyond) * watch.tolerance * distance)
            for j in range(n):
                y[i + 1, j] += value[n + j] + urge * (x[step, i + 1, j] - x[step, 0, j])
                for edge in range(first[i], first[i + 1]):
                    y[i + 1, j] += weight[edge] * value[j]
                    y[speaker[edge], j] -= weight[edge] * value[j]
        for i in range(followers):
            for j in range(n):
                source, total = y[i + 1, j], 0.0
                for k in range(len(decay)):
                    total += modes[i, j, k]
                    modes[i, j, k] = decay[k] * modes[i, j, k] + (early[k] + late[k]) * source
                costate[i, j], y[i + 1, j] = whole * source + total, 0.0
    return found
