"""Optimal policies under constraints, by six methods, and their comparison."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from feasym.solvers.constrained.comparison import Comparison, compare
from feasym.solvers.constrained.law import Law, task_of
from feasym.solvers.constrained.result import ConstrainedSolution, History, Region
from feasym.solvers.constrained.rollouts import PENALTIES, Actor, Rollouts
from feasym.solvers.constrained.starts import largest_set, sample
from feasym.solvers.constrained.task import Task
from feasym.solvers.core.arrays import Floats, Mask
from feasym.solvers.core.grid import Grid, default_view
from feasym.solvers.core.grid_function import GridFunction
from feasym.solvers.core.options import count, seed_of, share
from feasym.solvers.core.threads import one_blas_thread
from feasym.solvers.core.tolerance import TOLERANCE
from feasym.solvers.feasibility.mapping import solve_map
from feasym.solvers.loop.setup import Setup
from feasym.symbolic.errors import ModelError, SolverError, choice, located
from feasym.symbolic.hjb import bound_feedback
from feasym.symbolic.problem import SATURATIONS, Problem, require_problem

INDIRECT = ("policy_iteration", "value_iteration", "scenery")
DIRECT = ("penalty", "lagrange", "descent")
_RESOLUTION = (801, 161, 41, 17)  # by the number of states
_TRAINING_DEPTH = 0.01  # a saturated policy cannot hold the boundary of the largest EFR itself


@dataclass(frozen=True, eq=False)
class _Trained:
    """`records` has the cost, violation and region of each iterate."""

    law: Law
    records: list[tuple[float, float, float]]
    critic: GridFunction | None = None
    joined: GridFunction | None = None


@one_blas_thread
def solve_constrained(
    problem: Problem,
    *,
    method: str = "policy_iteration",
    discount: float = 1.0,
    start: Any = None,
    grid: Any = None,
    at: Mapping[Any, Any] | None = None,
    resolution: Any = None,
    input_limit: str | None = None,
    penalty: str | None = None,
    rate: float | None = None,
    degree: int | None = None,
    horizon: int | None = None,
    samples: int | None = None,
    seed: int = 0,
    advance: Callable[[int], None] = lambda _: None,
) -> ConstrainedSolution:
    """Minimise the sum of discount^k times the stage cost, keeping the constraints for ever.

    `start` is the first policy, as expressions; by default the LQR, or else the input nearest zero.
    `grid` and `at` choose the states that `.region` labels. `advance` is called after each iterate.
    An indirect method tabulates on `resolution` nodes a state. A direct one trains the actor's basis, or monomials
    up to `degree`, on runs of `horizon` steps from `samples` starts. Its `input_limit` is a saturation, "exterior" or
    "interior"; its rows are pointwise, or a barrier with a `rate`; its `penalty` is "exterior" or "interior".
    """
    with located("method"):
        method = choice(str(method).replace("-", "_"), INDIRECT + DIRECT)
    task = _task(problem, discount)
    options = {"input_limit": input_limit, "rate": rate, "degree": degree, "horizon": horizon, "samples": samples}
    unused = (options if method in INDIRECT else {"resolution": resolution}) | {"penalty": penalty}
    for key, value in unused.items():
        if value is not None and (key, method) != ("penalty", "penalty"):
            raise ModelError(f'{key}: the method "{method}" does not use it; leave it out, or choose another method.')
    nodes = Grid.over(problem.plant, *default_view(problem, grid, at or {}))
    with located("start"):
        first = (
            task.plain_law
            if start is None
            else task.model.bound(task.model.lower(bound_feedback(start, problem.plant)))
        )
    blank = Law(problem, task.discount, f"policy ({method.replace('_', ' ')})")
    if method in INDIRECT:
        trained = _tabulate(blank, method, first, resolution, advance)
    else:
        with located("input_limit"):
            input_limit = choice(input_limit or problem.cost.saturation or "tanh", SATURATIONS + PENALTIES)
        with located("penalty"):
            interior = choice(penalty or "exterior", PENALTIES) == "interior"
        actor = Actor(task, input_limit, None if degree is None else count("degree", degree, 1, 30))
        rollouts = _rollouts(actor, rate, horizon, samples, seed_of(seed))
        rows = np.where(rollouts.input_rows, input_limit == "interior", interior)
        trained = _train(blank, method, actor, rollouts, actor.fit(first, rollouts.starts), rows, advance)
    return _measured(method, trained, nodes)


def compare_constrained(
    problem: Problem, methods: Iterable[str] | None = None, *, discount: float = 1.0, starts: int = 200, seed: int = 0
) -> Comparison:
    """Run the methods, by default all that apply, and the model's MPC from the same fresh starts in the largest EFR."""
    task = _task(problem, discount)
    usual = INDIRECT * (len(problem.plant.states) <= len(_RESOLUTION)) + DIRECT
    with located("methods"):
        given = usual if methods is None else [methods] if isinstance(methods, str) else methods
        names = list(dict.fromkeys(choice(str(name).replace("-", "_"), INDIRECT + DIRECT) for name in given))
        if not names:
            raise ModelError("the list is empty; name at least one.")
    states = sample(task, count("starts", starts, 1, 10**5), seed_of(seed) + 1, 0.0)
    at = default_view(problem, None, {})[1]

    def solve(name: str) -> ConstrainedSolution:
        return solve_constrained(problem, method=name, discount=discount, grid=2, at=at, seed=seed)

    return compare(task, states, names, solve)


def _task(problem: Problem, discount: Any) -> Task:
    plant = require_problem(problem).plant
    if not plant.inputs:
        raise ModelError("[inputs]: a policy needs at least one; add it with its bounds, such as u = [-1, 1].")
    if plant.disturbances:
        raise ModelError("[disturbances]: these policies are not robust to them; make each one a parameter.")
    task = task_of(problem, share("discount", discount, plant))
    if not task.model.timeless:
        raise ModelError("the model uses the time t, so no policy of the state is optimal; make t a state.")
    _ = task.model.sampling, task.model.dt  # these refuse a plant with a memory, or with no step
    return task


def _tabulate(blank: Law, method: str, first: Any, resolution: Any, advance: Callable[[int], None]) -> _Trained:
    from feasym.solvers.constrained import indirect, polish  # it imports Numba, which is slow
    from feasym.solvers.constrained.lattice import MAX_ENTRIES, Lattice

    task, n = blank.task, len(blank.problem.plant.states)
    if n > len(_RESOLUTION):
        raise ModelError(f'method: a grid serves {len(_RESOLUTION)} states at most, and there are {n}; use "penalty".')
    given: Any = _RESOLUTION[n - 1] if resolution is None else resolution
    counts = [count("resolution", each, 2, MAX_ENTRIES) for each in (given if np.ndim(given) else [given] * n)]
    if len(counts) != n:
        raise ModelError(f"resolution: got {len(counts)} counts for {n} states; give one, or one each.")
    lattice = Lattice.over(task, counts)
    start = np.nan_to_num(task.model.kernel(first + 0 * task.model.x[0])(lattice.states).T)
    if method == "scenery":
        iterates = indirect.scenery(lattice, blank, start)
    else:
        iterate = indirect.policy_iteration if method == "policy_iteration" else indirect.value_iteration
        iterates = iterate(indirect.within(lattice, blank, largest_set(task)), start)
    records, joined = [], np.full(len(start), np.inf)
    for number, last in enumerate(polish.sharpened(iterates)):
        inside, V = last.equation.inside, last.equation.value(last.W)
        shares = lattice.shares[inside]
        shown = shares > 0
        joined[inside] = np.minimum(joined[inside], number)
        finite = shown & last.equation.finite(last.choice, last.W)
        cost = float(np.average(V[finite], weights=shares[finite])) if finite.any() else np.inf
        records.append((cost, float(last.choice.violation[shown].max(initial=0.0)), float(shares.sum())))
        advance(1)
    if not shown.any():
        raise SolverError("No node of the window can keep the constraints; move the window, or loosen them.")
    if not finite.any():
        raise indirect.unsettled()
    owner = last.equation.owner
    critic = lattice.function(last.W[owner] + lattice.quadratic)
    return _Trained(polish.secured(last), records, critic, lattice.function(joined[inside][owner]))


def _rollouts(actor: Actor, rate: Any, horizon: Any, samples: Any, seed: int) -> Rollouts:
    task, regulator = actor.task, actor.task.regulator
    if horizon is None:
        horizon = 100
        if regulator:  # long enough for the LQR's slowest mode to fade, after as long again under the limits
            horizon = int(np.clip(5 / (1 - regulator.decay), 24, 100))
    horizon, samples = (
        count("horizon", horizon, 1, 2000),
        count("samples", 600 if samples is None else samples, 1, 10**5),
    )
    if horizon * samples * (len(actor.basis) + 10 * len(task.model.window) ** 2) > 2**27:
        raise ModelError("samples: so many runs of this horizon do not fit memory; lower one of the two.")
    rate = 1.0 if rate is None else share("rate", rate, task.problem.plant)
    return Rollouts(actor, sample(task, samples, seed, _TRAINING_DEPTH), horizon, rate)


def _train(
    blank: Law,
    method: str,
    actor: Actor,
    rollouts: Rollouts,
    weights: Floats,
    interior: Mask,
    advance: Callable[[int], None],
) -> _Trained:
    from feasym.solvers.constrained import direct

    records = []
    train = {"penalty": direct.penalty, "lagrange": direct.lagrange, "descent": direct.descent}[method]
    for found, runs in train(rollouts, weights, interior):
        if not np.isfinite(runs.parts).all():
            raise SolverError("A training run is not finite; narrow the window, or give a better `start`.")
        weights = found
        records.append((runs.cost, max(runs.peaks.max(), 0.0), float((runs.peaks <= TOLERANCE).mean())))
        advance(1)
    return _Trained(replace(blank, formula=actor.formula(weights)), records)


def _measured(method: str, trained: _Trained, nodes: Grid) -> ConstrainedSolution:
    law = trained.law
    mapped = Region(**vars(solve_map(Setup.of(law.problem, law, max_steps=law.max_steps), nodes)))
    joined = np.full(nodes.size, len(trained.records) - 1.0)
    if trained.joined:
        joined = np.round(trained.joined(nodes.states(np.arange(nodes.size)), beyond=None))
    cost, violation, region = np.array(trained.records).T
    history = History(cost, violation, region, np.where(mapped.efr, joined.reshape(nodes.shape), -1).astype(np.int32))
    return ConstrainedSolution(method, mapped, history, trained.critic)
