"""One controller backed by another."""

from collections.abc import Callable

import numpy as np

from feasym.solvers.control.controller import Action, Controller, Memory, Status
from feasym.solvers.core.arrays import Floats


class WithFallback:
    """The first controller wherever it has no solution gives way to the second, for that step.

    The memory is the first's, then the second's, then the first's last status.
    """

    def __init__(self, first: Controller, second: Controller) -> None:
        self.first, self.second = first, second
        self.solves_each_state = getattr(first, "solves_each_state", False)
        self.memoryless = first.memoryless and second.memoryless
        self.split, self.kinds = len(first.start(0)), (first.start(0).dtype, second.start(0).dtype)

    def start(self, count: int) -> Memory:
        return np.vstack([self.first.start(count), self.second.start(count), np.zeros(count, int)])

    def preview(self, ahead: Callable[[int], Floats]) -> None:
        for part in (self.first, self.second):
            getattr(part, "preview", lambda _: None)(ahead)

    def plan(self, state: Floats, memory: Memory) -> Floats | None:
        """The first controller's plan, where it had one."""
        own, first = memory[: self.split].astype(self.kinds[0]), self.first
        return first.plan(state, own) if hasattr(first, "plan") and memory[-1, 0] == Status.SOLVED else None

    def act(self, states: Floats, memory: Memory) -> Action:
        action = self.first.act(states, memory[: self.split].astype(self.kinds[0]))
        inputs, status, clipped = (
            action.inputs.copy(),
            action.status.copy(),
            np.zeros(states.shape[1], bool) | action.clipped,
        )
        spare = self.second.start(states.shape[1])
        if (failed := status != Status.SOLVED).any():
            other = self.second.act(states[:, failed], memory[self.split : -1, failed].astype(self.kinds[1]))
            inputs[:, failed], status[failed], spare[:, failed], clipped[failed] = (
                other.inputs,
                other.status,
                other.memory,
                other.clipped,
            )
        return Action(inputs, status, np.vstack([action.memory, spare, action.status]), clipped)
