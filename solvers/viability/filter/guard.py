"""What a filter needs of its set, and the search between a safe input and an unsafe one."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from feasym.solvers.core.arrays import Floats, Mask


class Guard(Protocol):
    """States and inputs are columns."""

    def passes(self, states: Floats, inputs: Floats) -> Mask:
        """Whether each input is safe by the margin."""

    def inside(self, states: Floats) -> Mask:
        """False for the states that are plainly outside."""

    def nearest(self, states: Floats, wanted: Floats) -> tuple[Floats, Mask]:
        """For the others: the safe inputs nearest to `wanted`, and whether there was one."""

    def safest(self, states: Floats) -> Floats: ...


def last_safe(is_safe: Callable[[Floats], Mask], safe: Floats, unsafe: Floats, halvings: int) -> Floats:
    """By bisection. Each answer is either the `safe` input or one that passed the test."""
    for _ in range(halvings):
        middle = (safe + unsafe) / 2
        passed = is_safe(middle)
        safe, unsafe = np.where(passed, middle, safe), np.where(passed, unsafe, middle)
    return safe
