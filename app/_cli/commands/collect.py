"""`feasym collect`."""

from typing import Annotated, Any

import typer

from feasym._cli import options as o
from feasym._cli.output import file_stem, report


def command(
    model: o.Model,
    seed: o.Seed = 0,
    runs: Annotated[int | None, o.text_option("N", "How many runs.  [default: 2000]")] = None,
    samples: Annotated[int | None, o.text_option("N", "Samples in each run.  [default: 49]")] = None,
    duration: Annotated[str | None, o.text_option("TIME", "The length of each run.")] = None,
    frequency: Annotated[str | None, o.text_option("NUMBER", "The exploration's highest, in radians.")] = None,
    amplitude: Annotated[str | None, o.text_option("A[,A...]", "The exploration's root mean square.")] = None,
    noise: Annotated[str | None, o.text_option("S[,S...]", "The sensors' standard deviation.")] = None,
    policy: Annotated[
        list[str] | None, o.text_option("EXPRESSION", "A feedback to explore around, one an input.")
    ] = None,
    hold: Annotated[bool, typer.Option("--hold", help="Hold each input until the next sample.")] = False,
    settings: o.Settings = None,
    out: o.Out = o.DEFAULT_OUT,
    as_json: o.Json = False,
) -> None:
    """Explore a model from random states, and write a log that "feasym learn" reads."""
    from feasym._saving import save
    from feasym.solvers.hjb.data import collect

    problem = o.load(model, settings)
    keys = {"runs": runs, "samples": samples, "duration": duration, "frequency": frequency, "policy": policy}
    sizes = {"amplitude": amplitude, "noise": noise}
    given: dict[str, Any] = {key: value for key, value in keys.items() if value is not None}
    given |= {key: o.numbers(text, problem, f"--{key}") for key, text in sizes.items() if text is not None}
    log = collect(problem, seed=seed, hold=hold, **given)
    path = save(log, out / f"{file_stem(model, 'log', seed=seed, **keys, **sizes, hold=hold, set=settings)}.csv")
    facts = {"model": problem.name, "samples": len(log), "runs": log.run[-1] + 1}
    report(as_json, [f"{problem.name or 'Log'}: {len(log):,} samples in {facts['runs']:,} runs."], facts, [path])
