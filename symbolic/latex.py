"""Plants and problems as LaTeX, for notebooks and papers."""

import re
from typing import TYPE_CHECKING, Any

import sympy as sp
from sympy.core.function import AppliedUndef

from feasym.symbolic.algebra import rewrite

if TYPE_CHECKING:
    from feasym.symbolic.plant import Plant
    from feasym.symbolic.problem import Problem

_MOST_DEFINITIONS = 30


def plant_latex(plant: "Plant") -> str:
    return _aligned(_plant_lines(plant))


def problem_latex(problem: "Problem") -> str:
    costs = {r"\ell": problem.cost.stage, "V_f": problem.cost.terminal}
    lines = [f"{name} &= {math(cost)}" for name, cost in costs.items() if cost != 0]
    return _aligned([*_plant_lines(problem.plant), *lines, *(f"& {math(c.relation)}" for c in problem.constraints)])


def math(value: Any) -> str:
    """Decimals show as decimals, and a name that is not plain mathematics as text."""

    def shown(node: sp.Basic) -> sp.Basic:
        if isinstance(node, sp.Symbol | AppliedUndef) and not re.fullmatch(r"\w+|\\[A-Za-z]+(_\{?\w+\}?)?", node.name):
            text = r"\mathrm{" + re.sub(r"[^\w()\[\]]|_", " ", node.name) + "}"
            return sp.Symbol(text) if node.is_Symbol else sp.Function(text)(*node.args)
        return decimal(node)

    return str(sp.latex(rewrite(value, shown)))


def decimal(node: sp.Basic) -> sp.Basic:
    """A number that is no simple fraction, to six digits. Anything else stays."""
    return sp.Float(node, 6) if node.is_Float or (node.is_Rational and node.q > 16) else node


def _plant_lines(plant: "Plant") -> list[str]:
    operator = {"continuous": r"\frac{{d}}{{dt}} {}", "discrete": "{{{}}}^{{+}}"}.get(plant.kind)
    operator = operator or "D^{{" + math(plant.order).replace("{", "{{").replace("}", "}}") + "}} {}"
    lines = [
        f"{operator.format(math(x))} &= {math(f)}"
        for i, (x, f) in enumerate(plant.dynamics.items())
        if i not in plant.held
    ]
    lines += [f"{math(name)} &= {math(value)}" for name, value in list(plant.definitions.items())[:_MOST_DEFINITIONS]]
    lines += [r"&\vdots"] * (len(plant.definitions) > _MOST_DEFINITIONS)
    lines += [
        rf"{math(v.symbol)} &\in \left[{math(v.low)}, {math(v.high)}\right]" for v in plant.inputs + plant.disturbances
    ]
    return lines + [f"{math(name)} &= {math(value)}" for name, value in plant.parameters.items()]


def _aligned(lines: list[str]) -> str:
    return r"\begin{aligned}" + r" \\ ".join(lines) + r"\end{aligned}"
