"""Why a run could not go on, in words."""

import numpy as np

from feasym.solvers.control.controller import Controller, Status
from feasym.solvers.core.arrays import Floats
from feasym.solvers.loop.closed_loop import ClosedLoop
from feasym.solvers.loop.runs import Fate

DIVERGED = 1e9  # in windows


def why_stopped(loop: ClosedLoop, state: Floats, fate: Fate, time: float) -> str:
    """From the run's last state."""
    plant, x = loop.model.plant, state[:, None]
    if fate == Fate.INACCURATE:
        return (
            "no number of substeps integrates the next step accurately: here the plant is too stiff, escapes, or "
            "chatters on a jump. Write a relay or friction with sign, or state a step and a method in [time]"
        )
    if fate == Fate.UNCONVERGED:
        return (
            "the MPC has a feasible plan that no start made optimal. A jump or a kink in the model may be the cause; "
            "to map the controller with such plans, give it a limit on iterations"
        )
    if fate != Fate.NOT_FINITE or plant.dt is None or plant.kind == "caputo":
        return why_no_input(loop.controller, state, Status(fate))
    action = loop.act(x, loop.controller.start(1))
    if action.status[0] == Status.NOT_FINITE:
        return "the controller gives an input that is not finite"
    after = loop.step(x, action.inputs, loop.disturbances(x, time), time)[0][:, 0]
    if not np.isnan(after).any() or np.abs(state / loop.model.scales.state).max() > DIVERGED:
        return why_no_input(loop.controller, state, Status.NOT_FINITE)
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
    obstacle = controller.obstacle(state)
    return f"the MPC has no solution: {obstacle}" if obstacle else "the controller has no solution"
