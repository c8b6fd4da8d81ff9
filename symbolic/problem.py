"""A plant with its cost, its constraints and its MPC."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import sympy as sp

from feasym.symbolic import expressions
from feasym.symbolic.algebra import symbols_in
from feasym.symbolic.declarations import Table
from feasym.symbolic.errors import ModelError, choice, located, shorten, whole_number
from feasym.symbolic.expressions import Constraint, Expression, expression
from feasym.symbolic.latex import aligned, math
from feasym.symbolic.mpc import MPC
from feasym.symbolic.network import Network, bound
from feasym.symbolic.parsing import fold
from feasym.symbolic.plant import Plant
from feasym.symbolic.rows import virtual_rows
from feasym.symbolic.variables import as_symbol

SATURATIONS = ("tanh", "sigmoid", "arctan", "softsign")
MAX_DEGREE = 30


@dataclass(frozen=True)
class Cost:
    """`stage` is paid at every step; `terminal` once, on the last predicted state.

    `saturation` trades the quadratic input cost for the one whose optimal policy is that smooth saturation.
    """

    stage: Any = 0
    terminal: Any = 0
    saturation: str | None = None


@dataclass(frozen=True)
class Bases:
    """Each is a list of expressions of the states, or an integer: the monomials up to that degree."""

    critic: Any = None
    actor: Any = None


@dataclass(frozen=True, init=False, repr=False)
class Problem:
    """What every job takes.

    `constraints` is a list of closed inequalities, or a mapping from names to them. `parameters` adds to the
    plant's those that only the cost or the constraints use. `setpoint` gives states and inputs at the goal.
    With a `network`, every agent has this plant, and in the cost the state stands for a follower's local error.
    """

    plant: Plant
    cost: Cost
    constraints: tuple[Constraint, ...]
    mpc: MPC | None
    setpoint: tuple[tuple[sp.Symbol, sp.Expr], ...]
    bases: Bases
    network: Network | None
    name: str

    def __init__(
        self,
        plant: Plant,
        cost: Cost | Expression = 0,
        constraints: Any = (),
        mpc: MPC | None = None,
        *,
        setpoint: Table | None = None,
        bases: Bases | Table | None = None,
        network: Network | None = None,
        parameters: Table | None = None,
        name: str = "",
    ) -> None:
        if not isinstance(plant, Plant):
            raise ModelError(f"a problem needs a feasym.Plant first, but got {shorten(repr(plant))}.")
        if not isinstance(mpc, MPC | None):
            raise ModelError(f"[mpc]: got {shorten(repr(mpc))}, but it must be a feasym.MPC.")
        if not isinstance(network, Network | None):
            raise ModelError(f"[network]: got {shorten(repr(network))}, but it must be a feasym.Network.")
        if parameters:
            plant = plant.replace(parameters=dict(plant.parameters) | {as_symbol(k): v for k, v in parameters.items()})
        cost, constraints = cost if isinstance(cost, Cost) else Cost(cost), () if constraints is None else constraints
        plant = _with_memories(plant, cost, constraints, mpc)
        self.__dict__.update(
            plant=plant,
            cost=_cost(cost, plant),
            constraints=expressions.constraints(constraints, plant.scope, "[constraints]", "constraint", plant.number),
            mpc=mpc,
            setpoint=_setpoint(setpoint or {}, plant),
            bases=_bases(bases or Bases(), plant),
            network=network,
            name=str(name),
        )
        virtual_rows(plant, self.constraints, mpc or MPC(1))  # building the rows checks them
        if network is not None:
            bound(network, plant)

    def replace(self, **changes: Any) -> Problem:
        """A copy with other arguments."""
        arguments = {name: getattr(self, name) for name in self.__dataclass_fields__}
        return Problem(**{**arguments, "setpoint": dict(self.setpoint), **changes})

    def with_parameters(self, /, **values: Expression) -> Problem:
        """A copy with other values of its parameters."""
        return self.replace(plant=self.plant.with_parameters(**values)) if values else self

    def _latex(self, _: Any = None) -> str:
        """What `sympy.latex` gives."""
        costs = {r"\ell": self.cost.stage, "V_f": self.cost.terminal}
        lines = [f"{name} &= {math(cost)}" for name, cost in costs.items() if cost != 0]
        return aligned([*self.plant.latex_lines(), *lines, *(f"& {math(c.relation)}" for c in self.constraints)])

    def _repr_latex_(self) -> str:
        return f"$${self._latex()}$$"

    def __repr__(self) -> str:
        constraints = ", ".join(constraint.name for constraint in self.constraints)
        return f"Problem({self.name!r}, {self.plant!r}, constraints=[{constraints}], mpc={self.mpc!r})"


def require_problem(problem: object) -> Problem:
    if not isinstance(problem, Problem):
        raise ModelError(
            f"got {shorten(repr(problem))}, but this needs a feasym.Problem, such as feasym.load(...) gives."
        )
    return problem


def _with_memories(plant: Plant, *given: Any) -> Plant:
    """The plant with a state prev(u) for each input whose last value the cost or a constraint uses."""
    texts, parts = [], list(given)
    for part in parts:
        if isinstance(part, Cost | Constraint | MPC | Mapping | list | tuple):
            parts += (
                part if isinstance(part, list | tuple) else (part if isinstance(part, Mapping) else vars(part)).values()
            )
        else:
            texts += (
                [s.name for s in symbols_in(part)] if isinstance(part, sp.Basic) else [part] * isinstance(part, str)
            )
    used = {fold(name) for text in texts for name in re.findall(r"\bprev\s*\(\s*`?([^`()]+?)`?\s*\)", text)}
    added = plant.memories(u for u in plant.u if fold(u.name) in used) if used else []
    return (
        plant.replace(states={v.symbol: v.form(plant.scope.symbols) for v in (*plant.states, *added)})
        if added
        else plant
    )


def _cost(cost: Cost, plant: Plant) -> Cost:
    with located("[cost] stage"):
        stage = plant.finite(expression(cost.stage, plant.scope))
    with located("[cost] terminal"):
        terminal = plant.finite(expression(cost.terminal, plant.scope))
        if used := symbols_in(plant.expand(terminal)) & set(plant.u):
            raise ModelError(
                f"no input acts at the last predicted state; move {min(map(str, used))} to the stage cost."
            )
    with located("[cost] saturation"):
        return Cost(stage, terminal, None if cost.saturation is None else choice(cost.saturation, SATURATIONS))


def _bases(given: Bases | Table, plant: Plant) -> Bases:
    found: dict[str, Any] = {}
    for key, basis in (given if isinstance(given, Mapping) else vars(given)).items():
        with located(f"[bases] {key}"):
            name = choice(key, ("critic", "actor"))
            if isinstance(basis, Iterable) and not isinstance(basis, str):
                found[name] = tuple(expression(feature, plant.scope) for feature in basis)
            elif basis is not None:
                found[name] = whole_number(plant.number(basis), 1, MAX_DEGREE)
    return Bases(**found)


def _setpoint(given: Table, plant: Plant) -> tuple[tuple[sp.Symbol, sp.Expr], ...]:
    if not isinstance(given, Mapping):
        raise ModelError("[setpoint]: it must map states and inputs to values, such as {x: 1}.")
    variables = plant.states + plant.inputs
    found = {}
    for key, value in given.items():
        with located(f"[setpoint] {key}"):
            plant.number(value)
            found[plant.index(key, variables, "variable")] = plant.finite(expression(value, plant.scope))
    return tuple((variables[index].symbol, found[index]) for index in sorted(found))
