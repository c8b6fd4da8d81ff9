"""The numbers that users give to a solver, checked. An error names the option's `key`."""

import math
from typing import Any

from feasym.symbolic.errors import ModelError, located, whole_number
from feasym.symbolic.plant import Plant


def count(key: str, given: Any, least: int, most: int) -> int:
    with located(key):
        return whole_number(given, least, most)


def seed_of(given: Any) -> int:
    return count("seed", given, 0, 2**53)


def positive(key: str, given: Any, plant: Plant, *, or_zero: bool = False) -> float:
    with located(key):
        if not (0 < (number := plant.number(given)) < math.inf or (or_zero and number == 0)):
            raise ModelError(f"got {number:g}, but it must be {'zero or ' * or_zero}a positive number.")
    return number


def share(key: str, given: Any, plant: Plant) -> float:
    with located(key):
        if not 0 < (number := plant.number(given)) <= 1:
            raise ModelError(f"got {number:g}, but it must be above 0 and at most 1.")
    return number
