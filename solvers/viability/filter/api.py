"""The input nearest to a controller's that keeps the next state in a safe set."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from feasym.solvers.control.controller import Action, Controller, ControllerSource, Entered, Memory, Override, Status
from feasym.solvers.control.policies import Policy
from feasym.solvers.core.affine import is_polyhedral
from feasym.solvers.core.arrays import Floats, Ints, Mask, as_states, describe
from feasym.solvers.core.model import Model, lowered
from feasym.solvers.core.polytope import Polytope
from feasym.solvers.core.solutions import PlainData
from feasym.solvers.feasibility.result import FeasibilityMap
from feasym.solvers.loop.clearance import enclosure
from feasym.solvers.loop.setup import Setup
from feasym.solvers.viability.filter.barrier import Barrier
from feasym.solvers.viability.filter.correctors import Corrector, corrector, has_rows
from feasym.solvers.viability.game import window_samples
from feasym.solvers.viability.polytope_set import PolytopeSet
from feasym.solvers.viability.predictive.plan_set import PlanSet
from feasym.solvers.viability.result import LargestEFR
from feasym.symbolic.algebra import symbols_in
from feasym.symbolic.errors import ModelError, SolverError, choice, located, shorten, whole_number
from feasym.symbolic.mpc import MAX_HORIZON
from feasym.symbolic.problem import Problem, require_problem
from feasym.symbolic.variables import Variable

_LEAST_MARGIN = 1e-9


class Filtered(NamedTuple):
    inputs: Floats
    stepped_in: Mask


@dataclass(frozen=True, eq=False, repr=False)
class SafetyFilter(PlainData, ControllerSource):
    """A controller that passes on the input of `nominal` wherever the next state is inside `safe_set` by `margin`.

    `safe_set` is a `PolytopeSet`, a `GridSet`, a `PlanSet` or a `Barrier`. `outside` is "raise" or "safest".
    """

    problem: Problem
    safe_set: Any
    nominal: Setup | None
    margin: float
    outside: str

    @property
    def name(self) -> str:
        return f"filtered {self.nominal}" if self.nominal else "safety filter"

    def apply(self, x: Any, u: Any) -> Filtered:
        """The filtered inputs, and where they differ from `u`. The batch axes of `x` and `u` broadcast."""
        states = as_states(x, self.problem.plant, "x")
        wanted = _as_inputs(u, states.shape[:-1], len(self.problem.plant.inputs))
        batch = wanted.shape[:-1]
        columns = np.broadcast_to(states, (*batch, states.shape[-1])).reshape(-1, states.shape[-1]).T
        inputs, found = self.correct(columns, wanted.reshape(-1, wanted.shape[-1]).T)
        self._require(columns, found, inputs)
        inputs = inputs.T.reshape(wanted.shape)
        return Filtered(inputs, (inputs != wanted).any(-1))

    def __call__(self, x: Any) -> Floats:
        """The controller's inputs at these states, filtered."""
        states, controller = as_states(x, self.problem.plant, "x"), self._controller
        columns = lowered(self.problem).wrapped(states.reshape(-1, states.shape[-1]).T)
        action = controller.act(columns, controller.start(columns.shape[1]))
        if len(failed := np.flatnonzero(action.status != Status.SOLVED)):
            where = describe(self.problem.plant.x, columns[:, failed[0]])
            raise SolverError(f"At {where}, the controller has no input to filter; give it a fallback.", action.status)
        inputs, found = self.correct(columns, action.inputs)
        self._require(columns, found, inputs)
        return inputs.T.reshape(*states.shape[:-1], len(inputs))

    @property
    def calls_python(self) -> bool:
        return self._nominal.calls_python or isinstance(self.safe_set, PlanSet)

    def as_controller(self, model: Model) -> Controller:
        if signals := self.problem.plant.signals:
            self.require_held(model.plant.signals, model.values[len(model.plant.parameters) :, None])
        filtering = _Planning if isinstance(self.safe_set, PlanSet) else _Filtering
        return filtering(self._nominal.close({} if signals else None).controller, self)

    def require_held(self, signals: tuple[Variable, ...], courses: Floats) -> None:
        """Refuse signals, one a row, that leave the values at which the set is safe."""
        for signal, course in zip(signals, courses, strict=True):
            held = self._held.get(signal.name)
            if held is not None and len(others := course[~np.isclose(course, held, rtol=1e-14, atol=0)]):
                raise ModelError(
                    f"signals: the filter's set is safe only while {signal.name} stays at {held:g}, and it is "
                    f"{others[0]:g}; hold it there, or make it a disturbance or a state."
                )

    def correct(self, states: Floats, wanted: Floats) -> tuple[Floats, Mask]:
        """On columns: the inputs, and whether each keeps its state in the set. The others are the safest."""
        return self._corrector(states, wanted)

    def __repr__(self) -> str:
        return f"<{self.name} for {self.problem.name!r}, margin {self.margin:.3g}>"

    @cached_property
    def _corrector(self) -> Corrector:
        if not isinstance(self.safe_set, PlanSet):
            return corrector(self.safe_set, self.margin)
        from feasym.solvers.viability.predictive.filtering import PredictiveCorrector  # it imports Numba, which is slow

        return PredictiveCorrector(self.safe_set, self.margin)

    @cached_property
    def _held(self) -> dict[str, float]:
        """The values of the signals that the set depends on."""
        plant, limits = self.safe_set.problem.plant, lowered(self.safe_set.problem).limits
        rows = (
            *plant.f,
            *(limit.h for limit in limits),
            *(self.safe_set.functions if isinstance(self.safe_set, Barrier) else ()),
        )
        used = symbols_in(*map(plant.expand, rows))
        return {signal.name: float(plant.values[signal.symbol]) for signal in plant.signals if signal.symbol in used}

    @property
    def _nominal(self) -> Setup:
        if self.nominal is None:
            raise ModelError("controller: this filter has none; give safety_filter one, or call .apply(x, u).")
        return self.nominal

    @cached_property
    def _controller(self) -> Controller:
        return self._nominal.close().controller

    def _require(self, states: Floats, found: Mask, inputs: Floats) -> None:
        if self.outside == "raise" and not found.all():
            failed = np.flatnonzero(~found)
            first = states[:, failed[:1]]
            reason = (
                "no input keeps it in the safe set"
                if self.safe_set.margin(first)[0] <= 0
                else "it is outside the safe set"
            )
            count = f" ({len(failed)} of {len(found)} states fail)" if len(found) > 1 else ""
            raise SolverError(
                f"At the state {describe(self.problem.plant.x, first[:, 0])}, {reason}{count}; "
                'start well inside, or give outside="safest" for the input that goes least far out.',
                Filtered(inputs.T, ~found),
            )


class _Filtering(Override):
    """The filter as maps and simulations run it. Where it would raise, it has no solution."""

    def __init__(self, inner: Controller, safety: SafetyFilter) -> None:
        super().__init__(inner, safety)
        self.safety = replace(safety, safe_set=copy(safety.safe_set))  # with solvers of its own

    @property
    def solves_each_state(self) -> bool:
        return self.inner.solves_each_state or not has_rows(self.safety.safe_set)

    def preview(self, ahead: Callable[[int], Floats]) -> None:
        self.safety.require_held(self.safety.problem.plant.signals, ahead(2))
        self.inner.preview(ahead)

    def keeps(self, states: Floats) -> Entered | None:
        """A largest EFR is invariant, so the filter holds any controller that always gives an input."""
        safe_set, proven = self.safety.safe_set, self.inner.graph is not None
        if isinstance(safe_set, Barrier) or not (self.model.problem == self.safety.problem and self._never_fails):
            return None
        if isinstance(safe_set, PolytopeSet):
            return Entered(safe_set.inner.excess(states) <= 0, proven, lambda _: "the filter's invariant polytope")
        return Entered(safe_set.holds(states), proven, lambda _: "the filter's verified set")

    @cached_property
    def _never_fails(self) -> bool:
        """By bounds on the controller's graph, or else at samples of the safe set."""
        if not isinstance(self.inner, Policy):
            return False
        if (graph := self.inner.graph) is None:
            states, safe_set = window_samples(self.model), self.safety.safe_set
            margin = safe_set.violation if isinstance(safe_set, PlanSet) else safe_set.margin  # a plan each is dear
            states = states[:, margin(states) <= 0]
            return bool(states.size and np.isfinite(self.inner.inputs(states)).all())
        everywhere = np.full((self.model.x.numel(), 1), np.inf)
        return not np.isnan(enclosure(self.model.x, graph(self.model.x)).plain(-everywhere, everywhere)).any()

    def act(self, states: Floats, memory: Memory) -> Action:
        action = self.inner.act(states, self.inner_memory(memory))
        inputs, status = action.inputs.copy(), np.where(np.isfinite(states).all(0), action.status, Status.NOT_FINITE)
        solved = np.flatnonzero(status == Status.SOLVED)
        inputs[:, solved], found, after = self._correct(states[:, solved], inputs[:, solved], memory, solved)
        if self.safety.outside == "raise":
            status[solved[~found]] = Status.INFEASIBLE
        memory = action.memory if after is None else np.vstack([action.memory, after])
        return replace(action, inputs=inputs, status=status, memory=memory)

    def _correct(
        self, states: Floats, wanted: Floats, memory: Memory, runs: Ints
    ) -> tuple[Floats, Mask, Memory | None]:
        """For these `runs`: the inputs, whether each is safe, and the filter's own part of the memory of all."""
        return *self.safety.correct(states, wanted), None


class _Planning(_Filtering):
    """The predictive filter. Each run has its backup plan in its memory, below the controller's."""

    memoryless = False

    def __init__(self, inner: Controller, safety: SafetyFilter) -> None:
        super().__init__(inner, safety)
        self.corrector: Any = self.safety._corrector
        self.empty = inner.start(0)

    def start(self, count: int) -> Memory:
        return np.vstack([self.inner.start(count), np.zeros((self.corrector.size, count))])

    def inner_memory(self, memory: Memory) -> Memory:
        return memory[: len(self.empty)].astype(self.empty.dtype)

    def keeps(self, states: Floats) -> Entered | None:
        """A state that has a plan leads to one that has the rest of it."""
        if not (self.model.problem == self.safety.problem and self._never_fails):
            return None
        planned = (
            np.ones(states.shape[1], bool) if self.safety.outside == "raise" else self.safety.safe_set.holds(states)
        )
        return Entered(planned, self.inner.graph is not None, lambda _: "the filter's set of states with a plan")

    def _correct(self, states: Floats, wanted: Floats, memory: Memory, runs: Ints) -> tuple[Floats, Mask, Memory]:
        backups = memory[len(self.empty) :].copy()
        inputs, found, backups[:, runs] = self.corrector.with_backups(states, wanted, backups[:, runs])
        return inputs, found, backups


def safety_filter(
    problem: Problem,
    safe_set: Any,
    controller: Any = None,
    *,
    margin: float | None = None,
    rate: float | None = None,
    outside: str = "raise",
    horizon: int | None = None,
) -> SafetyFilter:
    """Keep any controller inside a set, whatever the disturbances. The controller defaults to the model's MPC.

    safe_set: a largest EFR; "predictive", to plan at each step; or a barrier, as relations or as expressions that
        are at most 0 inside.
    margin: how far inside the next state is kept, in the units of the set's `.margin`.
    rate: for a barrier B, the filter keeps B(x') <= (1 - rate) B(x).
    outside: where no input is safe, "raise" a `SolverError` or apply the "safest" input.
    horizon: how many inputs a predictive filter plans.
    """
    plant = require_problem(problem).plant
    if not plant.inputs:
        raise ModelError("[inputs]: a filter needs at least one; add it with its bounds, such as u = [-1, 1].")
    if plant.kind == "caputo" or plant.uses_time(*plant.f, *(limit.h for limit in lowered(problem).limits)):
        raise ModelError("a filter needs a plant with no memory and no time t in it; make them states.")
    with located("outside"):
        outside = choice(outside, ("raise", "safest"))
    predictive = isinstance(safe_set, str) and safe_set.strip().casefold() == "predictive"
    if horizon is not None and not predictive:
        raise ModelError('horizon: it belongs to the "predictive" filter; leave it out for a set or a barrier.')
    if rate is not None and (predictive or isinstance(safe_set, LargestEFR)):
        raise ModelError(
            "rate: it belongs to a barrier function; leave it out for a largest EFR or a predictive filter."
        )
    if predictive:
        chosen: Any = _planned_set(problem, horizon)
    elif isinstance(safe_set, LargestEFR):
        chosen = _checked_set(problem, safe_set)
    elif isinstance(safe_set, FeasibilityMap | Polytope):
        raise ModelError("safe_set: only a largest EFR is known to be invariant; give largest_efr(problem).")
    else:
        chosen = Barrier.of(problem, safe_set, rate)
    with located("margin"):
        if margin is not None and not _LEAST_MARGIN <= (margin := plant.number(margin)) < 1:
            raise ModelError(f"got {margin:g}, but it must be below 1 and at least {_LEAST_MARGIN:g}, above round-off.")
    nominal = None if controller is None and problem.mpc is None else Setup.of(problem, controller)
    return SafetyFilter(problem, chosen, nominal, chosen.usual_margin if margin is None else margin, outside)


def _planned_set(problem: Problem, horizon: Any) -> PlanSet | PolytopeSet:
    """Where no plan can be verified, a linear plant still has an invariant polytope, and one step into it is a plan."""
    with located("horizon"):
        horizon = None if horizon is None else whole_number(horizon, 1, MAX_HORIZON)
    try:
        return PlanSet.of(problem, horizon)
    except ModelError:
        model = lowered(problem)
        if not is_polyhedral(model) or (found := PolytopeSet.of(model, model.window.mean(1)[:, None])).inner.empty:
            raise
        return found


def _checked_set(problem: Problem, region: LargestEFR) -> Any:
    def essence(of: Problem) -> Any:
        plant, model = of.plant, lowered(of)
        equations = [plant.bind(value) for value in (*plant.f, *(limit.h for limit in model.limits))]
        ranges = plant.ranges(plant.inputs + plant.disturbances).tolist()
        return plant.x, plant.u, plant.w, equations, ranges, plant.kind, plant.dt, plant.method, plant.substeps

    if region.setup.goal:
        raise ModelError("safe_set: a set with a target or a duration is not invariant; give largest_efr(problem).")
    if region.problem != problem and essence(region.problem) != essence(problem):
        raise ModelError("safe_set: it belongs to another plant, constraints or signals; compute largest_efr(problem).")
    lowered(problem).dt  # noqa: B018 (refuses a plant with no step)
    return region.safe_set


def _as_inputs(given: Any, batch: tuple[int, ...], m: int) -> Floats:
    try:
        inputs = np.asarray(given, dtype=float)
        if m == 1 and (inputs.shape[-1:] != (1,) or inputs.shape == batch):
            inputs = inputs[..., None]
        if inputs.shape[-1:] == (m,) and not np.isnan(inputs).any():
            return np.broadcast_to(np.nan_to_num(inputs), (*np.broadcast_shapes(batch, inputs.shape[:-1]), m))
    except TypeError, ValueError:
        pass
    raise ModelError(f"u: got {shorten(repr(given))}, but it must be numbers of shape {(*batch, m)}, with no NaN.")
