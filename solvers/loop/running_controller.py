"""A controller for the user's own loop, one state at a time."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from feasym.solvers.control.controller import Memory, Status
from feasym.solvers.core.arrays import Floats, Mask, as_state, describe
from feasym.solvers.core.memories import completed
from feasym.solvers.core.model import Model
from feasym.solvers.core.signals import checked_signals
from feasym.solvers.loop.failures import why_no_input
from feasym.solvers.loop.setup import Configured, Setup
from feasym.symbolic.algebra import exact, substitute, symbols_in
from feasym.symbolic.declarations import overridden, real
from feasym.symbolic.errors import SolverError
from feasym.symbolic.expressions import expression
from feasym.symbolic.mpc import INVARIANT, MPC
from feasym.symbolic.problem import Problem


def controller(problem: Problem, mpc: MPC | None = None, fallback: Any = None) -> RunningController:
    """An MPC ready to run. Where it has no solution it raises `SolverError`, or applies `fallback`."""
    return RunningController(Setup.of(problem, mpc, fallback=fallback))


class RunningController(Configured):
    """Call it on a state to get the input. It is the controller that `feasibility_map` describes."""

    _memory: Memory
    _solved_at: Floats | None
    _unconverged: Mask | bool

    def __init__(self, setup: Setup) -> None:
        self._built, self._changes = setup, dict[str, float]()
        self._close(None)
        self.reset()

    @property
    def setup(self) -> Setup:
        """What it runs, with its parameters as they are now."""
        return replace(self._built, problem=self._built.problem.with_parameters(**self._changes))

    @property
    def plan(self) -> Floats | None:
        """The inputs (step, input) that the last call planned, if it planned any."""
        return None if self._solved_at is None else self._loop.controller.plan(self._solved_at, self._memory)

    @property
    def converged(self) -> bool:
        """Whether the last call's plan met the optimality conditions. One that did not is feasible all the same."""
        return self._solved_at is not None and not self._unconverged

    @property
    def iterations(self) -> int:
        """How many the last call took to lower the cost. A linear MPC's exact solve counts none."""
        return int(self._loop.controller.iterations(self._memory)[0])

    def reset(self) -> None:
        """Forget the last plan and the last input, so that the next call starts cold, as each run of a map does."""
        self._last: dict[int, float] = {}
        self._forget_plan()

    def __call__(self, state: Any, signals: Any = None) -> Floats:
        """The state may leave out each prev(u). `signals` are given from now on, as `simulate` takes them."""
        problem, x = self._built.problem, state
        plain = type(x) is np.ndarray and x.dtype == float and x.shape == (len(problem.plant.states),)
        if not (plain and math.isfinite(sum(x.tolist()))):  # the full check takes as long as a small solve
            x = as_state(completed(state, problem, "state", self._last), problem.plant, "state")
        if signals is not None and self._loop.signals is None:
            self._close({})
        if self._loop.signals is not None:
            replace(self._loop, signals=checked_signals(signals or {}, self._loop.model)).look_ahead(0.0)
        x = self._loop.model.wrapped(x.reshape(-1, 1).copy())
        action = self._loop.controller.act(x, self._memory)
        if action.status[0]:
            self._forget_plan()
            reason = why_no_input(self._loop.controller, x[:, 0], Status(action.status[0]))
            raise SolverError(f"At {describe(problem.plant.x, x[:, 0])}, {reason}.", Status(action.status[0]))
        inputs = np.minimum(np.maximum(action.inputs[:, 0], self._bounds[0]), self._bounds[1])
        self._memory, self._solved_at, self._unconverged = action.memory, x[:, 0], action.unconverged
        self._last = {index: inputs[held] for index, held in problem.plant.held.items()}
        return inputs if plain else inputs.reshape((1,) * (np.ndim(state) - 1) + (-1,))

    def set(self, /, **parameters: Any) -> None:
        """Change parameters from the next call on. An MPC keeps its code and its last plan.

        It is built again only if they move what was fixed in building it, such as the step or the horizon.
        """
        plant = self._built.problem.plant
        given = {s: v for s, v in overridden(plant.parameters, parameters).items() if v is not plant.parameters[s]}
        changes = self._changes | {symbol.name: plant.number(value) for symbol, value in given.items()}
        values: dict[Any, Any] = {}
        for symbol, formula in plant.parameters.items():
            values[symbol] = exact(changes[symbol.name]) if symbol.name in changes else substitute(formula, values)
        bounds = np.array([[real(substitute(end, values)) for end in (u.low, u.high)] for u in plant.inputs])
        if self._loop.signals is None:
            self._close({})
        moved = {symbol for symbol, value in values.items() if value != plant.values[symbol]}
        numbers = np.array([real(value) for value in values.values()])
        usable = np.isfinite([*numbers, *self._loop.model.values]).all() and (np.diff(bounds) >= 0).all()
        mpc = self._built.controller
        tunable = isinstance(mpc, MPC) and not moved & _built_in(self._loop.model, mpc)
        if usable and tunable and self._loop.controller.retune(numbers, bounds):
            self._changes, self._bounds = changes, tuple(bounds.T)
        else:
            self._built, self._changes = (
                replace(self._built, problem=self._built.problem.with_parameters(**changes)),
                {},
            )
            self._close({})

    def __getstate__(self) -> tuple[Any, ...]:
        """A copy has its own solver, and goes on from the same plan."""
        solved = self._last, self._memory.copy(), self._solved_at, self._unconverged
        return self._built, self._changes, self._loop.signals is not None, solved

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._built, changes, varying, solved = state
        self._changes = {}
        self._close({} if varying else None)
        if changes:
            self.set(**changes)
        self._last, self._memory, self._solved_at, self._unconverged = solved
        if self._loop.controller.memoryless:  # its memory points into the original's own tables
            self._memory = self._loop.controller.start(1)

    def __repr__(self) -> str:
        return f"<controller for {self._built.problem.name!r}, {self._built}>"

    def _close(self, signals: Any) -> None:
        self._loop = self._built.close(signals)
        self._bounds = tuple(self._loop.model.bounds.T)
        self._forget_plan()

    def _forget_plan(self) -> None:
        self._memory = self._loop.controller.start(1)
        self._solved_at, self._unconverged = None, False


def _built_in(model: Model, mpc: MPC) -> set[Any]:
    """The parameters that a built MPC holds as plain numbers."""
    plant = model.plant
    if mpc.terminal == INVARIANT:
        return set(plant.p)
    used = [
        plant.step,
        plant.substeps,
        *(part for v in plant.states + plant.disturbances + plant.signals for part in (v.low, v.usual, v.high)),
    ]
    used += [part for constraint in model.problem.constraints for part in (constraint.rate, constraint.weight)]
    used += [
        expression(value, plant.scope)
        for value in (mpc.horizon, mpc.steps, mpc.rate, mpc.weight, mpc.between)
        if isinstance(value, str)
    ]
    if plant.kind == "continuous" and model.sampling[0] == "exact":
        used += [rate.diff(state) for rate in plant.f for state in plant.x]
    return symbols_in(*(part for part in used if part is not None))
