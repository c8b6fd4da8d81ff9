"""Why an MPC has no plan at a state."""

import numpy as np

from feasym.solvers.control.controller import Controller, Obstacle, Status
from feasym.solvers.core.arrays import Floats
from feasym.solvers.loop.closed_loop import ClosedLoop
from feasym.solvers.loop.trajectory import DIVERGED


def find_obstacle(controller: Controller, state: Floats) -> Obstacle | None:
    return controller.obstacle(state) if hasattr(controller, "obstacle") else None


def why_stopped(loop: ClosedLoop, state: Floats, status: Status, step: int) -> str:
    """Why a run could not go on from its last finite state."""
    plant, x = loop.model.plant, state[:, None]
    if status != Status.NOT_FINITE or plant.dt is None or plant.kind == "caputo":
        return why_no_input(loop.controller, state, status)
    action = loop.act(x, loop.controller.start(1))
    if action.status[0] == Status.NOT_FINITE:
        return "the controller gives an input that is not finite"
    after = loop.step(x, action.inputs, *loop.surroundings(x, step))[:, 0]
    if not np.isnan(after).any() or np.abs(state / loop.model.scales.state).max() > DIVERGED:
        return why_no_input(loop.controller, state, status)
    names = ", ".join(state.name for state, value in zip(plant.states, after, strict=True) if np.isnan(value))
    return (
        f"the next {names} is not a number; if the step leaves the domain of a root, power or logarithm in "
        "[dynamics], guard it, as in sqrt(max(h, 0))"
    )


def why_no_input(controller: Controller, state: Floats, status: Status) -> str:
    if status == Status.NOT_FINITE:
        return "the controller or the plant gives a value that is not finite, or the run diverges"
    if status == Status.UNDECIDED:
        return "the solver could not decide whether the controller has a solution"
    obstacle = find_obstacle(controller, state)
    return f"the MPC has no solution: {obstacle}" if obstacle else "the controller has no solution"
