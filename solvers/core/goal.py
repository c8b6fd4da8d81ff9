"""What a run must do to count as good: last for ever, last a while, or reach a target safely."""

import math
from dataclasses import dataclass
from typing import Any

import casadi as ca

from feasym.solvers.core.model import Model
from feasym.symbolic import expressions
from feasym.symbolic.errors import ModelError, located
from feasym.symbolic.plant import Plant
from feasym.symbolic.rows import relation_limits

MAX_STEPS = 1_000_000


@dataclass(frozen=True)
class Goal:
    """`target` holds relations that are all true in the target set. With both, it must be reached in `duration`."""

    target: tuple[str, ...] = ()
    duration: float | None = None

    @classmethod
    def of(cls, plant: Plant, target: Any = None, duration: Any = None) -> Goal:
        relations = expressions.constraints(() if target is None else target, plant.scope, "target", "relation")
        goal = cls(tuple(relation.text(plant.scope.symbols) for relation in relations))
        rows = relation_limits(plant, goal.target, "target", "relation")
        if any(row.has_input for row in rows) or plant.uses_time(*(row.h for row in rows)):
            raise ModelError("target: it is a set of states; take the inputs and the time out of it.")
        if duration is None:
            return goal
        with located("duration"):
            if not 0 < (time := plant.number(duration)) <= MAX_STEPS * (plant.dt or math.inf):
                raise ModelError(f"got {time:g}, but it must be above 0 and at most {MAX_STEPS:,} steps.")
        return cls(goal.target, time if math.isfinite(time) else None)

    def steps(self, dt: float) -> int | None:
        return None if self.duration is None else steps_in(self.duration, dt)

    def distance(self, model: Model) -> ca.SX:
        """The target's rows, each divided by its scale: all are at most the tolerance inside it."""
        rows = model.lower_limits(relation_limits(model.plant, self.target, "target", "relation"))
        return rows / ca.DM(model.row_scales(rows)) if rows.numel() else rows

    def __bool__(self) -> bool:
        return bool(self.target) or self.duration is not None

    def __str__(self) -> str:
        if not self.target:
            return "safe for ever" if self.duration is None else f"safe for a time of {self.duration:g}"
        return f"reaches {' and '.join(self.target)} safely" + (
            "" if self.duration is None else f" within {self.duration:g}"
        )


def steps_in(duration: float, dt: float) -> int:
    return math.ceil(min(duration / dt, 1e18) * (1 - 1e-12))
