"""The summary of an HJB solution."""

from dataclasses import asdict
from typing import Any

from feasym.solvers.hjb.result import HjbSolution
from feasym.symbolic.errors import shorten

_WIDTH = 400


def summary(solution: HjbSolution, as_json: bool) -> tuple[list[str], dict[str, Any]]:
    """The lines or the facts, whichever will be printed: both take long for large formulas."""
    return ([], _facts(solution)) if as_json else (_lines(solution), {})


def convergence(solution: HjbSolution) -> str:
    found = solution.diagnostics
    if solution.method == "lqr":
        return "No degree did better than LQR on the test runs."
    kind, residual = ("regression", found.regression_residual) if found.reading else ("HJB", found.hjb_residual)
    return f"It {found.stop_reason} in {found.solves} solves. The relative {kind} residual is {residual:.2g}."


def performance(solution: HjbSolution) -> str:
    found = solution.diagnostics
    assert found.runs is not None
    runs = f"{found.runs.settled.sum()} of {len(found.runs.costs)} test runs reach the setpoint"
    runs += " on a plant fitted to the log" if found.reading else ""
    if found.lqr_runs is not None and found.lqr_runs.settled.any() and solution.method != "lqr":
        runs += f" ({found.lqr_runs.settled.sum()} under LQR)"
        runs += f", at {found.cost_over_lqr:.1%} of LQR's cost" if found.cost_over_lqr >= 0 else ""
    return f"{runs}."


def _facts(solution: HjbSolution) -> dict[str, Any]:
    found = solution.diagnostics
    assert found.runs is not None
    return {
        "model": solution.problem.name,
        "method": solution.method,
        "degree": solution.degree,
        "value": str(solution.value),
        "policy": [str(formula) for formula in solution.policy],
        "setpoint": asdict(solution.setpoint),
        **{key: getattr(found, key) for key in ("stop_reason", "solves", "rank", "unknowns", "regression_residual")},
        **{key: getattr(found, key) for key in ("hjb_residual", "least_value", "domain", "cost_over_lqr")},
        "test_runs": len(found.runs.costs),
        "settled_runs": found.runs.settled.sum(),
        "reading": found.reading and asdict(found.reading),
        "trials": [asdict(trial) for trial in found.trials],
    }


def _lines(solution: HjbSolution) -> list[str]:
    found, problem = solution.diagnostics, solution.problem
    lines = [f"{problem.name or 'Solution'}: {solution.name}", ""]
    lines += [*(shorten(line, _WIDTH) for line in str(solution).splitlines()), ""]
    if reading := found.reading:
        lines.append(
            f"Read {reading.samples:,} samples in {reading.stretches:,} unbroken stretches as {reading.windows:,} "
            f"windows, with {'held' if reading.hold else 'smooth'} inputs."
            + (f" Left out {reading.dropped:,} more that fit no smooth plant." if reading.dropped else "")
        )
    lines += [convergence(solution), performance(solution)]
    ranges = (f"{x} in [{low:.3g}, {high:.3g}]" for x, (low, high) in zip(problem.plant.x, found.domain, strict=True))
    lines.append(f"Its domain is {', '.join(ranges)}.")
    if problem.cost.saturation:
        lines.append(f"With the {problem.cost.saturation} saturation, the cost of the inputs is no longer quadratic.")
    return lines
