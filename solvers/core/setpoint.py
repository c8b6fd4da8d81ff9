"""The goal of a regulator: a problem's [setpoint], completed to an equilibrium."""

from dataclasses import dataclass

import casadi as ca
import numpy as np

from feasym.solvers.core.arrays import Floats, describe
from feasym.solvers.core.model import Model
from feasym.symbolic.errors import ModelError

_AT_REST = 1e-8  # as a share of how much each rate changes across the window
_NEWTON_STEPS = 60
_RESTARTS = 8


@dataclass(frozen=True, eq=False)
class Setpoint:
    x: Floats
    u: Floats


def stated(model: Model) -> Floats:
    """The states and then the inputs that [setpoint] gives, with NaN for the others."""
    plant, given = model.plant, dict(model.problem.setpoint)
    return np.array([plant.number(given[symbol]) if symbol in given else np.nan for symbol in (*plant.x, *plant.u)])


def complete(model: Model, guess: Floats | None = None) -> Setpoint:
    """The equilibrium that has the stated values, or the origin if the problem has no [setpoint].

    The other states and inputs are sought from `guess`, or from zero.
    """
    plant, n, given = model.plant, len(model.window), stated(model)
    if not model.problem.setpoint:
        given[:n] = 0.0
    free, names = np.isnan(given), [*plant.x, *plant.u]
    low, high = np.vstack([np.tile([-np.inf, np.inf], (n, 1)), model.bounds]).T
    spans = np.concatenate([np.ptp(model.window, axis=1), np.ptp(model.bounds, axis=1)])
    spans = np.where(np.isfinite(spans), spans, 1.0)
    rate = model.f - model.x if plant.kind == "discrete" else model.f
    function = model.function(rate, ca.jacobian(rate, ca.vertcat(model.x, model.u)))

    def evaluate(point: Floats) -> tuple[Floats, Floats]:
        value, slope = function(point[:n], point[n:], model.nominal, model.values, 0.0)
        return value.full()[:, 0], np.nan_to_num(slope.full(), posinf=0.0, neginf=0.0) * spans

    def settle(point: Floats) -> Floats | None:
        for _ in range(_NEWTON_STEPS):
            value, slope = evaluate(point)
            size = np.abs(slope).sum(1) + 1e-6
            if not np.isfinite(value).all():
                return None
            move = np.linalg.lstsq(slope[:, free] / size[:, None], -value / size)[0]
            if np.abs(move).max(initial=0.0) < 1e-15:
                break
            point[free] += spans[free] * move / max(1.0, np.abs(move[: free[:n].sum()]).max(initial=0.0))
        return point if (np.abs(value) <= _AT_REST * size).all() else None

    start = np.where(free, np.clip(0.0 if guess is None else guess, low, high), given)
    shifts = np.random.default_rng(0).uniform(-0.5, 0.5, (_RESTARTS, len(start))) * spans * free
    beyond = None
    for shift in [0.0, *shifts[: _RESTARTS * free.any()]]:
        if (found := settle(start + shift)) is not None:
            if ((low <= found) & (found <= high)).all():
                return Setpoint(found[:n], found[n:])
            beyond = found if beyond is None else beyond
    if beyond is not None:
        raise ModelError(
            f"[setpoint]: resting there takes {describe(plant.u, beyond[n:])}, beyond the input bounds; "
            "widen them or move the setpoint."
        )
    fixed = describe([name for name, loose in zip(names, free, strict=True) if not loose], given[~free])
    raise ModelError(f"[setpoint]: the plant cannot rest at {fixed}; state an equilibrium, or a part of one.")
