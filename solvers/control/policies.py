"""Controllers with no program inside: formulas and Python functions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import casadi as ca
import numpy as np
import sympy as sp

from feasym.solvers.control.controller import Action, Memory, Status
from feasym.solvers.core.arrays import Floats, as_columns
from feasym.solvers.core.model import Model
from feasym.symbolic.errors import ModelError, located
from feasym.symbolic.feedback import feedback
from feasym.symbolic.plant import Plant


@dataclass(frozen=True)
class NamedFunction:
    """What a saved result keeps of a Python function."""

    name: str

    def __call__(self, *_: Any) -> Any:
        raise ModelError(f'the Python function "{self.name}" was saved by name only; make the map again to run it.')


class Policy:
    """A feedback law on columns. Where it gives a NaN or an infinity, it is undecided.

    `graph` is the same law as a CasADi function of one state, for loops that run compiled.
    """

    memoryless = True

    def __init__(self, law: Callable[[Floats], Floats], graph: ca.Function | None = None) -> None:
        self.law, self.graph = law, graph

    def start(self, count: int) -> Memory:
        return np.empty((0, count))

    def act(self, states: Floats, memory: Memory) -> Action:
        inputs = self.law(states)
        return Action(inputs, np.where(np.isfinite(inputs).all(0), Status.SOLVED, Status.NOT_FINITE), memory)


def formulas(given: Any, plant: Plant) -> tuple[sp.Expr, ...]:
    """One expression of the states for each input."""
    with located("policy"):
        return feedback(given, plant)


class FormulaPolicy(Policy):
    """Formulas of the states, which may follow the signals."""

    def __init__(self, model: Model, policy: tuple[sp.Expr, ...]) -> None:
        inputs = model.lower(policy)
        kernel, self.nominal = model.kernel(inputs), model.nominal
        self.surroundings = self.nominal
        graph = ca.Function("policy", [model.x], [ca.substitute(inputs, model.p, ca.SX(ca.DM(model.values)))])
        super().__init__(lambda states: kernel(states, w=self.surroundings), graph)

    def preview(self, ahead: Callable[[int], Floats]) -> None:
        self.surroundings = np.append(self.nominal, ahead(1))


def function_policy(model: Model, function: Callable[[Floats], Any]) -> Policy:
    def law(states: Floats) -> Floats:
        try:
            inputs = function(states.T.copy())  # a copy, since the user's function may write to its argument
        except (ValueError, IndexError, TypeError) as error:
            error.add_note(f"A controller gets a batch, here of shape {states.T.shape}: write x[:, 0] or x @ K.T.")
            raise
        return as_columns(inputs, len(model.bounds), states.shape[1], "the controller")

    return Policy(law)
