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
from feasym.solvers.loop.trend import FAINT, STEADY

_CASES = 400


def library(solution: ConstrainedSolution) -> Library:
    law, plant = solution.law, solution.problem.plant
    model, state, output = law.task.model, named("x", plant.x, plant), named("u", plant.u, plant)
    states = sample_states(model, _CASES)
    inputs, safe = law.apply(model.wrapped(states))
    begin = "double z[STATES + INPUTS], out[OUTPUTS];\nif (!wrap(x, z)) return 0;\n"

    contains = Entry(
        "in_region",
        f"Returns 1 if the policy keeps the constraints from x. It runs up to {law.patience} steps.",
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
        table("extents", law.machine.extents),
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
    least = min(law.task.telling_steps, 4 * law.patience + 4)  # any more would change nothing, and may not fit a long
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

/* A state's lowest and highest value in this span and in all; and after the last span its range, gain and swing. */
typedef struct {{ double low, high, lowest, highest, covered, gain, swing; }} Ground;

/* Whether a state still takes new values, or has a swing that dies away and so may hide a drift. */
static int roams(Ground grounds[], int last)
{{
    int found = 0;
    for (int i = 0; i < STATES; ++i) {{
        Ground *g = grounds + i;
        const double *extent = extents + 3 * i, half = (extent[1] - extent[0]) / 2;
        const double low = fmin(g->low, g->lowest), high = fmax(g->high, g->highest);
        const double gain = high - low - g->covered, swing = g->high - g->low;
        const int faint = swing <= {FAINT!r} * extent[2], away = low < extent[0] - half || high > extent[1] + half;
        const double allowed = last ? 1.5 : faint ? 0.4 : 0.0;
        const int quiet = gain <= fmax(allowed * g->gain, 0.01 * g->covered + {TOLERANCE!r} * extent[2])
            && (faint || (swing <= 1.8 * g->swing && (last || g->swing <= 1.05 * swing)));
        found |= !(quiet || (away && gain >= {STEADY!r} * g->gain));
        *g = (Ground){{INFINITY, -INFINITY, low, high, high - low, gain, swing}};
    }}
    return found;
}}

/* A run is safe once that is certain, once it rests, or once it has lasted, closes on no constraint and stays put. */
static int stays_safe(double z[], double out[])
{{
    double earlier[LIMITS + 1] = {{0.0}}, peak[LIMITS + 1] = {{0.0}};
    Ground grounds[STATES] = {{{{0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0}}}};
    for (long k = 0, span = {least // 4}; k <= {law.patience}; ++k) {{
        const double distance = act(z, out);
        int resting = 1, closing = k < {least};
        for (int i = 0; i < STATES; ++i) {{
            if (!isfinite(out[i])) return 0;
            resting &= out[i] == z[i];
            z[i] = out[i];
            if (k <= {least // 4}) grounds[i] = (Ground){{z[i], z[i], z[i], z[i], 0.0, 0.0, 0.0}};
            grounds[i].low = fmin(grounds[i].low, z[i]);
            grounds[i].high = fmax(grounds[i].high, z[i]);
        }}
        if (k == span && LIMITS > 0) closing |= roams(grounds, k == {law.patience});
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
