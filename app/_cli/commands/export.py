"""`feasym export`."""

from typing import Annotated

from feasym._cli import options as o
from feasym._cli.output import file_stem, report


def command(
    model: o.Model,
    target: Annotated[str, o.text_option("numpy|casadi|c", "The language.  [default: numpy]")] = "numpy",
    settings: o.Settings = None,
    out: o.Out = o.DEFAULT_OUT,
    as_json: o.Json = False,
) -> None:
    """Write the model's functions and their derivatives as verified, stand-alone source files."""
    from feasym._export import export

    problem = o.load(model, settings)
    files = export(problem, out / file_stem(model, "export", target=target, set=settings), target=target)
    report(as_json, [f"{problem.name or model}: every function verified."], {"model": problem.name}, files)
