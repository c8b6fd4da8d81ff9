"""Array types, and users' arrays checked on their way in."""

import random
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feasym.symbolic.errors import ModelError, located, shorten
from feasym.symbolic.plant import Plant

Floats = NDArray[np.float64]
Ints = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]


def as_states(given: Any, plant: Plant, what: str) -> Floats:
    """Finite states with the state on the last axis, from numbers or from a mapping of names."""
    names = ", ".join(state.name for state in plant.states)
    with located(what):
        if isinstance(given, Mapping):
            by_index = {plant.index(key, plant.states, "state"): value for key, value in given.items()}
            given = [plant.number(by_index[index]) for index in sorted(by_index)]
        try:
            states = np.atleast_1d(np.asarray(given, dtype=float))
        except TypeError, ValueError:
            raise ModelError(f"got {shorten(repr(given))}, but it must be numbers for {names}.") from None
        if states.shape[-1] != len(plant.states):
            raise ModelError(f"a state needs {len(plant.states)} values ({names}), but got {states.shape[-1]}.")
        if not np.isfinite(states).all():
            raise ModelError("it holds a NaN or an infinity; give finite states.")
    return states


def as_state(given: Any, plant: Plant, what: str) -> Floats:
    state = as_states(given, plant, what)
    if state.size != len(plant.states):
        raise ModelError(f"{what}: got an array of shape {state.shape}, but it must be one state.")
    return state.ravel()


def as_columns(given: Any, rows: int, count: int, source: str) -> Floats:
    """What a user's function returned for `count` states, as (rows, count). A copy, as it may reuse its array."""
    try:
        values = np.array(given.detach().cpu() if hasattr(given, "detach") else given, dtype=float)
    except TypeError, ValueError:
        raise ModelError(f"{source} returned {shorten(repr(given))}, but it must return an array of numbers.") from None
    if values.shape == (count,) and rows == 1:
        return values[None]
    if values.shape == (count, rows) or (source == "disturbance" and values.size == rows):
        return np.broadcast_to(values.reshape(-1, rows), (count, rows)).T
    raise ModelError(
        f"{source} returned the shape {values.shape} for {count} states; return {(count, rows)}, a row each."
    )


def fixed_uniform(rows: int, columns: int) -> Floats:
    """The same numbers in [0, 1) every time. Importing NumPy's generators takes as long as a small map."""
    draw = random.Random(0).random
    return np.array([draw() for _ in range(rows * columns)]).reshape(rows, columns)


def describe(names: Any, values: Any) -> str:
    """`d = 1, v = 2`."""
    return ", ".join(f"{name} = {value + 0.0:.6g}" for name, value in zip(names, values, strict=True))
