"""The search between a safe input and an unsafe one."""

from collections.abc import Callable

import numpy as np

from feasym.solvers.core.arrays import Floats, Mask


def last_safe(is_safe: Callable[[Floats], Mask], safe: Floats, unsafe: Floats, halvings: int) -> Floats:
    """By bisection. Each answer is either the `safe` input or one that passed the test."""
    for _ in range(halvings):
        middle = (safe + unsafe) / 2
        passed = is_safe(middle)
        safe, unsafe = np.where(passed, middle, safe), np.where(passed, unsafe, middle)
    return safe
