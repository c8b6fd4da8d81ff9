"""Saving and loading, in the format that the file's suffix names."""

from os import PathLike
from pathlib import Path
from typing import Any

from feasym import _archive
from feasym._files import atomic
from feasym._kinds import handler
from feasym._tables import write_csv
from feasym.symbolic import model_file
from feasym.symbolic.plant import Plant
from feasym.symbolic.problem import Problem

PICTURES = ("png", "svg", "pdf")


def save(result: Any, path: str | PathLike[str], **plot_options: Any) -> Path:
    """Write a problem's model file, or a result: a picture (.png, .svg, .pdf), a table (.csv), or else an archive."""
    path = Path(path).expanduser()
    suffix = path.suffix.lower().removeprefix(".")
    with atomic(path) as file:
        if isinstance(result, Plant | Problem):
            file.write(model_file.dumps(result if isinstance(result, Problem) else Problem(result)).encode())
        elif suffix in PICTURES:
            from feasym._plot import write_picture

            write_picture(result, file, suffix, **plot_options)
        elif suffix == "csv":
            write_csv(handler(result, "table")(result), file)
        else:
            _archive.write(result, file)
    return path


def load_result(path: str | PathLike[str]) -> Any:
    """What `save` wrote to an archive or a model file. Reading runs no code from the file."""
    path = Path(path).expanduser()
    return model_file.read(path) if path.suffix.lower() == ".toml" else _archive.read(path)
