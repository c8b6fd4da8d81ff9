"""The step map of a continuous plant whose inputs are held. The formulas work on SymPy or CasADi columns."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import sympy as sp
from numpy.typing import NDArray
from sympy.matrices.expressions.matexpr import MatrixElement

from feasym.symbolic.algebra import real_jacobian, substitute
from feasym.symbolic.sliding import sticking

Derivative = Callable[[Any, Any], Any]
HOLD_REACH = 0.2


def euler(f: Derivative, t: Any, x: Any, dt: Any) -> Any:
    """x + dt f(t, x), of order 1."""
    return x + dt * f(t, x)


def rk4(f: Derivative, t: Any, x: Any, dt: Any) -> Any:
    """The classic Runge-Kutta step, of order 4."""
    k1 = f(t, x)
    k2 = f(t + dt / 2, x + dt / 2 * k1)
    k3 = f(t + dt / 2, x + dt / 2 * k2)
    return x + dt / 6 * (k1 + 2 * k2 + 2 * k3 + f(t + dt, x + dt * k3))


def advance(method: str, substeps: int, f: Derivative, t: Any, x: Any, dt: Any) -> Any:
    rule = {"euler": euler, "rk4": rk4}[method]
    for index in range(substeps):
        x = rule(f, t + index * dt / substeps, x, dt / substeps)
    return x


def hold_matrix(jacobian: NDArray[np.float64], dt: float) -> NDArray[np.float64]:
    """Φ = ∫ exp(A s) ds over one step, so that an affine plant's exact step is x + Φ f(x, u).

    In this form an equilibrium stays one to the last bit, however far it is from the origin.
    """
    from scipy.linalg import expm, matrix_balance  # slow to import, and only this method needs it

    n = len(jacobian)
    balanced, (scale, _) = matrix_balance(jacobian * dt, permute=False, separate=True)
    block = np.block([[balanced, np.eye(n)], [np.zeros((n, 2 * n))]])
    return np.asarray(dt * scale[:, None] * expm(block)[:n, n:] / scale)


def hold_series(jacobian: Any, dt: Any, doublings: int, identity: Any) -> Any:
    """Φ by arithmetic alone: its Taylor series over dt / 2^doublings, then Φ(2h) = Φ(h) (2 I + A Φ(h)).

    It is right to rounding while ‖A‖ dt is at most `HOLD_REACH` times 2^doublings.
    """
    h, series = dt / 2**doublings, identity
    for k in range(11, 1, -1):
        series = identity + (jacobian * (h / k)) @ series
    hold = series * h
    for _ in range(doublings):
        hold = 2 * hold + hold @ (jacobian @ hold)
    return hold


class HoldMatrix(sp.MatrixExpr):  # type: ignore[misc]
    """Φ of (A, dt, doublings) left unevaluated, for an A or a dt that holds parameters."""

    @property
    def shape(self) -> tuple[int, int]:
        return self.args[0].shape

    def _entry(self, i: int, j: int, **_: Any) -> sp.Expr:
        return MatrixElement(self, i, j)


def step_map(plant: Any, method: str, substeps: int) -> tuple[list[sp.Expr], dict[sp.Symbol, sp.Expr]]:
    """The next state in SymPy, and the intermediate values that it names, in order.

    It is what `discretize` shows, and the reference that an export verifies the solvers' graph against.
    """
    after, stages = _flow(plant, method, substeps)
    return [plant.u[plant.held[index]] if index in plant.held else value for index, value in enumerate(after)], stages


def _flow(plant: Any, method: str, substeps: int) -> tuple[list[sp.Expr], dict[sp.Symbol, sp.Expr]]:
    x, stages = sp.Matrix(plant.x), dict[sp.Symbol, sp.Expr]()
    if method == "discrete":
        return list(plant.f), {}
    if method == "exact":
        a = sp.ImmutableMatrix(real_jacobian(plant.f, plant.x))
        numbers = np.array([float(plant.bind(entry)) for entry in a]).reshape(a.shape)
        if a.free_symbols or plant.step.free_symbols:  # parameters may make the plant 256 times faster
            reach = max(float(np.linalg.norm(numbers)) * plant.dt, 1.0) / HOLD_REACH
            hold = HoldMatrix(a, plant.step, math.ceil(math.log2(reach)) + 8).as_explicit()
        else:
            hold = sp.Matrix(hold_matrix(numbers, plant.dt))
        return list(x + hold * sp.Matrix(plant.f)), {}

    def named(value: sp.Expr) -> sp.Expr:
        if value.is_Atom:
            return value
        stages[symbol := sp.Dummy(f"stage{len(stages)}")] = value
        return symbol

    def f(t: Any, state: Any) -> Any:
        at = dict(zip(plant.x, map(named, state), strict=True)) | ({plant.time: t} if plant.time else {})
        return sp.Matrix([named(substitute(rate, at)) for rate in rates])

    rates = plant.f if plant.method else sticking(plant.f, plant.x, plant.step / substeps)
    # Each substep starts from named values. Otherwise every later stage would repeat the sum of all before it.
    for index in range(substeps):
        start = (plant.time or 0) + index * plant.step / substeps
        x = advance(method, 1, f, start, x.applyfunc(named), plant.step / substeps)
    return list(x), stages
