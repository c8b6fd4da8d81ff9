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
    undefined. The mean-value form is taken along the first `varying` inputs, and along all by default.
    """

    def __init__(self, function: ca.Function, varying: int | None = None) -> None:
        program = Program.of(function)
        self.inputs = sum(program.sizes)
        self.varying = self.inputs if varying is None else varying
        self._tape = Tape(program, self.varying)
        rows = self._tape.rows
        self._seeds = np.flatnonzero((rows[:, 0] == INPUT) & (rows[:, 4] > 0))

    def __call__(self, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        bounds = self._run(low, high, self.varying, 0)[0]
        return bounds[:, 0].T, bounds[:, 1].T

    def plain(self, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        """Without the mean-value form: quicker, and as good on a point or a very wide box."""
        bounds = self._run(low, high, 0, 0)[0]
        return bounds[:, 0].T, bounds[:, 1].T

    def slopes(self, low: Floats, high: Floats) -> Floats:
        """(box, end, output, varying input). They cover kinks, and are infinite where the function may jump."""
        return self._run(low, high, self.varying, low.shape[1])[1]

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
