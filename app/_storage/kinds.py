"""The schema of archives: every kind of result and of part, its saved keys, and what draws and exports it.

The names in `KINDS` and the saved keys are the file format. Classes and attributes are not, so rename those freely.
A new key needs a default in its class. To rename or drop one takes a step in `migrations`.
"""

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any, Literal

from feasym.symbolic.errors import ModelError, shorten
from feasym.symbolic.mpc import MPC
from feasym.symbolic.mpc_options import OPTIONS


@dataclass(frozen=True)
class Kind:
    """`home` names a frozen dataclass, so that nothing is imported early.

    keys: what is saved, each as `key`, or as `key=attribute` where the two differ.
    plot, table, export: the functions that draw it, give its CSV columns and give its exported functions.
    derived: the properties that a MAT file holds too, since in MATLAB they cannot be asked for.
    """

    home: str
    keys: str
    plot: str = ""
    table: str = ""
    export: str = ""
    derived: str = ""

    @property
    def attributes(self) -> dict[str, str]:
        return {entry.partition("=")[0]: entry.rpartition("=")[2] for entry in self.keys.split()}


def _map(home: str, keys: str = "", export: str = "", derived: str = "") -> Kind:
    shared = "setup closed_loop grid points labels ifr proven lost_at clipped between between_limit between_depth"
    derived = f"problem caption axes lasting max_steps lasted between_constraint {derived}"
    return Kind(home, f"{shared} by_trend {keys}", "_plot.maps:draw", "_storage.tables:map_columns", export, derived)


_HJB, _SETS, _CLAIMS = "solvers.hjb.result", "solvers.viability", "solvers.proofs.checker.claims"
_NETWORK = ("_plot.networks:draw", "_storage.tables:network_columns")

# fmt: off
KINDS = {
    "FeasibilityMap": _map("solvers.feasibility.result:FeasibilityMap"),
    "Trajectory": Kind("solvers.loop.trajectory:Trajectory",
        "problem t x u cost stopped_at violated_at clipped reason between_at between_constraint between_depth "
        "unconverged",
        "_plot.runs:draw", "_storage.tables:trajectory_columns"),
    "Setup": Kind("solvers.loop.setup:Setup",
        "problem controller fallback true_problem=true disturbance goal step max_steps"),
    "Goal": Kind("solvers.core.goal:Goal", "target duration"),
    "Grid": Kind("solvers.core.grid:Grid", "nodes free", derived="axes"),
    "GridFunction": Kind("solvers.core.grid_function:GridFunction", "axes periods values"),
    "Polytope": Kind("solvers.core.polytope:Polytope", "A b origin scale bound"),
    "Setpoint": Kind("solvers.core.setpoint:Setpoint", "x u"),
    "MPC": Kind("symbolic.mpc:MPC", " ".join(OPTIONS)),
    "NamedFunction": Kind("solvers.control.policies:NamedFunction", "name"),

    "LargestEFR": _map(f"{_SETS}.result:LargestEFR", export="_export.sets:membership", derived="polytope"),
    "Tuning": Kind(f"{_SETS}.tuning:Tuning", "key mpc share tried region largest", "_plot.maps:draw_tuning",
        derived="value"),
    "GridSet": Kind(f"{_SETS}.grid_set:GridSet",
        "problem pessimistic optimistic lost_level floor input_counts rounds max_steps step verified run_steps"),
    "Core": Kind(f"{_SETS}.core:Core", "table keys inputs held"),
    "PolytopeSet": Kind(f"{_SETS}.polytope_set:PolytopeSet", "problem inner outer horizon"),
    "GoalGrid": Kind(f"{_SETS}.goal_grid:GoalGrid",
        "problem goal margins=guides optimistic lost_level floor input_counts steps step"),
    "GoalPolytopes": Kind(f"{_SETS}.goal_polytopes:GoalPolytopes",
        "problem inner_sets=sure successor_sets=aims outer_sets=possible has_target horizon"),
    "PlannedEFR": _map(f"{_SETS}.predictive.result:PlannedEFR"),
    "PlanSet": Kind(f"{_SETS}.predictive.plan_set:PlanSet", "problem horizon"),
    "SafetyFilter": Kind(f"{_SETS}.filter.api:SafetyFilter", "problem safe_set nominal margin outside",
        export="_export.filters:safety"),
    "Barrier": Kind(f"{_SETS}.filter.barrier:Barrier", "problem functions rate"),

    "ConstrainedSolution": Kind("solvers.constrained.result:ConstrainedSolution", "method region history critic",
        "_plot.constrained:draw", export="_export.constrained:library", derived="problem policy"),
    "ConstrainedRegion": _map("solvers.constrained.result:Region"),
    "ConstrainedHistory": Kind("solvers.constrained.result:History", "cost violation region joined"),
    "ConstrainedLaw": Kind("solvers.constrained.law:Law",
        "problem discount name=title formula tables polytope margin=fence"),
    "ConstrainedComparison": Kind("solvers.constrained.comparison:Comparison",
        "problem starts names inside costs violations step_time failures", "_plot.constrained:draw_comparison",
        derived="cost"),

    "HjbSolution": Kind(f"{_HJB}:HjbSolution",
        "problem setpoint method degree critic weights actor actor_weights diagnostics", "_plot.hjb:draw",
        export=f"{_HJB}:exported", derived="value policy"),
    "HjbDiagnostics": Kind(f"{_HJB}:Diagnostics",
        "stop_reason history rank unknowns singular_values column_scales regression_residual domain least_value "
        "eigenvalues hjb_residual poles runs lqr_runs reading trials"),
    "HjbHistory": Kind(f"{_HJB}:IterationHistory", "kind gamma beta change weights"),
    "HjbReading": Kind(f"{_HJB}:Reading", "hold quadrature test_function samples stretches windows dropped misfit"),
    "HjbRuns": Kind(f"{_HJB}:ValidationRuns", "starts costs t x"),
    "HjbTrial": Kind(f"{_HJB}:BasisTrial", "degree features cost fault"),
    "Log": Kind("solvers.hjb.data:Log", "t x u run hold names", "_plot.hjb:draw_log", "_logs:log_columns"),

    "ConsensusSolution": Kind("solvers.consensus.result:ConsensusSolution",
        "problem method policy trajectory history agreed baselines", *_NETWORK, derived="cost consensus_time triggers"),
    "NetworkRun": Kind("solvers.consensus.network_run:NetworkRun",
        "problem step t x u errors drift threshold bursts costs consensus_time diverged_at", *_NETWORK,
        derived="cost triggers"),
    "Baseline": Kind("solvers.consensus.network_run:Baseline", "gain cost consensus_time events"),
    "NetworkPolicy": Kind("solvers.consensus.policy:NetworkPolicy", "gain outer inner lead delay"),

    "AttractionRegion": Kind("solvers.proofs.results:AttractionRegion", "certificate limit",
        "_plot.proofs:draw_attraction", derived="problem value level"),
    "BarrierVerdict": Kind("solvers.proofs.results:BarrierVerdict",
        "problem functions certificate counterexample undecided", "_plot.proofs:draw_barrier", derived="valid"),
    "CertifiedMap": _map("solvers.proofs.results:CertifiedMap", "certificates"),
    "CertifiedEFR": _map("solvers.proofs.results:CertifiedEFR", "certificates lost_cells inner_polytope",
        derived="polytope"),
    "ArrivalCertificate": Kind(f"{_CLAIMS}:ArrivalCertificate", "region states steps", derived="problem"),
    "BarrierCertificate": Kind(f"{_CLAIMS}:BarrierCertificate", "problem sampling functions rate policy cells inputs"),
    "HullCertificate": Kind(f"{_CLAIMS}:HullCertificate",
        "problem sampling vertices open_sides centre radii inputs weights"),
    "InnerCertificate": Kind(f"{_CLAIMS}:InnerCertificate", "problem sampling steps inputs"),
    "LevelCertificate": Kind(f"{_CLAIMS}:LevelCertificate",
        "problem sampling value policy centre frame window level core cells residual residual_cells squares reaches"),
    "LossCertificate": Kind(f"{_CLAIMS}:LossCertificate", "problem sampling low high steps schedule owners cells"),
}
# fmt: on


def resolve(name: str) -> Any:
    return resolve_name(f"feasym.{name}")


def _home(cls: type) -> str:
    return f"{cls.__module__.removeprefix('feasym.')}:{cls.__name__}"


def kind_name(value: object) -> str | None:
    home = _home(type(value))
    return next((name for name, kind in KINDS.items() if kind.home == home), None)


def is_a(value: object, *names: str) -> bool:
    """`isinstance` by the names of kinds. Importing their classes would cost a plain map SciPy and Numba."""
    return not {KINDS[name].home for name in names}.isdisjoint(map(_home, type(value).__mro__))


def saved_fields(value: object) -> dict[str, Any]:
    """What is saved of a result or a part, by key. Anything else has none."""
    name = kind_name(value)
    return {key: getattr(value, attribute) for key, attribute in KINDS[name].attributes.items()} if name else {}


def handler(result: object, job: Literal["plot", "table", "export"]) -> Any:
    """The function that does `job` for this result."""
    name = kind_name(result)
    if name is None or not (function := vars(KINDS[name])[job]):
        remedy = (
            "fs.controller(problem, mpc)" if isinstance(result, MPC) and job == "export" else "another kind of result"
        )
        raise ModelError(f"there is no {job} of {shorten(repr(result))}; give {remedy}.")
    return resolve(function)
