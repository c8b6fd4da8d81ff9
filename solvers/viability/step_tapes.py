"""The step of a plant and its constraints, as the interval bounds take them."""

from functools import lru_cache

import casadi as ca
import numpy as np

from feasym.codegen.intervals.tape import Tape
from feasym.codegen.program import Program
from feasym.solvers.core.model import Model
from feasym.solvers.core.tolerance import TOLERANCE
from feasym.solvers.loop.between import between_of
from feasym.solvers.viability.bounds import Step
from feasym.solvers.viability.game import relevant_states, sampled


@lru_cache(maxsize=16)
def bounded_step(model: Model, step: float | None) -> Step:
    """Its rows are the constraints now, and those that matter between samples at any share s of the step.

    With no `step` of the plant's own those are all, on a parabola through the step's middle. Else they are the
    curved ones, on the chord, since a run may not go through them.
    """
    held, s, relevant = sampled(model, step), ca.SX.sym("s"), relevant_states(model)
    ranges, w = model.plant.ranges(model.plant.disturbances).reshape(-1, 2), held.w
    rows = held.h / ca.DM(model.limit_scales) - TOLERANCE / 10 if model.limits else ca.SX(0, 1)
    within = np.ones(len(model.limits), bool) if step else model.on_state & ~model.flat & bool(between_of(model, True))
    if within.any():
        point = held.x + s * (motion := _motion(held))
        if step:
            half = sampled(model, step / 2)
            point += 4 * s * (1 - s) * (half.function(_motion(half))(held.x, held.u, w, half.values, 0.0) - motion / 2)
        rows = ca.vertcat(rows, ca.substitute(rows[np.flatnonzero(within).tolist()], held.x, held.wrap(point)))
        ranges, w = np.vstack([ranges, [0.0, 1.0]]), ca.vertcat(w, s)
    after = ca.vertcat(*(held.next_state[i] if matters else 0 for i, matters in enumerate(relevant)))
    results = ca.substitute(ca.vertcat(after, rows), held.p, ca.SX(ca.DM(held.values)))
    tape = Tape(Program.of(ca.Function("step", [w, held.x, held.u], [ca.densify(results)])), w.numel() + len(relevant))
    return Step(tape.rows, tape.numbers, tape.results, np.ascontiguousarray(ranges))


def _motion(model: Model) -> ca.SX:
    """x' - x as a sum over the substeps, which is finite for an infinite x wherever the rates are."""
    once, state, motion = model.function(model.substep, model.substep - model.x), model.x, ca.SX.zeros(model.x.shape)
    for _ in range(model.sampling[1]):
        state, change = once(state, model.u, model.w, model.p, model.t)
        motion += change
    return motion
