"""Why one state has its label."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from feasym.solvers.control.controller import Status
from feasym.solvers.core.arrays import Floats, as_state, describe
from feasym.solvers.core.grid import fixed_states
from feasym.solvers.core.tolerance import TOLERANCE
from feasym.solvers.feasibility.labelling import label
from feasym.solvers.feasibility.result import FeasibilityMap, Label
from feasym.solvers.loop.closed_loop import ClosedLoop
from feasym.solvers.loop.failures import find_obstacle, why_stopped
from feasym.solvers.loop.rollout import follow
from feasym.solvers.loop.runs import Fate
from feasym.solvers.loop.trajectory import Trajectory, run_sampled
from feasym.solvers.loop.trend import MINIMUM_STEPS, STEP_BUDGET
from feasym.symbolic.plant import Plant

_ENDINGS = {
    Fate.STILL_CLOSING: f"the run still closes on a constraint after its budget of {STEP_BUDGET} steps",
    Fate.STILL_ROAMING: f"the run still drifts, to {{state}}, after its budget of {STEP_BUDGET} steps",
    Fate.ROUND_OFF: "the state lies on an unstable boundary, where round-off decides",
    Fate.FIXED_POINT: "the run comes to rest at {state}",
    Fate.INVARIANT: "by step {step} the run is in a set that it cannot leave",
    Fate.ATTRACTED: "by step {step} the run is settling near {state} (observed, not proven)",
    Fate.SURVIVED: "the run kept the constraints for {step} steps and no longer closes on any (observed, not proven)",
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


def explain(region: FeasibilityMap, given: Any) -> Explanation:
    plant, loop = region.problem.plant, region.setup.close()
    state = loop.model.wrapped(whole_state(plant, region.at, given)[:, None])
    ends = follow(loop, state, closed_loop=region.closed_loop)
    labelled = label(ends)
    fate, step, last = Fate(ends.fate[0]), int(ends.step[0]), ends.state[:, 0]
    facts: dict[str, Any] = {"label": Label(labelled.labels[0]), "lost_at": int(labelled.lost_at[0])}

    if fate in _ENDINGS:
        reason = _ENDINGS[fate].format(step=step, state=describe(plant.x, last))
    else:
        if fate == Fate.VIOLATED:
            reason = _violation(loop, last, step, facts)
        else:
            if not np.isfinite(last).all() and step <= STEP_BUDGET:
                step, last = step - 1, run_sampled(loop, state, (step - 1) * loop.model.dt).x[0, -1]
            reason = why_stopped(loop, last, Status[fate.name], step)
            if fate <= Fate.INFEASIBLE and (obstacle := find_obstacle(loop.controller, last)):
                facts |= {"constraint": obstacle.limit.name, "predicted_step": obstacle.step, "excess": obstacle.excess}
        if step or labelled.ifr[0]:
            lost = "the loop is lost " if facts["lost_at"] >= 0 else ""
            reason = f"{lost}at step {step} ({describe(plant.x, last)}){', where' if lost else ''} {reason}"

    text = f"{describe(plant.x, state[:, 0])} is {facts['label'].name.lower()}: {reason}."
    text += " It breaks a constraint between two samples." * bool(ends.between[0])
    action = loop.act(state, loop.controller.start(1))
    if labelled.ifr[0] and action.status[0] == Status.SOLVED and plant.inputs:
        plan = getattr(loop.controller, "plan", lambda *_: None)(state[:, 0], action.memory)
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


def run_from(region: FeasibilityMap, given: Any) -> Trajectory:
    """The run that gave a state its label, up to where it fails."""
    loop = region.setup.close()
    start = whole_state(region.problem.plant, region.at, given)[:, None]
    ends = follow(loop, start)
    lost, last = label(ends).lost_at[0] >= 0, int(ends.step[0])
    steps = last + 1 if lost else last if region.setup.goal else MINIMUM_STEPS
    record = run_sampled(loop, start, loop.model.dt * min(steps, STEP_BUDGET))
    runs = (record.x, record.u, record.cost, record.stopped_at, record.violated_at, record.clipped)
    return Trajectory(region.problem, record.t, *runs)


def _violation(loop: ClosedLoop, state: Floats, step: int, facts: dict[str, Any]) -> str:
    model, x = loop.model, state[:, None]
    w, t = loop.surroundings(x, step)
    excess = np.where(model.on_state, model.excess(x, w=w, t=t)[:, 0], -np.inf)
    if not (excess > TOLERANCE).any():
        excess = model.excess(x, loop.act(x, loop.controller.start(1)).inputs, w, t)[:, 0]
    worst = int(np.nanargmax(excess))
    facts |= {"constraint": model.limits[worst].name, "excess": float(excess[worst] * model.limit_scales[worst])}
    return f"the constraint {model.limits[worst]} is broken by {facts['excess']:.6g}"


def _listed(values: Floats, most: int = 12) -> str:
    shown = np.where(np.abs(values) < 1e-12 * np.abs(values).max(), 0.0, values)[:most]
    return ", ".join(f"{value + 0.0:.5g}" for value in shown) + (", ..." if len(values) > most else "")
