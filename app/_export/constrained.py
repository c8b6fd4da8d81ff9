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
from feasym.solvers.core.trend import MINIMUM_STEPS

_CASES = 400


def library(solution: ConstrainedSolution) -> Library:
    law, plant = solution.law, solution.problem.plant
    model, state, output = law.task.model, named("x", plant.x, plant), named("u", plant.u, plant)
    states = sample_states(model, _CASES)
    inputs, safe = law.apply(model.wrapped(states))
    begin = "double z[STATES + INPUTS], out[OUTPUTS];\nif (!wrap(x, z)) return 0;\n"

    contains = Entry(
        "in_region",
        f"Returns 1 if the policy keeps the constraints from x. It runs up to {kernels.PATIENCE} steps.",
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
    model, (step, sense) = law.task.model, law.graphs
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
        "/* A formula's inputs, and the distance from where safety is certain. */",
        graph("sense", sense(model.x), x=model.x),
    ]
    parts += [grid_look_up("tabulated", *law.tables)] if law.tables else []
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
    return f"""/* Put the input after the state in z, and the step in out. Returns `sense`'s distance. */
static double act(double z[], double out[])
{{
    double sensed[INPUTS + 1];
    sense(z, sensed);
    {"tabulated(z, sensed);" if law.tables else "/* The formula is the whole policy. */"}
    for (int j = 0; j < INPUTS; ++j) z[STATES + j] = sensed[j];
    guard(z, out);
    return sensed[INPUTS];
}}

/* A run is safe once that is certain, once it rests, or once it has lasted and closes on no constraint. */
static int stays_safe(double z[], double out[])
{{
    double earlier[LIMITS + 1] = {{0.0}}, peak[LIMITS + 1] = {{0.0}};
    for (int k = 0, span = {MINIMUM_STEPS // 4}; k <= {kernels.PATIENCE}; ++k) {{
        const double distance = act(z, out);
        int resting = 1, closing = k < {MINIMUM_STEPS};
        for (int i = 0; i < STATES; ++i) {{
            if (!isfinite(out[i])) return 0;
            resting &= fabs(out[i] - z[i]) <= 1e-15 * fabs(z[i]);
            z[i] = out[i];
        }}
        for (int r = 0; r < LIMITS; ++r) {{
            const double h = out[STATES + 1 + r];
            if (!(h <= {TOLERANCE!r})) return 0;
            peak[r] = k ? fmax(peak[r], h) : h;
            if (k == span) {{
                closing |= peak[r] > earlier[r] + {TOLERANCE / 100!r};
                earlier[r] = peak[r];
                peak[r] = h;
            }}
        }}
        if (distance <= {law.arrival!r} || resting || (k == span && !closing)) return 1;
        if (k == span) span *= 2;
    }}
    return 0;
}}
"""
