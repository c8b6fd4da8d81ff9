"""Interval evaluation of a CasADi function."""

import casadi as ca
import numpy as np
from numpy.typing import NDArray

from feasym.codegen.cores import on_threads, usable_cores
from feasym.codegen.intervals.arithmetic import HUGE, INPUT
from feasym.codegen.intervals.interpreter import enclose
from feasym.codegen.intervals.tape import Tape
from feasym.codegen.program import Program

Floats = NDArray[np.float64]
_WORK_FOR_A_THREAD = 100_000


class Enclosure:
    """Call it on the boxes' lower and upper ends, one column a box and all arguments end to end.

    It gives lower and upper bounds of the outputs' non-zeros. They are (-inf, inf) wherever the function may be
    undefined or unbounded. The mean-value form is taken along the first `varying` inputs, and along all by default.
    """

    _ROUNDED_CONSTANTS = True

    def __init__(self, function: ca.Function, varying: int | None = None) -> None:
        program = Program.of(function)
        self.inputs = sum(program.sizes)
        self.varying = self.inputs if varying is None else varying
        self._tape = Tape(program, self.varying, self._ROUNDED_CONSTANTS)
        rows = self._tape.rows
        self._seeds = np.flatnonzero((rows[:, 0] == INPUT) & (rows[:, 4] > 0))

    def __call__(self, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        return self._ends(self._run(low, high, self.varying, 0)[0])

    def plain(self, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        """Without the mean-value form: quicker, and as good on a point or a very wide box."""
        return self._ends(self._run(low, high, 0, 0)[0])

    def slopes(self, low: Floats, high: Floats) -> Floats:
        """(box, end, output, varying input). They cover kinks, and are infinite where the function may jump."""
        return self._run(low, high, self.varying, low.shape[1])[1]

    def with_slopes(self, low: Floats, high: Floats) -> tuple[Floats, Floats, Floats]:
        bounds, slopes = self._run(low, high, self.varying, low.shape[1])
        return *self._ends(bounds), slopes

    def _ends(self, bounds: Floats) -> tuple[Floats, Floats]:
        low, high = bounds[:, 0].T, bounds[:, 1].T
        usable = np.abs(low) + np.abs(high) < HUGE
        return np.where(usable, low, -np.inf), np.where(usable, high, np.inf)

    def _run(self, low: Floats, high: Floats, varying: int, with_slopes: int) -> tuple[Floats, Floats]:
        tape, count = self._tape, low.shape[1]
        if low.shape != (self.inputs, count) or high.shape != low.shape:
            raise ValueError(f"the ends have shapes {low.shape} and {high.shape}, but each needs {self.inputs} rows.")
        boxes = middles = np.empty((count, 2, self.inputs))
        boxes[:, 0], boxes[:, 1] = low.T, high.T
        work = np.zeros((len(tape.rows), 1 + varying, 2))
        if varying:
            middles = boxes.copy()
            middles[:, :, :varying] = np.clip(boxes[:, :, :varying], -HUGE, HUGE).mean(1, keepdims=True)
            work[self._seeds, 1 + tape.rows[self._seeds, 1]] = 1.0
        bounds = np.empty((count, 2, len(tape.results)))
        slopes = np.empty((with_slopes, 2, len(tape.results), varying))
        threads = max(1, min(usable_cores(), count * work.size // _WORK_FOR_A_THREAD))

        def share(thread: int) -> None:
            part = slice(count * thread // threads, count * (thread + 1) // threads)
            given = boxes[part], middles[part], work.copy(), np.ones(len(work), bool)
            enclose(tape.rows, tape.numbers, tape.results, *given, bounds[part], slopes[part])

        on_threads(share, range(threads))
        return bounds, slopes


class ExtendedEnclosure(Enclosure):
    """For boxes with infinite ends. Its bounds may be infinite too, and are NaN where the function may be undefined.

    It bounds the graph as it runs: each constant is the float that it holds, so a flag that is set to 1 equals 1.
    """

    _ROUNDED_CONSTANTS = False

    def _ends(self, bounds: Floats) -> tuple[Floats, Floats]:
        return bounds[:, 0].T, bounds[:, 1].T
