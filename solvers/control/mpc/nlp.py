"""The MPC of one of CasADi's solvers, as a controller on batches."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

import numpy as np

from feasym.solvers.control.controller import Action, Memory, Obstacle, Status
from feasym.solvers.control.mpc.ocp import OCP
from feasym.solvers.control.mpc.sqp.fields import FREE
from feasym.solvers.control.mpc.sqp.mpc import NonlinearMPC
from feasym.solvers.control.mpc.staged import StagedMPC
from feasym.solvers.control.mpc.transcription import Transcription
from feasym.solvers.core.arrays import Floats, Ints
from feasym.solvers.core.model import Model
from feasym.symbolic.mpc import MPC
from feasym.symbolic.rows import virtual_rows


class CasadiMPC(StagedMPC):
    """Its memory is whether each run has a plan, the iterations that took, and each step's input and next state."""

    def __init__(self, model: Model, mpc: MPC, tuned: tuple[Floats, Floats] | None = None) -> None:
        super().__init__(OCP(model, virtual_rows(model.plant, model.problem.constraints, mpc)), mpc, tuned)
        self.nlp = Transcription(self.ocp, mpc.solver, mpc.bound(model.plant).iterations)
        self._solver = self.nlp.solver_function

    def start(self, count: int) -> Memory:
        return np.zeros((2 + self.nlp.horizon * (self.nlp.m + self.nlp.n), count))

    def act(self, states: Floats, memory: Memory) -> Action:
        after, status = self.start(count := states.shape[1]), np.full(count, Status.UNDECIDED, np.int8)
        unconverged = np.zeros(count, bool)
        if not self.ocp.cost_sees_state:
            self._take_free_plans(states, after, status)
        for run, x in enumerate(self.ocp.lifted(states, self.known[0], self.constants).T):
            for plan, path in self._starts(x, memory[:, run]) if status[run] else ():
                with suppress(RuntimeError):  # a solver may give up on a value that is not a number
                    plan, path, feasible, optimal = self.nlp.solved(x, plan, path, self.known.T, self.constants)
                    if feasible and (optimal or not after[0, run]):
                        steps = np.vstack([plan.full(), path.full()]).T.ravel()
                        after[:, run] = 1, self._solver.stats().get("iter_count", 0), *steps
                        status[run], unconverged[run] = Status.SOLVED, not optimal
                        if optimal or self.limits_iterations:
                            break
        # A failure is no proof, so it stands only where feasym's own search finds no plan either.
        if len(failed := np.flatnonzero(status)):
            own = self._own.first_status(states[:, failed])
            status[failed] = np.where(own == Status.SOLVED, Status.UNDECIDED, own)
        return Action(after[2 : 2 + self.nlp.m], status, after, unconverged=unconverged)

    def input_bounds(self, low: Floats, high: Floats, memory: Memory) -> tuple[Floats, Floats]:
        held = np.where(memory[0] == FREE, memory[2 : 2 + self.nlp.m], np.nan)
        return held, held

    def plan(self, state: Floats, memory: Memory) -> Floats:
        return memory[2:, 0].reshape(self.nlp.horizon, -1)[:, : self.nlp.m]

    def iterations(self, memory: Memory) -> Ints:
        return memory[1].astype(int)

    def obstacle(self, state: Floats) -> Obstacle | None:
        return self._own.obstacle(state)

    @property
    def _own(self) -> NonlinearMPC:
        self._second.preview(lambda _: self.known[:, len(self.model.nominal) :].T)
        if self.tuned:
            self._second.retune(*self.tuned)
        return self._second

    @cached_property
    def _second(self) -> NonlinearMPC:
        return NonlinearMPC(self.model, self.mpc)

    def _take_free_plans(self, states: Floats, after: Memory, status: Ints) -> None:
        """Where holding the cheapest input of all keeps every row, that is the answer, which a solver only nears."""
        own = self._own
        memory = own.act(states, own.act(states, own.start(len(status))).memory).memory
        held = own.input_bounds(states, states, memory)[0]
        free = np.isfinite(held).all(0)
        after[0, free], status[free] = FREE, Status.SOLVED
        after[2:, free] = np.tile(
            np.vstack([held, self.ocp.lifted(states, self.known[0], self.constants)]), (self.nlp.horizon, 1)
        )[:, free]

    def _starts(self, x: Floats, memory: Memory) -> Iterator[tuple[Floats, Floats]]:
        """The last solution a step on, on the same turn of each angle; then the state held, with some held inputs."""
        horizon, m = self.nlp.horizon, self.nlp.m
        if memory[0] == FREE:
            plan = np.tile(memory[2 : 2 + m, None], horizon)
            yield plan, self.nlp.replay(x, plan, self.known.T, self.constants)[0]
        elif memory[0]:
            last = memory[2:].reshape(horizon, -1).T
            shifted = last[:, np.minimum(np.arange(horizon) + 1, horizon - 1)]
            for index in self.model.periodic:
                period = np.ptp(self.model.window[index])
                shifted[m + index] += period * np.round((x[index] - last[m + index, 0]) / period)
            yield shifted[:m], shifted[m:]
        for held in self.nlp.held_inputs:
            yield np.tile(held[:, None], horizon), np.tile(x[:, None], horizon)
