"""One compiled loop that bounds any tape, and its slopes, over a batch of boxes."""

import math
from typing import Any

from feasym.codegen.intervals import arithmetic as op
from feasym.codegen.intervals.arithmetic import Pair, bounded, elementary, magnitude, plus, reciprocal, stepped, times
from feasym.codegen.jit import kernel

KEEP_JUMPS = -1


@kernel
def _library_slope(code: int, a: Pair, value: Pair, given: Pair) -> Pair:
    if code == op.SIN:
        return elementary(op.COS, a)
    if code == op.COS:
        low, high = elementary(op.SIN, a)
        return -high, -low
    if code in (op.SINH, op.COSH):
        return elementary(op.SINH + op.COSH - code, a)
    if code in (op.EXP, op.EXPM1):
        return value if code == op.EXP else plus(value, (1.0, 1.0))
    if code == op.SQRT:
        return reciprocal(plus(value, value))
    if code in (op.TAN, op.TANH):
        low, high = times(magnitude(value), magnitude(value))
        return plus((1.0, 1.0), (low, high) if code == op.TAN else (-high, -low))
    return given


@kernel
def bound_rows(rows: Any, numbers: Any, low: Any, high: Any, work: Any, smooth: Any, varying: int) -> None:
    """work[row, 0] bounds the value and work[row, 1 + j] its slope along input j, which counts where `smooth`.

    Whatever is computed from a value that may be undefined may be so too. A row that may jump has zero slopes, as an
    unknown constant would. A later sweep with `varying` = KEEP_JUMPS keeps its bounds, so a mean-value form holds.
    """
    zero, one = (0.0, 0.0), (1.0, 1.0)
    for i in range(len(rows)):
        code, first, second = rows[i, 0], rows[i, 1], rows[i, 2]
        if code == op.CONSTANT or code == op.INPUT:
            value = (low[first], high[first]) if code == op.INPUT else (numbers[i, 0], numbers[i, 1])
            work[i, 0, 0], work[i, 0, 1] = value if bounded(value) else plus(value, zero)
            continue
        if varying == KEEP_JUMPS and not smooth[i]:
            level = True
            for j in range(1, work.shape[1]):
                level &= work[i, j, 0] == 0 and work[i, j, 1] == 0
            if level:
                continue
        a, b = (work[first, 0, 0], work[first, 0, 1]), (work[second, 0, 0], work[second, 0, 1])
        by_a, by_b, unbroken, defined = one, zero, True, a[0] <= a[1] and b[0] <= b[1]
        if code == op.MUL:
            value, by_a, by_b = times(a, b), b, a
        elif code == op.ADD:
            value, by_b = plus(a, b), one
        elif code == op.SUB:
            value, by_b = plus(a, (-b[1], -b[0])), (-1.0, -1.0)
        elif code == op.SQ:
            value, by_a = times(magnitude(a), magnitude(a)), (2 * a[0], 2 * a[1])
        elif code == op.NEG:
            value, by_a = (-a[1], -a[0]), (-1.0, -1.0)
        elif code == op.INV:
            value = reciprocal(a)
            by_a = times(value, (-value[1], -value[0]))
        elif code == op.FMAX:
            value = max(a[0], b[0]), max(a[1], b[1])
            by_a = 1.0 * (a[0] > b[1]), 1.0 * (a[1] >= b[0])
            by_b = 1 - by_a[1], 1 - by_a[0]
        elif code == op.FABS:
            value, by_a = magnitude(a), (1.0 if a[0] > 0 else -1.0, -1.0 if a[1] < 0 else 1.0)
        elif code == op.SELECT:
            truth = work[rows[i, 3], 0, 0], work[rows[i, 3], 0, 1]
            least, most = magnitude(truth)
            unbroken, second = least > 0 or most == 0, second if most == 0 else first
            defined = truth[0] <= truth[1] and (defined or unbroken)
            value = a if least > 0 else b if most == 0 else (min(a[0], b[0]), max(a[1], b[1]))
            first = second
        elif code in (op.LT, op.LE, op.EQ, op.FLOOR, op.CEIL, op.SIGN, op.TRUNCATE):
            if code == op.LT:
                value = 1.0 * (a[1] < b[0]), 1.0 * (a[0] < b[1])
            elif code == op.LE:
                value = 1.0 * (a[1] <= b[0]), 1.0 * (a[0] <= b[1])
            elif code == op.EQ:
                value = 1.0 * (a[1] <= b[0] and b[1] <= a[0]), 1.0 * (a[0] <= b[1] and b[0] <= a[1])
            else:
                value = stepped(code, a[0]), stepped(code, a[1])
            by_a, unbroken = zero, value[0] == value[1]
        else:
            defined, second = a[0] <= a[1], 0
            value = elementary(code, a)
            if varying > 0 and defined:
                by_a = _library_slope(code, a, value, b)
        defined = defined and value[0] <= value[1]
        work[i, 0, 0], work[i, 0, 1] = value if defined else op.UNDEFINED
        if varying > 0 and rows[i, 4]:
            usable = defined and unbroken and by_a[0] <= by_a[1]
            for j in range(1, 1 + varying):
                slope, other = (work[first, j, 0], work[first, j, 1]), (work[second, j, 0], work[second, j, 1])
                if not usable:
                    slope = zero
                elif code == op.ADD:
                    slope = plus(slope, other)
                elif rows[second, 4] and code != op.SELECT:
                    slope = plus(times(by_a, slope), times(by_b, other))
                else:
                    slope = times(by_a, slope)
                work[i, j, 0], work[i, j, 1] = slope
            smooth[i] = usable and smooth[first] and smooth[second]


@kernel
def enclose(
    rows: Any, numbers: Any, results: Any, boxes: Any, middles: Any, work: Any, smooth: Any, out: Any, slopes: Any
) -> None:
    """out[box, :, result] is the plain bound, cut by the mean-value form f(m) + f'(box) (box - m).

    `boxes` and `middles` are (box, end, input). `slopes` is filled if it has room.
    """
    varying = work.shape[1] - 1
    for box in range(len(boxes)):
        for final in range(0 if varying else 1, 2):
            ends = boxes[box] if final else middles[box]
            bound_rows(rows, numbers, ends[0], ends[1], work, smooth, varying * final)
            for k in range(len(results)):
                row = results[k]
                low, high = work[row, 0, 0], work[row, 0, 1]
                if final and varying and smooth[row] and bounded((low, high)):
                    form = out[box, 0, k], out[box, 1, k]
                    for j in range(varying):
                        step = plus((ends[0, j], ends[1, j]), (-middles[box, 0, j], -middles[box, 0, j]))
                        form = plus(form, times((work[row, 1 + j, 0], work[row, 1 + j, 1]), step))
                    if bounded(form):
                        low, high = max(low, form[0]), min(high, form[1])
                out[box, 0, k], out[box, 1, k] = low, high
                if final and len(slopes):
                    for j in range(varying):
                        usable = smooth[row] and low <= high
                        slopes[box, 0, k, j] = work[row, 1 + j, 0] if usable else -math.inf
                        slopes[box, 1, k, j] = work[row, 1 + j, 1] if usable else math.inf
