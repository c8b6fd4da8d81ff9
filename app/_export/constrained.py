"""A constrained policy as C, with its guard and its region test, printed from the kernels that Python runs."""

import numpy as np

from feasym._export.kernels import kernel_entry
from feasym._export.library import Library, fixed_values, sample_states
from feasym._export.printers import named
from feasym.codegen.targets.native import point_function
from feasym.solvers.constrained import kernels
from feasym.solvers.constrained.result import ConstrainedSolution
from feasym.solvers.core.state_kernels import turns_of

_CASES = 400


def library(solution: ConstrainedSolution) -> Library:
    law, plant, model = solution.law, solution.problem.plant, solution.law.task.model
    step, formula = (point_function(graph, libm=True).address for graph in law.graphs)
    fixed = turns_of(model), law.machine._replace(step=step, formula=formula), law.work()
    states = sample_states(model, _CASES)
    given = {named("x", plant.x, plant): states}
    contains = kernel_entry(
        "in_region",
        f"Returns 1 if the policy's run from x enters an invariant set within {law.max_steps} steps.",
        kernels.in_region,
        (*fixed, law.certainty[0], law.max_steps),
        given,
    )
    safe = law.apply(model.wrapped(states))[1]
    contains.cases.returned[~safe] = 0  # the C must also refuse all that Python's whole test does
    act = kernel_entry(
        "input",
        "The policy's input, which is safe only in its region; this does not test that. Returns 0 if x is not finite.",
        kernels.policy_input,
        fixed,
        given,
        named("u", plant.u, plant),
        1e-6 * model.scales.input,
    )
    act.cases.outputs[~safe] = np.nan  # there the guard need not converge
    return Library(law.problem, "policy", f"The {law.name}. {fixed_values(law.problem)}", "", (contains, act))
