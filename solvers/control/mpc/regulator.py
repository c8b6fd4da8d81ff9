"""The LQR of a linear problem, on the scaled state."""

from dataclasses import dataclass

import casadi as ca
import numpy as np

from feasym.solvers.core.affine import AffineSystem
from feasym.solvers.core.arrays import Floats
from feasym.solvers.core.model import Model
from feasym.solvers.core.polyhedra import Shape, values
from feasym.solvers.core.riccati import optimal_gain

_WELL_INSIDE = 1e-7


@dataclass(frozen=True)
class Regulator:
    """u = `law` @ [x, 1] brings the plant to `rest`, at the cost ½ eᵀ P e + `slope` · e for e = x - rest."""

    law: Floats
    rest: Floats
    P: Floats
    slope: Floats


def own_regulator(model: Model, system: AffineSystem) -> Regulator | None:
    """For the stage cost, about its cheapest equilibrium. None if that is on a limit or is not stabilised."""
    stage, scales = model.problem.cost.stage, model.scales
    if model.plant.degree(stage) > 2:
        return None
    gradient = model.affine(ca.gradient(model.lower([stage]), ca.vertcat(model.x, model.u)))
    return _regulator(system, np.concatenate([scales.state, scales.input])[:, None] * gradient)


def any_regulator(system: AffineSystem) -> Regulator | None:
    """With even weights, about the equilibrium that is deepest within the limits."""
    n, size = system.n, system.dynamics.shape[1] - 1
    drift, inward = system.dynamics - np.eye(n, size + 1), np.eye(size + 1)[-1]
    for depth in 0.25 ** np.arange(1, 9):
        equilibria = Shape.of(np.vstack([drift, -drift, system.limits + depth * inward]), most_dimensions=1)
        if equilibria.centre is not None:
            return _regulator(system, np.column_stack([np.eye(size), -equilibria.centre]))
    return None


def _regulator(system: AffineSystem, gradient: Floats) -> Regulator | None:
    """`gradient` is the stage cost's, as a map of [x, u, 1]."""
    n, size, unit = system.n, len(gradient), np.abs(gradient[:, :-1]).max() or 1.0
    H, drift = gradient[:, :-1] / unit, system.dynamics - np.eye(n, size + 1)
    kkt = np.block([[H, drift[:, :-1].T], [drift[:, :-1], np.zeros((n, n))]])
    wanted = -np.concatenate([gradient[:, -1] / unit, drift[:, -1]])
    solution = np.linalg.lstsq(kkt, wanted)[0]
    rest, A, B = solution[:size], system.dynamics[:, :n], system.dynamics[:, n:-1]
    if np.abs(kkt @ solution - wanted).max() > 1e-9 or values(system.limits, rest).max(initial=-1) > -_WELL_INSIDE:
        return None
    if (gain := optimal_gain(A, B, H, np.ones(n), discrete=True)) is None:
        return None
    law = np.column_stack([-gain.K, rest[n:] + gain.K @ rest[:n]])
    return Regulator(law, rest[:n], unit * gain.P, unit * solution[size:])
