"""Map where a controller can be trusted. Each name is imported when it is first used."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from feasym._plot import plot as plot
    from feasym._saving import load_result as load_result
    from feasym._saving import save as save
    from feasym.models import load as load
    from feasym.solvers.core.trajectory import Trajectory as Trajectory
    from feasym.solvers.feasibility.mapping import feasibility_map as feasibility_map
    from feasym.solvers.feasibility.result import FeasibilityMap as FeasibilityMap
    from feasym.solvers.feasibility.result import Label as Label
    from feasym.solvers.feasibility.running import controller as controller
    from feasym.solvers.feasibility.running import simulate as simulate
    from feasym.symbolic.errors import ModelError as ModelError
    from feasym.symbolic.errors import SolverError as SolverError
    from feasym.symbolic.mpc import MPC as MPC
    from feasym.symbolic.plant import Plant as Plant
    from feasym.symbolic.problem import Cost as Cost
    from feasym.symbolic.problem import Problem as Problem

__version__ = "0.1.0"

_HOMES = {
    "Cost": "symbolic.problem",
    "FeasibilityMap": "solvers.feasibility.result",
    "Label": "solvers.feasibility.result",
    "MPC": "symbolic.mpc",
    "ModelError": "symbolic.errors",
    "Plant": "symbolic.plant",
    "Problem": "symbolic.problem",
    "SolverError": "symbolic.errors",
    "Trajectory": "solvers.core.trajectory",
    "controller": "solvers.feasibility.running",
    "feasibility_map": "solvers.feasibility.mapping",
    "load": "models",
    "load_result": "_saving",
    "plot": "_plot",
    "save": "_saving",
    "simulate": "solvers.feasibility.running",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'feasym' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"feasym.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
