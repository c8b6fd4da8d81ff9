"""Plants and controllers as python-control systems, whose signals have the model's names."""

from typing import Any

import casadi as ca
import numpy as np

from feasym._extras import require
from feasym.solvers.control.controller import Action, ControllerSource, Memory, Status
from feasym.solvers.core.arrays import Floats, describe
from feasym.solvers.core.model import lowered
from feasym.solvers.loop.failures import why_no_input
from feasym.solvers.loop.setup import Configured, Setup
from feasym.symbolic.algebra import degree
from feasym.symbolic.errors import ModelError, SolverError, shorten
from feasym.symbolic.plant import Plant
from feasym.symbolic.problem import Problem
from feasym.symbolic.variables import Variable


def to_control(subject: Any, *, sampled: bool = False, name: str | None = None) -> Any:
    """A plant or a problem as a system from inputs to states, or a controller as one from states to inputs.

    A linear plant gives a `StateSpace`, and anything else a `NonlinearIOSystem`. `sampled=True` gives a continuous
    plant's step map. A controller is what `controller`, `safety_filter`, `solve_hjb` or `solve_constrained` gave.
    """
    control = require("control", "to_control")
    if isinstance(subject, Plant | Problem):
        return _plant(control, Problem(subject) if isinstance(subject, Plant) else subject, sampled, name)
    if not isinstance(subject, Configured | ControllerSource):
        raise ModelError(
            f"got {shorten(repr(subject))}, but to_control takes a plant, a problem, a solution, a filter, "
            "or what feasym.controller(problem, ...) gives."
        )
    return _controller(
        control,
        Setup.of(subject.setup.problem if isinstance(subject, Configured) else subject.problem, subject),
        sampled,
        name,
    )


def _plant(control: Any, problem: Problem, sampled: bool, name: str | None) -> Any:
    plant, model = problem.plant, lowered(problem)
    if plant.kind == "caputo":
        raise ModelError("[time] kind: python-control has no fractional-order systems; use feasym.simulate.")
    sampled = sampled or plant.kind == "discrete"
    # A state prev(u) exists only from sample to sample.
    kept = [index for index in range(len(plant.states)) if sampled or index not in plant.held]
    fixed = len(plant.parameters)
    x, drives = model.x[kept], ca.vertcat(model.u, model.w, *model.p.elements()[fixed:])
    parameters = ca.vertcat(ca.SX(0, 1), *model.p.elements()[:fixed])
    moved = ca.densify((model.next_state if sampled else model.f)[kept])
    f = ca.Function("f", [model.t, x, drives, parameters], [moved])
    states = _labels(tuple(plant.states[index] for index in kept))
    inputs = _labels(plant.inputs + plant.disturbances + plant.signals)
    about = {"states": states, "inputs": inputs, "outputs": states, "name": name, "dt": _dt(plant) if sampled else 0}

    if inputs and plant.is_linear and degree(plant.f, {*plant.x, *plant.u, *plant.w, *plant.p[fixed:]}) <= 1:
        bound, both = f(model.t, x, drives, model.values[:fixed]), ca.vertcat(x, drives)
        offset, slopes = (part.full() for part in ca.Function("at", [both], [bound, ca.jacobian(bound, both)])(0))
        if not offset.any():
            A, B = np.hsplit(slopes, [len(states)])
            return control.ss(A, B, np.eye(len(states)), np.zeros_like(B), **about)

    # An exact step, and the count of an accurate one's substeps, hold only for the parameters' present values.
    tunable = not sampled or plant.kind == "discrete"
    params = dict(zip(map(str, plant.parameters), model.values[:fixed].tolist(), strict=True))

    def update(t: float, state: Floats, driven: Floats, given: dict[str, float]) -> Floats:
        values = [given.get(key, value) for key, value in params.items()]
        if not tunable and values != list(params.values()):
            raise ModelError("params: a sampled plant's are fixed; convert problem.with_parameters(...) instead.")
        after = f(t, state, driven, values).full()
        return (model.wrapped(after) if sampled else after)[:, 0]

    return control.nlsys(update, None, params=dict(params), **about)


def _controller(control: Any, setup: Setup, sampled: bool, name: str | None) -> Any:
    plant, law = setup.problem.plant, _Law(setup)
    inputs = _labels(plant.states + plant.signals)
    about = {"inputs": inputs, "outputs": _labels(plant.inputs), "name": name}
    formula = law.loop.law is not None
    dt = _dt(plant) if sampled or plant.held or (plant.dt is not None and not formula) else None
    if formula and law.action(0, np.zeros(len(inputs))).status[0] == Status.SOLVED:
        return control.nlsys(None, law.required, dt=dt, **about)
    if dt is None and plant.kind == "discrete":
        dt = _dt(plant)
    return control.nlsys(law.advance if dt else law.watch, law.tentative, states=["step"], dt=dt or 0, **about)


class _Law:
    """A controller as python-control calls it.

    An interconnection asks for outputs at zeros, and again until its signals settle. So outputs change nothing and
    never fail. The update, which sees only settled signals, keeps the plan and raises where there is no input.
    """

    def __init__(self, setup: Setup) -> None:
        self.setup, self.plant = setup, setup.problem.plant
        self.loop = setup.close({} if self.plant.signals else None)
        self._memory: tuple[int, Memory] = 0, self.loop.controller.start(1)
        self._actions: dict[bytes, Action] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _Law, (self.setup,)

    def action(self, step: int, measured: Floats) -> Action:
        key, n = np.append(measured, step).tobytes(), len(self.plant.states)
        if key not in self._actions:
            signals = np.asarray(measured[n:, None], float)
            if len(signals):
                self.loop.controller.preview(lambda count: np.repeat(signals, count, 1))
            memory = self._memory[1] if step == self._memory[0] > 0 else self.loop.controller.start(1)
            if len(self._actions) > 8:
                self._actions.clear()
            states = self.loop.model.wrapped(np.array(measured[:n, None], float))
            self._actions[key] = self.loop.act(states, memory.copy())
        return self._actions[key]

    def required(self, t: float, step: Floats, measured: Floats, params: object) -> Floats:
        action = self.action(int(step.sum()), measured)
        if (status := Status(action.status[0])) != Status.SOLVED:
            state = measured[: len(self.plant.states)]
            reason = why_no_input(self.loop.controller, state, status)
            raise SolverError(f"At t = {t:g}, {describe(self.plant.x, state)}, {reason}.", status)
        return action.inputs[:, 0].copy()

    def tentative(self, t: float, step: Floats, measured: Floats, params: object) -> Floats:
        idle = self.loop.model.idle
        try:
            action = self.action(int(step[0]), measured)
        except ModelError:  # a filter refuses other signals than its own, zeros among them
            return idle
        return action.inputs[:, 0].copy() if action.status[0] == Status.SOLVED else idle

    def watch(self, t: float, step: Floats, measured: Floats, params: object) -> Floats:
        self.required(t, step, measured, params)
        return np.zeros(1)

    def advance(self, t: float, step: Floats, measured: Floats, params: object) -> Floats:
        self.required(t, step, measured, params)
        self._memory = int(step[0]) + 1, self.action(int(step[0]), measured).memory
        self._actions.clear()
        return step + 1


def _dt(plant: Plant) -> float | bool:
    if plant.dt is None:
        raise ModelError("[time] step: a sampled system needs one; add it, such as step = 0.1.")
    return True if plant.step is None else plant.dt


def _labels(variables: tuple[Variable, ...]) -> list[str]:
    for variable in variables:
        if "." in variable.name:
            raise ModelError(f'"{variable.name}": python-control allows no dot in a name; rename it.')
    return [variable.name for variable in variables]
