"""What a map or a simulation is asked to run, checked once, and the closed loop that it stands for."""

import inspect
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import sympy as sp

from feasym.solvers.control.controller import Controller, ControllerSource
from feasym.solvers.control.fallback import WithFallback
from feasym.solvers.control.mpc.choice import mpc_controller
from feasym.solvers.control.policies import FormulaPolicy, FunctionPolicy, NamedFunction, formulas
from feasym.solvers.core.arrays import describe
from feasym.solvers.core.goal import MAX_STEPS, Goal
from feasym.solvers.core.model import Model, lowered
from feasym.solvers.core.options import count
from feasym.solvers.core.signals import checked_signals
from feasym.solvers.loop.closed_loop import ClosedLoop
from feasym.solvers.loop.invariant.review import KnownSets
from feasym.solvers.loop.rollout import usual_steps
from feasym.solvers.loop.surroundings import Disturbance, checked_disturbance, true_problem
from feasym.solvers.loop.survey import Survey
from feasym.symbolic.errors import ModelError
from feasym.symbolic.model_file import dumps, loads
from feasym.symbolic.mpc import MPC
from feasym.symbolic.problem import Problem, require_problem


class Configured(ABC):
    """A controller that keeps the model it was built on, and its fallback, wherever it is given."""

    @property
    @abstractmethod
    def setup(self) -> Setup: ...


@dataclass(frozen=True, eq=False)
class Setup:
    """`controller` and `fallback` are each an `MPC`, a tuple of formulas, a `ControllerSource` or a function.

    `true` is the problem with the true plant, where that differs from the controller's model.
    `step` is the integrator's, in a map of a plant that has no sampling time.
    `max_steps` is the budget of a map's runs.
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
    ) -> Setup:
        model = require_problem(problem)
        if max_steps is not None and goal and goal.duration is not None:
            raise ModelError("max_steps: a duration sets the steps of each run; leave one of the two out.")
        if isinstance(controller, Configured):
            running = controller.setup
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
        return loop if signals is None else replace(loop, signals=checked_signals(signals, model))

    def known_sets(self, loop: ClosedLoop | None = None) -> KnownSets:
        """For a loop of this setup, or a new one. All of them share the sets that pilot runs find."""
        return KnownSets(loop or self.close().prepared(), self._survey)

    def in_steps(self) -> Setup:
        """The setup as a map runs it: with an integration step, if the plant has no step of its own."""
        if self.step or (self.true or self.problem).plant.dt is not None:
            return self
        return replace(self, step=_integration_step(self.close()))

    def budget(self, loop: ClosedLoop) -> int:
        return self.max_steps or usual_steps(loop)

    @property
    def calls_python(self) -> bool:
        """Whether it runs code that may not be safe on threads."""
        parts = self.controller, self.fallback, self.disturbance
        return any(part.calls_python if isinstance(part, ControllerSource) else callable(part) for part in parts)

    @cached_property
    def _survey(self) -> Survey:
        return Survey()

    def __reduce__(self) -> tuple[Any, ...]:
        """Problems go to other processes as the text of their model files."""
        own = {each.name: vars(self)[each.name] for each in fields(self)}
        return _received, (own | {"problem": dumps(self.problem), "true": self.true and dumps(self.true)},)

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
        return mpc_controller(model, given, varying)
    if isinstance(given, ControllerSource):
        return given.as_controller(model)
    return FunctionPolicy(model, given) if callable(given) else FormulaPolicy(model, given)


def _integration_step(loop: ClosedLoop) -> float:
    """A step in which the continuous loop changes little, going by its rates and Jacobians over the window."""
    model, (low, high), n = loop.model, loop.model.window.T[:, :, None], len(loop.model.window)
    x, nudge = low + (high - low) * np.random.default_rng(0).random((n, 128)), 1e-6 * (high - low)
    x[:, 0] = model.scales.state_origin + nudge[:, 0]  # beside the origin, where a relay may jump
    with np.errstate(all="ignore"):
        rates, *moved = (
            loop.feedback_rates(x + nudge * axis[:, None], model.nominal, 0.0, 1e-300)[0]
            for axis in np.eye(n + 1, n, -1)
        )
        jacobians = np.nan_to_num(((np.array(moved) - rates) / nudge[:, :, None]).T, posinf=0.0, neginf=0.0)
        crossing = np.nan_to_num(np.abs(rates) / (high - low), posinf=0.0).max()
    fastest = max(float(np.abs(np.linalg.eigvals(jacobians)).max()), 4 * float(crossing))
    return float(f"{0.2 / fastest:.1g}") if fastest > 0 else 1.0


def _received(own: dict[str, Any]) -> Setup:
    model = loads(own["problem"])
    laws = {key: _checked(own[key], model) for key in ("controller", "fallback") if own[key] is not None}
    own |= laws | {"problem": model, "true": own["true"] and loads(own["true"])}
    return Setup(**own)


def _title(controller: Any) -> str:
    if isinstance(controller, MPC):
        keys = controller.table().items()
        return "MPC: " + ", ".join(
            f"{key} {' and '.join(value) if isinstance(value, list) else value}" for key, value in keys
        )
    if isinstance(controller, tuple):
        return f"policy {', '.join(map(str, controller))}" if controller else "no input"
    if isinstance(controller, ControllerSource | NamedFunction):
        return controller.name
    return controller.__name__ if inspect.isroutine(controller) else type(controller).__name__
