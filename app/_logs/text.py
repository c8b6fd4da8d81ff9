"""A log in a table of text."""

import csv
import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import accumulate, islice
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from feasym._logs.headings import (
    SECONDS,
    candidates,
    column_names,
    column_places,
    plain_unit,
    require_units,
    time_factor,
    unit_of,
)
from feasym.solvers.core.arrays import Floats
from feasym.solvers.hjb.data import MAX_SAMPLES
from feasym.symbolic.errors import ModelError, shorten
from feasym.symbolic.plant import Plant

MAX_LINE = 100_000
_SEPARATORS = ",;\t| "
_LINES_BEFORE_HEADER = 200
_ROWS_AT_ONCE = 50_000
_COMMENT = re.compile(r"%|```|#(?![A-Z/0]+[!?]|N/A|NV$|#+$)")  # but not a spreadsheet's error value
_GROUPED = re.compile(r"\s*[-+−]?[1-9]\d{0,2}(?:[,.'’\s]\d{3})+(?:[,.]\d+)?\s*")  # with thousands marks


def require_short(path: Path) -> None:
    """Counting the lines takes a small part of the time that reading them would."""
    if path.stat().st_size > MAX_SAMPLES:
        with path.open("rb") as file:
            lines = accumulate(block.count(b"\n") for block in iter(partial(file.read, 2**20), b""))
            if any(count > MAX_SAMPLES + _LINES_BEFORE_HEADER for count in lines):
                raise _too_long()


def _too_long() -> ModelError:
    return ModelError(f"it has more than {MAX_SAMPLES:,} rows; give a part of it.")


def _lines(file: TextIO) -> Iterator[str]:
    for line in iter(partial(file.readline, MAX_LINE + 1), ""):
        if len(line) > MAX_LINE:
            raise ModelError(f"it has a line of more than {MAX_LINE:,} characters; give a table with a row a sample.")
        yield line


def _rows(lines: Any, separator: str) -> Any:
    if separator == " ":  # a unit in brackets belongs to the name before it
        lines = (re.sub(r"\s+(?=[(\[{])", "", line.strip()).replace("\t", " ") for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _header(lines: Iterator[str], plant: Plant) -> tuple[list[str], str, int]:
    """The line and the separator that give most of the names, with `lines` left just after it."""
    best: tuple[int, list[str], str, int] = (-1, [], ",", 0)
    names = column_names(plant)
    for number, line in enumerate(islice(lines, _LINES_BEFORE_HEADER), 1):
        for separator in _SEPARATORS:
            cells: list[str] = next(_rows([line.lstrip("#% ")], separator), [])
            if (count := sum(map(bool, candidates(cells, names)))) > best[0]:
                best = (count, cells, separator, number)
        if best[0] == len(names):
            break
    return best[1:]


def from_text(file: TextIO, plant: Plant, time_unit: str | None) -> tuple[Floats, Any]:
    lines = _lines(file)
    headings, separator, line = _header(lines, plant)
    if not line:
        raise ModelError(f"it is empty; give a table with the columns {', '.join(column_names(plant))}.")
    (places, run_at), names = column_places(headings, plant), column_names(plant)
    units = [unit_of(headings[place], name) for place, name in zip(places, names, strict=True)]
    reader, numbers, restarts = _rows(lines, separator), _Numbers(names, separator), 0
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
        if not runs and not any(units) and plain_unit(values[0]) in (*SECONDS, "-") and _is_text(values):
            units = values
            continue
        if not (label := "0" if run_at is None else cells[run_at].strip()):
            raise ModelError(f"row {row}, column run: the value is missing; fill it in.")
        runs.append(labels.setdefault((restarts, label), len(labels)))
        numbers.add(row, values)
    table, run = numbers.finished(np.array(runs, int), len(plant.u)), np.array(runs, int)
    table[:, 0] *= time_factor(units[0], time_unit)
    require_units(units[1:], plant)
    return table, run


class _Numbers:
    """Cells of text turned into numbers a block at a time, so that a long log is never held as text."""

    def __init__(self, names: Sequence[str], separator: str) -> None:
        self.names, self.count = names, 0
        self.cells: list[str] = []
        self.rows: list[int] = []
        self.blocks: list[Floats] = []
        self.marks: dict[str, str] = {}  # where each decimal mark was first seen
        self.doubted = {",", "."} if separator == ";" else {","}  # marks that could all stand for thousands
        self.has_whole_numbers = False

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
        if self.has_whole_numbers and (doubted := self.doubted & self.marks.keys()):
            raise ModelError(
                f"{self.marks[doubted.pop()]}, which could be a decimal or thousands; "
                "take out marks of thousands, or give every number its decimals."
            )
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
            raise _too_long()
        text = "\0".join(self.cells)
        for mark in ",.":
            if mark in text and mark not in self.marks:
                index = text.count("\0", 0, text.index(mark))
                self.marks[mark] = f'{self._place(self.count + index)} has "{shorten(self.cells[index])}"'
        for mark in self.doubted & self.marks.keys():
            if not all(_GROUPED.fullmatch(cell) for cell in self.cells if mark in cell):
                self.doubted.remove(mark)
        if self.doubted & self.marks.keys() or not self.marks:
            self.has_whole_numbers |= any(cell.strip(" -").isdigit() for cell in self.cells)
        plain = text.replace(",", ".").replace("−", "-").replace("_", "?").split("\0")
        try:
            values = np.array(plain, dtype=float)
        except ValueError:
            values = np.array([_number(cell) for cell in plain])
        values = values if len(values) == len(self.cells) else np.array([_number(cell) for cell in self.cells])
        for index in np.flatnonzero(~np.isfinite(values)).tolist():
            if cell := self.cells[index].strip():
                remedy = (
                    "write it without marks of thousands"
                    if _GROUPED.fullmatch(cell)
                    else "correct it or remove that row"
                )
                raise ModelError(
                    f'{self._place(self.count + index)}: "{shorten(cell)}" is not a finite number; {remedy}.'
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
