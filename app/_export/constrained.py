"""A constrained policy as C, with its guard and its region test. It follows `solvers.constrained.kernels`."""

import casadi as ca
import numpy as np

from feasym._export.library import Cases, Entry, Library, fixed_values, sample_states
from feasym._export.printers import graph, grid_look_up, named, table, wrapping
from feasym._export.sets import membership_cases
from feasym.solvers.constrained import kernels
from feasym.solvers.constrained.law import Law
from feasym.solvers.constrained.result import ConstrainedSolution
from feasym.solvers.core.tolerance import TOLERANCE

_CASES = 400


def library(solution: ConstrainedSolution) -> Library:
    law, plant = solution.law, solution.problem.plant
    model, state, output = law.task.model, named("x", plant.x, plant), named("u", plant.u, plant)
    states = sample_states(model, _CASES)
    inputs, safe = law.apply(model.wrapped(states))
    begin = "double z[STATES + INPUTS], out[OUTPUTS];\nif (!wrap(x, z)) return 0;\n"

    contains = Entry(
        "in_region",
        f"Returns 1 if the policy's run from x enters an invariant set within {law.max_steps} steps.",
        (state,),
        None,
        begin + "return stays_safe(z, out);",
        membership_cases(states, safe),
    )
    act = Entry(
        "input",
        "The policy's input, which is safe only in its region; this does not test that. Returns 0 if x is not finite.",
        (state,),
        output,
        begin + "act(z, out);\nfor (int j = 0; j < INPUTS; ++j) u[j] = z[STATES + j];\nreturn 1;",
        Cases((states.T,), np.ones(_CASES, int), np.where(safe, inputs, np.nan).T, 1e-6 * model.scales.input),
    )
    description = f"The {law.name}. {fixed_values(law.problem)}"
    return Library(law.problem, "policy", description, _parts(law) + _guard(law) + _runs(law), (contains, act))


def _parts(law: Law) -> str:
    model, (step, formula) = law.task.model, law.graphs
    (n, m), z = (len(model.window), len(model.bounds)), ca.vertcat(model.x, model.u)
    first = n + 1 + len(model.limits)
    sizes = (
        f"STATES = {n}, INPUTS = {m}, LIMITS = {len(model.limits)}, FIRST = {first}, OUTPUTS = {step.numel_out() + 1}"
    )
    parts = [
        f"enum {{ {sizes} }};\n",
        table("bounds", model.bounds),
        table("scale", law.machine.scale),
        wrapping("wrap", model),
        "/* The next state, the cost, the constraints now, and the guard's rows. */",
        graph("step", step(z), z=z),
        "/* A margin that is at most 0 in an invariant set, and 0 unless the step needs a closer look. */",
        graph("certain", law.certain, z=z),
    ]
    parts += [grid_look_up("unguarded", *law.tables) if law.tables else graph("unguarded", formula(model.x), x=model.x)]
    return "\n".join([*parts, *([grid_look_up("fence", law.fence)] if law.fence else []), ""])


def _guard(law: Law) -> str:
    return f"""static void ahead(const double z[], double out[])
{{
    step(z, out);
    {"fence(out, out + OUTPUTS - 1);" if law.fence else "out[OUTPUTS - 1] = -1.0;"}
}}

/* Move the input in z until the guard's rows hold, by Newton steps on the row that is farthest off. */
static void guard(double z[], double out[])
{{
    double *u = z + STATES, nudged[INPUTS][OUTPUTS];
    for (int attempt = 0;; ++attempt) {{
        double farthest = 0.0, move[INPUTS] = {{0.0}}, violation = 0.0;
        for (int j = 0; j < INPUTS; ++j) u[j] = fmin(fmax(u[j], bounds[2 * j]), bounds[2 * j + 1]);
        ahead(z, out);
        for (int r = FIRST; r < OUTPUTS; ++r) violation += out[r] <= 0 ? 0.0 : out[r];
        if (!(violation > 0) || attempt == {kernels.PROJECTIONS * law.machine.guarded}) return;
        for (int j = 0; j < INPUTS; ++j) {{
            const double held = u[j];
            u[j] += {kernels.NUDGE!r} * scale[j];
            ahead(z, nudged[j]);
            u[j] = held;
        }}
        for (int r = FIRST; r < OUTPUTS; ++r) {{
            double size = 0.0, slope[INPUTS];
            for (int j = 0; j < INPUTS; ++j) {{
                slope[j] = (nudged[j][r] - out[r]) / {kernels.NUDGE!r};
                if (slope[j] > 0 ? u[j] <= bounds[2 * j] : u[j] >= bounds[2 * j + 1]) slope[j] = 0.0;
                size += slope[j] * slope[j];
            }}
            if (out[r] > 0 && size > {kernels.UNMOVED!r} && out[r] * out[r] > farthest * size) {{
                farthest = out[r] * out[r] / size;
                for (int j = 0; j < INPUTS; ++j) move[j] = (out[r] + {kernels.INSIDE!r}) / size * slope[j];
            }}
        }}
        if (farthest == 0.0) return;
        for (int j = 0; j < INPUTS; ++j) u[j] -= move[j] * scale[j];
    }}
}}

"""


def _runs(law: Law) -> str:
    return f"""/* Put the input after the state in z, and the step in out. */
static void act(double z[], double out[])
{{
    unguarded(z, z + STATES);
    guard(z, out);
}}

static int stays_safe(double z[], double out[])
{{
    for (long k = 0; k < {law.max_steps}; ++k) {{
        double known[2];
        int resting = 1;
        act(z, out);
        certain(z, known);
        for (int r = 0; r < LIMITS; ++r)
            if (!(out[STATES + 1 + r] <= {TOLERANCE!r})) return 0;
        if (known[0] <= 0) return 1;
        for (int i = 0; i < STATES; ++i) {{
            if (!isfinite(out[i]) || known[1] != 0) return 0;
            resting &= out[i] == z[i];
            z[i] = out[i];
        }}
        if (resting) return 1;
    }}
    return 0;
}}
"""
