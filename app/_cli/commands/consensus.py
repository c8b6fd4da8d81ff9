"""`feasym consensus`."""

from typing import Annotated, Any

import typer

from feasym._cli import options as o
from feasym._cli.output import file_stem, report, saved
from feasym.symbolic.errors import SolverError, located


def command(
    model: o.Model,
    method: Annotated[
        str | None, o.text_option("costate|actor-critic|paper", "How to learn.  [default: costate]")
    ] = None,
    gain: Annotated[str | None, o.text_option("K[,K...]", "Run u = -K δ and learn nothing.")] = None,
    feedforward: Annotated[str | None, o.text_option("TIME", "With a gain, cancel the memory of the start.")] = None,
    deadline: Annotated[str | None, o.text_option("TIME", "By when the followers must agree.")] = None,
    starts: Annotated[str | None, o.text_option("N", "Train on this many random starts too.")] = None,
    seed: o.Seed = 0,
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
    from feasym._summaries.consensus import summary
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
    report(as_json, *summary(solution, baselines), saved(solution, out / stem, picture, csv, baselines=baselines))
    if failure:
        raise failure
