"""The largest EFR, the polytopes of a linear MPC and a linear gain, and tuning against the largest EFR."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from feasym.solvers.core.affine import is_polyhedral, require_polyhedral
from feasym.solvers.core.arrays import Ints
from feasym.solvers.core.goal import Goal
from feasym.solvers.core.grid import Grid, fixed_states
from feasym.solvers.core.memories import sliced
from feasym.solvers.core.model import Model, lowered
from feasym.solvers.core.polytope import Polytope
from feasym.solvers.feasibility.mapping import chosen_states, solve_map
from feasym.solvers.loop.setup import Setup
from feasym.solvers.loop.surroundings import true_problem
from feasym.solvers.viability.domain import MAX_STATES, require_fit
from feasym.solvers.viability.game import relevant_states
from feasym.solvers.viability.goal_polytopes import GoalPolytopes
from feasym.solvers.viability.polytope_set import PolytopeSet
from feasym.solvers.viability.polytopes import gain_invariant_set, ifr_polytope
from feasym.solvers.viability.predictive.plan_set import PlanSet
from feasym.solvers.viability.predictive.result import PlannedEFR
from feasym.solvers.viability.result import LargestEFR
from feasym.solvers.viability.safe_set import SafeSet
from feasym.solvers.viability.tuning import Tuning, search
from feasym.symbolic.algebra import symbols_in
from feasym.symbolic.errors import ModelError, located, shorten, whole_number
from feasym.symbolic.mpc import MPC
from feasym.symbolic.problem import Problem, require_problem
from feasym.symbolic.rows import relation_limits

_USUAL_RESOLUTION = (401, 201, 101, 31, 15)  # by the number of states


def largest_efr(
    problem: Problem,
    *,
    grid: Any = 101,
    at: Mapping[Any, Any] | None = None,
    points: Any = None,
    resolution: Any = None,
    target: Any = None,
    duration: Any = None,
) -> LargestEFR:
    """Label each state: can any controller keep the constraints from it for ever, whatever the disturbances?

    A nonlinear plant's margin is computed over all states, on `resolution` nodes each: one count, or one a state.
    By default that is `grid`; for points, or for a slice of more than three states, it is what is quick.
    Where more than five states matter there is no grid, and each state is decided by a plan of its own.
    With `target` the question is whether it can reach that set safely; with `duration`, within or for that time.
    """
    held, fixed = sliced(require_problem(problem), at, grid)
    model, plant = lowered(held), held.plant
    if plant.uses_time(*plant.f, *(limit.h for limit in model.limits)):
        raise ModelError("the model uses the time t, so a state has no one label; make t a state.")
    if plant.kind == "caputo":
        raise ModelError("[time] kind: a Caputo plant remembers its past, so a state has no one label.")
    goal = Goal.of(plant, target, duration)
    aims = [limit.h for limit in relation_limits(plant, goal.target, "target", "relation")]
    if symbols_in(*aims) & set(plant.w):
        raise ModelError("target: it is a set of states; take the disturbances out of it.")
    counts, curved = None, not is_polyhedral(model) or plant.degree(*aims) > 1
    planned = curved and not goal and relevant_states(model).sum() > MAX_STATES
    if curved and not planned:
        counts = _resolution(model, resolution, grid, fixed if points is None else None, points is not None)
        require_fit(model, counts)
    states = chosen_states(problem, grid, at, points)[1]
    nodes, listed = (states, None) if isinstance(states, Grid) else (None, states)
    found: SafeSet
    if planned:
        return PlannedEFR.of(PlanSet.of(held), nodes, listed)
    if counts is not None:
        found = _on_grid(model, counts, goal)
    elif goal:
        found = GoalPolytopes.of(model, goal)
    else:
        found = PolytopeSet.of(model, nodes.states(np.array([0])) if nodes else np.asarray(listed).T)
    return LargestEFR.of(found, nodes, listed, goal)


def mpc_ifr(problem: Problem, mpc: MPC | None = None) -> Polytope:
    """The exact IFR of a linear MPC, by default the model's."""
    model = lowered(require_problem(problem))
    require_polyhedral(model, "an IFR as a polytope")
    return ifr_polytope(model, _mpc(problem, mpc))


def invariant_set(problem: Problem, gain: Any = None) -> Polytope:
    """The states from which a linear law keeps the constraints and the inputs' bounds, whatever the disturbances.

    `gain` is an affine expression for each input, or a matrix K for u = -K x about the setpoint.
    By default it is the stage cost's LQR.
    """
    model = lowered(require_problem(problem))
    require_polyhedral(model, "an invariant polytope")
    return gain_invariant_set(model, gain)


def tune(
    problem: Problem,
    share: float = 0.99,
    mpc: MPC | None = None,
    *,
    key: str | None = None,
    largest: LargestEFR | None = None,
    grid: Any = 101,
    at: Mapping[Any, Any] | None = None,
    plant: Any = None,
    disturbance: Any = None,
) -> Tuning:
    """The shortest horizon, or the barrier rate, at which the MPC's EFR is `share` of the largest.

    `key` is "horizon" or "rate"; by default the rate of a barrier MPC, and else the horizon.
    The maps label the same states as `largest`, if that is given.
    """
    mpc = _mpc(require_problem(problem), mpc or problem.mpc or MPC(1))
    with located("share"):
        if not 0 < (share := problem.plant.number(share)) <= 1:
            raise ModelError(f"got {share:g}, but it must be above 0 and at most 1.")
    if largest is not None:
        if not isinstance(largest, LargestEFR):
            raise ModelError(f"largest: got {shorten(repr(largest))}, but it must be a result of largest_efr.")
        if largest.setup.goal:
            raise ModelError("largest: tuning is for the endless set; leave its target and duration out.")
        values = largest.problem.plant.values
        at = {signal.name: values[signal.symbol] for signal in problem.plant.signals if signal.symbol in values}
    problem, fixed = sliced(problem, at, grid)

    def reference() -> LargestEFR:
        true = true_problem(problem, plant)
        return largest or largest_efr(true, grid=grid, at=fixed, resolution=usual_resolution(true))

    def mapped(candidate: MPC, like: LargestEFR) -> Any:
        posed, states = chosen_states(problem, like.labels.shape if like.grid else 101, like.at, like.points)
        return solve_map(Setup.of(posed, candidate, plant=plant, disturbance=disturbance), states)

    return search(mpc.bound(problem.plant), key, share, reference, mapped)


def usual_resolution(problem: Problem) -> int:
    """Nodes a state on which a margin takes seconds."""
    return _USUAL_RESOLUTION[min(len(problem.plant.states), len(_USUAL_RESOLUTION)) - 1]


def _mpc(problem: Problem, given: MPC | None) -> MPC:
    mpc = problem.mpc if given is None else given
    if mpc is None:
        raise ModelError("[mpc]: the model has none; add the table with a horizon, or give a feasym.MPC.")
    if not isinstance(mpc, MPC):
        raise ModelError(f"mpc: got {shorten(repr(mpc))}, but it must be a feasym.MPC.")
    return mpc


def _resolution(model: Model, resolution: Any, grid: Any, at: Mapping[Any, Any] | None, listed: bool) -> Ints:
    n, usual = len(model.window), usual_resolution(model.problem)
    if resolution is None and fixed_states(model.plant, at):
        nodes = Grid.over(model.plant, grid, at)
        counts = np.array([len(axis) if len(axis) > 1 else max(nodes.shape) for axis in nodes.nodes])
        return np.maximum(np.minimum(counts, usual) if n > 3 else counts, 3)
    if resolution is None and listed and n > 3 and np.ndim(grid) == 0 and grid == 101:
        resolution = usual
    with located("grid" if resolution is None else "resolution"):
        given = grid if resolution is None else resolution
        given = list(given) if np.ndim(given) == 1 else [given] * n
        if len(given) != n:
            raise ModelError(f"got {len(given)} counts, but there are {n} states; give one, or one each.")
        return np.maximum([whole_number(count, 2, 10**8) for count in given], 3)  # type: ignore[no-any-return]


def _on_grid(model: Model, counts: Ints, goal: Goal) -> SafeSet:
    # They import Numba, which is slow.
    from feasym.solvers.viability.goal_margin import solve_goal
    from feasym.solvers.viability.margin import solve_margin

    return solve_goal(model, counts, goal) if goal else solve_margin(model, counts)
