"""Proofs of a map's labels, and the comparison of a saved map with its certificates."""

from dataclasses import fields
from typing import Any

import casadi as ca
import numpy as np
import sympy as sp

from feasym.solvers.core.arrays import Floats, Mask
from feasym.solvers.core.model import lowered
from feasym.solvers.core.polytope import Polytope
from feasym.solvers.core.setpoint import complete
from feasym.solvers.feasibility.labelling import Label
from feasym.solvers.feasibility.result import FeasibilityMap
from feasym.solvers.hjb.result import HjbSolution
from feasym.solvers.proofs.checker import claims
from feasym.solvers.proofs.hull import invariant_hull
from feasym.solvers.proofs.inner import cell_boxes, inner_set
from feasym.solvers.proofs.levels import LevelSearch, rational
from feasym.solvers.proofs.losses import Reach
from feasym.solvers.proofs.results import HULL_ROUNDING, CertifiedEFR, CertifiedMap, among
from feasym.solvers.proofs.system import IntervalModel
from feasym.solvers.viability.result import LargestEFR
from feasym.symbolic.algebra import exact
from feasym.symbolic.errors import ModelError, SolverError
from feasym.symbolic.mpc import MPC

_LOSS_STEPS = 100
_ARRIVAL_STEPS = 1000
_MOST_STATES = 6
_MOST_NODES = 2_000_000


def certify_largest(region: LargestEFR, budget: int) -> CertifiedEFR:
    """The observed set only says where to try. Nodes that no cell decides are tried one by one."""
    problem, states, n = region.problem, _states(region), len(region.problem.plant.x)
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
    doubted = np.isin(region.labels, [Label.INFEASIBLE, Label.UNKNOWN]) & ~region.proven
    left = states[:, doubted.ravel() & ~among(problem, lost, states) & ~among(problem, inner.steps > 0, states)]
    certificates = (inner, cells, reach.prove(left, left, _LOSS_STEPS, budget)[0], *(hull or ())[:1])
    labelled = _relabelled(region, certificates, lost)
    return CertifiedEFR(**labelled, certificates=certificates, lost_cells=lost, inner_polytope=hull and hull[1])


def certify_map(region: FeasibilityMap, budget: int) -> CertifiedMap:
    states, found = _states(region), list[Any]()
    if horizon := _imposed_steps(region):
        doubted = states[:, (~region.ifr & ~region.proven & (region.labels != Label.VIOLATING)).ravel()]
        found.append(Reach(IntervalModel(region.problem, True)).prove(doubted, doubted, horizon, budget)[0])
    if (policy := _policy(region)) is not None:
        doubted = states[:, np.isin(region.labels, [Label.ENDLESS, Label.LASTING, Label.UNKNOWN]).ravel()]
        found += _arrivals(IntervalModel(region.setup.true or region.problem, True), policy, doubted, budget // 10)
    return CertifiedMap(**_relabelled(region, tuple(found), None), certificates=tuple(found))


def agrees(region: CertifiedMap | CertifiedEFR) -> bool:
    """Whether the certificates are about this map's model and controller, and give the labels that it has."""
    largest, setup = region if isinstance(region, CertifiedEFR) else None, region.setup
    lost = largest.lost_cells if largest else None
    for claim in region.certificates:
        if isinstance(claim, claims.ArrivalCertificate):
            policy = _policy(region)
            fits = claim.problem == (setup.true or setup.problem) and policy is not None and lost is None
            fits = fits and all(sp.expand(a - b) == 0 for a, b in zip(policy or (), claim.region.policy, strict=True))
        else:
            fits = claim.problem == setup.problem
            if lost is None:
                fits &= isinstance(claim, claims.LossCertificate) and claim.steps.max(initial=0) <= _imposed_steps(
                    region
                )
        if (
            not fits
            or (claim.region if isinstance(claim, claims.ArrivalCertificate) else claim).sampling
            != lowered(claim.problem).sampling
        ):
            return False
    if lost is not None:
        boxes, cells = cell_boxes(region.problem.plant, lost.shape), region.certificates[1]
        if not all(np.array_equal(a.T[lost.ravel()], b) for a, b in zip(boxes, (cells.low, cells.high), strict=True)):
            return False
    if (polytope := largest.inner_polytope if largest else None) is not None and not _spans(
        region.certificates[-1], polytope
    ):
        return False
    again = _relabelled(region, region.certificates, lost)
    return all(np.array_equal(again[name], getattr(region, name)) for name in ("labels", "proven"))


def _spans(claim: Any, polytope: Polytope) -> bool:
    """Whether the certificate's hull is the polytope, to rounding."""
    if not isinstance(claim, claims.HullCertificate) or claim.vertices.shape != polytope.vertices.shape:
        return False
    gaps = np.abs((claim.vertices[:, None] - polytope.vertices) / polytope.scale).max(2).min(0)
    rays, (down, up) = polytope.rays / polytope.scale, claim.open_sides.T
    return bool(gaps.max() <= HULL_ROUNDING / 10 and ((down | (rays > -1e-12)) & (up | (rays < 1e-12))).all())


def _states(region: FeasibilityMap) -> Floats:
    if region.setup.goal:
        raise ModelError("proofs are of safety for ever; make the map with no target and no duration.")
    if region.labels.size > _MOST_NODES:
        raise ModelError(f"a map to certify may have {_MOST_NODES:,} nodes; use a coarser grid or a slice.")
    return region.columns(np.arange(region.labels.size))


def _relabelled(region: FeasibilityMap, certificates: tuple[Any, ...], lost_cells: Mask | None) -> dict[str, Any]:
    """The map's fields. A proof overrules what was observed."""
    states, problem = _states(region), region.problem
    lost = np.zeros(states.shape[1], bool) if lost_cells is None else among(problem, lost_cells, states)
    safe = np.zeros_like(lost)
    for claim in certificates:
        if isinstance(claim, claims.InnerCertificate):
            safe |= among(problem, claim.steps > 0, states)
        elif isinstance(claim, claims.ArrivalCertificate):
            safe |= _listed(states, claim.states)
        elif isinstance(claim, claims.LossCertificate):
            lost |= _listed(states, claim.low[(claim.low == claim.high).all(1)])
    free = region.labels != Label.VIOLATING
    lost, safe = lost.reshape(free.shape) & free, safe.reshape(free.shape) & free
    labels = np.select([lost, safe], [Label.INFEASIBLE, Label.ENDLESS], region.labels).astype(region.labels.dtype)
    lost_at = np.select([safe, lost & (lost_cells is None)], [-1, 0], region.lost_at).astype(region.lost_at.dtype)
    changes = {"labels": labels, "lost_at": lost_at, "proven": region.proven | lost | safe}
    changes["ifr"] = (region.ifr | safe) & ~lost
    return {field.name: getattr(region, field.name) for field in fields(FeasibilityMap)} | changes


def _listed(states: Floats, rows: Floats) -> Mask:
    known = set(map(tuple, rows.tolist()))
    return np.array([state in known for state in map(tuple, states.T.tolist())], bool)


def _imposed_steps(region: FeasibilityMap) -> int:
    """For how many steps every plan of the map's MPC must keep the real constraints on the state."""
    mpc, model = region.setup.controller, lowered(region.problem)
    if not isinstance(mpc, MPC) or mpc.constraints is not None or region.setup.fallback is not None:
        return 0
    mpc = mpc.bound(model.plant)
    forms = [limit.form or mpc for limit in model.limits if not limit.has_input]
    hard = all(own.form == "pointwise" or (own.form == "barrier" and own.rows == "each") for own in forms)
    return int(mpc.steps or mpc.horizon) if hard else 0


def _policy(region: FeasibilityMap) -> tuple[sp.Expr, ...] | None:
    """The formulas of an explicit policy that was followed under the nominal disturbances."""
    setup, plant = region.setup, region.problem.plant
    law, true = setup.controller, (setup.true or setup.problem).plant
    if isinstance(law, HjbSolution) and not any(state.periodic for state in plant.states):
        law = tuple(law.policy)
    if not (isinstance(law, tuple) and region.closed_loop and setup.fallback is None):
        return None
    if callable(setup.disturbance) or not np.array_equal(setup.disturbance, true.nominal):
        return None
    if (true.x, true.bounds.tolist()) != (plant.x, plant.bounds.tolist()):
        return None
    return tuple(rational(plant.bind(formula)) for formula in law)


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
    for count in range(_ARRIVAL_STEPS):
        rows = where.plain(low, high)[1]
        steps[active[arrived := (rows < 0).all(0)]] = count
        low, high = step.plain(low, high)
        going = ~arrived & (high[n:] < 0).all(0) & np.isfinite(high).all(0)
        going &= (rows[1:].reshape(2, n, -1)[:, turns] < 0).all((0, 1))  # the map wraps a run that turns over
        active, low, high = active[going], low[:n, going], high[:n, going]
        if not active.size:
            break
    return [claims.ArrivalCertificate(level, starts.T[steps >= 0], steps[steps >= 0])]
