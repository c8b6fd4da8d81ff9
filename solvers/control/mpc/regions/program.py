"""The MPC as a quadratic program whose limits are affine in the state.

With the scaled state ξ = [(x - origin) / scale, 1] it is

    minimise ½|z|² + c·z + Σ penalty_j max(0, (G z - W ξ)_j)   subject to  G z <= W ξ  on the hard rows.

The inputs are u_i = K_i x_i + T_i z_i, with K and T from the cost's Riccati recursion. That makes the Hessian
the identity, and keeps an unstable plant well conditioned over a long horizon.
"""

from dataclasses import dataclass
from typing import Any

import casadi as ca
import numpy as np
import sympy as sp

from feasym.solvers.core.arrays import Floats, Ints
from feasym.solvers.core.model import Model
from feasym.solvers.core.tolerance import EPSILON, TIE_BREAK, Scales
from feasym.symbolic.algebra import symbols_in
from feasym.symbolic.errors import ModelError
from feasym.symbolic.rows import VirtualRows

MAX_ENTRIES = 50_000_000


class NotConvexError(Exception):
    """The cost curves downwards along some plan."""


@dataclass(frozen=True)
class CondensedQP:
    """Rows are divided by their scales, so one tolerance serves them all.

    source, row_scale: the virtual row behind each row (-1 for an input's bound), and what it was divided by.
    later: the same row a step later, or the row itself.
    conditions: rows that no input can move; they hold where `conditions @ ξ <= 0`.
    plan: the scaled inputs (step, input, column), as a map of [z, ξ].
    transition: the next ξ, as a map of [z, ξ].
    """

    G: Floats
    W: Floats
    c: Floats
    penalty: Floats
    source: Ints
    row_scale: Floats
    later: Ints
    conditions: Floats
    condition_source: Ints
    condition_scale: Floats
    plan: Floats
    transition: Floats
    scales: Scales
    bounds: Floats

    def scaled(self, states: Floats) -> Floats:
        xi = np.ones((len(states) + 1, states.shape[1]))
        np.divide(states - self.scales.state_origin[:, None], self.scales.state[:, None], out=xi[:-1])
        return xi

    def states(self, xi: Floats) -> Floats:
        return self.scales.state_origin[:, None] + self.scales.state[:, None] * xi[:-1]

    def inputs(self, scaled: Floats) -> Floats:
        """Inputs in the user's units, with the round-off past a bound removed."""
        inputs = self.scales.input_origin[:, None] + self.scales.input[:, None] * scaled
        return np.minimum(np.maximum(inputs, self.bounds[:, :1]), self.bounds[:, 1:])


def is_linear(model: Model, virtual: VirtualRows, *more: sp.Expr) -> bool:
    """Whether the plant and the rows are. Neither they nor `more` may see an angle that wraps round."""
    plant, h = model.plant, [limit.h for limit in virtual.limits]
    wraps = not symbols_in(*map(plant.expand, (*h, *more))).isdisjoint(plant.x[index] for index in model.periodic)
    return plant.is_linear and plant.degree(*h) <= 1 and not wraps


def is_quadratic(model: Model, virtual: VirtualRows) -> bool:
    costs = model.problem.cost.stage, model.problem.cost.terminal
    return is_linear(model, virtual, *costs) and model.plant.degree(*costs) <= 2


def require_room(model: Model, virtual: VirtualRows) -> None:
    horizon, n, m = virtual.horizon, model.x.numel(), model.u.numel()
    if horizon * m * (len(virtual.rows) + horizon * (n + 3 * m)) > MAX_ENTRIES:
        raise ModelError(f"[mpc] horizon: {horizon} steps of this plant make too large a program; shorten it.")


def condense(model: Model, virtual: VirtualRows) -> CondensedQP:
    scales, horizon = model.scales, virtual.horizon
    n, m = len(scales.state), len(scales.input)
    size = horizon * m
    require_room(model, virtual)
    dynamics = model.affine((model.next_state - ca.DM(scales.state_origin)) / ca.DM(scales.state))
    stage, terminal = (_quadratic(model, cost) for cost in (model.problem.cost.stage, model.problem.cost.terminal))
    stage, terminal, gains = _normalised(dynamics, stage, terminal, horizon)

    # path[i] maps [z, ξ] to the scaled [x_i, u_i, 1].
    path = np.zeros((horizon + 1, n + m + 1, size + n + 1))
    path[0, :n, size:-1], path[:, -1, -1] = np.eye(n), 1.0
    for i, (feedback, whitening) in enumerate(gains):
        path[i, n:-1] = feedback @ path[i, :n]
        path[i, n:-1, i * m : (i + 1) * m] += whitening
        path[i + 1, :n] = dynamics @ path[i]
    c = sum(
        (path[i, :, :size].T @ (stage if i < horizon else terminal) @ path[i, :, -1] for i in range(horizon + 1)),
        np.zeros(size),
    )

    lowered, bounds = model.lower_limits(virtual.limits), _bounds(model)
    h = model.affine(lowered)
    h_scale = model.limit_scales if virtual.limits == model.limits else model.row_scales(lowered)
    rows = [h[row.limit] @ (path[row.step] - row.decay * path[row.earlier]) for row in virtual.rows]
    bound_rows = [bound @ path[i] for i in range(horizon) for bound in bounds]
    matrix = np.array(rows + bound_rows).reshape(-1, size + n + 1)
    if not (np.isfinite(matrix).all() and np.isfinite(c).all()):
        raise ModelError(f"[mpc] horizon: predictions over {horizon} steps overflow; shorten it or weigh the states.")
    source = np.concatenate([np.arange(len(rows)), np.full(len(bound_rows), -1)])
    row_scale = np.concatenate([h_scale[[row.limit for row in virtual.rows]], np.ones(len(bound_rows))])
    # Where predictions grow, their round-off would exceed the tolerance.
    row_scale = np.maximum(row_scale, 1e-4 * np.abs(matrix[:, :-1]).sum(1))
    matrix /= row_scale[:, None]
    weights = [row.weight or np.inf for row in virtual.rows] + [np.inf] * len(bound_rows)
    penalty = np.array(weights) * row_scale * stage[-1, -1]

    keys = [(row.limit, row.step) for row in virtual.rows] + [
        (-1 - j, i) for i in range(horizon) for j in range(len(bounds))
    ]
    steered = np.abs(matrix[:, :size]).max(1, initial=0.0) > 8 * EPSILON * np.abs(matrix[:, size:-1]).max(1)
    condition = ~steered & np.isinf(penalty)
    places = {keys[row]: place for place, row in enumerate(np.flatnonzero(steered[: len(keys)]))}
    later = np.arange(steered.sum())
    later[: len(places)] = [places.get((key, step + 1), place) for (key, step), place in places.items()]
    return CondensedQP(
        G=matrix[steered, :size],
        W=-matrix[steered, size:],
        c=c,
        penalty=penalty[steered],
        source=source[steered],
        row_scale=row_scale[steered],
        later=later,
        conditions=matrix[condition, size:],
        condition_source=source[condition],
        condition_scale=row_scale[condition],
        plan=path[:-1, n:-1].copy(),
        transition=path[1, [*range(n), -1]],
        scales=scales,
        bounds=model.bounds,
    )


def _quadratic(model: Model, cost: object) -> Floats:
    """The symmetric Q with cost = ½ yᵀ Q y + constant, on the scaled y = [x, u, 1]. Q[-1, -1] is 1, a unit of cost."""
    sizes = np.concatenate([model.scales.state, model.scales.input])
    rows = sizes[:, None] * model.affine(ca.gradient(model.lower([cost]), ca.vertcat(model.x, model.u)))
    return np.vstack([rows, np.append(rows[:, -1], 1.0)])


def _bounds(model: Model) -> Floats:
    """The finite bounds of the inputs as rows on the scaled [x, u, 1]."""
    scales = model.scales
    low, high = (model.bounds.T - scales.input_origin) / scales.input
    pick = np.eye(len(scales.state) + len(low))[len(scales.state) :]
    rows = np.vstack([np.column_stack([pick, -high]), np.column_stack([-pick, low])])
    return rows[np.isfinite(rows[:, -1])]


def _normalised(
    dynamics: Floats, stage: Floats, terminal: Floats, horizon: int
) -> tuple[Floats, Floats, list[tuple[Floats, Any]]]:
    """The cost with ties broken and its first curvature scaled to 1, and each step's K and T for it."""
    n = len(dynamics)
    u = slice(n, -1)
    curvatures = np.array([np.linalg.eigvalsh(r) for r, _ in riccati(dynamics, stage, terminal, horizon)])
    top, own = np.abs(curvatures).max(initial=0.0), np.sqrt(np.abs(np.diag(stage)[u]))
    if curvatures.min(initial=0.0) < -1e-9 * top:
        raise NotConvexError
    definite = own.all() and np.linalg.eigvalsh(stage[u, u] / np.outer(own, own)).min(initial=1.0) > 1e-10
    if not definite and curvatures.min() <= 1e-10 * top:
        gradient = max(np.abs(stage[-1, :-1]).max(), np.abs(terminal[-1, :-1]).max())
        tie_break = (TIE_BREAK * top if top > 1e-6 * gradient else 1e-6 * gradient) or 1.0
        stage, at = stage.copy(), np.arange(n, len(stage) - 1)
        stage[at, at] += tie_break
    steps = riccati(dynamics, stage, terminal, horizon)
    unit = np.abs(steps[0][0]).max(initial=0.0) or 1.0
    try:
        gains = [(feedback, np.linalg.inv(np.linalg.cholesky(r / unit)).T) for r, feedback in steps]
    except np.linalg.LinAlgError:
        raise NotConvexError from None
    return stage / unit, terminal / unit, gains


def riccati(dynamics: Floats, stage: Floats, terminal: Floats, horizon: int) -> list[tuple[Floats, Floats]]:
    """Each step's curvature R + BᵀPB and feedback K, first step first."""
    n = len(dynamics)
    ab, p, steps = dynamics[:, :-1], terminal[:n, :n], []
    for _ in range(horizon):
        q = stage[:-1, :-1] + ab.T @ p @ ab
        if not np.isfinite(q).all():
            raise ModelError(f"[mpc] horizon: the cost over {horizon} steps overflows; shorten it.")
        own = np.sqrt(np.abs(np.diag(q)[n:]))[:, None] + 1e-150
        feedback = -np.linalg.pinv(q[n:, n:] / own / own.T, 1e-14, hermitian=True) @ (q[n:, :n] / own) / own
        closed = np.vstack([np.eye(n), feedback])
        p = closed.T @ q @ closed
        p = (p + p.T) / 2
        steps.append((q[n:, n:], feedback))
    return steps[::-1]
