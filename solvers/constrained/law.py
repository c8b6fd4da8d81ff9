"""A feedback law as plain data, and the compiled form that evaluates it and runs it. States are columns."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

import casadi as ca
import numpy as np
import sympy as sp

from feasym.codegen.cores import on_threads, usable_cores
from feasym.solvers.constrained.task import Task
from feasym.solvers.control.policies import Policy
from feasym.solvers.core.arrays import Floats, Ints, Mask
from feasym.solvers.core.grid_function import GridFunction
from feasym.solvers.core.model import Model
from feasym.solvers.core.polytope import Polytope
from feasym.solvers.loop.clearance import clear_of_curved_limits
from feasym.solvers.loop.closed_loop import ClosedLoop
from feasym.solvers.loop.runs import Fate
from feasym.solvers.viability.safe_set import PlainData
from feasym.symbolic.problem import Problem

if TYPE_CHECKING:
    from feasym.solvers.constrained.kernels import Machine, Work

_NEARNESS = (1e-3, 1e-4, 1e-5, 1e-6)  # scaled distances from the setpoint within which runs may be known to be safe
_SWING = 10  # how much further out a run from there is taken to go
_MOST_STEPS = 256_000
_STATES_A_TASK = 2048


def is_safe(fates: Ints) -> Mask:
    return np.asarray((fates == Fate.ATTRACTED) | (fates == Fate.FIXED_POINT) | (fates == Fate.SURVIVED))


@lru_cache(maxsize=8)
def task_of(problem: Problem, discount: float) -> Task:
    return Task(problem, discount)


@dataclass(frozen=True, eq=False, repr=False)
class Law(PlainData):
    """Either a `formula` or a table for each input. A table's input then passes a guard.

    The guard moves it as little as keeps the next state within the constraints and in `polytope`, or `fence` <= 0.
    arrival: a run that comes this near the setpoint is safe.
    """

    problem: Problem
    discount: float
    name: str
    formula: tuple[sp.Expr, ...] = ()
    tables: tuple[GridFunction, ...] = ()
    polytope: Polytope | None = None
    fence: GridFunction | None = None
    arrival: float = -0.5

    @property
    def task(self) -> Task:
        return task_of(self.problem, self.discount)

    def inputs(self, states: Floats) -> Floats:
        return self.follow(states, 0)[0]

    def apply(self, states: Floats) -> tuple[Floats, Mask]:
        """The inputs, and whether the run from each state keeps the constraints."""
        inputs, fates, _ = self.follow(states, self.patience)
        return inputs, is_safe(fates)

    @cached_property
    def patience(self) -> int:
        """The most steps that a run is followed for. One that is still open then is not in the region."""
        from feasym.solvers.constrained.kernels import PATIENCE

        return min(max(PATIENCE, 4 * self.task.telling_steps), _MOST_STEPS)

    def follow(self, states: Floats, steps: int) -> tuple[Floats, Ints, Ints]:
        """The inputs, and the `Fate` and the last step of a run of at most `steps` from each state."""
        from feasym.solvers.constrained.kernels import follow  # it imports Numba, which is slow

        machine, starts = self.machine, np.array(states.T, float, order="C")
        inputs, ends = np.empty((len(starts), len(machine.bounds))), np.empty((len(starts), 2), np.int64)
        self.share_out(follow, machine, (self.arrival, self.task.telling_steps, steps), starts, inputs, ends)
        return inputs.T, ends[:, 0], ends[:, 1]

    def share_out(self, loop: Callable[..., None], machine: "Machine", settings: Any, *arrays: Any) -> None:
        """Run a kernel over the rows of the arrays, on every core."""
        count, cores = len(arrays[0]), usable_cores()
        size = max(_STATES_A_TASK, count // (4 * cores) + 1) if count > 4 * _STATES_A_TASK else count + 1

        def part(start: int) -> None:
            loop(machine, self._work(), *settings, *(array[start : start + size] for array in arrays))

        on_threads(part, range(0, count, size))

    def settled(self) -> "Law":
        """The law with an `arrival`, if runs from all round the setpoint close in safely. That shortens later runs."""
        if (regulator := self.task.regulator) is None:
            return self
        model, n = self.task.model, len(regulator.x)
        loop, goal = ClosedLoop(model, Policy(self.inputs), model.nominal), regulator.x[:, None]
        offsets = np.hstack([np.eye(n), -np.eye(n), np.random.default_rng(0).choice([-1.0, 1.0], (n, 32))])
        for near in _NEARNESS:  # the runs could pass on both sides of a small obstacle
            wider = goal + _SWING * near * model.scales.state[:, None] * offsets
            box = np.vstack([wider, self.inputs(model.wrapped(wider))])
            if clear_of_curved_limits(loop, box.min(1, keepdims=True), box.max(1, keepdims=True))[0]:
                break
        else:
            return self
        around = model.wrapped(goal + 2 * near * model.scales.state[:, None] * offsets)
        arriving = replace(self, arrival=near)
        attracted = (arriving.follow(around, self.patience)[1] == Fate.ATTRACTED).all()
        return arriving if attracted and self.apply(around)[1].all() else self

    def as_controller(self, model: Model) -> Policy:
        return Policy(self.inputs)

    def __call__(self, states: Floats) -> Floats:
        return self.inputs(states.T).T

    @property
    def graphs(self) -> tuple[ca.Function, ca.Function]:
        """The `step` and the `sense` of a `Machine`."""
        return _graphs(self.task, self.formula, self.polytope)[:2]

    @cached_property
    def machine(self) -> "Machine":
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
            np.column_stack([model.window, model.scales.state]),
        )

    def _work(self) -> "Work":
        from feasym.solvers.constrained.kernels import Work

        n, limits = len(self.problem.plant.states), self.machine.limits
        return Work.of(n, len(self.machine.bounds), limits, self.graphs[0].numel_out() - n - 1 - limits)


@lru_cache(maxsize=16)
def _graphs(
    task: Task, formula: tuple[sp.Expr, ...], polytope: Polytope | None
) -> tuple[ca.Function, ca.Function, int, int]:
    """The two graphs and their addresses. The cost is what a step adds to the value beyond the LQR's quadratic."""
    from feasym.codegen.targets.native import point_function
    from feasym.solvers.constrained.kernels import INSIDE

    model, regulator = task.model, task.regulator
    x, u, scale, rows = model.x, model.u, model.scales.state, task.limits_ahead
    distance = ca.mmax(ca.fabs(task.offset(x, regulator.x)) / scale) if regulator else ca.SX(1e300)
    if polytope is not None and len(polytope.b):
        sizes = np.linalg.norm(polytope.A * scale, axis=1)
        facets = ca.mtimes(ca.DM(polytope.A / sizes[:, None]), x) - polytope.b / sizes
        rows = ca.vertcat(ca.substitute(facets, x, task.after), rows[np.flatnonzero(~model.on_state).tolist(), :])
        if u.numel() == 1 and polytope.bound != "outer":  # the guard is exact, so it never leaves an invariant set
            # An unstable plant would amplify the round-off of a state on the boundary.
            edge = INSIDE / 100 if model.growth < 1 + 1e-9 else -INSIDE / 2
            distance = ca.if_else(ca.mmax(facets) <= edge, -1.0, distance)
    cost = task.stage + task.discount * task.quadratic(task.after) - task.quadratic(x)
    cost -= regulator.rest if regulator else 0.0
    middle = model.window.mean(1)
    turned = (middle + task.offset(task.after, middle)).elements()
    after = ca.vertcat(*(turned[i] if period else task.after[i] for i, period in enumerate(task.periods)))
    inputs = task.bound(model.lower(formula)) if formula else ca.SX.zeros(u.numel())
    step = ca.Function("step", [ca.vertcat(x, u)], [ca.cse(ca.densify(ca.vertcat(after, cost, task.limits, rows)))])
    sense = ca.Function("sense", [x], [ca.cse(ca.densify(ca.vertcat(inputs, distance)))])
    return step, sense, point_function(step).address, point_function(sense).address
