"""Logs of states and inputs, and the exploration that makes one from a model."""

import math
from dataclasses import dataclass
from typing import Any

import casadi as ca
import numpy as np

from feasym.solvers.core.arrays import Floats, Ints, as_states
from feasym.solvers.core.options import count, positive, seed_of
from feasym.solvers.hjb.flow import Flow
from feasym.solvers.hjb.regulator import Graph, regulator
from feasym.symbolic.errors import ModelError, located, shorten
from feasym.symbolic.hjb import bound_feedback
from feasym.symbolic.problem import Problem
from feasym.symbolic.sampling import advance

MAX_SAMPLES = 10_000_000
_SINES = 50
_RUN_LENGTH = 0.35  # in time constants of the fastest pole
_BANDWIDTH = 7.0  # in multiples of that pole
_LOST = 3.0  # in domains


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Log:
    """Samples of time, states (sample, state) and applied inputs (sample, input).

    `run` numbers the unbroken stretches. `hold` says whether each input was held until the next sample; if it is None,
    learning takes the reading that fits better. `names` are those of the states and inputs, where they are known.
    A batch of runs may be given as (run, sample, state).
    """

    t: Floats
    x: Floats
    u: Floats
    run: Ints
    hold: bool | None
    names: tuple[str, ...]

    def __init__(
        self, t: Any, x: Any, u: Any, run: Any = None, hold: bool | None = None, names: tuple[str, ...] = ()
    ) -> None:
        t, x, u = (_numbers(value, name) for name, value in zip("txu", (t, x, u), strict=True))
        if hold not in (None, True, False):
            raise ModelError(f"hold: got {shorten(repr(hold))}, but it must be True, False or None.")
        t, x = t[:, 0] if t.shape[1:] == (1,) else t, x[:, None] if x.ndim == 1 else x
        u = u[..., None] if u.ndim < x.ndim else u
        if u.ndim == x.ndim and u.shape[-2] == x.shape[-2] - 1 > 0:  # a held input has no last sample
            u, hold = np.concatenate([u, u[..., -1:, :]], axis=-2), True if hold is None else hold
        if x.ndim > 3 or u.shape[:-1] != x.shape[:-1] or t.shape not in (x.shape[:-1], x.shape[-2:-1]):
            raise ModelError(
                f"the log has t of shape {t.shape}, x of {x.shape} and u of {u.shape}; give each a row a sample."
            )
        t = np.broadcast_to(t, x.shape[:-1])
        if run is None:
            run = np.indices(t.shape)[0] if t.ndim == 2 else np.zeros(t.shape, int)
        if np.size(run) != t.size:
            raise ModelError(f"run: it has {np.size(run)} entries for {t.size} samples; give one for each.")
        if not 2 <= t.size <= MAX_SAMPLES:
            raise ModelError(f"the log has {t.size:,} samples, but it must have from 2 to {MAX_SAMPLES:,}.")
        t, x, u, run = t.ravel(), x.reshape(t.size, -1), u.reshape(t.size, -1), np.ravel(run)
        for name, values in (("t", t[:, None]), ("x", x), ("u", u)):
            if not np.isfinite(values).all():
                row, column = np.argwhere(~np.isfinite(values))[0]
                raise ModelError(f"{name}: row {row}, column {column} is not finite; remove that sample.")
        run = run if run.dtype.kind in "iu" else np.unique(run, return_inverse=True)[1]
        self.__dict__.update(t=t, x=x, u=u, run=run, hold=None if hold is None else bool(hold), names=tuple(names))

    @classmethod
    def joined(cls, logs: list[Log]) -> Log:
        """One log, in which the runs of different logs stay apart."""
        if len(logs) == 1:
            return logs[0]
        if len({(log.x.shape[1], log.u.shape[1]) for log in logs}) != 1:
            raise ModelError("data: give at least one log, and the same states and inputs in each.")
        if len(holds := {log.hold for log in logs} - {None}) > 1:
            raise ModelError("hold: the inputs are held in some logs and not in others; learn from one kind.")
        runs = [np.unique(log.run, return_inverse=True)[1] * len(logs) + index for index, log in enumerate(logs)]
        t, x, u = (np.concatenate([getattr(log, name) for log in logs]) for name in "txu")
        return cls(t, x, u, np.concatenate(runs), next(iter(holds), None), logs[0].names)

    def __len__(self) -> int:
        return len(self.t)

    def __repr__(self) -> str:
        return f"Log({len(self):,} samples, {len(np.unique(self.run)):,} runs)"


def collect(
    problem: Problem,
    *,
    seed: int = 0,
    runs: int = 2000,
    samples: int = 49,
    duration: float | str | None = None,
    amplitude: Any = None,
    frequency: float | str | None = None,
    policy: Any = None,
    starts: Any = None,
    hold: bool = False,
    noise: Any = 0.0,
) -> Log:
    """Explore the model in short runs, each from a new state and under sums of 50 sines drawn for each input.

    duration: of one run. amplitude: the exploration's root mean square, one or one an input. frequency: the highest, in
    radians a unit of time. Those three follow from the plant by default. policy: a feedback to add the exploration to.
    starts: in place of random states in the window. noise: the sensors' standard deviation, one or one a state.
    A run that strays far from the window ends there.
    """
    flow, plant = Flow.of_model(regulator(problem)), problem.plant
    (n, m), fastest = flow.gains.shape, flow.rates[1]
    random, samples = np.random.default_rng(seed_of(seed)), count("samples", samples, 3, MAX_SAMPLES)
    given = None if starts is None else as_states(starts, plant, "starts").reshape(-1, n)
    runs = count("runs", runs if given is None else len(given), 1, MAX_SAMPLES // samples)
    dt = _RUN_LENGTH / fastest / 48 if duration is None else positive("duration", duration, plant) / (samples - 1)
    highest = _BANDWIDTH * fastest if frequency is None else positive("frequency", frequency, plant)
    with located("policy"):
        base = flow.regulator.lower(bound_feedback(policy, plant)) if policy is not None else ca.SX(flow.goal.u)
    x = (random.uniform(flow.domain[:, 0], flow.domain[:, 1], (runs, n)) if given is None else given).T
    size = _usual_inputs(flow) if amplitude is None else _sizes(amplitude, m, "amplitude")
    blur, (low, high) = _sizes(noise, n, "noise"), flow.regulator.model.bounds.T[:, :, None]

    frequencies = random.uniform(-highest, highest, (m, _SINES, 1))
    phasors = np.exp(2j * np.pi * random.random((m, runs, _SINES))) * size[:, None, None] * math.sqrt(2 / _SINES)
    law, u = Graph([flow.regulator.x], base), flow.regulator.u
    rate = Graph([flow.regulator.x, u], flow.rate(u))

    def inputs(t: float, x: Floats) -> Floats:
        return np.clip(law(x) + (phasors @ np.exp(1j * frequencies * t))[..., 0].imag, low, high)

    def derivative(t: float, x: Floats) -> Floats:
        return rate(x, applied if hold else inputs(t, x))

    speed = max(highest, fastest, np.abs(np.linalg.eigvals(flow.linearised[0])).max())
    if (substeps := math.ceil(dt * speed / 0.1)) * samples > MAX_SAMPLES:
        raise ModelError(f"duration: {dt * (samples - 1):g} is too long for a plant this fast; shorten it.")
    states, applied_inputs = np.empty((runs, samples, n)), np.empty((runs, samples, m))
    limit = _LOST * max(1.0, np.abs(flow.scaled(x)).max())
    with np.errstate(all="ignore"):
        for k in range(samples):
            applied = inputs(k * dt, x)
            states[:, k], applied_inputs[:, k] = x.T, applied.T
            x = advance("rk4", substeps, derivative, k * dt, x, dt)
        kept = np.logical_and.accumulate((np.abs(states - flow.goal.x) <= limit * flow.reach).all(2), axis=1)
    run, sample = np.nonzero(kept)
    measured = states[kept] + blur * random.standard_normal((len(run), n))
    return Log(sample * dt, measured, applied_inputs[kept], run, bool(hold), tuple(map(str, (*plant.x, *plant.u))))


def _usual_inputs(flow: Flow) -> Floats:
    """The size of the inputs that a good policy applies over the domain, within the bounds."""
    if flow.lqr is not None:
        size = np.linalg.norm(flow.lqr.actor * flow.reach[:, None], axis=0) / math.sqrt(3)
    else:
        size = np.zeros(len(flow.weight))
    costs = flow.regulator.state_cost(flow.goal.x[:, None] + np.diag(flow.reach) / 2)
    size = np.maximum(size, np.sqrt(np.abs(costs).mean() / flow.weight.diagonal()))
    return np.minimum(size, np.ptp(flow.regulator.model.bounds, axis=1) / 4)


def _sizes(given: Any, length: int, what: str) -> Floats:
    sizes = np.ravel(_numbers(given, what))
    if len(sizes) not in (1, length) or not (np.isfinite(sizes) & (sizes >= 0)).all():
        raise ModelError(f"{what}: got {shorten(given)}, but it must be one number of 0 or more, or {length} of them.")
    return np.broadcast_to(sizes, length)


def _numbers(given: Any, what: str) -> Floats:
    try:
        return np.atleast_1d(np.asarray(given, dtype=float))
    except TypeError, ValueError:
        raise ModelError(f"{what}: got {shorten(repr(given))}, but it must be an array of numbers.") from None
