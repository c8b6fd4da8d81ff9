"""A controller on the true plant: the one step that maps and simulations both take."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from feasym.solvers.control.controller import Action, Controller, Memory, Outlook, Status
from feasym.solvers.core.arrays import Floats, Ints, Mask, as_columns
from feasym.solvers.core.goal import Goal
from feasym.solvers.core.model import Kernel, Model
from feasym.solvers.core.signals import Signals
from feasym.solvers.loop.between import REACH, between_check, can_break_between
from feasym.symbolic.errors import ModelError, choice, located, shorten
from feasym.symbolic.plant import Plant
from feasym.symbolic.problem import Problem
from feasym.symbolic.sampling import rk4

Disturbance = Floats | Callable[..., Any]


@dataclass(frozen=True)
class ClosedLoop:
    """`model` is the true plant. `foresee` tells what is certain about runs, given their states and memory.

    `coasting` gives each run's input, and whether the controller keeps to it while the constraints hold.
    `kept` lists the limits that hold after any step for which the controller has a solution.
    If inputs are not `held`, the feedback acts at every instant, and the step is only the integrator's.
    """

    model: Model
    controller: Controller
    disturbance: Disturbance
    foresee: Callable[[Floats, Memory], Outlook] | None = None
    goal: Goal = field(default_factory=Goal)
    signals: Signals | None = None
    held: bool = True
    coasting: Callable[[Memory], tuple[Floats, Mask]] | None = None
    kept: tuple[int, ...] = ()
    _surprises: dict[int, int] = field(default_factory=dict, init=False, compare=False, repr=False)

    @cached_property
    def distance(self) -> Kernel | None:
        """The scaled rows of the goal's target."""
        return self.model.kernel(self.goal.distance(self.model)) if self.goal.target else None

    def broken_between(self, steps: tuple[Floats, Floats, Floats], after: Floats, excess: Floats, which: Mask) -> Ints:
        """Those of the steps (x, u, w) that break a constraint between their samples. `excess` is at their ends.

        Only the steps that went near enough to a constraint, or far enough, are looked into.
        """
        if not (self.held and can_break_between(self.model)):
            return np.empty(0, np.intp)
        with np.errstate(invalid="ignore", over="ignore"):
            reach = REACH * (np.abs(after - steps[0]) / self.model.scales.state[:, None]).max(0)
            if not len(near := np.flatnonzero((excess.max(0) + reach > 0) & which)):
                return near
            return near[between_check(self.model)(*(part.take(near, 1) if part.ndim == 2 else part for part in steps))]

    def look_ahead(self, time: float) -> None:
        """Show the controller the signals from this time on."""
        if self.signals is not None and hasattr(self.controller, "preview"):
            signals, step = self.signals, self.model.plant.dt or 0.0
            self.controller.preview(lambda count: signals(time + step * np.arange(count)))

    @cached_property
    def autonomous(self) -> bool:
        """Whether the same state always leads to the same next one."""
        plant = self.model.plant
        return not callable(self.disturbance) and self.signals is None and not plant.uses_time(*plant.f)

    def prepared(self) -> "ClosedLoop":
        """The loop with the graphs that a rollout needs already built, so that it can run beside other threads."""
        _ = self.autonomous, self.model.step, self.model.excess, self.model.growth, self.distance
        return self

    def first_status(self, states: Floats) -> Ints:
        """The status of a first step, by a short cut if the controller has one."""
        decide = getattr(self.controller, "decide", None)
        return decide(states) if decide else self.controller.act(states, self.controller.start(states.shape[1])).status

    def act(self, states: Floats, memory: Memory) -> Action:
        """The controller's action, cut to the bounds of the true plant."""
        action, (low, high) = self.controller.act(states, memory), self.model.bounds.T[:, :, None]
        beyond = (action.inputs < low) | (action.inputs > high)
        if not beyond.any():
            return action
        return Action(np.clip(action.inputs, low, high), action.status, action.memory, beyond.any(0) | action.clipped)

    def surroundings(self, states: Floats, steps: Ints | int) -> tuple[Floats, Floats | float]:
        """The disturbances with any signals, and the time, as kernels take them."""
        if self.autonomous and self.model.timeless:
            return np.asarray(self.disturbance), 0.0
        times = np.broadcast_to(steps * self.model.dt, states.shape[1])
        return self.disturbances(states, times), times

    def disturbances(self, states: Floats, times: Floats) -> Floats:
        values = self._called(states, times) if callable(self.disturbance) else self.disturbance
        if self.signals is None:
            return values
        return np.vstack([np.broadcast_to(values.T, (len(times), len(values))).T, self.signals(times)])

    def last_surprise(self, steps: int) -> int:
        """The step by which a disturbance function has shown all but 1% of the range that it takes in so many."""
        if not callable(self.disturbance):
            return 0
        if steps not in self._surprises:
            states, rows = self.model.scales.samples(4)[0].T, len(self.model.nominal)
            given = (self.disturbance(step * self.model.dt, states.copy()) for step in range(steps))
            values = np.array([as_columns(each, rows, len(states), "disturbance").ravel() for each in given])
            shown = np.fmax.accumulate(values) - np.fmin.accumulate(values)
            self._surprises[steps] = int((shown < 0.99 * shown[-1]).any(1).sum())
        return self._surprises[steps]

    def _called(self, states: Floats, times: Floats) -> Floats:
        assert callable(self.disturbance)
        values = np.empty((len(self.model.nominal), states.shape[1]))
        for time in np.unique(times):
            now = times == time
            values[:, now] = as_columns(
                self.disturbance(float(time), states[:, now].T), len(values), int(now.sum()), "disturbance"
            )
        return values

    def advance(self, states: Floats, inputs: Floats, w: Floats, t: Floats | float) -> Floats:
        return self.model.wrapped(self.step(states, inputs, w, t))

    def step(self, states: Floats, inputs: Floats, w: Floats, t: Floats | float) -> Floats:
        """The next states, before periodic ones are brought back into their windows."""
        if self.held:
            return self.model.step(states, inputs, w, t)
        with np.errstate(all="ignore"):
            return rk4(lambda _, x: self._rates(x, w, inputs if x is states else None), t, states, self.model.dt)

    def integration_step(self) -> float:
        """A step in which the continuous loop changes little, going by its rates and slopes over the window."""
        (low, high), n = self.model.window.T[:, :, None], len(self.model.window)
        x, nudge = low + (high - low) * np.random.default_rng(0).random((n, 128)), 1e-6 * (high - low)
        x[:, 0] = self.model.scales.state_origin
        with np.errstate(all="ignore"):
            rates = self._rates(x, self.model.nominal)
            moved = [self._rates(x + nudge * axis[:, None], self.model.nominal) for axis in np.eye(n)]
            slopes = np.nan_to_num(((np.array(moved) - rates) / nudge[:, :, None]).T, posinf=0.0, neginf=0.0)
            crossing = np.nan_to_num(np.abs(rates) / (high - low), posinf=0.0).max()
        fastest = max(float(np.abs(np.linalg.eigvals(slopes)).max()), 4 * float(crossing))
        return float(f"{0.2 / fastest:.1g}") if fastest > 0 else 1.0

    def _rates(self, states: Floats, w: Floats, inputs: Floats | None = None) -> Floats:
        if inputs is None:
            action = self.act(self.model.wrapped(states), self.controller.start(states.shape[1]))
            inputs = np.where(action.status == Status.SOLVED, action.inputs, np.nan)
        return self.model.rates(states, inputs, w)


def true_problem(problem: Problem, plant: Plant | Problem | None) -> Problem:
    """The problem with the true plant in place of the controller's model."""
    if plant is None:
        return problem
    true, model = plant.plant if isinstance(plant, Problem) else plant, problem.plant
    with located("plant"):
        if not isinstance(true, Plant):
            raise ModelError(f"got {shorten(repr(plant))}, but it must be a feasym.Plant or Problem.")
        declared = {symbol.name for symbol in (*true.p, *true.definitions, *true.w, *true.x)} | true.tables.keys()
        # The cost and the constraints may use names that only the model declares.
        inherited: dict[str, Any] = {}
        for table in ("parameters", "definitions", "tables"):
            inherited[table] = dict(getattr(true, table)) | {
                k: v for k, v in getattr(model, table).items() if str(k) not in declared
            }
        for table, extra in (("signals", model.signals), ("states", [model.states[index] for index in model.held])):
            variables = [*getattr(true, table), *(v for v in extra if v.name not in declared)]
            inherited[table] = {variable.symbol: variable.form() for variable in variables}
        true = true.replace(**inherited, step=model.dt if true.step is None and model.step else true.step)
        for table in ("states", "inputs", "signals"):
            names, wanted = (", ".join(v.name for v in getattr(each, table)) for each in (true, model))
            if names != wanted:
                raise ModelError(f"its {table} are {names}, but they must be the model's, in order: {wanted}.")
        if None not in (true.step, model.step) and true.dt != model.dt:
            raise ModelError(f"its step is {true.dt:g} and the model's is {model.dt:g}; make them equal.")
        return problem.replace(plant=true, mpc=None)


def checked_disturbance(given: Any, plant: Plant) -> Disturbance:
    """Constant values in the plant's order, or a function of time and a batch of states."""
    values = plant.nominal
    with located("disturbance"):
        if given is None or (isinstance(given, str) and choice(given, ["nominal"])):
            return values
        if not plant.disturbances:
            raise ModelError("the plant has none; declare it in [disturbances] and use it in [dynamics].")
        if callable(given):
            return given  # type: ignore[no-any-return]
        if not isinstance(given, Mapping):
            if np.size(given) != len(values):
                raise ModelError(f"got {np.size(given)} values, but the plant has {len(values)} disturbances.")
            given = dict(zip(plant.w, np.ravel(given).tolist(), strict=True))
        for key, value in given.items():
            values[plant.index(key, plant.disturbances, "disturbance")] = plant.number(value)
    return values
