"""`feasym learn`."""

from pathlib import Path
from typing import Annotated

import typer

from feasym._cli import hjb
from feasym._cli import options as o
from feasym._cli.output import file_stem, report


def command(
    model: o.Model,
    logs: Annotated[list[Path], typer.Argument(metavar="LOG...", help="CSV, .npz or .mat files.")],
    degree: hjb.Degree = None,
    method: hjb.Method = None,
    hold: Annotated[
        bool | None, typer.Option(help="Whether inputs were held between samples.  [default: what fits better]")
    ] = None,
    time_unit: Annotated[
        str | None, o.text_option("UNIT", "The model's unit of time, to convert the log's to.")
    ] = None,
    form: Annotated[str | None, o.text_option("weak|paper", "The regression.  [default: weak]")] = None,
    window: Annotated[str | None, o.text_option("TIME", "How long each row integrates.")] = None,
    start: hjb.Start = None,
    gamma: hjb.Gamma = None,
    thresholds: hjb.Thresholds = None,
    settings: o.Settings = None,
    out: o.Out = o.DEFAULT_OUT,
    picture: o.Format = "png",
    as_json: o.Json = False,
) -> None:
    """Learn a near-optimal feedback law from logs alone. The model needs no [dynamics]."""
    from feasym._logs import read_log
    from feasym._summaries.hjb import summary
    from feasym.solvers.hjb.api import learn_hjb

    problem, picture = o.load(model, settings), o.picture_format(picture)
    data = [read_log(path, problem, hold, time_unit=time_unit) for path in logs]
    keys = {"degree": degree, "method": method, "form": form, "window": window, "start": start, "gamma": gamma}
    solution = learn_hjb(problem, data, **hjb.arguments(problem, **keys, thresholds=thresholds))
    read = {"log": [path.stem for path in logs], "hold": hold, "smooth": hold is False, "unit": time_unit}
    stem = file_stem(model, "learned", **read, **keys, thresholds=thresholds, set=settings)
    report(as_json, *summary(solution, as_json), hjb.written(solution, out / stem, picture))
