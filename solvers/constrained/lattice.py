"""The nodes that values and policies are tabulated on, and the constrained Bellman equation on them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import casadi as ca
import numpy as np
from scipy import sparse
from scipy.ndimage import distance_transform_edt
from scipy.optimize import brentq
from scipy.sparse.linalg import splu

from feasym.solvers.constrained import kernels
from feasym.solvers.constrained.law import Law
from feasym.solvers.constrained.task import Task
from feasym.solvers.core.arrays import Floats, Ints, Mask
from feasym.solvers.core.grid import Grid
from feasym.solvers.core.grid_function import GridFunction
from feasym.solvers.core.interpolation import Mesh
from feasym.solvers.core.tolerance import TOLERANCE
from feasym.solvers.viability.game import window_samples, worst_limit
from feasym.symbolic.errors import ModelError, SolverError

MAX_ENTRIES = 2**25  # nodes times the corners of a cell
WIDE = 1.0
_PADDING = 0.5  # of the window, on each side that the constraints leave open
_LEAK = 1e-7  # keeps the equations regular where a run rests anywhere but at the setpoint
_SWEEPS = 400
_TOLL = 2.0  # in steps of the hardest input
_GRADING = 5 * 0.8 ** np.arange(32)  # in cells from a wall


@dataclass(frozen=True, eq=False)
class Lattice:
    """The window's nodes, with some on the setpoint and the walls, and cells that widen beyond the window."""

    task: Task
    axes: tuple[Floats, ...]

    @classmethod
    def over(cls, task: Task, counts: Any) -> Lattice:
        model, axes = task.model, []
        for index, given in enumerate(Grid.over(model.plant, counts).nodes):
            nodes, cell = given.copy(), given[1] - given[0]
            for wall, inward in _walls(task, index, given):
                # The value bends without bound where runs end on a wall, so cells shrink towards it.
                near = wall + inward * cell * np.append(0.0, _GRADING if len(model.window) <= 2 else [])
                kept = (nodes < near.min() - cell / 2) | (nodes > near.max() + cell / 2)
                nodes = np.union1d(nodes[kept], near[(given[0] <= near) & (near <= given[-1])])
            if task.regulator and nodes[0] <= task.regulator.x[index] <= nodes[-1]:
                nodes[np.abs(nodes - task.regulator.x[index]).argmin()] = task.regulator.x[index]
            if not task.periods[index]:
                steps = cell * np.cumsum(2.0 ** np.arange(max(1, int(np.log2(_PADDING * len(nodes) + 1)))))
                below, above = (_open(task, index, side) for side in (given[0] - steps, given[-1] + steps))
                nodes = np.concatenate([below[::-1], nodes, above])
            axes.append(nodes)
        if np.prod([2.0 * len(nodes) for nodes in axes]) > MAX_ENTRIES:
            most = int(MAX_ENTRIES ** (1 / len(axes)) / 2) - 24 // len(axes)
            raise ModelError(f"resolution: so many nodes do not fit memory; use at most {most} a state.")
        return cls(task, tuple(axes))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.axes))

    @property
    def discount(self) -> float:
        return min(self.task.discount, 1 - _LEAK)

    @cached_property
    def states(self) -> Floats:
        return np.array(np.meshgrid(*self.axes, indexing="ij")).reshape(len(self.axes), -1)

    @cached_property
    def mesh(self) -> Mesh:
        return Mesh.of(self.axes, self.task.periods)

    @cached_property
    def shares(self) -> Floats:
        """The part of the window that is nearest to each node."""
        shares = np.ones(1)
        for nodes, (low, high) in zip(self.axes, self.task.model.window, strict=True):
            edges = np.clip([low, *(nodes[1:] + nodes[:-1]) / 2, high], low, high)
            shares = np.outer(shares, np.diff(edges) / (high - low)).reshape(-1)
        return shares

    @cached_property
    def worst_limit(self) -> Floats:
        return np.clip(np.nan_to_num(worst_limit(self.task.model, self.states), nan=1e3), -1e3, 1e3)

    @cached_property
    def quadratic(self) -> Floats:
        return np.broadcast_to(
            self.task.model.kernel(self.task.quadratic(self.task.model.x))(self.states)[0], self.states.shape[1]
        )

    def function(self, values: Floats) -> GridFunction:
        return GridFunction(self.axes, self.task.periods, values.reshape(self.shape))

    def is_off(self, states: Floats) -> Mask:
        """For each row, whether it lies beyond the nodes."""
        low, high = np.array([nodes[[0, -1]] for nodes in self.axes]).T
        return np.asarray((((states < low) | (states > high)) & (self.task.periods == 0)).any(1))

    def transition(self, after: Floats, column: Ints, columns: int) -> sparse.csr_array:
        """Interpolation at each row of `after`, as a matrix in which each node stands in its `column`."""
        size = 1 << len(self.axes)
        corners, weights = np.zeros((len(after), size), np.int64), np.zeros((len(after), size))
        kernels.spread(self.mesh, np.ascontiguousarray(after), corners, weights)
        entries = weights.reshape(-1), column[corners.reshape(-1)], np.arange(0, weights.size + 1, size)
        return sparse.csr_array(entries, shape=(len(after), columns))

    def search(self, law: Law, states: Floats, inputs: Floats, later: Floats | None, reach: float) -> Choice:
        """The best inputs at these rows for the table `later`; with None, the safest."""
        inputs, found = np.array(inputs, order="C"), np.zeros((len(states), len(self.axes) + 3))
        settings = np.zeros(1) if later is None else later, self.discount, later is None, reach
        law.share_out(kernels.improve, law.machine._replace(mesh=self.mesh), settings, states, inputs, found)
        return Choice(inputs, found[:, :-3], *found[:, -3:].T)


def _walls(task: Task, index: int, nodes: Floats) -> Iterator[tuple[float, float]]:
    """Where a constraint on this state alone begins to hold, and the direction in which it does."""
    x = task.model.x[index]
    for row in task.limits.elements():
        if task.periods[index] or [symbol.name() for symbol in ca.symvar(row)] != [x.name()]:
            continue
        h = ca.Function("wall", [x], [row])
        values = h(nodes[None]).full()[0]
        for k in np.flatnonzero((values[:-1] < 0) != (values[1:] < 0)):
            if np.isfinite(values[k : k + 2]).all():
                yield (
                    brentq(lambda at, h=h: float(h(at)), *nodes[k : k + 2], xtol=1e-300, disp=False),
                    np.sign(values[k] - values[k + 1]),
                )


def _open(task: Task, index: int, nodes: Floats) -> Floats:
    """The nodes up to the first at which every state breaks a constraint."""
    probes = window_samples(task.model)
    for count, node in enumerate(nodes, 1):
        probes[index] = node
        if not (worst_limit(task.model, probes) <= TOLERANCE).any():
            return nodes[:count]
    return nodes


@dataclass(frozen=True, eq=False)
class Choice:
    """At each node, one a row: the inputs, where they lead, their cost, the guard's violation, and the minimum."""

    inputs: Floats
    after: Floats
    cost: Floats
    violation: Floats
    total: Floats


class Bellman:
    """W(x) = min over u of cost(x, u) + γ W(f(x, u)) with f(x, u) in the region, on the region's nodes.

    W is the value less the LQR's quadratic. A node outside the region stands for the nearest one inside, which
    keeps every weight positive, and so the equation monotone. Against a curved constraint that alone would aim runs
    up to a cell too far out, for the guard to save with a late, hard input; there such a node costs a toll too.
    """

    def __init__(self, lattice: Lattice, guard: Law, inside: Mask) -> None:
        if not inside.any():
            raise SolverError("No node of the grid can keep the constraints; loosen them, or raise the resolution.")
        self.lattice, self.guard, self.inside = lattice, guard, inside
        self.states = np.ascontiguousarray(lattice.states.T[inside])
        nearest = distance_transform_edt(~inside.reshape(lattice.shape), return_distances=False, return_indices=True)
        self.owner = (np.cumsum(inside) - 1)[np.ravel_multi_index(tuple(nearest), lattice.shape).reshape(-1)]
        curved = guard.fence is not None and not ca.is_linear(lattice.task.limits, lattice.task.model.x)
        self.toll: Floats = _TOLL * curved * lattice.task.effort * (~inside).astype(float)
        self.regulator = lattice.task.regulator
        self.home = (self.states == (self.regulator.x if self.regulator else np.nan)).all(1)

    def improve(self, inputs: Floats, W: Floats, reach: float = WIDE) -> Choice:
        """With no `reach`, the inputs only pass the guard."""
        choice = self.lattice.search(self.guard, self.states, inputs, W[self.owner] + self.toll, reach)
        if self.regulator:
            choice.inputs[self.home], choice.total[self.home] = self.regulator.u, 0.0
        return choice

    def evaluate(self, choice: Choice, W: Floats) -> Floats:
        """Solve W = cost + γ W∘f: directly in the plane, and above that by sweeps from the given W."""
        weights = self.lattice.discount * ~self.home
        moves = sparse.diags_array(weights) @ self.lattice.transition(choice.after, self.owner, len(W))
        tolls = self.lattice.function(self.toll)(choice.after.T, beyond=None)
        cost = np.where(self.home, 0.0, choice.cost + weights * tolls)
        if len(self.lattice.axes) <= 2:
            # The diagonal dominates. Pivoting off it would spread round-off to the nodes at rest.
            return np.asarray(splu((sparse.eye_array(len(W)) - moves).tocsc(), diag_pivot_thresh=0.0).solve(cost))
        for _ in range(_SWEEPS):
            before, W = W, cost + moves @ W
            if self.change(before, W) < 1e-7:
                break
        return W

    def value(self, W: Floats) -> Floats:
        return np.asarray(W + self._quadratic)

    def finite(self, choice: Choice, W: Floats) -> Mask:
        """Where the sum ends by itself, and not only because of the leak."""
        return np.asarray(_LEAK * np.abs(W) <= 1e-3 * np.abs(choice.cost).mean() + _LEAK * np.abs(self._quadratic))

    def change(self, before: Floats, W: Floats) -> float:
        """The mean change of the value, as a share of its size at each node."""
        size = np.abs(self.value(W))
        return float(np.mean(np.abs(W - before) / (size + 1e-3 * size.mean() + 1e-300)))

    def law(self, choice: Choice) -> Law:
        return replace(self.guard, tables=tuple(self.lattice.function(each[self.owner]) for each in choice.inputs.T))

    @cached_property
    def _quadratic(self) -> Floats:
        return self.lattice.quadratic[self.inside]
