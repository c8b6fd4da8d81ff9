"""Whether rows hold for a whole box of disturbances, by branch and bound on their interval tape."""

from typing import NamedTuple

import casadi as ca
import numpy as np

from feasym.codegen.intervals.arithmetic import INPUT, bounded, plus, times
from feasym.codegen.intervals.interpreter import bound_rows
from feasym.codegen.intervals.tape import Tape
from feasym.codegen.jit import part, whole
from feasym.codegen.program import Program
from feasym.solvers.core.arrays import Floats, Ints, Mask

_PARTS = 128  # for each disturbance


class WorstCase(NamedTuple):
    """A tape from [w, x, u] to the rows, the `ranges` of w, and room to work.

    boxes, tops, axes: the parts of the box, a bound of the row on each, and where to halve it.
    worst: the w with the highest value that was met, and then that value.
    """

    rows: Ints
    numbers: Floats
    results: Ints
    ranges: Floats
    tape: Floats
    smooth: Mask
    ends: Floats
    boxes: Floats
    tops: Floats
    axes: Ints
    worst: Floats

    @classmethod
    def of(cls, function: ca.Function, ranges: Floats) -> WorstCase:
        q = len(ranges)
        tape, parts = Tape(Program.of(function), q), _PARTS * q
        swept, smooth = np.zeros((len(tape.rows), 1 + q, 2)), np.zeros(len(tape.rows), bool)
        ends, ranges = np.zeros((3, function.nnz_in())), np.array(ranges, float, order="C")
        boxes, tops, axes = np.zeros((parts, 2, q)), np.zeros(parts), np.zeros(parts, np.int64)
        worst = np.zeros(q + 1)
        return cls(tape.rows, tape.numbers, tape.results, ranges, swept, smooth, ends, boxes, tops, axes, worst)


@part
def _bound(case: WorstCase, row: int, index: int) -> None:
    """The lower of the plain bound and the mean-value form. A part shrinks to the face that the row rises towards."""
    q, ends, box, tape = len(case.ranges), case.ends, case.boxes[index], case.tape
    for j in range(q):
        ends[0, j], ends[1, j] = box[0, j], box[1, j]
    bound_rows(case.rows, case.numbers, ends[0], ends[1], tape, case.smooth, q)
    top, rise, most, smooth = tape[row, 0, 1], (0.0, 0.0), -1.0, case.smooth[row]
    for j in range(q):
        slope = tape[row, 1 + j, 0], tape[row, 1 + j, 1]
        smooth = smooth and bounded(slope)
        if smooth and (slope[0] >= 0 or slope[1] <= 0):
            box[0, j] = box[1, j] = box[1, j] if slope[0] >= 0 else box[0, j]
        middle, width = (box[0, j] + box[1, j]) / 2, box[1, j] - box[0, j]
        ends[2, j], rise = middle, plus(rise, times(slope, plus((box[0, j], box[1, j]), (-middle, -middle))))
        effect = width * (slope[1] - slope[0]) if smooth else width / (case.ranges[j, 1] - case.ranges[j, 0])
        if effect > most:
            most, case.axes[index] = effect, j
    bound_rows(case.rows, case.numbers, ends[2], ends[2], tape, case.smooth, whole(0))
    value = tape[row, 0, 0], tape[row, 0, 1]
    if smooth and bounded(value):
        top = min(top, plus(value, rise)[1])
    case.tops[index] = top if top < np.inf else np.inf  # NaN: the row may be undefined
    if value[0] > case.worst[q]:
        case.worst[q] = value[0]
        for j in range(q):
            case.worst[j] = ends[2, j]


@part
def holds(case: WorstCase, point: Floats, tolerance: float) -> bool:
    """Whether no row exceeds the tolerance at the x and u of this [w, x, u], for any w. If one may, see `worst`."""
    q, boxes, tops = len(case.ranges), case.boxes, case.tops
    for i in range(len(case.rows)):
        case.smooth[i] = True
        for j in range(q):
            case.tape[i, 1 + j, 0] = case.tape[i, 1 + j, 1] = case.rows[i, 0] == INPUT and case.rows[i, 1] == j
    for i in range(len(point)):
        case.ends[0, i] = case.ends[1, i] = case.ends[2, i] = point[i]
    for k in range(len(case.results)):
        row, highest, case.worst[q] = case.results[k], whole(0), -np.inf
        for j in range(q):
            boxes[0, 0, j], boxes[0, 1, j] = case.ranges[j, 0], case.ranges[j, 1]
        _bound(case, row, highest)
        for count in range(1, len(tops)):
            if tops[highest] <= tolerance:
                break
            for j in range(q):
                boxes[count, 0, j], boxes[count, 1, j] = boxes[highest, 0, j], boxes[highest, 1, j]
            j = case.axes[highest]
            boxes[highest, 1, j] = boxes[count, 0, j] = (boxes[highest, 0, j] + boxes[highest, 1, j]) / 2
            _bound(case, row, highest)
            _bound(case, row, count)
            for index in range(count + 1):
                if tops[index] > tops[highest]:
                    highest = whole(index)
        if tops[highest] > tolerance:
            return False
    return True
