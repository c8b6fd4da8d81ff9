"""Checks of inner sets, of invariant hulls and of lost boxes."""

import math
from functools import partial
from typing import Any

import numpy as np
from flint import arb

from feasym.solvers.proofs.checker import claims
from feasym.solvers.proofs.checker.balls import ZERO, Formulas, ball, jets, larger, partial_of, smaller, verified
from feasym.solvers.proofs.checker.cells import Motion, holds, place, require, tiles


def check_inner(claim: claims.InnerCertificate) -> int:
    motion, plant, inside = Motion(claim.problem, claim.sampling), claim.problem.plant, claim.steps > 0
    n, w, starts = len(plant.x), motion.disturbances, list(map(arb, plant.window[:, 0]))
    require(motion.method != "continuous" and inside.ndim == n, "it is not a grid for the sampled plant")
    require(claims.repeats(claim.problem), "the model does not repeat with its periodic states")
    widths = [(arb(high) - low) / count for (low, high), count in zip(plant.window, inside.shape, strict=True)]

    def run(position: Any) -> list[Any]:
        """Where it ends, counted in cells as `position` is, and then the constraints on the way."""
        x, rows = [at * width + start for at, width, start in zip(position, widths, starts, strict=True)], []
        for _ in range(claim.steps[cell]):
            rows += motion.rows(x, held, w)
            x = motion.step(x, held, w)
        return [(state - start) * (1 / width) for state, width, start in zip(x, widths, starts, strict=True)] + rows

    def returns(bounds: Any) -> bool:
        reached = []
        for end, count, state in zip(bounds[:n], inside.shape, plant.states, strict=True):
            if not (-count < end < 2 * count if state.periodic else 0 < end < count):
                return False
            reached.append(
                np.arange(math.floor(float(end.lower()) - 1e-9), math.floor(float(end.upper()) + 1e-9) + 1) % count
            )
        return all(row < 0 for row in bounds[n:]) and bool(inside[np.ix_(*reached)].all())

    for cell in map(tuple, np.argwhere(inside).tolist()):
        held, sides = motion.bounded(map(arb, claim.inputs[cell])), [(float(i), i + 1.0) for i in cell]
        require(holds(lambda box: verified(run, box, returns), sides, range(n)), f"cell {cell} does not return safely")
    return int(inside.sum())


def check_hull(claim: claims.HullCertificate) -> int:
    """The plant and the constraints are affine, so what holds at the points and along the sides holds on the hull."""
    problem, motion, plant = claim.problem, Motion(claim.problem, claim.sampling), claim.problem.plant
    affine = plant.is_linear and plant.degree(*claims.rows(problem, False), *claims.rows(problem, True)) <= 1
    require(affine and not any(state.periodic for state in plant.states), "its model is not linear")
    require(motion.method != "continuous", "it is not one of the sampled plant")
    require((claim.weights >= 0).all() and (claim.radii > 0).all(), "a weight or a radius is negative")
    n, centre, radii = len(plant.x), list(map(arb, claim.centre)), list(map(arb, claim.radii))
    points = [list(map(arb, vertex)) for vertex in claim.vertices]
    points += [[*centre[:i], centre[i] + sign * radii[i], *centre[i + 1 :]] for sign in (1, -1) for i in range(n)]
    ends = claims.outward(plant.ranges(plant.disturbances))
    corners = [list(map(arb, w)) for w in np.where(claims.corner_signs(len(ends)) > 0, ends[:, 1], ends[:, 0])]

    def shortfall(offset: Any, state: int) -> Any:
        """What is left of an offset after a move along the open sides."""
        down, up = claim.open_sides[state]
        return larger(ZERO if down else -offset, ZERO) + larger(ZERO if up else offset, ZERO)

    for index, (x, inputs, each) in enumerate(zip(points, claim.inputs, claim.weights, strict=True)):
        u = motion.bounded(map(arb, inputs))
        for w, weights in zip(corners, each, strict=True):
            used = [(arb(weights[k]), points[k]) for k in np.flatnonzero(weights)]
            total = sum((weight for weight, _ in used), ZERO)
            for i, after in enumerate(motion.step(x, u, w)):
                offset = after - centre[i] - sum((weight * (at[i] - centre[i]) for weight, at in used), ZERO)
                total += shortfall(offset, i) / radii[i]
            require(total < 1 and all(row < 0 for row in motion.rows(x, u, w)), f"point {index} does not stay safely")

    varied = jets(centre), [ZERO] * len(plant.u), corners[0]
    for state, up in np.argwhere(claim.open_sides).tolist():
        sign, fault = 2 * up - 1, f"the set does not go on for ever along {plant.x[state]}"
        require(all(sign * partial_of(row, state) <= 0 for row in motion.rows(*varied)), fault)
        for i, after in enumerate(motion.step(*varied)):
            derivative, (may_fall, may_rise) = sign * partial_of(after, state), claim.open_sides[i]
            require((may_fall or derivative >= 0) and (may_rise or derivative <= 0), fault)
    return len(points)


def check_losses(claim: claims.LossCertificate) -> int:
    motion, plant = Motion(claim.problem, claim.sampling), claim.problem.plant
    m, schedule, bounds = len(plant.u), claim.schedule.tolist(), claims.outward(plant.bounds).tolist()
    require(motion.method != "continuous", "it is not one of the sampled plant")
    require(min(schedule, default=0) >= 0, "its schedule names no input")
    fences: list[Any] = [
        (i, smaller if above else larger, *Formulas([], [at])()) for i, above, at in claims.fences(claim.problem)
    ]
    divided, whole = max(schedule, default=-1) // max(m, 1) + 1, [ball(*ends) for ends in bounds]

    def lost(start: Any, steps: int, inputs: Any) -> bool:
        x = list(start)
        for step in range(steps + 1):
            if any(row > 0 for row in motion.state_rows(x, motion.nominal)):
                return True
            for index, cut, limit in fences:  # what lies beyond a fence is lost already
                x[index] = cut(x[index], limit)
            x = motion.step(x, inputs[step * m : (step + 1) * m] or whole, motion.nominal)
        return False

    order = np.argsort(claim.owners, kind="stable")
    groups = np.split(claim.cells[order], np.searchsorted(claim.owners[order], np.arange(1, len(claim.steps))))
    for owner, steps in enumerate(claim.steps.tolist()):
        start = [ball(*ends) for ends in zip(claim.low[owner], claim.high[owner], strict=True)]
        for path, sides in tiles(bounds * divided, groups[owner], schedule):
            require(
                holds(partial(lost, start, steps), sides, schedule, path),
                f"{place(path, sides)} of box {owner} is not shown to be lost",
            )
    return len(claim.cells)
