"""A log in a NumPy or a MATLAB file."""

import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from feasym._logs.headings import candidates, column_names, column_places
from feasym._storage.npz import read_arrays
from feasym.solvers.core.arrays import Floats
from feasym.symbolic.errors import ModelError
from feasym.symbolic.plant import Plant


def binary_variables(path: Path) -> dict[str, Any]:
    """The variables in a binary file, with the fields of each MATLAB struct or NumPy record among them."""
    found = _matlab(path) if path.suffix.lower() == ".mat" else read_arrays(path)
    fields = {}
    for value in found.values():
        for name in (
            value if isinstance(value, Mapping) else getattr(getattr(value, "dtype", None), "names", None) or ()
        ):
            fields[name] = value[name]
    return fields | {name: value for name, value in found.items() if not name.startswith("__")}


def _matlab(path: Path) -> dict[str, Any]:
    from scipy.io.matlab import MatReadError, loadmat  # slow to import

    with path.open("rb") as file:
        try:
            return loadmat(file, simplify_cells=True)
        except NotImplementedError:
            raise ModelError("it is a MATLAB 7.3 file; save it again with the option -v7.") from None
        except ValueError, TypeError, IndexError, EOFError, OSError, MemoryError, MatReadError, zlib.error:
            raise ModelError("it is cut off or damaged, or is not a .mat file of numbers; save it again.") from None


def from_arrays(arrays: dict[str, Any], plant: Plant) -> tuple[Floats, Any]:
    """One array a name, or the matrices `x` and `u` with the variables in the model's order."""
    names = column_names(plant)
    for key, variables in (("x", plant.states), ("u", plant.inputs)):
        (places, *named), keys = (
            candidates(list(arrays), [names[0], key, *(v.name for v in variables)])[1:],
            list(arrays),
        )
        if len(places) == 1 and not all(named):
            matrix = np.atleast_2d(np.squeeze(arrays.pop(keys[places[0]])))
            matrix = matrix.T if matrix.shape[1] == len(variables) else matrix
            if matrix.ndim > 2 or len(matrix) != len(variables):
                raise ModelError(
                    f"{key} has the shape {matrix.shape}; give a column for each of {len(variables)} names."
                )
            arrays |= {variable.name: column for variable, column in zip(variables, matrix, strict=True)}
    places, run_at = column_places(list(arrays), plant)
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
