"""`feasym consensus`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from feasym._cli import options as o
from feasym._cli.output import file_stem, report, table
from feasym.symbolic.errors import SolverError, located

if TYPE_CHECKING:
    from feasym.solvers.consensus.result import ConsensusSolution


def command(
    model: o.Model,
    method: Annotated[
        str | None, o.text_option("costate|actor-critic|paper", "How to learn.  [default: costate]")
    ] = None,
    gain: Annotated[str | None, o.text_option("K[,K...]", "Run u = -K δ and learn nothing.")] = None,
    feedforward: Annotated[str | None, o.text_option("TIME", "With a gain, cancel the memory of the start.")] = None,
    deadline: Annotated[str | None, o.text_option("TIME", "By when the followers must agree.")] = None,
    starts: Annotated[str | None, o.text_option("N", "Train on this many random starts too.")] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="For random weights and starts.")] = 0,
    learning_rate: Annotated[str | None, o.text_option("NUMBER", "Of the method paper.  [default: 0.01]")] = None,
    samples: Annotated[str | None, o.text_option("N|all", "How many times to keep.  [default: 20001]")] = None,
    baselines: Annotated[bool, typer.Option(help="Run no control and the best common gain too.")] = True,
    settings: o.Settings = None,
    out: o.Out = o.DEFAULT_OUT,
    picture: o.Format = "png",
    csv: o.Csv = False,
    as_json: o.Json = False,
) -> None:
    """Learn how a network's followers can track its leader. A missed deadline gives status 1."""
    from feasym._saving import save
    from feasym.solvers.consensus.api import solve_consensus

    problem, picture = o.load(model, settings), o.picture_format(picture)

    def number(text: str | None, option: str) -> float | None:
        with located(option):
            return None if text is None else problem.plant.number(text)

    named: dict[str, Any] = {"method": method, "deadline": deadline, "feedforward": feedforward}
    named["learning_rate"] = learning_rate
    failure = None
    try:
        solution = solve_consensus(
            problem,
            gain=None if gain is None else o.numbers(gain, problem, "--gain"),
            starts=number(starts, "--starts"),
            samples=samples if samples == "all" else number(samples, "--samples"),  # type: ignore[arg-type]
            seed=seed,
            **named,
        )
    except SolverError as error:
        failure, solution = error, error.diagnostics
    stem = file_stem(model, "consensus", **named, gain=gain, starts=starts, seed=seed, samples=samples, set=settings)
    beside = {"best_gain": solution.best_gain, "uncontrolled": solution.uncontrolled} if baselines else {}
    files = [save(solution, out / f"{stem}.{picture}", baselines=baselines)]
    files += [save(solution, out / f"{stem}.{suffix}") for suffix in ["npz", "csv"][: 1 + csv]]
    report(as_json, _lines(solution, baselines), _facts(solution) | {k: vars(v) for k, v in beside.items()}, files)
    if failure:
        raise failure


def _lines(solution: "ConsensusSolution", baselines: bool) -> list[str]:
    def row(name: str, run: Any) -> list[str]:
        time = "none" if run.consensus_time is None else f"{run.consensus_time:.4g}"
        return [name, "diverges" if run.cost == float("inf") else f"{run.cost:.6g}", time, f"{run.events:,}"]

    rows = [["control", "cost", "consensus at", "events"], row(solution.method, solution.trajectory)]
    if baselines:
        best = solution.best_gain
        size = f" ({best.gain.item():.3g})" if best.gain.size == 1 else ""
        rows += [row(f"best common gain{size}", best), row("no control", solution.uncontrolled)]
    lines = [solution.problem.name or "Network", "", *table(rows), ""]
    if solution.shortest_gap is not None:
        lines.append(
            f"The shortest gap between events is {solution.shortest_gap:g}; a step is {solution.trajectory.step:g}."
        )
    if len(solution.agreed) > 1:
        lines.append(f"The policy agrees from {solution.agreed.sum()} of its {len(solution.agreed)} training starts.")
    if solution.consensus_time is None:
        lines.append("The followers do not reach consensus in this run.")
    return lines


def _facts(solution: "ConsensusSolution") -> dict[str, Any]:
    run = solution.trajectory
    facts = {key: getattr(run, key) for key in ("cost", "consensus_time", "events", "shortest_gap", "diverged_at")}
    return {"model": solution.problem.name, "method": solution.method, **facts, "agreed": solution.agreed}
