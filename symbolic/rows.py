"""Constraints as rows h <= 0: in real time, and in an MPC's virtual time."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import sympy as sp

from feasym.symbolic import expressions
from feasym.symbolic.algebra import symbols_in
from feasym.symbolic.errors import ModelError, located, shorten
from feasym.symbolic.expressions import Constraint
from feasym.symbolic.mpc import INVARIANT, MPC
from feasym.symbolic.plant import Plant
from feasym.symbolic.printing import to_text


@dataclass(frozen=True)
class Limit:
    """One inequality h(x, u) <= 0 of a named constraint."""

    name: str
    relation: Any
    h: sp.Expr
    has_input: bool

    def __str__(self) -> str:
        return f'"{self.name}" ({shorten(to_text(self.relation), 80)})'


@dataclass(frozen=True)
class Row:
    """h(x_step, u_step) - decay * h(x_earlier) <= 0, for the h of `limits[limit]`.

    With a `weight`, the row may be broken at that price a unit.
    """

    limit: int
    step: int
    earlier: int = 0
    decay: float = 0.0
    weight: float | None = None


@dataclass(frozen=True)
class VirtualRows:
    """An MPC's constraints, in the order of their predicted steps."""

    horizon: int
    limits: tuple[Limit, ...]
    rows: tuple[Row, ...]


@lru_cache(maxsize=64)
def limits(plant: Plant, constraints: tuple[Constraint, ...]) -> tuple[Limit, ...]:
    """The constraints' rows, with definitions written out. A limit at infinity is no limit."""
    found = []
    for constraint in constraints:
        with located(f"[constraints] {constraint.name}"):
            for h, relation in Constraint(constraint.name, plant.expand(constraint.relation)).rows:
                if -sp.oo not in sp.Add.make_args(plant.bind(h)):
                    found.append(Limit(constraint.name, relation, plant.finite(h), bool(symbols_in(h) & set(plant.u))))
    return tuple(found)


def virtual_rows(plant: Plant, constraints: tuple[Constraint, ...], mpc: MPC) -> VirtualRows:
    """With n = `steps`, N = `horizon` and λ = `rate`:

    pointwise, soft   h(x_i) <= 0                   for i = 1..n
    barrier, each     h(x_i) <= (1 - λ) h(x_(i-1))  for i = 1..n
    barrier, last     h(x_n) <= (1 - λ)^n h(x_0)
    with an input     h(x_i, u_i) <= 0              for i = 0..N-1
    terminal          h(x_N) <= 0, never soft
    """
    mpc = mpc.bound(plant)
    path = limits(plant, constraints)
    if mpc.constraints is not None:
        path = limits(plant, expressions.constraints(mpc.constraints, plant.scope, "[mpc]", "mpc_constraint"))
    terminal = () if mpc.terminal == INVARIANT else mpc.terminal  # a solver computes that set, and then lists it
    final = limits(plant, expressions.constraints(terminal, plant.scope, "[mpc]", "terminal"))
    if mixed := [limit for limit in final if limit.has_input]:
        raise ModelError(f"[mpc] terminal: no input acts at the last predicted state; take it out of {mixed[0]}.")
    steps = mpc.steps or mpc.horizon
    rows = [Row(len(path) + index, mpc.horizon) for index in range(len(final))]
    for index, limit in reversed(list(enumerate(path))):
        if limit.has_input:
            rows[:0] = [Row(index, i, weight=mpc.weight) for i in range(mpc.horizon)]
        elif mpc.form != "barrier":
            rows[:0] = [Row(index, i, weight=mpc.weight) for i in range(1, steps + 1)]
        elif mpc.rows == "each":
            rows[:0] = [Row(index, i, i - 1, 1 - mpc.rate) for i in range(1, steps + 1)]
        else:
            rows[:0] = [Row(index, steps, 0, (1 - mpc.rate) ** steps)]
    return VirtualRows(mpc.horizon, path + final, tuple(sorted(rows, key=lambda row: row.step)))
