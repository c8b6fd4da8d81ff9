"""`feasym convert`."""

from pathlib import Path
from typing import Annotated

import typer

from feasym._cli import options as o
from feasym._cli.output import report


def command(
    result: Annotated[Path, typer.Argument(metavar="RESULT", help="A saved result (.npz), or a model file.")],
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help="Each ends in .mat, .csv, .png, .svg or .pdf.")
    ],
    as_json: o.Json = False,
) -> None:
    """Write a saved result for MATLAB, as a table or as a picture."""
    from feasym._saving import PICTURES, load_result, save
    from feasym.symbolic.errors import choice, located

    for file in files:  # also keeps a pattern such as *.npz from writing one result over the others
        with located(f"{file}: the suffix", " "):
            choice(file.suffix.removeprefix("."), ("mat", "csv", *PICTURES))
    loaded = load_result(result)
    report(as_json, [], {}, [save(loaded, file) for file in files])
