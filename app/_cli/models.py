"""`feasym models`, `show` and `new`."""

import tomllib
from importlib.resources import files
from pathlib import Path
from typing import Annotated

import typer

from feasym._cli import options as o
from feasym._cli.output import report
from feasym._files import atomic
from feasym.models import built_in, locate
from feasym.symbolic.errors import ModelError, visible


def list_models(as_json: o.Json = False) -> None:
    """List the built-in models."""
    names = {key: tomllib.loads(path.read_text(encoding="utf-8"))["name"] for key, path in built_in().items()}
    width = max(map(len, names))
    report(as_json, [f"{key:{width}}   {name}" for key, name in names.items()], {"models": names})


def show(model: o.Model, settings: o.Settings = None, as_json: o.Json = False) -> None:
    """Check a model and print it as feasym reads it."""
    from feasym.symbolic.model_file import dumps
    from feasym.symbolic.seams import seam_notes

    text = dumps(problem := o.load(model, settings))
    report(
        as_json,
        [text.rstrip(), *(f"# {visible(note)}" for note in seam_notes(problem))],
        {"model": tomllib.loads(text)},
    )


def new(
    path: Annotated[Path, typer.Argument(metavar="FILE", help="The file to write.")] = Path("model.toml"),
    like: Annotated[str | None, o.text_option("MODEL", "Copy this model in place of the starter.", "--from")] = None,
    as_json: o.Json = False,
) -> None:
    """Write a commented model file to start from."""
    path = path if path.suffix or path.is_dir() else path.with_suffix(".toml")
    if path.exists():
        raise ModelError(f"{path} is there already; give another name.")
    source = locate(like) if like else files("feasym._cli") / "starter.toml"
    with atomic(path) as file:
        file.write(source.read_bytes())
    report(as_json, [f"Edit it, then run: feasym map {path}"], {}, [path])
