"""The methods that minimise the mean cost of a parametric policy's runs, subject to their virtual-time rows."""

from collections.abc import Iterator
from dataclasses import dataclass

import casadi as ca
import numpy as np

from feasym.solvers.constrained.rollouts import Rollouts, TrainingRuns
from feasym.solvers.core.arrays import Floats, Mask

Iterate = tuple[Floats, TrainingRuns]
_STEPS = 25
_WEIGHTS = (0.3, 3.0, 30.0, 300.0, 3000.0)  # as multiples of the first cost
_KNEE = 1e-3
_NEARLY_ACTIVE = -0.05
_MOST_ROWS = 300


@dataclass(frozen=True, eq=False)
class Price:
    """What the rows g add to the cost: (w/2) max(0, g + λ/w)² for a weight w and multipliers λ.

    The rows marked `interior` pay -b log(-g) instead, continued as a parabola near 0 so that any start will do.
    """

    weight: float
    multipliers: Floats | float
    interior: Mask
    barrier: float

    def __call__(self, g: Floats) -> tuple[float, Floats, Floats]:
        """The price, and its first two derivatives by each row."""
        slope = np.maximum(self.weight * g + self.multipliers, 0.0)
        price, bend = slope**2 / (2 * self.weight), self.weight * (slope > 0)
        if self.interior.any():
            knee, rows = np.sqrt(self.barrier / self.weight), g[..., self.interior]
            gap, past = np.maximum(-rows, knee), np.maximum(rows / knee + 1, 0.0)
            price[..., self.interior] = self.barrier * (past + past**2 / 2 - np.log(gap))
            slope[..., self.interior] = self.barrier * (1 + past) / gap
            bend[..., self.interior] = self.barrier / gap**2
        return float(price.sum()) / g.shape[1], slope / g.shape[1], bend / g.shape[1]


def penalty(rollouts: Rollouts, weights: Floats, interior: Mask) -> Iterator[Iterate]:
    """Minimise the cost plus a penalty on the rows, which is tightened in stages."""
    yield weights, (runs := rollouts.run(weights))
    unit = abs(runs.cost) or 1.0
    for weight in _WEIGHTS:
        price = Price(unit * weight, 0.0, interior, unit * _KNEE / np.sqrt(weight))
        for found in _minimise(rollouts, weights, runs, price, _STEPS):
            weights, runs = found
            yield found


def lagrange(rollouts: Rollouts, weights: Floats, interior: Mask) -> Iterator[Iterate]:
    """Descend the augmented Lagrangian in θ, and ascend it in the multipliers: λ ← max(0, λ + w g)."""
    yield weights, (runs := rollouts.run(weights))
    unit, multipliers = abs(runs.cost) or 1.0, np.zeros_like(runs.rows)
    for weight in np.geomspace(_WEIGHTS[0], _WEIGHTS[-2], 12):
        price = Price(unit * weight, multipliers, interior, unit * _KNEE / np.sqrt(weight))
        for found in _minimise(rollouts, weights, runs, price, _STEPS // 3):
            weights, runs = found
            yield found
        multipliers = np.maximum(multipliers + price.weight * runs.rows, 0.0)


def _minimise(rollouts: Rollouts, weights: Floats, runs: TrainingRuns, price: Price, steps: int) -> Iterator[Iterate]:
    """Levenberg and Marquardt's steps on the cost plus the price."""
    damping = 1e-4
    for _ in range(steps):
        paid, slope, bend = price(runs.rows)
        asked = np.nonzero(slope)
        slopes, merit = rollouts.derivatives(runs, asked), runs.cost + paid
        gradient = slopes.gradient + slope[asked] @ slopes.rows
        hessian = slopes.hessian + slopes.rows.T @ (bend[asked][:, None] * slopes.rows)
        unit = (np.abs(np.diag(hessian)).mean() or 1.0) * np.eye(len(weights))
        while damping < 1e6:
            tried = weights - np.linalg.solve(hessian + damping * unit, gradient)
            after = rollouts.run(tried)
            if (gain := merit - after.cost - price(after.rows)[0]) > 0:
                break
            damping *= 6
        else:
            return
        weights, runs, damping = tried, after, max(damping / 8, 1e-10)
        yield weights, runs
        if gain < 1e-5 * abs(merit):
            return


def descent(rollouts: Rollouts, weights: Floats, interior: Mask) -> Iterator[Iterate]:
    """Step by a QP in the cost's model and the linearised rows, within a trust region.

    Where that QP has no solution, recovery steps put a price on the violation instead, and each recovery a higher one.
    """
    yield weights, (runs := rollouts.run(weights))
    unit, size = abs(runs.cost) or 1.0, len(weights)
    shapes = {"h": ca.Sparsity.dense(size, size), "a": ca.Sparsity.dense(_MOST_ROWS, size)}
    solver = ca.conic("descent", "daqp", shapes, {"error_on_fail": False})
    for weight in _WEIGHTS:
        price, radius = Price(unit * weight, 0.0, interior, unit * _KNEE / np.sqrt(weight)), 1.0
        for _ in range(_STEPS):
            asked = np.nonzero(runs.rows > _NEARLY_ACTIVE)
            slopes, g = rollouts.derivatives(runs, asked), runs.rows[asked]
            merit, order = runs.cost + price(runs.rows)[0], np.argsort(-g)[:_MOST_ROWS]
            A, limits = np.zeros((_MOST_ROWS, size)), np.full(_MOST_ROWS, np.inf)
            A[: len(order)], limits[: len(order)] = slopes.rows[order], -g[order]
            H = slopes.hessian / unit + 1e-7 * np.eye(size)
            found = solver(h=H, g=slopes.gradient / unit, a=A, uba=limits, lbx=-radius, ubx=radius)
            if not solver.stats()["success"]:
                for recovered in _minimise(rollouts, weights, runs, price, _STEPS):
                    weights, runs = recovered
                    yield recovered
                break
            after = rollouts.run(tried := weights + found["x"].full()[:, 0])
            gain = merit - after.cost - price(after.rows)[0]
            radius *= 2.0 if gain > 0 else 0.3
            if gain > 0:
                yield (weights := tried), (runs := after)
            if abs(gain) < 1e-6 * abs(merit) or radius < 1e-4:
                break
