"""A feedback law as plain data, and the compiled form that evaluates it and runs it. States are columns."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

import casadi as ca
import numpy as np
import sympy as sp

from feasym.codegen.cores import usable_cores
from feasym.solvers.constrained.task import Task
from feasym.solvers.core.arrays import Floats, Mask
from feasym.solvers.core.grid_function import GridFunction
from feasym.solvers.core.model import Model
from feasym.solvers.core.policies import Policy
from feasym.solvers.core.polytope import Polytope
from feasym.solvers.feasibility.largest.safe_set import PlainData
from feasym.symbolic.problem import Problem

if TYPE_CHECKING:
    from feasym.solvers.constrained.kernels import Machine, Work

_NEAR = 1e-3  # the scaled distance from the setpoint within which runs are known to be safe
_STATES_A_TASK = 2048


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
        return self.apply(states, judge=False)[0]

    def apply(self, states: Floats, *, judge: bool = True) -> tuple[Floats, Mask]:
        """The inputs, and whether the run from each state keeps the constraints."""
        from feasym.solvers.constrained.kernels import follow  # it imports Numba, which is slow

        machine, starts = self.machine, np.array(states.T, float, order="C")
        inputs, safe = np.empty((len(starts), len(machine.bounds))), np.empty(len(starts), bool)
        self.share_out(follow, machine, (self.arrival, judge), starts, inputs, safe)
        return inputs.T, safe

    def share_out(self, loop: Callable[..., None], machine: "Machine", settings: Any, *arrays: Any) -> None:
        """Run a kernel over the rows of the arrays, on every core."""
        count, cores = len(arrays[0]), usable_cores()
        size = max(_STATES_A_TASK, count // (4 * cores) + 1)

        def part(start: int) -> None:
            loop(machine, self._work(), *settings, *(array[start : start + size] for array in arrays))

        if count <= 4 * _STATES_A_TASK:
            loop(machine, self._work(), *settings, *arrays)
            return
        with ThreadPoolExecutor(cores) as pool:
            list(pool.map(part, range(0, count, size)))

    def settled(self) -> "Law":
        """The law with an `arrival`, if runs from all round the setpoint are safe. That shortens later runs."""
        if (regulator := self.task.regulator) is None:
            return self
        n = len(regulator.x)
        offsets = np.hstack([np.eye(n), -np.eye(n), np.random.default_rng(0).choice([-1.0, 1.0], (n, 32))])
        around = regulator.x[:, None] + 2 * _NEAR * self.task.model.scales.state[:, None] * offsets
        return replace(self, arrival=_NEAR) if self.apply(around)[1].all() else self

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
