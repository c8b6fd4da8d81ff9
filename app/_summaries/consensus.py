"""The summary of a consensus solution."""

from typing import Any

from feasym._summaries.columns import table
from feasym.solvers.consensus.result import ConsensusSolution

COLUMNS = ("control", "cost", "consensus at", "events")


def summary(solution: ConsensusSolution, baselines: bool) -> tuple[list[str], dict[str, Any]]:
    beside = {"best_gain": vars(solution.best_gain), "uncontrolled": vars(solution.uncontrolled)} if baselines else {}
    return _lines(solution, baselines), _facts(solution) | beside


def rows(solution: ConsensusSolution, baselines: bool) -> list[list[str]]:
    """The solution's own run comes first."""

    def row(name: str, run: Any) -> list[str]:
        time = "none" if run.consensus_time is None else f"{run.consensus_time:.4g}"
        return [name, "diverges" if run.cost == float("inf") else f"{run.cost:.6g}", time, f"{run.events:,}"]

    found = [row(solution.method, solution.trajectory)]
    if baselines:
        best = solution.best_gain
        size = f" ({best.gain.item():.3g})" if best.gain.size == 1 else ""
        found += [row(f"best common gain{size}", best), row("no control", solution.uncontrolled)]
    return found


def _lines(solution: ConsensusSolution, baselines: bool) -> list[str]:
    lines = [solution.problem.name or "Network", "", *table([COLUMNS, *rows(solution, baselines)]), ""]
    if solution.shortest_gap is not None:
        lines.append(
            f"The shortest gap between events is {solution.shortest_gap:g}; a step is {solution.trajectory.step:g}."
        )
    if len(solution.agreed) > 1:
        lines.append(f"The policy agrees from {solution.agreed.sum()} of its {len(solution.agreed)} training starts.")
    if solution.consensus_time is None:
        lines.append("The followers do not reach consensus in this run.")
    return lines


def _facts(solution: ConsensusSolution) -> dict[str, Any]:
    run = solution.trajectory
    facts = {key: getattr(run, key) for key in ("cost", "consensus_time", "events", "shortest_gap", "diverged_at")}
    return {"model": solution.problem.name, "method": solution.method, **facts, "agreed": solution.agreed}
