"""A result as a NumPy archive: its arrays by name, its model as text, and the rest as JSON in `meta`."""

import dataclasses
import json
import zipfile
import zlib
from collections.abc import Mapping
from enum import Enum
from importlib import import_module
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import sympy as sp

from feasym._kinds import kind_name, kinds, resolve
from feasym.symbolic import model_file
from feasym.symbolic.algebra import symbols_in
from feasym.symbolic.errors import ModelError, located, shorten
from feasym.symbolic.parsing import Scope, parse
from feasym.symbolic.printing import to_text
from feasym.symbolic.problem import Problem

FORMAT = 1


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
            with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as entries:
                meta = json.loads(str(entries["meta"]))
                if meta["format"] > FORMAT:
                    raise ModelError(
                        f"it has format {meta['format']}, and this feasym reads up to {FORMAT}; upgrade feasym."
                    )
                return _decode(meta["result"], entries)
        except ModelError:
            raise
        except OSError as error:
            raise ModelError(f"cannot read it ({error.strerror}); give the path of a saved result.") from None
        except (ValueError, LookupError, TypeError, EOFError, RecursionError, zipfile.BadZipFile, zlib.error):
            raise ModelError("it is cut off, or is not a result that feasym saved; make it again.") from None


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
        return {"expression": to_text(value), "symbols": sorted(symbol.name for symbol in symbols_in(value))}
    if isinstance(value, list | tuple):
        return [inner(index, item) for index, item in enumerate(value)]
    if isinstance(value, Mapping):
        return {"mapping": {key: inner(key, item) for key, item in value.items()}}
    if kind := kind_name(value):
        fields = (field.name for field in dataclasses.fields(value) if field.init)
        return {"kind": kind, "fields": {field: inner(field, getattr(value, field)) for field in fields}}
    if callable(value):
        return {"kind": "NamedFunction", "fields": {"name": getattr(value, "__name__", type(value).__name__)}}
    raise ModelError(f"cannot save {name}, which is {shorten(repr(value))}.")


def _decode(value: Any, entries: Mapping[str, Any]) -> Any:
    match value:
        case list():
            return tuple(_decode(item, entries) for item in value)
        case {"array": name}:
            return entries[name]
        case {"model": name}:
            return model_file.loads(str(entries[name]))
        case {"expression": text, "symbols": names}:
            return parse(text, Scope.of(map(sp.Symbol, names)))
        case {"mapping": dict(items)}:
            return {key: _decode(item, entries) for key, item in items.items()}
        case {"kind": kind, "fields": dict(fields)}:
            if kind not in kinds():
                raise ModelError(f'it holds a "{shorten(kind)}", which this feasym does not know; upgrade feasym.')
            return resolve(kinds()[kind].home)(**{key: _decode(item, entries) for key, item in fields.items()})
    return value
