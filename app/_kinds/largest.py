"""Largest EFRs and their parts."""

from feasym._kinds import Kind

_HOME = "solvers.viability"

KINDS = {
    "LargestEFR": Kind(
        f"{_HOME}.result:LargestEFR", "_plot.maps:draw", "_tables:map_columns", "_export.sets:membership"
    ),
    "Tuning": Kind(f"{_HOME}.tuning:Tuning", "_plot.maps:draw_tuning"),
    "GridSet": Kind(f"{_HOME}.grid_set:GridSet"),
    "PolytopeSet": Kind(f"{_HOME}.polytope_set:PolytopeSet"),
    "GoalGrid": Kind(f"{_HOME}.goal_grid:GoalGrid"),
    "GoalPolytopes": Kind(f"{_HOME}.goal_polytopes:GoalPolytopes"),
    "GridFunction": Kind("solvers.core.grid_function:GridFunction"),
    "Polytope": Kind("solvers.core.polytope:Polytope"),
    "SafetyFilter": Kind("solvers.viability.filter.api:SafetyFilter", export="_export.filters:safety"),
    "Barrier": Kind("solvers.viability.filter.barrier:Barrier"),
}
