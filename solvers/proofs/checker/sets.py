"""Checks of inner sets and of lost boxes."""

import math
from functools import partial
from typing import Any

import numpy as np
from flint import arb

from feasym.solvers.proofs.checker import claims
from feasym.solvers.proofs.checker.balls import Formulas, ball, larger, smaller, verified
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
