"""The names that a plant declares, and the values of its parameters."""

import math
import re
from collections.abc import Iterator, Mapping
from itertools import chain, islice, starmap
from types import MappingProxyType
from typing import Any

import numpy as np
import sympy as sp

from feasym.symbolic.algebra import substitute
from feasym.symbolic.errors import ModelError, located, shorten, suggestion
from feasym.symbolic.expressions import Expression, expression
from feasym.symbolic.parsing import Scope, fold
from feasym.symbolic.sizes import Sizes, require_floats
from feasym.symbolic.variables import as_symbol

Table = Mapping[Any, Any]

MAX_VARIABLES = 2000  # in each table
MAX_NAMES = 100_000  # parameters, with each element of a list, or definitions
MAX_DEFINITION_DEPTH = 200
MAX_PARAMETER_DEPTH = 50
MAX_PARAMETER_OPERATIONS = 5000


def declare(**tables: Table | None) -> dict[str, dict[sp.Symbol, Any]]:
    """The tables with symbols as keys, each name declared once."""
    homes: dict[str, str] = {}
    declared: dict[str, dict[sp.Symbol, Any]] = {}
    for table, entries in tables.items():
        if not isinstance(entries, Mapping | None):
            raise ModelError(f"[{table}]: it must map each symbol to its range or value, such as {{x: (-1, 1)}}.")
        most = MAX_NAMES if table in ("parameters", "definitions") else MAX_VARIABLES
        if len(entries or {}) > most:
            raise _too_many(table, most)
        declared[table] = {}
        for key, value in _elements(entries or {}) if table == "parameters" else (entries or {}).items():
            with located(f"[{table}]"):
                symbol = as_symbol(key)
            if fold(symbol.name) in homes:
                raise ModelError(f"[{table}] {symbol}: [{homes[fold(symbol.name)]}] has that name too; rename one.")
            homes[fold(symbol.name)] = table
            declared[table][symbol] = value
    return declared


def in_order(
    table: str, entries: dict[sp.Symbol, Any], known: list[sp.Symbol], tables: frozenset[str] = frozenset()
) -> Mapping[sp.Symbol, sp.Expr]:
    """Entries that may each use the ones above."""
    scope = Scope.of(known, f"A line of [{table}] may use the lines above it, but not those below.", tables)
    done = {}
    for symbol, value in entries.items():
        with located(f"[{table}] {symbol.name}"):
            done[symbol] = expression(value, scope)
        scope.symbols[fold(symbol.name)] = symbol
    return MappingProxyType(done)


def parameter_values(parameters: Mapping[sp.Symbol, sp.Expr]) -> dict[sp.Symbol, sp.Expr]:
    """The exact value of each."""
    values: dict[sp.Symbol, sp.Expr] = {}
    sizes = Sizes(MAX_PARAMETER_DEPTH, MAX_PARAMETER_OPERATIONS)
    for symbol, given in parameters.items():
        with located(f"[parameters] {symbol.name}"):
            values[symbol] = sizes.checked(substitute(given, values))
            real(values[symbol])
    return values


def written_out(definitions: Mapping[sp.Symbol, sp.Expr]) -> dict[sp.Symbol, sp.Expr]:
    """Each definition with the earlier ones put in."""
    expanded: dict[sp.Symbol, sp.Expr] = {}
    sizes = Sizes(MAX_DEFINITION_DEPTH)
    for symbol, value in definitions.items():
        with located(f"[definitions] {symbol.name}"):
            expanded[symbol] = sizes.checked(substitute(value, expanded))
    return expanded


def overridden(parameters: Table, values: Mapping[str, Expression]) -> dict[Any, Any]:
    """`parameters` with new values for some of its names. A list takes a list of the same length."""
    if not values:
        return dict(parameters)
    current, new = dict(_elements(parameters)), {fold(as_symbol(key).name): value for key, value in _elements(values)}
    keys = {fold(as_symbol(key).name): key for key in current}
    for name in values:
        wanted, given = ({key for key in each if f"{key}[".startswith(f"{fold(name)}[")} for each in (keys, new))
        if not wanted:
            known = f"The parameters are {shorten(', '.join(keys), 200)}." if keys else "The model has none."
            raise ModelError(f'[parameters]: there is no "{shorten(name)}" to set{suggestion(name, keys)}. {known}')
        if wanted != given:
            raise ModelError(f"[parameters] {name}: it has {len(wanted)} values; give as many, in the same shape.")
    return current | {keys[name]: value for name, value in new.items()}


def grouped(values: Mapping[str, Any]) -> dict[str, Any]:
    """`k[0]`, `k[1]`, ... in a row as the list `k` again."""
    result: dict[str, Any] = {}
    for name, value in values.items():
        element = re.fullmatch(r"(.+)\[(\d+)\]", name)
        stem, index = (element[1], int(element[2])) if element else (name, -1)
        if index == 0 and stem not in values:
            result[stem] = [value]
        elif index > 0 and next(reversed(result), None) == stem and np.shape(result[stem])[:1] == (index,):
            result[stem].append(value)
        else:
            result[name] = value
    return result if result.keys() == values.keys() else grouped(result)


def real(value: sp.Expr) -> float:
    if isinstance(value, sp.Basic):
        require_floats(value)
    try:
        number = float(value)
    except TypeError, OverflowError:
        number = math.nan
    if math.isnan(number):
        raise ModelError(f"{shorten(value)} is not a real number; change it.")
    return number


def _elements(parameters: Table) -> list[tuple[Any, Any]]:
    """Each parameter, with a list `k` as its elements `k[0]`, `k[1]`, ..."""

    def flat(key: Any, value: Any) -> Iterator[tuple[Any, Any]]:
        if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim):
            for index, item in enumerate(value):
                yield from flat(f"{key}[{index}]", item)
        else:
            yield key, value

    found = list(islice(chain.from_iterable(starmap(flat, parameters.items())), MAX_NAMES + 1))
    if len(found) > MAX_NAMES:
        raise _too_many("parameters", MAX_NAMES)
    return found


def _too_many(table: str, most: int) -> ModelError:
    return ModelError(f"[{table}]: there are more than {most:,}; use a smaller model.")
