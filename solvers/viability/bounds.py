"""Bounds on one step from a box of states, for the whole box of disturbances.

A set {V <= 0} is invariant if no state with V(x) <= 0 has V(f(x, u, w)) > 0 or a row above 0. On a box, the interval
Jacobian puts f and the rows within a remainder of affine maps, and V lies below a plane on the box's image. So each
condition has an affine bound L. V and L are both multilinear on a part of a cell, so their pairs of values lie in the
convex hull of those at its corners. That hull gives the lowest V at which L > 0 is possible.
"""

from typing import Any, NamedTuple

import numpy as np

from feasym.codegen.intervals.arithmetic import INPUT
from feasym.codegen.intervals.interpreter import KEEP_JUMPS, bound_rows
from feasym.codegen.jit import part, whole
from feasym.solvers.core.arrays import Floats, Ints, Mask
from feasym.solvers.core.interpolation import Mesh
from feasym.solvers.viability.patches import HIGH, LOW, Patch, gather, plane_above, restrict

ROUND_OFF = 1e-9  # relative; it covers the arithmetic on the table, which is not rounded outward

# Rows of `ends`, after LOW and HIGH: the middle of a part, the box that is given, and the hull of its image.
MIDDLE, GIVEN, REACH = 2, 3, 5
# The last columns of `forms`: a result's two bounds, its weight in L, its middle and its remainder.
_LEAST, _MOST, _WEIGHT, _MIDDLE, _REMAINDER = range(5)
# Of a row of `parts`, after its two ends: the lowest V at which it may fail, and the axis to halve it along.
LEVEL, _AXIS = 2, 3


class Step(NamedTuple):
    """A `Tape` from z = [w, x, u] to the next state and some rows. `ranges` are those of w."""

    rows: Ints
    numbers: Floats
    results: Ints
    ranges: Floats


class BoundWork(NamedTuple):
    """ends: rows of z. forms: a row a result, which ends with its Jacobian. corners: V and L at those of a part."""

    ends: Floats
    tape: Floats
    smooth: Mask
    forms: Floats
    corners: Floats
    parts: Floats
    patch: Patch

    @classmethod
    def of(cls, step: Step, n: int, m: int, varying: int, parts: int) -> BoundWork:
        """`varying` counts the first entries of z that are not points."""
        k, rows = len(step.ranges) + n, len(step.rows)
        tape = np.zeros((rows, 1 + varying, 2)), np.zeros(rows, bool)
        forms = np.zeros((len(step.results), 5 + varying))
        return cls(np.zeros((7, k + m)), *tape, forms, np.zeros((2, 2**n)), np.zeros((parts, 4, k)), Patch.of(n))


@part
def _enclose(step: Step, mesh: Mesh, work: BoundWork, box: Floats) -> None:
    """Fill in `work.forms`. A box of states that reaches the grid's edge goes on for ever, as the table does."""
    q, varying, ends, forms, tape = len(step.ranges), work.tape.shape[1] - 1, work.ends, work.forms, work.tape
    for j in range(box.shape[1]):
        low, high = box[LOW, j], box[HIGH, j]
        ends[LOW, j], ends[HIGH, j], ends[MIDDLE, j] = low, high, (low + high) / 2
        if j >= q and low < high and mesh.periods[j - q] == 0:
            ends[LOW, j] = -np.inf if low <= mesh.nodes[j - q, 0] else low
            ends[HIGH, j] = np.inf if high >= mesh.nodes[j - q, mesh.counts[j - q] - 1] else high
    bound_rows(step.rows, step.numbers, ends[LOW], ends[HIGH], tape, work.smooth, varying)
    for i in range(len(forms)):
        forms[i, _LEAST], forms[i, _MOST] = tape[step.results[i], 0, 0], tape[step.results[i], 0, 1]
    bound_rows(step.rows, step.numbers, ends[MIDDLE], ends[MIDDLE], tape, work.smooth, whole(KEEP_JUMPS))
    for i in range(len(forms)):
        row, reach = step.results[i], 0.0
        middle = (tape[row, 0, 0] + tape[row, 0, 1]) / 2
        remainder = max(tape[row, 0, 1] - middle, middle - tape[row, 0, 0])
        for j in range(varying):
            least, most = tape[row, 1 + j, 0], tape[row, 1 + j, 1]
            radius = max(ends[HIGH, j] - ends[MIDDLE, j], ends[MIDDLE, j] - ends[LOW, j])
            forms[i, 5 + j] = 0.0
            if (least != 0 or most != 0) and radius > 0:
                forms[i, 5 + j] = (least + most) / 2 * radius
                remainder, reach = remainder + (most - least) / 2 * radius, reach + abs(forms[i, 5 + j])
        remainder += ROUND_OFF * (reach + remainder)
        forms[i, _MIDDLE], forms[i, _REMAINDER] = middle, np.inf
        if abs(middle) + reach + remainder < np.inf and forms[i, _LEAST] <= forms[i, _MOST]:
            forms[i, _REMAINDER] = remainder
            forms[i, _LEAST] = max(forms[i, _LEAST], middle - reach - remainder)
            forms[i, _MOST] = min(forms[i, _MOST], middle + reach + remainder)


@part
def _next_value(mesh: Mesh, V: Any, forms: Floats, ends: Floats, patch: Patch, aim: float) -> float:
    """The constant of L for V at the next state, less `aim`. Its weights go into `forms`."""
    n, box, gradient = len(mesh.counts), patch.box, patch.box[2]
    for i in range(n):
        if not forms[i, _LEAST] <= forms[i, _MOST]:
            return np.inf
        box[LOW, i], box[HIGH, i] = forms[i, _LEAST], forms[i, _MOST]
        ends[REACH, i], ends[REACH + 1, i] = min(ends[REACH, i], box[LOW, i]), max(ends[REACH + 1, i], box[HIGH, i])
    _, most, total = gather(mesh, V, patch)
    if most <= aim or total > len(patch.values):
        return most - aim
    most = restrict(mesh, patch, total)[1]
    if most <= aim:
        return most - aim
    offset = plane_above(mesh, patch, total) - aim
    for i in range(n):
        low, high, width = forms[i, _LEAST], forms[i, _MOST], box[HIGH, i] - box[LOW, i]
        if forms[i, _REMAINDER] < width and high - low <= width * (1 + ROUND_OFF):
            offset, forms[i, _WEIGHT] = offset + gradient[i] * (forms[i, _MIDDLE] - (low + high) / 2), gradient[i]
        else:  # it has no affine form, or has been cut to the grid
            offset += abs(gradient[i]) * width / 2
    return offset


@part
def _lowest_crossing(mesh: Mesh, forms: Floats, V: Floats, L: Floats, offset: float, q: int, lowest: float) -> float:
    """The lowest V at which L may be above 0. `V` has the corners of the states that vary, and `lowest` their least."""
    L[0], size = offset, 1
    for i in range(len(forms)):
        L[0] += abs(forms[i, _WEIGHT]) * forms[i, _REMAINDER] if forms[i, _WEIGHT] != 0 else 0.0
    for j in range(forms.shape[1] - 6, -1, -1):
        change = 0.0
        for i in range(len(forms)):
            change += forms[i, _WEIGHT] * forms[i, 5 + j] if forms[i, _WEIGHT] != 0 else 0.0
        if j < q or lowest == -np.inf:
            for corner in range(size):
                L[corner] += abs(change)
        elif mesh.counts[j - q] > 1:
            for corner in range(size):
                L[corner], L[size + corner] = L[corner] - change, L[corner] + change
            size *= 2
    found = np.inf
    for bad in range(size):
        if not L[bad] <= 0:
            if size == 1 or not L[bad] < np.inf:
                return lowest
            found = min(found, V[bad])
            for good in range(size):
                if L[good] <= 0:
                    found = min(found, V[good] + L[good] / (L[good] - L[bad]) * (V[bad] - V[good]))
    return found


@part
def _widest_effect(step: Step, mesh: Mesh, work: BoundWork, box: Floats, failing: int) -> int:
    """The axis along which the box spans most: of a cell, itself or in its image, or of what bends a failing row."""
    n, q, most, chosen = len(mesh.counts), len(step.ranges), -1.0, 0
    for j in range(work.tape.shape[1] - 1):
        width = box[HIGH, j] - box[LOW, j]
        share = width / (step.ranges[j, 1] - step.ranges[j, 0]) if j < q else width * mesh.densities[j - q]
        effect = 0.0 if j < q else share
        for i in range(0 if failing < n else failing, failing + 1):
            row = step.results[i]
            least, steepest = work.tape[row, 1 + j, 0], work.tape[row, 1 + j, 1]
            if not (work.smooth[row] and work.forms[i, _REMAINDER] < np.inf):
                effect = max(effect, share / 4)  # the jump may lie along any axis
            if i < n and steepest - least < np.inf:
                effect = max(effect, max(-least, steepest) * width * mesh.densities[i])
            elif least != steepest:
                effect = max(effect, share)
        if effect > most:
            most, chosen = effect, j
    return chosen


@part
def lowest_failure(step: Step, mesh: Mesh, V: Any, work: BoundWork, aim: float, cell: bool, most: int) -> int:
    """The part of the given box with the lowest V from which a step may break a row or end above `aim`.

    The box is cut into at `most` so many parts, until that level is above -`aim`. Unless the box is one `cell`, the
    level only tells whether anything fails: it is infinite, of one sign or the other.
    """
    n, q, ends, forms, parts, patch = len(mesh.counts), len(step.ranges), work.ends, work.forms, work.parts, work.patch
    for row in range(len(step.rows)):
        work.smooth[row] = True
        for j in range(work.tape.shape[1] - 1):
            seed = 1.0 if step.rows[row, 0] == INPUT and step.rows[row, 1] == j else 0.0
            work.tape[row, 1 + j, 0], work.tape[row, 1 + j, 1] = seed, seed
    for j in range(ends.shape[1]):
        ends[REACH, j], ends[REACH + 1, j] = np.inf, -np.inf
        for end in range(3 if j >= q + n else 2):
            if j >= q + n:
                ends[end, j] = ends[GIVEN, j - q]
            else:
                parts[0, end, j] = step.ranges[j, end] if j < q else ends[GIVEN + end, j - q]
    worst, count = whole(0), 1
    while True:
        for half in range(min(count, 2)):
            box, lowest = parts[count - 1 if half else worst], -np.inf
            if cell:
                for i in range(n):
                    patch.box[LOW, i], patch.box[HIGH, i] = box[LOW, q + i], box[HIGH, q + i]
                total = gather(mesh, V, patch)[2]
                lowest = restrict(mesh, patch, total)[0]
                for corner in range(total):
                    work.corners[0, corner] = patch.values[corner]
            box[LEVEL, 0], failing = np.inf, whole(0)
            if lowest > -aim:
                continue
            _enclose(step, mesh, work, box)
            for i in range(n - 1, len(forms)):  # the next state, and then each row
                for other in range(len(forms)):
                    forms[other, _WEIGHT] = 0.0
                offset = _next_value(mesh, V, forms, ends, patch, aim) if i < n else forms[i, _MOST]
                if i >= n and not offset <= 0 and forms[i, _REMAINDER] < np.inf:
                    offset, forms[i, _WEIGHT] = forms[i, _MIDDLE], 1.0
                level = _lowest_crossing(mesh, forms, work.corners[0], work.corners[1], offset, q, lowest)
                if level < box[LEVEL, 0]:
                    box[LEVEL, 0], failing = level, i
            box[_AXIS, 0] = _widest_effect(step, mesh, work, box, failing)
        for other in range(count):
            worst = other if parts[other, LEVEL, 0] < parts[worst, LEVEL, 0] else worst
        if parts[worst, LEVEL, 0] > -aim or count >= most:
            return worst
        for j in range(q + n):
            parts[count, LOW, j], parts[count, HIGH, j] = parts[worst, LOW, j], parts[worst, HIGH, j]
        j = int(parts[worst, _AXIS, 0])
        parts[worst, HIGH, j] = parts[count, LOW, j] = (parts[worst, LOW, j] + parts[worst, HIGH, j]) / 2
        count += 1


@part
def _highest(mesh: Mesh, V: Any, patch: Patch, ends: Floats) -> float:
    for i in range(len(mesh.counts)):
        patch.box[LOW, i], patch.box[HIGH, i] = ends[REACH, i], ends[REACH + 1, i]
    _, most, total = gather(mesh, V, patch)
    return restrict(mesh, patch, total)[1] if total <= len(patch.values) else most


@part
def _plain_step(step: Step, mesh: Mesh, work: BoundWork) -> bool:
    """Move the box in `work.ends` to its image, if the rows hold. One that lies across an angle's seam is cut there."""
    n, q, ends, seam = len(mesh.counts), len(step.ranges), work.ends, -1
    for i in range(n):
        ends[REACH, i], ends[REACH + 1, i], period = np.inf, -np.inf, mesh.periods[i]
        if period > 0 and mesh.counts[i] > 1:
            turns = period * np.floor((ends[LOW, q + i] - mesh.nodes[i, 0]) / period)
            ends[LOW, q + i], ends[HIGH, q + i] = ends[LOW, q + i] - turns, ends[HIGH, q + i] - turns
            if ends[HIGH, q + i] > mesh.nodes[i, 0] + period:
                if seam >= 0 or ends[HIGH, q + i] - ends[LOW, q + i] >= period:
                    return False
                seam, ends[MIDDLE, 0], ends[HIGH, q + i] = i, ends[HIGH, q + i] - period, mesh.nodes[i, 0] + period
    for piece in range(1 if seam < 0 else 2):
        if piece:
            ends[LOW, q + seam], ends[HIGH, q + seam] = mesh.nodes[seam, 0], ends[MIDDLE, 0]
        bound_rows(step.rows, step.numbers, ends[LOW], ends[HIGH], work.tape, work.smooth, whole(0))
        for i in range(len(step.results)):
            low, high = work.tape[step.results[i], 0, 0], work.tape[step.results[i], 0, 1]
            if not (high <= 0 if i >= n else high - low < np.inf):
                return False
            if i < n:
                turn = mesh.periods[i] if piece and i == seam else 0.0
                ends[REACH, i], ends[REACH + 1, i] = (
                    min(ends[REACH, i], low + turn),
                    max(ends[REACH + 1, i], high + turn),
                )
    for i in range(n):
        ends[LOW, q + i], ends[HIGH, q + i] = ends[REACH, i], ends[REACH + 1, i]
    return True


@part
def holds_out(step: Step, mesh: Mesh, V: Any, guide: Any, work: BoundWork, aim: float, near: float, most: int) -> bool:
    """Whether holding the given input takes the given box safely to V <= `aim`, in at `most` so many steps.

    On the way `guide` must stay under `near`. Plain intervals of a smaller box are never wider, so each state on the
    way passes this test too.
    """
    n, q, ends = len(mesh.counts), len(step.ranges), work.ends
    for j in range(ends.shape[1]):
        for end in range(2):
            ends[end, j] = step.ranges[j, end] if j < q else ends[GIVEN + (end if j < q + n else 0), j - q]
    for i in range(n):
        low, high, last = ends[LOW, q + i], ends[HIGH, q + i], mesh.nodes[i, mesh.counts[i] - 1]
        if low < high and mesh.periods[i] == 0 and (low <= mesh.nodes[i, 0] or high >= last):
            return False
    for _ in range(most):
        if not _plain_step(step, mesh, work):
            break
        if _highest(mesh, V, work.patch, ends) <= aim:
            return True
        if _highest(mesh, guide, work.patch, ends) > near:
            break
    return False
