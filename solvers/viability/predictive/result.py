"""A largest EFR whose states are decided one by one, by plans."""

from dataclasses import dataclass, replace
from typing import Any

from feasym.solvers.core.arrays import Floats, describe
from feasym.solvers.core.goal import Goal
from feasym.solvers.core.grid import Grid
from feasym.solvers.feasibility.explain import Explanation, whole_state
from feasym.solvers.feasibility.labelling import Label
from feasym.solvers.viability.result import LargestEFR
from feasym.solvers.viability.safe_set import SafeSet


@dataclass(frozen=True, eq=False, repr=False)
class PlannedEFR(LargestEFR):
    """Its `safe_set` is a `PlanSet`. Both its inside and its lost states rest on interval bounds."""

    @classmethod
    def of(cls, safe_set: SafeSet, grid: Grid | None, points: Floats | None, goal: Goal | None = None) -> LargestEFR:
        region = super().of(safe_set, grid, points, goal)
        return replace(region, proven=~region.unknown)

    def explain(self, state: Any) -> Explanation:
        if (explanation := super().explain(state)).label != Label.UNKNOWN:
            return explanation
        where = describe(self.problem.plant.x, whole_state(self.problem.plant, self.at, state))
        return Explanation(f"{where} is unknown: no plan was found, and it is not proven to be lost.", Label.UNKNOWN)
