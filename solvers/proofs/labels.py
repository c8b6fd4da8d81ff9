"""Which of a map's labels its certificates cover. Only those are `proven` in a certified map."""

from dataclasses import replace
from typing import Any

import numpy as np
import sympy as sp

from feasym.solvers.core.arrays import Floats, Mask
from feasym.solvers.core.model import lowered
from feasym.solvers.core.polytope import Polytope
from feasym.solvers.feasibility.labelling import Label
from feasym.solvers.feasibility.result import FeasibilityMap
from feasym.solvers.hjb.result import HjbSolution
from feasym.solvers.proofs.checker import claims, runs
from feasym.solvers.proofs.checker.cells import require
from feasym.solvers.proofs.inner import cell_boxes
from feasym.solvers.proofs.levels import rational
from feasym.solvers.proofs.results import HULL_ROUNDING, CertifiedEFR, CertifiedMap
from feasym.symbolic.errors import ModelError
from feasym.symbolic.mpc import MPC
from feasym.symbolic.problem import Problem

RUN_STEPS = 1000
_MOST_NODES = 2_000_000


def relabelled[Map: CertifiedMap | CertifiedEFR](region: Map) -> Map:
    """With the labels that its certificates give, which overrule what was observed.

    A node that breaks a constraint is its own certificate, and so is a policy's run up to its `lost_at`.
    """
    states, labels, lost_at = nodes_of(region).T, region.labels.ravel(), region.lost_at.ravel()
    problem, (safe, lost, shown) = region.setup.true or region.problem, np.zeros((3, len(states)), bool)
    for claim in region.certificates:
        if isinstance(claim, claims.ArrivalCertificate):
            safe |= _listed(states, claim.states)
        elif isinstance(claim, claims.LossCertificate):
            lost |= _listed(states, claim.low[(claim.low == claim.high).all(1)])
    if isinstance(region, CertifiedEFR):
        safe, lost = region.in_inner(states), lost | ~region.in_outer(states)
    elif (policy := explicit_policy(region)) is not None:
        later = (labels == Label.INITIAL) & (lost_at <= RUN_STEPS)
        shown[later] = runs.lost_later(problem, lowered(problem).sampling, policy, states[later], lost_at[later])
    broken = labels == Label.VIOLATING
    shown[broken] = runs.violating(problem, states[broken])
    safe, lost, shown = (each.reshape(region.labels.shape) for each in (safe & ~broken, lost & ~broken, shown))
    at_once = lost & isinstance(region, CertifiedMap)
    return replace(
        region,
        labels=np.select([lost, safe], [Label.INFEASIBLE, Label.ENDLESS], region.labels).astype(labels.dtype),
        lost_at=np.select([safe, at_once], [-1, 0], region.lost_at).astype(lost_at.dtype),
        ifr=(region.ifr | safe) & ~lost,
        proven=lost | safe | shown,
    )


def check_labels(region: CertifiedMap | CertifiedEFR) -> None:
    """That the certificates are about this map's model and controller, and cover each label that it calls proven."""
    fits = _fits_sets(region) if isinstance(region, CertifiedEFR) else _fits_controller(region)
    require(fits, "it is not about this map's model, controller or sets")
    again = relabelled(region)
    same = (np.array_equal(getattr(again, name), getattr(region, name)) for name in ("labels", "ifr", "lost_at"))
    require(all(same), "it does not give this map's labels")
    uncovered = np.count_nonzero(region.proven & ~again.proven)
    require(
        not uncovered, f"it does not cover {uncovered:,} of the labels that are marked proven; certify the map again"
    )


def _fits_controller(region: CertifiedMap) -> bool:
    policy = explicit_policy(region)

    def fits(claim: Any) -> bool:
        if isinstance(claim, claims.LossCertificate):
            return _is_about(claim, region.problem) and int(claim.steps.max(initial=0)) <= imposed_steps(region)
        return (
            isinstance(claim, claims.ArrivalCertificate)
            and policy is not None
            and _is_about(claim.region, region.setup.true or region.problem)
            and all(sp.expand(a - b) == 0 for a, b in zip(policy, claim.region.policy, strict=True))
        )

    return all(map(fits, region.certificates))


def _fits_sets(region: CertifiedEFR) -> bool:
    found, lost, polytope = region.certificates, region.lost_cells, region.inner_polytope
    kinds = [claims.InnerCertificate, *[claims.LossCertificate] * 2, *[claims.HullCertificate] * (polytope is not None)]
    if list(map(type, found)) != kinds or region.setup.true or region.safe_set.problem != region.problem:
        return False
    boxes = np.array(cell_boxes(region.problem.plant, lost.shape)).mT[:, lost.ravel()]
    return (
        all(_is_about(claim, region.problem) for claim in found)
        and np.array_equal(boxes, [found[1].low, found[1].high])
        and (polytope is None or _spans(found[3], polytope))
    )


def _is_about(claim: Any, problem: Problem) -> bool:
    return claim.problem == problem and claim.sampling == lowered(problem).sampling


def _spans(claim: claims.HullCertificate, polytope: Polytope) -> bool:
    """Whether the certificate's hull is the polytope, to rounding."""
    if claim.vertices.shape != polytope.vertices.shape:
        return False
    gaps = (
        np.abs((claim.vertices[:, None] - polytope.vertices) / np.ptp(claim.problem.plant.window, axis=1)).max(2).min(0)
    )
    rays, (down, up) = polytope.rays / polytope.scale, claim.open_sides.T
    return bool(gaps.max() <= HULL_ROUNDING / 10 and ((down | (rays > -1e-12)) & (up | (rays < 1e-12))).all())


def nodes_of(region: FeasibilityMap) -> Floats:
    if region.setup.goal:
        raise ModelError("proofs are of safety for ever; make the map with no target and no duration.")
    if region.labels.size > _MOST_NODES:
        raise ModelError(f"a map to certify may have {_MOST_NODES:,} nodes; use a coarser grid or a slice.")
    return region.columns(np.arange(region.labels.size))


def _listed(states: Floats, rows: Floats) -> Mask:
    known = set(map(tuple, rows.tolist()))
    return np.array([state in known for state in map(tuple, states.tolist())], bool)


def imposed_steps(region: FeasibilityMap) -> int:
    """For how many steps every plan of the map's MPC must keep the real constraints on the state."""
    mpc, model = region.setup.controller, lowered(region.problem)
    if not isinstance(mpc, MPC) or mpc.constraints is not None or region.setup.fallback is not None:
        return 0
    mpc = mpc.bound(model.plant)
    forms = [limit.form or mpc for limit in model.limits if not limit.has_input]
    hard = all(own.form == "pointwise" or (own.form == "barrier" and own.rows == "each") for own in forms)
    return int(mpc.steps or mpc.horizon) if hard else 0


def explicit_policy(region: FeasibilityMap) -> tuple[sp.Expr, ...] | None:
    """The formulas of an explicit policy that was followed under the nominal disturbances."""
    setup, plant = region.setup, region.problem.plant
    law, true = setup.controller, (setup.true or setup.problem).plant
    if isinstance(law, HjbSolution) and not any(state.periodic for state in plant.states):
        law = tuple(law.policy)
    if not (isinstance(law, tuple) and region.closed_loop and setup.fallback is None and true.dt is not None):
        return None
    if callable(setup.disturbance) or not np.array_equal(setup.disturbance, true.nominal):
        return None
    if (true.x, true.bounds.tolist()) != (plant.x, plant.bounds.tolist()):
        return None
    return tuple(rational(plant.bind(formula)) for formula in law)
