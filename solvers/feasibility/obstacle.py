"""Why an MPC has no plan at a state."""

from dataclasses import dataclass

from feasym.solvers.core.arrays import Floats
from feasym.solvers.core.controller import Controller, Status
from feasym.symbolic.rows import Limit


@dataclass(frozen=True)
class Obstacle:
    """The best plan that meets the earlier rows misses `limit` at predicted `step` by `excess`."""

    limit: Limit
    step: int
    excess: float
    barrier: bool = False

    def __str__(self) -> str:
        what = f"the barrier on {self.limit}" if self.barrier else f"the constraint {self.limit}"
        return f"{what} cannot be met at predicted step {self.step}; the best plan misses it by {self.excess:.6g}"


def find_obstacle(controller: Controller, state: Floats) -> Obstacle | None:
    return controller.obstacle(state) if hasattr(controller, "obstacle") else None


def why_no_input(controller: Controller, state: Floats, status: Status) -> str:
    if status == Status.NOT_FINITE:
        return "the controller or the plant gives a value that is not finite, or the run diverges"
    if status == Status.UNDECIDED:
        return "the solver could not decide whether the controller has a solution"
    obstacle = find_obstacle(controller, state)
    return f"the MPC has no solution: {obstacle}" if obstacle else "the controller has no solution"
