"""Why one state has its label."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from feasym.solvers.control.controller import Status
from feasym.solvers.core.arrays import Floats, as_state, describe
from feasym.solvers.core.grid import fixed_states
from feasym.solvers.core.tolerance import TOLERANCE
from feasym.solvers.feasibility.labelling import Label, label
from feasym.solvers.loop.closed_loop import ClosedLoop
from feasym.solvers.loop.failures import why_stopped
from feasym.solvers.loop.rollout import first_step, follow
from feasym.solvers.loop.runs import Fate
from feasym.solvers.loop.setup import Setup
from feasym.solvers.loop.trajectory import Trajectory, run_sampled
from feasym.symbolic.plant import Plant

_DRAWN_STEPS = 1000
_ENDINGS = {
    Fate.ROUND_OFF: "the state lies on an unstable boundary, where round-off decides",
    Fate.PROVEN_SET: "by step {step} the run is in a set that it cannot leave (proven): {set}",
    Fate.CHECKED_SET: "by step {step} the run is in a set that it cannot leave (checked at samples): {set}",
    Fate.LASTING: "the run kept the constraints for {step:,} steps, a time of {time:g}, and got to {state}. {no_set}",
    Fate.REACHED: "the run reaches the target safely at step {step}",
    Fate.LASTED: "the run is safe for the whole duration",
    Fate.NOT_REACHED: "the run is safe, but at step {step} ({state}) it has not reached the target",
    Fate.NOT_FOLLOWED: "the controller has a solution, and the closed loop was not followed",
}


@dataclass(frozen=True, eq=False)
class Explanation:
    """Prints as a sentence. `plan` is (step, input). `constraint` is missed by `excess`, at `predicted_step`."""

    text: str
    label: Label
    lost_at: int = -1
    plan: Floats | None = None
    constraint: str | None = None
    predicted_step: int | None = None
    excess: float | None = None

    def __repr__(self) -> str:
        return self.text


def explain(setup: Setup, given: Floats, closed_loop: bool) -> Explanation:
    plant, sets = setup.problem.plant, setup.known_sets()
    loop, state = sets.loop, sets.loop.model.wrapped(given[:, None])
    ends = follow(sets, state, setup.budget(loop)) if closed_loop else first_step(loop, state)
    labelled = label(ends)
    fate, step, last = Fate(ends.fate[0]), int(ends.step[0]), ends.state[:, 0]
    facts: dict[str, Any] = {"label": Label(labelled.labels[0]), "lost_at": int(labelled.lost_at[0])}
    time, where = step * loop.model.dt, describe(plant.x, last)
    breach = loop.model.limits[ends.between_limit[0]] if labelled.between[0] else None

    if fate in _ENDINGS:
        found = ends.last_set or f"an orbit that comes back to {where}, to the last bit"
        reason = _ENDINGS[fate].format(step=step, time=time, state=where, set=found, no_set=_why_no_set(loop))
    else:
        if fate == Fate.VIOLATED:
            reason = _violation(loop, last, time, facts)
        elif fate == Fate.CROSSED and breach:
            reason = f"it has gone right through the constraint {breach} since the sample before"
            facts |= {"constraint": breach.name, "excess": float(ends.between_depth[0])}
        else:
            reason = why_stopped(loop, last, fate, time)
            if fate <= Fate.INFEASIBLE and (obstacle := loop.controller.obstacle(last)):
                facts |= {"constraint": obstacle.limit.name, "predicted_step": obstacle.step, "excess": obstacle.excess}
        if step or labelled.ifr[0]:
            lost = "the loop is lost " if facts["lost_at"] >= 0 else ""
            reason = f"{lost}at step {step} ({where}){', where' if lost else ''} {reason}"

    text = f"{describe(plant.x, state[:, 0])} is {facts['label'].name.lower()}: {reason}."
    if breach and fate != Fate.CROSSED:
        text += f" Between two samples it grazes the constraint {breach} by {ends.between_depth[0]:.3g}."
    action = loop.act(state, loop.controller.start(1))
    if labelled.ifr[0] and action.status[0] == Status.SOLVED and plant.inputs:
        plan = loop.controller.plan(state[:, 0], action.memory)
        plan = action.inputs.T if plan is None else plan
        series = (f"{name} = {_listed(values)}" for name, values in zip(plant.u, plan.T, strict=True))
        text, facts["plan"] = f"{text} The first plan is {'; '.join(series)}.", plan
    return Explanation(text, **facts)


def whole_state(plant: Plant, at: Mapping[Any, Any], given: Any) -> Floats:
    """A state, or the free states of a slice completed with the ones that `at` fixes."""
    fixed = fixed_states(plant, at)
    free = [symbol for index, symbol in enumerate(plant.x) if index not in fixed]
    if fixed and not isinstance(given, Mapping) and np.size(given) == len(free):
        given = dict(zip(free, np.ravel(given).tolist(), strict=True))
    return as_state(
        {plant.x[i]: value for i, value in fixed.items()} | dict(given) if isinstance(given, Mapping) else given,
        plant,
        "state",
    )


def run_from(setup: Setup, start: Floats) -> Trajectory:
    """The run that gave a state its label, up to where it fails; as a batch of one."""
    sets = setup.known_sets()
    loop, budget = sets.loop, setup.budget(sets.loop)
    ends = follow(sets, start[:, None], budget)
    lost, last = label(ends).lost_at[0] >= 0, int(ends.step[0])
    steps = min(last + 1, 20 * _DRAWN_STEPS) if lost else last if setup.goal else min(_DRAWN_STEPS, budget)
    return run_sampled(loop, start[:, None], loop.model.dt * steps).trajectory(setup.problem, loop.model, (1,))


def _why_no_set(loop: ClosedLoop) -> str:
    if not loop.autonomous:
        return "No set was found that holds it for every disturbance in the declared range; give a duration"
    if loop.law is None and loop.controller.virtual is None:
        return "It settles at no equilibrium, and other sets need bounds on the controller: give it as a formula"
    kinds = "It settles at no equilibrium and follows no clear ray"
    return kinds + (", and no union of boxes closes round it" if loop.law is not None else "")


def _violation(loop: ClosedLoop, state: Floats, t: float, facts: dict[str, Any]) -> str:
    model, x = loop.model, state[:, None]
    w = loop.disturbances(x, t)
    excess = np.where(model.on_state, model.excess(x, w=w, t=t)[:, 0], -np.inf)
    if not (excess > TOLERANCE).any():
        excess = model.excess(x, loop.act(x, loop.controller.start(1)).inputs, w, t)[:, 0]
    worst = int(np.nanargmax(excess))
    facts |= {"constraint": model.limits[worst].name, "excess": float(excess[worst] * model.limit_scales[worst])}
    return f"the constraint {model.limits[worst]} is broken by {facts['excess']:.6g}"


def _listed(values: Floats, most: int = 12) -> str:
    shown = np.where(np.abs(values) < 1e-12 * np.abs(values).max(), 0.0, values)[:most]
    return ", ".join(f"{value + 0.0:.5g}" for value in shown) + (", ..." if len(values) > most else "")
