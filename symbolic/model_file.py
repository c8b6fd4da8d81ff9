"""A problem to and from the text of a model file, without loss."""

import hashlib
import re
import tomllib
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import sympy as sp
import tomli_w

from feasym.symbolic.declarations import grouped, overridden
from feasym.symbolic.errors import ModelError, located
from feasym.symbolic.expressions import Expression
from feasym.symbolic.mpc import MPC
from feasym.symbolic.network import Network
from feasym.symbolic.plant import VARIABLES, Plant
from feasym.symbolic.printing import to_text, to_value
from feasym.symbolic.problem import Cost, Problem
from feasym.symbolic.schema import FORMAT, validated
from feasym.symbolic.typos import bad_toml

MAX_FILE_BYTES = 8 * 2**20
_DEEP_KEY = re.compile(r"^[ \t\[]*+(?:[\w-]++\.){100}", re.MULTILINE)  # tomllib needs memory for the depth squared
_PLANT_TABLES = ("parameters", *VARIABLES, "tables", "definitions", "dynamics")


def read(path: Path, parameters: Mapping[str, Expression] | None = None) -> Problem:
    with located(path.name):
        if path.suffix.lower() == ".npz":
            raise ModelError('it is a saved result, not a model; open it with fs.load_result or "feasym convert".')
        try:
            if path.stat().st_size > MAX_FILE_BYTES:
                raise ModelError(f"a model file may hold {MAX_FILE_BYTES // 2**20} MB at most; is this the right file?")
            text = path.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError:
            raise ModelError("it is not UTF-8 text; give a model file, saved with the encoding UTF-8.") from None
        except OSError as error:
            raise ModelError(f"cannot read it ({error.strerror}); give the path of a model file.") from None
        return loads(text, parameters)


def loads(text: str, parameters: Mapping[str, Expression] | None = None) -> Problem:
    """The problem in `text`, with other values for some of its parameters."""
    try:
        if _DEEP_KEY.search(text):
            raise ValueError("nested too deep")
        document = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise bad_toml(text, error) from None
    tables = validated(document)
    signals = {name: value for name, value in (parameters or {}).items() if name in tables.get("signals", {})}
    others = {name: value for name, value in (parameters or {}).items() if name not in signals}
    tables["parameters"] = overridden(tables.get("parameters", {}), others)
    plant = Plant(**{name: tables.get(name, {}) for name in _PLANT_TABLES}, **tables.get("time", {}))
    return Problem(
        plant.with_parameters(**signals),
        Cost(**tables.get("cost", {})),
        tables.get("constraints", {}),
        MPC(**tables["mpc"]) if "mpc" in tables else None,
        setpoint=tables.get("setpoint"),
        bases=tables.get("bases"),
        network=Network(**tables["network"]) if "network" in tables else None,
        name=tables.get("name", ""),
    )


@lru_cache(maxsize=32)
def dumps(problem: Problem) -> str:
    """The same problem always gives the same text."""
    plant, declared = problem.plant, problem.plant.scope.symbols

    def written(entries: Mapping[Any, Any], write: Any = to_value) -> dict[str, Any]:
        given = {getattr(key, "name", key): value for key, value in entries.items() if value is not None}
        return {key: write(value, declared) if isinstance(value, sp.Basic) else value for key, value in given.items()}

    kind = None if plant.kind == "continuous" else plant.kind
    tables = {
        "parameters": grouped(written(plant.parameters)),
        **{
            table: {variable.name: variable.form(declared) for variable in getattr(plant, table)} for table in VARIABLES
        },
        "tables": {name: table.form(declared) for name, table in plant.tables.items()},
        "definitions": written(plant.definitions, to_text),
        "dynamics": written({x: f for i, (x, f) in enumerate(plant.dynamics.items()) if i not in plant.held}, to_text),
        "time": written({"kind": kind} | {key: getattr(plant, key) for key in ("order", "step", "method", "substeps")}),
        "cost": written({key: value for key, value in vars(problem.cost).items() if value != 0}, to_text),
        "constraints": {constraint.name: constraint.table(declared) for constraint in problem.constraints},
        "setpoint": written(dict(problem.setpoint)),
        "bases": {
            key: basis if isinstance(basis, int) else [to_text(feature, declared) for feature in basis]
            for key, basis in vars(problem.bases).items()
            if basis is not None
        },
        "mpc": problem.mpc.table() if problem.mpc else {},
        "network": problem.network.table() if problem.network else {},
    }
    head = _lines({"format": FORMAT} | ({"name": problem.name} if problem.name else {}))
    return "\n\n".join([head, *(f"[{name}]\n{_lines(table)}" for name, table in tables.items() if table)]) + "\n"


def fingerprint(problem: Problem) -> str:
    return hashlib.sha256(dumps(problem).encode()).hexdigest()


def _lines(table: Mapping[str, Any], separator: str = "\n") -> str:
    return separator.join(
        f"{tomli_w.dumps({key: 0}).removesuffix('0' + chr(10))}{_inline(v)}" for key, v in table.items()
    )


def _inline(value: Any) -> str:
    """One line of TOML. The library would move long forms to sub-tables, which reorders the states."""
    if isinstance(value, Mapping):
        return f"{{ {_lines(value, ', ')} }}"
    if isinstance(value, list):
        return f"[{', '.join(map(_inline, value))}]"
    return tomli_w.dumps({"_": value}).removeprefix("_ = ").removesuffix("\n")
