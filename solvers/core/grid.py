"""A grid over the window, or over a slice of it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from feasym.solvers.core.arrays import Floats, Ints
from feasym.symbolic.errors import ModelError, located, shorten, whole_number
from feasym.symbolic.plant import Plant
from feasym.symbolic.problem import Problem

MAX_NODES = 100_000_000


@dataclass(frozen=True, eq=False)
class Grid:
    """`nodes` has one array a state, of length 1 for a fixed state. `free` lists the other states."""

    nodes: tuple[Floats, ...]
    free: tuple[int, ...]

    @classmethod
    def over(cls, plant: Plant, counts: Any, at: Mapping[Any, Any] | None = None) -> Grid:
        """`counts` is one count for all free states, or one each. `at` fixes states."""
        fixed = fixed_states(plant, at)
        free = tuple(index for index in range(len(plant.states)) if index not in fixed)
        if not free:
            raise ModelError("at: it fixes every state; leave one free. To ask about one state, use explain.")
        with located("grid"):
            counts = list(counts) if np.ndim(counts) == 1 else [counts] * len(free)
            if len(counts) != len(free):
                names = ", ".join(plant.states[index].name for index in free)
                raise ModelError(f"got {len(counts)} counts, but the free states are {names}; give one, or one each.")
            counts = [whole_number(count, 2, MAX_NODES) for count in counts]
            if math.prod(counts) > MAX_NODES:
                raise ModelError(
                    f"{shorten(' x '.join(map(str, counts)))} nodes are more than the {MAX_NODES:,} that fit memory; "
                    f"use at most {int(MAX_NODES ** (1 / len(free)) + 1e-9)} a state, a slice (at) or samples."
                )
        nodes = {index: np.array([value]) for index, value in fixed.items()}
        for index, count, window in zip(free, counts, plant.window[list(free)], strict=True):
            nodes[index] = np.linspace(window[0], window[1], count, endpoint=not plant.states[index].periodic)
            # linspace misses zero by round-off, and an unstable equilibrium there would count as lost.
            nodes[index][np.abs(nodes[index]) < 1e-15 * np.abs(window).min()] = 0.0
        return cls(tuple(nodes[index] for index in sorted(nodes)), free)

    @property
    def axes(self) -> tuple[Floats, ...]:
        return tuple(self.nodes[index] for index in self.free)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(axis) for axis in self.axes)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def fixed(self) -> dict[int, float]:
        return {index: float(nodes[0]) for index, nodes in enumerate(self.nodes) if index not in self.free}

    def states(self, flat: Ints) -> Floats:
        """The nodes with these flat indices, one a column."""
        indices = dict(zip(self.free, np.unravel_index(flat, self.shape), strict=True))
        return np.array([nodes[indices.get(index, np.zeros_like(flat))] for index, nodes in enumerate(self.nodes)])


def default_view(problem: Problem, counts: Any, at: Mapping[Any, Any]) -> tuple[Any, dict[Any, Any]]:
    """The counts and the slice to draw when no counts are given.

    Above three free states, all but the first two are fixed: at the setpoint, or zero, or mid-window.
    """
    plant = problem.plant
    free = [index for index in range(len(plant.states)) if index not in fixed_states(plant, at)]
    if counts is not None or len(free) <= 2:
        return 101 if counts is None else counts, dict(at)
    if len(free) == 3:
        return [101, 101, 6 if plant.states[free[2]].periodic else 5], dict(at)
    rest = dict(zip(plant.x, np.where(plant.window.prod(1) <= 0, 0.0, plant.window.mean(1)), strict=True)) | dict(
        problem.setpoint
    )
    return 101, {plant.x[index]: rest[plant.x[index]] for index in free[2:]} | dict(at)


def fixed_states(plant: Plant, at: Mapping[Any, Any] | None) -> dict[int, float]:
    """The value of each state that `at` fixes, by its index."""
    with located("at"):
        if not isinstance(at, Mapping | None):
            raise ModelError(f'got {shorten(at)}, but it must map states to values, such as {{"theta": 0}}.')
        fixed = {
            plant.index(key, plant.states, "state"): plant.number(value)
            for key, value in (at or {}).items()
            if str(value) != "free"
        }
        if not all(map(math.isfinite, fixed.values())):
            raise ModelError("a state is fixed at infinity; give a finite value.")
    return fixed
