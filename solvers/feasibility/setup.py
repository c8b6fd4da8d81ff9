"""What a map or a simulation is asked to run, checked once, and the closed loop that it stands for."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy as sp

from feasym.solvers.core.arrays import Floats, describe
from feasym.solvers.core.controller import Action, Controller, Memory, Status
from feasym.solvers.core.loop import ClosedLoop, Disturbance, checked_disturbance, true_problem
from feasym.solvers.core.model import Model, lowered
from feasym.solvers.core.policies import formula_policy, formulas, function_policy
from feasym.solvers.feasibility.linear.mpc import LinearMPC
from feasym.solvers.feasibility.linear.program import NotConvexError, is_quadratic
from feasym.symbolic.errors import ModelError
from feasym.symbolic.model_file import dumps, loads
from feasym.symbolic.mpc import MPC
from feasym.symbolic.problem import Problem, require_problem
from feasym.symbolic.rows import virtual_rows


@dataclass(frozen=True, eq=False)
class Setup:
    """`controller` and `fallback` are each an `MPC`, a tuple of formulas, or a callable.

    A callable with a method `as_controller(model)` supplies its own `Controller`.
    `true` is the problem with the true plant, where that differs from the controller's model.
    """

    problem: Problem
    controller: Any
    fallback: Any
    true: Problem | None
    disturbance: Disturbance

    @classmethod
    def of(
        cls,
        problem: Problem,
        controller: Any = None,
        *,
        fallback: Any = None,
        plant: Any = None,
        disturbance: Any = None,
    ) -> "Setup":
        model = require_problem(problem)
        if isinstance(running := getattr(controller, "setup", None), Setup):  # it keeps the model that it was built on
            model, controller, fallback = running.problem, running.controller, running.fallback
            plant = problem if plant is None and model != problem else plant
        if controller is None and problem.plant.inputs:
            if problem.mpc is None:
                raise ModelError("[mpc]: the model has none; add the table with a horizon, or give a controller.")
            controller = problem.mpc
        true = None if plant is None else true_problem(problem, plant)
        return cls(
            model,
            _checked(() if controller is None else controller, model),
            None if fallback is None else _checked(fallback, model),
            true,
            checked_disturbance(disturbance, (true or problem).plant),
        )

    def close(self) -> ClosedLoop:
        model = lowered(self.problem)
        controller = _built(self.controller, model)
        if self.fallback is not None:
            controller = WithFallback(controller, _built(self.fallback, model))
        periodic = any(state.periodic for state in model.plant.states)
        as_predicted = (
            self.true is None and not periodic and np.array_equal(np.asarray(self.disturbance), model.nominal)
        )
        foresee = getattr(controller, "foresee", None) if as_predicted else None
        return ClosedLoop(lowered(self.true or self.problem), controller, self.disturbance, foresee)

    @property
    def calls_python(self) -> bool:
        return any(map(callable, (self.controller, self.fallback, self.disturbance)))

    def __reduce__(self) -> tuple[Any, ...]:
        """Problems go to other processes as the text of their model files."""
        return _received, (
            dumps(self.problem),
            self.controller,
            self.fallback,
            self.true and dumps(self.true),
            self.disturbance,
        )

    def __str__(self) -> str:
        parts, model = [_title(self.controller)], self.problem.plant
        if self.fallback is not None:
            parts.append(f"falling back on {_title(self.fallback)}")
        if self.true is not None:
            changed = {
                p: float(value) for p, value in self.true.plant.values.items() if model.values.get(p, value) != value
            }
            parts.append(f"on a plant with {describe(changed, changed.values())}" if changed else "on another plant")
        if callable(self.disturbance):
            parts.append(f"disturbed by {_title(self.disturbance)}")
        elif len(self.disturbance):
            parts.append(f"with {describe((self.true or self.problem).plant.w, self.disturbance)}")
        return ", ".join(parts)


class WithFallback:
    """The first controller wherever it has no solution gives way to the second, for that step.

    The memory is the first's, then the second's, then the first's last status.
    """

    def __init__(self, first: Controller, second: Controller) -> None:
        self.first, self.second = first, second
        self.solves_each_state = getattr(first, "solves_each_state", False)
        self.memoryless = first.memoryless and second.memoryless
        self.split, self.kinds = len(first.start(0)), (first.start(0).dtype, second.start(0).dtype)

    def start(self, count: int) -> Memory:
        return np.vstack([self.first.start(count), self.second.start(count), np.zeros(count, int)])

    def plan(self, state: Floats, memory: Memory) -> Floats | None:
        """The first controller's plan, where it had one."""
        own, first = memory[: self.split].astype(self.kinds[0]), self.first
        return first.plan(state, own) if hasattr(first, "plan") and memory[-1, 0] == Status.SOLVED else None

    def act(self, states: Floats, memory: Memory) -> Action:
        action = self.first.act(states, memory[: self.split].astype(self.kinds[0]))
        inputs, status, clipped = (
            action.inputs.copy(),
            action.status.copy(),
            np.zeros(states.shape[1], bool) | action.clipped,
        )
        spare = self.second.start(states.shape[1])
        if (failed := status != Status.SOLVED).any():
            other = self.second.act(states[:, failed], memory[self.split : -1, failed].astype(self.kinds[1]))
            inputs[:, failed], status[failed], spare[:, failed], clipped[failed] = (
                other.inputs,
                other.status,
                other.memory,
                other.clipped,
            )
        return Action(inputs, status, np.vstack([action.memory, spare, action.status]), clipped)


def _checked(given: Any, problem: Problem) -> Any:
    if isinstance(given, MPC) or (callable(given) and not isinstance(given, sp.Basic)):
        return given
    return formulas(given, problem.plant)


def _built(given: Any, model: Model) -> Controller:
    if isinstance(given, MPC):
        return _mpc(model, given)
    if hasattr(given, "as_controller"):
        return given.as_controller(model)  # type: ignore[no-any-return]
    return function_policy(model, given) if callable(given) else formula_policy(model, given)


def _mpc(model: Model, mpc: MPC) -> Controller:
    if mpc.terminal == ("invariant",):
        from feasym.solvers.feasibility.largest.terminal import with_invariant_terminal  # slow to import

        problem, mpc = with_invariant_terminal(model.problem, mpc)
        model = lowered(problem)
    plant, cost = model.plant, model.problem.cost
    virtual = virtual_rows(plant, model.problem.constraints, mpc)
    if not plant.inputs:
        raise ModelError("[inputs]: an MPC needs at least one; add it with its bounds, such as u = [-1, 1].")
    if plant.uses_time(*plant.f, cost.stage, cost.terminal, *(limit.h for limit in virtual.limits)):
        raise ModelError("the model uses the time t, which an MPC cannot predict with; make t a state.")
    if is_quadratic(model, virtual):
        with suppress(NotConvexError):
            return LinearMPC(model, virtual)
    from feasym.solvers.feasibility.nonlinear.mpc import NonlinearMPC  # it imports Numba, which is slow

    return NonlinearMPC(model, virtual)


def _received(problem: str, controller: Any, fallback: Any, true: str | None, disturbance: Disturbance) -> Setup:
    model = loads(problem)
    laws = (None if law is None else _checked(law, model) for law in (controller, fallback))
    return Setup(model, next(laws), next(laws), None if true is None else loads(true), disturbance)


def _title(controller: Any) -> str:
    if isinstance(controller, MPC):
        keys = controller.table().items()
        return "MPC: " + ", ".join(
            f"{key} {' and '.join(value) if isinstance(value, list) else value}" for key, value in keys
        )
    if isinstance(controller, tuple):
        return f"policy {', '.join(map(str, controller))}" if controller else "no input"
    return str(getattr(controller, "__name__", None) or getattr(controller, "name", type(controller).__name__))
