"""A feedback law as plain data, and the compiled form that evaluates it and runs it. States are columns."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

import casadi as ca
import numpy as np
import sympy as sp

from feasym.codegen.cores import on_threads, usable_cores
from feasym.solvers.constrained.task import Task
from feasym.solvers.control.controller import ControllerSource, Entered, Memory
from feasym.solvers.control.policies import FunctionPolicy, Policy
from feasym.solvers.core.arrays import Floats, Ints, Mask
from feasym.solvers.core.grid_function import GridFunction
from feasym.solvers.core.model import Model
from feasym.solvers.core.polytope import Polytope
from feasym.solvers.core.solutions import PlainData
from feasym.solvers.loop.invariant.review import KnownSets
from feasym.solvers.loop.rollout import follow, usual_steps
from feasym.solvers.loop.runs import Fate
from feasym.solvers.loop.setup import Setup
from feasym.symbolic.problem import Problem

if TYPE_CHECKING:
    from feasym.solvers.constrained.kernels import LawWork, Machine

_MOST_STEPS = 250_000
_STATES_A_TASK = 2048


@lru_cache(maxsize=8)
def task_of(problem: Problem, discount: float) -> Task:
    return Task(problem, discount)


@dataclass(frozen=True, eq=False, repr=False)
class Law(PlainData, ControllerSource):
    """Either a `formula` or a table for each input. A table's input then passes a guard.

    The guard moves it as little as keeps the next state within the constraints and in `polytope`, or `fence` <= 0.
    """

    problem: Problem
    discount: float
    title: str
    formula: tuple[sp.Expr, ...] = ()
    tables: tuple[GridFunction, ...] = ()
    polytope: Polytope | None = None
    fence: GridFunction | None = None

    @property
    def name(self) -> str:
        return self.title

    @cached_property
    def task(self) -> Task:
        return task_of(self.problem, self.discount)

    def inputs(self, states: Floats) -> Floats:
        return self._short_cut(states, 0, 0)[0]

    def apply(self, states: Floats) -> tuple[Floats, Mask]:
        """The inputs, and whether the run from each state enters an invariant set."""
        inputs, fates = self._short_cut(states, *self.certainty)
        if (left := fates == Fate.OPEN).any():
            fates[left] = follow(self.sets, states[:, left], self.max_steps).fate
        return inputs, (fates == Fate.PROVEN_SET) | (fates == Fate.CHECKED_SET)

    @cached_property
    def sets(self) -> KnownSets:
        return Setup.of(self.problem, self).known_sets()

    @property
    def max_steps(self) -> int:
        """The usual budget; or more, if the sampling is so fast that the LQR's slowest mode needs more to fade."""
        fading = 50 / (1 - self.task.regulator.decay) if self.task.regulator else 0
        return int(np.clip(fading, usual_steps(self.sets.loop), _MOST_STEPS))

    @cached_property
    def certain(self) -> ca.SX:
        """The graph of a margin that is at most 0 in the sets which all runs share, and of the step's doubt."""
        own, loop = self.task.model, self.sets.loop
        rows = ca.vertcat(loop.doubt, *(ca.mmax(tube.margin) for tube in self.sets.tubes))
        doubt, *margins = loop.model.function(rows)(own.x, own.u, own.nominal, own.values, 0.0).elements()
        return ca.vertcat(ca.mmin(ca.vertcat(self.kept, *margins)), doubt)

    @cached_property
    def kept(self) -> ca.SX:
        """At most 0 in the polytope, if the guard is exact and so never leaves it."""
        from feasym.solvers.constrained.kernels import INSIDE

        model, polytope = self.task.model, self.polytope
        if polytope is None or not len(polytope.b) or len(model.bounds) > 1 or polytope.bound == "outer":
            return ca.SX(1.0)
        # An unstable plant would amplify the round-off of a state on the boundary.
        return ca.mmax(_facets(model, polytope)) - (INSIDE / 100 if model.growth < 1 + 1e-9 else -INSIDE / 2)

    @cached_property
    def certainty(self) -> tuple[int, int]:
        """The address of `certain`, and the steps for which it is worth following a run."""
        from feasym.codegen.targets.native import point_function

        model, shared = self.task.model, self.sets.tubes or not self.kept.is_constant()
        return point_function(
            ca.Function("certain", [ca.vertcat(model.x, model.u)], [ca.densify(self.certain)])
        ).address, self.max_steps if shared else 0

    def _short_cut(self, states: Floats, certain: int, steps: int) -> tuple[Floats, Ints]:
        from feasym.solvers.constrained import kernels  # it imports Numba, which is slow

        machine, starts = self.machine, np.array(states.T, float, order="C")
        inputs, fates = np.empty((len(starts), len(machine.bounds))), np.empty(len(starts), np.int64)
        self.share_out(kernels.follow, machine, (certain, steps), starts, inputs, fates)
        return inputs.T, fates

    def share_out(self, loop: Callable[..., None], machine: Machine, settings: Any, *arrays: Any) -> None:
        """Run a kernel over the rows of the arrays, on every core."""
        count, cores = len(arrays[0]), usable_cores()
        size = max(_STATES_A_TASK, count // (4 * cores) + 1) if count > 4 * _STATES_A_TASK else count + 1

        def part(start: int) -> None:
            loop(machine, self.work(), *settings, *(array[start : start + size] for array in arrays))

        on_threads(part, range(0, count, size))

    def as_controller(self, model: Model) -> Policy:
        if self.formula:
            return FunctionPolicy(self.task.model, self, self.graphs[1])
        return _Tabulated(self.task.model, self)

    def __call__(self, states: Floats) -> Floats:
        return self.inputs(states.T).T

    @property
    def graphs(self) -> tuple[ca.Function, ca.Function]:
        """The `step` and the `formula` of a `Machine`."""
        return _graphs(self.task, self.formula, self.polytope)[:2]

    @cached_property
    def machine(self) -> Machine:
        from feasym.solvers.constrained.kernels import Machine

        model, n = self.task.model, len(self.problem.plant.states)
        blank = GridFunction((np.zeros(1),) * n, np.zeros(n), np.full((1,) * n, -1.0))
        tables, fence = self.tables or (blank,), self.fence or blank
        return Machine(
            *_graphs(self.task, self.formula, self.polytope)[2:],
            len(model.limits),
            np.array(model.bounds, float, order="C"),
            self.task.input_scale,
            tables[0].mesh,
            np.column_stack([table.values.reshape(-1) for table in tables]),
            fence.mesh,
            np.array(fence.values.reshape(-1), float),
            not self.formula,
        )

    def work(self) -> LawWork:
        from feasym.solvers.constrained.kernels import LawWork

        n, limits = len(self.problem.plant.states), self.machine.limits
        return LawWork.of(n, len(self.machine.bounds), limits, self.graphs[0].numel_out() - n - 1 - limits)


class _Tabulated(Policy):
    def __init__(self, model: Model, law: Law) -> None:
        super().__init__(model, law)
        self.law, self._kept = law, law.task.model.kernel(law.kept)

    def inputs(self, states: Floats) -> Floats:
        return self.law.inputs(states)

    def keeps(self, states: Floats) -> Entered:
        return Entered(
            self._kept(states)[0] <= 0, True, lambda _: "the invariant polytope that the policy's guard keeps"
        )

    def input_bounds(self, low: Floats, high: Floats, memory: Memory) -> tuple[Floats, Floats] | None:
        """The tables' own, where the constraints hold and the fence does, so that the guard has nothing to do."""
        if self.law.polytope is not None:
            return None
        bounds = np.array([table.bounds(low, high) for table in self.law.tables]).transpose(1, 0, 2)
        if self.law.fence is not None:
            bounds[:, :, ~(self.law.fence.bounds(low, high)[1] <= 0)] = np.nan
        return bounds[0], bounds[1]


def _facets(model: Model, polytope: Polytope) -> ca.SX:
    sizes = np.linalg.norm(polytope.A * model.scales.state, axis=1)
    return ca.mtimes(ca.DM(polytope.A / sizes[:, None]), model.x) - polytope.b / sizes


@lru_cache(maxsize=16)
def _graphs(
    task: Task, formula: tuple[sp.Expr, ...], polytope: Polytope | None
) -> tuple[ca.Function, ca.Function, int, int]:
    """The two graphs and their addresses. The cost is what a step adds to the value beyond the LQR's quadratic."""
    from feasym.codegen.targets.native import point_function

    model, regulator = task.model, task.regulator
    x, u, rows = model.x, model.u, task.limits_ahead
    if polytope is not None and len(polytope.b):
        with_inputs = rows[np.flatnonzero(~model.on_state).tolist(), :]
        rows = ca.vertcat(ca.substitute(_facets(model, polytope), x, task.after), with_inputs)
    cost = task.stage + task.discount * task.quadratic(task.after) - task.quadratic(x)
    cost -= regulator.rest if regulator else 0.0
    inputs = task.model.bound(model.lower(formula)) if formula else ca.SX.zeros(u.numel())
    step = ca.Function(
        "step", [ca.vertcat(x, u)], [ca.cse(ca.densify(ca.vertcat(model.wrap(task.after), cost, task.limits, rows)))]
    )
    law = ca.Function("formula", [x], [ca.cse(ca.densify(inputs))])
    return step, law, point_function(step).address, point_function(law).address
