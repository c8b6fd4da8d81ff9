"""What a map or a simulation is asked to run, checked once, and the closed loop that it stands for."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import sympy as sp

from feasym.solvers.control.controller import Controller
from feasym.solvers.control.fallback import WithFallback
from feasym.solvers.control.mpc.regions.mpc import LinearMPC
from feasym.solvers.control.mpc.regions.program import NotConvexError, is_quadratic
from feasym.solvers.control.policies import FormulaPolicy, formulas, function_policy
from feasym.solvers.core.arrays import describe
from feasym.solvers.core.goal import MAX_STEPS, Goal
from feasym.solvers.core.model import Model, lowered
from feasym.solvers.core.options import count
from feasym.solvers.core.signals import checked_signals
from feasym.solvers.loop.closed_loop import ClosedLoop, Disturbance, checked_disturbance, true_problem
from feasym.symbolic.errors import ModelError
from feasym.symbolic.model_file import dumps, loads
from feasym.symbolic.mpc import MPC
from feasym.symbolic.problem import Problem, require_problem
from feasym.symbolic.rows import VirtualRows, virtual_rows


@dataclass(frozen=True, eq=False)
class Setup:
    """`controller` and `fallback` are each an `MPC`, a tuple of formulas, or a callable.

    A callable with a method `as_controller(model)` supplies its own `Controller`.
    `true` is the problem with the true plant, where that differs from the controller's model.
    `step` is the integrator's, in a map of a plant that has no sampling time.
    """

    problem: Problem
    controller: Any
    fallback: Any
    true: Problem | None
    disturbance: Disturbance
    goal: Goal = field(default_factory=Goal)
    step: float | None = None
    max_steps: int | None = None

    @classmethod
    def of(
        cls,
        problem: Problem,
        controller: Any = None,
        *,
        fallback: Any = None,
        plant: Any = None,
        disturbance: Any = None,
        goal: Goal | None = None,
        max_steps: Any = None,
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
            goal or Goal(),
            max_steps=None if max_steps is None else count("max_steps", max_steps, 1, MAX_STEPS),
        )

    def close(self, signals: Any = None) -> ClosedLoop:
        """With `signals`, even none, an MPC takes the signals and the parameters as they come."""
        model = lowered(self.problem)
        controller = _built(self.controller, model, signals is not None)
        if self.fallback is not None:
            controller = WithFallback(controller, _built(self.fallback, model, signals is not None))
        loop = ClosedLoop(lowered(self.true or self.problem), controller, self.disturbance, goal=self.goal)
        if self.step is not None:
            stepped = loop.model.problem.replace(plant=loop.model.plant.replace(step=self.step, method="rk4"))
            return replace(loop, model=lowered(stepped), held=False)
        if signals is not None:
            return replace(loop, signals=checked_signals(signals, model))
        if self.true is not None or not np.array_equal(np.asarray(self.disturbance), model.nominal):
            return loop
        # The plant is the one that the controller predicts with, so the controller can see ahead.
        foresee = None if model.periodic else getattr(controller, "foresee", None)
        coasting = getattr(controller, "coasting", None)
        return replace(loop, foresee=foresee, coasting=coasting, kept=_kept(model, controller))

    def in_steps(self) -> "Setup":
        """The setup as a map runs it: with an integration step, if the plant has no step of its own."""
        if self.step or (self.true or self.problem).plant.dt is not None:
            return self
        return replace(self, step=self.close().integration_step())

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
            self.goal,
            self.step,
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
        if self.step:
            parts.append(f"in continuous time, in steps of {self.step:g}")
        if model.signals:
            held = [signal.symbol for signal in model.signals]
            parts.append(describe(held, (float(model.values[symbol]) for symbol in held)))
        return ", ".join(parts) + (f"; {self.goal}" if self.goal else "")


def _checked(given: Any, problem: Problem) -> Any:
    if isinstance(given, MPC) or (callable(given) and not isinstance(given, sp.Basic)):
        return given
    return formulas(given, problem.plant)


def _built(given: Any, model: Model, varying: bool) -> Controller:
    if isinstance(given, MPC):
        return _mpc(model, given, varying)
    if hasattr(given, "as_controller"):
        return given.as_controller(model)  # type: ignore[no-any-return]
    return function_policy(model, given) if callable(given) else FormulaPolicy(model, given)


def _kept(model: Model, controller: Controller) -> tuple[int, ...]:
    """The real limits on the state that an MPC imposes, as hard rows, on its next step."""
    if not isinstance(virtual := getattr(controller, "virtual", None), VirtualRows):
        return ()
    imposed = {virtual.limits[row.limit] for row in virtual.rows if row.step == 1 and row.weight is None}
    return tuple(index for index, limit in enumerate(model.limits) if limit in imposed and not limit.has_input)


def _mpc(model: Model, mpc: MPC, varying: bool) -> Controller:
    if mpc.terminal == ("invariant",):
        from feasym.solvers.control.mpc.terminal import with_invariant_terminal  # slow to import

        problem, mpc = with_invariant_terminal(model.problem, mpc)
        model = lowered(problem)
    plant, cost = model.plant, model.problem.cost
    virtual = virtual_rows(plant, model.problem.constraints, mpc)
    if not plant.inputs:
        raise ModelError("[inputs]: an MPC needs at least one; add it with its bounds, such as u = [-1, 1].")
    if plant.uses_time(*plant.f, cost.stage, cost.terminal, *(limit.h for limit in virtual.limits)):
        raise ModelError("the model uses the time t, which an MPC cannot predict with; make t a state.")
    if is_quadratic(model, virtual) and not varying:
        with suppress(NotConvexError):
            return LinearMPC(model, virtual)
    from feasym.solvers.control.mpc.sqp.mpc import NonlinearMPC  # it loads LLVM, which linear maps do without

    return NonlinearMPC(model, virtual)


def _received(
    problem: str,
    controller: Any,
    fallback: Any,
    true: str | None,
    disturbance: Disturbance,
    goal: Goal,
    step: float | None,
) -> Setup:
    model = loads(problem)
    laws = (None if law is None else _checked(law, model) for law in (controller, fallback))
    return Setup(model, next(laws), next(laws), None if true is None else loads(true), disturbance, goal, step)


def _title(controller: Any) -> str:
    if isinstance(controller, MPC):
        keys = controller.table().items()
        return "MPC: " + ", ".join(
            f"{key} {' and '.join(value) if isinstance(value, list) else value}" for key, value in keys
        )
    if isinstance(controller, tuple):
        return f"policy {', '.join(map(str, controller))}" if controller else "no input"
    return str(getattr(controller, "__name__", None) or getattr(controller, "name", type(controller).__name__))
