"""One controller backed by another."""

from collections.abc import Callable

import numpy as np

from feasym.solvers.control.controller import Action, Controller, Entered, Memory, Status, Wrapper
from feasym.solvers.core.arrays import Floats


class WithFallback(Wrapper):
    """The first controller wherever it has no solution gives way to the second, for that step.

    The memory is the first's, then the second's, then the first's last status.
    """

    def __init__(self, first: Controller, second: Controller) -> None:
        super().__init__(first, second)
        self.second = second
        self.split, self.kinds = len(first.start(0)), (first.start(0).dtype, second.start(0).dtype)

    def inner_memory(self, memory: Memory) -> Memory:
        return memory[: self.split].astype(self.kinds[0])

    def start(self, count: int) -> Memory:
        return np.vstack([self.inner.start(count), self.second.start(count), np.zeros(count, int)])

    @property
    def memoryless(self) -> bool:
        return self.inner.memoryless and self.second.memoryless

    def preview(self, ahead: Callable[[int], Floats]) -> None:
        self.inner.preview(ahead)
        self.second.preview(ahead)

    def retune(self, parameters: Floats, bounds: Floats) -> bool:
        return self.second.retune(parameters, bounds) and self.inner.retune(parameters, bounds)

    def plan(self, state: Floats, memory: Memory) -> Floats | None:
        return super().plan(state, memory) if memory[-1, 0] == Status.SOLVED else None

    def keeps(self, states: Floats) -> Entered | None:
        if (kept := self.inner.keeps(states)) is None:
            return None
        return Entered(kept.inside & (self.inner.first_status(states) == Status.SOLVED), kept.proven, kept.name)

    def act(self, states: Floats, memory: Memory) -> Action:
        action, spare = self.inner.act(states, self.inner_memory(memory)), self.second.start(states.shape[1])
        inputs, status, clipped = action.inputs.copy(), action.status.copy(), np.zeros(states.shape[1], bool)
        clipped |= action.clipped
        if (failed := status != Status.SOLVED).any():
            other = self.second.act(states[:, failed], memory[self.split : -1, failed].astype(self.kinds[1]))
            inputs[:, failed], status[failed] = other.inputs, other.status
            spare[:, failed], clipped[failed] = other.memory, other.clipped
        return Action(inputs, status, np.vstack([action.memory, spare, action.status]), clipped, action.unconverged)
