"""A largest EFR's membership test in C."""

from typing import Any

import casadi as ca
import numpy as np

from feasym._export.library import Cases, Entry, Library, fixed_values, sample_states
from feasym._export.printers import graph, named, polytope_excess, wrapping
from feasym._export.runs import SLACK, grid_tables, safest_runs
from feasym.solvers.core.arrays import Floats, Mask
from feasym.solvers.core.model import Model, lowered
from feasym.solvers.core.tolerance import TOLERANCE
from feasym.solvers.viability.game import disturbance_samples
from feasym.solvers.viability.result import LargestEFR
from feasym.symbolic.errors import ModelError

CASES = 4000


def membership(region: LargestEFR) -> Library:
    if region.setup.goal:
        raise ModelError("a largest EFR with a target or a duration is not exported; leave those out.")
    safe_set: Any = region.safe_set
    model = lowered(region.problem)
    states = sample_states(model, CASES)
    expected, x = region.contains(states.T), model.wrapped(states)
    if (polytope := region.polytope) is not None:
        code, test = polytope_excess("excess", polytope), "return excess(state) <= 0;"
        about = f"The test is its {'exact' if polytope.exact else 'inner'} polytope, of {len(polytope.b)} rows."
        expected &= polytope.excess(x) <= 0
    else:
        code = grid_tables(safe_set) + limits_test(model)
        test = "double at[3];\nif (!keeps_limits(state) || !look_up(state, at)) return 0;\n"
        if safe_set.has_core:
            level = float(safe_set.core_level)
            test += f"if (at[CORE] <= {level + SLACK!r})\n"
            test += f"    return at[PESSIMISTIC] <= {-SLACK!r} && at[CORE] <= {level - SLACK!r};\n"
        if safe_set.has_core and safe_set.step is not None:
            test, about = (
                test + "return 0;",
                "The test is its tabulated core, which leaves out a band along the boundary.",
            )
            expected &= safe_set.core(x) <= safe_set.core_level
        else:
            code += safest_runs(safe_set)
            test += f"if (SAMPLES > 1 && at[HAS_CORE != 0 ? PESSIMISTIC : OPTIMISTIC] > {-SLACK!r}) return 0;\n"
            test += "double u[INPUTS + 1];\nreturn lasts(state, 0, u);"
            about = "Outside a tabulated core, the test follows the safest input until its run is decided."
    entry = Entry(
        "contains",
        "Returns 1 if some inputs keep the constraints for ever from this state, and 0 where that is not established.",
        (named("x", model.plant.x, model.plant),),
        None,
        f"double state[{len(states)}];\nif (!wrap(x, state)) return 0;\n{test}",
        membership_cases(states, expected),
    )
    about = f"The {region.caption}. {about} {fixed_values(region.problem)}"
    return Library(region.problem, "largest", about, wrapping("wrap", model) + code, (entry,))


def membership_cases(states: Floats, inside: Mask) -> Cases:
    """The C may leave out a state that Python has inside, and never the other way round."""
    nothing = np.empty((len(inside), 0))
    return Cases((states.T,), inside.astype(int), nothing, accepts=lambda _, returned, __: returned == 0, firm=~inside)


def limits_test(model: Model, *more: ca.SX) -> str:
    """`static int keeps_limits(const double x[])`: the constraints on the state alone, and `more` scaled rows."""
    scaled = [model.h[i] / model.limit_scales[i] for i in np.flatnonzero(model.on_state).tolist()]
    rows = model.function(ca.vertcat(ca.SX(-1.0), *scaled, *more))
    idle = model.scales.input_origin
    every = ca.vertcat(*(rows(model.x, idle, w, model.values, 0.0) for w in disturbance_samples(model)))
    return f"""
{graph("limits", every, x=model.x)}
static int keeps_limits(const double x[])
{{
    double rows[{every.numel()}];
    limits(x, rows);
    for (int r = 0; r < {every.numel()}; ++r)
        if (!(rows[r] <= {TOLERANCE / 10!r})) return 0;
    return 1;
}}
"""
