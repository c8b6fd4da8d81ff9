"""A basis lowered for numerical work."""

from collections.abc import Iterable
from functools import cached_property, lru_cache
from typing import Any

import casadi as ca
import numpy as np
import sympy as sp

from feasym.codegen.lowering import lower
from feasym.solvers.core.arrays import Floats
from feasym.solvers.hjb.regulator import Graph
from feasym.symbolic.algebra import exact
from feasym.symbolic.basis import Basis
from feasym.symbolic.errors import ModelError
from feasym.symbolic.hjb import of_states
from feasym.symbolic.plant import Plant


class Features:
    """`values(x)` has one row a feature. CasADi takes the derivatives, so SymPy expands nothing."""

    def __init__(self, basis: Basis, symbols: tuple[sp.Symbol, ...]) -> None:
        self.basis, self.x = basis, ca.SX.sym("x", len(symbols))
        self.column = lower(basis, dict(zip(symbols, self.x.elements(), strict=True)))
        self.values = Graph([self.x], self.column)

    def __len__(self) -> int:
        return len(self.basis)

    @cached_property
    def along(self) -> Graph:
        """∇φ'v as a function of x and v."""
        direction = ca.SX.sym("v", self.x.numel())
        return Graph([self.x, direction], ca.jtimes(self.column, self.x, direction))

    def combined(self, weights: Floats, x: ca.SX) -> ca.SX:
        """W'φ(x), with one row for each column of the weights."""
        return ca.mtimes(ca.DM(weights).T, self.values.casadi(x))


def monomials(plant: Plant, centre: Floats, lowest: int, degree: int) -> Features:
    return _monomials(plant.x, tuple(centre.tolist()), lowest, degree)


@lru_cache(maxsize=64)
def _monomials(symbols: tuple[sp.Symbol, ...], centre: tuple[float, ...], lowest: int, degree: int) -> Features:
    return Features(Basis.monomials(symbols, degree, lowest=lowest, centre=centre), symbols)


def anchored(given: Iterable[Any], plant: Plant, centre: Floats, flat: bool) -> Features:
    """A user's features less their values at the goal, and if `flat` their gradients. Those that vanish are dropped.

    The optimal value has its minimum of zero there, and the optimal policy leaves the plant at rest.
    """
    raw = Features(Basis([of_states(feature, plant) for feature in given]), plant.x)
    values = raw.values.at(centre)[:, 0]
    if not np.isfinite(values).all():
        raise ModelError(f"{raw.basis[int(np.argmin(np.isfinite(values)))]} is not finite at the setpoint; remove it.")
    gradients = np.nan_to_num(Graph([raw.x], ca.jacobian(raw.column, raw.x)).at(centre), posinf=0.0, neginf=0.0) * flat
    offsets = Basis([x - exact(c) for x, c in zip(plant.x, centre, strict=True)])
    kept = [
        feature - exact(value) - offsets.combine(map(exact, gradient))
        for feature, value, gradient in zip(raw.basis, values, gradients, strict=True)
        if plant.degree(feature) > flat
    ]
    if not kept:
        raise ModelError(f"it has only {'affine' if flat else 'constant'} features; add {plant.x[0] ** (1 + flat)}.")
    return Features(Basis(kept), plant.x)
