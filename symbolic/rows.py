"""Constraints as rows h <= 0: in real time, and in an MPC's virtual time."""

from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise
from typing import Any

import sympy as sp

from feasym.symbolic import expressions
from feasym.symbolic.algebra import prev, symbols_in
from feasym.symbolic.errors import ModelError, located, shorten
from feasym.symbolic.expressions import Constraint
from feasym.symbolic.mpc import INVARIANT, MPC
from feasym.symbolic.plant import Plant
from feasym.symbolic.printing import to_text


@dataclass(frozen=True)
class Limit:
    """One inequality h(x, u) <= 0 of a named constraint, which may have a `form` of its own.

    With an `instant`, x is the state that share of a step later.
    """

    name: str
    relation: Any
    h: sp.Expr
    has_input: bool
    form: MPC | None = None
    instant: float = 0.0

    def __str__(self) -> str:
        return f'"{self.name}" ({shorten(to_text(self.relation), 80)})' + " between samples" * bool(self.instant)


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
    """The constraints' rows, with definitions written out. A limit at infinity is no limit.

    The inputs' rate limits follow them, as hard rows.
    """
    found = []
    for constraint in (*constraints, *_rate_limits(plant)):
        with located(f"[constraints] {constraint.name}"):
            form = constraint.form and MPC(
                1, form=constraint.form, rate=constraint.rate, weight=constraint.weight
            ).bound(plant)
            for h, relation in Constraint(constraint.name, plant.expand(constraint.relation)).rows:
                if -sp.oo not in sp.Add.make_args(plant.bind(h)):
                    found.append(
                        Limit(
                            constraint.name, relation, plant.finite(h), bool(symbols_in(h) & set(plant.u)), form or None
                        )
                    )
    return tuple(found)


def relation_limits(plant: Plant, relations: Any, place: str, stem: str) -> tuple[Limit, ...]:
    """The rows of some relations alone, without the rate limits."""
    found = limits(plant, expressions.constraints(relations, plant.scope, place, stem, plant.number))
    return found[: len(found) - len(limits(plant, ()))]


def _rate_limits(plant: Plant) -> list[Constraint]:
    changes = ((u, u.symbol - plant.scope.find(prev(u.symbol).name)) for u in plant.inputs if u.rate)
    return [
        Constraint(
            f"rate of {u.name}",
            sp.And(
                *(sp.Le(*pair, evaluate=False) for pair in pairwise((u.rate[0], change, u.rate[1]))), evaluate=False
            ),
            "pointwise",
        )
        for u, change in changes
        if u.rate
    ]


def virtual_rows(plant: Plant, constraints: tuple[Constraint, ...], mpc: MPC) -> VirtualRows:
    """With n = `steps`, N = `horizon` and λ = `rate`:

    pointwise, soft   h(x_i) <= 0                   for i = 1..n
    barrier, each     h(x_i) <= (1 - λ) h(x_(i-1))  for i = 1..n
    barrier, last     h(x_n) <= (1 - λ)^n h(x_0)
    with an input     h(x_i, u_i) <= 0              for i = 0..N-1
    terminal          h(x_N) <= 0, never soft
    between           h(x(i + j / (k + 1))) <= 0    for i = 0..n-1 and j = 1..k
    """
    mpc = mpc.bound(plant)
    path = limits(plant, constraints)
    if mpc.constraints is not None:
        path = limits(plant, expressions.constraints(mpc.constraints, plant.scope, "[mpc]", "mpc_constraint"))
    terminal = () if mpc.terminal == INVARIANT else mpc.terminal  # a solver computes that set, and then lists it
    final = relation_limits(plant, terminal, "[mpc]", "terminal")
    if mixed := [limit for limit in final if limit.has_input]:
        raise ModelError(f"[mpc] terminal: no input acts at the last predicted state; take it out of {mixed[0]}.")
    if mpc.between and plant.kind != "continuous":
        raise ModelError(f"[mpc] between: a {plant.kind} plant has no instants between samples; remove the key.")
    instants = [j / (mpc.between + 1) for j in range(1, mpc.between + 1)]
    path += tuple(
        replace(limit, instant=instant, has_input=True) for instant in instants for limit in path if not limit.has_input
    )
    steps, rows = mpc.steps or mpc.horizon, []
    for index, limit in enumerate(path):
        own = limit.form or mpc
        if limit.has_input:
            rows += [Row(index, i, weight=own.weight) for i in range(steps if limit.instant else mpc.horizon)]
        elif own.form != "barrier":
            rows += [Row(index, i, weight=own.weight) for i in range(1, steps + 1)]
        elif own.rows == "each":
            rows += [Row(index, i, i - 1, 1 - own.rate) for i in range(1, steps + 1)]
        else:
            rows += [Row(index, steps, 0, (1 - own.rate) ** steps)]
    rows += [Row(len(path) + index, mpc.horizon) for index in range(len(final))]
    return VirtualRows(mpc.horizon, path + final, tuple(sorted(rows, key=lambda row: row.step)))
