"""Dry friction and relays written with sign, as Filippov reads them: a run stays on a switch that can hold it.

With dx/dt = a + b σ and σ = sign(s), the surface s = 0 attracts where ∇s·b < 0. There σ becomes the value that gives
ds/dt = -s/τ, cut to [-1, 1]. That is sign(s) outside a layer of width |∇s·b| τ, and it is exact on the surface: a block
under F - 3 sign(v) has dv/dt = clip(-v/τ, F - 3, F + 3). The time τ is the integrator's substep.
"""

from collections.abc import Sequence

import sympy as sp

from feasym.symbolic.algebra import degree, nodes, real_jacobian, substitute, symbols_in
from feasym.symbolic.saturation import clip

_ONE = sp.S.One


def sticking(rates: Sequence[sp.Expr], states: Sequence[sp.Symbol], layer: sp.Expr) -> list[sp.Expr]:
    """The rates with each sign that can hold a run replaced. `layer` is τ."""
    switches: dict[sp.Expr, sp.Symbol] = {}
    marks = {}
    for node in nodes(rates):
        if isinstance(node, sp.sign) and not (s := node.args[0]).has(sp.sign) and symbols_in(s) & set(states):
            side = -1 if s.could_extract_minus_sign() else 1
            marks[node] = side * switches.setdefault(side * s, sp.Dummy("switch"))
    if not switches:
        return list(rates)
    marked = [substitute(rate, marks) for rate in rates]
    for switch in switches.values():
        marked = [_affine_in(rate, switch) for rate in marked]
    surfaces, signs = sp.Matrix(list(switches)), list(switches.values())
    speeds = real_jacobian(surfaces, states) * sp.Matrix(marked)
    gains = real_jacobian(speeds, signs)
    # A term such as sign(v) v² has no jump, and a relay on a position never holds it.
    holding = [i for i, s in enumerate(surfaces) if gains[i, i].xreplace({s: sp.S.Zero, -s: sp.S.Zero}) != 0]
    values = {switch: sp.sign(s) for s, switch in switches.items()}
    if not holding:
        return list(rates)
    held = [signs[i] for i in holding]
    wanted = sp.Matrix([speeds[i] + surfaces[i] / layer for i in holding])
    wanted = wanted.applyfunc(lambda row: substitute(row, {k: v for k, v in values.items() if k not in held}))
    values |= _equivalent_control(wanted, held, values)
    return [substitute(rate, values) for rate in marked]


def _affine_in(rate: sp.Expr, switch: sp.Symbol) -> sp.Expr:
    if degree([rate], {switch}) <= 1:
        return rate
    above, below = (substitute(rate, {switch: side}) for side in (_ONE, -_ONE))
    return (above + below) / 2 + switch * (above - below) / 2


def _equivalent_control(
    rows: sp.Matrix, switches: list[sp.Symbol], literal: dict[sp.Symbol, sp.Expr]
) -> dict[sp.Symbol, sp.Expr]:
    """Each switch within [-1, 1] such that its row is zero, by projected Gauss-Seidel from where all of them hold."""
    gains, values = real_jacobian(rows, switches), {switch: literal[switch] for switch in switches}
    coupled = any(gains[i, j] != 0 for i in range(len(switches)) for j in range(len(switches)) if i != j)
    if coupled and not symbols_in(*gains) & set(switches):
        # Surfaces may depend on each other, as the three between two blocks and a floor do.
        regular = gains + sp.diag(*gains.diagonal()) / 10**12
        holding = regular.LUsolve(-rows.xreplace(dict.fromkeys(switches, sp.S.Zero)), iszerofunc=lambda e: e == 0)
        values = {switch: clip(value, -_ONE, _ONE) for switch, value in zip(switches, holding, strict=True)}
    for _ in range(1 + coupled):
        for i, switch in enumerate(switches):
            rest, gain = (substitute(part, values | {switch: sp.S.Zero}) for part in (rows[i], gains[i, i]))
            values[switch] = sp.Piecewise((clip(-rest / gain, -_ONE, _ONE), gain < 0), (literal[switch], True))
    return values
