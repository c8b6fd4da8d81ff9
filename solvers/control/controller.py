"""What a controller is: every ability that a loop may ask for, each with a default."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import casadi as ca
import numpy as np
from numpy.typing import NDArray

from feasym.solvers.core.arrays import Floats, Ints, Mask
from feasym.solvers.core.model import Model
from feasym.symbolic.problem import Problem
from feasym.symbolic.rows import Limit, VirtualRows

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
    """`clipped` marks the inputs that were cut to their bounds.

    `unconverged` marks those of a plan that is feasible and not shown to be optimal.
    """

    inputs: Floats
    status: Ints
    memory: Memory
    clipped: Mask | bool = False
    unconverged: Mask | bool = False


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


@dataclass(frozen=True)
class AffineLaw:
    """Where `rows` @ ξ <= 0, the scaled input is `gain` @ ξ, with ξ = [scaled x, 1] in the controller's scales."""

    gain: Floats
    rows: Floats


@dataclass(frozen=True)
class Entered:
    """The runs that are `inside` an invariant set. It is `proven` by algebra or intervals, or else checked at samples.

    `name` gives the words for the set that holds the run in a column.
    """

    inside: Mask
    proven: Mask | bool
    name: Callable[[int], str]


class Controller(ABC):
    """States and memory in; inputs, status and memory out. Each array has one column a run.

    model: the plant that it was built for.
    arguments: what builds it again, in a copy or in another process.
    """

    def __init__(self, model: Model, *arguments: Any) -> None:
        self.model, self.arguments = model, (model, *arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        """Compiled code and work arrays belong to one object, so a copy is built anew."""
        return type(self), self.arguments

    @abstractmethod
    def act(self, states: Floats, memory: Memory) -> Action: ...

    def start(self, count: int) -> Memory:
        return np.empty((0, count))

    @property
    def memoryless(self) -> bool:
        """Whether the input depends on the state alone, so that the memory is only a hint."""
        return True

    @property
    def solves_each_state(self) -> bool:
        """Whether a state costs far more than a call does, so that small batches are as quick as large ones."""
        return False

    @property
    def limits_iterations(self) -> bool:
        """Whether the user has asked for a solver that stops early, so that an unconverged plan is what it does."""
        return False

    def first_status(self, states: Floats) -> Ints:
        """The status from a cold start."""
        return self.act(states, self.start(states.shape[1])).status

    def plan(self, state: Floats, memory: Memory) -> Floats | None:
        """The inputs (step, input) that `act` planned at this state, given the memory that it returned."""
        return None

    def iterations(self, memory: Memory) -> Ints:
        """How many the last solve of each run took."""
        return np.zeros(memory.shape[1], int)

    def obstacle(self, state: Floats) -> Obstacle | None:
        """The first row, in the order of time, that no plan meets along with the rows before it."""
        return None

    def preview(self, ahead: Callable[[int], Floats]) -> None:  # noqa: B027 (most keep to the nominal signals)
        """Take the signals' values at so many steps from now on."""

    def retune(self, parameters: Floats, bounds: Floats) -> bool:
        """Take other values of the parameters, and other bounds. False if it must be built again for that."""
        return False

    # The rest describes the law, for the sets that show a run to be endless.

    @property
    def graph(self) -> ca.Function | None:
        """The whole law, as a function of one state."""
        return None

    @property
    def virtual(self) -> VirtualRows | None:
        """If the input is the first of the plan that is cheapest on `model`: the rows that the plan meets."""
        return None

    def pieces(self, memory: Memory) -> Ints | None:
        """If the law is piecewise affine: the piece that each run has stayed in, or a negative number."""
        return None

    def piece(self, index: int) -> AffineLaw | None:
        return None

    def input_bounds(self, low: Floats, high: Floats, memory: Memory) -> tuple[Floats, Floats] | None:
        """On each run's inputs, for as long as it stays in its box and the `virtual` rows hold. NaN where unknown."""
        return None

    def keeps(self, states: Floats) -> Entered | None:
        """Of states at which it has a solution, those in a set that it keeps invariant and safe on `model`."""
        return None


class Wrapper(Controller):
    """A controller round another, with all its abilities."""

    def __init__(self, inner: Controller, *arguments: Any) -> None:
        self.inner, self.model, self.arguments = inner, inner.model, (inner, *arguments)

    def inner_memory(self, memory: Memory) -> Memory:
        return memory

    def act(self, states: Floats, memory: Memory) -> Action:
        return self.inner.act(states, memory)

    def start(self, count: int) -> Memory:
        return self.inner.start(count)

    @property
    def memoryless(self) -> bool:
        return self.inner.memoryless

    @property
    def solves_each_state(self) -> bool:
        return self.inner.solves_each_state

    @property
    def limits_iterations(self) -> bool:
        return self.inner.limits_iterations

    def plan(self, state: Floats, memory: Memory) -> Floats | None:
        return self.inner.plan(state, self.inner_memory(memory))

    def iterations(self, memory: Memory) -> Ints:
        return self.inner.iterations(self.inner_memory(memory))

    def obstacle(self, state: Floats) -> Obstacle | None:
        return self.inner.obstacle(state)

    def preview(self, ahead: Callable[[int], Floats]) -> None:
        self.inner.preview(ahead)

    def retune(self, parameters: Floats, bounds: Floats) -> bool:
        return self.inner.retune(parameters, bounds)

    @property
    def graph(self) -> ca.Function | None:
        return self.inner.graph

    @property
    def virtual(self) -> VirtualRows | None:
        return self.inner.virtual

    def pieces(self, memory: Memory) -> Ints | None:
        return self.inner.pieces(self.inner_memory(memory))

    def piece(self, index: int) -> AffineLaw | None:
        return self.inner.piece(index)

    def input_bounds(self, low: Floats, high: Floats, memory: Memory) -> tuple[Floats, Floats] | None:
        return self.inner.input_bounds(low, high, self.inner_memory(memory))

    def keeps(self, states: Floats) -> Entered | None:
        return self.inner.keeps(states)


class Override(Wrapper):
    """A wrapper that may change or refuse any input, so that what is known of the inner law no longer holds."""

    retune, graph, virtual = Controller.retune, Controller.graph, Controller.virtual
    pieces, input_bounds, keeps = Controller.pieces, Controller.input_bounds, Controller.keeps


class ControllerSource(ABC):
    """A result that users give as a controller, such as a solution or a filter. It is plain data."""

    problem: Problem

    @property
    @abstractmethod
    def name(self) -> str: ...

    @property
    def calls_python(self) -> bool:
        """Whether its controllers share code or arrays that may not be safe on threads."""
        return True

    @abstractmethod
    def as_controller(self, model: Model) -> Controller: ...
