"""Where a nonlinear plant can meet a goal. A state is inside only because its own run meets it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import casadi as ca
import numpy as np
from numpy.typing import NDArray

from feasym.codegen.targets.native import point_function
from feasym.solvers.core.arrays import Floats, Ints, Mask
from feasym.solvers.core.goal import Goal
from feasym.solvers.core.grid_function import GridFunction
from feasym.solvers.core.model import Model, lowered
from feasym.solvers.core.tolerance import TOLERANCE
from feasym.solvers.viability.game import game_of, worst_limit
from feasym.solvers.viability.goal_kernels import pursue
from feasym.solvers.viability.grid_set import around
from feasym.solvers.viability.kernels import Game, Scratch
from feasym.solvers.viability.safe_set import SafeSet
from feasym.symbolic.problem import Problem

_ROUNDS = 4


def overstated(game: Game) -> Game:
    samples = game.disturbances
    return game._replace(disturbances=samples.mean(0) + 1.02 * (samples - samples.mean(0)))


def target_row(model: Model, goal: Goal) -> ca.SX:
    """At most 0 in the target, and NaN where one of its rows is."""
    rows = goal.distance(model)
    return ca.mmax(rows) + 0 * ca.sum1(rows) if rows.numel() else ca.SX(-1.0)


@dataclass(frozen=True, eq=False, repr=False)
class GoalGrid(SafeSet):
    """guides: row k is the margin with k steps left, at each node. The last row serves any more steps.

    optimistic, lost_level: a state is lost if its run fails and `optimistic` is above that level a cell to every side.
    steps: the most that a run may take.
    The other fields are those of a `GridSet`.
    """

    problem: Problem
    goal: Goal
    guides: NDArray[np.float32]
    optimistic: GridFunction
    lost_level: float
    floor: float
    input_counts: Ints
    steps: int
    step: float | None

    def margin(self, states: Floats) -> Floats:
        h, depth = worst_limit(lowered(self.problem), states), self._table(states, beyond=None)
        met = (h <= TOLERANCE) & np.isfinite(depth)
        if len(self._game.disturbances) > 1:  # one run does not cover every sequence, so the table must agree
            met &= (around(self._table, states).max(0) <= 0) | self._arrived(states)
        met[met] = self._follow(states[:, met])[0]
        return np.where(met, np.minimum(np.maximum(depth, h), 0.0), np.fmax(np.maximum(depth, h), TOLERANCE))

    def safest(self, states: Floats) -> Floats:
        inputs, finite = np.full((len(self._game.bounds), states.shape[1]), np.nan), np.isfinite(states).all(0)
        inputs[:, finite] = self._follow(states[:, finite])[1]
        return inputs

    def decide(self, states: Floats) -> tuple[Mask, Mask]:
        inside, bounded = self.margin(states) <= 0, np.isfinite(lowered(self.problem).bounds).all()
        return inside, ~inside & bounded & (around(self.optimistic, states).min(0) > self.lost_level)

    def _arrived(self, states: Floats) -> Mask:
        model = lowered(self.problem)
        return np.asarray(bool(self.goal.target) & (model.kernel(target_row(model, self.goal))(states)[0] <= 0))

    def _follow(self, states: Floats) -> tuple[Mask, Floats]:
        game, count = self._game, states.shape[1]
        met, inputs = np.zeros(count, bool), np.zeros((count, len(game.bounds)))
        policy: Any = game, self.optimistic.mesh, self.guides, Scratch.of(game), _ROUNDS
        run: Any = pursue
        run(*policy, self._target, self.steps, np.array(states.T, float, order="C"), met, inputs)
        return met, inputs.T

    @cached_property
    def _table(self) -> GridFunction:
        return GridFunction(
            self.optimistic.axes, self.optimistic.periods, self.guides[-1].reshape(self.optimistic.values.shape)
        )

    @cached_property
    def _game(self) -> Game:
        return overstated(game_of(lowered(self.problem), self.step, self.input_counts, self.floor, _ROUNDS))

    @cached_property
    def _target(self) -> int:
        if not self.goal.target:
            return 0
        model = lowered(self.problem)
        row = model.function(target_row(model, self.goal))(model.x, model.u, model.nominal, model.values, 0.0)
        return point_function(ca.Function("target", [model.x], [ca.densify(row)])).address
