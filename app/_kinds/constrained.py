"""Constrained policies, and their comparison."""

from feasym._kinds import Kind

_HOME = "solvers.constrained"

KINDS = {
    "ConstrainedSolution": Kind(
        f"{_HOME}.result:ConstrainedSolution", "_plot.constrained:draw", export="_export.constrained:library"
    ),
    "ConstrainedRegion": Kind(f"{_HOME}.result:Region", "_plot.maps:draw", "_tables:map_columns"),
    "ConstrainedHistory": Kind(f"{_HOME}.result:History"),
    "ConstrainedLaw": Kind(f"{_HOME}.law:Law"),
    "ConstrainedComparison": Kind(f"{_HOME}.comparison:Comparison", "_plot.constrained:draw_comparison"),
}
