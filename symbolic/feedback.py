"""A user's formulas of the state: a policy, a value or a barrier."""

from typing import Any

import numpy as np
import sympy as sp

from feasym.symbolic.algebra import symbols_in
from feasym.symbolic.errors import ModelError
from feasym.symbolic.expressions import expression
from feasym.symbolic.plant import Plant


def state_function(given: object, plant: Plant) -> sp.Expr:
    formula = expression(given, plant.scope)
    if others := symbols_in(plant.expand(formula)) - {*plant.x, *plant.p}:
        raise ModelError(f"it uses {min(map(str, others))}, but it may use only states and parameters.")
    return formula


def feedback(given: Any, plant: Plant) -> tuple[sp.Expr, ...]:
    """One expression for each input."""
    if isinstance(given, np.ndarray) and given.ndim > 1 and given.size > len(plant.inputs):
        raise ModelError("got a matrix; for a gain K, give the function lambda x: -x @ K.T.")
    values = list(given) if isinstance(given, list | tuple | sp.MatrixBase | np.ndarray) else [given]
    if len(values) != len(plant.inputs):
        raise ModelError(f"got {len(values)} expressions, but the plant has {len(plant.inputs)} inputs; give one each.")
    return tuple(state_function(value, plant) for value in values)
