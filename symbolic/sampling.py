"""The step map of a continuous plant whose inputs are held. The formulas work on SymPy or CasADi columns."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Derivative = Callable[[Any, Any], Any]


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
