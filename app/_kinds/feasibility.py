"""Maps and runs."""

from feasym._kinds import Kind

KINDS = {
    "FeasibilityMap": Kind("solvers.feasibility.result:FeasibilityMap", "_plot.maps:draw", "_tables:map_columns"),
    "Trajectory": Kind("solvers.loop.trajectory:Trajectory", "_plot.runs:draw", "_tables:trajectory_columns"),
    "Goal": Kind("solvers.core.goal:Goal"),
    "Grid": Kind("solvers.core.grid:Grid"),
    "MPC": Kind("symbolic.mpc:MPC"),
    "NamedFunction": Kind("solvers.control.policies:NamedFunction"),
    "Setup": Kind("solvers.loop.setup:Setup"),
}
