"""Saving and loading, in the format that the file's suffix names."""

from os import PathLike
from pathlib import Path
from typing import Any

from feasym._files import atomic
from feasym._storage import archive
from feasym._storage.kinds import handler
from feasym._storage.tables import write_csv
from feasym.symbolic import model_file
from feasym.symbolic.errors import ModelError, shorten
from feasym.symbolic.plant import Plant
from feasym.symbolic.problem import Problem

PICTURES = ("png", "svg", "pdf")
_FOREIGN = ("eps", "gif", "html", "jpeg", "jpg", "json", "tif", "tiff", "txt", "webp", "xls", "xlsx")


def save(result: Any, path: str | PathLike[str], **plot_options: Any) -> Path:
    """Write a problem's model file, or a result: a picture (.png, .svg, .pdf), a table (.csv), or else an archive.

    A .mat file holds either, for MATLAB and Octave.
    """
    path, suffix = _located(path)
    result = Problem(result) if isinstance(result, Plant) else result
    if isinstance(result, Problem) and suffix in (*PICTURES, "csv", "npz"):
        raise ModelError(f"{path.name}: a problem is saved as its model file; end the name in .toml, or in .mat.")
    if not isinstance(result, Problem) and suffix == "toml":
        raise ModelError(f"{path.name}: a model file holds only a problem; save result.problem, or end it in .npz.")
    if suffix in _FOREIGN and not isinstance(result, Problem):
        raise ModelError(f"{path.name}: feasym writes no .{suffix}; end it in .png, .svg, .pdf, .csv, .mat or .npz.")
    with atomic(path) as file:
        if suffix == "mat":
            from feasym._bridges import matlab

            matlab.write(result, file)
        elif isinstance(result, Problem):
            file.write(model_file.dumps(result).encode())
        elif suffix in PICTURES:
            from feasym._plot import write_picture

            write_picture(result, file, suffix, **plot_options)
        elif suffix == "csv":
            write_csv(handler(result, "table")(result), file)
        else:
            archive.write(result, file)
    return path


def load_result(path: str | PathLike[str]) -> Any:
    """What `save` wrote to an archive or a model file. Reading runs no code from the file."""
    path, suffix = _located(path)
    if suffix in (*PICTURES, "csv", "mat"):
        raise ModelError(f"{path.name}: a .{suffix} file is for other programs; give the result's .npz archive.")
    return model_file.read(path) if suffix == "toml" else archive.read(path)


def _located(path: object) -> tuple[Path, str]:
    if not isinstance(path, str | PathLike):
        raise ModelError(f'path: got {shorten(repr(path))}, but it must be a file\'s name, such as "map.npz".')
    found = Path(path).expanduser()
    return found, found.suffix.lower().removeprefix(".")
