"""Certificates as plain data, and the facts of a model that their claims refer to.

A cell is named by its path from a root box: a leading 1 bit, then 0 for each lower half and 1 for each upper half.
The halvings go through the axes in turn, unless a schedule says otherwise.
`sampling` is the step map's method and substeps, or `CONTINUOUS`.
"""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy as sp
from numpy.typing import NDArray

from feasym.symbolic.algebra import exact, nodes, substitute, symbols_in
from feasym.symbolic.hjb import InputCost, nominal
from feasym.symbolic.plant import Plant
from feasym.symbolic.problem import Problem
from feasym.symbolic.rows import limits
from feasym.symbolic.sampling import hold_matrix
from feasym.symbolic.saturation import clip

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]
Sampling = tuple[str, int]

CONTINUOUS = ("continuous", 0)
DEEPEST = 60
GAP = 0.995  # a level stays this far below the lowest state that fails, so that the search ends
BLUR = 1e-6
"""Where the setpoint is an equilibrium only to rounding, nothing is claimed of V for |z| below this."""
_SMOOTH = (sp.Add, sp.Mul, sp.Pow, sp.sin, sp.cos, sp.tan, sp.sinh, sp.cosh, sp.tanh, sp.exp, sp.log, sp.atan, sp.asinh)


@dataclass(frozen=True, eq=False)
class LevelCertificate:
    """{x in `window`: V <= `level`} is invariant under the policy and keeps the constraints; there V > 0 and V falls.

    The cells tile |z| <= 1, with x = centre + frame z. For |z| <= `core` the signs of V and of its change follow from
    bounds on Jacobians. In place of both there may be `squares`, the Gram matrices of `squares.identities` in their
    order, with the `reaches` of its sectors. `residual_cells` show that the HJB residual is within `residual` there.
    """

    problem: Problem
    sampling: Sampling
    value: sp.Expr
    policy: tuple[sp.Expr, ...]
    centre: Floats
    frame: Floats
    window: Floats
    level: float
    core: float
    cells: Ints
    residual: float
    residual_cells: Ints
    squares: tuple[Floats, ...] = ()
    reaches: tuple[float, ...] = ()


@dataclass(frozen=True, eq=False)
class BarrierCertificate:
    """From each state of the window that keeps the constraints and every B <= 0, its cell's input keeps them so.

    With a `policy`, that gives the inputs.
    """

    problem: Problem
    sampling: Sampling
    functions: tuple[sp.Expr, ...]
    rate: float
    policy: tuple[sp.Expr, ...] | None
    cells: Ints
    inputs: Floats


@dataclass(frozen=True, eq=False)
class InnerCertificate:
    """Equal cells over the window. The set is those whose `steps` are not 0.

    Holding a cell's input for its steps keeps the constraints and ends in the set, whatever the disturbances.
    """

    problem: Problem
    sampling: Sampling
    steps: Ints
    inputs: Floats


@dataclass(frozen=True, eq=False)
class HullCertificate:
    """For a linear plant: the hull of some points, going on for ever along the `open_sides`, is invariant and safe.

    The points are the `vertices`, one a row, then `centre` plus each of `radii` along its state, then minus each.
    Under a point's row of `inputs` and a corner of the disturbances, the next state is the centre, plus the vertices'
    offsets from it times `weights[point, corner]`, plus a remainder that the unused weight covers by the `radii`.
    `open_sides` is (state, down or up).
    """

    problem: Problem
    sampling: Sampling
    vertices: Floats
    open_sides: Mask
    centre: Floats
    radii: Floats
    inputs: Floats
    weights: Floats


@dataclass(frozen=True, eq=False)
class LossCertificate:
    """From each box, one a row of `low` and `high`, all inputs break a constraint within its `steps`.

    The cells that a box owns tile its sequences of inputs. Axis i m + j of the schedule is input j at step i.
    """

    problem: Problem
    sampling: Sampling
    low: Floats
    high: Floats
    steps: Ints
    schedule: Ints
    owners: Ints
    cells: Ints


@dataclass(frozen=True, eq=False)
class ArrivalCertificate:
    """Each state, one a row, keeps the constraints for its `steps`, and is then in the invariant `region`."""

    region: LevelCertificate
    states: Floats
    steps: Ints

    @property
    def problem(self) -> Problem:
        return self.region.problem


def outward(ranges: Floats) -> Floats:
    """Rows (low, high), widened to hold the exact numbers that they were rounded from."""
    return ranges + np.abs(ranges) * [-1e-15, 1e-15]


def corner_signs(count: int) -> Floats:
    """The corners of a box of that many sides, one a row of -1 and 1."""
    return np.array(list(itertools.product((-1.0, 1.0), repeat=count)))


def is_smooth(value: sp.Expr) -> bool:
    """Whether SymPy's derivative tells all about its changes, wherever both are defined."""
    return all(node.is_Atom or isinstance(node, _SMOOTH) for node in nodes([value]))


def rows(problem: Problem, with_input: bool) -> list[sp.Expr]:
    """The h of the constraints that hold an input, or of those that hold none."""
    plant = problem.plant
    return [plant.bind(limit.h) for limit in limits(plant, problem.constraints) if limit.has_input == with_input]


def within_bounds(plant: Plant, policy: Any) -> list[sp.Expr]:
    return [clip(law, plant.bind(u.low), plant.bind(u.high)) for law, u in zip(policy, plant.inputs, strict=True)]


def fences(problem: Problem) -> list[tuple[int, bool, sp.Expr]]:
    """(state, whether from above, limit) for the constraints that bound one state."""
    found, x = [], problem.plant.x
    for h in rows(problem, False):
        if len(used := symbols_in(h)) == 1 and (state := used.pop()) in x and problem.plant.degree(h) == 1:
            derivative = sp.diff(h, state)
            found.append((x.index(state), bool(derivative > 0), -h.subs(state, 0) / derivative))
    return found


def repeats(problem: Problem, *functions: sp.Expr) -> bool:
    """Whether a whole turn of each periodic state leaves the dynamics, the constraints and these as they are."""
    plant = problem.plant
    rates = [plant.bind(f - x if plant.kind == "discrete" else f) for f, x in zip(plant.f, plant.x, strict=True)]
    turns = [{x.symbol: x.symbol + plant.bind(x.high - x.low)} for x in plant.states if x.periodic]
    formulas = [*rates, *rows(problem, False), *rows(problem, True), *functions]
    return all(sp.expand(substitute(each, turn) - each) == 0 for turn in turns for each in formulas)


def seams(problem: Problem, functions: tuple[sp.Expr, ...]) -> list[sp.Expr]:
    """Rows that keep the periodic states from turning over, unless that changes nothing for a barrier."""
    plant = problem.plant
    turning = [] if repeats(problem, *functions) else [x for x in plant.states if x.periodic]
    return [row for x in turning for row in (plant.bind(x.low) - x.symbol, x.symbol - plant.bind(x.high))]


def hold(plant: Plant) -> Floats:
    """Φ of a linear plant's step x + Φ f(x, u). The sampled plant is defined by these floats."""
    jacobian = sp.Matrix([plant.bind(rate) for rate in plant.f]).jacobian(plant.x)
    return hold_matrix(np.array(jacobian, float), plant.dt or 0.0)


def rests_exactly(problem: Problem, value: sp.Expr, policy: Any, centre: Floats) -> bool:
    """Whether the centre is an equilibrium of the loop and a stationary point of V, by exact algebra."""
    plant = problem.plant
    at = dict(zip(plant.x, map(exact, centre), strict=True))
    at |= {u: substitute(law, at) for u, law in zip(plant.u, within_bounds(plant, policy), strict=True)}
    rates = [nominal(plant, f - x if plant.kind == "discrete" else f) for f, x in zip(plant.f, plant.x, strict=True)]
    rates += [plant.x[state] - plant.u[held] for state, held in plant.held.items()]
    return all(substitute(zero, at) == 0 for zero in (*rates, *(sp.diff(value, x) for x in plant.x)))


def stage_cost(problem: Problem) -> sp.Expr:
    """The cost that the HJB equation holds."""
    plant = problem.plant
    return nominal(plant, InputCost.of(problem).stage(list(plant.u)) if problem.cost.saturation else problem.cost.stage)
