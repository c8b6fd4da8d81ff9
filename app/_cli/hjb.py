"""What `feasym solve` and `feasym learn` share: the options of the iteration, and the files of a solution."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from feasym._cli import options as o
from feasym._cli.output import saved
from feasym.symbolic.errors import located

if TYPE_CHECKING:
    from feasym.solvers.hjb.result import HjbSolution
    from feasym.symbolic.problem import Problem

Degree = Annotated[str | None, o.text_option("N", "The value's degree.  [default: the cheapest up to 8]")]
Method = Annotated[str | None, o.text_option("bias_pi|policy_iteration|discounted", "[default: bias_pi]")]
Start = Annotated[list[str] | None, o.text_option("lqr|zero|EXPRESSION", "The first policy, one expression an input.")]
Gamma = Annotated[str | None, o.text_option("NUMBER", "A fixed γ.  [default: it follows the plant]")]
Thresholds = Annotated[str | None, o.text_option("LOW,HIGH", "Bias-PI's thresholds on V/Q.  [default: none]")]


def arguments(problem: Problem, **given: Any) -> dict[str, Any]:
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


def written(solution: HjbSolution, stem: Path, picture: str) -> list[Path]:
    """The picture, the result and the formulas."""
    from feasym._files import atomic

    files = saved(solution, stem, picture)
    lines = zip([solution.value_name, *solution.problem.plant.u], [solution.value, *solution.policy], strict=True)
    with atomic(path := Path(f"{stem}.txt")) as file:
        file.write("".join(f"{name} = {formula}\n" for name, formula in lines).encode())
    return [*files, path]
