"""The check of a barrier function."""

from typing import Any

import numpy as np
import sympy as sp

from feasym.solvers.proofs.checker import claims
from feasym.solvers.proofs.checker.cells import (
    Cells,
    Motion,
    RejectedError,
    all_negative,
    any_of,
    any_positive,
    confirm,
    dot,
    require,
    tiles,
)
from feasym.solvers.proofs.checker.formulas import Formulas, smaller
from feasym.solvers.proofs.checker.intervals import Interval, exactly
from feasym.symbolic.algebra import exact


def check_barrier(claim: claims.BarrierCertificate) -> int:
    problem, motion = claim.problem, Motion(claim.problem, claim.sampling)
    plant, w, (rate,) = problem.plant, motion.disturbances, Formulas([], [exact(claim.rate)])()
    continuous, count = motion.method == "continuous", len(claim.functions)
    rows = [*claim.functions, *(h for h in claims.rows(problem, False) if h not in claim.functions)]
    rows += claims.seams(problem, claim.functions)
    require(claim.rate > 0 and (continuous or claim.rate <= 1), "its rate is out of range")
    require(not continuous or all(map(claims.is_smooth, claim.functions)), "its function is not smooth")
    values = Formulas(plant.x, rows)
    gradients = [
        Formulas(plant.x, [sp.diff(h, x) for x in plant.x]) if continuous and claims.is_smooth(h) else None
        for h in rows
    ]
    policy = None if claim.policy is None else Formulas(plant.x, claims.within_bounds(plant, claim.policy))

    def conditions(x: Any, cells: Cells) -> list[Any]:
        u, now = policy(x) if policy else motion.bounded(map(Interval, claim.inputs[cells.index].T)), values(x)
        if continuous:
            f = motion.rate(x, u, w)
            kept = [
                dot(gradient(x), f) + h * rate if gradient else h for h, gradient in zip(now, gradients, strict=True)
            ]
            kept[count:] = map(smaller, kept[count:], now[count:], strict=True)
        else:
            kept = values(motion.step(x, u, w))
            kept[:count] = [after - h * (1 - rate) for after, h in zip(kept[:count], now[:count], strict=True)]
        return kept + motion.input_rows(x, u, w)

    settled, axes = any_of((lambda x, _: values(x), any_positive), (conditions, all_negative)), np.arange(len(plant.x))
    confirm(settled, tiles(claims.outward(plant.window), claim.cells, axes), axes, "does not meet the conditions")
    return len(claim.cells)


@exactly()
def is_empty(claim: claims.BarrierCertificate) -> bool:
    """Whether each state of the window is shown to break a constraint or to have some B > 0."""
    plant = claim.problem.plant
    values, axes = Formulas(plant.x, [*claim.functions, *claims.rows(claim.problem, False)]), np.arange(len(plant.x))
    cells = tiles(claims.outward(plant.window), claim.cells, axes)
    try:
        confirm(any_of((lambda x, _: values(x), any_positive)), cells, axes, "may meet the set")
    except RejectedError:
        return False
    return True
