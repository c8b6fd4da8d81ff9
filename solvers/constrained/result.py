"""A policy, the region in which it may be used, and how it was reached."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy as sp

from feasym.solvers.constrained.law import Law
from feasym.solvers.control.controller import Action, Controller, ControllerSource, Entered, Memory, Override, Status
from feasym.solvers.core.arrays import Floats, Ints, Mask, as_states, describe
from feasym.solvers.core.grid_function import GridFunction
from feasym.solvers.core.model import Model
from feasym.solvers.core.solutions import require_same_variables
from feasym.solvers.feasibility.result import FeasibilityMap
from feasym.solvers.loop.trajectory import run_sampled
from feasym.symbolic.errors import SolverError
from feasym.symbolic.problem import Problem

_SPAN = 100  # steps; a value is summed until so many add next to nothing


@dataclass(frozen=True, eq=False, repr=False)
class Region(FeasibilityMap):
    """The feasibility map of a final policy."""

    @property
    def law(self) -> Law:
        return self.setup.controller  # type: ignore[no-any-return]

    def contains(self, states: Any) -> Mask:
        """Whether the policy keeps the constraints from each state. That is decided by its own run, not by nodes."""
        columns, batch = _columns(states, self.law)
        return self.law.apply(columns)[1].reshape(batch)[()]


@dataclass(frozen=True, eq=False)
class History:
    """One entry an iterate.

    cost: the mean finite value over the window's part of the region, or the mean cost of the training runs.
    violation: the most by which a node's step leaves the region, or a training run breaks a constraint; scaled.
    region: the share of the window that is in the region, or of the training runs that are safe.
    joined: at each node of the region's map, the iterate from which it was safe, or -1.
    """

    cost: Floats
    violation: Floats
    region: Floats
    joined: Ints


@dataclass(frozen=True, eq=False, repr=False)
class ConstrainedSolution(ControllerSource):
    """Call it on states for its inputs. `critic` is an indirect method's tabulated value."""

    method: str
    region: Region
    history: History
    critic: GridFunction | None

    @property
    def law(self) -> Law:
        return self.region.law

    @property
    def problem(self) -> Problem:  # type: ignore[override]
        return self.law.problem

    @property
    def name(self) -> str:
        return self.law.name

    @property
    def policy(self) -> tuple[sp.Expr, ...] | tuple[GridFunction, ...]:
        """For each input, a direct method's formula or an indirect method's table before its guard."""
        return self.law.formula or self.law.tables

    def __call__(self, states: Any) -> Floats:
        columns, batch = _columns(states, self.law)
        inputs, safe = self.law.apply(columns)
        if not safe.all():
            state = describe(self.problem.plant.x, columns[:, safe.argmin()])
            raise SolverError(f"{state} is outside this policy's region; test states with .region.contains first.")
        return inputs.T.reshape(*batch, len(inputs))

    def value(self, states: Any) -> Floats:
        """The discounted sum of the stage cost over the policy's run from each state; NaN outside the region.

        What a step costs at the setpoint is left out.
        """
        columns, batch = _columns(states, self.law)
        task = self.law.task
        stage, rest = task.model.kernel(task.stage), task.regulator.rest if task.regulator else 0.0
        safe = self.law.apply(columns)[1]
        total, runs, x = np.where(safe, 0.0, np.nan), np.flatnonzero(safe), columns[:, safe]
        for step in range(0, self.law.max_steps, _SPAN):
            if not len(runs):
                break
            record = run_sampled(self.law.sets.loop, x, _SPAN * task.model.dt)
            costs = (record.at_each_step(stage) - rest) * task.discount ** np.arange(step, step + _SPAN)
            total[runs] += costs.sum(1)
            going = np.abs(costs).sum(1) > 1e-7 * np.abs(total[runs])
            x, runs = record.x[going, -1].T, runs[going]
        return total.reshape(batch)[()]

    def as_controller(self, model: Model) -> Controller:
        require_same_variables(self.problem.plant, model.plant)
        return _WithinRegion(self.law.as_controller(model), self.law)

    def __repr__(self) -> str:
        inside = f"{int(self.region.efr.sum())} of {self.region.labels.size} mapped states in its region"
        return f"ConstrainedSolution({self.problem.name!r}, {self.method}, {len(self.history.cost)} iterates, {inside})"


class _WithinRegion(Override):
    """The policy with no input outside its region.

    The region is invariant, so a run that goes where its model said needs no new test. That place is the memory.
    """

    def __init__(self, inner: Controller, law: Law) -> None:
        super().__init__(inner, law)
        self.law = law

    def start(self, count: int) -> Memory:
        return np.full((len(self.model.window), count), np.nan)

    def act(self, states: Floats, memory: Memory) -> Action:
        inputs, safe, model = self.law.inputs(states), (states == memory).all(0), self.model
        if not safe.all():
            safe[~safe] = self.law.apply(states[:, ~safe])[1]
        ahead = model.wrapped(self.law.sets.loop.step(states, inputs, model.nominal)[0])
        return Action(inputs, np.where(safe, Status.SOLVED, Status.INFEASIBLE), np.where(safe, ahead, np.nan))

    def keeps(self, states: Floats) -> Entered:
        return Entered(np.ones(states.shape[1], bool), False, lambda _: "the policy's own region")


def _columns(states: Any, law: Law) -> tuple[Floats, tuple[int, ...]]:
    given = as_states(states, law.problem.plant, "states")
    return law.task.model.wrapped(given.reshape(-1, given.shape[-1]).T), given.shape[:-1]
