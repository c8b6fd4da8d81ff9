"""The `feasym` command. Each command imports the heavy libraries only when it runs."""

import io
import os
import sys
from pkgutil import iter_modules, resolve_name
from typing import Annotated, Any, NoReturn

import typer

from feasym import __version__
from feasym._cli import commands, models
from feasym.symbolic.errors import ModelError, SolverError

_INTERRUPTED = 130
_FIRST = ("largest", "map", "report", "simulate")

app = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
_COMMANDS: dict[str, Any] = {"new": models.new, "models": models.list_models, "show": models.show} | {
    module.name: resolve_name(f"{commands.__name__}.{module.name}:command")
    for module in sorted(iter_modules(commands.__path__), key=lambda module: module.name not in _FIRST)
}
for _name, _command in _COMMANDS.items():
    app.command(_name, short_help=(_command.__doc__ or "").splitlines()[0].partition(". ")[0].rstrip("."))(_command)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"feasym {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Map where a controller can be trusted. Start with: feasym map braking"""


def main() -> None:
    """Exit status: 0 done, 1 the solver failed, 2 bad input, 130 interrupted."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="feasym")
    except SystemExit as stop:
        if stop.code == _INTERRUPTED:  # do not wait for threads that are deep in compiled code
            sys.stdout.flush()
            os._exit(_INTERRUPTED)
        raise
    except ModelError as error:
        _fail(str(error), 2)
    except MemoryError:
        _fail("There is not enough memory for this job; use a smaller grid or a shorter horizon.", 2)
    except SolverError as error:
        _fail(str(error), 1)


def _fail(message: str, status: int) -> NoReturn:
    print(message, file=sys.stderr)
    sys.exit(status)
