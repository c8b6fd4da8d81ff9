"""Any problem or result as a notebook displays it: a few lines of text, and its formulas as LaTeX."""

from typing import Any

from feasym._storage.kinds import is_a
from feasym._summaries import maps, proofs
from feasym._summaries.runs import run_lines
from feasym.solvers.feasibility.result import FeasibilityMap
from feasym.solvers.loop.trajectory import Trajectory
from feasym.symbolic.mpc import MPC
from feasym.symbolic.plant import Plant
from feasym.symbolic.problem import Problem


def summary(subject: Any) -> str:
    match subject:
        case Plant():
            lines = _problem(Problem(subject))
        case Problem():
            lines = _problem(subject)
        case FeasibilityMap() if subject.labels.size:
            lines = maps.summarise([subject], [])[0]
            lines += proofs.summary(subject)[0] if is_a(subject, "CertifiedMap", "CertifiedEFR") else []
        case Trajectory():
            lines = run_lines(subject) + ([f"The run {subject.reason}."] if subject.reason else [])
        case _:
            lines = [repr(subject), *([str(subject)] if str(subject) not in repr(subject) else [])]
            if is_a(subject, "ConstrainedSolution", "Tuning") and subject.region.by_trend:
                lines.append(maps.BY_TREND)
    return "\n".join(lines)


def typeset(subject: Any) -> str:
    """The formulas, or nothing."""
    if isinstance(subject, MPC):
        return f"$${_program(subject)}$$"
    return subject._repr_latex_() if isinstance(subject, Plant | Problem) else ""


def _problem(problem: Problem) -> list[str]:
    plant = problem.plant
    step = "" if plant.step is None else f", step {plant.dt:g}"
    windows = (
        f"{state.title} from {low:g} to {high:g}" + ", periodic" * state.periodic
        for state, (low, high) in zip(plant.states, plant.window, strict=True)
    )
    return [
        f"{problem.name or 'Plant'}: {plant.kind}{step}",
        f"Window: {'; '.join(windows)}",
        *([repr(problem.mpc)] if problem.mpc else []),
    ]


def _program(mpc: MPC) -> str:
    """A key that is an expression of parameters shows as its letter."""

    def shown(value: Any, letter: str) -> str:
        return letter if isinstance(value, str) else f"{value:g}"

    horizon, steps = shown(mpc.horizon, "N"), shown(mpc.steps, "n") if mpc.steps else shown(mpc.horizon, "N")
    cost, each = rf"\sum_{{0 \le i < {horizon}}} \ell(x_i, u_i) + V_f(x_{{{horizon}}})", rf", \quad 1 \le i \le {steps}"
    if mpc.form == "soft":
        cost += " + " + shown(mpc.weight, "w") + r" \sum_i s_i"
        row = rf"h(x_i) \le s_i, \quad s_i \ge 0{each}"
    elif mpc.form == "barrier":
        decay = "(1 - " + shown(mpc.rate, r"\lambda") + ")"
        last = rf"h(x_{{{steps}}}) \le {decay}^{{{steps}}} \, h(x_0)"
        row = last if mpc.rows == "last" else rf"h(x_i) \le {decay} \, h(x_{{i-1}}){each}"
    else:
        row = rf"h(x_i) \le 0{each}"
    lines = [rf"\min_u \quad & {cost}", r"\text{with} \quad & x_{i+1} = F(x_i, u_i)", f"& {row}"]
    lines += [rf"& x_{{{horizon}}} \in X_f"] * bool(mpc.terminal)
    return r"\begin{aligned}" + r" \\ ".join(lines) + r"\end{aligned}"
