"""The largest EFR of a nonlinear plant: a verified core on a grid, and the states that are led into it."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, cast

import casadi as ca
import numpy as np

from feasym.codegen.cores import on_threads, usable_cores
from feasym.codegen.targets.native import point_function
from feasym.solvers.core.arrays import Floats, Ints, Mask
from feasym.solvers.core.grid_function import GridFunction
from feasym.solvers.core.interpolation import Mesh
from feasym.solvers.core.model import Model, lowered
from feasym.solvers.viability import membership
from feasym.solvers.viability.core import Core, verified_core
from feasym.solvers.viability.game import (
    compiled,
    disturbance_samples,
    game_of,
)
from feasym.solvers.viability.kernels import Game
from feasym.solvers.viability.membership import BROKE, INPUTS, INSIDE, MARGINS, RUNS, Tables, Work
from feasym.solvers.viability.resting import regulating, stopping
from feasym.solvers.viability.safe_set import SafeSet
from feasym.solvers.viability.step_tapes import bounded_step
from feasym.symbolic.problem import Problem

_STATES_A_TASK = 512
_LAST_BIT = 60  # halvings of an input
_MOST_OF_THE_SET = 0.7


def around(table: GridFunction, states: Floats) -> Floats:
    """The table at each state and a cell to every side, one a row."""
    moves = np.diag(1 / table.mesh.densities)[:, :, None]
    return np.array([table(states), *(table(states + move, beyond=None) for move in (*moves, *-moves))])


@dataclass(frozen=True, eq=False, repr=False)
class GridSet(SafeSet):
    """optimistic: the scaled margin if leaving the grid cost nothing. It steers, and tells which states are lost.

    pessimistic, verified: the table that is proposed for the core, and the core. With none, it is found when needed.
    lost_level: no run was seen to be safe from where `optimistic` is above this.
    floor: the margin is level below -floor.
    input_counts, rounds: how many values of each input are tried, and how often the best is refined.
    max_steps, run_steps: the most steps of a run that shows a state to be lost, and of one that shows it inside.
    step: the time that inputs are held for, if the plant has no step of its own.
    """

    problem: Problem
    pessimistic: GridFunction
    optimistic: GridFunction
    lost_level: float
    floor: float
    input_counts: Ints
    rounds: int
    max_steps: int
    step: float | None
    verified: Core | None = None
    run_steps: int = 200

    @cached_property
    def core(self) -> Core:
        step = bounded_step(lowered(self.problem), self.step)
        return self.verified or verified_core(self.game, step, self.pessimistic, lambda V: bool(self._regulator(V)))

    @cached_property
    def game(self) -> Game:
        """It rounds as the exported C does, since a search can turn one bit into another answer."""
        game = game_of(lowered(self.problem), self.step, self.input_counts, self.floor, self.rounds)
        return game._replace(address=compiled(lowered(self.problem), self.step, True)[0])

    @cached_property
    def tables(self) -> Tables:
        model, core = lowered(self.problem), self.core
        regulator, stopper = self._regulator(core.table.values), self.game
        if (by_runs := self._is_small(core.table.values)) and not regulator:
            stopper = stopper._replace(address=stopping(model, self.step), rows=1, rounds=_LAST_BIT)
        return Tables(
            core.table.mesh,
            core.table.values.reshape(-1),
            core.keys,
            core.inputs,
            core.held,
            self.pessimistic.values.reshape(-1),
            self.optimistic.mesh,
            self.optimistic.values.reshape(-1),
            self.run_steps,
            _highest_limit(model),
            bounded_step(model, self.step),
            by_runs,
            stopper,
            Mesh.of(tuple(nodes[:1] for nodes in core.table.axes), 0 * core.table.periods),
            np.full(1, -1, np.float32),
            bool(regulator),
            regulator,
            max((deepest := float(self.optimistic.values.min())) / 2, deepest + self.floor / 4),
        )

    @property
    def table(self) -> GridFunction:
        return self.core.table

    @cached_property
    def usual_margin(self) -> float:
        """About a third of a cell; 0 where every safe run ends on a limit, so that no state is any deeper."""
        depth = -float((self.optimistic if self.tables.by_runs else self.table).values.min())
        return depth / 12 if depth > self.floor / 20 else 0.0

    def margin(self, states: Floats) -> Floats:
        return self._each(MARGINS, states)[1]

    def safest(self, states: Floats) -> Floats:
        inputs = self._each(INPUTS, states)[0]
        return np.where(np.isfinite(states).all(0), inputs, np.nan)

    def runs(self, states: Floats) -> tuple[Ints, Ints]:
        """The steps and the fate of each state's safest run."""
        _, steps, fates = self._each(RUNS, states)
        return steps.astype(int), fates

    def decide(self, states: Floats) -> tuple[Mask, Mask]:
        """A state is lost if its run breaks a constraint, and the optimistic margin is high a cell to every side."""
        fates = self._each(MARGINS, states)[2]
        # No finite search rules out an unbounded input.
        lost = (fates != INSIDE) & np.isfinite(lowered(self.problem).bounds).all()
        lost[lost] = self.least_nearby(states[:, lost]) > self.lost_level
        unfinished = lost & (fates != BROKE)
        lost[unfinished] = self.runs(states[:, unfinished])[1] == BROKE
        return fates == INSIDE, lost

    def least_nearby(self, states: Floats) -> Floats:
        """The lowest optimistic margin at each state and a cell to every side."""
        return np.asarray(around(self.optimistic, states).min(0))

    def _is_small(self, core: Any) -> bool:
        """As it is on a coarse grid, or where runs must end on a limit. With disturbances no run can make up for it."""
        small = (core <= 0).sum() <= _MOST_OF_THE_SET * (self.pessimistic.values <= 0).sum()
        return bool(small) and not self.problem.plant.disturbances

    def _regulator(self, core: Any) -> int:
        return regulating(lowered(self.problem), self.step) if self._is_small(core) else 0

    def _each(self, job: int, states: Floats) -> tuple[Floats, Floats, Ints]:
        """What `assess` gives: the inputs, the values and the fates."""
        rows, game, each = np.array(states.T, float, order="C"), self.game, cast(Any, membership.each)
        tables = self.tables._replace(steps=self.max_steps) if job == RUNS else self.tables
        inputs, values, fates = (
            np.empty((len(rows), len(game.bounds))),
            np.empty(len(rows)),
            np.empty(len(rows), np.int8),
        )
        size = max(_STATES_A_TASK // (16 if job == RUNS else 1), len(rows) // (8 * usable_cores()))

        def task(start: int) -> None:
            parts = (array[start : start + size] for array in (rows, inputs, values, fates))
            each(game, tables, Work.of(game, tables.step), job, *parts)

        on_threads(task, range(0, len(rows), size))
        return inputs.T, values, fates


@lru_cache(maxsize=16)
def _highest_limit(model: Model) -> int:
    rows = [model.h[i] / model.limit_scales[i] for i in np.flatnonzero(model.on_state).tolist()]
    every = ca.vertcat(*(model.bound(row, w) for row in rows for w in disturbance_samples(model)), ca.SX(-1.0))
    highest = ca.mmax(every) + ca.if_else(ca.sum1(every) < np.inf, 0, ca.sum1(every))  # keeps a NaN
    return point_function(ca.Function("limits", [model.x], [ca.densify(highest)]), True).address
