"""A largest EFR's membership test in C."""

from typing import Any

import numpy as np

from feasym._export.library import Cases, Entry, Library, fixed_values, sample_states
from feasym._export.printers import named
from feasym.codegen.transpile import Invocation, Parameter
from feasym.solvers.core.model import lowered
from feasym.solvers.core.state_kernels import in_polytope, turns_of
from feasym.solvers.core.tolerance import EPSILON
from feasym.solvers.viability.grid_set import GridSet
from feasym.solvers.viability.membership import Work, contains
from feasym.solvers.viability.result import LargestEFR
from feasym.symbolic.errors import ModelError

CASES = 4000
MAX_NODES = 2_000_000
SUMMARY = "Returns 1 if some inputs keep the constraints for ever from this state, and 0 where that is not established."


def membership(region: LargestEFR) -> Library:
    if region.setup.goal:
        raise ModelError("a largest EFR with a target or a duration is not exported; leave those out.")
    if (polytope := region.polytope) is None:
        return _on_grid(region)
    model, A, b = lowered(region.problem), polytope.A, polytope.b
    states, n = sample_states(model, CASES), len(model.window)
    x = model.wrapped(states)
    # Within the round-off of a sum, Python's answer depends on the order that its matrix product takes.
    blur = 2 * n * EPSILON * np.abs(A).max(0, initial=0.0) @ np.abs(x)
    decided = np.abs(excess := polytope.excess(x)) > blur
    entry = Entry(
        "contains",
        SUMMARY,
        (named("x", model.plant.x, model.plant),),
        None,
        Invocation(in_polytope, (turns_of(model), A, b, polytope.round_off, np.zeros(n), Parameter("x", (n,)))),
        Cases((states.T[decided],), (excess[decided] <= 0).astype(int), np.empty((decided.sum(), 0))),
    )
    about = f"The test is its {'exact' if polytope.exact else 'inner'} polytope, of {len(b)} rows."
    about = f"The {region.caption}. {about} {fixed_values(region.problem)}"
    return Library(region.problem, "largest", about, "", (entry,))


def _on_grid(region: LargestEFR) -> Library:
    found, model = exportable(region.safe_set), lowered(region.problem)
    work = Work.of(found.game, found.tables.step), np.zeros(len(model.window)), np.zeros(len(model.bounds))
    states, state = sample_states(model, CASES).T, named("x", model.plant.x, model.plant)
    call = Invocation(contains, (turns_of(model), found.game, found.tables, *work, Parameter("x", states.shape[1:])))
    entry = Entry(
        "contains",
        SUMMARY,
        (state,),
        None,
        call,
        Cases((states,), region.contains(states).astype(int), np.empty((CASES, 0))),
    )
    about = f"The {region.caption}. {cost_of(found)} {fixed_values(region.problem)}"
    return Library(region.problem, "largest", about, "", (entry,))


def exportable(found: Any) -> GridSet:
    if not isinstance(found, GridSet):
        raise ModelError("a set that is decided by plans is not exported; give safety_filter a barrier.")
    if (nodes := found.optimistic.values.size) > MAX_NODES:
        raise ModelError(f"the set has {nodes:,} nodes, and C takes {MAX_NODES:,} at most; use a lower resolution.")
    return found


def cost_of(found: GridSet) -> str:
    if found.problem.plant.disturbances:
        return "A state is tested by tables and interval bounds, with no run."
    return f"A state in the tabulated core costs a look-up, and any other two runs of {found.run_steps} steps at most."
