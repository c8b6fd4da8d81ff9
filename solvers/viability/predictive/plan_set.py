"""The states from which a plan is found that leads into a verified invariant set."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from feasym.solvers.control.controller import Status
from feasym.solvers.core.arrays import Floats, Mask
from feasym.solvers.core.model import Model, lowered
from feasym.solvers.core.tolerance import TOLERANCE
from feasym.solvers.viability.predictive.losses import Losses
from feasym.solvers.viability.predictive.planner import Planner
from feasym.solvers.viability.predictive.terminal import terminal_sets
from feasym.solvers.viability.safe_set import MARGIN, SafeSet
from feasym.symbolic.errors import ModelError
from feasym.symbolic.problem import Problem

if TYPE_CHECKING:
    from feasym.solvers.viability.predictive.check import Checker, Plan

ROOM = MARGIN / 2  # what a new plan keeps from every limit. Round-off may use it up later.
_LEAST_HORIZON = 30
_CHUNK = 512


@dataclass(frozen=True, eq=False, repr=False)
class PlanSet(SafeSet):
    """A plan has up to `horizon` inputs, and a terminal law after them."""

    problem: Problem
    horizon: int

    @classmethod
    def of(cls, problem: Problem, horizon: int | None = None) -> PlanSet:
        model = lowered(problem)
        model.dt  # noqa: B018 (refuses a plant with no step)
        if model.plant.disturbances:
            raise ModelError(
                "[disturbances]: a plan is checked for one course of the plant, and has no tube that holds them all; "
                "remove them, or use a barrier, or largest_efr on up to five states."
            )
        if terminal_sets(model) is None:
            raise ModelError(
                "[setpoint]: plans must end at an equilibrium that an LQR holds with room to every limit, and none was "
                "verified; state one, or use a barrier, or largest_efr on up to five states."
            )
        return cls(problem, horizon or _usual_horizon(model))

    @cached_property
    def checker(self) -> Checker:
        from feasym.solvers.viability.predictive.check import Checker  # it imports Numba, which is slow

        sets = terminal_sets(lowered(self.problem))
        assert sets is not None
        return Checker(sets)

    def violation(self, states: Floats) -> Floats:
        """Above 0, or NaN, where a state itself breaks a constraint."""
        model = self.checker.model
        return np.asarray(model.excess(states)[model.on_state].max(0, initial=-np.inf) - TOLERANCE)

    def search(self, states: Floats) -> Iterator[Plan | None]:
        """For each state, the terminal law alone, or else the solver's plan. No state sways another's."""
        checker, none = self.checker, np.empty((0, len(self.problem.plant.inputs)))
        for start in range(0, states.shape[1], _CHUNK):
            part = states[:, start : start + _CHUNK].T
            plans = [checker.plan(x, none, checker.sets.near(x), -ROOM) for x in part]
            if self.problem.plant.inputs and (left := [index for index, plan in enumerate(plans) if plan is None]):
                planner = self._planner
                action = planner.search(part[left].T)
                for index, solution, status in zip(left, action.memory.T, action.status, strict=True):
                    cell = checker.sets.near(planner.end(solution)) if status == Status.SOLVED else None
                    plans[index] = checker.plan(part[index], planner.inputs(solution), cell, -ROOM)
            yield from plans

    def margin(self, states: Floats) -> Floats:
        """The largest scaled constraint along the plan that is found; infinite if there is none."""
        margins = np.nan_to_num(self.violation(states), nan=np.inf)
        allowed = np.flatnonzero(margins <= 0)
        found = [plan.excess + ROOM if plan else np.inf for plan in self.search(states[:, allowed])]
        margins[allowed] = np.maximum(margins[allowed], found)
        return margins

    def safest(self, states: Floats) -> Floats:
        inputs = np.empty((len(self.problem.plant.inputs), states.shape[1]))
        for index, plan in enumerate(self.search(states)):
            inputs[:, index] = plan.first if plan else self.least_violating(states[:, index])
        return inputs

    def least_violating(self, state: Floats) -> Floats:
        model = self.checker.model
        return (
            np.clip(self._soft_planner.search(state[:, None]).inputs[:, 0], *model.bounds.T)
            if model.plant.inputs
            else model.idle
        )

    def decide(self, states: Floats) -> tuple[Mask, Mask]:
        lost = self._losses.within(states, self.horizon)
        inside = ~lost
        inside[inside] = self.margin(states[:, inside]) <= 0
        return inside, lost

    @cached_property
    def _planner(self) -> Planner:
        return Planner(self.checker.sets, self.horizon, MARGIN, soft=False)

    @cached_property
    def _soft_planner(self) -> Planner:
        return Planner(self.checker.sets, self.horizon, MARGIN, soft=True)

    @cached_property
    def _losses(self) -> Losses:
        return Losses(lowered(self.problem))


def _usual_horizon(model: Model) -> int:
    """Longer than the MPC's, since a plan must also stop; but too short to amplify round-off beyond `ROOM`."""
    mpc = model.problem.mpc
    wanted = max(_LEAST_HORIZON, 3 * mpc.bound(model.plant).horizon // 2 if mpc else 0)
    growth = math.log(model.growth)
    return wanted if growth == 0 else max(1, min(wanted, int(math.log(ROOM / model.scales.noise) / growth)))
