"""What both kinds of largest EFR can do. States and inputs are columns."""

from abc import abstractmethod
from collections.abc import Callable
from typing import ClassVar

from feasym.solvers.control.controller import ControllerSource
from feasym.solvers.control.policies import FunctionPolicy
from feasym.solvers.core.arrays import Floats, Mask
from feasym.solvers.core.model import Model
from feasym.solvers.core.polytope import Polytope
from feasym.solvers.core.solutions import PlainData

MARGIN = 1e-6


class SafeSet(PlainData, ControllerSource):
    """As a controller, it gives the safest input."""

    polyhedral: ClassVar[bool] = False
    """Whether it is given by polytopes, whose labels are proven and whose solvers cannot be shared among threads."""

    @property
    def name(self) -> str:
        return "the safest input"

    @property
    def polytopes(self) -> tuple[Polytope, Polytope] | None:
        """An inner and an outer bound."""
        return None

    @property
    def table(self) -> Callable[[Floats], Floats] | None:
        """Of a set on a grid: the margin of its core."""
        return None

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

    def holds(self, states: Floats) -> Mask:
        """Whether the safest input keeps each state safe, also where its run has left what was computed."""
        return self.margin(states) <= 0

    def as_controller(self, model: Model) -> FunctionPolicy:
        return FunctionPolicy(model, self)

    def __call__(self, states: Floats) -> Floats:
        return self.safest(states.T).T
