"""`certify` and `check`."""

from dataclasses import replace
from typing import Any

import numpy as np
import sympy as sp

from feasym.solvers.core.arrays import Floats
from feasym.solvers.core.model import lowered
from feasym.solvers.core.setpoint import complete
from feasym.solvers.feasibility.result import FeasibilityMap
from feasym.solvers.hjb.result import HjbSolution
from feasym.solvers.proofs.barriers import verify_barrier
from feasym.solvers.proofs.checker import claims
from feasym.solvers.proofs.checker.cells import RejectedError, require
from feasym.solvers.proofs.checker.check import check_certificate, fitting
from feasym.solvers.proofs.checker.levels import check_limit
from feasym.solvers.proofs.labels import check_labels
from feasym.solvers.proofs.levels import LevelSearch
from feasym.solvers.proofs.maps import certify_largest, certify_map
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
    gives a `BarrierVerdict`. A map or a largest EFR comes back with `proven` true where a certificate covers the label.
    Whatever is given as proven has passed `check`.
    """
    proof = search(problem, result, policy, rate, budget)
    if isinstance(proof, BarrierVerdict) and not proof.valid:
        return proof
    try:
        check(proof)
    except RejectedError as fault:
        if isinstance(proof, BarrierVerdict) and fault.cell is not None:
            return replace(proof, certificate=None, undecided=fault.cell[None])
        remedy = "see that the model's formulas are defined on the whole window, or give another budget"
        raise SolverError(f"The checker does not confirm the search's proof; {remedy}. {fault}") from None
    return proof


def search(problem: Problem, result: Any, policy: Any = None, rate: Any = None, budget: int = BUDGET) -> Any:
    """A proof that is not yet checked."""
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
    """Check what a proof shows with the separate checker, and count its cells and runs. `SolverError` if it fails."""
    with fitting():
        match result:
            case CertifiedMap() | CertifiedEFR():
                check_labels(result)
            case AttractionRegion(certificate=claims.LevelCertificate() as level):
                _check_sampling(level)
                if result.limit is not None:
                    check_limit(level, result.limit)
            case BarrierVerdict(certificate=claims.BarrierCertificate() as barrier):
                _check_sampling(barrier)
                same = result.problem == barrier.problem and result.functions == barrier.functions
                require(same, "it is about another model or function than the verdict")
                require(result.counterexample is None and not len(result.undecided), "the verdict denies it")
            case _:
                raise ModelError(
                    f"this {type(result).__name__} holds no certificate; give a proof that certify has made."
                )
    return sum(map(check_certificate, result.certificates))


def _check_sampling(claim: claims.LevelCertificate | claims.BarrierCertificate) -> None:
    same = claim.sampling == claims.CONTINUOUS or claim.sampling == lowered(claim.problem).sampling
    require(same, "it samples the plant otherwise than the model does")


def _attraction(
    problem: Problem, value: sp.Expr, policy: Any, centre: Floats, window: Floats, budget: int, optimal: bool
) -> AttractionRegion:
    levels = LevelSearch(IntervalModel(problem, False), value, policy, centre)
    found, limit = levels.run(window, budget)
    return AttractionRegion(levels.with_residual(found, budget // 20) if optimal else found, limit)
