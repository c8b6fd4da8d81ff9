"""A linear plant with linear rows and any cost, such as a 1-norm: whether it has a plan does not depend on the cost."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from feasym.solvers.control.controller import Action, Controller, Memory, Obstacle, Status, Wrapper
from feasym.solvers.control.mpc.regions.mpc import LinearMPC
from feasym.solvers.core.arrays import Floats, Ints
from feasym.solvers.core.model import lowered
from feasym.symbolic.algebra import exact
from feasym.symbolic.errors import ModelError
from feasym.symbolic.mpc import MPC


class WithExactIFR(Wrapper):
    """Where the inner MPC finds no plan, a linear one proves that there is none, or leaves it open."""

    retune = Controller.retune

    def __init__(self, inner: Controller, mpc: MPC) -> None:
        super().__init__(inner, mpc)
        self.mpc = mpc

    def act(self, states: Floats, memory: Memory) -> Action:
        action = self.inner.act(states, memory)
        return replace(action, status=self._proven(states, action.status)) if action.status.any() else action

    def first_status(self, states: Floats) -> Ints:
        return self._proven(states, self.inner.first_status(states))

    def obstacle(self, state: Floats) -> Obstacle | None:
        return (self._linear or self.inner).obstacle(state)

    def _proven(self, states: Floats, status: Ints) -> Ints:
        if (failed := status > Status.PROVEN_INFEASIBLE).any() and self._linear:
            found = self._linear.first_status(states[:, failed])
            status[failed] = np.where(found == Status.PROVEN_INFEASIBLE, found, Status.UNDECIDED)
        return status

    @cached_property
    def _linear(self) -> LinearMPC | None:
        """Its cost keeps an unstable plant well conditioned. None if it is too large."""
        plant, scales = self.model.plant, self.model.scales
        parts = zip(
            (*plant.x, *plant.u),
            (*scales.state_origin, *scales.input_origin),
            (*scales.state, *scales.input),
            strict=True,
        )
        cost = sum(((symbol - exact(origin)) / exact(scale)) ** 2 for symbol, origin, scale in parts)
        try:
            return LinearMPC(lowered(self.model.problem.replace(cost=cost)), self.mpc)
        except ModelError:
            return None
