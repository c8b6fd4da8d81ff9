"""The built-in model files."""

from contextlib import suppress
from os import PathLike
from pathlib import Path

from feasym.symbolic.errors import ModelError, shorten, suggestion
lazy from feasym.symbolic.expressions import Expression
lazy from feasym.symbolic.problem import Problem


def built_in() -> dict[str, Path]:
    return {path.stem: path for path in sorted(Path(__file__).parent.glob("*.toml"))}


def locate(model: str | PathLike[str]) -> Path:
    """The file that a path or a built-in name stands for. A file of the user's wins."""
    if not isinstance(model, str | PathLike):
        raise ModelError(f"got {shorten(repr(model))}, but a model is a built-in name or the path of a file.")
    nearby: list[str] = []
    with suppress(OSError, ValueError, RuntimeError):  # text that cannot be a path at all
        path = Path(model).expanduser()
        if path.is_file():
            return path
        nearby = [str(other) for other in path.parent.glob("*.toml")]
    name, known = str(model).casefold().replace("-", "_"), built_in()
    if name in known:
        return known[name]
    hint = suggestion(name, [*known, *nearby])
    raise ModelError(
        f'"{shorten(model, 200)}" is neither a file nor a built-in model{hint}; "feasym models" lists those.'
    )


def load(model: str | PathLike[str], /, **parameters: Expression) -> Problem:
    """The problem in a model file or a built-in model, with other values for some of its parameters."""
    from feasym.symbolic.model_file import read

    return read(locate(model), parameters)
