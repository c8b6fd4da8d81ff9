"""A result as a NumPy archive: its arrays by name, its model as text, and the rest as JSON in `meta`."""

import json
import zipfile
from collections.abc import Mapping
from enum import Enum
from importlib import import_module
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import sympy as sp

from feasym._storage.kinds import KINDS, kind_name, resolve, saved_fields
from feasym._storage.migrations import FORMAT, STEPS
from feasym._storage.npz import DamagedError, read_arrays
from feasym.symbolic import model_file
from feasym.symbolic.algebra import symbols_in, tables_in
from feasym.symbolic.errors import ModelError, located, shorten
from feasym.symbolic.parsing import Scope, parse
from feasym.symbolic.printing import to_text
from feasym.symbolic.problem import Problem


def write(result: object, file: BinaryIO) -> None:
    if kind_name(result) is None:
        raise ModelError(f"cannot save {shorten(repr(result))}; give a result or a problem.")
    entries: dict[str, Any] = {}
    versions = {name: import_module(name).__version__ for name in ("feasym", "numpy", "sympy", "casadi")}
    meta = {"format": FORMAT, "versions": versions, "result": _encode(result, "", entries)}
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, entry in ({"meta": json.dumps(meta, indent=1)} | entries).items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(entry), allow_pickle=False)


def read(path: Path) -> Any:
    with located(path.name):
        try:
            entries = read_arrays(path)
            meta = json.loads(str(entries["meta"]))
            if meta["format"] > FORMAT:
                raise ModelError(
                    f"it has format {meta['format']}, and this feasym reads up to {FORMAT}; upgrade feasym."
                )
            if kind_name(result := _decode(meta["result"], entries, meta["format"])) is None:
                raise DamagedError
            return result
        except OSError as error:
            raise ModelError(f"cannot read it ({error.strerror}); give the path of a saved result.") from None
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            if type(error) is ModelError:
                raise
            raise ModelError("it is cut off or damaged, or is not a result that feasym saved; make it again.") from None


def _encode(value: Any, name: str, entries: dict[str, Any]) -> Any:
    def inner(key: object, item: Any) -> Any:
        return _encode(item, f"{name}.{key}" if name else str(key), entries)

    if isinstance(value, Enum | np.generic):
        return value.value if isinstance(value, Enum) else value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.ndarray):
        entries[name] = value
        return {"array": name}
    if isinstance(value, Problem):
        text = model_file.dumps(value)
        name = "model" if entries.get("model", text) == text else name
        entries[name] = text
        return {"model": name}
    if isinstance(value, sp.Expr):
        tables = {"tables": sorted(called)} if (called := tables_in(value)) else {}
        return {"expression": to_text(value), "symbols": sorted(symbol.name for symbol in symbols_in(value))} | tables
    if isinstance(value, list | tuple):
        return [inner(index, item) for index, item in enumerate(value)]
    if isinstance(value, Mapping):
        return {"mapping": {key: inner(key, item) for key, item in value.items()}}
    if kind := kind_name(value):
        return {"kind": kind, "fields": {key: inner(key, item) for key, item in saved_fields(value).items()}}
    if callable(value):
        return {"kind": "NamedFunction", "fields": {"name": getattr(value, "__name__", type(value).__name__)}}
    raise ModelError(f"cannot save {name}, which is {shorten(repr(value))}.")


def _decode(value: Any, entries: Mapping[str, Any], version: int) -> Any:
    match value:
        case list():
            return tuple(_decode(item, entries, version) for item in value)
        case {"array": name}:
            return entries[name]
        case {"model": name}:
            return model_file.loads(str(entries[name]))
        case {"expression": text, "symbols": names}:
            return parse(text, Scope.of(map(sp.Symbol, names), tables=value.get("tables", ())))
        case {"mapping": dict(items)}:
            return {key: _decode(item, entries, version) for key, item in items.items()}
        case {"kind": kind, "fields": dict(fields)}:
            for step in range(version, FORMAT):
                fields = STEPS[step](kind, fields)
            names = _attributes(kind, fields)
            arguments = {names[key]: _decode(item, entries, version) for key, item in fields.items()}
            return resolve(KINDS[kind].home)(**arguments)
        case dict():
            raise DamagedError
    return value


def _attributes(kind: str, fields: Mapping[str, Any]) -> dict[str, str]:
    """The attribute of each saved key. A later version may have added the kind, or a field of it."""
    if kind not in KINDS:
        raise ModelError(f'it holds a "{shorten(kind)}", which this feasym does not know; upgrade feasym.')
    if unknown := fields.keys() - KINDS[kind].attributes.keys():
        raise ModelError(f'its {kind} has "{shorten(min(unknown))}", which this feasym does not know; upgrade feasym.')
    return KINDS[kind].attributes
