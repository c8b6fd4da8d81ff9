"""An MPC as its explicit law in C, or as a CasADi function file."""

import tempfile
from pathlib import Path
from typing import Any

import casadi as ca
import numpy as np

from feasym._export.library import Cases, Entry, Library, fixed_values, sample_states
from feasym._export.printers import named, table
from feasym.codegen.routine import harmless
from feasym.solvers.control.controller import Status
from feasym.solvers.control.mpc.casadi import nonlinear_function, quadratic_function
from feasym.solvers.control.mpc.regions.explicit import ExplicitLaw, explicit_law
from feasym.solvers.control.mpc.regions.mpc import LinearMPC
from feasym.solvers.core.arrays import Floats, describe
from feasym.solvers.core.model import Model
from feasym.solvers.core.tolerance import TOLERANCE
from feasym.solvers.loop.setup import Setup
from feasym.symbolic.errors import ModelError, SolverError
from feasym.symbolic.mpc import MPC

_NEAR = 1e-6  # a feasible state this near to a region, in the states' scales, takes its law
_MOST_HOPS = 64
_SOLVED_CASES = 12
_SAME_PLAN = 1e-4


def explicit_library(setup: Setup) -> Library:
    mpc = _built(setup)
    if not isinstance(mpc, LinearMPC):
        raise ModelError(
            'target: "c" needs a linear plant, linear constraints and a convex quadratic cost, and no solver; '
            'export this MPC with the target "casadi".'
        )
    model, program, plant = mpc.model, mpc.program, setup.problem.plant
    law = explicit_law(program, model.window)
    ends = zip(plant.x, law.domain, strict=True)
    domain = ", ".join(f"{low:g} <= {name} <= {high:g}" for name, (low, high) in ends)
    states = sample_states(model, 20_000)
    action = mpc.act(model.wrapped(states), mpc.start(states.shape[1]))
    decided, solved = action.status != Status.UNDECIDED, action.status == Status.SOLVED
    inputs = np.where(solved, action.inputs, np.nan).T[decided]
    allowed = 1e-8 * np.maximum(model.scales.input, np.abs(np.nan_to_num(inputs)))
    entry = Entry(
        "input",
        "The MPC's input at a state. Returns 0 with the input in u; 1 if no plan exists; 2 if the state is not finite "
        "or the law does not cover it. Unless it returns 0, u is left as it was.",
        (named("x", plant.x, plant),),
        named("u", plant.u, plant),
        _body(mpc, law),
        Cases((states.T[decided],), np.where(solved, 0, 1)[decided], inputs, allowed),
        lambda: _by_tables(mpc, law, model.wrapped(states[:, decided])),
    )
    about = f"{setup}. Its explicit law has {law.regions} regions and covers {domain}. {fixed_values(setup.problem)}"
    return Library(setup.problem, "mpc", about, _wrapping(model) + _tables(mpc, law), (entry,))


def function_files(setup: Setup, stem: str, title: str) -> dict[str, str | bytes]:
    """The function, what it gave beside the controller once loaded again, and a self-test."""
    mpc = _built(setup)
    model, given = mpc.model, setup.controller.bound(mpc.model.plant)
    options = (given.solver, given.iterations) if given.solver else ("ipopt", None)
    exact = isinstance(mpc, LinearMPC) and np.isinf(mpc.program.penalty).all() and not model.plant.signals
    function = quadratic_function(model, mpc.program) if exact else nonlinear_function(model, mpc.virtual, *options)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "mpc.casadi")
        function.save(str(path))
        saved, loaded = path.read_bytes(), ca.Function.load(str(path))

    states = sample_states(model, 200, beyond=False)
    action = mpc.act(model.wrapped(states), mpc.start(states.shape[1]))
    solved = action.status == Status.SOLVED
    # A search that fails is slow, so few of those are tried.
    picked = np.r_[np.flatnonzero(solved)[:_SOLVED_CASES], np.flatnonzero(~solved)[:2]]
    picked = np.flatnonzero(action.status != Status.UNDECIDED) if exact else picked
    states, solved, right = states[:, picked], solved[picked], action.inputs.T[picked]
    answers = [loaded(x=x) for x in states.T]
    feasible = np.array([bool(answer["feasible"]) for answer in answers])
    inputs = np.array([answer["u"].full()[:, 0] for answer in answers])
    errors = np.where(feasible & solved, np.abs((inputs - right) / model.scales.input).max(1), 0.0)
    differs = (feasible != solved) | (errors > _SAME_PLAN)
    # Local searches may differ on a program that is not convex, and on one whose best plans tie.
    wrong = differs if exact else feasible != solved
    if wrong.any() and (isinstance(mpc, LinearMPC) or (solved.any() and not feasible.any())):
        where = describe(model.plant.x, states[:, wrong.argmax()])
        raise SolverError(f"The CasADi function differs from the controller at {where}; nothing was written.")
    report = (
        f"{stem}.casadi: loaded, and called at {len(solved)} states. It found a plan at {feasible.sum()} and the "
        f"controller at {solved.sum()}. They agree at {(~differs).sum()}, with inputs within "
        f"{errors[~differs].max(initial=0.0):.3g} of their scale"
        f"{'; at the others, the two local searches end apart' * bool(differs.any())}.\n"
    )
    about = [title, f"{setup}.", fixed_values(setup.problem, signals=False), f"{loaded}"]
    groups = {"x": model.plant.x, "u": model.plant.u, "signals": [signal.name for signal in model.plant.signals]}
    about += [f"{key}: {', '.join(map(str, names))}" for key, names in groups.items() if names]
    test = _python_test(stem, about, states.T[:16], inputs[:16], 1e-6 * model.scales.input)
    return {f"{stem}.casadi": saved, "verification.txt": report, "selftest.py": test}


def _wrapping(model: Model) -> str:
    from feasym.codegen.transpile import Invocation, Parameter, transpile  # it imports Numba, which is slow
    from feasym.solvers.core.state_kernels import turns_of, wrap

    arrays = (Parameter(name, (len(model.window),)) for name in ("given", "x"))
    code, (body,) = transpile(Invocation(wrap, (turns_of(model), *arrays)))
    return f"{code}\nstatic int wrap(const double given[], double x[])\n{{\n    {body}\n}}\n"


def _by_tables(mpc: LinearMPC, law: ExplicitLaw, states: Floats) -> Floats:
    """What the C returns and its input, a row a state, by testing every piece."""
    program, count = mpc.program, states.shape[1]
    xi, inputs, least = program.scaled(states), np.zeros((len(program.bounds), count)), np.full(count, _NEAR)
    planless = (program.conditions @ xi > TOLERANCE).any(0)
    for piece in law.pieces:
        miss = (piece.rows @ xi).max(0, initial=0.0)
        if piece.gain is None:
            planless |= miss == 0
        else:
            nearer = miss < least
            inputs[:, nearer], least[nearer] = piece.gain @ xi[:, nearer], miss[nearer]
    return np.column_stack([np.select([planless, least < _NEAR], [1, 0], 2), program.inputs(inputs).T])


def _built(setup: Setup) -> Any:
    if not isinstance(setup.controller, MPC):
        raise ModelError("controller: only an MPC is exported from fs.controller; give it one, or export a solution.")
    if setup.fallback is not None:
        raise ModelError("fallback: it is not exported; leave it out, and apply yours where the code reports no plan.")
    return setup.close().controller


def _python_test(stem: str, about: list[str], states: Floats, inputs: Floats, allowed: Floats) -> str:
    cases = "".join(f"    {case!r},\n" for case in zip(states.tolist(), inputs.tolist(), strict=True))
    comment = "".join(f"# {harmless(line)}\n" for line in about if line)
    return f'''"""Checks that {stem}.casadi answers as it did when it was exported. Run it with: python selftest.py"""

{comment}
from math import nan
from pathlib import Path

import casadi
import numpy as np

# A state and its input, which is NaN where there is no plan.
CASES = [
{cases}]

mpc = casadi.Function.load(str(Path(__file__).with_name("{stem}.casadi")))
for x, right in CASES:
    found = mpc(x=x)
    u = found["u"].full().ravel()
    same = np.allclose(u, right, rtol=0, atol={allowed.tolist()!r}, equal_nan=True)
    if not same or bool(found["feasible"]) == np.isnan(right[0]):
        raise SystemExit(f"FAILED: the input at {{x}} is {{u}}, not {{right}}")
print("passed")
'''


def _tables(mpc: LinearMPC, law: ExplicitLaw) -> str:
    scales, pieces, (n, _) = mpc.model.scales, law.pieces, law.domain.shape
    gains = np.array([scales.input[:, None] * piece.gain for piece in pieces if piece.gain is not None])
    gains[:, :, -1] += scales.input_origin
    per_state = [scales.state_origin, 1 / scales.state, *law.domain.T, mpc.model.window[:, 0]]
    per_state.append(len(law.starts) / np.ptp(mpc.model.window, axis=1))
    return f"""
/* Rows act on the scaled state and a 1. Piece p is where rows first[p] to first[p + 1] - 1 are at most 0, and
 * beyond[r] is a piece across row r. The pieces after the regions are half-spaces in which no plan exists. */
enum {{ STATES = {n}, INPUTS = {len(scales.input)}, REGIONS = {law.regions}, PIECES = {len(pieces)} }};
enum {{ ORIGIN, PER_SCALE, LOWEST, HIGHEST, GRID_START, PER_CELL, FACTS }};
{table("facts", np.column_stack(per_state))}\
{table("bounds", mpc.model.bounds)}\
{table("conditions", mpc.program.conditions)}\
{table("rows", np.vstack([piece.rows for piece in pieces]))}\
{table("gains", gains)}\
{table("first", np.cumsum([0, *(len(piece.rows) for piece in pieces)]), "int")}\
{table("beyond", np.concatenate([piece.beyond for piece in pieces]), "int")}\
{table("starts", law.starts, "int")}
static double affine(const double matrix[], int row, const double xi[])
{{
    const double *entries = matrix + row * (STATES + 1);
    double sum = entries[STATES];
    for (int i = 0; i < STATES; ++i) sum += entries[i] * xi[i];
    return sum;
}}

/* How far the state is outside a piece, and the row that it breaks most. */
static double miss(int piece, const double xi[], int *row)
{{
    double worst = 0.0;
    for (int r = first[piece]; r < first[piece + 1]; ++r) {{
        const double value = affine(rows, r, xi);
        if (value > worst) {{
            worst = value;
            *row = r;
        }}
    }}
    return worst;
}}

/* Walk across facets. A state between pieces, by round-off or within the tolerance, takes the nearest region. */
static int locate(int piece, const double xi[])
{{
    int row = 0;
    double least = {_NEAR!r};
    for (int hop = 0; hop < {min(_MOST_HOPS, len(pieces))}; ++hop) {{
        if (miss(piece, xi, &row) == 0.0) return piece;
        piece = beyond[row];
    }}
    piece = -1;
    for (int other = PIECES - 1; other >= 0; --other) {{
        const double distance = miss(other, xi, &row);
        if (distance == 0.0) return other;
        if (other < REGIONS && distance < least) {{
            least = distance;
            piece = other;
        }}
    }}
    return piece;
}}
"""


def _body(mpc: LinearMPC, law: ExplicitLaw) -> str:
    side = len(law.starts)
    return f"""
double state[STATES], xi[STATES];
int cell = 0, covered = 1;
if (!wrap(x, state)) return 2;
for (int i = 0; i < STATES; ++i) {{
    const double *fact = facts + i * FACTS;
    const double place = (state[i] - fact[GRID_START]) * fact[PER_CELL];
    xi[i] = (state[i] - fact[ORIGIN]) * fact[PER_SCALE];
    cell = cell * {side} + (place < 0 ? 0 : place < {side} ? (int)place : {side - 1});
    covered &= state[i] >= fact[LOWEST] && state[i] <= fact[HIGHEST];
}}
for (int r = 0; r < {len(mpc.program.conditions)}; ++r)
    if (affine(conditions, r, xi) > {TOLERANCE!r}) return 1;
if (!covered) {{
    for (int r = first[REGIONS]; r < first[PIECES]; ++r)
        if (affine(rows, r, xi) <= 0) return 1;
    return 2;
}}
const int piece = locate(starts[cell], xi);
if (piece < 0) return 2;
if (piece >= REGIONS) return 1;
for (int j = 0; j < INPUTS; ++j) {{
    const double value = affine(gains, piece * INPUTS + j, xi), low = bounds[2 * j], high = bounds[2 * j + 1];
    u[j] = value < low ? low : value > high ? high : value;
}}
return 0;
"""
