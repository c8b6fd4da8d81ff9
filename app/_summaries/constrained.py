"""The summaries of a constrained policy and of a comparison of methods."""

from typing import Any

from feasym._summaries.columns import table
from feasym._summaries.maps import budget, heading
from feasym.solvers.constrained.comparison import Comparison
from feasym.solvers.constrained.result import ConstrainedSolution


def iterates(solution: ConstrainedSolution) -> str:
    costs = solution.history.cost
    return f"The {solution.name} took {len(costs)} iterates. Its mean cost is {costs[-1]:.6g}."


def solved(solution: ConstrainedSolution) -> tuple[list[str], dict[str, Any]]:
    region, history = solution.region, solution.history
    inside, unknown, size = int(region.efr.sum()), int(region.unknown.sum()), region.labels.size
    lines = [
        *heading(region, "Constrained policy"),
        iterates(solution),
        f"Its region has {inside} nodes ({inside / size:.1%}); {unknown} are unknown. Use it only there.",
    ]
    if lasting := int(region.lasting.sum()):
        lines.append(f"Outside it, {lasting} nodes are lasting: each run kept the constraints for {budget(region)}.")
    curves = {"cost": history.cost, "violation": history.violation, "region": history.region}
    counts = {"nodes": size, "efr": inside, "lasting": lasting, "unknown": unknown}
    return lines, {"method": solution.method, **counts, "history": curves}


def compared(comparison: Comparison) -> tuple[list[str], dict[str, Any]]:
    columns = comparison.names, comparison.share, comparison.cost, comparison.violations, comparison.step_time
    entries = list(zip(*columns, strict=True))
    rows = [(name, f"{s:.1%}", f"{c:.6g}", str(v), f"{1e6 * t:.2f}") for name, s, c, v, t in entries]
    starts, common = len(comparison.starts), int(comparison.common.sum())
    lines = [
        f"{comparison.problem.name or 'Comparison'}: {starts} starts in the largest EFR",
        "",
        *table([("method", "region", "cost", "violations", "µs a step"), *rows]),
        "",
        f"The cost is the mean over the {common} starts that are in every region.",
        *comparison.failures,
    ]
    keys = ("method", "share", "cost", "violations", "step_time")
    methods = [dict(zip(keys, entry, strict=True)) for entry in entries]
    return lines, {"starts": starts, "common": common, "methods": methods, "failures": comparison.failures}
