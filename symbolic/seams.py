"""Costs that jump where a periodic state wraps round, which is nearly always a slip."""

import sympy as sp

from feasym.symbolic.algebra import exact, substitute
from feasym.symbolic.problem import Problem


def seam_notes(problem: Problem) -> list[str]:
    plant, notes = problem.plant, []
    cost = plant.expand(problem.cost.stage + problem.cost.terminal)
    somewhere = {
        symbol: exact(low + 0.618 * (high - low)) for symbol, (low, high) in zip(plant.x, plant.window, strict=True)
    }
    somewhere |= dict.fromkeys((*plant.u, *plant.w), sp.Rational(3, 10))
    for state in plant.states:
        if state.periodic:
            low, high = (
                plant.bind(substitute(cost, somewhere | {state.symbol: end})).evalf() for end in (state.low, state.high)
            )
            if low.is_Number and high.is_Number and low.is_finite and abs(high - low) > 1e-9 * (1 + abs(low)):
                notes.append(
                    f"The cost jumps by {float(abs(high - low)):.3g} where {state.name} wraps round. To measure an "
                    f"angle the short way, write wrap({state.name} - goal) in place of {state.name} - goal."
                )
    return notes
