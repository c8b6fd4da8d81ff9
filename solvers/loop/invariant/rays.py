"""Cones in which each state keeps its direction for ever, or stays where it is, as a car on an open road does.

Let B be the box that has [x, ∞) for each rising state, (-∞, x] for each falling one, and x for the others. If bounds
on the input over B give each state's velocity its sign on all of B, the run stays in B, and so in the cone of those
velocities. It is endless if no constraint, real or predicted, binds on that cone.
"""

from functools import cached_property

import numpy as np

from feasym.solvers.control.controller import Entered, Memory
from feasym.solvers.core.arrays import Floats, Mask, describe
from feasym.solvers.core.model import Kernel, Model
from feasym.solvers.core.tolerance import TOLERANCE
from feasym.solvers.loop.invariant.conditions import Conditions


def onward(model: Model, states: Floats, signs: Floats) -> tuple[Floats, Floats]:
    """The box that states with these directions stay in. An angle that turns takes all its values."""
    low, high = np.where(signs < 0, -np.inf, states), np.where(signs > 0, np.inf, states)
    for index in model.periodic:
        low[index, signs[index] != 0], high[index, signs[index] != 0] = model.window[index]
    return low, high


def keep_direction(model: Model, signs: Floats, slowest: Floats, fastest: Floats) -> Mask:
    """(state, box): whether bounds on the velocity keep a state in its `onward` box."""
    kept = ((signs < 0) | (slowest >= 0)) & ((signs > 0) | (fastest <= 0))
    kept[model.periodic] |= signs[model.periodic] != 0
    return np.asarray(kept & (slowest <= fastest))


def heading(model: Model, signs: Floats) -> str:
    moving = [
        (x, sign, index in model.periodic)
        for index, (x, sign) in enumerate(zip(model.plant.x, signs, strict=True))
        if sign
    ]
    return " and ".join(f"{x} {'turns' if turns else 'rises' if sign > 0 else 'falls'}" for x, sign, turns in moving)


class Rays:
    def __init__(self, conditions: Conditions) -> None:
        self.conditions, self.loop, self.model = conditions, conditions.loop, conditions.model

    def entered(self, states: Floats, inputs: Floats, memory: Memory) -> Entered | None:
        """`inputs` are the last ones, which suggest the directions."""
        conditions, model = self.conditions, self.model
        if self.loop.law is None:
            if (now := self.loop.controller.input_bounds(states, states, memory)) is None:
                return None
            runs = np.flatnonzero(np.isfinite(now[0]).all(0))
        else:
            runs = np.arange(states.shape[1])
        if not len(runs):
            return None
        x = states.take(runs, 1)
        signs = np.sign(np.nan_to_num(self._drift(x, inputs.take(runs, 1), conditions.disturbances.mean(0))))
        box = onward(model, x, signs)
        bounds = self._inputs(*box, memory.take(runs, 1))
        velocities = conditions.velocities(*conditions.ends(box, bounds))
        clear = np.asarray(keep_direction(model, signs, *velocities).all(0) & (bounds[0] <= bounds[1]).all(0))
        if clear.any():
            low, high = (end[:, clear] for end in conditions.ends((x, x), bounds))
            cone = velocities[0][:, clear], velocities[1][:, clear]
            holds = (conditions.every_row.highest(low, high, cone=cone) <= TOLERANCE).all(0)
            if conditions.predicted is not None:
                holds &= (conditions.predicted[0].highest(low, high, cone=cone) <= 0).all(0)
            clear[clear] = holds
        inside = np.zeros(states.shape[1], bool)
        inside[runs[clear]] = True

        def name(column: int) -> str:
            start, way = describe(model.plant.x, states[:, column]), heading(model, signs[:, runs.searchsorted(column)])
            return f"a ray from {start}, on which {way} for ever" if way else f"a state of rest, {start}"

        return Entered(inside, True, name)

    def _inputs(self, low: Floats, high: Floats, memory: Memory) -> tuple[Floats, Floats]:
        if self.loop.law is not None:
            return self.conditions.inputs(low, high)
        bounds, limits = self.loop.controller.input_bounds(low, high, memory), self.model.bounds.T[:, :, None]
        assert bounds is not None
        return np.clip(bounds[0], *limits), np.clip(bounds[1], *limits)

    @cached_property
    def _drift(self) -> Kernel:
        return self.model.kernel(self.model.drift)
