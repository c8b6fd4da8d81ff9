"""A controller on the true plant, and its one step."""

from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any

import casadi as ca
import numpy as np

from feasym.solvers.control.controller import Action, Controller, Memory, Status
from feasym.solvers.control.policies import FormulaPolicy
from feasym.solvers.core.arrays import Floats, Mask, as_columns
from feasym.solvers.core.goal import Goal
from feasym.solvers.core.integration import TRUSTED, Integrator, Rate, checked_substeps
from feasym.solvers.core.model import Kernel, Model
from feasym.solvers.core.signals import Signals
from feasym.solvers.core.substeps import ACCURACY
from feasym.solvers.loop.between import Between, between_of
from feasym.solvers.loop.surroundings import Disturbance
from feasym.symbolic.algebra import substitute
from feasym.symbolic.saturation import clip


@dataclass(frozen=True)
class ClosedLoop:
    """`model` is the true plant. If inputs are not `held`, the feedback acts at every instant."""

    model: Model
    controller: Controller
    disturbance: Disturbance
    goal: Goal = field(default_factory=Goal)
    signals: Signals | None = None
    held: bool = True

    @cached_property
    def autonomous(self) -> bool:
        """Whether the same state always leads to the same next one."""
        plant = self.model.plant
        return not callable(self.disturbance) and self.signals is None and not plant.uses_time(*plant.f)

    @cached_property
    def as_predicted(self) -> bool:
        """Whether the plant is the one that the controller was built for."""
        ours, theirs = self.model.problem, self.controller.model.problem
        same = ours is theirs or (ours.plant, ours.constraints) == (theirs.plant, theirs.constraints)
        return same and self.autonomous and np.array_equal(np.asarray(self.disturbance), self.model.nominal)

    @cached_property
    def distance(self) -> Kernel | None:
        """The scaled rows of the goal's target."""
        return self.model.kernel(self.goal.distance(self.model)) if self.goal.target else None

    @cached_property
    def between(self) -> Between | None:
        return between_of(self.model, self.held)

    def prepared(self) -> ClosedLoop:
        """The loop with the graphs that every step needs already built, so that it can run beside other threads."""
        _ = self.autonomous, self._integrator or self.model.step, self.model.excess, self.model.growth, self.distance
        return self

    def look_ahead(self, time: float) -> None:
        """Show the controller the signals from this time on."""
        if self.signals is not None:
            signals, step = self.signals, self.model.plant.dt or 0.0
            self.controller.preview(lambda count: signals(time + step * np.arange(count)))

    def act(self, states: Floats, memory: Memory) -> Action:
        """The controller's action, cut to the bounds of the true plant."""
        action, (low, high) = self.controller.act(states, memory), self.model.bounds.T[:, :, None]
        beyond = (action.inputs < low) | (action.inputs > high)
        if not beyond.any():
            return action
        return replace(action, inputs=np.clip(action.inputs, low, high), clipped=beyond.any(0) | action.clipped)

    def disturbances(self, states: Floats, time: float) -> Floats:
        """With any signals after them, as kernels take them. Constant ones have no axis for the runs."""
        values, count = self.disturbance, states.shape[1]
        if callable(values):
            values = as_columns(values(float(time), states.T.copy()), len(self.model.nominal), count, "disturbance")
        if self.signals is None:
            return values
        signals = self.signals(np.array([time])).repeat(count, 1)
        return np.vstack([np.broadcast_to(values.T, (count, len(values))).T, signals])

    def step(self, states: Floats, inputs: Floats, w: Floats, t: Any = 0.0) -> tuple[Floats, Mask | bool]:
        """The next states, before periodic ones are wrapped, and where no integration of the step can be believed."""
        if self._integrator is None:
            return self.model.step(states, inputs, w, t), False
        after, inaccurate = self._integrator(states, inputs, w, t)
        for state, held in self.model.plant.held.items():
            after[state] = inputs[held]
        return after, inaccurate

    def refinement(self, states: Floats, w: Floats) -> Floats | float:
        """A bound on how far the step from each state is from `next_state`: 0 unless its substeps are refined."""
        if self._integrator is None:
            return 0.0
        inputs = self.act(states, self.controller.start(states.shape[1])).inputs
        (after, inaccurate), plain = (
            self._integrator(states, inputs, w, 0.0),
            self._integrator.unrefined(states, inputs, w, 0.0),
        )
        return np.where(inaccurate, np.nan, 2 * np.abs(after - plain[:-1]))

    def is_plain(self, states: Floats, inputs: Floats) -> Mask:
        """Whether the step from each state needs no refinement."""
        if self._integrator is None:
            return np.ones(states.shape[1], bool)
        return np.asarray(self._integrator.unrefined(states, inputs, np.asarray(self.disturbance), 0.0)[-1] <= TRUSTED)

    def resolves_modes(self, states: Floats, inputs: Floats) -> Mask:
        """Whether each mode at these states is either integrated well, or decays by more than RK4's error in it.

        A step that is too long damps a fast swing, and near an equilibrium its error is too small to show that.
        """
        if (integrator := self._integrator) is None:
            return np.ones(states.shape[1], bool)
        jacobians = self._rate_jacobian(states, inputs, np.asarray(self.disturbance)).T.reshape(-1, *[len(states)] * 2)
        z = np.linalg.eigvals(np.nan_to_num(jacobians, posinf=0.0, neginf=0.0)) * integrator.dt / integrator.count
        with np.errstate(over="ignore", invalid="ignore"):
            true, found = np.exp(z * integrator.count), np.polyval([1 / 24, 1 / 6, 1 / 2, 1, 1], z) ** integrator.count
            return np.asarray((np.abs(found - true) <= np.maximum(1 - np.abs(true), TRUSTED * ACCURACY)).all(1))

    @cached_property
    def _rate_jacobian(self) -> Kernel:
        model, rate = self.model, self.model.rate if self.held or self.law is None else self._feedback_rate
        assert self._integrator is not None
        return model.kernel(ca.vec(ca.jacobian(rate(model.t, model.x, model.dt / self._integrator.count), model.x)))

    @cached_property
    def law(self) -> ca.SX | None:
        """The inputs as a graph of the state, within the true bounds, where the controller has one."""
        if (graph := self.controller.graph) is None:
            return None
        inputs = graph(self.model.x).elements()
        for index, (low, high) in enumerate(self.model.bounds.tolist()):
            inputs[index] = ca.fmax(inputs[index], low) if low > -np.inf else inputs[index]
            inputs[index] = ca.fmin(inputs[index], high) if high < np.inf else inputs[index]
        return ca.vertcat(ca.SX(0, 1), *inputs)

    def closed(self, graph: ca.SX) -> ca.SX:
        """A graph of the model under `law` and with the parameters' values: a function of x and w."""
        model = self.model
        return model.function(graph)(model.x, self.law, model.w, model.values, 0.0)

    @cached_property
    def next_state(self) -> ca.SX:
        """The graph of a step that needs no refinement, before periodic states are wrapped."""
        model = self.model
        return model.next_state if self.held else checked_substeps(model, self._feedback_rate, model.dt, 1)[0]

    @cached_property
    def doubt(self) -> ca.SX:
        """With held inputs, 0 where `next_state` and the constraints at its two samples are all there is to a step."""
        model, doubts = self.model, [ca.SX(0.0)]
        if self._integrator is not None:
            error = checked_substeps(model, model.rate, model.dt / model.sampling[1], model.sampling[1])[1]
            doubts.append(ca.logic_not(error <= TRUSTED))
        return ca.cse(ca.sum1(ca.vertcat(*doubts, *([self.between.may_cross] if self.between else []))))

    @cached_property
    def _integrator(self) -> Integrator | None:
        if self.held:
            return _checked(self.model)
        if self.law is not None:
            return Integrator.of_graph(self.model, self._feedback_rate, 1)
        return Integrator.of_function(self.model, lambda x, w, h: self.feedback_rates(x, w, 0.0, h)[0])

    @cached_property
    def _feedback_rate(self) -> Rate:
        model, plant, controller = self.model, self.model.plant, self.controller
        rates, law = plant.f, ca.Function("law", [model.x], [self.law])
        if isinstance(controller, FormulaPolicy):  # a relay in the formula slides, as one in the plant does
            cut = (
                clip(controller.model.plant.bind(e), u.low, u.high)
                for e, u in zip(controller.formulas, plant.inputs, strict=True)
            )
            names = dict(zip(controller.model.plant.x, plant.x, strict=True))
            inputs = {u: substitute(formula, names) for u, formula in zip(plant.u, cut, strict=True)}
            rates = tuple(substitute(rate, inputs) for rate in rates)
        sliding = model.sliding(rates)
        return lambda t, x, h: sliding(model.wrap(x), law(model.wrap(x)), model.w, model.p, t, h)

    def feedback_rates(self, states: Floats, w: Floats, t: float, layer: Any) -> tuple[Floats, Action]:
        """dx/dt under feedback that acts at every instant; NaN where the controller has no input."""
        x = self.model.wrapped(states)
        action = self.act(x, self.controller.start(x.shape[1]))
        rates = _sliding_kernel(self.model)(np.vstack([x, np.broadcast_to(layer, x.shape[1])]), action.inputs, w, t)
        return np.where(action.status == Status.SOLVED, rates, np.nan), action


@lru_cache(maxsize=16)
def _checked(model: Model) -> Integrator | None:
    """None where the step is exact, or is defined by the method that the model states."""
    checked = model.plant.method is None and model.sampling[0] == "rk4"
    return Integrator.of_graph(model, model.rate, model.sampling[1]) if checked else None


@lru_cache(maxsize=16)
def _sliding_kernel(model: Model) -> Kernel:
    h = ca.SX.sym("h")
    return model.kernel(model.sliding(model.plant.f)(model.x, model.u, model.w, model.p, model.t, h), below=h)
