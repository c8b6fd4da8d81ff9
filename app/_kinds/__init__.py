"""Every kind of result, and what saves, draws and exports it. Each family lists its own in a module here.

Homes are given by name, so that nothing is imported early. The keys of `KINDS` are written into saved files, so
they never change. Parts of results are listed too.
"""

from dataclasses import dataclass
from functools import cache
from pkgutil import iter_modules, resolve_name
from typing import Any

from feasym.symbolic.errors import ModelError, shorten
from feasym.symbolic.mpc import MPC


@dataclass(frozen=True)
class Kind:
    """`home` is a frozen dataclass. `plot` draws it, `table` gives its CSV columns, `export` its functions."""

    home: str
    plot: str = ""
    table: str = ""
    export: str = ""


def resolve(name: str) -> Any:
    return resolve_name(f"feasym.{name}")


@cache
def kinds() -> dict[str, Kind]:
    families = (resolve(f"_kinds.{module.name}:KINDS") for module in iter_modules(__path__))
    return {name: kind for family in families for name, kind in family.items()}


def kind_name(value: object) -> str | None:
    home = f"{type(value).__module__.removeprefix('feasym.')}:{type(value).__name__}"
    return next((name for name, kind in kinds().items() if kind.home == home), None)


def handler(result: object, job: str) -> Any:
    """The function that does `job` ("plot", "table" or "export") for this result."""
    name = kind_name(result)
    if name is None or not getattr(kinds()[name], job):
        remedy = (
            "fs.controller(problem, mpc)" if isinstance(result, MPC) and job == "export" else "another kind of result"
        )
        raise ModelError(f"there is no {job} of {shorten(repr(result))}; give {remedy}.")
    return resolve(getattr(kinds()[name], job))
