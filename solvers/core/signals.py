"""Signals as functions of time."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import sympy as sp

from feasym.solvers.core.arrays import Floats
from feasym.solvers.core.model import Model
from feasym.symbolic.algebra import symbols_in
from feasym.symbolic.errors import ModelError, located, shorten
from feasym.symbolic.expressions import expression

Signals = Callable[[Floats], Floats]
"""From times to values, one row a signal."""


def checked_signals(given: Any, model: Model) -> Signals:
    """Each signal is a number, one value a step (the last holds on), an expression of t, or a function of time.

    Those left out stay at their nominal values.
    """
    plant = model.plant
    courses: dict[int, Callable[[Floats], Any]] = {}
    with located("signals"):
        if not isinstance(given, Mapping):
            raise ModelError(
                f'got {shorten(repr(given))}, but it must map names to values, such as {{"reference": 1}}.'
            )
        for key, value in given.items():
            courses[plant.index(key, plant.signals, "signal")] = _course(value, model)
    nominal = model.values[len(plant.parameters) :, None]

    def signals(times: Floats) -> Floats:
        values = np.repeat(nominal, len(times), 1)
        for index, course in courses.items():
            values[index] = course(times)
            if not np.isfinite(values[index]).all():
                raise ModelError(
                    f"signals: {plant.signals[index].name} is not finite near t = {times[0]:g}; give finite values."
                )
        return values

    return signals


def _course(value: Any, model: Model) -> Callable[[Floats], Any]:
    plant = model.plant
    if isinstance(value, str | sp.Basic):
        formula = expression(value, plant.scope)
        if others := symbols_in(plant.expand(formula)) - {plant.time, *plant.parameters}:
            raise ModelError(f'"{shorten(value)}" uses {min(map(str, others))}, but it may use only t and parameters.')
        kernel = model.kernel(model.lower([formula]))
        return lambda times: kernel(np.zeros((len(plant.states), len(times))), t=times)[0]
    if callable(value):
        return lambda times: [float(value(time)) for time in times.tolist()]
    try:
        samples = np.atleast_1d(np.asarray(value, dtype=float))
    except TypeError, ValueError:
        samples = np.empty(0)
    if samples.ndim != 1 or not len(samples):
        raise ModelError(
            f"got {shorten(repr(value))}; give a number, one value a step, an expression of t or a function."
        )
    step = model.dt if len(samples) > 1 else 1.0
    return lambda times: samples[np.minimum(times / step + 1e-9, len(samples) - 1).astype(int)]
