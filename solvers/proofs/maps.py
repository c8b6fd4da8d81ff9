"""Proofs of a map's labels."""

from dataclasses import fields
from typing import Any

import casadi as ca
import numpy as np
import sympy as sp

from feasym.solvers.core.arrays import Floats
from feasym.solvers.core.model import lowered
from feasym.solvers.core.setpoint import complete
from feasym.solvers.feasibility.labelling import Label
from feasym.solvers.feasibility.result import FeasibilityMap
from feasym.solvers.proofs.checker import claims, runs
from feasym.solvers.proofs.hull import invariant_hull
from feasym.solvers.proofs.inner import cell_boxes, inner_set
from feasym.solvers.proofs.labels import RUN_STEPS, explicit_policy, imposed_steps, nodes_of, relabelled
from feasym.solvers.proofs.levels import LevelSearch
from feasym.solvers.proofs.losses import Reach
from feasym.solvers.proofs.results import CertifiedEFR, CertifiedMap, among
from feasym.solvers.proofs.system import IntervalModel
from feasym.solvers.viability.result import LargestEFR
from feasym.symbolic.algebra import exact
from feasym.symbolic.errors import ModelError, SolverError

_LOSS_STEPS = 100
_MOST_STATES = 6


def certify_largest(region: LargestEFR, budget: int) -> CertifiedEFR:
    """The observed set only says where to try. Nodes that no cell decides are tried one by one."""
    problem, states, n = region.problem, nodes_of(region), len(region.problem.plant.x)
    if n > _MOST_STATES:
        raise ModelError(f"[states]: proven sets are made of cells, for at most {_MOST_STATES} states; use fewer.")
    if not claims.repeats(problem):
        raise ModelError(
            "[states]: the dynamics and constraints must repeat exactly with a periodic state; give its range as "
            '["-pi", "pi"], or take periodic off.'
        )
    system = IntervalModel(problem, True)
    shape = (int(np.clip((budget / 25) ** (1 / n), 2, 4096)),) * n
    low, high = cell_boxes(problem.plant, shape)
    likely = region.safe_set.margin((low + high) / 2) <= 0
    hull = None if region.polytope is None else invariant_hull(lowered(problem), region.polytope)
    inner, reach = inner_set(system, shape, likely & (hull is None), region.safe_set.safest), Reach(system)
    cells, proven = reach.prove(low[:, ~likely], high[:, ~likely], _LOSS_STEPS, budget // 8)
    lost = np.zeros(len(likely), bool)
    lost[~likely] = proven
    lost = lost.reshape(shape)
    doubted = np.isin(region.labels, [Label.INFEASIBLE, Label.UNKNOWN])
    left = states[:, doubted.ravel() & ~among(problem, lost, states) & ~among(problem, inner.steps > 0, states)]
    certificates = (inner, cells, reach.prove(left, left, _LOSS_STEPS, budget)[0], *(hull or ())[:1])
    polytope = hull[1] if hull else None
    return relabelled(
        CertifiedEFR(**_fields(region), certificates=certificates, lost_cells=lost, inner_polytope=polytope)
    )


def certify_map(region: FeasibilityMap, budget: int) -> CertifiedMap:
    states, found = nodes_of(region), list[Any]()
    if horizon := imposed_steps(region):
        doubted = states[:, (~region.ifr & (region.labels != Label.VIOLATING)).ravel()]
        found.append(Reach(IntervalModel(region.problem, True)).prove(doubted, doubted, horizon, budget)[0])
    if (policy := explicit_policy(region)) is not None:
        doubted = states[:, np.isin(region.labels, [Label.ENDLESS, Label.LASTING, Label.UNKNOWN]).ravel()]
        found += _arrivals(IntervalModel(region.setup.true or region.problem, True), policy, doubted, budget // 10)
    return relabelled(CertifiedMap(**_fields(region), certificates=tuple(found)))


def _fields(region: FeasibilityMap) -> dict[str, Any]:
    return {field.name: getattr(region, field.name) for field in fields(FeasibilityMap)}


def _arrivals(system: IntervalModel, policy: Any, starts: Floats, budget: int) -> list[claims.ArrivalCertificate]:
    """Runs that are proven to reach a level set of the linearised loop's Lyapunov function, if that loop is stable."""
    from scipy.linalg import solve_discrete_lyapunov  # slow to import

    plant, x = system.plant, system.x
    u = system.of_states(claims.within_bounds(plant, policy))(x)
    after, spans = system.moved(x, u), np.ptp(plant.window, axis=1)
    linearised = ca.Function("linearised", [x, system.w], [after - x, ca.jacobian(after, x)])
    try:
        centre = complete(lowered(system.problem)).x
    except ModelError:
        centre = plant.window.mean(1)
    for _ in range(20):  # the loop may rest elsewhere than at the setpoint
        drift, slope = (np.nan_to_num(part.full()) for part in linearised(centre, plant.nominal))
        if (np.abs(drift[:, 0]) <= 1e-15 * spans).all():
            break
        centre = centre - np.linalg.lstsq(slope - np.eye(len(spans)), drift[:, 0])[0]
    if not starts.size or np.abs(np.linalg.eigvals(slope)).max() >= 1 - 1e-9:
        return []
    weights = solve_discrete_lyapunov((slope * spans / spans[:, None]).T, np.eye(len(spans))) / np.outer(spans, spans)
    offset = sp.Matrix(plant.x) - sp.Matrix([exact(at) for at in centre])
    value = (offset.T * sp.Matrix(weights).applyfunc(lambda weight: exact(float(f"{float(weight):.12g}"))) * offset)[0]
    try:
        search = LevelSearch(system, value, policy, centre)
        level = search.run(plant.window, budget)[0]
    except SolverError, ModelError:
        return []
    step = system.bounds(x, [after, system.rows(x, u)])
    where = system.bounds(x, [search.v(x) - level.level, x - plant.window[:, 1], plant.window[:, 0] - x])
    turns, n = [index for index, state in enumerate(plant.states) if state.periodic], len(spans)
    steps, active, low, high = np.full(starts.shape[1], -1), np.arange(starts.shape[1]), starts, starts
    for count in range(RUN_STEPS):
        rows = where.plain(low, high)[1]
        steps[active[arrived := (rows < 0).all(0)]] = count
        low, high = step.plain(low, high)
        going = ~arrived & (high[n:] < 0).all(0) & np.isfinite(high).all(0)
        going &= (rows[1:].reshape(2, n, -1)[:, turns] < 0).all((0, 1))  # the map wraps a run that turns over
        active, low, high = active[going], low[:n, going], high[:n, going]
        if not active.size:
            break
    # Bounds on a long run grow wide, and the checker's may do so sooner.
    arrived = runs.arriving(claims.ArrivalCertificate(level, starts.T, steps))
    return [claims.ArrivalCertificate(level, starts.T[arrived], steps[arrived])]
