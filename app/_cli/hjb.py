"""What `feasym solve` and `feasym learn` share: the options of the iteration, and the summary of a solution."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from feasym._cli import options as o
from feasym.symbolic.errors import located, shorten

if TYPE_CHECKING:
    from feasym.solvers.hjb.result import HjbSolution
    from feasym.symbolic.problem import Problem

Degree = Annotated[str | None, o.text_option("N", "The value's degree.  [default: the cheapest up to 8]")]
Method = Annotated[str | None, o.text_option("bias_pi|policy_iteration|discounted", "[default: bias_pi]")]
Start = Annotated[list[str] | None, o.text_option("lqr|zero|EXPRESSION", "The first policy, one expression an input.")]
Gamma = Annotated[str | None, o.text_option("NUMBER", "A fixed γ.  [default: it follows the plant]")]
Thresholds = Annotated[str | None, o.text_option("LOW,HIGH", "Bias-PI's thresholds on V/Q.  [default: none]")]

_WIDTH = 400


def arguments(problem: "Problem", **given: Any) -> dict[str, Any]:
    """The options that were given, as the solvers take them."""
    found = {key: value for key, value in given.items() if value is not None}
    if "degree" in found:
        with located("--degree"):
            found["degree"] = problem.plant.number(found["degree"])
    if "thresholds" in found:
        found["thresholds"] = o.numbers(found["thresholds"], problem, "--thresholds")
    if len(found.get("start", ())) == 1:
        (found["start"],) = found["start"]
    return found


def written(solution: "HjbSolution", stem: Path, picture: str) -> list[Path]:
    """The picture, the result and the formulas."""
    from feasym._files import atomic
    from feasym._saving import save

    files = [save(solution, f"{stem}.{suffix}") for suffix in (picture, "npz")]
    lines = zip([solution.value_name, *solution.problem.plant.u], [solution.value, *solution.policy], strict=True)
    with atomic(path := Path(f"{stem}.txt")) as file:
        file.write("".join(f"{name} = {formula}\n" for name, formula in lines).encode())
    return [*files, path]


def summary(solution: "HjbSolution", as_json: bool) -> tuple[list[str], dict[str, Any]]:
    """The lines or the facts, whichever will be printed: both take long for large formulas."""
    return ([], _facts(solution)) if as_json else (_lines(solution), {})


def _facts(solution: "HjbSolution") -> dict[str, Any]:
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


def _lines(solution: "HjbSolution") -> list[str]:
    found, problem = solution.diagnostics, solution.problem
    assert found.runs is not None
    lines = [f"{problem.name or 'Solution'}: {solution.name}", ""]
    lines += [*(shorten(line, _WIDTH) for line in str(solution).splitlines()), ""]
    if reading := found.reading:
        lines.append(
            f"Read {reading.samples:,} samples in {reading.stretches:,} unbroken stretches as {reading.windows:,} "
            f"windows, with {'held' if reading.hold else 'smooth'} inputs."
            + (f" Left out {reading.dropped:,} more that fit no smooth plant." if reading.dropped else "")
        )
    if solution.method == "lqr":
        lines.append("No degree did better than LQR on the test runs.")
    else:
        residual = f"regression residual is {found.regression_residual:.2g}"
        residual = residual if reading else f"HJB residual is {found.hjb_residual:.2g}"
        lines.append(f"It {found.stop_reason} in {found.solves} solves. The relative {residual}.")
    runs = f"{found.runs.settled.sum()} of {len(found.runs.costs)} test runs reach the setpoint"
    runs += " on a plant fitted to the log" if reading else ""
    if found.lqr_runs is not None and found.lqr_runs.settled.any() and solution.method != "lqr":
        runs += f" ({found.lqr_runs.settled.sum()} under LQR), at {found.cost_over_lqr:.1%} of LQR's cost"
    lines.append(f"{runs}.")
    ranges = (f"{x} in [{low:.3g}, {high:.3g}]" for x, (low, high) in zip(problem.plant.x, found.domain, strict=True))
    lines.append(f"Its domain is {', '.join(ranges)}.")
    if problem.cost.saturation:
        lines.append(f"With the {problem.cost.saturation} saturation, the cost of the inputs is no longer quadratic.")
    return lines
