"""Logs as people save them: CSV, NumPy and MATLAB files with the model's names as columns."""

import csv
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from feasym._tables import Columns
from feasym.solvers.core.arrays import Floats
from feasym.solvers.hjb.data import MAX_SAMPLES, Log
from feasym.symbolic.errors import ModelError, choice, located, shorten
from feasym.symbolic.parsing import fold
from feasym.symbolic.plant import Plant
from feasym.symbolic.problem import Problem, require_problem

_SEPARATORS = ",;\t| "
_LINES_BEFORE_HEADER = 200
_ROWS_AT_ONCE = 50_000
_HEADING = re.compile(r"(?P<name>.*?)(?:\s*[(\[{](?P<unit>.*)[)\]}]|(?:\s*/\s*|\s+in\s+)(?P<after>.+))?", re.DOTALL)
_COMMENT = re.compile(r"%|#(?![A-Z/0]+[!?]|N/A|NV$|#+$)")  # but not a spreadsheet's error value
_SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0, "min": 60.0, "h": 3600.0, "d": 86400.0}
_SPELLINGS = {
    spelling: unit
    for unit, *spellings in (
        ("us", "μs", "microsecond"),
        ("ms", "msec", "millisecond"),
        ("s", "sec", "second"),
        ("min", "minute"),
        ("h", "hr", "hour"),
        ("d", "day"),
        ("rad", "radian"),
        ("deg", "degree", "°"),
    )
    for spelling in spellings
}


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
        unit = None if time_unit is None else choice(_unit(time_unit), _SECONDS)
    path = Path(path).expanduser()
    with located(path.name):
        try:
            if path.suffix.lower() in (".npz", ".mat"):
                table, run = _from_arrays(_arrays(path), plant)
            else:
                # Only the model's names and the numbers matter, so a title in another encoding does no harm.
                with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
                    table, run = _from_text(file, plant, unit)
        except OSError as error:
            raise ModelError(f"cannot read it ({error.strerror or error}); give the path of a log.") from None
        except csv.Error as error:
            raise ModelError(f"it is not a table ({error}); save it as CSV.") from None
        n = len(plant.x)
        return Log(table[:, 0], table[:, 1 : n + 1], table[:, n + 1 :], run, hold, tuple(_names(plant)[1:]))


def log_columns(log: Log) -> Iterator[Columns]:
    names = log.names or [f"{letter}{k + 1}" for letter, a in (("x", log.x), ("u", log.u)) for k in range(a.shape[1])]
    for start in range(0, len(log), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        variables = zip(names, [*log.x[rows].T, *log.u[rows].T], strict=True)
        yield [("time" if "t" in names else "t", log.t[rows]), *variables, ("run", log.run[rows])]


def _names(plant: Plant) -> list[str]:
    """The columns that a log must have. The time comes first."""
    names = [variable.name for variable in plant.states + plant.inputs]
    return ["time" if "t" in names else "t", *names]


def _heading(cell: str) -> tuple[str, str]:
    """A column's name and its unit."""
    parts = _HEADING.fullmatch(fold(cell).strip().lstrip("#%'").strip())
    assert parts is not None
    return parts["name"], (parts["unit"] or parts["after"] or "").strip()


def _loose(name: str) -> str:
    return re.sub(r"[\s_-]+", "", name.casefold())


def _unit(text: str) -> str:
    parts = re.sub(r"[\s*·⋅.^()\[\]]", "", fold(text).casefold()).split("/")
    return "/".join(_SPELLINGS.get(part.removesuffix("s"), _SPELLINGS.get(part, part)) for part in parts)


def _find(headings: Sequence[str], names: Sequence[str]) -> list[list[int]]:
    """The columns that each name could be. Exact spellings come first, so that `t` and `T` stay apart."""
    found, wanted = [_heading(cell)[0] for cell in headings], [fold(name) for name in names]

    def places(name: str) -> list[int]:
        spellings = {"t", "time"} if name == wanted[0] else {_loose(name)}
        exact = [index for index, cell in enumerate(headings) if name in (found[index], fold(cell).strip())]
        return exact or [index for index, each in enumerate(found) if each not in wanted and _loose(each) in spellings]

    return [places(name) for name in wanted]


def _places(headings: Sequence[str], plant: Plant) -> tuple[list[int], int | None]:
    """Where the needed columns are, and where `run` is."""
    names = _names(plant)
    *needed, run = _find(headings, [*names, "run"])
    if missing := [name for name, places in zip(names, needed, strict=True) if not places]:
        raise ModelError(
            f'there is no column {", ".join(missing)} among "{shorten(", ".join(headings))}"; '
            f"give a header with {', '.join(names)}, in UTF-8."
        )
    for name, places in zip([*names, "run"], [*needed, run], strict=True):
        if len(places) > 1:
            raise ModelError(f"columns {places[0] + 1} and {places[1] + 1} both stand for {name}; rename one.")
    if len({places[0] for places in needed}) < len(needed):
        raise ModelError(f"one column could be two of {', '.join(names)}; spell the names as the model does.")
    return [places[0] for places in needed], run[0] if run and "run" not in names else None


def _rows(lines: Any, separator: str) -> Any:
    if separator == " ":  # a unit in brackets belongs to the name before it
        lines = (re.sub(r"\s+(?=[(\[{])", "", line.strip()).replace("\t", " ") for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _header(file: TextIO, plant: Plant) -> tuple[list[str], str, int]:
    """The line and the separator that give most of the names, with the file left just after that line."""
    best: tuple[int, list[str], str, int] = (-1, [], ",", 0)
    names = _names(plant)
    for number, line in enumerate(islice(file, _LINES_BEFORE_HEADER), 1):
        for separator in _SEPARATORS:
            cells: list[str] = next(_rows([line.lstrip("#% ")], separator), [])
            if (count := sum(map(bool, _find(cells, names)))) > best[0]:
                best = (count, cells, separator, number)
        if best[0] == len(names):
            break
    return best[1:]


def _from_text(file: TextIO, plant: Plant, time_unit: str | None) -> tuple[Floats, Any]:
    headings, separator, line = _header(file, plant)
    (places, run_at), names = _places(headings, plant), _names(plant)
    units = [_heading(headings[place])[1] for place in places]
    reader, numbers, restarts = _rows(file, separator), _Numbers(names), 0
    runs: list[int] = []
    labels: dict[tuple[int, str], int] = {}
    for cells in reader:
        row = line + reader.line_num
        if not "".join(cells).strip() or _COMMENT.match(cells[0]):
            continue
        if cells == headings:  # two files, one after the other
            restarts += 1
            continue
        if "".join(cells[len(headings) :]).strip():
            raise ModelError(
                f"row {row} has {len(cells)} values for {len(headings)} columns; "
                "if its commas are decimal, separate the columns with semicolons."
            )
        cells += [""] * (len(headings) - len(cells))
        values = [cells[place] for place in places]
        if not runs and not any(units) and _unit(values[0]) in (*_SECONDS, "-") and _is_text(values):
            units = values
            continue
        if not (label := "0" if run_at is None else cells[run_at].strip()):
            raise ModelError(f"row {row}, column run: the value is missing; fill it in.")
        runs.append(labels.setdefault((restarts, label), len(labels)))
        numbers.add(row, values)
    table, run = numbers.finished(np.array(runs, int), len(plant.u)), np.array(runs, int)
    table[:, 0] *= _time_factor(units[0], time_unit)
    _require_units(units[1:], plant)
    return table, run


class _Numbers:
    """Cells of text turned into numbers a block at a time, so that a long log is never held as text."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names, self.count = names, 0
        self.cells: list[str] = []
        self.rows: list[int] = []
        self.blocks: list[Floats] = []
        self.marks: dict[str, str] = {}  # where each decimal mark was first seen

    def add(self, row: int, values: list[str]) -> None:
        self.rows.append(row)
        self.cells += values
        if len(self.rows) % _ROWS_AT_ONCE == 0:
            self._convert()

    def finished(self, run: Any, inputs: int) -> Floats:
        self._convert()
        table = np.concatenate(self.blocks).reshape(-1, len(self.names))
        if len(table) < 2:
            raise ModelError(f"it has {len(table)} rows of numbers under its header; give a longer log.")
        # A held input has no value at the end of its run, and the one before serves.
        ends = np.flatnonzero((np.diff(run, append=-1) != 0) & (np.diff(run, prepend=-1) == 0))
        ends = ends[np.isnan(table[ends, -inputs:]).all(1)]
        table[ends, -inputs:] = table[ends - 1, -inputs:]
        if np.isnan(table).any():
            raise ModelError(f"{self._place(int(np.isnan(table).argmax()))}: the value is missing; remove that row.")
        return table

    def _place(self, index: int) -> str:
        return f"row {self.rows[index // len(self.names)]}, column {self.names[index % len(self.names)]}"

    def _convert(self) -> None:
        if len(self.rows) > MAX_SAMPLES:
            raise ModelError(f"it has more than {MAX_SAMPLES:,} rows; give a part of it.")
        text = "\0".join(self.cells)
        for mark in ",.":
            if mark in text and mark not in self.marks:
                index = text.count("\0", 0, text.index(mark))
                self.marks[mark] = f'{self._place(self.count + index)} has "{shorten(self.cells[index])}"'
        plain = text.replace(",", ".").replace("−", "-").replace("_", "?").split("\0")
        try:
            values = np.array(plain, dtype=float)
        except ValueError:
            values = np.array([_number(cell) for cell in plain])
        values = values if len(values) == len(self.cells) else np.array([_number(cell) for cell in self.cells])
        for index in np.flatnonzero(~np.isfinite(values)).tolist():
            if cell := self.cells[index].strip():
                raise ModelError(
                    f'{self._place(self.count + index)}: "{shorten(cell)}" is not a finite number; '
                    "correct it or remove that row."
                )
        if len(self.marks) > 1:
            raise ModelError(f"{' but '.join(self.marks.values())}; use one decimal mark, and none for thousands.")
        self.blocks.append(values)
        self.count, self.cells = self.count + len(values), []


def _number(cell: str) -> float:
    try:
        return float(cell)
    except ValueError:
        return np.nan


def _is_text(cells: Sequence[str]) -> bool:
    return all(np.isnan(_number(cell.replace(",", "."))) or cell.strip() == "1" for cell in cells)


def _time_factor(logged: str, wanted: str | None) -> float:
    unit = _unit(logged)
    if unit not in _SECONDS or (wanted is None and unit == "s"):
        return 1.0
    if wanted is None:
        raise ModelError(f'its time is in {unit}; give the model\'s unit of time, as time_unit="s" or --time-unit s.')
    return _SECONDS[unit] / _SECONDS[wanted]


def _require_units(units: Sequence[str], plant: Plant) -> None:
    for logged, variable in zip(units, plant.states + plant.inputs, strict=True):
        unit, declared = _unit(logged), _unit(variable.unit)
        # Formulas take angles in radians, so degrees need the model's word.
        if unit.strip("-1") and unit != declared and (declared or unit.split("/")[0] in ("deg", "rpm")):
            raise ModelError(
                f'column {variable.name} is in "{shorten(logged)}", and the model has '
                + (f'"{variable.unit}"' if declared else "no unit for it")
                + "; convert the column, or give the model that unit."
            )


def _arrays(path: Path) -> dict[str, Any]:
    """The variables in a binary file, with the fields of each MATLAB struct or NumPy record among them."""
    from scipy.io.matlab import MatReadError, loadmat  # slow to import

    with path.open("rb") as file:
        try:
            if path.suffix.lower() == ".mat":
                found = loadmat(file, simplify_cells=True)
            else:
                found = dict(np.lib.npyio.NpzFile(file, allow_pickle=False))
        except NotImplementedError:
            raise ModelError("it is a MATLAB 7.3 file; save it again with the option -v7.") from None
        except (ValueError, TypeError, IndexError, EOFError, MatReadError, zipfile.BadZipFile, zlib.error):
            raise ModelError(f"it is cut off, or is not a {path.suffix} file of numbers; save it again.") from None
    fields = {}
    for value in found.values():
        for name in (
            value if isinstance(value, Mapping) else getattr(getattr(value, "dtype", None), "names", None) or ()
        ):
            fields[name] = value[name]
    return fields | {name: value for name, value in found.items() if not name.startswith("__")}


def _from_arrays(arrays: dict[str, Any], plant: Plant) -> tuple[Floats, Any]:
    """One array a name, or the matrices `x` and `u` with the variables in the model's order."""
    names = _names(plant)
    for key, variables in (("x", plant.states), ("u", plant.inputs)):
        (places, *named), keys = _find(list(arrays), [names[0], key, *(v.name for v in variables)])[1:], list(arrays)
        if len(places) == 1 and not all(named):
            matrix = np.atleast_2d(np.squeeze(arrays.pop(keys[places[0]])))
            matrix = matrix.T if matrix.shape[1] == len(variables) else matrix
            if matrix.ndim > 2 or len(matrix) != len(variables):
                raise ModelError(
                    f"{key} has the shape {matrix.shape}; give a column for each of {len(variables)} names."
                )
            arrays |= {variable.name: column for variable, column in zip(variables, matrix, strict=True)}
    places, run_at = _places(list(arrays), plant)
    values = list(arrays.values())
    columns: list[Floats] = []
    for name, place in zip(names, places, strict=True):
        column = np.squeeze(values[place])
        if column.ndim != 1 or column.dtype.kind not in "biuf":
            raise ModelError(f"{name} is not a vector of real numbers; save one number a sample.")
        if not np.isfinite(column).all():
            row = np.argmin(np.isfinite(column))
            raise ModelError(f"row {row + 1}, column {name}: {column[row]} is not a finite number; remove that row.")
        if columns and len(column) == len(columns[0]) - 1 > 0 and len(columns) > len(plant.x):
            column = np.append(column, column[-1])  # a held input has no last sample
        if columns and len(column) != len(columns[0]):
            raise ModelError(f"{name} has {len(column)} samples and the time has {len(columns[0])}; make them equal.")
        columns.append(column)
    return np.column_stack(columns).astype(float), None if run_at is None else values[run_at]
