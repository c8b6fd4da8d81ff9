"""The keys of [time], checked against each other."""

import math
from collections.abc import Callable

import sympy as sp

from feasym.symbolic.errors import ModelError, choice, located, whole_number

KINDS = ("continuous", "discrete", "caputo")
METHODS = ("euler", "rk4", "exact")
MAX_SUBSTEPS = 1024

Number = Callable[[sp.Expr], float]


def check_order(order: sp.Expr | None, kind: str, number: Number) -> None:
    with located("[time] order"):
        if order is None:
            if kind == "caputo":
                raise ModelError("a Caputo plant needs one, such as order = 0.95.")
        elif kind != "caputo":
            raise ModelError('it needs kind = "caputo"; set that or remove the key.')
        elif not 0 < number(order) <= 1:
            raise ModelError(f"got {number(order):g}, but it must be above 0 and at most 1.")


def check_step(step: sp.Expr | None, number: Number) -> None:
    with located("[time] step"):
        if step is not None and not 0 < number(step) < math.inf:
            raise ModelError(f"got {number(step):g}, but it must be a positive time.")


def chosen_method(method: str | None, kind: str) -> str | None:
    if method is None:
        return None
    with located("[time] method"):
        if kind != "continuous":
            raise ModelError(f"a {kind} plant is not sampled by a method; remove the key.")
        return choice(method, METHODS)


def check_substeps(substeps: sp.Expr | None, method: str | None, number: Number) -> None:
    with located("[time] substeps"):
        if substeps is not None:
            whole_number(number(substeps), 1, MAX_SUBSTEPS)
            if method not in ("euler", "rk4"):
                raise ModelError('it needs method = "rk4" or "euler"; set one or remove the key.')
