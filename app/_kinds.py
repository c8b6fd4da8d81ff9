"""Every kind of result, and what saves and draws it. Homes are named, so that nothing is imported early."""

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

from feasym.symbolic.errors import ModelError, shorten


@dataclass(frozen=True)
class Kind:
    """`home` is a frozen dataclass. `plot` draws it, and `table` gives its CSV columns."""

    home: str
    plot: str = ""
    table: str = ""


# The keys are written into saved files, so they never change. Parts of results are listed too.
KINDS = {
    "FeasibilityMap": Kind("solvers.feasibility.result:FeasibilityMap", "_plot.maps:draw", "_tables:map_columns"),
    "Trajectory": Kind("solvers.core.trajectory:Trajectory", "_plot.runs:draw", "_tables:trajectory_columns"),
    "Grid": Kind("solvers.core.grid:Grid"),
    "MPC": Kind("symbolic.mpc:MPC"),
    "NamedFunction": Kind("solvers.core.policies:NamedFunction"),
    "Setup": Kind("solvers.feasibility.setup:Setup"),
}


def resolve(name: str) -> Any:
    return resolve_name(f"feasym.{name}")


def kind_name(value: object) -> str | None:
    home = f"{type(value).__module__.removeprefix('feasym.')}:{type(value).__name__}"
    return next((name for name, kind in KINDS.items() if kind.home == home), None)


def handler(result: object, job: str) -> Any:
    """The function that does `job`, "plot" or "table", for this result."""
    name = kind_name(result)
    if name is None or not getattr(KINDS[name], job):
        raise ModelError(f"there is no {job} of {shorten(repr(result))}; give a result such as a map or a trajectory.")
    return resolve(getattr(KINDS[name], job))
