"""A safety filter in C. Every answer goes through the set's own test before it is called safe."""

from dataclasses import replace
from functools import partial

import casadi as ca
import numpy as np

from feasym._export import filter_code
from feasym._export.library import Cases, Entry, Library, fixed_values, sample_states
from feasym._export.printers import graph, named, polytope_excess, table, wrapping
from feasym._export.runs import grid_tables, safest_runs
from feasym._export.sets import limits_test
from feasym.solvers.core.arrays import Floats, Ints, Mask
from feasym.solvers.core.model import Model, lowered
from feasym.solvers.core.tolerance import TOLERANCE
from feasym.solvers.viability.filter.api import SafetyFilter
from feasym.solvers.viability.filter.barrier import Barrier
from feasym.solvers.viability.game import disturbance_samples, input_samples, worst_limit
from feasym.solvers.viability.polytope_set import PolytopeSet

_INPUT_ROW, _REQUIRED, _SLOWING = range(3)


def safety(subject: SafetyFilter) -> Library:
    if isinstance(subject.safe_set, PolytopeSet):  # the plans that reach beyond an inner bound need a solver
        subject = replace(subject, safe_set=replace(subject.safe_set, horizon=0))
    safe_set, model = subject.safe_set, lowered(subject.safe_set.problem)
    per_input = np.column_stack([model.bounds, model.scales.input_origin, model.scales.input])
    code = wrapping("wrap", model) + table("input_facts", per_input)
    code += f"enum {{ LOW, HIGH, ORIGIN, SCALE, FACTS }};\nstatic const double margin = {float(subject.margin)!r};\n"
    if isinstance(safe_set, PolytopeSet):
        code, count = code + _polytope_rows(model, safe_set) + filter_code.PROGRAMS, 2000
    elif isinstance(safe_set, Barrier):
        code, count = code + _barrier_rows(model, safe_set) + filter_code.PROGRAMS, 1000
    else:
        code += grid_tables(safe_set) + limits_test(model) + safest_runs(safe_set)
        code, count = code + table("disturbances", disturbance_samples(model)) + filter_code.SEARCH, 400

    states, ends = sample_states(model, count), model.searched_bounds
    wanted = ends[:, :1] + np.diff(ends) * np.random.default_rng(2).uniform(-0.1, 1.1, (len(ends), count))
    inputs, found = subject.correct(states, wanted)
    accepts = partial(_confirmed, subject, model.wrapped(states))
    broken = ~found & (worst_limit(model, model.wrapped(states)) > 1e3 * TOLERANCE)
    right = np.where(found, inputs, np.nan).T
    entry = Entry(
        "apply",
        "The input nearest to the wanted one that keeps the next state in the safe set. Returns 0 with that input in "
        "u, which equals wanted where that is safe; 1 if no safe input is found, with the one in u that goes least far "
        "out; 2, leaving u as it was, if x is not finite or wanted holds NaN. u may be the same array as wanted.",
        (named("x", model.plant.x, model.plant), named("wanted", model.plant.u, model.plant)),
        named("u", model.plant.u, model.plant),
        filter_code.APPLY,
        Cases((states.T, wanted.T), np.where(found, 0, 1), right, 1e-7 * model.scales.input, accepts, broken),
    )
    about = f"A safety filter with the margin {subject.margin:.3g}. {fixed_values(subject.problem)}"
    return Library(subject.problem, "filter", about, code, (entry,))


def _confirmed(subject: SafetyFilter, states: Floats, cases: Ints, returned: Ints, outputs: Floats) -> Mask:
    """Whether Python finds these inputs safe. A search may give up, but a polytope's program may not."""
    safe_set, model = subject.safe_set, lowered(subject.safe_set.problem)
    x, u = states[:, cases], np.where(returned == 0, outputs.T, model.scales.input_origin[:, None])
    safe = ((model.bounds[:, :1] <= u) & (u <= model.bounds[:, 1:])).all(0)
    if isinstance(safe_set, Barrier):
        safe &= (safe_set.values(x, u)[safe_set.required] <= TOLERANCE).all(0)
    for w in () if isinstance(safe_set, Barrier) else disturbance_samples(model):
        after = model.wrapped(model.step(x, u, w))
        safe &= (model.excess(x, u, w) <= TOLERANCE).all(0)
        safe &= (safe_set.margin(after) <= TOLERANCE) | safe_set.holds(after)
    return np.where(returned == 0, safe, (returned == 1) & (not isinstance(safe_set, PolytopeSet)))


def _sizes(model: Model, kinds: Ints, linearisations: int, tried: Floats) -> str:
    return f"""
enum {{ STATES = {model.x.numel()}, INPUTS = {model.u.numel()}, ROWS = {len(kinds)} }};
enum {{ LINEARISATIONS = {linearisations}, TRIED = {len(tried)} }};
enum {{ INPUT_ROW, REQUIRED, SLOWING }};
static const double round_off = {1e-13 + 4 * model.scales.noise!r};
{table("kinds", kinds, "int")}{table("tried", tried)}"""


def _polytope_rows(model: Model, safe_set: PolytopeSet) -> str:
    scales, n = model.scales, model.x.numel()
    # Offsets are affine in the state, so the origin and one scale along each axis give their matrix.
    offsets, slopes = safe_set.rows_at(scales.state_origin[:, None] + scales.state[:, None] * np.eye(n, n + 1))
    matrix = np.column_stack([offsets[:, :n] - offsets[:, n:], slopes[0], offsets[:, n]])
    kinds = np.repeat([_REQUIRED, _INPUT_ROW], [len(matrix) - safe_set.input_rows, safe_set.input_rows])
    if not len(matrix):
        matrix, kinds = -np.eye(matrix.shape[1])[-1:], np.array([_REQUIRED])
    return f"""{_sizes(model, kinds, 1, scales.input_origin[None])}\
{table("state_origin", scales.state_origin)}{table("state_scale", scales.state)}{table("next_rows", matrix)}
{polytope_excess("excess", safe_set.inner)}
static int inside(const double x[])
{{
    return excess(x) <= {TOLERANCE / 10!r};
}}

/* For each row, its slopes by the scaled inputs and then its value. */
static void linearise(const double x[], const double u[], double out[])
{{
    double z[STATES + INPUTS];
    for (int i = 0; i < STATES; ++i) z[i] = (x[i] - state_origin[i]) / state_scale[i];
    for (int j = 0; j < INPUTS; ++j)
        z[STATES + j] = (u[j] - input_facts[j * FACTS + ORIGIN]) / input_facts[j * FACTS + SCALE];
    for (int r = 0; r < ROWS; ++r, out += INPUTS + 1) {{
        const double *row = next_rows + r * (STATES + INPUTS + 1);
        double value = row[STATES + INPUTS];
        for (int i = 0; i < STATES + INPUTS; ++i) value += row[i] * z[i];
        for (int j = 0; j < INPUTS; ++j) out[j] = row[STATES + j];
        out[INPUTS] = value;
    }}
}}
"""


def _barrier_rows(model: Model, barrier: Barrier) -> str:
    rows = model.function(barrier.rows[0])(model.x, model.u, model.nominal, model.values, 0.0)
    slopes = ca.mtimes(ca.jacobian(rows, model.u), ca.diag(ca.DM(model.scales.input)))
    kinds = np.where(barrier.required, _REQUIRED, _SLOWING)
    kinds[len(kinds) - barrier.input_rows :] = _INPUT_ROW
    m = model.u.numel()
    tried = input_samples(model, np.full(m, 17 if m == 1 else 5 if m == 2 else 2))[:128]
    return f"""{_sizes(model, kinds, 12, tried)}\
{limits_test(model, barrier.scaled).replace("keeps_limits", "inside")}
/* For each row, its slopes by the scaled inputs and then its value. */
{graph("linearise", ca.cse(ca.vec(ca.horzcat(slopes, rows).T)), x=model.x, u=model.u)}"""
