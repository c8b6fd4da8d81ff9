"""Checks of inner sets and of invariant hulls."""

from functools import partial, reduce
from typing import Any

import numpy as np

from feasym.solvers.proofs.checker import claims
from feasym.solvers.proofs.checker.cells import Cells, Motion, all_negative, any_of, confirm, require
from feasym.solvers.proofs.checker.claims import Mask
from feasym.solvers.proofs.checker.formulas import Jet, gradient_of, larger
from feasym.solvers.proofs.checker.intervals import ONE, ZERO, Interval, power, stack


def check_inner(claim: claims.InnerCertificate) -> int:
    motion, plant, inside = Motion(claim.problem, claim.sampling), claim.problem.plant, claim.steps > 0
    n, w, starts = len(plant.x), motion.disturbances, list(map(Interval, plant.window[:, 0]))
    require(motion.method != "continuous" and inside.ndim == n, "it is not a grid for the sampled plant")
    require(claims.repeats(claim.problem), "the model does not repeat with its periodic states")
    widths = [(high - low) / count for high, low, count in zip(plant.window[:, 1], starts, inside.shape, strict=True)]
    counts, turns = np.array(inside.shape)[:, None], np.array([state.periodic for state in plant.states])[:, None]
    # How many cells outside the set lie before each corner. A periodic state has a turn more on either side.
    missing = reduce(np.cumsum, range(n), np.pad(np.tile(~inside, 1 + 2 * turns[:, 0]), [(1, 0)] * n))

    def run(steps: int, position: Any, cells: Cells) -> list[Any]:
        """Where it ends, counted in cells as `position` is, and then the constraints on the way."""
        x, rows = [at * width + start for at, width, start in zip(position, widths, starts, strict=True)], []
        held = motion.bounded(map(Interval, claim.inputs[np.unravel_index(cells.index, inside.shape)].T))
        for _ in range(steps):
            rows += motion.rows(x, held, w)
            x = motion.step(x, held, w)
        return [(at - start) * power(width, -1) for at, width, start in zip(x, widths, starts, strict=True)] + rows

    def returns(bounds: Interval, _: Cells) -> Mask:
        first, last = (np.floor(end[:n]) + counts * turns for end in (bounds.low, bounds.high))
        within = ((first >= 0) & (last < counts * (1 + 2 * turns))).all(0)
        corners = (np.where(within, np.where(signs[:, None] > 0, last + 1, first), 0) for signs in all_signs)
        total = sum(s.prod() * missing[tuple(at.astype(int))] for s, at in zip(all_signs, corners, strict=True))
        return within & (total == 0) & all_negative(bounds[n:])

    all_signs = claims.corner_signs(n)
    for steps in np.unique(claim.steps[inside]).tolist():
        index = np.flatnonzero(claim.steps == steps)
        low = np.array(np.unravel_index(index, inside.shape), float)
        cells = Cells(low, low + 1, index, np.zeros_like(index))
        confirm(any_of((partial(run, steps), returns)), cells, np.arange(n), "of the grid does not return safely")
    return int(inside.sum())


def check_hull(claim: claims.HullCertificate) -> int:
    """The plant and the constraints are affine, so what holds at the points and along the sides holds on the hull."""
    problem, motion, plant = claim.problem, Motion(claim.problem, claim.sampling), claim.problem.plant
    affine = plant.is_linear and plant.degree(*claims.rows(problem, False), *claims.rows(problem, True)) <= 1
    require(affine and not any(state.periodic for state in plant.states), "its model is not linear")
    require(motion.method != "continuous", "it is not one of the sampled plant")
    require((claim.weights >= 0).all() and (claim.radii > 0).all(), "a weight or a radius is negative")
    n, centre, spokes = len(plant.x), Interval(claim.centre), np.diag(claim.radii)
    count, ends = len(claim.vertices) + 2 * n, claims.outward(plant.ranges(plant.disturbances))
    points = Interval(np.vstack([claim.vertices, np.tile(claim.centre, (2 * n, 1))]))
    points += Interval(np.vstack([0 * claim.vertices, spokes, -spokes]))
    x, u = [points[:, i] for i in range(n)], motion.bounded(map(Interval, claim.inputs.T))
    corners = [list(map(Interval, w)) for w in np.where(claims.corner_signs(len(ends)) > 0, ends[:, 1], ends[:, 0])]

    for w, weights in zip(corners, claim.weights.transpose(1, 0, 2), strict=True):
        total, offsets = ZERO, stack(motion.step(x, u, w), count) - centre[:, None]
        for vertex in np.argsort(-weights)[:, : np.count_nonzero(weights, 1).max()].T:  # few weights are not 0
            weight = Interval(weights[np.arange(count), vertex])
            total, offsets = total + weight, offsets - weight * (Interval(claim.vertices[vertex].T) - centre[:, None])
        for i, (down, up) in enumerate(claim.open_sides.reshape(n, 2)):  # a move along an open side is free
            shortfall = larger(ZERO if down else -offsets[i], ZERO) + larger(ZERO if up else offsets[i], ZERO)
            total += shortfall * power(Interval(claim.radii[i]), -1)
        require(all_negative(stack([total - 1, *motion.rows(x, u, w)], count)).all(), "a point does not stay safely")

    for state, up in np.argwhere(claim.open_sides).tolist():
        along = [Jet(ZERO, ONE if up else -ONE) if i == state else ZERO for i in range(n)], [ZERO] * len(u), corners[0]
        fault = f"the set does not go on for ever along {plant.x[state]}"
        require(all(gradient_of(row).high <= 0 for row in motion.rows(*along)), fault)
        for change, (may_fall, may_rise) in zip(map(gradient_of, motion.step(*along)), claim.open_sides, strict=True):
            require((may_fall or change.low >= 0) and (may_rise or change.high <= 0), fault)
    return count
