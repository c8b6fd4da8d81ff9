"""The IFR of a linear MPC, and the invariant set of a linear gain."""

from typing import Any

import casadi as ca
import numpy as np

from feasym.solvers.control.mpc.regulator import own_regulator
from feasym.solvers.control.mpc.terminal import with_invariant_terminal
from feasym.solvers.control.policies import formulas
from feasym.solvers.core.affine import affine_system, input_limits, scaled_view, unit_rows
from feasym.solvers.core.arrays import Floats
from feasym.solvers.core.model import Model
from feasym.solvers.core.polyhedra import Shape, project
from feasym.solvers.core.polytope import Polytope
from feasym.solvers.core.recursion import largest_invariant
from feasym.solvers.core.setpoint import Setpoint, complete
from feasym.symbolic.errors import ModelError
from feasym.symbolic.mpc import INVARIANT, MPC
from feasym.symbolic.rows import virtual_rows


def ifr_polytope(model: Model, mpc: MPC) -> Polytope:
    """Eliminate the inputs from the last step back. The sets are in [x_0, x_i], since a barrier may refer to x_0."""
    if mpc.terminal == INVARIANT:
        _, mpc = with_invariant_terminal(model.problem, mpc)
    virtual, system = virtual_rows(model.plant, model.problem.constraints, mpc), affine_system(model, robust=False)
    if model.plant.degree(*(limit.h for limit in virtual.limits)) > 1:
        raise ModelError("[mpc]: an IFR as a polytope needs linear constraints and terminal rows; use a map.")
    n, h = system.n, unit_rows(model.affine(model.lower_limits(virtual.limits)))
    unit = np.eye(n + system.dynamics.shape[1])  # the coordinates [x_0, x_i, u_i, 1]
    now, no_input = unit[n:], 0 * unit[2 * n : -1]
    first = np.vstack([unit[:n], no_input, unit[-1:]])
    following = np.vstack([system.dynamics @ now, no_input, unit[-1:]])
    shift = np.vstack([unit[:n], following[:n], unit[-1:]])

    rows = np.empty((0, 2 * n + 1))
    for i in reversed(range(virtual.horizon)):
        stage = [rows @ shift, input_limits(model) @ now]
        for row in (row for row in virtual.rows if row.weight is None):
            if virtual.limits[row.limit].has_input and row.step == i:
                stage.append(h[[row.limit]] @ now)
            elif not virtual.limits[row.limit].has_input and row.step == i + 1:
                stage.append(h[[row.limit]] @ (following - row.decay * (now if row.earlier == i else first)))
        rows = Shape.of(project(np.vstack(stage), 2 * n)).rows
    real = system.limits[: len(model.limits)][model.on_state][:, [*range(n), -1]]
    merged = np.column_stack([rows[:, :n] + rows[:, n:-1], rows[:, -1]])
    return Polytope.of(Shape.of(np.vstack([merged, real])), model.scales)


def gain_invariant_set(model: Model, gain: Any) -> Polytope:
    bounds = largest_invariant(affine_system(model).closed(_law(model, gain)), scaled_view(model), model.scales.noise)
    return Polytope.of(
        bounds.inner or Shape.nothing(len(model.window)), model.scales, "exact" if bounds.exact else "inner"
    )


def _law(model: Model, gain: Any) -> Floats:
    """The scaled input as a map of the scaled [x, 1]."""
    plant, scales, n, m = model.plant, model.scales, len(model.window), len(model.bounds)
    if not m:
        return np.empty((0, n + 1))
    if gain is None:
        if (regulator := own_regulator(model, affine_system(model, robust=False))) is None:
            raise ModelError("gain: the stage cost has no stabilising LQR that rests within the limits; give a gain.")
        return regulator.law
    if (K := _matrix(gain)) is None:
        policy = formulas(gain, plant)
        if plant.degree(*policy) > 1:
            raise ModelError("gain: it is not affine in the states; use feasibility_map for a nonlinear policy.")
        inputs = model.lower(policy)
    elif K.size != m * n or K.shape not in ((m, n), (m * n,), ()) or not np.isfinite(K).all():
        raise ModelError(f"gain: got numbers of shape {K.shape}, but K must be finite, {m} x {n}: a row an input.")
    else:
        rest = complete(model) if model.problem.setpoint else Setpoint(np.zeros(n), np.zeros(m))
        inputs = ca.DM(rest.u) - ca.mtimes(ca.DM(K.reshape(m, n)), model.x - ca.DM(rest.x))
    return model.affine((inputs - ca.DM(scales.input_origin)) / ca.DM(scales.input))[:, [*range(n), -1]]


def _matrix(gain: Any) -> Floats | None:
    try:
        return np.array(gain, float)
    except TypeError, ValueError:
        return None
