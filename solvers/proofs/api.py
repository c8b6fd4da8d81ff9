"""`certify` and `check`."""

from typing import Any

import numpy as np
import sympy as sp

from feasym.solvers.core.arrays import Floats
from feasym.solvers.core.model import lowered
from feasym.solvers.core.setpoint import complete
from feasym.solvers.feasibility.result import FeasibilityMap
from feasym.solvers.hjb.result import HjbSolution
from feasym.solvers.proofs.barriers import verify_barrier
from feasym.solvers.proofs.levels import LevelSearch
from feasym.solvers.proofs.maps import agrees, certify_largest, certify_map
from feasym.solvers.proofs.results import AttractionRegion, BarrierVerdict, CertifiedEFR, CertifiedMap
from feasym.solvers.proofs.system import IntervalModel
from feasym.solvers.viability.filter.barrier import Barrier
from feasym.solvers.viability.result import LargestEFR
from feasym.symbolic.errors import ModelError, SolverError, located, shorten, whole_number
from feasym.symbolic.expressions import adopt
from feasym.symbolic.hjb import bound_feedback, greedy_policy, of_states
from feasym.symbolic.problem import Problem, require_problem

BUDGET = 1_000_000
_MOST_BUDGET = 50_000_000


def certify(problem: Problem, result: Any, *, policy: Any = None, rate: Any = None, budget: int = BUDGET) -> Any:
    """Prove for whole sets of states what `result` shows on samples. `budget` counts the boxes of a search.

    An HJB solution, or a Lyapunov function as an expression, gives an `AttractionRegion`. The function's `policy`
    is its greedy one by default. A relation such as "B <= 0", or a list of them, is a barrier with that `rate`, and
    gives a `BarrierVerdict`. A map or a largest EFR comes back with more of it proven.
    """
    plant = require_problem(problem).plant
    with located("budget"):
        budget = whole_number(budget, 100, _MOST_BUDGET)
    if isinstance(result, FeasibilityMap | HjbSolution) and not (policy is None and rate is None):
        raise ModelError("policy and rate belong to a function of your own; leave them out for a map or a solution.")
    if isinstance(result, FeasibilityMap):
        if result.problem != problem:
            raise ModelError("the map was made for another problem; give map.problem, or map this one.")
        return certify_largest(result, budget) if isinstance(result, LargestEFR) else certify_map(result, budget)
    if isinstance(result, HjbSolution):
        result.as_controller(lowered(problem))  # it refuses a plant with other names
        turns, window = np.array([state.periodic for state in plant.states]), plant.window
        # The solution is called on the turn of each angle that is nearest to the setpoint.
        window[turns] = result.setpoint.x[turns, None] + np.diff(window[turns]) * [-0.5, 0.5]
        value, *law = map(result.problem.plant.bind, (result.value, *result.policy))
        return _attraction(problem, value, law, result.setpoint.x, window, budget, True)
    if not isinstance(result, str | sp.Basic | list | tuple):
        raise ModelError(
            f"cannot certify {shorten(repr(result))}; give a solution, a map, an expression or a relation."
        )
    with located("policy"):
        given = None if policy is None else bound_feedback(policy, plant)
    with located("function"):
        is_value = not isinstance(result, list | tuple) and isinstance(adopt(result, plant.scope), sp.Expr)
        value = of_states(result, plant) if is_value else None
    if value is None:
        return verify_barrier(Barrier.of(problem, result, rate), given, budget)
    if rate is not None:
        raise ModelError('rate: it belongs to a barrier; write that as a relation, such as "B <= 0".')
    greedy = given is None and bool(plant.inputs)
    law = [plant.bind(formula) for formula in greedy_policy(problem, value)] if greedy else given or []
    return _attraction(problem, value, law, complete(lowered(problem)).x, plant.window, budget, greedy)


def check(result: Any) -> int:
    """Check a result's certificates with the separate checker, and count their cells. `SolverError` if one fails."""
    from feasym.solvers.proofs.checker.check import check_certificate

    if not (
        isinstance(result, AttractionRegion | BarrierVerdict | CertifiedEFR | CertifiedMap) and result.certificates
    ):
        raise ModelError(f"this {type(result).__name__} holds no certificate; give a proof that certify has made.")
    if isinstance(result, CertifiedMap | CertifiedEFR) and not agrees(result):
        raise SolverError("The certificate is rejected: it does not give this map's labels.")
    return sum(map(check_certificate, result.certificates))


def _attraction(
    problem: Problem, value: sp.Expr, policy: Any, centre: Floats, window: Floats, budget: int, optimal: bool
) -> AttractionRegion:
    search = LevelSearch(IntervalModel(problem, False), value, policy, centre)
    found, limit = search.run(window, budget)
    return AttractionRegion(search.with_residual(found, budget // 20) if optimal else found, limit)
