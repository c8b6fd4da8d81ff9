"""The labels of a map, and the map itself."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feasym.solvers.core.arrays import Floats, Ints, Mask
from feasym.solvers.core.grid import Grid
from feasym.solvers.core.memories import completed
from feasym.solvers.core.model import lowered
from feasym.solvers.feasibility.chunks import MapJob
from feasym.solvers.feasibility.explain import Explanation, explain, whole_state
from feasym.solvers.feasibility.labelling import Label
from feasym.solvers.loop.setup import Setup
from feasym.symbolic.errors import ModelError
from feasym.symbolic.problem import Problem


@dataclass(frozen=True, eq=False, repr=False)
class FeasibilityMap:
    """A label for each node of a grid, or for each of a list of points.

    ifr: the controller has a solution now. It stays true where only the closed loop is unknown.
    proven: the label rests on more than a search, or a set that was checked at samples.
    lost_at: the step, counted from 0, at which a constraint is broken or the controller has no solution; else -1.
    clipped: on this run the controller asked for an input beyond its bounds, which was cut to them.
    between: this run breaks a constraint between two samples. Unless it goes right through, it keeps its label.
    between_limit, between_depth: the row that it breaks most there, or -1; and by how much, in that row's units.
    by_trend: the map is from feasym 0.2 or earlier, where a run's trend could make it endless.
    """

    setup: Setup
    closed_loop: bool
    grid: Grid | None
    points: Floats | None
    labels: Ints
    ifr: Mask
    proven: Mask
    lost_at: Ints
    clipped: Mask
    between: Mask | None = field(default=None, kw_only=True)
    between_limit: Ints | None = field(default=None, kw_only=True)
    between_depth: Floats | None = field(default=None, kw_only=True)
    by_trend: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        for value in vars(self).values():
            if isinstance(value, np.ndarray):
                value.flags.writeable = False

    @property
    def problem(self) -> Problem:
        return self.setup.problem

    @property
    def caption(self) -> str:
        """What was mapped: the controller, and what it ran on."""
        return str(self.setup)

    @property
    def at(self) -> dict[str, float]:
        """The states that a slice fixes."""
        return (
            {self.problem.plant.states[index].name: value for index, value in self.grid.fixed.items()}
            if self.grid
            else {}
        )

    @property
    def axes(self) -> tuple[Floats, ...]:
        """The nodes of each free state. A list of points has none."""
        return self.grid.axes if self.grid else ()

    @property
    def states(self) -> Floats:
        """Every labelled state, in the labels' shape with the state on a last axis."""
        return self.columns(np.arange(self.labels.size)).T.reshape(*self.labels.shape, len(self.problem.plant.states))

    @property
    def efr(self) -> Mask:
        if not self.closed_loop:
            raise ModelError("this map did not follow the closed loop, so it has no EFR; map with closed_loop=True.")
        return np.asarray(self.labels == Label.ENDLESS)

    @property
    def unknown(self) -> Mask:
        return np.asarray(self.labels == Label.UNKNOWN)

    @property
    def lasting(self) -> Mask:
        return np.asarray(self.labels == Label.LASTING)

    @property
    def max_steps(self) -> int | None:
        """The budget of steps that a `LASTING` run has used up. None where no run had one."""
        return self.setup.max_steps

    @property
    def lasted(self) -> float | None:
        """That budget as a time."""
        plant = (self.setup.true or self.problem).plant
        return None if self.max_steps is None else self.max_steps * (self.setup.step or plant.dt or 1.0)

    @property
    def between_constraint(self) -> NDArray[np.str_] | None:
        """The name of the constraint that each run breaks most between two samples, or ""."""
        limits = lowered(self.setup.true or self.problem).limits
        names = np.array([*(limit.name for limit in limits), ""])
        return None if self.between_limit is None else names[self.between_limit]

    @property
    def counts(self) -> dict[Label, int]:
        return {label: int(np.count_nonzero(self.labels == label)) for label in Label}

    def columns(self, flat: Ints) -> Floats:
        """The states with these flat indices, one a column."""
        return self.grid.states(flat) if self.grid else np.asarray(self.points)[flat].T

    def contains(self, states: Any) -> Mask:
        """Whether each state is in the EFR. It need not be a node: the closed loop is run from it."""
        given = completed(states, self.problem, "states")
        labels = MapJob(self.setup, given.reshape(-1, given.shape[-1]), True).labelled().labels
        return np.asarray(labels == Label.ENDLESS).reshape(given.shape[:-1])

    def explain(self, state: Any) -> Explanation:
        """Why a state has its label. It need not be a node; on a slice the free states are enough."""
        return explain(self.setup, whole_state(self.problem.plant, self.at, state), self.closed_loop)

    def __repr__(self) -> str:
        counts = ", ".join(f"{count} {label.name.lower()}" for label, count in self.counts.items() if count)
        old = "; it predates the rule that endless needs an invariant set" * self.by_trend
        return f"{type(self).__name__}({self.problem.name!r}, {self.caption}, shape={self.labels.shape}: {counts}{old})"
