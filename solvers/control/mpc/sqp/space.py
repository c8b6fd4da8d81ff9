"""The scratch arrays of the compiled solver, which allocates nothing itself."""

from typing import Any, NamedTuple

import numpy as np

from feasym.solvers.control.mpc.sqp.program import Program
from feasym.solvers.core.arrays import Floats, Ints

MOST_STARTS = 24
FREE = 2.0  # in a run's memory: it has a plan, and no row had a say in it


class Work(NamedTuple):
    """Scratch for one solve at a time. Matrices have the plan's index last, or first where it is summed over."""

    argument: Floats
    result: Floats
    path: Floats  # (substep, state)
    terms: Floats  # (step, term)
    rows: Floats
    substep_jacobians: Floats  # (substep, variable, state)
    chain: Floats  # (substep, variable, state): how the state at a substep's start moves with its step's variables
    step_jacobians: Floats  # (step, variable, state)
    term_gradients: Floats  # (step, variable, term)
    weights: Floats  # (step, term)
    costate: Floats  # (2, state)
    curvature: Floats  # (2, variable, variable)
    sensitivity: Floats  # (step, state, plan)
    sweep: Floats  # (2, variable, plan)
    gradient: Floats
    jacobian: Floats  # (plan, row)
    hessian: Floats
    multipliers: Floats
    plans: Floats  # (5, plan)
    tried: Floats  # (start, plan)
    scores: Floats  # (guess)


def workspace(program: Program, terms: int) -> Work:
    m, n, size, rows = len(program.gain), program.gain.shape[1] - 1, len(program.low), len(program.row_term)
    steps, width = size // m, n + m
    shapes = {
        "argument": width + len(program.constants) + max(n, terms),
        "result": width * max(width, terms),
        "path": (steps * program.substeps + 1, n),
        "terms": (steps + 1, terms),
        "rows": rows,
        "substep_jacobians": (steps * program.substeps, width, n),
        "chain": (steps * program.substeps, width, n),
        "step_jacobians": (steps, width, n),
        "term_gradients": (steps + 1, width, terms),
        "weights": (steps + 1, terms),
        "costate": (2, n),
        "curvature": (2, width, width),
        "sensitivity": (steps + 1, n, size),
        "sweep": (2, width, size),
        "gradient": size,
        "jacobian": (size, rows),
        "hessian": (size, size),
        "multipliers": rows,
        "plans": (5, size),
        "tried": (2 * MOST_STARTS + 2, size),
        "scores": len(program.guesses),
    }
    return Work(**{name: np.zeros(shape) for name, shape in shapes.items()})  # type: ignore[arg-type]


class QP(NamedTuple):
    """Constraints are numbered: the upper bounds, the lower bounds, then the rows."""

    root: Floats  # H⁻¹ = rootᵀ root
    q: Floats
    g: Floats
    penalty: Floats
    low: Floats
    high: Floats
    d: Floats
    y: Floats  # the rows' multipliers
    triangle: Floats
    vectors: Floats  # (5, size)
    values: Floats
    sign: Floats
    active: Ints
    is_active: Ints


def qp_space(size: int, rows: int) -> QP:
    square, plan, row = (size, size), size, rows
    floats: Any = (
        np.zeros(shape) for shape in (square, plan, row, row, plan, plan, plan, row, square, (5, size), row, row)
    )
    return QP(*floats, np.zeros(size, np.int64), np.zeros(2 * size + rows, np.int64))  # type: ignore[call-arg]
