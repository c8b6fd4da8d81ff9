"""The linear MPC as a controller on batches."""

from functools import cached_property

import numpy as np

from feasym.solvers.control.controller import Action, AffineLaw, Controller, Entered, Memory, Obstacle, Status
from feasym.solvers.control.mpc.regions.critical import NOWHERE, CriticalRegions
from feasym.solvers.control.mpc.regions.program import condense
from feasym.solvers.control.mpc.regions.solve import Solver
from feasym.solvers.core.arrays import Floats, Ints
from feasym.solvers.core.model import Model
from feasym.solvers.core.tolerance import TOLERANCE
from feasym.symbolic.mpc import MPC
from feasym.symbolic.rows import VirtualRows, virtual_rows


class LinearMPC(Controller):
    """Its memory is each run's place among the critical regions, now and a step ago.

    invariant: the terminal set was computed to be control invariant.
    """

    def __init__(self, model: Model, mpc: MPC, invariant: bool = False) -> None:
        super().__init__(model, mpc, invariant)
        self.mpc, self.invariant = mpc, invariant
        self.program = condense(model, self.virtual)
        self.critical = CriticalRegions(self.program)

    @cached_property
    def virtual(self) -> VirtualRows:
        return virtual_rows(self.model.plant, self.model.problem.constraints, self.mpc)

    def start(self, count: int) -> Memory:
        return np.full((2, count), NOWHERE)

    def act(self, states: Floats, memory: Memory) -> Action:
        with np.errstate(over="ignore", invalid="ignore"):
            answers = self.critical.look_up(self.program.scaled(states), memory[0])
            inputs, status = self.program.inputs(answers.inputs), answers.status
        if status.any() and (left := (status == Status.UNDECIDED) & (np.abs(states) < 1e100).all(0)).any():
            other = self._riccati.act(states[:, left], self._riccati.start(int(left.sum())))
            solved = (other.status == Status.SOLVED) & ~np.asarray(other.unconverged)
            inputs[:, left], status[left] = other.inputs, np.where(solved, Status.SOLVED, Status.UNDECIDED)
        return Action(inputs, status, np.array([answers.place, memory[0]]))

    @cached_property
    def _riccati(self) -> Controller:
        """For the states at which dense algebra loses too many digits, as under a linear cost over a long horizon."""
        from feasym.solvers.control.mpc.sqp.mpc import NonlinearMPC  # it loads LLVM, which linear maps do without

        return NonlinearMPC(self.model, self.mpc)

    def plan(self, state: Floats, memory: Memory) -> Floats | None:
        xi, place = self.program.scaled(state[:, None]), memory[0, 0]
        if place >= 0:
            z = self.critical.regions[place].law @ xi
        elif (found := self.critical.solver.solve(xi)).status[0] == Status.SOLVED:
            z = found.z
        else:
            return self._riccati.plan(state, self._riccati.act(state[:, None], self._riccati.start(1)).memory)
        return self.program.inputs((self.program.plan @ np.vstack([z, xi]))[:, :, 0].T).T

    def obstacle(self, state: Floats) -> Obstacle | None:
        from scipy.optimize import linprog  # slow to import, and no map needs it

        program, xi = self.program, self.program.scaled(state[:, None])[:, 0]
        hard, limits = np.isinf(program.penalty), program.W @ xi

        def least_excess(index: int) -> float:
            for row in np.flatnonzero(program.condition_source == index):
                return float(program.conditions[row] @ xi * program.condition_scale[row])
            for row in np.flatnonzero(hard & (program.source == index)):
                before = hard & (program.source < index)
                best = linprog(program.G[row], program.G[before], limits[before], bounds=(None, None))
                return float((best.fun - limits[row]) * program.row_scale[row]) if best.success else -np.inf
            return -np.inf

        scales = self.model.row_scales(self.model.lower_limits(self.virtual.limits))
        for index, row in enumerate(self.virtual.rows):
            if (excess := least_excess(index)) > TOLERANCE * scales[row.limit]:
                return Obstacle(self.virtual.limits[row.limit], row.step, excess, barrier=row.decay > 0)
        return None

    def pieces(self, memory: Memory) -> Ints:
        return np.where((memory[0] == memory[1]) | (memory[1] < NOWHERE), memory[0], NOWHERE)

    def piece(self, index: int) -> AffineLaw:
        region = self.critical.regions[index]
        return AffineLaw(region.gain, np.vstack([region.rows, self.critical.conditions]))

    def keeps(self, states: Floats) -> Entered | None:
        if not self._recursively_feasible:
            return None
        name = "the MPC's IFR, from which a plan that is shifted by a step is feasible again"
        return Entered(np.ones(states.shape[1], bool), True, lambda _: name)

    @cached_property
    def _recursively_feasible(self) -> bool:
        """Whether the rows are the real constraints at every step, and the terminal set is control invariant.

        It is convex, so it is invariant if each vertex and ray has a plan of one step that ends in it.
        """
        model, virtual = self.model, self.virtual
        if not (model.limits or virtual.rows):
            return True
        hard = {(row.limit, row.step) for row in virtual.rows if row.weight is None}
        every = all(
            (i, k + (not limit.has_input)) in hard
            for i, limit in enumerate(model.limits)
            for k in range(virtual.horizon)
        )
        if not (self.mpc.terminal and every and self.mpc.constraints is None) or model.periodic:
            return False
        if self.invariant:
            return True
        from feasym.solvers.core.polyhedra import Shape  # slow to import

        on_state = model.affine(model.lower_limits(limit for limit in virtual.limits if not limit.has_input))
        generators = Shape.of(on_state[:, [*range(len(model.window)), -1]]).generators
        if generators is None or not len(generators):
            return False
        shortest = virtual_rows(model.plant, model.problem.constraints, self.mpc.replace(horizon=1, steps=None))
        program = condense(model, shortest)
        solved = Solver(program).solve(generators.T).status == Status.SOLVED
        return bool(solved.all() and (program.conditions @ generators.T <= TOLERANCE / 100).all())
