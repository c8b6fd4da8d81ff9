"""A safety filter in C, printed from the kernel that Python runs."""

from collections.abc import Callable
from typing import Any

import numpy as np

from feasym._export.library import Cases, Entry, Library, fixed_values, sample_states
from feasym._export.printers import named
from feasym._export.sets import cost_of, exportable
from feasym.codegen.transpile import Invocation, Parameter
from feasym.solvers.core.model import lowered
from feasym.solvers.viability.filter import grid
from feasym.solvers.viability.filter.api import SafetyFilter
from feasym.solvers.viability.filter.barrier import Barrier
from feasym.solvers.viability.filter.kernels import apply
from feasym.solvers.viability.filter.request import SAFE, UNSAFE
from feasym.solvers.viability.filter.rows import RowFilter
from feasym.solvers.viability.polytope_set import PolytopeSet
from feasym.solvers.viability.predictive.plan_set import PlanSet
from feasym.symbolic.errors import ModelError


def safety(subject: SafetyFilter) -> Library:
    if isinstance(subject.safe_set, PlanSet):
        raise ModelError("a predictive filter is not exported; give safety_filter a largest EFR or a barrier.")
    if not isinstance(subject.safe_set, PolytopeSet | Barrier):
        found = exportable(subject.safe_set)
        return _library(subject, grid.apply, grid.GridFilter(found, subject.margin), 400, cost_of(found))
    cases = 1000 if isinstance(subject.safe_set, Barrier) else 2000
    return _library(subject, apply, RowFilter(subject.safe_set, subject.margin), cases)


def _library(subject: SafetyFilter, kernel: Callable[..., int], corrector: Any, cases: int, more: str = "") -> Library:
    """For `kernel(*corrector.arguments(), x, wanted, u)`, which the corrector runs in Python."""
    model = lowered(subject.safe_set.problem)
    plant, ends = model.plant, model.searched_bounds
    wanted = ends[:, :1] + np.diff(ends) * np.random.default_rng(2).uniform(-0.1, 1.1, (len(ends), cases))
    states, arguments = sample_states(model, cases), (named("x", plant.x, plant), named("wanted", plant.u, plant))
    inputs, found = corrector(states, wanted)
    # Where no input is safe, the least bad may lie in a flat valley, along which another maths library moves it.
    right = Cases(
        (states.T, wanted.T),
        np.where(found, SAFE, UNSAFE),
        np.where(found, inputs, np.nan).T,
        1e-7 * model.scales.input,
    )
    parameters = Parameter("x", (len(states),)), Parameter("wanted", (len(ends),)), Parameter("u", (len(ends),))
    entry = Entry(
        "apply",
        "The input nearest to the wanted one that keeps the next state in the safe set. Returns 0 with that input in "
        "u, which equals wanted where that is safe; 1 if no safe input is found, with the one in u that goes least far "
        "out; 2, leaving u as it was, if x is not finite or wanted holds NaN. u may be the same array as wanted.",
        arguments,
        named("u", plant.u, plant),
        Invocation(kernel, (*corrector.arguments(), *parameters)),
        right,
    )
    about = f"A safety filter with the margin {subject.margin:.3g}. {fixed_values(subject.problem)} {more}"
    return Library(subject.problem, "filter", about, "", (entry,))
