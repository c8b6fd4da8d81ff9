"""The MPC as a program in its scaled plan alone, in the form that the compiled solver reads."""

import itertools
from typing import Any, NamedTuple

import casadi as ca
import numpy as np

from feasym.codegen.targets.native import point_function
from feasym.solvers.control.mpc.regions.program import TIE_BREAK, require_room, riccati
from feasym.solvers.core.arrays import Floats, Ints, Mask
from feasym.solvers.core.model import Model
from feasym.symbolic.rows import VirtualRows

STAGE, TERMINAL, LIMITS = 0, 1, 2  # where the two costs and the first limit stand among a stage's terms
VALUE, JACOBIAN, HESSIAN = 0, 1, 2
_RANDOM_GUESSES = 12


class Program(NamedTuple):
    """Inputs are scaled, rows are divided by their scales, and the cost by its typical size.

    dynamics, terms: addresses of the value, slope and weighted curvature of one substep, and of a stage's terms.
        Each takes [x, scaled u, constants, weights].
    signals: their values (step, signal), which go into the arguments from `first_signal` on.
    row_*: row j is terms[step, term] - decay * terms[earlier, term] <= 0. It is hard if its penalty weight is infinite,
        and fixed if no input moves it.
    guesses: plans to start a search from. gain: a linear feedback on [x, 1] that gives one more.
    cost_sees_state: if not, it is convex in the inputs alone, so the cheapest plan is the same at every state.
    """

    dynamics: Ints
    terms: Ints
    constants: Floats
    signals: Floats
    first_signal: int
    substeps: int
    low: Floats
    high: Floats
    row_term: Ints
    row_step: Ints
    row_earlier: Ints
    row_decay: Floats
    row_weight: Floats
    row_fixed: Mask
    tie_break: float
    guesses: Floats
    gain: Floats
    cost_sees_state: bool


class Compiled(NamedTuple):
    program: Program
    row_scale: Floats
    code: tuple[Any, ...]  # keeps the addresses alive


def compile_program(model: Model, virtual: VirtualRows) -> Compiled:
    scales, cost, horizon = model.scales, model.problem.cost, virtual.horizon
    n, m = len(scales.state), len(scales.input)
    require_room(model, virtual)
    costs, limits = model.lower([cost.stage, cost.terminal]), model.lower_limits(virtual.limits)
    limit_scales, (unit, tie_break, concave) = model.row_scales(limits), _cost_scale(model, costs)

    # Every number that a parameter can change is an argument, so that a sweep compiles once.
    v, origin, size = (ca.SX.sym(name, m) for name in ("v", "origin", "size"))
    factors = ca.SX.sym("factors", LIMITS + len(limit_scales))
    symbols = ca.vertcat(model.w, model.p, origin, size, factors)
    values: list[Any] = [
        model.nominal,
        model.values,
        scales.input_origin,
        scales.input,
        [1 / unit] * 2,
        1 / limit_scales,
    ]
    code = [
        _with_derivatives(ca.substitute(output, model.u, origin + size * v), ca.vertcat(model.x, v), symbols)
        for output in (model.substep, factors * ca.vertcat(costs, limits))
    ]
    low, high = (model.bounds.T - scales.input_origin) / scales.input
    term, step, earlier = (
        np.array([[r.limit, r.step, r.earlier] for r in virtual.rows], np.int64).reshape(-1, 3).T.copy()
    )
    program = Program(
        dynamics=np.array([function.address for function in code[0]], np.int64),
        terms=np.array([function.address for function in code[1]], np.int64),
        constants=np.concatenate(values),
        signals=np.tile(model.values[len(model.plant.parameters) :], (horizon + 1, 1)),
        first_signal=n + m + len(model.nominal) + len(model.plant.parameters),
        substeps=model.sampling[1],
        low=np.tile(low, horizon),
        high=np.tile(high, horizon),
        row_term=LIMITS + term,
        row_step=step,
        row_earlier=earlier,
        row_decay=np.array([row.decay for row in virtual.rows], float),
        row_weight=np.array([row.weight or np.inf for row in virtual.rows], float) * limit_scales[term] / unit,
        row_fixed=~_steered(model, limits, horizon)[step, term],
        tie_break=tie_break,
        guesses=_guesses(np.where(np.isfinite(low), low, -1.0), np.where(np.isfinite(high), high, 1.0), horizon),
        gain=_stabilising_gain(model).reshape(m, n + 1),
        cost_sees_state=concave or bool(ca.depends_on(costs, model.x)),
    )
    return Compiled(program, limit_scales[term], tuple(code))


def _with_derivatives(output: ca.SX, variables: ca.SX, constants: ca.SX) -> tuple[Any, ...]:
    weights = ca.SX.sym("weights", output.numel())
    graphs = (output, ca.jacobian(output, variables), ca.hessian(ca.dot(weights, output), variables)[0])
    functions = (ca.Function("stage", [variables, constants, weights], [ca.densify(g)], {"cse": True}) for g in graphs)
    return tuple(map(point_function, functions))


def _cost_scale(model: Model, costs: ca.SX) -> tuple[float, float, bool]:
    """The stage cost's typical change, the weight that breaks ties if it is flat in an input, and if it curves down."""
    slopes = ca.jacobian(costs, ca.vertcat(model.x, model.u))
    sizes = model.row_scales(costs)[[bool(slopes[row, :].nnz()) for row in (STAGE, TERMINAL)]]
    m = model.u.numel()
    curvature = model.kernel(ca.vec(ca.hessian(costs[STAGE], model.u)[0]))(*model.scales.samples()).T.reshape(-1, m, m)
    least = np.linalg.eigvalsh(np.nan_to_num(curvature, posinf=0.0, neginf=0.0)).min()
    return float(sizes[0]) if len(sizes) else 1.0, 0.0 if least > 0 else TIE_BREAK, bool(least < 0)


def _steered(model: Model, limits: ca.SX, horizon: int) -> Mask:
    """Whether some input reaches each limit at each step, going by which symbols each expression holds."""
    outputs, variables = ca.vertcat(model.next_state, limits), ca.vertcat(model.x, model.u).elements()
    uses = np.zeros((outputs.numel(), len(variables)), bool)
    for row, output in enumerate(outputs.elements()):
        held = {symbol.element_hash() for symbol in ca.symvar(output)}
        uses[row] = [variable.element_hash() in held for variable in variables]
    n, steered = model.x.numel(), []
    moved = np.arange(len(variables)) >= n
    for _ in range(horizon + 1):
        reached = (uses & moved).any(1)
        moved[:n] = reached[:n]
        steered.append(reached[n:])
    return np.array(steered)


def _guesses(low: Floats, high: Floats, horizon: int) -> Floats:
    """Extreme inputs held, switched once or released, and some fixed random plans."""
    m, rng = len(low), np.random.default_rng(0)
    corners = np.array(list(itertools.product((0.0, 1.0), repeat=m))) if m <= 3 else rng.integers(0, 2, (8, m))
    early = [(np.arange(horizon) < share * horizon)[:, None] for share in (1, 0.15, 0.3, 0.5, 0.7)]
    shares = [np.where(first, corner, 1 - corner) for first in early for corner in corners]
    shares += [np.where(early[2], corner, 0.5) for corner in corners]
    shares += [np.where(early[0] & (np.arange(m) == i), end, 0.5) for i in range(m) for end in (0.0, 1.0)]
    knots = rng.uniform(-0.3, 1.3, (_RANDOM_GUESSES, 4, m)).clip(0, 1)
    shares += list(knots[:, np.arange(horizon) * 4 // horizon])
    return np.unique((low + np.array(shares) * (high - low)).reshape(len(shares), -1), axis=0)


def _stabilising_gain(model: Model) -> Floats:
    """An LQR of the plant linearised at its origin. On an unstable plant, no fixed plan stays near it."""
    scales = model.scales
    dynamics = model.affine((model.next_state - ca.DM(scales.state_origin)) / ca.DM(scales.state))
    identity, n = np.eye(dynamics.shape[1]), len(dynamics)
    if not np.abs(dynamics).max() < 1e3:
        return np.zeros((len(scales.input), n + 1))
    gain = riccati(dynamics, identity, identity, 40)[0][1] / scales.state
    return np.column_stack([gain, -gain @ scales.state_origin])
