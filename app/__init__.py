"""Map where a controller can be trusted. Each name is imported when it is first used."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from feasym._bridges.control_in import from_control as from_control
    from feasym._bridges.control_out import to_control as to_control
    from feasym._bridges.datasets import to_xarray as to_xarray
    from feasym._bridges.gym import to_gymnasium as to_gymnasium
    from feasym._export import export as export
    from feasym._logs import read_log as read_log
    from feasym._mapping import feasibility_map as feasibility_map
    from feasym._plot import plot as plot
    from feasym._report import report as report
    from feasym._saving import load_result as load_result
    from feasym._saving import save as save
    from feasym.codegen.generate import generate as generate
    from feasym.models import load as load
    from feasym.solvers.consensus.api import solve_consensus as solve_consensus
    from feasym.solvers.constrained.api import compare_constrained as compare_constrained
    from feasym.solvers.constrained.api import solve_constrained as solve_constrained
    from feasym.solvers.core.analysis import discretize as discretize
    from feasym.solvers.core.analysis import equilibria as equilibria
    from feasym.solvers.core.analysis import linearize as linearize
    from feasym.solvers.feasibility.labelling import Label as Label
    from feasym.solvers.feasibility.result import FeasibilityMap as FeasibilityMap
    from feasym.solvers.feasibility.shares import shares as shares
    from feasym.solvers.hjb.api import learn_hjb as learn_hjb
    from feasym.solvers.hjb.api import solve_hjb as solve_hjb
    from feasym.solvers.hjb.data import Log as Log
    from feasym.solvers.hjb.data import collect as collect
    from feasym.solvers.loop.running_controller import controller as controller
    from feasym.solvers.loop.simulation import simulate as simulate
    from feasym.solvers.loop.trajectory import Trajectory as Trajectory
    from feasym.solvers.proofs.api import certify as certify
    from feasym.solvers.proofs.api import check as check
    from feasym.solvers.viability.api import invariant_set as invariant_set
    from feasym.solvers.viability.api import largest_efr as largest_efr
    from feasym.solvers.viability.api import mpc_ifr as mpc_ifr
    from feasym.solvers.viability.api import tune as tune
    from feasym.solvers.viability.filter.api import safety_filter as safety_filter
    from feasym.symbolic.algebra import prev as prev
    from feasym.symbolic.basis import Basis as Basis
    from feasym.symbolic.errors import ModelError as ModelError
    from feasym.symbolic.errors import SolverError as SolverError
    from feasym.symbolic.hjb import hjb_residual as hjb_residual
    from feasym.symbolic.mechanics import from_lagrangian as from_lagrangian
    from feasym.symbolic.mechanics import from_mass_matrix as from_mass_matrix
    from feasym.symbolic.mechanics import from_matrices as from_matrices
    from feasym.symbolic.mechanics import from_mechanics as from_mechanics
    from feasym.symbolic.mpc import MPC as MPC
    from feasym.symbolic.network import Network as Network
    from feasym.symbolic.plant import Plant as Plant
    from feasym.symbolic.problem import Cost as Cost
    from feasym.symbolic.problem import Problem as Problem

__version__ = "0.3.0"

_HOMES = {
    "Basis": "symbolic.basis",
    "Cost": "symbolic.problem",
    "FeasibilityMap": "solvers.feasibility.result",
    "Label": "solvers.feasibility.labelling",
    "Log": "solvers.hjb.data",
    "MPC": "symbolic.mpc",
    "ModelError": "symbolic.errors",
    "Network": "symbolic.network",
    "Plant": "symbolic.plant",
    "Problem": "symbolic.problem",
    "SolverError": "symbolic.errors",
    "Trajectory": "solvers.loop.trajectory",
    "certify": "solvers.proofs.api",
    "check": "solvers.proofs.api",
    "collect": "solvers.hjb.data",
    "compare_constrained": "solvers.constrained.api",
    "controller": "solvers.loop.running_controller",
    "discretize": "solvers.core.analysis",
    "equilibria": "solvers.core.analysis",
    "export": "_export",
    "feasibility_map": "_mapping",
    "from_control": "_bridges.control_in",
    "from_lagrangian": "symbolic.mechanics",
    "from_mass_matrix": "symbolic.mechanics",
    "from_matrices": "symbolic.mechanics",
    "from_mechanics": "symbolic.mechanics",
    "generate": "codegen.generate",
    "hjb_residual": "symbolic.hjb",
    "invariant_set": "solvers.viability.api",
    "largest_efr": "solvers.viability.api",
    "learn_hjb": "solvers.hjb.api",
    "linearize": "solvers.core.analysis",
    "load": "models",
    "load_result": "_saving",
    "mpc_ifr": "solvers.viability.api",
    "plot": "_plot",
    "prev": "symbolic.algebra",
    "read_log": "_logs",
    "report": "_report",
    "safety_filter": "solvers.viability.filter.api",
    "save": "_saving",
    "shares": "solvers.feasibility.shares",
    "simulate": "solvers.loop.simulation",
    "solve_consensus": "solvers.consensus.api",
    "solve_constrained": "solvers.constrained.api",
    "solve_hjb": "solvers.hjb.api",
    "to_control": "_bridges.control_out",
    "to_gymnasium": "_bridges.gym",
    "to_xarray": "_bridges.datasets",
    "tune": "solvers.viability.api",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'feasym' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"feasym.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})


if "IPython" in sys.modules:
    import_module("feasym._notebook").register(sys.modules["IPython"].get_ipython())
