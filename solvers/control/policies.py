"""Controllers with no program inside: formulas and Python functions."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import casadi as ca
import numpy as np
import sympy as sp

from feasym.solvers.control.controller import Action, Controller, Memory, Status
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


class Policy(Controller):
    """A feedback law on columns. Where it gives a NaN or an infinity, it is undecided."""

    @abstractmethod
    def inputs(self, states: Floats) -> Floats: ...

    def act(self, states: Floats, memory: Memory) -> Action:
        inputs = self.inputs(states)
        return Action(inputs, np.asarray(~np.isfinite(inputs).all(0) * np.int8(Status.NOT_FINITE)), memory)


def formulas(given: Any, plant: Plant) -> tuple[sp.Expr, ...]:
    """One expression of the states for each input."""
    with located("policy"):
        return feedback(given, plant)


class FormulaPolicy(Policy):
    """Formulas of the states, which may follow the signals."""

    def __init__(self, model: Model, policy: Any) -> None:
        super().__init__(model, policy)
        self.formulas = formulas(policy, model.plant)
        self._kernel, self._surroundings = model.kernel(model.lower(self.formulas)), model.nominal

    def inputs(self, states: Floats) -> Floats:
        return self._kernel(states, w=self._surroundings)

    def preview(self, ahead: Callable[[int], Floats]) -> None:
        self._surroundings = np.append(self.model.nominal, ahead(1))

    @cached_property
    def graph(self) -> ca.Function:
        return ca.Function("policy", [self.model.x], [self.model.bound(self.model.lower(self.formulas))])


class FunctionPolicy(Policy):
    """A function from states (k, n) to inputs (k, m), and the same law as a graph if there is one."""

    def __init__(self, model: Model, function: Callable[[Floats], Any], graph: ca.Function | None = None) -> None:
        super().__init__(model, function, graph)
        self._function, self._graph = function, graph

    def inputs(self, states: Floats) -> Floats:
        try:
            inputs = self._function(states.T.copy())  # a copy, since the user's function may write to its argument
        except (ValueError, IndexError, TypeError) as error:
            error.add_note(f"A controller gets a batch, here of shape {states.T.shape}: write x[:, 0] or x @ K.T.")
            raise
        return as_columns(inputs, len(self.model.bounds), states.shape[1], "the controller")

    @property
    def graph(self) -> ca.Function | None:
        return self._graph
