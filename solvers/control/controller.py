"""What a rollout needs of a controller."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Protocol

from numpy.typing import NDArray

from feasym.solvers.core.arrays import Floats, Ints, Mask
from feasym.symbolic.rows import Limit

Memory = NDArray[Any]


class Status(IntEnum):
    """What a controller found at one state. Only `SOLVED` comes with an input."""

    SOLVED = 0
    PROVEN_INFEASIBLE = 1
    INFEASIBLE = 2  # a full search found no plan
    UNDECIDED = 3
    NOT_FINITE = 4


@dataclass(frozen=True)
class Action:
    """`clipped` marks the inputs that were cut to their bounds."""

    inputs: Floats
    status: Ints
    memory: Memory
    clipped: Mask | bool = False


class Controller(Protocol):
    """States and memory in; inputs, status and memory out. Each array has one column a run."""

    memoryless: bool
    """Whether the input depends on the state alone, so that the memory is only a hint."""

    def start(self, count: int) -> Memory: ...

    def act(self, states: Floats, memory: Memory) -> Action: ...


@dataclass(frozen=True)
class Outlook:
    """What is certain about the future of some runs.

    runs: which columns of the batch this is about.
    piece: names the piece of the controller's law that each is in.
    steps: for how many steps each is sure to be safe; infinity for ever.
    states: where each is after those steps.
    """

    runs: Ints
    piece: Ints
    steps: Floats
    states: Floats


@dataclass(frozen=True)
class Obstacle:
    """The best plan that meets the earlier rows misses `limit` at predicted `step` by `excess`."""

    limit: Limit
    step: int
    excess: float
    barrier: bool = False

    def __str__(self) -> str:
        what = f"the barrier on {self.limit}" if self.barrier else f"the constraint {self.limit}"
        return f"{what} cannot be met at predicted step {self.step}; the best plan misses it by {self.excess:.6g}"
