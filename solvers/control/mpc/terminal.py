"""`terminal = "invariant"`: the terminal set and cost that make an MPC's IFR and EFR equal."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np
import sympy as sp

from feasym.solvers.control.mpc.regulator import Regulator, own_regulator
from feasym.solvers.core.affine import (
    AffineSystem,
    affine_system,
    require_polyhedral,
    scaled_view,
    unit_rows,
)
from feasym.solvers.core.arrays import Floats
from feasym.solvers.core.model import Model, lowered
from feasym.solvers.core.polytope import Polytope
from feasym.solvers.core.recursion import largest_invariant
from feasym.symbolic.algebra import exact
from feasym.symbolic.errors import ModelError
from feasym.symbolic.mpc import MPC
from feasym.symbolic.problem import Problem
from feasym.symbolic.rows import virtual_rows


@lru_cache(maxsize=32)
def with_invariant_terminal(problem: Problem, mpc: MPC) -> tuple[Problem, MPC]:
    """The set is the largest in which the stage cost's LQR keeps the MPC's rows, and the cost is that LQR's.

    Where there is no such LQR, the set is the largest in which some input does, and the cost stays as it is.
    """
    model, keys = lowered(problem), mpc.bound(problem.plant)
    require_polyhedral(model, '[mpc] terminal: "invariant"')
    if keys.form == "soft" or keys.rows == "last" or (keys.steps or keys.horizon) < keys.horizon:
        raise ModelError(
            '[mpc] terminal: "invariant" keeps an MPC feasible only with hard rows at every step; '
            'remove steps, weight and rows = "last".'
        )
    system, view, noise = _imposed(model, mpc), scaled_view(model), model.scales.noise
    regulator = own_regulator(model, system)
    shape = None if regulator is None else largest_invariant(system.closed(regulator.law), view, noise).inner
    if regulator is not None and shape is not None and not shape.empty:
        problem = problem.replace(cost=replace(problem.cost, terminal=_cost_to_go(model, regulator)))
    else:
        shape = largest_invariant(system, view, noise).inner
    if shape is None or shape.empty:
        raise ModelError(
            '[mpc] terminal: no "invariant" set was found within the constraints; loosen them, or list the relations.'
        )
    return problem, mpc.replace(terminal=relations(problem, Polytope.of(shape, model.scales)))


def relations(problem: Problem, polytope: Polytope) -> list[sp.Basic]:
    rows = zip(polytope.A, polytope.b, strict=True)
    return [sp.Le(_dot(normal, problem.plant.x), exact(limit), evaluate=False) for normal, limit in rows]


def _imposed(model: Model, mpc: MPC) -> AffineSystem:
    """The nominal plant under the real constraints and one step of the MPC's own rows."""
    system = affine_system(model, robust=False)
    virtual = virtual_rows(model.plant, model.problem.constraints, mpc.replace(horizon=1, steps=None))
    if model.plant.degree(*(limit.h for limit in virtual.limits)) > 1:
        raise ModelError('[mpc] constraints: terminal = "invariant" needs them linear; list the terminal relations.')
    h = unit_rows(model.affine(model.lower_limits(virtual.limits)))
    on_state = h[:, [*range(system.n), -1]]
    barriers = [system.after(on_state[[row.limit]]) - row.decay * h[row.limit] for row in virtual.rows if row.decay]
    return replace(system, limits=np.vstack([system.limits, h, *barriers]))


def _cost_to_go(model: Model, regulator: Regulator) -> sp.Expr:
    scale, rest = model.scales.state, model.scales.state_origin + model.scales.state * regulator.rest
    errors = [x - exact(value) for x, value in zip(model.plant.x, rest, strict=True)]
    weights = regulator.P / np.outer(scale, scale) / 2
    squares = (error * _dot(row, errors) for error, row in zip(errors, weights, strict=True))
    return sp.Add(*squares, _dot(regulator.slope / scale, errors))


def _dot(numbers: Floats, terms: Sequence[sp.Expr]) -> sp.Expr:
    return sp.Add(*(exact(number) * term for number, term in zip(numbers, terms, strict=True)))
