"""Logs as people save them: CSV, NumPy and MATLAB files with the model's names as columns."""

import csv
from collections.abc import Iterator
from os import PathLike
from pathlib import Path

from feasym._logs.binary import binary_variables, from_arrays
from feasym._logs.headings import SECONDS, column_names, plain_unit
from feasym._logs.text import from_text, require_short
from feasym._storage.tables import Columns
from feasym.solvers.hjb.data import Log
from feasym.symbolic.errors import ModelError, choice, located, shorten
from feasym.symbolic.problem import Problem, require_problem

_ROWS_AT_ONCE = 50_000


def read_log(
    path: str | PathLike[str], problem: Problem, hold: bool | None = None, *, time_unit: str | None = None
) -> Log:
    """The log in a text table, an .npz or a .mat file. Its columns are `t`, the model's names and optionally `run`.

    `hold` says whether inputs were held between samples. `time_unit` is the model's unit of time, such as "s"; it is
    needed only if the header gives the time in another unit than seconds.
    """
    plant = require_problem(problem).plant
    if not isinstance(path, str | PathLike):
        raise ModelError(f"got {shorten(repr(path))}, but a log is read from the path of a file.")
    with located("time_unit"):
        unit = None if time_unit is None else choice(plain_unit(time_unit), SECONDS)
    path = Path(path).expanduser()
    with located(path.name):
        try:
            if path.suffix.lower() in (".npz", ".mat"):
                table, run = from_arrays(binary_variables(path), plant)
            else:
                require_short(path)
                # Only the model's names and the numbers matter, so a title in another encoding does no harm.
                with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
                    table, run = from_text(file, plant, unit)
        except OSError as error:
            raise ModelError(f"cannot read it ({error.strerror or error}); give the path of a log.") from None
        except csv.Error as error:
            raise ModelError(f"it is not a table ({error}); save it as CSV.") from None
        n = len(plant.x)
        return Log(table[:, 0], table[:, 1 : n + 1], table[:, n + 1 :], run, hold, tuple(column_names(plant)[1:]))


def log_columns(log: Log) -> Iterator[Columns]:
    names = log.names or [f"{letter}{k + 1}" for letter, a in (("x", log.x), ("u", log.u)) for k in range(a.shape[1])]
    for start in range(0, len(log), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        variables = zip(names, [*log.x[rows].T, *log.u[rows].T], strict=True)
        yield [("time" if "t" in names else "t", log.t[rows]), *variables, ("run", log.run[rows])]
