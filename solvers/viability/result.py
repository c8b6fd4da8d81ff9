"""The largest EFR as a map."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from feasym.codegen.cores import on_threads
from feasym.solvers.core.affine import worst_row
from feasym.solvers.core.arrays import Floats, Ints, Mask, as_states, describe
from feasym.solvers.core.goal import Goal
from feasym.solvers.core.grid import Grid
from feasym.solvers.core.model import lowered
from feasym.solvers.core.polytope import Polytope
from feasym.solvers.core.tolerance import TOLERANCE
from feasym.solvers.feasibility.explain import Explanation, whole_state
from feasym.solvers.feasibility.labelling import Label
from feasym.solvers.feasibility.result import FeasibilityMap
from feasym.solvers.loop.setup import Setup
from feasym.solvers.viability.game import worst_limit
from feasym.solvers.viability.safe_set import SafeSet
from feasym.symbolic.errors import ModelError, shorten

_CHUNK = 2**17
_REASONS = {
    Label.INFEASIBLE: "whatever the inputs, a constraint is broken sooner or later",
    Label.ENDLESS: "some inputs keep the constraints for ever",
    Label.UNKNOWN: "it is too near the boundary, or too far from the window, to be decided",
}

_GOAL_REASONS = {Label.INFEASIBLE: "no run from it meets the goal", Label.ENDLESS: "some inputs meet the goal"}


@dataclass(frozen=True, eq=False, repr=False)
class LargestEFR(FeasibilityMap):
    """Where some controller keeps the constraints for ever, or meets the setup's goal, whatever the disturbances.

    Lost states are `INFEASIBLE`, and `ifr` equals `efr`. Its methods take whole states, also on a slice.
    """

    @classmethod
    def of(cls, safe_set: SafeSet, grid: Grid | None, points: Floats | None, goal: Goal | None = None) -> LargestEFR:
        """The labels of a grid's nodes, or of points."""
        shape = grid.shape if grid else np.shape(points)[:1]  # type: ignore[arg-type]
        labels = np.empty(shape, np.int8)

        def fill(start: int) -> None:
            flat = np.arange(start, min(start + _CHUNK, labels.size))
            states = grid.states(flat) if grid else np.asarray(points)[flat].T
            labels.reshape(-1)[start : start + _CHUNK] = _labels(safe_set, states)

        # A table is read by compiled code, which threads can share. A polytope's solvers hold state.
        if safe_set.table is not None and labels.size > _CHUNK:
            on_threads(fill, range(0, labels.size, _CHUNK))
        else:
            list(map(fill, range(0, labels.size, _CHUNK)))
        violating = labels == Label.VIOLATING
        proven = labels != Label.UNKNOWN if safe_set.polyhedral else violating
        setup = Setup(safe_set.problem, safe_set, None, None, safe_set.problem.plant.nominal, goal or Goal())
        lost_at, never = violating.astype(np.int8) - 1, np.zeros(shape, bool)
        return cls(setup, True, grid, points, labels, labels == Label.ENDLESS, proven, lost_at, never)

    @property
    def safe_set(self) -> SafeSet:
        """As plain data: a `PolytopeSet` or a `GridSet`; with a goal, `GoalPolytopes` or a `GoalGrid`."""
        return self.setup.controller  # type: ignore[no-any-return]

    @property
    def polytope(self) -> Polytope | None:
        """The set itself, or an inner bound, as its `.exact` says. None if nonlinear, or with a target."""
        return self.safe_set.polytopes and self.safe_set.polytopes[0]

    @property
    def outer(self) -> Polytope | None:
        """A polytope beyond which every state is lost. None if nonlinear."""
        return self.safe_set.polytopes and self.safe_set.polytopes[1]

    @property
    def caption(self) -> str:
        plant, goal = self.problem.plant, self.setup.goal
        ranges = zip(plant.w, plant.ranges(plant.disturbances), strict=True)
        against = ", ".join(f"{low:g} <= {name} <= {high:g}" for name, (low, high) in ranges)
        robust = f", robust to {against}" if against else ""
        return f"largest EFR{' in continuous time' if plant.dt is None else ''}{robust}" + (
            f" ({goal})" if goal else ""
        )

    def margin(self, states: Any) -> Floats:
        """At most 0 inside, in the constraints' own scales. It is infinite off the computed grid."""
        columns, batch = self._columns(states)
        return self.safe_set.margin(columns).reshape(batch)[()]

    def contains(self, states: Any) -> Mask:
        """False wherever that is not established."""
        return self.margin(states) <= 0

    def safest_input(self, states: Any) -> Floats:
        """Inside, an input that keeps the state so; outside, the one that goes least far out."""
        columns, batch = self._columns(states)
        return self.safe_set.safest(columns).T.reshape(*batch, len(self.problem.plant.inputs))

    def share(self, region: FeasibilityMap) -> float:
        """The part of this set's states that are in the EFR of a map of the same states. NaN if there are none."""
        if not isinstance(region, FeasibilityMap):
            raise ModelError(f"got {shorten(repr(region))}, but a share is that of a map; give a feasibility_map.")
        states = np.arange(0, self.labels.size, 1 + self.labels.size // 100)
        if region.labels.shape != self.labels.shape or not np.array_equal(region.columns(states), self.columns(states)):
            raise ModelError("the map labels other states than this largest EFR; give both the same grid and at.")
        if region.setup.goal != self.setup.goal:
            raise ModelError("the map has another goal than this largest EFR; give both the same target and duration.")
        # A state that the controller keeps safe is in the set, also where the set's own label is unknown.
        inside = self.efr | (self.unknown & region.efr)
        return float((region.efr & inside).sum() / inside.sum()) if inside.any() else np.nan

    def explain(self, state: Any) -> Explanation:
        plant, model = self.problem.plant, lowered(self.problem)
        x = model.wrapped(whole_state(plant, self.at, state)[:, None])
        label = Label(_labels(self.safe_set, x)[0])
        words = {Label.INFEASIBLE: "lost", Label.ENDLESS: "inside" if self.setup.goal else "endless"}
        text = f"{describe(plant.x, x[:, 0])} is {words.get(label, label.name.lower())}"
        if label == Label.VIOLATING:
            limit = model.limits[int(np.where(model.on_state, model.excess(x)[:, 0], -np.inf).argmax())]
            return Explanation(f"{text}: it breaks the constraint {limit}.", label, 0, constraint=limit.name)
        reason = (_REASONS | _GOAL_REASONS)[label] if self.setup.goal else _REASONS[label]
        if label != Label.ENDLESS or not plant.inputs:
            return Explanation(f"{text}: {reason}.", label)
        plan = self.safe_set.safest(x).T
        return Explanation(f"{text}: {reason}. The safest is {describe(plant.u, plan[0])}.", label, plan=plan)

    def _columns(self, states: Any) -> tuple[Floats, tuple[int, ...]]:
        given = as_states(states, self.problem.plant, "states")
        return lowered(self.problem).wrapped(given.reshape(-1, given.shape[-1]).T), given.shape[:-1]


def _labels(safe_set: SafeSet, states: Floats) -> Ints:
    worst = worst_row if safe_set.polyhedral else worst_limit
    violating = worst(lowered(safe_set.problem), states) > TOLERANCE
    verdicts = [Label.VIOLATING, Label.ENDLESS, Label.INFEASIBLE]
    return np.select([violating, *safe_set.decide(states)], verdicts, Label.UNKNOWN)
