"""Checks that follow runs: of a policy from single states, and of all inputs from lost boxes."""

import itertools
from typing import Any

import numpy as np

from feasym.solvers.proofs.checker import claims
from feasym.solvers.proofs.checker.cells import Cells, Motion, all_negative, any_positive, confirm, require, tiles
from feasym.solvers.proofs.checker.claims import Floats, Ints, Mask
from feasym.solvers.proofs.checker.formulas import Formulas, larger, smaller
from feasym.solvers.proofs.checker.intervals import UNDEFINED, Interval, exactly, stack, where
from feasym.solvers.proofs.checker.levels import check_level
from feasym.solvers.proofs.checker.loop import Loop
from feasym.symbolic.algebra import symbols_in
from feasym.symbolic.problem import Problem


def _chosen(x: list[Interval], chosen: Mask) -> list[Interval]:
    kept = stack(x, len(chosen))[:, chosen]
    return list(map(Interval, kept.low, kept.high, strict=True))


def _ends(motion: Motion, policy: Any, states: Floats, steps: Ints) -> tuple[list[Interval], Interval]:
    """Each run's state and constraints after its `steps`.

    They are undefined if it may have broken a constraint earlier, or a periodic state may have turned over.
    """
    plant, x, runs = motion.plant, list(map(Interval, states.T)), np.arange(len(steps))
    law, ends = Formulas(plant.x, claims.within_bounds(plant, policy)), np.full((2, *states.T.shape), np.nan)
    turns = [state.periodic for state in plant.states]
    for step in itertools.count():
        box, u = stack(x, len(runs)), law(x)
        going = ((plant.window[:, :1] <= box.low) & (box.high < plant.window[:, 1:]))[turns].all(0)
        done = going & (steps[runs] == step)
        ends[:, :, runs[done]] = box.low[:, done], box.high[:, done]
        going &= (steps[runs] > step) & box.defined.all(0)
        going &= (stack(motion.rows(x, u, motion.nominal), len(runs)).high <= 0).all(0)
        if not len(runs := runs[going]):
            break
        x = motion.step(_chosen(x, going), _chosen(u, going), motion.nominal)
    x = list(map(Interval, *ends, strict=True))
    return x, where(~np.isnan(ends[0, 0]), stack(motion.rows(x, law(x), motion.nominal), len(steps)), UNDEFINED)


@exactly()
def arriving(claim: claims.ArrivalCertificate) -> Mask:
    """Which runs are shown to be in the region after their steps."""
    loop = Loop(claim.region)
    require(not loop.continuous, "its region is not one of the sampled plant")
    x = _ends(loop.motion, claim.region.policy, claim.states, claim.steps)[0]
    return all_negative(stack([loop.value(x)[0] - claim.region.level, *loop.walls(x)], len(claim.steps)))


def check_arrivals(claim: claims.ArrivalCertificate) -> int:
    count, arrived, window = check_level(claim.region), arriving(claim), claim.problem.plant.window
    require((np.clip(claim.region.window.T, *window.T) == claim.region.window.T).all(), "its window is too wide")
    require(arrived.all(), f"the run from {claim.states[~arrived][:1].ravel().tolist()} does not arrive safely")
    return count + len(claim.steps)


@exactly()
def violating(problem: Problem, states: Floats) -> Mask:
    """Which states, one a row, are shown to break a constraint that holds only states."""
    plant = problem.plant
    rows = Formulas(plant.x, [h for h in claims.rows(problem, False) if symbols_in(h) <= set(plant.x)])
    return any_positive(stack(rows(map(Interval, states.T)), len(states)))


@exactly()
def lost_later(problem: Problem, sampling: claims.Sampling, policy: Any, states: Floats, steps: Ints) -> Mask:
    """Which runs of the policy are shown to break a constraint first at their `steps`."""
    return any_positive(_ends(Motion(problem, sampling), policy, states, steps)[1])


def check_losses(claim: claims.LossCertificate) -> int:
    motion, plant = Motion(claim.problem, claim.sampling), claim.problem.plant
    m, schedule, bounds = len(plant.u), claim.schedule, claims.outward(plant.bounds)
    require(motion.method != "continuous", "it is not one of the sampled plant")
    require(schedule.min(initial=0) >= 0, "its schedule names no input")
    require(len(claim.low) == len(claim.steps) and (claim.low <= claim.high).all(), "its boxes do not fit its steps")
    fences: list[Any] = [
        (i, smaller if above else larger, *Formulas([], [at])()) for i, above, at in claims.fences(claim.problem)
    ]
    divided, whole = int(schedule.max(initial=-1)) // max(m, 1) + 1, [Interval(*ends) for ends in bounds]

    def lost(cells: Cells) -> Mask:
        owners, found = claim.owners[cells.index], np.zeros(len(cells.index), bool)
        x, runs = list(map(Interval, claim.low[owners].T, claim.high[owners].T, strict=True)), np.arange(len(owners))
        for step in range(claim.steps[owners].max() + 1):
            found[runs] = any_positive(stack(motion.state_rows(x, motion.nominal), len(runs)))
            going = ~found[runs] & (claim.steps[owners[runs]] > step)
            if not len(runs := runs[going]):
                break
            x, now = _chosen(x, going), slice(step * m, (step + 1) * m)
            for index, cut, limit in fences:  # what lies beyond a fence is lost already
                x[index] = cut(x[index], limit)
            x = motion.step(
                x,
                list(map(Interval, cells.low[now, runs], cells.high[now, runs], strict=True)) or whole,
                motion.nominal,
            )
        return found

    cells = tiles(np.tile(bounds, (divided, 1)), claim.cells, schedule, claim.owners, len(claim.steps))
    confirm(lost, cells, schedule, "of the inputs is not shown to lose its box")
    return len(claim.cells)
