"""The largest EFR of a nonlinear plant: the states from which the safest policy reaches an invariant set.

That is a core of the table, to which runs from samples of its rim return, or any set that `can_stay` finds.
The tabulated margin only chooses inputs and marks the core. Everywhere else a state is inside because its own run
keeps the constraints. The next state's run is the rest of that one, so the set is invariant between nodes too.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from feasym.codegen.cores import on_threads, usable_cores
from feasym.solvers.core.arrays import Floats, Ints, Mask
from feasym.solvers.core.grid_function import GridFunction
from feasym.solvers.core.model import Model, lowered
from feasym.solvers.core.tolerance import TOLERANCE
from feasym.solvers.viability import kernels
from feasym.solvers.viability.game import (
    compiled,
    disturbance_samples,
    input_samples,
    sampled,
    window_samples,
    worst_limit,
)
from feasym.solvers.viability.safe_set import SafeSet
from feasym.solvers.viability.staying import can_stay
from feasym.symbolic.problem import Problem

# A run meets the disturbance that is worst by the table. Its extra strength covers the sequences that are worse.
_OVERSTATED = 1.02
_MISLED = 0.9  # of the floor: above this the table no longer tells which disturbance is worst
_RUNS_A_TASK = 512
_FINE_ROUNDS = 8


def game_of(model: Model, step: float | None, input_counts: Ints, floor: float) -> kernels.Game:
    held = sampled(model, step)
    bounds = held.searched_bounds
    return kernels.Game(
        *compiled(model, step),
        input_samples(held, input_counts),
        np.ptp(bounds, axis=1) / (input_counts - 1),
        np.ascontiguousarray(bounds),
        disturbance_samples(model),
        model.scales.state,
        float(floor),
    )


def overstated(game: kernels.Game) -> kernels.Game:
    samples = game.disturbances
    return game._replace(disturbances=samples.mean(0) + _OVERSTATED * (samples - samples.mean(0)))


def around(table: GridFunction, states: Floats) -> Floats:
    """The table at each state and a cell to every side, one a row."""
    moves = np.diag(1 / table.mesh.densities)[:, :, None]
    return np.array([table(states), *(table(states + move, beyond=None) for move in (*moves, *-moves))])


@dataclass(frozen=True)
class SafestRuns:
    """How each run ended, its highest constraint value, and its first input, one a column."""

    fates: Ints
    peaks: Floats
    inputs: Floats

    @property
    def safe(self) -> Mask:
        return np.asarray(self.fates >= kernels.IN_CORE)


@dataclass(frozen=True, eq=False, repr=False)
class GridSet(SafeSet):
    """pessimistic, optimistic: the scaled margin when leaving the grid counts as lost, and when it costs nothing.

    core, core_level: the core is where `core`, which is `pessimistic` at its worst a cell away, is at most that level.
        The level is -inf where there is no core. In continuous time, `core` is `kernels.CLOSED` at thin obstacles.
    lost_level: no run was seen to be safe from where `optimistic` is above this.
    floor: the margin is level below -floor.
    input_counts, rounds: how many values of each input are tried, and how often the best is refined.
    max_steps: the most steps that a run may take to reach the core.
    step: the time that inputs are held for, if the plant has no step of its own.
    """

    problem: Problem
    pessimistic: GridFunction
    optimistic: GridFunction
    core: GridFunction
    core_level: float
    lost_level: float
    floor: float
    input_counts: Ints
    rounds: int
    max_steps: int
    step: float | None

    @property
    def has_core(self) -> bool:
        return self.core_level > -np.inf

    @property
    def table(self) -> GridFunction:
        """The margin that says how deep a state is."""
        return self.pessimistic if self.has_core else self.optimistic

    def wary(self, states: Floats) -> Floats:
        """With a core it costs no run."""
        return self.core(states) if self.has_core else self.margin(states)

    @property
    def usual_margin(self) -> float:
        """About a third of a cell; 0 where every safe run ends on a limit, so that no state is any deeper."""
        depth = -float(self.table.values.min())
        return depth / 12 if depth > self.floor / 20 else 0.0

    @cached_property
    def game(self) -> kernels.Game:
        return game_of(lowered(self.problem), self.step, self.input_counts, self.floor)

    @cached_property
    def overstated(self) -> kernels.Game:
        return overstated(self.game)

    def margin(self, states: Floats) -> Floats:
        return self._assess(states)[0]

    def quick_margin(self, states: Floats) -> Floats:
        return self._assess(states, retry=False)[0]

    def safest(self, states: Floats) -> Floats:
        return self.settle(states, least_steps=1).inputs

    def decide(self, states: Floats) -> tuple[Mask, Mask]:
        """A state is lost if its runs break a constraint, and the optimistic margin is high a cell to every side."""
        margin, lost, untried = self._assess(states)
        # No finite search rules out an unbounded input.
        lost = (lost | untried) & np.isfinite(lowered(self.problem).bounds).all()
        lost[lost] = self.least_nearby(states[:, lost]) > self.lost_level
        lost[lost & untried] = self.settle(states[:, lost & untried]).fates == kernels.BROKE
        return margin <= 0, lost

    def least_nearby(self, states: Floats) -> Floats:
        """The lowest optimistic margin at each state and a cell to every side."""
        return np.asarray(around(self.optimistic, states).min(0))

    def holds(self, states: Floats) -> Mask:
        held = worst_limit(lowered(self.problem), states) <= TOLERANCE
        held[held] = self.settle(states[:, held]).safe
        return held

    def rescue(self, states: Floats) -> tuple[Floats, Mask]:
        runs = self.settle(states, least_steps=1)
        held = runs.safe | (self.core(states) <= self.core_level)
        return runs.inputs, held & (worst_limit(lowered(self.problem), states) <= TOLERANCE)

    def cramped_share(self) -> float:
        """The part of the window that only leaving the grid keeps from the core."""
        states = window_samples(lowered(self.problem))
        return float(((self.optimistic(states) < -self.floor / 2) & (self.pessimistic(states) > 0)).mean())

    def settle(self, states: Floats, least_steps: int = 0, retry: bool = True) -> SafestRuns:
        """Runs of the policy that stays on the grid; where they fail, of a finer one that may leave it."""
        runs = self.follow(states, True, least_steps) if self.has_core else self.follow(states, False, least_steps)
        if retry and self.has_core and not runs.safe.all():
            failed = ~runs.safe
            again = self.follow(states[:, failed], False, least_steps)
            runs.fates[failed], runs.peaks[failed], runs.inputs[:, failed] = again.fates, again.peaks, again.inputs
        return runs

    def follow(self, states: Floats, pessimistic: bool, least_steps: int = 0) -> SafestRuns:
        count, game = states.shape[1], self.overstated
        starts, inputs = np.array(states.T, float, order="C"), np.zeros((count, len(game.bounds)))
        fates, peaks, lasts = (
            np.empty(count, np.int8),
            np.empty(count),
            np.empty((count, len(states) + len(game.bounds))),
        )
        table, beyond, rounds = (
            (self.pessimistic, self.floor, self.rounds) if pessimistic else (self.optimistic, -self.floor, _FINE_ROUNDS)
        )
        policy: Any = game, self.pessimistic.mesh, table.values.reshape(-1)
        ending: Any = beyond, rounds, self.core.values.reshape(-1), self.core_level, least_steps, self.max_steps

        run: Any = kernels.run

        def task(start: int) -> None:
            part = slice(start, start + size)
            run(
                *policy,
                kernels.Scratch.of(game),
                *ending,
                starts[part],
                fates[part],
                peaks[part],
                inputs[part],
                lasts[part],
            )

        workers = usable_cores()
        size = max(_RUNS_A_TASK // (1 + least_steps // 10), count // (8 * workers), 1)
        on_threads(task, range(0, count, size))
        if len(game.disturbances) == 1 and (left := fates == kernels.STILL_OPEN).any():
            fates[left] = np.where(
                can_stay(sampled(lowered(self.problem), self.step), *np.split(lasts[left].T, [len(states)])),
                kernels.ENTERED,
                kernels.STILL_OPEN,
            )
        return SafestRuns(fates, peaks, inputs.T)

    def _assess(self, states: Floats, retry: bool = True) -> tuple[Floats, Mask, Mask]:
        """The margin, where a run broke a constraint, and where none was tried because it could not count."""
        depth, h = self.table(states), worst_limit(lowered(self.problem), states)
        margin, broke = np.maximum(depth, np.where(h > TOLERANCE, h, np.minimum(h, 0.0))), np.zeros(len(h), bool)
        margin[np.isnan(margin)] = np.inf
        asked = (h <= TOLERANCE) & (self.core(states) > self.core_level)
        # One run does not cover every sequence of disturbances, so there the table must nearly agree.
        untried = asked & (len(self.game.disturbances) > 1) & (margin > _MISLED * self.floor * self.has_core)
        doubted = np.flatnonzero(asked & ~untried)
        runs, seen = self.settle(states.take(doubted, 1), retry=retry), margin[doubted]
        margin[doubted] = np.where(runs.safe, np.minimum(np.maximum(seen, runs.peaks), 0), np.maximum(seen, TOLERANCE))
        broke[doubted] = runs.fates == kernels.BROKE
        return margin, broke, untried
