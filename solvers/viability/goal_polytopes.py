"""Where a linear plant can reach a polyhedral target safely, or stay safe for a time."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from feasym.solvers.control.controller import Status
from feasym.solvers.core.affine import affine_system
from feasym.solvers.core.arrays import Floats, Ints, Mask
from feasym.solvers.core.goal import Goal
from feasym.solvers.core.model import Model
from feasym.solvers.core.polyhedra import Shape
from feasym.solvers.core.polytope import Polytope
from feasym.solvers.core.recursion import stages
from feasym.solvers.core.tolerance import TOLERANCE
from feasym.solvers.viability.polytope_set import PolytopeSet
from feasym.solvers.viability.safe_set import SafeSet
from feasym.symbolic.problem import Problem

_MOST_STEPS = 1000  # to a target with no duration
_LONGEST_PLAN = 200


@dataclass(frozen=True, eq=False, repr=False)
class GoalPolytopes(SafeSet):
    """The set is the union of `sure`. With a target, `sure[k]` reaches it in k steps; without, the last lasts.

    aims: for each of `sure`, where its next state must be.
    possible: a state in none of these is lost.
    horizon: if not 0, the facets were too many, and a plan of that length decides the states in between.
    """

    problem: Problem
    sure: tuple[Polytope, ...]
    aims: tuple[Polytope, ...]
    possible: tuple[Polytope, ...]
    has_target: bool
    horizon: int = 0
    polyhedral = True

    @classmethod
    def of(cls, model: Model, goal: Goal) -> GoalPolytopes:
        return _reaching(model, goal) if goal.target else _lasting(model, goal.steps(model.dt) or 0)

    @property
    def polytopes(self) -> tuple[Polytope, Polytope] | None:
        return None if self.has_target else (self.sure[0], self.possible[0])

    def margin(self, states: Floats) -> Floats:
        margin = self._stage(states)[0]
        if self.horizon:
            gap = np.flatnonzero((margin > 0) & (self.possible[0].excess(states) <= 0))
            margin[gap[self._planner.lasting(states[:, gap]).status == Status.SOLVED]] = 0.0
        return margin

    def decide(self, states: Floats) -> tuple[Mask, Mask]:
        inside = self.margin(states) <= 0
        lost = ~inside
        for polytope in self.possible:
            lost[lost] = polytope.excess(states[:, lost]) > TOLERANCE / 10
        if self.horizon:
            gap = ~(inside | lost)
            lost[gap] = self._planner.lasting(states[:, gap]).status == Status.PROVEN_INFEASIBLE
        return inside, lost

    def safest(self, states: Floats) -> Floats:
        margin, stage = self._stage(states)
        inputs = np.empty((len(self.problem.plant.inputs), states.shape[1]))
        for index in np.unique(stage):
            aim = PolytopeSet(self.problem, self.aims[index], self.aims[index])
            inputs[:, stage == index] = aim.safest(states[:, stage == index])
        if self.horizon:
            plans = self._planner.lasting(states[:, margin > 0])
            inputs[:, margin > 0] = np.where(plans.status == Status.SOLVED, plans.inputs, inputs[:, margin > 0])
        return inputs

    def _stage(self, states: Floats) -> tuple[Floats, Ints]:
        """The first of `sure` that holds each state, or else the nearest, and the excess over it."""
        margin, stage = np.full(states.shape[1], np.inf), np.zeros(states.shape[1], int)
        for index, polytope in enumerate(self.sure):
            left = np.flatnonzero(margin > 0)
            excess = polytope.excess(states[:, left])
            nearer = excess < margin[left]
            margin[left[nearer]], stage[left[nearer]] = excess[nearer], index
        return margin, stage

    @cached_property
    def _planner(self) -> PolytopeSet:
        return PolytopeSet(self.problem, self.sure[0], self.possible[0], self.horizon)


def _allowed(model: Model, robust: bool = True) -> Shape:
    system = affine_system(model, robust)
    return Shape.of(system.limits[: len(model.limits)][model.on_state][:, [*range(system.n), -1]])


def _lasting(model: Model, steps: int) -> GoalPolytopes:
    system = affine_system(model)
    shapes, complete = stages(system, _allowed(model), steps, model.scales.noise)
    outer = Polytope.of(shapes[-1], model.scales, "exact" if complete else "outer")
    if complete:
        aim = shapes[-2] if len(shapes) > steps or (len(shapes) > 1 and shapes[-1].empty) else shapes[-1]
        return GoalPolytopes(model.problem, (outer,), (Polytope.of(aim, model.scales),), (outer,), False)
    planned = steps <= _LONGEST_PLAN and len(model.bounds) and not system.spread.any()
    inner = replace(PolytopeSet.of(model, None).inner, bound="inner")
    return GoalPolytopes(model.problem, (inner,), (inner,), (outer,), False, steps if planned else 0)


def _reaching(model: Model, goal: Goal) -> GoalPolytopes:
    scales, steps = model.scales, goal.steps(model.dt)
    target = model.affine(goal.distance(model))[:, [*range(len(model.window)), -1]]

    def arriving(robust: bool) -> tuple[tuple[Polytope, ...], bool]:
        first = _allowed(model, robust).cut(target)
        shapes, complete = stages(affine_system(model, robust), first, steps or _MOST_STEPS, scales.noise)
        return tuple(Polytope.of(s, scales) for s in shapes), complete and bool(steps or len(shapes) <= _MOST_STEPS)

    sure, complete = arriving(True)
    # Disturbances may shift the step of arrival, so only what fails without them is lost.
    possible, complete = arriving(False) if model.plant.disturbances else (sure, complete)
    if not complete:  # any later arrival must last until then
        lasting, _ = stages(affine_system(model, False), _allowed(model, False), len(possible) - 1, scales.noise)
        possible += (Polytope.of(lasting[-1], scales, "outer"),)
    return GoalPolytopes(model.problem, sure, (sure[0], *sure[:-1]), possible, True)
