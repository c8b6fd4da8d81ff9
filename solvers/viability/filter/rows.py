"""A polytope or a barrier as the arguments of the filter's kernel."""

from copy import deepcopy

import casadi as ca
import numpy as np

from feasym.codegen.program import CONSTANT, INPUT, Program
from feasym.codegen.targets.native import point_function
from feasym.solvers.core.arrays import Floats, Ints, Mask
from feasym.solvers.core.model import Model, lowered
from feasym.solvers.viability.filter.barrier import Barrier
from feasym.solvers.viability.filter.kernels import FIXED, MIXED, NEXT, SLOWING, Rows, Work, apply_each
from feasym.solvers.viability.filter.request import SAFE, Ranges
from feasym.solvers.viability.filter.worst_case import WorstCase
from feasym.solvers.viability.game import disturbance_samples, input_samples
from feasym.solvers.viability.input_program import UNMOVED
from feasym.solvers.viability.polytope_set import PolytopeSet

_TRIED_INPUTS = 81


class RowFilter:
    """A `Corrector`. Of a `PolytopeSet` it uses the inner polytope."""

    def __init__(self, safe_set: PolytopeSet | Barrier, margin: float) -> None:
        model, self.case = lowered(safe_set.problem), None
        address, matrix, origin, samples = 0, np.zeros((0, 0)), np.zeros(0), np.zeros((1, 0))
        if isinstance(safe_set, Barrier):
            address, kinds, self.case = _barrier(model, safe_set)
            samples = np.ascontiguousarray(disturbance_samples(model, *safe_set.functions))
        else:
            matrix, kinds = _polytope(model, safe_set)
            origin = np.concatenate([model.scales.state_origin, model.scales.input_origin])
        m = len(model.bounds)
        each = min(int(_TRIED_INPUTS ** (1 / m) + 1e-9), 17)
        tried = np.array(input_samples(model, np.full(m, each)) if each > 1 else [model.scales.input_origin])
        round_off = 1e-13 + 4 * model.scales.noise
        self.rows = Rows(Ranges.of(model), address, matrix, origin, kinds, samples, tried, float(margin), round_off)

    def arguments(self) -> tuple[Rows, WorstCase | None, Work]:
        """With work arrays of their own, so that threads may share the filter."""
        return self.rows, deepcopy(self.case), Work.of(self.rows, self.case)

    def __call__(self, states: Floats, wanted: Floats) -> tuple[Floats, Mask]:
        x, goals = (np.array(columns.T, float, order="C") for columns in (states, wanted))
        inputs, returned = np.full_like(goals, np.nan), np.empty(len(x), np.int64)
        apply_each(*self.arguments(), x, goals, inputs, returned)
        return inputs.T, returned == SAFE


def _polytope(model: Model, safe_set: PolytopeSet) -> tuple[Floats, Ints]:
    n, m, now = len(model.window), len(model.bounds), safe_set.inner.rows
    rows = np.vstack([safe_set._rows, np.insert(now, [n] * m, 0.0, axis=1)])
    kinds = np.repeat([NEXT, MIXED, FIXED], [len(now), safe_set.input_rows, len(now)])
    kinds[np.linalg.norm(rows[:, n:-1], axis=1) <= UNMOVED] = FIXED
    return np.ascontiguousarray(rows / [*model.scales.state, *model.scales.input, 1.0]), kinds


def _barrier(model: Model, barrier: Barrier) -> tuple[int, Ints, WorstCase | None]:
    def function(output: ca.SX) -> ca.Function:
        return ca.Function("rows", [model.w, model.x, model.u], [ca.cse(ca.densify(output))])

    groups = barrier.conditions
    rows = model.bound(ca.vertcat(*groups), model.w)
    kinds = np.repeat([MIXED, NEXT, SLOWING, FIXED], [group.numel() for group in groups])
    program = Program.of(function(rows))
    required, moved = kinds != SLOWING, _degrees(program, 2) > 0
    kinds[required & ~moved] = FIXED
    # The samples hold the corners of the box, where an affine row is highest.
    curved = np.flatnonzero(required & (_degrees(program, 0) > 1)).tolist()
    case = WorstCase.of(function(rows[curved]), model.plant.ranges(model.plant.disturbances)) if curved else None
    used = np.flatnonzero(required | moved).tolist()
    gradients = ca.mtimes(ca.jacobian(rows[used], model.u), ca.diag(ca.DM(model.scales.input)))
    return point_function(function(ca.horzcat(gradients, rows[used]).T), libm=True).address, kinds[used], case


def _degrees(program: Program, argument: int) -> Ints:
    """Each result's degree in one argument, with 2 for all that is not affine. Derivatives would miss a jump."""
    degrees: list[int] = []
    for code, operands, value in program.instructions:
        given = [degrees[operand] for operand in operands]
        if code in (INPUT, CONSTANT):
            degrees.append(int(code == INPUT and value[0] == argument))
        elif code in (ca.OP_ADD, ca.OP_SUB, ca.OP_NEG, ca.OP_TWICE) or (code == ca.OP_DIV and not given[1]):
            degrees.append(max(given))
        else:
            degrees.append(min(sum(given), 2) if code == ca.OP_MUL else 2 * any(given))
    return np.array(degrees)[list(program.results)]
