"""The rests of a nonlinear plant in its window, by Newton's method from many starts."""

from collections.abc import Mapping

import casadi as ca
import numpy as np
import sympy as sp

from feasym.codegen.program import Program
from feasym.codegen.verification.rounding import error_bounds
from feasym.solvers.core.arrays import Floats
from feasym.solvers.core.model import Model
from feasym.symbolic.errors import ModelError

_STARTS, _ITERATIONS = 200, 200


def searched_ranges(model: Model) -> Floats:
    """One row (low, high) for each state, and then each input."""
    idle = model.idle[:, None]
    return np.vstack([model.window, np.where(np.isfinite(model.bounds), model.bounds, idle + np.array([-1.0, 1.0]))])


def roots(model: Model, rates: ca.SX, fixed: Mapping[sp.Symbol, float]) -> list[Floats]:
    """The values of the states and inputs that are not `fixed`, at each isolated zero of `rates`."""
    plant, n = model.plant, len(model.window)
    symbols, ranges = plant.x + plant.u, searched_ranges(model)
    free, spans = np.array([symbol not in fixed for symbol in symbols]), np.maximum(np.diff(ranges), 1e-300)
    points = ranges[:, :1] + spans * np.random.default_rng(0).random((len(symbols), _STARTS))
    points[:, 0] = np.clip(0.0, *ranges.T)  # the usual rest, which an infinite slope would keep Newton's method from
    points[~free] = np.array([fixed[symbol] for symbol in symbols if symbol in fixed])[:, None]
    value, slope = model.kernel(rates), model.kernel(ca.vec(ca.jacobian(rates, ca.vertcat(model.x, model.u))))

    def linearised() -> tuple[Floats, Floats, Floats]:
        """With a row a point: the rates, the size of each one's slope over the ranges, and the slopes divided by it."""
        slopes = slope(points[:n], points[n:]).T.reshape(_STARTS, -1, n) * spans
        J = np.nan_to_num(slopes, posinf=0.0, neginf=0.0)[:, free].mT
        sizes = np.abs(J).sum(2)
        return value(points[:n], points[n:]).T, sizes, J / np.where(sizes > 0, sizes, 1.0)[..., None]

    with np.errstate(all="ignore"):
        for _ in range(_ITERATIONS):
            f, sizes, J = linearised()
            wanted = np.clip(np.nan_to_num(np.where(sizes > 0, f / sizes, 0.0)), -1e100, 1e100)
            move = (np.linalg.pinv(np.nan_to_num(J), 1e-14) @ wanted[..., None])[..., 0].T
            points[free] -= spans[free] * move / np.maximum(1.0, 4 * np.abs(move).max(0, initial=0.0))
        f, sizes, J = linearised()
    for index in (index for index, state in enumerate(plant.states) if state.periodic and free[index]):
        low = ranges[index, 0] - 1e-9 * spans[index]
        points[index] = low + (points[index] - low) % spans[index]

    # A rate is zero if a move of no size, or its own round-off, explains it. Being small is not enough.
    held = [np.tile(values, (_STARTS, 1)) for values in (model.nominal, model.values, [0.0])]
    noise = error_bounds(Program.of(model.function(rates)), [points[:n].T, points[n:].T, *held])
    limits = np.vstack([model.window, model.bounds]) + 1e-9 * spans * [-1, 1]
    inside = ((limits[:, :1] <= points) & (points <= limits[:, 1:]))[free].all(0)
    resting = (np.abs(f) <= 1e-11 * sizes + 4 * np.where(np.isfinite(noise), noise, 0.0)).all(1) & inside
    loose = resting.copy()
    loose[resting] = np.linalg.matrix_rank(J[resting]) < free.sum() if free.any() else False
    if 2 * loose.sum() > resting.sum() and np.ptp(points[:, loose] / spans, axis=1).max() > 0.1:
        raise ModelError("at: the equilibria form a line or a surface; fix more states.")
    found: list[Floats] = []
    # Newton's method nears a multiple root slowly, so the best of each cluster stands for it.
    for point in points[free][:, resting].T[np.abs(f[resting]).sum(1).argsort(kind="stable")]:
        if all((np.abs(point - root) > 1e-4 * spans[free, 0]).any() for root in found):
            found.append(point)
    return sorted(found, key=lambda root: (root / spans[free, 0]).round(9).tolist())
