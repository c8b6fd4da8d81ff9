"""A grid's set and its filter in C, printed from the kernels that Python runs."""

from dataclasses import replace
from typing import Any

import numpy as np

from feasym._export.filters import filter_library
from feasym._export.library import Cases, Entry, Library, fixed_values, sample_states
from feasym._export.printers import named
from feasym._export.sets import CASES, SUMMARY
from feasym.codegen.transpile import Invocation, Parameter
from feasym.solvers.core.model import lowered
from feasym.solvers.core.state_kernels import turns_of
from feasym.solvers.viability.filter.api import SafetyFilter
from feasym.solvers.viability.filter.grid import GridFilter, apply
from feasym.solvers.viability.grid_set import GridSet
from feasym.solvers.viability.membership import Work, contains
from feasym.solvers.viability.result import LargestEFR
from feasym.symbolic.errors import ModelError

MAX_NODES = 2_000_000


def membership(region: LargestEFR) -> Library:
    found, model = _exported(region.safe_set), lowered(region.problem)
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
    about = f"The {region.caption}. {_cost(found)} {fixed_values(region.problem)}"
    return Library(region.problem, "largest", about, "", (entry,))


def safety(subject: SafetyFilter) -> Library:
    found = _exported(subject.safe_set)
    library = filter_library(subject, apply, GridFilter(found, subject.margin), 400)
    return replace(library, description=f"{library.description} {_cost(found)}")


def _exported(found: Any) -> GridSet:
    if not isinstance(found, GridSet):
        raise ModelError("a set that is decided by plans is not exported; give safety_filter a barrier.")
    if (nodes := found.optimistic.values.size) > MAX_NODES:
        raise ModelError(f"the set has {nodes:,} nodes, and C takes {MAX_NODES:,} at most; use a lower resolution.")
    return found


def _cost(found: GridSet) -> str:
    if found.problem.plant.disturbances:
        return "A state is tested by tables and interval bounds, with no run."
    return f"A state in the tabulated core costs a look-up, and any other two runs of {found.run_steps} steps at most."
