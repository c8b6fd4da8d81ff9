"""What the MPCs that solve an OCP at each state have in common."""

from collections.abc import Callable

import numpy as np

from feasym.solvers.control.controller import Controller
from feasym.solvers.control.mpc.ocp import OCP
from feasym.solvers.core.arrays import Floats
from feasym.symbolic.mpc import MPC
from feasym.symbolic.rows import VirtualRows


class StagedMPC(Controller):
    """`known` (stage, value) and `constants` are the OCP's as they now are."""

    memoryless = False
    solves_each_state = True

    def __init__(self, ocp: OCP, mpc: MPC, tuned: tuple[Floats, Floats] | None) -> None:
        super().__init__(ocp.model, mpc, tuned)
        self.ocp, self.mpc, self.tuned = ocp, mpc, tuned
        self.known, self.constants = np.tile(ocp.usual, (len(ocp.stages), 1)), ocp.values(*tuned or ())

    @property
    def virtual(self) -> VirtualRows:
        return self.ocp.virtual

    @property
    def limits_iterations(self) -> bool:
        return self.mpc.iterations is not None

    def preview(self, ahead: Callable[[int], Floats]) -> None:
        self.known[:, len(self.model.nominal) :] = ahead(len(self.known)).T

    def retune(self, parameters: Floats, bounds: Floats) -> bool:
        """The scales and the sampling stay."""
        if (np.isfinite(bounds) != np.isfinite(self.model.bounds)).any():
            return False
        self.tuned, self.constants = (parameters, bounds), self.ocp.values(parameters, bounds)
        self.arguments = self.model, self.mpc, self.tuned
        return True
