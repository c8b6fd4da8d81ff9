"""`feasym schema`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from feasym._cli import options as o
from feasym._cli.output import report
from feasym._files import atomic


def command(
    path: Annotated[
        Path | None, typer.Argument(metavar="[FILE]", help="The file to write, in place of printing.")
    ] = None,
    as_json: o.Json = False,
) -> None:
    """Print the JSON Schema of model files, for an editor."""
    from feasym.symbolic.schema import json_schema

    text = json.dumps(json_schema(), indent=2)
    if path is None:
        print(text)
        return
    with atomic(path) as file:
        file.write(f"{text}\n".encode())
    report(as_json, [f"Start a model file with the line: #:schema {path.resolve().as_uri()}"], {}, [path])
