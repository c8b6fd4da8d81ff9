"""Whether a user's barrier function keeps its promise on the whole window."""

import itertools
from typing import Any

import casadi as ca
import numpy as np
import sympy as sp

from feasym.solvers.core.arrays import Floats
from feasym.solvers.core.model import lowered
from feasym.solvers.proofs.checker import claims
from feasym.solvers.proofs.levels import rational
from feasym.solvers.proofs.results import BarrierVerdict
from feasym.solvers.proofs.search import Boxes, Verdict, branch_and_bound
from feasym.solvers.proofs.system import DisturbedEnclosure, IntervalModel, around, stacked
from feasym.solvers.viability.filter.barrier import Barrier
from feasym.symbolic.errors import ModelError

_SUSPECTS = 8
_INPUT_BUDGET = 2000


def verify_barrier(barrier: Barrier, policy: Any, budget: int) -> BarrierVerdict:
    problem, plant = barrier.problem, barrier.problem.plant
    if policy is None and not np.isfinite(plant.bounds).all():
        raise ModelError("[inputs]: a barrier's inputs are sought within their bounds; give finite ones, or a policy.")
    system = IntervalModel(problem, plant.dt is not None)
    functions = tuple(dict.fromkeys(rational(plant.bind(function)) for function in barrier.functions))
    policy = None if policy is None else tuple(map(rational, policy))
    now, kept = _conditions(system, functions, barrier.rate, policy, claims.seams(problem, functions))
    needed = system.bounds(system.x, [_conditions(system, functions, barrier.rate, policy, None)[1]], system.u)
    where = system.bounds(system.x, [now], acting=system.disturbances)
    conditions = system.bounds(system.x, [kept], system.u, acting=system.disturbances)
    choices = system.lattice(1 if policy is not None else 9 if len(plant.u) == 1 else 3)
    inputs: dict[int, Floats] = {}
    failures: list[Floats] = []

    def judge(boxes: Boxes) -> Verdict:
        settled = np.asarray((where(boxes.low, boxes.high)[0] > 0).any(0))
        near, best = boxes[~settled], np.repeat(choices[:1].T, len(boxes), 1)
        worst = np.array([conditions.plain(*[stacked(near.middle, u)] * 2)[1].max(0) for u in choices])
        best[:, ~settled] = chosen = choices[worst.argmin(0)].T
        ends = zip((near.low, near.high), around(chosen), strict=True)
        settled[~settled] = (conditions(*map(np.vstack, ends))[1] < 0).all(0)
        inputs.update(zip(boxes.path[settled].tolist(), best.T[settled], strict=True))
        doubt = np.where((where.plain(near.middle, near.middle)[1] <= 0).all(0), worst.min(0), 0.0)
        suspects = np.argsort(-doubt)[: min(_SUSPECTS, (doubt > 0).sum())]
        failures.extend(_refuted(system, needed, near.middle[:, suspects], policy is not None).T)
        return Verdict(settled, np.full(len(boxes), bool(failures)))

    outcome = branch_and_bound(judge, Boxes.roots(claims.outward(plant.window)), budget)
    cells, left, certificate = outcome.settled.path, outcome.undecided, None
    if not (failures or len(left)):
        held = np.array([inputs[path] for path in cells.tolist()])
        certificate = claims.BarrierCertificate(problem, system.sampling, functions, barrier.rate, policy, cells, held)
    undecided = np.stack([left.low.T, left.high.T], -1)
    return BarrierVerdict(problem, functions, certificate, failures[0] if failures else None, undecided)


def _conditions(
    system: IntervalModel, functions: tuple[sp.Expr, ...], rate: float, policy: Any, seams: list[sp.Expr] | None
) -> tuple[ca.SX, ca.SX]:
    """The rows that are at most 0 in the set, and those that an input must make negative there.

    A proof keeps runs off the `seams`. With None a run may turn over, as it must for a counterexample.
    """
    plant, x, w, count = system.plant, system.x, system.w, len(functions)
    rows = [*functions, *(h for h in claims.rows(system.problem, False) if h not in functions), *(seams or ())]
    u = system.u if policy is None else system.of_states(claims.within_bounds(plant, policy))(x)
    values, moved = system.function(rows), system.moved(x, u)
    now = values(x, u, w)
    if any(h.has(*plant.w) for h in rows):
        raise ModelError(
            "[constraints]: one holds a disturbance, so the barrier's set is not fixed; tighten it instead."
        )
    if not system.continuous:
        kept = values(lowered(system.problem).wrap(moved) if seams is None else moved, u, w)
        kept[:count] -= now[:count] - rate * now[:count]
    elif not all(map(claims.is_smooth, functions)):
        raise ModelError("in continuous time a barrier must be smooth; list its pieces as separate relations.")
    else:
        kept = ca.SX(now)
        for index, h in enumerate(rows):
            if claims.is_smooth(h):
                falling = ca.dot(system.of_states([sp.diff(h, s) for s in plant.x])(x), moved) + rate * now[index]
                kept[index] = falling if index < count else ca.fmin(falling, now[index])
    return now, ca.vertcat(kept, system.input_rows(x, u, w))


def _refuted(system: IntervalModel, conditions: DisturbedEnclosure, states: Floats, fixed: bool) -> Floats:
    """The states at which each input breaks a condition, under the nominal disturbances or a corner of them."""
    corners = itertools.islice(itertools.product(*system.plant.ranges(system.plant.disturbances)), 16)
    trials = [
        DisturbedEnclosure(conditions.enclosure, claims.outward(np.outer(w, [1, 1])))
        for w in {*corners, tuple(system.plant.nominal)}
    ]

    def judge(boxes: Boxes) -> Verdict:
        x = states[:, boxes.owner]

        def broken(low: Floats, high: Floats) -> Any:
            return np.any([(each.plain(np.vstack([x, low]), np.vstack([x, high]))[0] > 0).any(0) for each in trials], 0)

        return Verdict(broken(boxes.low, boxes.high), ~broken(boxes.middle, boxes.middle))

    bounds = np.zeros_like(system.plant.bounds) if fixed else claims.outward(system.plant.bounds)
    outcome = branch_and_bound(judge, Boxes.roots(bounds, states.shape[1]), _INPUT_BUDGET)
    return np.delete(states, np.concatenate([outcome.refuted.owner, outcome.undecided.owner]), 1)
