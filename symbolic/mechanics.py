"""Plants from the forms in which people derive them. Keyword arguments go on to `Plant`.

Dynamic symbols may stand for any variable: q(t) is named q, and its derivative q_dot.
"""

import itertools
import random
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import sympy as sp

from feasym.symbolic.algebra import real_jacobian, static, substitute, symbols_in
from feasym.symbolic.declarations import Table
from feasym.symbolic.errors import ModelError, located, shorten
from feasym.symbolic.expressions import expression
from feasym.symbolic.plant import Plant
from feasym.symbolic.variables import as_symbol

STATE_WINDOW = (-1, 1)
UNBOUNDED = (-sp.oo, sp.oo)


def from_matrices(A: Any, B: Any, states: Any = None, inputs: Any = None, *, offset: Any = None, **more: Any) -> Plant:
    """f = A x + B u + offset. `states` and `inputs` map names to ranges, or list ranges for x1, x2, ... and u1, ..."""
    a, b = _matrix(A, "A", more), _matrix(B, "B", more)
    c = sp.zeros(a.rows, 1) if offset is None else _matrix(offset, "offset", more)
    if not a.is_square or b.rows != a.rows or c.shape != (a.rows, 1):
        raise ModelError(f"A is {a.shape}, B is {b.shape} and the offset {c.shape}; give (n, n), (n, m) and (n, 1).")
    states = named_ranges(states, sp.symbols(f"x1:{a.rows + 1}"), "states", STATE_WINDOW)
    inputs = named_ranges(inputs, sp.symbols(f"u1:{b.cols + 1}"), "inputs", UNBOUNDED)
    rates = a * sp.Matrix(list(states)) + b * sp.Matrix(b.cols, 1, list(inputs)) + c
    return Plant(states, inputs, dict(zip(states, rates, strict=True)), **more)


def from_mass_matrix(mass: Any, forcing: Any, states: Table, inputs: Table | None = None, **more: Any) -> Plant:
    """M(q) dv/dt = forcing and dq/dt = v. `states` has the coordinates q, then their speeds v, each with its window."""
    coordinates, speeds = _halves(states)
    mass, forcing, n = _matrix(mass, "mass", more), _matrix(forcing, "forcing", more), len(speeds)
    if mass.shape != (n, n) or len(forcing) != n:
        raise ModelError(f"the mass matrix is {mass.shape} and the forcing {forcing.shape}; give {n, n} and {n, 1}.")
    return _implicit(sp.diag(sp.eye(n), mass), [*speeds, *forcing], coordinates + speeds, states, inputs, more)


def from_lagrangian(
    lagrangian: Any, states: Table, inputs: Table | None = None, forces: Any = None, **more: Any
) -> Plant:
    """d/dt ∂L/∂v - ∂L/∂q = forces. `forces` is a list, or maps coordinates to them; by default the inputs."""
    q, v = _halves(states)
    if isinstance(forces, Mapping):
        named = {as_symbol(key).name: value for key, value in forces.items()}
        if unknown := named.keys() - {coordinate.name for coordinate in q}:
            raise ModelError(f"forces: {min(unknown)} is not a coordinate; use {', '.join(map(str, q))}.")
        forces = [named.get(coordinate.name, 0) for coordinate in q]
    acting = _matrix(([*map(as_symbol, inputs or ())] or [0] * len(q)) if forces is None else forces, "forces", more)
    if len(acting) != len(q):
        raise ModelError(f"forces: there are {len(q)} coordinates and {len(acting)} forces; give one for each.")
    # The plant matches symbols by name and writes definitions out, so the derivatives must see both done.
    frame = Plant(states, inputs, **more)
    with located("the Lagrangian"):
        value = [frame.expand(expression(lagrangian, frame.scope))]
    q, v = ([frame.scope.find(symbol.name) for symbol in half] for half in (q, v))
    momenta = real_jacobian(value, v).T
    forcing = acting.reshape(len(q), 1) + real_jacobian(value, q).T - real_jacobian(momenta, q) * sp.Matrix(v)
    if driven := symbols_in(*momenta) & {*frame.u, *frame.w, *(signal.symbol for signal in frame.signals)}:
        raise ModelError(
            f"the Lagrangian: the momenta hold {min(map(str, driven))}, whose rate is unknown; give it as a force."
        )
    if frame.time is not None:
        forcing -= real_jacobian(momenta, [frame.time])
    return from_mass_matrix(real_jacobian(momenta, v), forcing, states, inputs, **more)


def from_mechanics(system: Any, states: Table, inputs: Table | None = None, **more: Any) -> Plant:
    """From a `KanesMethod` or a `LagrangesMethod` whose equations are formed. `states` has each q and u."""
    try:
        mass, forcing, variables = system.mass_matrix_full, system.forcing_full, [*system.q, *system.u]
    except AttributeError, ValueError, TypeError:
        raise ModelError(
            "this needs a KanesMethod after kanes_equations(), or a LagrangesMethod after form_lagranges_equations()."
        ) from None
    mass, forcing = _matrix(mass, "mass", more), _matrix(forcing, "forcing", more)
    return _implicit(mass, list(forcing), [*map(as_symbol, variables)], states, inputs, more)


def _implicit(
    mass: sp.Matrix, forcing: list[Any], moving: list[sp.Symbol], states: Table, inputs: Any, more: dict[str, Any]
) -> Plant:
    """Solve mass · d(moving)/dt = forcing by elimination. Each step is a definition, so that nothing swells."""
    if str(more.get("kind")).strip().casefold() == "discrete":
        raise ModelError("kind: equations of motion give derivatives, not next states; give a step to sample them.")
    if not mass.is_square or mass.rows != len(forcing) or mass.rows < len(moving):
        raise ModelError("the mass matrix, the forcing and the states differ in size; give one row for each speed.")
    tables = [inputs, *(table for table in more.values() if isinstance(table, Mapping))]
    taken = {*map(str, symbols_in(*mass, *forcing, *moving)), *(str(key) for table in tables for key in table or ())}
    names = (sp.Symbol(name) for index in itertools.count() if (name := f"c_{index}") not in taken)
    shared, entries = sp.cse([*mass.row_join(sp.Matrix(forcing))], names, order="none")
    definitions, size, rng = dict(shared), mass.rows, random.Random(0)
    # Pivots are chosen at a generic point, where an entry vanishes only if it always does.
    point = {symbol: sp.Float(rng.uniform(0.3, 0.9)) for symbol in sorted(symbols_in(*mass, *forcing), key=str)}
    for symbol, value in shared:
        point[symbol] = substitute(value, point)

    def named(value: sp.Expr) -> sp.Expr:
        if value.is_Atom:
            return value
        definitions[symbol := next(names)], point[symbol] = value, substitute(value, point)
        return symbol

    def size_of(value: sp.Expr) -> float:
        number = substitute(value, point)
        return float(abs(number)) if number.is_number and number.is_finite else 1.0

    rows = [[named(entry) for entry in entries[i * (size + 1) : (i + 1) * (size + 1)]] for i in range(size)]
    for k in range(size):
        sizes = [size_of(row[k]) for row in rows]
        pivot = next((i for i in range(k, size) if sizes[i] > 1e-11 * max(sizes)), None)
        if pivot is None:
            raise ModelError(
                "the mass matrix is singular; give every coordinate some inertia, or drop a redundant one."
            )
        rows[k], rows[pivot] = rows[pivot], rows[k]
        for row in (row for row in rows[k + 1 :] if row[k] != 0):
            factor = named(row[k] / rows[k][k])
            row[k:] = [sp.S.Zero, *(named(a - factor * b) for a, b in zip(row[k + 1 :], rows[k][k + 1 :], strict=True))]
    rates: list[sp.Expr] = []
    for k in reversed(range(size)):
        known = sp.Add(*(entry * rate for entry, rate in zip(rows[k][k + 1 : -1], rates, strict=True)))
        rates.insert(0, named((rows[k][-1] - known) / rows[k][k]))
    definitions = dict(more.pop("definitions", None) or {}) | definitions
    return Plant(states, inputs, dict(zip(moving, rates, strict=False)), definitions=definitions, **more)


def _halves(states: Table) -> tuple[list[sp.Symbol], list[sp.Symbol]]:
    """The coordinates and their speeds. Derivatives find their coordinates in any order."""
    if not isinstance(states, Mapping):
        raise ModelError(
            "[states]: it must map each coordinate and speed to its window, such as {q: (-1, 1), v: (-2, 2)}."
        )
    keys = list(states)
    if derivatives := [key for key in keys if isinstance(key, sp.Derivative)]:
        keys = [*(derivative.expr for derivative in derivatives), *derivatives]
    if len(keys) % 2 or len(keys) != len(states):
        raise ModelError("[states]: give the coordinates and then their speeds, as many of each.")
    symbols = [as_symbol(key) for key in keys]
    return symbols[: len(keys) // 2], symbols[len(keys) // 2 :]


def _matrix(given: Any, what: str, more: Mapping[str, Any]) -> sp.Matrix:
    tables = {str(name) for name in more.get("tables") or ()}
    with located(what):
        try:
            rows = given.tolist() if hasattr(given, "tolist") else given
            rows = [
                row if isinstance(row, list | tuple) else [row]
                for row in (rows if isinstance(rows, Sequence) else [rows])
            ]
            return sp.Matrix([[static(sp.sympify(entry, strict=True), tables) for entry in row] for row in rows])
        except ValueError, TypeError:
            raise ModelError(
                f"got {shorten(given)}, but it must be a matrix of numbers or SymPy expressions."
            ) from None


def named_ranges(given: Any, symbols: Sequence[sp.Symbol], what: str, default: Any) -> dict[sp.Symbol, Any]:
    """A range for each of `symbols`. A mapping brings its own names."""
    ranges = [default] * len(symbols) if given is None else given
    if not isinstance(ranges, Collection):
        raise ModelError(f"{what}: got {shorten(given)}, but it must list ranges, or map names to them.")
    if len(ranges) != len(symbols):
        raise ModelError(f"{what}: got {len(ranges)} ranges, but the matrices have {len(symbols)}; give one each.")
    if isinstance(ranges, Mapping):
        return {as_symbol(key): value for key, value in ranges.items()}
    return dict(zip(symbols, ranges, strict=True))
