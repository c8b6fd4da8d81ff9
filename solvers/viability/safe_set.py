"""What both kinds of largest EFR can do. States and inputs are columns."""

from abc import ABC, abstractmethod
from dataclasses import fields
from typing import Any

from feasym.solvers.control.policies import Policy
from feasym.solvers.core.arrays import Floats, Mask
from feasym.solvers.core.model import Model
from feasym.symbolic.problem import Problem

MARGIN = 1e-6


class PlainData:
    """A dataclass that goes to another process without what it has cached, which holds addresses of machine code."""

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}  # type: ignore[arg-type]


class SafeSet(PlainData, ABC):
    problem: Problem
    name = "the safest input"

    @property
    def usual_margin(self) -> float:
        """How far inside a filter keeps the next state."""
        return MARGIN

    @abstractmethod
    def margin(self, states: Floats) -> Floats:
        """At most 0 exactly where the state is inside."""

    @abstractmethod
    def safest(self, states: Floats) -> Floats:
        """Inside, an input that keeps the state so; outside, the one that goes least far out."""

    @abstractmethod
    def decide(self, states: Floats) -> tuple[Mask, Mask]:
        """Which states are inside, and which are lost. The others are unknown."""

    def quick_margin(self, states: Floats) -> Floats:
        """At most 0 only inside, and then equal to `margin`. It may give up sooner."""
        return self.margin(states)

    def holds(self, states: Floats) -> Mask:
        """Whether the safest input keeps each state safe, also where its run has left what was computed."""
        return self.margin(states) <= 0

    def rescue(self, states: Floats) -> tuple[Floats, Mask]:
        """`safest` and `holds`, which a set may find together."""
        return self.safest(states), self.holds(states)

    def as_controller(self, model: Model) -> Policy:
        return Policy(self.safest)

    def __call__(self, states: Floats) -> Floats:
        return self.safest(states.T).T
